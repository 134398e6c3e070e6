//! Table features, where SQL alone cannot show them. The files in `sql/` have the rest.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::{ArrayRef, Float32Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion_weir::{ConflictReason, ErrorKind, Table};
use delta_kernel::Snapshot;
use parquet_variant_compute::{json_to_variant, shred_variant};
use serde_json::json;

use crate::support::{Lake, conflict_of, kernel, layout};

#[tokio::test]
async fn in_commit_timestamps_rise_through_races_and_wrong_clocks() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 0 AS x").await;
    let touch = |version, time| {
        fs::File::open(lake.commit_path(version)).unwrap().set_modified(time).unwrap()
    };
    let time =
        |version| lake.actions(version, "commitInfo")[0]["inCommitTimestamp"].as_i64().unwrap();
    let enable = lake.plan("EXPLAIN ANALYZE ALTER TABLE t SET TBLPROPERTIES ('delta.enableInCommitTimestamps' = 'true')").await;
    lake.run("INSERT INTO t VALUES (1)").await;
    let far = SystemTime::UNIX_EPOCH + Duration::from_secs(5_000_000_000);
    touch(1, far);
    lake.execute(&enable).await.unwrap();
    let loser = lake.plan("INSERT INTO t VALUES (4)").await;
    lake.run("INSERT INTO t VALUES (3)").await;
    lake.execute(&loser).await.unwrap();
    assert_eq!([2, 3, 4].map(time), [1, 2, 3].map(|millis| 5_000_000_000_000 + millis));

    let properties = &lake.actions(2, "metaData")[0]["configuration"];
    assert_eq!(properties["delta.inCommitTimestampEnablementVersion"], "2");
    assert_eq!(properties["delta.inCommitTimestampEnablementTimestamp"], time(2).to_string());
    let theirs = kernel::with(&lake.path("t"), |engine, url| {
        Snapshot::builder_for(url).build(&*engine).unwrap().get_timestamp(&*engine).unwrap()
    });
    assert_eq!(theirs, time(4));

    (0..5).for_each(|version| touch(version, far + Duration::from_secs(60)));
    let as_of = "SELECT max(x) FROM t TIMESTAMP AS OF '2128-06-11 08:53:20.002'";
    assert_eq!(lake.run(as_of).await, ["3"]);
    lake.run("CREATE OR REPLACE TABLE t AS SELECT 'new' AS y").await;
    assert_eq!((time(5), lake.rows().await), (time(4) + 1, vec!["new".to_owned()]));
}

#[tokio::test]
async fn clustering_columns_get_statistics_and_clustered_files_stay() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (a INT, b INT, s STRUCT<c INT>) CLUSTER BY (s.c) LOCATION '$DIR/t'
         TBLPROPERTIES ('delta.dataSkippingNumIndexedCols' = '1'); SELECT * FROM lake_checkpoint('t')",
    )
    .await;
    let lake = lake.reopened().await;
    lake.run("INSERT INTO t VALUES (1, 2, {c: 3})").await;
    assert_eq!(lake.stats(1)["maxValues"], json!({"a": 1, "s": {"c": 3}}));
    lake.refuses("ALTER TABLE t DROP COLUMN s", ErrorKind::InvalidInput, "clustered").await;

    let stale = lake.plan("INSERT INTO t VALUES (4, 5, NULL)").await;
    lake.run("ALTER TABLE t CLUSTER BY (b); INSERT INTO t VALUES (4, 5, NULL)").await;
    assert_eq!(
        conflict_of(&lake.execute(&stale).await.unwrap_err()),
        (2, ConflictReason::MetadataChanged)
    );
    assert_eq!(lake.stats(3)["maxValues"], json!({"a": 4, "b": 5}));

    let mut add = lake.actions(1, "add").remove(0);
    (add["clusteringProvider"], add["tags"]) = ("liquid".into(), json!({"ZCUBE_ID": "1"}));
    lake.commit(4, &[json!({"add": add})]);
    let advice = lake.run("SELECT advice FROM lake_health('t')").await;
    assert!(advice[0].starts_with("1 file is small or not clustered"), "{advice:?}");
    lake.run("ALTER TABLE t RENAME COLUMN b TO renamed; SELECT * FROM lake_checkpoint('t')").await;
    assert_eq!(
        lake.reopened().await.run("SELECT clusteringColumns FROM lake_detail('t')").await,
        ["[renamed]"]
    );
    lake.run("TRUNCATE TABLE t; RESTORE t TO VERSION AS OF 5").await;
    assert!(
        lake.actions(7, "add")
            .iter()
            .any(|again| again["tags"] == add["tags"] && again["clusteringProvider"] == "liquid")
    );
    assert_eq!(lake.rows().await.len(), 2);
}

