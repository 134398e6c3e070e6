//! The promise itself: the shell's peak RSS is at most its limit and 128 MiB, on more data than that.

use std::io::{BufRead, BufReader, Write};

use tempfile::TempDir;

use crate::support::program::command;

const LIMIT_MIB: u64 = 64;
const SLACK_MIB: u64 = 128;

/// The promise is for an optimized build. An unoptimized shell maps this much more of its own code
/// to run `SELECT 1`.
const DEBUG_CODE_MIB: u64 = if cfg!(debug_assertions) { 80 } else { 0 };

/// 300 MB of text in 30,000 rows, no two of them alike.
const ROWS: &str = "SELECT value AS k, repeat(md5(value::STRING), 320) AS text FROM range(30000)";

/// Runs statements that end in a query of one value, and returns that value.
fn within_the_limit(script: &str) -> String {
    let (folder, limit) = (TempDir::new().unwrap(), format!("{LIMIT_MIB}MiB"));
    let args =
        ["--warehouse", "lake", "--format", "csv", "--threads", "4", "--memory-limit", &limit];
    let mut shell = command(folder.path(), &args).spawn().unwrap();
    // With its input still open, the shell waits after the script, and its status can be read.
    let mut input = shell.stdin.take().unwrap();
    writeln!(input, "{script}; SELECT 1 AS the_end;").unwrap();
    let output = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut output = output.peekable();
    let lines = Vec::from_iter(std::iter::from_fn(|| output.next_if(|line| line != "the_end")));
    let status = std::fs::read_to_string(format!("/proc/{}/status", shell.id())).unwrap();
    drop(input);
    let ended = shell.wait_with_output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));

    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak_mib = peak.unwrap().trim().parse::<u64>().unwrap() >> 10;
    println!("{peak_mib} MiB");
    assert!(peak_mib <= LIMIT_MIB + SLACK_MIB + DEBUG_CODE_MIB, "{peak_mib} MiB for {script}");
    lines.last().unwrap().clone()
}

#[test]
fn a_sorted_write() {
    let script = format!("CREATE TABLE t AS {ROWS} ORDER BY text; SELECT sum(length(text)) FROM t");
    assert_eq!(within_the_limit(&script), "307200000");
}

#[test]
fn a_merge_of_a_large_source() {
    let script = format!(
        "CREATE TABLE t AS SELECT value AS k, '' AS text FROM range(30000);
         MERGE INTO t USING ({ROWS}) s ON t.k = s.k WHEN MATCHED THEN UPDATE SET text = s.text"
    );
    assert_eq!(within_the_limit(&script), "30000");
}

#[test]
fn groups_with_large_keys() {
    let script = format!("SELECT sum(n) FROM (SELECT count(*) AS n FROM ({ROWS}) GROUP BY text)");
    assert_eq!(within_the_limit(&script), "30000");
}
