//! Statistics never hide a row.

use std::sync::Arc;

use datafusion::arrow::array::*;
use serde_json::{Value, json};

use crate::support::{Lake, layout, open_parquet};

/// A table of one column `x` whose one file another engine wrote, with these statistics.
async fn foreign(kind: &str, values: ArrayRef, stats: Value) -> Lake {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (x {kind}) LOCATION '$DIR/t'")).await;
    let mut add = lake.foreign_file("a.parquet", vec![("x", values)], layout(1000, 1000));
    add["add"]["stats"] = stats;
    lake.commit(1, &[add]);
    lake
}

fn bounds(min: &str, max: &str) -> Value {
    format!(r#"{{"numRecords":1,"minValues":{{"x":{min}}},"maxValues":{{"x":{max}}},"nullCount":{{"x":0}}}}"#).into()
}

/// Asserts that a filter finds one row: as it is, once reopened, and from a checkpoint.
async fn finds_one(lake: &Lake, filter: &str) {
    let query = format!("SELECT count(*) FROM t WHERE {filter}");
    assert_eq!(lake.run(&query).await, ["1"], "{filter}");
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
    assert_eq!(lake.reopened().await.run(&query).await, ["1"], "{filter}");
}

#[tokio::test]
async fn a_long_string_is_within_its_logged_bounds() {
    for tail in ["😀", "\u{10FFFF}", "\u{FFFD}z", &"z".repeat(100)] {
        let (lake, value) = (Lake::new(), format!("{}{tail}", "a".repeat(32)));
        lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' AS SELECT '{value}' AS x")).await;
        let stats = lake.stats(0);
        assert!(stats["minValues"]["x"].as_str().unwrap().as_bytes() <= value.as_bytes());
        assert!(stats["maxValues"]["x"].as_str().unwrap().as_bytes() >= value.as_bytes());
        finds_one(&lake, &format!("x = '{value}'")).await;
        assert_eq!(lake.rows().await, [value]);
    }
}

#[tokio::test]
async fn another_writers_cut_maximum_is_widened() {
    let prefix = "a".repeat(32);
    for marker in ["", "\u{FFFD}", "\u{7f}"] {
        let values = Arc::new(StringArray::from(vec![format!("{prefix}😀")]));
        let lake = foreign(
            "STRING",
            values,
            bounds(&format!("\"{prefix}\""), &format!("\"{prefix}{marker}\"")),
        )
        .await;
        finds_one(&lake, &format!("x = '{prefix}😀'")).await;
        finds_one(&lake, &format!("x > '{prefix}\u{FFFD}'")).await;
    }
}

#[tokio::test]
async fn nan_is_found_in_any_file_row_group_or_page() {
    let numbers = |nan| {
        (0..50_000).map(move |row| if row == 40_123 { nan } else { 3.0 + f64::from(row % 2) })
    };
    for (nan, group_rows) in [(f64::NAN, 1000), (f64::NAN, 50_000), (-f64::NAN, 25_000)] {
        let lake = Lake::new();
        lake.run("CREATE TABLE t (x DOUBLE, y FLOAT) LOCATION '$DIR/t'").await;
        let x: ArrayRef = Arc::new(Float64Array::from_iter_values(numbers(nan)));
        let y: ArrayRef = Arc::new(Float32Array::from_iter_values(numbers(nan).map(|v| v as f32)));
        let mut add =
            lake.foreign_file("a.parquet", vec![("x", x), ("y", y)], layout(group_rows, 500));
        add["add"]["stats"] =
            r#"{"numRecords":50000,"minValues":{"x":3,"y":3},"maxValues":{"x":4,"y":4}}"#.into();
        lake.commit(1, &[add]);
        for filter in [
            "x > 50",
            "y >= 50",
            "x <> 3 AND x <> 4",
            "NOT x <= 50",
            "x = 'NaN'::DOUBLE",
            "x > 9 OR y < 1",
            "-x > 0",
        ] {
            assert_eq!(
                lake.run(&format!("SELECT x FROM t WHERE {filter}")).await,
                ["NaN"],
                "{filter}"
            );
        }
        for filter in ["x < 1", "x = 50", "x > 50 AND x < 60"] {
            let (rows, metrics) = lake.measure(&format!("SELECT x FROM t WHERE {filter}")).await;
            assert_eq!(
                (rows.len(), metrics.of("WeirReplayExec", "files_pruned")),
                (0, 1),
                "{filter}"
            );
        }
    }
}

#[tokio::test]
async fn our_own_files_give_no_bounds_that_leave_nan_out() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (x DOUBLE, y DOUBLE) LOCATION '$DIR/t';
         INSERT INTO t VALUES (3, 1), (4, 'inf'::DOUBLE), ('NaN'::DOUBLE, -0.0)",
    )
    .await;
    assert_eq!(
        (&lake.stats(1)["minValues"], &lake.stats(1)["maxValues"]),
        (&json!({"y": -0.0}), &json!({}))
    );
    finds_one(&lake, "x > 50").await;
    finds_one(&lake, "y > 50").await;
    finds_one(&lake, "y = 0").await;
    finds_one(&lake, "try_cast(y AS INT) IS NOT DISTINCT FROM NULL").await;
    let file =
        open_parquet(&lake.path("t").join(lake.actions(1, "add")[0]["path"].as_str().unwrap()));
    assert!(file.metadata().row_group(0).column(0).statistics().is_none());
    assert_eq!(lake.run("DELETE FROM t WHERE x > 50").await, ["1"]);
    assert_eq!(lake.rows().await, ["3.0 1.0", "4.0 inf"]);
}