#[tokio::test]
async fn a_shredded_variant_is_read_whole_and_written_plain() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (v VARIANT) LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableVariantShredding' = 'true')").await;
    let texts = [Some(r#"{"a":1,"b":"x"}"#), Some(r#"{"a":"not a number"}"#), Some("7"), None];
    let variants =
        json_to_variant(&(Arc::new(StringArray::from(texts.to_vec())) as ArrayRef)).unwrap();
    let typed = DataType::Struct(vec![Field::new("a", DataType::Int64, true)].into());
    let shredded = shred_variant(&variants, &typed).unwrap().into();
    lake.commit(1, &[lake.foreign_file("shredded.parquet", vec![("v", shredded)], layout(10, 10))]);
    let mut expected = texts.map(|text| text.unwrap_or("NULL"));
    expected.sort_unstable();
    assert_eq!(lake.run("SELECT variant_to_json(v) FROM t").await, expected);
    lake.run("INSERT OVERWRITE t SELECT * FROM t").await;
    assert_eq!(lake.run("SELECT variant_to_json(v) FROM t").await, expected);
    assert_eq!(lake.rows().await.len(), 4);
}

#[tokio::test]
async fn the_bounds_of_a_float_do_not_hide_the_double_that_it_became() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x FLOAT) LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableTypeWidening' = 'true')").await;
    let mut add = lake.foreign_file(
        "f.parquet",
        vec![("x", Arc::new(Float32Array::from(vec![0.1])))],
        layout(10, 10),
    );
    add["add"]["stats"] = r#"{"numRecords":1,"minValues":{"x":0.1},"maxValues":{"x":0.1}}"#.into();
    lake.commit(1, &[add]);
    lake.run("ALTER TABLE t ALTER COLUMN x TYPE DOUBLE").await;
    assert_eq!(lake.run("SELECT count(*) FROM t WHERE x BETWEEN 0.100000001 AND 1").await, ["1"]);

    lake.annotate(3, |column| {
        column["metadata"]["delta.typeChanges"] = json!([{"fromType": "long", "toType": "float"}])
    });
    lake.refuses("SELECT * FROM t", ErrorKind::Unsupported, "from long to float").await;
}

#[tokio::test]
async fn an_invariant_is_enforced_and_a_trace_of_an_absent_feature_is_not() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t'").await;
    lake.annotate(1, |column| {
        let invariant = json!({"expression": {"expression": "`X` <=> 3 OR x > 5L"}});
        column["metadata"] =
            json!({"delta.invariants": invariant.to_string(), "delta.generationExpression": "0"});
    });
    lake.refuses(
        "INSERT INTO t VALUES (3), (4)",
        ErrorKind::InvalidInput,
        "(x = 4) does not satisfy the invariant of 'x'",
    )
    .await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('a' = 'b'); INSERT INTO t VALUES (3), (6)").await;
    assert_eq!(
        (lake.actions(2, "protocol"), lake.rows().await),
        (vec![], vec!["3".to_owned(), "6".to_owned()])
    );
}

#[tokio::test]
async fn the_length_that_spark_declared_is_enforced() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x STRING) LOCATION '$DIR/t'").await;
    lake.annotate(1, |column| {
        column["metadata"]["__CHAR_VARCHAR_TYPE_STRING"] = "varchar(3)".into()
    });
    lake.refuses("INSERT INTO t VALUES ('four')", ErrorKind::InvalidInput, "the type varchar(3)")
        .await;
    assert_eq!(lake.run("INSERT INTO t VALUES ('één'), (NULL)").await, ["2"]);
}

