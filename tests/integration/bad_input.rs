//! Bad input gets an error that names the table and the cause, and nothing is committed.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion_weir::ErrorKind::{Damaged, InvalidInput, NotFound, Unsupported};
use serde_json::{Value, json};

use crate::support::{Lake, files_under, layout};

const READS_ROWS: [&str; 5] = [
    "SELECT sum(x) FROM t",
    "DELETE FROM t WHERE x % 2 = 1",
    "UPDATE t SET x = x + 1",
    "MERGE INTO t USING (SELECT 1 AS x) s ON t.x >= s.x WHEN MATCHED THEN DELETE",
    "SELECT * FROM lake_compact('t')",
];

/// Versions 0 to 2: a file, a deletion vector on it, and another file.
async fn table() -> Lake {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS x FROM range(4); DELETE FROM t WHERE x = 0; INSERT INTO t VALUES (9)").await;
    lake
}

#[tokio::test]
async fn a_missing_table() {
    let lake = Lake::new();
    fs::create_dir_all(lake.path("empty/_delta_log")).unwrap();
    fs::write(lake.path("file"), "").unwrap();
    for name in ["nothing", "empty", "file"] {
        for statement in [
            "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/?'",
            "CREATE TABLE t LOCATION '$DIR/?'",
            "SELECT * FROM lake_scan('$DIR/?')",
            "SELECT * FROM lake_compact('$DIR/?')",
        ] {
            lake.refuses(
                &statement.replace('?', name),
                NotFound,
                &format!("{name}': it does not exist"),
            )
            .await;
        }
    }
    assert!(!lake.path("nothing").exists());
}

#[tokio::test]
async fn a_damaged_commit() {
    let whole = r#"{"add":{"path":"a","partitionValues":{},"size":1,"modificationTime":1,"dataChange":true}}"#;
    for text in [
        &b""[..],
        b"\n",
        b"\0\0\0\0",
        b"\xff\xfe",
        b"7",
        &whole.as_bytes()[..40],
        format!("{whole}\n{{").as_bytes(),
    ] {
        let lake = table().await;
        fs::write(lake.commit_path(3), text).unwrap();
        for statement in READS_ROWS
            .iter()
            .chain(&["INSERT INTO t VALUES (1)", "SELECT * FROM lake_checkpoint('t')"])
        {
            lake.refuses(statement, Damaged, "commit 3 is damaged").await;
        }
    }
    let lake = table().await;
    lake.commit(3, &[json!({"remove": {"dataChange": true}})]);
    lake.refuses("SELECT count(*) FROM t", Damaged, "missing field `path`").await;
}

#[tokio::test]
async fn a_gap_in_the_log() {
    for missing in [0, 1] {
        let lake = table().await;
        fs::remove_file(lake.commit_path(missing)).unwrap();
        for statement in READS_ROWS.iter().chain(&["INSERT INTO t VALUES (1)"]) {
            lake.refuses(statement, Damaged, &format!("needs commit {missing}")).await;
        }
    }
}

#[tokio::test]
async fn a_missing_or_damaged_file() {
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let flip_middle: Damage = |mut bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xff;
        Some(bytes)
    };
    let cases: [(&str, Damage, &str); 6] = [
        ("parquet", |_| None, "is missing"),
        ("parquet", |bytes| Some(bytes[..bytes.len() / 2].to_vec()), "as Parquet"),
        ("parquet", |_| Some(vec![]), "as Parquet"),
        ("bin", |_| None, "is missing"),
        ("bin", |bytes| Some(bytes[..9].to_vec()), "shorter than the log says"),
        ("bin", flip_middle, "checksum"),
    ];
    for (extension, damage, cause) in cases {
        let lake = table().await;
        for file in files_under(&lake.path("t"))
            .iter()
            .filter(|file| file.extension().is_some_and(|e| e == extension))
        {
            match damage(fs::read(file).unwrap()) {
                Some(bytes) => fs::write(file, bytes).unwrap(),
                None => fs::remove_file(file).unwrap(),
            }
        }
        for statement in READS_ROWS {
            lake.refuses(statement, Damaged, cause).await;
        }
    }
}

#[tokio::test]
async fn a_file_whose_column_has_the_wrong_type() {
    let lake = table().await;
    lake.commit(
        3,
        &[lake.foreign_file(
            "a.parquet",
            vec![("x", Arc::new(StringArray::from(vec!["1"])))],
            layout(9, 9),
        )],
    );
    for statement in READS_ROWS {
        lake.refuses(statement, Damaged, "column 'x' is stored as Utf8").await;
    }
}

