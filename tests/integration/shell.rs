//! The `weir` program.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{files_under, kernel};

fn command(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command
        .args(args)
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The status, standard output and standard error of one run.
fn weir(folder: &Path, args: &[&str], input: &str) -> (i32, String, String) {
    let mut child = command(folder, args).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn the_tour_runs_twice() {
    let folder = TempDir::new().unwrap();
    let tour = std::path::absolute("sql/tour.sql").unwrap();
    let tour = tour.to_str().unwrap();
    for _ in 0..2 {
        let (status, output, errors) = weir(folder.path(), &["--format", "csv", "-f", tour], "");
        assert_eq!((status, &*errors), (0, ""));
        assert!(output.contains("north,shipped,6604,1640134.00\n"), "{output}");
        let rows = kernel::read::<Vec<_>>(&folder.path().join("weir-tour/orders"));
        assert_eq!(rows.iter().map(|batch| batch.num_rows()).sum::<usize>(), 99_813);
    }
}

#[test]
fn commands_files_and_standard_input() {
    let folder = TempDir::new().unwrap();
    std::fs::write(
        folder.path().join("load.sql"),
        "\u{feff}-- load;\r\nINSERT INTO t\r\nVALUES (1, 'a;b'), (2, NULL);\r\n",
    )
    .unwrap();
    let create = "CREATE TABLE t (orderId INT NOT NULL, note STRING) LOCATION 't'; SET lake.commit_message = 'x'";
    let args = [
        "--format",
        "csv",
        "-c",
        create,
        "-f",
        "load.sql",
        "-c",
        "SELECT orderId FROM T WHERE ORDERID > 5",
    ];
    assert_eq!(weir(folder.path(), &args, ""), (0, "count\n2\norderId\n".into(), String::new()));

    assert_eq!(weir(folder.path(), &["--format", "csv"], "-- one\rSELECT 1 AS a;\r").1, "a\n1\n");

    let query = "SELECT *, [orderId] AS l FROM lake_scan('t') ORDER BY 1";
    let print = |format| weir(folder.path(), &["--format", format, "--threads", "1"], query).1;
    assert_eq!(print("csv"), "orderId,note,l\n1,a;b,[1]\n2,,[2]\n");
    assert_eq!(
        print("json"),
        "{\"orderId\":1,\"note\":\"a;b\",\"l\":[1]}\n{\"orderId\":2,\"note\":null,\"l\":[2]}\n"
    );
    assert!(print("table").contains("| 1       | a;b  | [1] |"));
}

#[test]
fn the_first_failure_ends_a_script_and_bad_usage_is_status_two() {
    let folder = TempDir::new().unwrap();
    for (script, cause) in [
        ("SELECT * FROM lake_scan('gone')", "gone': it does not exist"),
        ("SELEC 2", "SELEC"),
        ("SELECT 'open", "Unterminated"),
    ] {
        let (status, output, errors) = weir(
            folder.path(),
            &["--format", "csv"],
            &format!("SELECT 1 AS a; {script}; SELECT 3"),
        );
        assert_eq!((status, &*output), (1, "a\n1\n"));
        assert!(errors.starts_with("Error: ") && errors.contains(cause), "{errors}");
    }
    assert_eq!(weir(folder.path(), &["-f", "absent.sql"], "").0, 1);
    for args in [["--memory-limit", "lots"], ["--threads", "0"], ["--format", "xml"]] {
        assert_eq!(weir(folder.path(), &args, "").0, 2);
    }
}

#[test]
fn results_stream_and_a_closed_pipe_ends_quietly() {
    let folder = TempDir::new().unwrap();
    let mut child =
        command(folder.path(), &["--format", "csv", "-c", "SELECT * FROM range(1000000000000)"])
            .spawn()
            .unwrap();
    let mut start = [0; 8];
    child.stdout.take().unwrap().read_exact(&mut start).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((&start, output.status.code(), &*output.stderr), (b"value\n0\n", Some(0), &b""[..]));
}

#[test]
fn the_limit_spills_to_the_folder_given_up_to_the_cap_given() {
    let folder = TempDir::new().unwrap();
    let script = "CREATE OR REPLACE TABLE t LOCATION 't' AS SELECT * FROM range(10); DELETE FROM t WHERE value IN (SELECT * FROM range(200000))";
    let args = ["--memory-limit", "2MiB", "--spill-dir", "spill", "--format", "csv", "-c", script];
    assert_eq!(weir(folder.path(), &args, "").1, "count\n10\n");
    let (status, _, errors) =
        weir(folder.path(), &[&args[..], &["--max-spill", "100kb"]].concat(), "");
    assert!(status == 1 && errors.contains("--max-spill"), "{errors}");
    assert!(
        folder.path().join("spill").is_dir()
            && files_under(&folder.path().join("spill")).is_empty()
    );
}

#[cfg(unix)]
#[test]
fn a_signal_stops_a_statement_and_removes_its_spill_files() {
    use nix::sys::signal::{Signal, kill};

    let script = "CREATE TABLE IF NOT EXISTS t (x BIGINT) LOCATION 't';
                  INSERT INTO t SELECT value FROM range(1000000000000) ORDER BY value % 7";
    let folder = TempDir::new().unwrap();
    let spill = folder.path().join("spill");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let args = ["--memory-limit", "4MiB", "--spill-dir", "spill", "-c", script];
        let mut child = command(folder.path(), &args).spawn().unwrap();
        while files_under(&spill).is_empty() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!(spill.read_dir().unwrap().count(), 0);
        assert_eq!(files_under(&folder.path().join("t")).len(), 2);
    }
}

#[test]
fn max_spill_caps_the_disk() {
    let folder = TempDir::new().unwrap();
    let query = "SELECT value FROM range(1000000) ORDER BY value % 7";
    let args =
        ["--memory-limit", "1MiB", "--max-spill", "1MiB", "--spill-dir", "spill", "-c", query];
    let (status, _, errors) = weir(folder.path(), &args, "");
    assert!(status == 1 && errors.contains("raise --max-spill"), "{errors}");
    assert_eq!(folder.path().join("spill").read_dir().unwrap().count(), 0);
}

#[test]
fn text_with_no_end_is_not_read_whole() {
    let folder = TempDir::new().unwrap();
    std::fs::write(
        folder.path().join("long.sql"),
        format!("SELECT 1;\nSELECT '{}", "x".repeat(5 << 20)),
    )
    .unwrap();
    let (status, output, errors) =
        weir(folder.path(), &["--memory-limit", "64MiB", "-f", "long.sql"], "");
    assert!(status == 1 && errors.contains("the limit on the length of SQL"), "{errors}");
    assert!(output.contains("| 1 "));
}

#[test]
fn a_long_chain_runs_and_a_longer_one_is_refused() {
    let folder = TempDir::new().unwrap();
    let query = |terms: usize| {
        format!("SELECT x{} AS n FROM (VALUES (true)) AS t(x)", " IS NULL".repeat(terms))
    };
    let (status, output, errors) = weir(folder.path(), &["--format", "csv"], &query(1000));
    assert_eq!((status, &*output, &*errors), (0, "n\nfalse\n", ""));
    let (status, _, errors) = weir(folder.path(), &[], &query(5000));
    assert!(status == 1 && errors.contains("the limit on the depth of SQL"), "{errors}");
}

#[test]
fn a_growing_backlog_is_warned_of_once() {
    let folder = TempDir::new().unwrap();
    let warnings = |script: &str| {
        let (status, _, errors) = weir(folder.path(), &["-c", script], "");
        assert_eq!(status, 0, "{errors}");
        Vec::from_iter(errors.lines().map(str::to_owned))
    };
    let create = "CREATE OR REPLACE TABLE t LOCATION 't' AS SELECT value AS k FROM range(10000)";
    assert_eq!(warnings(&format!("{create}; DELETE FROM t WHERE k < 1500")), [""; 0]);
    let deletes =
        "DELETE FROM t WHERE k < 1500; DELETE FROM t WHERE k < 3000; DELETE FROM t WHERE k < 5000";
    let found = warnings(&format!("{create}; {deletes}"));
    assert!(found.len() == 1 && found[0].contains("3000 deleted rows, about 30%"), "{found:?}");
    let cap = "ALTER TABLE t SET TBLPROPERTIES ('lake.maxPendingDeletes' = '9000')";
    assert_eq!(warnings(&format!("{create}; {cap}; {deletes}")), [""; 0]);

    let (status, _, errors) = weir(folder.path(), &["--read-only", "-c", "OPTIMIZE 't'"], "");
    assert!(status == 1 && errors.contains("read-only"), "{errors}");
}
