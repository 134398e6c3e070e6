//! Users' text stays text, in paths, names and the log.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use serde_json::json;

use crate::support::{Lake, files_under, layout};

#[tokio::test]
async fn a_remove_repeats_the_logged_path_byte_for_byte() {
    for statement in [
        "DELETE FROM t WHERE x < 9",
        "DELETE FROM t",
        "TRUNCATE TABLE t",
        "INSERT OVERWRITE t SELECT 1 WHERE false",
    ] {
        for (name, logged) in [
            ("a b.parquet", "a%20b.parquet"),
            ("a%20b.parquet", "a%2520b.parquet"),
            ("a-b.parquet", "a%2db.parquet"),
        ] {
            let lake = Lake::new();
            lake.run("CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'").await;
            let mut add = lake.foreign_file(
                name,
                vec![("x", Arc::new(Int64Array::from(vec![1, 2])))],
                layout(9, 9),
            );
            add["add"]["path"] = logged.into();
            lake.commit(1, &[add]);
            lake.run(&format!("DELETE FROM t WHERE x = 1; {statement}")).await;
            for (version, kind) in [(2, "remove"), (2, "add"), (3, "remove")] {
                assert_eq!(lake.actions(version, kind)[0]["path"], logged);
            }
            assert_eq!(lake.rows().await, [""; 0]);
        }
    }
}

#[tokio::test]
async fn awkward_partition_values_stay_apart_and_inside_the_table() {
    let long = "long".repeat(100);
    let values = [
        "%41",
        "A",
        "x/y",
        "é?",
        "..",
        "../..",
        "a=b",
        "a:b#c",
        "\\\"\n",
        " ",
        "__HIVE_DEFAULT_PARTITION__",
        &long,
    ];
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT, p STRING) PARTITIONED BY (p) LOCATION '$DIR/t'").await;
    let rows: Vec<_> =
        values.iter().enumerate().map(|(id, value)| format!("({id}, '{value}')")).collect();
    lake.run(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;

    let folders: std::collections::HashSet<_> =
        files_under(&lake.path("")).into_iter().map(|f| f.parent().unwrap().to_owned()).collect();
    assert_eq!(folders.len(), values.len() + 1);
    assert!(folders.iter().all(|folder| folder.parent().unwrap() == lake.path("t")));
    lake.run("UPDATE t SET id = id + 100; SELECT * FROM lake_checkpoint('t')").await;
    for (id, value) in values.iter().enumerate() {
        assert_eq!(
            lake.run(&format!("SELECT * FROM t WHERE p = '{value}'")).await,
            [format!("{} {value}", id + 100)]
        );
    }
    assert_eq!(lake.rows().await.len(), values.len());
}

#[tokio::test]
async fn a_table_may_live_in_an_awkward_folder() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/x/../it''s 100%41 #1?' AS SELECT 1 AS x; INSERT INTO t VALUES (2)").await;
    assert!(lake.path("it's 100%41 #1?/_delta_log").is_dir());
    assert_eq!(lake.run("SELECT * FROM lake_scan('$DIR/it''s 100%41 #1?')").await, ["1", "2"]);
}

#[tokio::test]
async fn no_name_brings_column_mapping() {
    for column in ["a b", "a=b", "a.b", "p--\"\"q"] {
        let lake = Lake::new();
        lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS \"{column}\"")).await;
        assert_eq!(
            lake.actions(0, "metaData")[0]["configuration"]["delta.columnMapping.mode"],
            json!(null)
        );
        assert_eq!(lake.run(&format!("SELECT * FROM t WHERE \"{column}\" = 1")).await, ["1"]);
        assert_eq!(lake.rows().await, ["1"]);
    }
}