#[tokio::test]
async fn a_value_of_the_wrong_type_late_in_a_load() {
    let lake = Lake::with_budget(crate::support::NO_MEMORY);
    lake.run("CREATE TABLE t (x BIGINT NOT NULL) LOCATION '$DIR/t'").await;
    let before = files_under(&lake.path("t"));
    let rows = |bad| {
        format!(
            "INSERT INTO t SELECT CASE WHEN value = 99999 THEN {bad} ELSE value::STRING END FROM range(100000)"
        )
    };
    let error = lake.batches(&rows("'oops'")).await.unwrap_err().to_string();
    assert!(error.contains("oops") && error.contains(&lake.expand("$DIR/t")), "{error}");
    lake.refuses(&rows("NULL"), InvalidInput, "column 'x' is NOT NULL").await;
    assert_eq!(files_under(&lake.path("t/_delta_log")), before);
}

async fn redefined(change: impl FnOnce(&mut Value, &mut Value)) -> Lake {
    let lake = table().await;
    let (mut protocol, mut metadata) =
        (lake.actions(0, "protocol").remove(0), lake.actions(0, "metaData").remove(0));
    change(&mut protocol, &mut metadata);
    lake.commit(3, &[json!({ "protocol": protocol }), json!({ "metaData": metadata })]);
    lake
}

#[tokio::test]
async fn an_unsupported_reader_feature() {
    let lake = redefined(|protocol, _| {
        protocol["readerFeatures"] = json!(["deletionVectors", "catalogManaged"])
    })
    .await;
    for statement in
        READS_ROWS.iter().chain(&["SELECT count(*) FROM t", "INSERT INTO t VALUES (1)"])
    {
        lake.refuses(statement, Unsupported, "catalogManaged").await;
    }
    let lake = redefined(|protocol, _| protocol["minReaderVersion"] = 4.into()).await;
    lake.refuses("SELECT * FROM t", Unsupported, "reader version 4").await;
}

#[tokio::test]
async fn an_unsupported_writer_feature_stops_every_write_before_its_first_file() {
    for feature in ["materializePartitionColumns", "icebergCompatV2", "aFutureFeature"] {
        let lake = redefined(|protocol, metadata| {
            protocol["writerFeatures"] = json!(["deletionVectors", feature]);
            metadata["configuration"]["delta.enableIcebergCompatV2"] = "true".into();
        })
        .await;
        assert_eq!(lake.run("SELECT sum(x) FROM t").await, ["15"]);
        let before = lake.files().await;
        for statement in [
            "INSERT INTO t VALUES (1)",
            "UPDATE t SET x = 0",
            "DELETE FROM t WHERE x = 1",
            "ALTER TABLE t ADD COLUMN y INT",
            "RESTORE t TO VERSION AS OF 1",
            "SELECT * FROM lake_add_files('t', '$DIR/t')",
            "SELECT * FROM lake_checkpoint('t')",
        ] {
            lake.refuses(statement, Unsupported, feature).await;
        }
        assert_eq!(lake.files().await, before);
    }
}

#[tokio::test]
async fn a_rule_that_cannot_be_evaluated_stops_only_new_rows() {
    let lake = redefined(|_, metadata| {
        metadata["configuration"]["delta.constraints.odd"] = "xxhash64(x) > 0".into()
    })
    .await;
    for statement in ["INSERT INTO t VALUES (1)", "UPDATE t SET x = 0"] {
        lake.refuses(statement, Unsupported, "the constraint odd (xxhash64(x) > 0)").await;
    }
    lake.run("DELETE FROM t WHERE x = 1; SELECT * FROM lake_compact('t'); ALTER TABLE t DROP CONSTRAINT odd").await;
    assert_eq!(lake.run("INSERT INTO t VALUES (1); SELECT sum(x) FROM t").await, ["15"]);
}

/// DataFusion checks the arguments of a call in a filter only after Weir has analysed it.
#[tokio::test]
async fn no_function_panics_when_a_filter_gives_it_too_few_arguments() {
    let lake = Lake::new();
    for name in lake.context.state().scalar_functions().keys() {
        for arguments in ["", "value"] {
            let query = format!("SELECT * FROM range(2) WHERE \"{name}\"({arguments}) IS NULL");
            let error = lake.batches(&query).await.err().map(|error| error.to_string());
            assert!(
                error.as_ref().is_none_or(|error| !error.contains("panic")),
                "{query}: {error:?}"
            );
        }
    }
    lake.fails("SELECT * FROM range(2) WHERE date_format(value) = ''", "a time and a pattern")
        .await;
}
