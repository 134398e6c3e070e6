//! The `weir` program.

use std::io::{Read, Write};
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::ipc::writer::StreamWriter;
use tempfile::TempDir;

use crate::support::program::{command, csv, weir};
use crate::support::{files_under, kernel, write_parquet};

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

    let twice = "SELECT * FROM (SELECT 1 AS id) a, (SELECT 2 AS id, 3 AS id_1) b";
    let members = weir(folder.path(), &["--format", "json"], twice).1;
    assert_eq!(members, "{\"id\":1,\"id_2\":2,\"id_1\":3}\n");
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
#[tokio::test]
async fn a_signal_stops_a_statement_and_removes_its_spill_files() {
    use nix::sys::signal::{Signal, kill};
    use tokio::signal::unix::{SignalKind, signal};

    // Under `nohup`, a child would go on ignoring SIGHUP unless this process handles it.
    let _hangups = signal(SignalKind::hangup()).unwrap();
    let script = "CREATE TABLE IF NOT EXISTS t (x BIGINT) LOCATION 't';
                  INSERT INTO t SELECT value FROM range(1000000000000) ORDER BY value % 7";
    let folder = TempDir::new().unwrap();
    let spill = folder.path().join("spill");
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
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

#[cfg(unix)]
#[test]
fn a_pipe_is_read_in_any_format() {
    let folder = TempDir::new().unwrap();
    let start = |script| {
        command(folder.path(), &["--warehouse", "lake", "--format", "csv", "-c", script])
            .spawn()
            .unwrap()
    };
    let run = |script, input: &[u8]| {
        let mut child = start(script);
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let rows =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![7])) as _)]).unwrap();
    let mut stream = StreamWriter::try_new(vec![], &rows.schema()).unwrap();
    stream.write(&rows).unwrap();
    write_parquet(&folder.path().join("a.parquet"), &rows, Default::default());
    let parquet = std::fs::read(folder.path().join("a.parquet")).unwrap();
    for input in [b"id\n7\n", &b"{\"id\": 7}"[..], &stream.into_inner().unwrap(), &parquet] {
        assert_eq!(run("SELECT * FROM '/dev/stdin'", input), "id\n7\n");
    }

    // The last row comes after the sample, and the load starts again.
    let long = format!("pad,id\n{}", format!("{},1\n", "x".repeat(1000)).repeat(3000));
    let create = "CREATE TABLE t AS FROM '/dev/stdin'; SELECT count(*) AS n, max(id) AS id FROM t";
    assert_eq!(run(create, format!("{long},x\n").as_bytes()), "n,id\n3001,x\n");
    assert!(run("INSERT OVERWRITE t FROM '/dev/stdin'", b"").contains("is empty"));

    let twice =
        "SELECT count(*) AS n FROM (FROM '/dev/stdin' UNION ALL FROM read_csv('/dev/stdin'))";
    assert_eq!(run(twice, b"id\n7\n"), "n\n2\n");
    assert!(run("DESCRIBE '/dev/stdin'; FROM '/dev/stdin'", b"id\n7\n").contains("read already"));

    // A limit does not wait for the pipe's end.
    let mut child = start("SELECT id FROM '/dev/stdin' LIMIT 1");
    let mut open = child.stdin.take().unwrap();
    let _ = open.write_all(long.as_bytes());
    assert_eq!(child.wait_with_output().unwrap().stdout, b"id\n1\n");
}

#[cfg(unix)]
#[test]
fn a_pipe_is_not_read_as_empty() {
    let folder = TempDir::new().unwrap();
    csv(folder.path(), "CREATE TABLE t AS SELECT 1 AS id; COPY t TO 'in/b.csv'");
    let pipe = folder.path().join("in/a.csv");
    assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
    for script in [
        "INSERT OVERWRITE t SELECT * FROM 'in'",
        "CREATE EXTERNAL TABLE p (id INT) STORED AS CSV LOCATION '/dev/stdin';
         INSERT OVERWRITE t SELECT * FROM p",
        "CREATE EXTERNAL TABLE p (id INT) STORED AS CSV LOCATION 'in/a.csv'",
        "CREATE EXTERNAL TABLE p (id INT) STORED AS CSV LOCATION 'in/*.csv'; SELECT * FROM p",
        "CREATE EXTERNAL TABLE p (id INT) STORED AS CSV LOCATION 'in/'; SELECT * FROM p",
    ] {
        let (status, _, errors) =
            weir(folder.path(), &["--warehouse", "lake", "-c", script], "id\n7\n");
        assert!(status == 1 && errors.contains("is a pipe"), "{errors}");
    }
    let beside = "CREATE EXTERNAL TABLE p (id INT) STORED AS CSV LOCATION 'in/b*.csv';
                  SELECT * FROM p NATURAL JOIN t";
    assert_eq!(csv(folder.path(), beside), "id\n1\n");
}