#[tokio::test]
async fn decimal_bounds() {
    for (kind, value) in [
        ("DECIMAL(1,0)", "7"),
        ("DECIMAL(5,5)", "-0.00001"),
        ("DECIMAL(38,2)", "123456789012345678901234567890.12"),
    ] {
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE TABLE t (x {kind}) LOCATION '$DIR/t'; INSERT INTO t VALUES ('{value}')"
        ))
        .await;
        finds_one(&lake, &format!("x = '{value}'::{kind}")).await;
        assert_eq!(lake.rows().await, [value]);
    }
    let decimal = |value, p| {
        Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(p, 0).unwrap())
    };
    finds_one(&foreign("DECIMAL(1,0)", decimal(7, 1), bounds("7.0", "7.0")).await, "x = 7").await;
    let through_a_double =
        foreign("DECIMAL(20,0)", decimal(10i128.pow(18) + 1, 20), bounds("1e18", "1e18")).await;
    finds_one(&through_a_double, "x = 1000000000000000001").await;
    let long = i64::MAX.to_string();
    finds_one(
        &foreign("DECIMAL(20,0)", decimal(u64::MAX.into(), 20), bounds(&long, &long)).await,
        "x = 18446744073709551615",
    )
    .await;
    let tiny = Arc::new(Decimal128Array::from(vec![7]).with_precision_and_scale(38, 30).unwrap());
    let just_short =
        foreign("DECIMAL(38,30)", tiny, bounds("6.999999999999999e-30", "6.999999999999999e-30"))
            .await;
    finds_one(&just_short, &format!("x = '0.{:030}'::DECIMAL(38,30)", 7)).await;
}

#[tokio::test]
async fn timestamps_have_three_digits_in_the_log_and_six_in_the_data() {
    for (kind, zone) in [("TIMESTAMPTZ", "Z"), ("TIMESTAMP", "")] {
        let (lake, time) = (Lake::new(), format!("2024-05-06T07:08:09.250900{zone}"));
        lake.run(&format!(
            "CREATE TABLE t (x {kind}) LOCATION '$DIR/t'; INSERT INTO t VALUES ('{time}')"
        ))
        .await;
        assert_eq!(lake.stats(1)["minValues"]["x"], format!("2024-05-06T07:08:09.250{zone}"));
        assert_eq!(lake.stats(1)["maxValues"]["x"], format!("2024-05-06T07:08:09.251{zone}"));
        finds_one(&lake, &format!("x = '{time}'")).await;
        assert_eq!(lake.rows().await, [time]);
    }
}

