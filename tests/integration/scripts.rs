//! The shell as a step of a pipeline: parameters, scripts, binary output and whole warehouses.

use std::fs::{self, File};

use datafusion::arrow::ipc::reader::StreamReader;
use tempfile::TempDir;

use crate::support::program::{command, csv, weir};
use crate::support::{read_parquet, sorted_rows};

#[test]
fn a_parameter_is_a_value_in_every_kind_of_statement() {
    let (folder, text) = (TempDir::new().unwrap(), r"it''s \'); DROP TABLE t; -- $n");
    let script = "CREATE TABLE t (n INT, s STRING DEFAULT $text) LOCATION $path;
        INSERT INTO t (n) VALUES ($n), (1), (2);
        DELETE FROM t WHERE n < $n::INT - 1;
        CREATE VIEW v AS SELECT n, s = $text AS is_same FROM $path;
        PREPARE p AS SELECT $1 AS n FROM v WHERE is_same LIMIT $n;
        EXECUTE p(9)";
    let given = format!("text={text}");
    let parameters = ["--param", &given, "--param", "n=3", "--param", "path=a b/t"];
    let args =
        [&parameters[..], &["--warehouse", "lake", "--format", "csv", "-c", script]].concat();
    assert_eq!(
        weir(folder.path(), &args, ""),
        (0, "count\n3\ncount\n1\nn\n9\n9\n".into(), String::new())
    );
    assert_eq!(csv(folder.path(), "FROM v ORDER BY n"), "n,is_same\n2,true\n3,true\n");
    assert_eq!(csv(folder.path(), "SELECT DISTINCT s FROM 'a b/t'"), format!("s\n\"{text}\"\n"));
}

#[test]
fn a_script_with_a_mistake_does_nothing() {
    let folder = TempDir::new().unwrap();
    let (create, script) = ("CREATE TABLE t AS SELECT 1", folder.path().join("job.sql"));
    for (mistake, cause) in [("SELCT 2", "SELCT"), ("SELECT $day", "the parameter $day")] {
        fs::write(&script, format!("{create};\n{mistake};\n")).unwrap();
        for args in [&["-f", "job.sql"][..], &["-c", create, "-c", mistake], &[]] {
            let mut shell = command(folder.path(), &[&["--warehouse", "lake"], args].concat());
            let output = shell.stdin(File::open(&script).unwrap()).output().unwrap();
            assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
            assert_eq!(
                (output.status.code(), folder.path().join("lake/t").exists()),
                (Some(1), false)
            );
        }
    }
    let other_dialect = r"SET datafusion.sql_parser.dialect = 'mysql'; SELECT 7 DIV";
    assert!(weir(folder.path(), &["-c", other_dialect], "").2.contains("Expected: an expression"));
}

#[test]
fn binary_output_is_one_result() {
    let folder = TempDir::new().unwrap();
    let run = |format, script| {
        let args = ["--warehouse", "lake", "--format", format, "-c", script];
        let output = command(folder.path(), &args).output().unwrap();
        (output.status.code().unwrap(), output.stdout)
    };
    let arrow = |bytes: &[u8]| StreamReader::try_new(bytes, None)?.collect::<Result<Vec<_>, _>>();
    let script =
        "CREATE OR REPLACE TABLE t AS SELECT value AS n, 'row ' || value AS s FROM range(3);
        DELETE FROM t WHERE n = 0; OPTIMIZE t; SELECT error('empty') WHERE NOT EXISTS (FROM t);
        FROM t; UPDATE t SET n = 0";
    let (status, bytes) = run("arrow", script);
    assert_eq!(
        (status, sorted_rows(&arrow(&bytes).unwrap())),
        (0, vec!["1 row 1".into(), "2 row 2".into()])
    );
    let (status, bytes) = run("parquet", script);
    fs::write(folder.path().join("out"), bytes).unwrap();
    let rows = sorted_rows(&read_parquet(&folder.path().join("out")));
    assert_eq!((status, rows), (0, vec!["1 row 1".into(), "2 row 2".into()]));

    let (_, no_rows) = run("arrow", "SELECT s FROM t WHERE n > 0");
    assert_eq!(StreamReader::try_new(&no_rows[..], None).unwrap().schema().field(0).name(), "s");
    // These queries look like writes, by their column or their first word, and these writes like queries.
    for script in [
        "WITH q AS (SELECT row_number() OVER () AS count FROM range(2)) FROM q",
        "PREPARE p AS SELECT row_number() OVER () AS count FROM range(2); EXECUTE p",
        "(/* delete */ VALUES (1), (2))",
        "WITH q AS (FROM t) INSERT INTO t SELECT * FROM q; VALUES (1), (2)",
        "COPY t TO 't.csv'; WITH q AS (FROM 't.csv') INSERT INTO t SELECT * FROM q; VALUES (1), (2)",
        "PREPARE p AS INSERT INTO t SELECT * FROM t; EXECUTE p; VALUES (1), (2)",
    ] {
        let (status, bytes) = run("arrow", script);
        let rows = arrow(&bytes).map(|rows| sorted_rows(&rows)).ok();
        assert_eq!((status, rows), (0, Some(vec!["1".into(), "2".into()])), "{script}");
    }
    let (status, bytes) = run("arrow", "SELECT 1; SELECT 2");
    assert_eq!((status, sorted_rows(&arrow(&bytes).unwrap())), (1, vec!["1".into()]));
    // A reader must not take the rows before a failure for all of them.
    let (status, bytes) = run("arrow", "SELECT 1 / (100000 - value) FROM range(200000)");
    assert!(status == 1 && arrow(&bytes).is_err());
}

#[test]
fn one_damaged_table_does_not_stop_the_others() {
    let folder = TempDir::new().unwrap();
    let small_files =
        |name| format!("CREATE TABLE {name} AS SELECT 1 AS n; INSERT INTO {name} VALUES (2);");
    let tables = ["a", "b", "s.\"c.d\""].map(small_files).concat();
    csv(folder.path(), &format!("CREATE SCHEMA s; {tables} CREATE VIEW v AS FROM a"));
    fs::write(folder.path().join("lake/b/_delta_log/00000000000000000001.json"), "{").unwrap();
    let run = |job: &[&str]| {
        weir(folder.path(), &[&["--warehouse", "lake", "--format", "csv"], job].concat(), "")
    };
    let (status, _, errors) = run(&["maintain", "--steps", "compact"]);
    assert_eq!(status, 1);
    assert!(
        errors.starts_with("Error: b: ") && errors.ends_with("1 of the 3 tables failed\n"),
        "{errors}"
    );
    let (status, health, _) = run(&["health"]);
    let starts = Vec::from_iter(
        health.lines().map(|line| Vec::from_iter(line.split(',').take(3)).join(" ")),
    );
    assert_eq!(
        (status, starts.join("; ")),
        (1, r#"table version files; a 2 1; "s.""c.d""" 2 1"#.into())
    );
    assert_eq!(weir(folder.path(), &["health"], "").0, 2);
}
