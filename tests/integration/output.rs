//! What the shell prints as CSV and JSON loads again as the same values.

use tempfile::TempDir;

use crate::support::program::{csv, weir};
use crate::support::{kernel, sorted_rows};

const COLUMNS: &str = "(id INT, s STRING, d DOUBLE, f FLOAT, n DECIMAL(30, 3), b BOOLEAN, bytes BINARY, day DATE,
    at TIMESTAMPTZ, wall TIMESTAMP, l ARRAY<STRING>, p STRUCT<x DOUBLE, y STRING>, m MAP<INT, STRING>)";
const ROWS: &str = r#"
    INSERT INTO t VALUES (1, 'a,"b";' || chr(10) || 'é', 0.1, 0.1, 123456789012345678901234567.891, true,
        X'00ff', '0001-01-01', '2025-01-31T14:30:00.000001Z', '9999-12-31 23:59:59', ['a, b', NULL, ''],
        {x: 'NaN'::DOUBLE, y: '007'}, MAP {1: 'x', 2: NULL});
    INSERT INTO t (id, s, d, f, n, bytes, l) VALUES (2, '', '-inf'::DOUBLE, 'NaN'::FLOAT, 1.234, X'', []),
        (3, ' ', 1e300, 1.234, -0.001, X'12', NULL), (4, '1.50', 1.234, 3e38, 0, NULL, NULL),
        (5, 'NULL', 5e-324, NULL, NULL, NULL, NULL), (NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#;

#[test]
fn every_type_reads_back() {
    let folder = TempDir::new().unwrap();
    let rows =
        |name: &str| sorted_rows(&kernel::read::<Vec<_>>(&folder.path().join("lake").join(name)));
    csv(folder.path(), &format!("CREATE TABLE t {COLUMNS}; {ROWS}"));
    for format in ["csv", "json"] {
        let args = ["--warehouse", "lake", "--format", format];
        let (status, text, errors) = weir(folder.path(), &args, "SELECT * FROM t");
        assert_eq!(status, 0, "{errors}");
        std::fs::write(folder.path().join(format!("t.{format}")), &text).unwrap();
        csv(
            folder.path(),
            &format!(
                "CREATE TABLE {format} {COLUMNS}; INSERT INTO {format} SELECT * FROM 't.{format}'"
            ),
        );
        assert_eq!(rows(format), rows("t"), "{text}");
    }
    assert_eq!(rows("t").len(), 6);
}

#[test]
fn one_column_reads_back() {
    let folder = TempDir::new().unwrap();
    for values in ["('a;b'), ('c;d'), (''), ('e|f')", "(1), (NULL), (3)"] {
        let text = csv(folder.path(), &format!("SELECT * FROM (VALUES {values}) v(only)"));
        std::fs::write(folder.path().join("v.csv"), &text).unwrap();
        assert_eq!(csv(folder.path(), "SELECT * FROM 'v.csv'"), text);
    }
}

#[test]
fn a_date_outside_the_calendar_is_an_error() {
    let folder = TempDir::new().unwrap();
    let query = "SELECT arrow_cast(arrow_cast(2147483647, 'Int32'), 'Date32') AS day";
    for format in ["csv", "json"] {
        let (status, text, _) = weir(folder.path(), &["--format", format], query);
        assert_eq!((status, &*text), (1, ""));
    }
}

#[test]
fn a_table_keeps_long_and_tall_values_whole() {
    let folder = TempDir::new().unwrap();
    let table = |query| weir(folder.path(), &["--format", "table"], query).1;
    let expected = "\
+-----+----+
| a   | é  |
+-----+----+
| one | 中 |
| two |    |
+-----+----+
";
    assert_eq!(table("SELECT 'one' || chr(10) || 'two' AS a, '中' AS é"), expected);
    let long = format!("| {} |", "x".repeat(70_000));
    let printed = table("SELECT repeat('x', 70000) AS a FROM range(300)");
    assert_eq!(printed.lines().filter(|line| *line == long).count(), 300);
}