#[tokio::test]
async fn another_writers_timestamp_bounds() {
    let at = |micros| Arc::new(TimestampMicrosecondArray::from(vec![micros]).with_timezone("UTC"));
    let cut = r#""1970-01-01T00:00:09.250Z""#;
    let lake = foreign("TIMESTAMPTZ", at(9_250_900), bounds(cut, cut)).await;
    finds_one(&lake, "x > '1970-01-01T00:00:09.250800Z'").await;

    let local_mean_time = r#""1949-12-31T23:15:30.000-00:44:30""#;
    let lake =
        foreign("TIMESTAMPTZ", at(-631_152_000_000_000), bounds(local_mean_time, local_mean_time))
            .await;
    finds_one(&lake, "x = '1950-01-01T00:00:00Z'").await;
    let (_, metrics) = lake.measure("SELECT * FROM t WHERE x = '1949-12-31T23:59:30Z'").await;
    assert_eq!(metrics.of("WeirReplayExec", "files_pruned"), 1);
}

#[tokio::test]
async fn a_file_with_poor_statistics_is_read() {
    let poor = [
        Value::Null,
        "".into(),
        "{}".into(),
        "null".into(),
        "not JSON".into(),
        r#"{"numRecords":2}"#.into(),
        r#"{"numRecords":2,"minValues":{"x":5},"maxValues":{},"nullCount":null}"#.into(),
        r#"{"numRecords":"two","minValues":{"x":"nine"},"maxValues":{"x":{"y":1}},"nullCount":{"x":-1}}"#.into(),
        r#"{"numRecords":2,"minValues":{"x":5},"maxValues":{"x":"#.into(),
        r#"{"numRecords":2,"minValues":{"older":1},"maxValues":{"older":1},"nullCount":{"older":0}}"#.into(),
    ];
    for stats in poor {
        let lake =
            foreign("BIGINT", Arc::new(Int64Array::from(vec![Some(5), None])), stats.clone()).await;
        finds_one(&lake, "x = 5").await;
        finds_one(&lake, "x IS NULL").await;
        assert_eq!(lake.run("SELECT count(*) FROM t").await, ["2"], "{stats}");
        assert_eq!(lake.run("DELETE FROM t WHERE x = 5").await, ["1"], "{stats}");
        assert_eq!(lake.stats(2)["numRecords"], 2, "{stats}");
        assert_eq!(lake.run("SELECT * FROM t").await, ["NULL"], "{stats}");
    }
}

#[tokio::test]
async fn a_file_written_before_a_column_was_added_has_nulls_in_it() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x BIGINT, added STRING) LOCATION '$DIR/t'").await;
    let mut add = lake.foreign_file(
        "a.parquet",
        vec![("x", Arc::new(Int64Array::from(vec![5])))],
        layout(9, 9),
    );
    add["add"]["stats"] = bounds("5", "5");
    lake.commit(1, &[add]);
    finds_one(&lake, "added IS NULL").await;
    assert_eq!(lake.run("UPDATE t SET added = 'now' WHERE added IS NULL").await, ["1"]);
    assert_eq!(lake.rows().await, ["5 now"]);
}

#[tokio::test]
async fn a_cast_that_does_not_keep_order_does_not_prune() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x INT, s STRING) LOCATION '$DIR/t'; INSERT INTO t VALUES (-1, '10'), (0, '100'), (10, '9'), (9, '2')").await;
    for filter in [
        "x::BOOLEAN = false",
        "s::INT = 100",
        "x::STRING = '9'",
        "try_cast(s::INT * 2 AS TINYINT) IS NULL",
    ] {
        finds_one(&lake, filter).await;
    }
}