#[tokio::test]
async fn racing_writers_never_share_an_identity() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, x INT) LOCATION '$DIR/t';
         INSERT INTO t (x) VALUES (1), (2); INSERT INTO t (x) VALUES (3)",
    )
    .await;
    let insert = lake.plan("INSERT INTO t (x) VALUES (5)").await;
    let (delete, compact) = (
        lake.plan("DELETE FROM t WHERE x = 1").await,
        lake.plan("SELECT * FROM lake_compact('t')").await,
    );
    lake.run("INSERT INTO t (x) VALUES (4)").await;
    assert_eq!(
        conflict_of(&lake.execute(&insert).await.unwrap_err()),
        (3, ConflictReason::MetadataChanged)
    );
    lake.execute(&compact).await.unwrap();
    lake.execute(&delete).await.unwrap();
    let overwrite = lake.plan("INSERT OVERWRITE t (x) VALUES (6)").await;
    assert_eq!(lake.rows().await, ["2 2", "3 3", "4 4"]);
    lake.run("SELECT * FROM lake_compact('t')").await;
    lake.execute(&overwrite).await.unwrap();
    lake.run("INSERT INTO t (x) VALUES (7)").await;
    assert_eq!(lake.rows().await, ["5 6", "6 7"]);
}

#[tokio::test]
async fn a_delete_that_is_planned_again_passes_over_a_new_identity_mark() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, x INT) LOCATION '$DIR/t';
         INSERT INTO t (x) VALUES (1), (2); INSERT INTO t (x) VALUES (3)",
    )
    .await;
    let delete = lake.plan("DELETE FROM t WHERE x = 1").await;
    let other = lake.reopened().await;
    other.run("INSERT INTO t (x) VALUES (4); SELECT * FROM lake_compact('t')").await;
    lake.execute(&delete).await.unwrap();
    lake.reopened().await.run("INSERT INTO t (x) VALUES (5)").await;
    assert_eq!(lake.rows().await, ["2 2", "3 3", "4 4", "5 5"]);
}

#[tokio::test]
async fn a_new_constraint_does_not_pass_over_a_racing_append() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x").await;
    let alter = lake.plan("EXPLAIN ANALYZE ALTER TABLE t ADD CONSTRAINT c CHECK (x > 0)").await;
    lake.run("INSERT INTO t VALUES (-1)").await;
    assert_eq!(
        conflict_of(&lake.execute(&alter).await.unwrap_err()),
        (1, ConflictReason::RowsAdded)
    );
}

#[tokio::test]
async fn racing_calls_do_not_adopt_a_file_twice() {
    let lake = Lake::new();
    lake.run(
        "COPY (SELECT 1 AS x) TO '$DIR/in/a.parquet'; CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'",
    )
    .await;
    let adopt = "SELECT * FROM lake_add_files('t', '$DIR/in')";
    let loser = lake.plan(adopt).await;
    lake.run(adopt).await;
    assert_eq!(
        conflict_of(&lake.execute(&loser).await.unwrap_err()),
        (1, ConflictReason::RowsAdded)
    );
    assert_eq!(lake.rows().await, ["1"]);
}

#[tokio::test]
async fn a_restore_needs_each_data_file_and_deletion_vector() {
    for extension in ["parquet", "bin"] {
        let lake = Lake::new();
        lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM range(3); DELETE FROM t WHERE value = 0; TRUNCATE TABLE t").await;
        let files = lake.files().await;
        fs::remove_file(files.iter().find(|file| file.extension().unwrap() == extension).unwrap())
            .unwrap();
        lake.refuses(
            "RESTORE t TO VERSION AS OF 1",
            ErrorKind::NotFound,
            &format!(".{extension}', which is gone"),
        )
        .await;
    }
}

#[tokio::test]
async fn a_call_merges_the_schema_only_if_it_asks() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x BIGINT, d INT DEFAULT 7) LOCATION '$DIR/t'").await;
    let table = Table::open(&lake.context, &lake.expand("$DIR/t")).await.unwrap();
    let append = async |merges| {
        let rows = lake
            .context
            .sql("SELECT 1 AS x, 'new' AS y")
            .await
            .unwrap()
            .execute_stream()
            .await
            .unwrap();
        table.append(&lake.context, rows).with_merge_schema(merges).await
    };
    assert!(append(false).await.unwrap_err().to_string().contains("lacks: y"));
    append(true).await.unwrap();
    assert_eq!(lake.rows().await, ["1 7 new"]);
}
