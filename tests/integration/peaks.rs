//! The promise itself: the shell's peak RSS is at most its limit and 128 MiB, on more data than that.

use std::io::{BufRead, BufReader, Write};

use tempfile::TempDir;

use crate::support::program::{command, csv, weir};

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

/// A copy of either constant for each row of a batch would take over 500 MB.
#[test]
fn large_constants() {
    let (list, text) =
        ("(SELECT array_agg(value) FROM range(9000))", "(SELECT max(text) FROM doc)");
    let script = format!(
        "CREATE TABLE t AS SELECT value AS k FROM range(8000, 17000);
         CREATE TABLE doc AS SELECT repeat('x', 70000) AS text;
         CREATE TABLE u AS SELECT k, octet_length(k || {text}) AS n FROM t;
         DELETE FROM u WHERE array_has({list}, k - 7990);
         SELECT count(*) FROM (SELECT k FROM t ORDER BY k || repeat('y', 70000) LIMIT 3);
         SELECT median(k) FROM t GROUP BY array_has({list}, k);
         SELECT first_value(k ORDER BY array_has({list}, k), k) FROM t;
         UPDATE t SET k = octet_length(k || repeat('y', 70000));
         SELECT concat_ws(' ', sum(n), (SELECT octet_length(max(k || {text})) FROM t)) FROM u"
    );
    assert_eq!(within_the_limit(&script), "700050 70005");
}

#[test]
fn large_constants_in_windows_and_lists() {
    let (list, text) = ("(SELECT array_agg(value) FROM range(9000))", "repeat('y', 70000)");
    let script = format!(
        "CREATE TABLE t AS SELECT value AS k FROM range(8000, 17000);
         SELECT count(*) FROM t WHERE k::STRING IN ('a', k || {text});
         SELECT max(n) FROM (SELECT rank() OVER (ORDER BY array_has({list}, k)) AS n FROM t);
         SELECT concat_ws(' ', max(bytes), max(listed)) FROM (
           SELECT sum(octet_length(k || {text})) OVER (ORDER BY k) AS bytes,
                  count(*) FILTER (WHERE array_has({list}, k)) OVER () AS listed FROM t)"
    );
    assert_eq!(within_the_limit(&script), "630043000 1000");
}

/// So many copies of one batch would take over 500 MB. Each value is 10 MB, just within its limit.
#[test]
fn a_column_that_is_joined_to_itself_many_times() {
    let script = format!(
        "CREATE TABLE t AS SELECT repeat(md5(value::STRING), 160) AS text FROM range(600);
         SELECT sum(octet_length(concat({}))) FROM t",
        ["text"; 2000].join(", ")
    );
    assert_eq!(within_the_limit(&script), "6144000000");
}

#[test]
fn groups_with_large_keys() {
    let script = format!("SELECT sum(n) FROM (SELECT count(*) AS n FROM ({ROWS}) GROUP BY text)");
    assert_eq!(within_the_limit(&script), "30000");
}

#[test]
fn json_of_large_rows_and_the_latest_of_each_group() {
    let script = format!(
        "SELECT sum(length(latest)) FROM (
           SELECT max_by(from_json(body, 'text STRING').text, json_get_int(body, 'k')) AS latest
           FROM (SELECT k, to_json({{k: k, text: text}}) AS body FROM ({ROWS})) GROUP BY k / 2)"
    );
    assert_eq!(within_the_limit(&script), "153600000");
}

#[test]
fn windows_that_collect_their_frames() {
    let script = "SELECT sum(cardinality(whole) + cardinality(so_far)) FROM (
        SELECT array_agg(value) OVER () AS whole, array_agg(value) OVER (ORDER BY value) AS so_far
        FROM range(6000))";
    assert_eq!(within_the_limit(script), (6000 * 6000 + 6000 * 6001 / 2).to_string());
}