#[test]
fn a_views_relative_paths_start_where_it_was_made() {
    let folder = TempDir::new().unwrap();
    for (name, rows) in [("q[1]", "x\n1\n"), ("q1", "x\n9\n")] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
        std::fs::write(folder.path().join(name).join("f.csv"), rows).unwrap();
    }
    csv(
        &folder.path().join("q[1]"),
        "CREATE TABLE t AS SELECT 2 AS x;
         CREATE VIEW v AS SELECT * FROM '*.csv' UNION ALL SELECT * FROM lake_scan('lake/t')",
    );
    let args =
        ["--warehouse", "../q[1]/lake", "--format", "csv", "-c", "SELECT * FROM v ORDER BY x"];
    assert_eq!(weir(&folder.path().join("q1"), &args, ""), (0, "x\n1\n2\n".into(), "".into()));
}

#[test]
fn a_temporary_table_is_on_disk_and_ends_with_the_process() {
    let folder = TempDir::new().unwrap();
    let script = "CREATE TEMP TABLE t AS SELECT md5(value::STRING) AS s FROM range(200000);
                  SELECT count(s) AS n FROM t";
    let args = ["--memory-limit", "2MiB", "--spill-dir", "spill", "--format", "csv", "-c", script];
    assert_eq!(weir(folder.path(), &args, "").1, "n\n200000\n");
    let (status, _, errors) =
        weir(folder.path(), &[&args[..], &["--max-spill", "1MiB"]].concat(), "");
    assert!(status == 1 && errors.contains("--max-spill"), "{errors}");
    assert_eq!(folder.path().join("spill").read_dir().unwrap().count(), 0);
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
    assert_eq!(output, "");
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

#[test]
fn errors_point_at_their_place_and_suggest_a_name() {
    let folder = TempDir::new().unwrap();
    csv(folder.path(), "CREATE TABLE orders (id INT, amount INT)");
    for (statement, word, hint) in [
        ("SELECT id, amonut FROM orders", "amonut", "amount'?"),
        ("SELECT o.id FROM orders o ORDER BY o.amonut", "amonut", "No field named"),
        ("SELECT * FROM ordrs", "ordrs", "'orders'?"),
        ("DROP TABLE ordres", "ordres", "'orders'?"),
        ("SELECT uper('a')", "uper", "'upper'?"),
        ("SELECT * FROM lake_helth('orders')", "lake_helth", "'lake_health'?"),
        ("SELECT * FROM lake_vacuum('orders', dryrun => true)", "dryrun", "'dry_run'?"),
        ("SELECT * FROM read_csv('a.csv', delimeter => ';')", "delimeter", "'delimiter'?"),
        ("UPDATE orders SET amont = 1", "amont", "'amount'?"),
        ("INSERT INTO orders (id, amont) VALUES (1, 2)", "amont", "'amount'?"),
        ("ALTER TABLE orders RENAME COLUMN amont TO a", "amont", "'amount'?"),
        ("SET lake.comit_message = 'a'", "comit_message", "'commit_message'?"),
        ("SELECT 'é' FROM orders WHERE id id2", "id2", "Expected"),
    ] {
        std::fs::write(
            folder.path().join("s.sql"),
            format!("SET lake.app_id = 'a';\n-- next\n{statement};"),
        )
        .unwrap();
        let (status, _, errors) = weir(folder.path(), &["--warehouse", "lake", "-f", "s.sql"], "");
        assert!(status == 1 && errors.contains(hint) && errors.contains("s.sql:3\n"), "{errors}");
        let [marks, line] = [0, 1].map(|at| errors.lines().nth_back(at).unwrap().chars());
        let marked: String =
            line.zip(marks).filter(|(_, mark)| *mark == '^').map(|(c, _)| c).collect();
        assert_eq!(marked, word, "{errors}");
    }
    let (_, _, errors) = weir(folder.path(), &["--warehouse", "lake", "health", "ordrs"], "");
    assert!(errors.contains("did you mean 'orders'?"), "{errors}");
    let (_, _, errors) =
        weir(folder.path(), &[], "CREATE TABLE t LOCATION 't' OPTIONS ('key' 'hush') oops");
    assert!(errors.starts_with("Error: ") && !errors.contains("hush"), "{errors}");
}

#[test]
fn steps_are_logged_to_the_console_or_to_a_file() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("a.csv"), "id\n1\n2\n").unwrap();
    let script =
        "CREATE OR REPLACE TABLE t LOCATION 't' AS SELECT * FROM 'a.csv' WHERE 'private' > ''";
    let (_, _, shown) = weir(folder.path(), &["-v"], script);
    std::fs::remove_dir_all(folder.path().join("t")).unwrap();
    assert_eq!(weir(folder.path(), &["--log", "log"], script), (0, String::new(), String::new()));
    let (status, _, errors) = weir(folder.path(), &["--log", "log"], "SELECT * FROM 'b.csv'");
    let kept = std::fs::read_to_string(folder.path().join("log")).unwrap();
    assert!(
        status == 1 && errors.contains("b.csv") && kept.contains("b.csv'; check the path"),
        "{kept}"
    );
    for log in [shown, kept] {
        let has =
            |words: &[&str]| log.lines().any(|line| words.iter().all(|own| line.contains(own)));
        for step in ["CREATE", "survey", "load", "write", "commit"] {
            assert!(has(&[step, "started"]) && has(&[step, "seconds="]), "{step} in {log}");
        }
        assert!(has(&["write", "files=1", "rows=2"]) && !has(&["private"]), "{log}");
    }
}