/// Each result has the one large value 30,000 times.
#[test]
fn windows_that_repeat_one_large_value() {
    let rows = "SELECT value AS k, CASE WHEN value = 1 THEN repeat('x', 20000) END AS text
                FROM generate_series(1, 30000)";
    let windows = [
        "last_value(nullif(text, '') IGNORE NULLS) OVER (ORDER BY k)",
        "first_value([text]) OVER (ORDER BY k)[1]",
        "max(text) OVER (ORDER BY k ROWS 40000 PRECEDING)",
        "max(text) OVER (ORDER BY k DESC ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "max(text) OVER ()",
    ];
    let total = |window| format!("SELECT sum(octet_length(x)) FROM (SELECT {window} AS x FROM t)");
    for query in windows.map(total) {
        assert_eq!(within_the_limit(&format!("WITH t AS ({rows}) {query}")), "600000000");
    }
}

#[test]
fn a_long_list_that_is_kept_beside_its_items() {
    let script = "SELECT concat_ws(' ', sum(item), count(short), sum(cardinality(list))) FROM (
        SELECT list, unnest(list) AS item, unnest(list[1:7000]) AS short
        FROM (SELECT array_agg(value) AS list FROM range(10000)))";
    assert_eq!(within_the_limit(script), "49995000 7000 100000000");
}

#[test]
fn a_window_to_the_end_of_its_partition() {
    let script = format!(
        "SELECT sum(length(next)) FROM (SELECT first_value(text) OVER
           (ORDER BY k ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS next FROM ({ROWS}))"
    );
    assert_eq!(within_the_limit(&script), "307189760");
}

/// Queries of the columns `k`, `g` and `text` that take the same of `{}`. Each gives the same rows
/// whatever the order of its input, and `k` stays unique.
const STEPS: [&str; 13] = [
    "SELECT DISTINCT * FROM {}",
    "SELECT min(k) AS k, max(g) AS g, text FROM {} GROUP BY text",
    "SELECT min(k) AS k, count(DISTINCT text) AS g, max(text) AS text FROM {} GROUP BY k / 2",
    "SELECT min(k) AS k, count(*) AS g, string_agg(left(text, 4000), '' ORDER BY k DESC) AS text FROM {} GROUP BY k / 3",
    "SELECT min(k) AS k, median(g::DOUBLE)::BIGINT AS g, min(text) AS text FROM {} GROUP BY k / 2",
    "SELECT k, g * 1000000 / (1 + sum(g) OVER ()) AS g, text FROM {}",
    "SELECT k, g, lag(text, 1, '') OVER (PARTITION BY g % 3 ORDER BY k) AS text FROM {}",
    "SELECT k, g, text FROM (SELECT *, row_number() OVER (PARTITION BY k / 2 ORDER BY text, k) AS n FROM {}) WHERE n = 1",
    "SELECT * FROM (SELECT * FROM {} ORDER BY text, k LIMIT 25000)",
    "SELECT a.k, b.g, b.text FROM {} a JOIN t b ON a.text <> b.text AND a.k = b.k + 1",
    "SELECT * FROM {} a WHERE text NOT IN (SELECT b.text FROM t b WHERE b.k = a.k + 1 AND b.g > 0)",
    "SELECT k * 2 AS k, g, text FROM {} UNION ALL SELECT k * 2 + 1, g, text FROM t WHERE g < 3",
    "SELECT * FROM {} EXCEPT SELECT * FROM t WHERE g = 1",
];

/// `WEIR_PEAK_QUERIES` says how many to run. Each has the next seed.
#[test]
fn random_queries() {
    let folder = TempDir::new().unwrap();
    let table = folder.path().join("lake/t");
    let create = format!("CREATE TABLE t AS SELECT k, k % 7 AS g, text FROM ({ROWS})");
    csv(folder.path(), &create);
    let count = std::env::var("WEIR_PEAK_QUERIES").map_or(4, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps = Vec::from_iter((0..3).filter_map(|_| random.choice(STEPS)));
        let rows = steps
            .iter()
            .fold("t".to_owned(), |input, step| format!("({})", step.replace("{}", &input)));
        let query = format!(
            "SELECT concat_ws(' ', count(*), sum(k * g), sum(ascii(text) * length(text))) FROM {rows}"
        );
        let attach =
            format!("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{}'", table.display());
        let with_room = ["--warehouse", "lake", "--format", "csv", "--memory-limit", "8GiB"];
        let (_, expected, errors) = weir(folder.path(), &with_room, &query);
        let found = within_the_limit(&format!("{attach}; {query}"));
        assert_eq!(Some(&*found), expected.lines().last(), "seed {seed}: {query}\n{errors}");
    }
}