#[test]
fn health_draws_a_table_and_maintain_mends_it() {
    let folder = TempDir::new().unwrap();
    let table = "it's here";
    csv(
        folder.path(),
        "CREATE TABLE t LOCATION 'it''s here' AS SELECT value AS k FROM range(1000);
         INSERT INTO t VALUES (-1); INSERT INTO t VALUES (-2); DELETE FROM t WHERE k >= 850",
    );
    let health = || weir(folder.path(), &["health", table], "").1;
    let before = health();
    for part in [
        "852 rows in 3 files",
        "under 64 KiB |█",
        "█ 1 file, 150 rows",
        r"weir maintain 'it'\''s here'",
    ] {
        assert!(before.contains(part), "{part} in {before}");
    }
    assert_eq!(weir(folder.path(), &["maintain", table, "--dry-run"], "").0, 0);
    assert_eq!(weir(folder.path(), &["--read-only", "maintain", table], "").0, 1);
    assert_eq!(health(), before);
    let (status, output, errors) = weir(folder.path(), &["maintain", table, "--format", "csv"], "");
    assert_eq!((status, output.lines().count(), &*errors), (0, 6, ""));
    assert!(health().contains("852 rows in 1 file") && health().contains("nothing needs doing"));
    assert!(
        weir(folder.path(), &["health", table, "--format", "json"], "").1.contains("\"files\":1,")
    );
    assert_eq!(weir(folder.path(), &["-c", "SELECT 1", "health", table], "").0, 2);
}

#[test]
fn help_version_completions_and_the_environment() {
    let folder = TempDir::new().unwrap();
    let print = |args: &[&str]| weir(folder.path(), args, "").1;
    assert_eq!(print(&["--version"]), format!("weir {}\n", env!("CARGO_PKG_VERSION")));
    assert!(print(&["--help"]).contains("Examples:"));
    assert!(print(&["completions", "bash"]).contains("--memory-limit"));
    let run = |read_only: &str, args: &[&str]| {
        let variables =
            [("WEIR_WAREHOUSE", "lake"), ("WEIR_FORMAT", "json"), ("WEIR_READ_ONLY", read_only)];
        let output = command(folder.path(), args).envs(variables).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    assert!(!run("1", &["-c", "CREATE TABLE t AS SELECT 1 AS a"]).0);
    assert_eq!(
        run("0", &["-c", "CREATE TABLE t AS SELECT 1 AS a; SELECT * FROM t"]).1,
        "{\"a\":1}\n"
    );
    assert_eq!(run("1", &["--format", "csv", "-c", "SELECT * FROM t"]).1, "a\n1\n");
}

#[test]
fn a_script_that_a_closed_pipe_cuts_short_fails() {
    let folder = TempDir::new().unwrap();
    let script = "SELECT * FROM range(1000000000);\nCREATE TABLE t (x INT) LOCATION 't'";
    let mut shell = command(folder.path(), &["--format", "csv", "-c", script]);
    let mut child = shell.spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("before the CREATE on line 2"));
}

#[test]
fn the_last_statement_keeps_a_cache_setting() {
    let folder = TempDir::new().unwrap();
    let show = "SELECT value FROM information_schema.df_settings WHERE name = 'cache_percent'";
    let last = |script: &str| weir(folder.path(), &["--format", "csv", "-c", script], "").1;
    assert_eq!(last(show), "value\n1\n");
    assert_eq!(last(&format!("SET lake.cache_percent = 40; {show}")), "value\n40\n");
}

#[cfg(unix)]
#[test]
fn a_purge_that_was_suspended_spares_the_table_that_has_taken_its_name() {
    use nix::sys::signal::{Signal, kill};

    let lake = TempDir::new().unwrap();
    csv(
        lake.path(),
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT value AS x, value AS p FROM range(200)",
    );
    let args = ["--warehouse", "lake", "-c", "DROP TABLE t PURGE"];
    let mut purge = command(lake.path(), &args).spawn().unwrap();
    let process = nix::unistd::Pid::from_raw(purge.id() as i32);
    let first = lake.path().join("lake/t/p=0");
    while first.read_dir().is_ok_and(|mut files| files.next().is_some()) {}
    kill(process, Signal::SIGSTOP).unwrap();
    csv(lake.path(), "CREATE TABLE t AS SELECT 5 AS x");
    kill(process, Signal::SIGCONT).unwrap();
    purge.wait().unwrap();
    assert_eq!(csv(lake.path(), "SELECT * FROM t"), "x\n5\n");
}

#[test]
fn a_table_shows_variants_as_json() {
    let query = r#"SELECT variant_get(v, '$.a') AS a, [v] AS b FROM (SELECT parse_json('{"a": [1]}') AS v)"#;
    let (status, shown, _) = weir(TempDir::new().unwrap().path(), &["-c", query], "");
    assert!(status == 0 && shown.contains(r#"| [1] | [{"a":[1]}] |"#), "{shown}");
}
