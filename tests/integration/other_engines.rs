//! What Spark leaves in a table, and what Spark and older readers need of what Weir writes.

use std::sync::Arc;

use datafusion::arrow::array::{Date32Array, Int64Array, TimestampMicrosecondArray};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion_weir::ErrorKind;
use serde_json::{Value, json};

use crate::support::{Lake, NO_MEMORY, layout, open_parquet};

/// Commits the first metadata of `t` again with more properties, and with these features added.
fn configure(lake: &Lake, version: u64, features: &[&str], properties: &[(&str, &str)]) {
    let [mut protocol, mut metadata] =
        ["protocol", "metaData"].map(|kind| lake.actions(0, kind).remove(0));
    protocol["writerFeatures"]
        .as_array_mut()
        .unwrap()
        .extend(features.iter().map(|&name| json!(name)));
    for &(key, value) in properties {
        metadata["configuration"][key] = value.into();
    }
    lake.commit(version, &[json!({"protocol": protocol}), json!({"metaData": metadata})]);
}

fn schema(lake: &Lake, version: u64) -> Value {
    serde_json::from_str(lake.actions(version, "metaData")[0]["schemaString"].as_str().unwrap())
        .unwrap()
}

#[tokio::test]
async fn the_legacy_calendar_is_rebased_by_every_statement() {
    for change in ["patch", "rewrite", "vector"]
        .map(|way| format!("SET lake.update_method = '{way}'; UPDATE t SET n = n + 1"))
        .into_iter()
        .chain(["INSERT INTO t (n) VALUES (-9); OPTIMIZE t; DELETE FROM t WHERE n < 0".to_owned()])
    {
        let lake = Lake::new();
        lake.run("CREATE TABLE t (n BIGINT, day DATE, at TIMESTAMPTZ) LOCATION '$DIR/t'").await;
        let footer =
            [("version", "3.5.1"), ("legacyDateTime", ""), ("timeZone", "America/Los_Angeles")];
        let footer = footer
            .map(|(key, value)| KeyValue::new(format!("org.apache.spark.{key}"), value.to_owned()));
        // Spark stores the first instant of the year 1 in Los Angeles so.
        let times =
            TimestampMicrosecondArray::from(vec![Some(-62_135_740_800_000_000), None, Some(0)]);
        let columns = vec![
            ("n", Arc::new(Int64Array::from(vec![0; 3])) as _),
            ("day", Arc::new(Date32Array::from(vec![-719_164, -141_428, -141_427])) as _),
            ("at", Arc::new(times.with_timezone("UTC")) as _),
        ];
        let properties = WriterProperties::builder().set_key_value_metadata(Some(footer.into()));
        let mut add = lake.foreign_file("old.parquet", columns, properties.build());
        // These are the footer's bounds, which a writer that only adopts the file may log.
        add["add"]["stats"] = r#"{"numRecords":3,"minValues":{"day":"0001-01-02"}}"#.into();
        lake.commit(1, &[add]);
        let rows = [
            "0001-01-01 0001-01-01T07:52:58Z",
            "1582-10-04 NULL",
            "1582-10-15 1970-01-01T00:00:00Z",
        ];
        for statement in ["SELECT 1", &change] {
            lake.run(statement).await;
            assert_eq!(lake.run("SELECT day, at FROM t").await, rows, "{statement}");
            assert_eq!(lake.number("SELECT count(*) FROM t WHERE day = '0001-01-01'").await, 1);
        }
        assert_eq!(lake.run("SELECT day, at FROM '$DIR/t/old.parquet'").await, rows);
        let external = "SET lake.bound_all_queries = true;
            CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '$DIR/t/old.parquet'; SELECT min(day) FROM p";
        assert_eq!(lake.run(external).await, ["0001-01-01"]);
    }
}

#[tokio::test]
async fn a_partition_with_no_zone_is_read_in_the_sessions_and_logged_as_it_was() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t (x BIGINT, at TIMESTAMPTZ) PARTITIONED BY (at) LOCATION '$DIR/t'")
        .await;
    let logged = json!({"at": "2025-01-31 12:00:00"});
    let add = |name| {
        let column = ("x", Arc::new(Int64Array::from(vec![1, 2])) as _);
        let mut add = lake.foreign_file(name, vec![column], layout(10, 10));
        add["add"]["partitionValues"] = logged.clone();
        add
    };
    lake.commit(1, &["a.parquet", "b.parquet"].map(add));
    assert_eq!(lake.run("SELECT DISTINCT at FROM t").await, ["2025-01-31T12:00:00Z"]);
    lake.run("SET TIME ZONE 'Asia/Tokyo'").await;
    assert_eq!(lake.run("SELECT DISTINCT at FROM t").await, ["2025-01-31T03:00:00Z"]);
    for statement in [
        "UPDATE t SET x = 3 WHERE x = 1 AND at = '2025-01-31 12:00:00'",
        "OPTIMIZE t",
        "MERGE INTO t USING (SELECT 2 AS x) s ON t.x = s.x WHEN MATCHED THEN UPDATE SET x = 4",
        "MERGE INTO t USING (VALUES (4, TIMESTAMPTZ '2025-01-31T03:00:00Z')) s(x, at) ON t.x = s.x
         WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    ] {
        lake.run(statement).await;
        let adds = lake.actions(lake.version().await, "add");
        assert!(adds.iter().all(|add| add["partitionValues"] == logged), "{statement}: {adds:?}");
    }
    assert_eq!(lake.run("SELECT x FROM t").await, ["3", "3", "4", "4"]);

    lake.run("SET TIME ZONE DEFAULT; INSERT INTO t VALUES (5, '2025-01-31T12:00:00Z')").await;
    lake.refuses("UPDATE t SET x = 6", ErrorKind::InvalidInput, "SET TIME ZONE").await;
    assert_eq!(lake.run("SET TIME ZONE 'UTC'; UPDATE t SET x = 6").await, ["5"]);
}

#[tokio::test]
async fn a_path_is_escaped_as_spark_escapes_it() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (x BIGINT, c STRING) PARTITIONED BY (c) LOCATION '$DIR/t';
         COPY (SELECT 1 AS x) TO '$DIR/t/c=a+b, (c)~@/f:1.parquet';
         SELECT * FROM lake_add_files('t', '$DIR/t/*/*.parquet')",
    )
    .await;
    assert_eq!(lake.actions(1, "add")[0]["path"], "c=a+b,%20(c)~@/f:1.parquet");
    assert_eq!(lake.rows().await, ["1 a+b, (c)~@"]);

    lake.run("COPY (SELECT 1 AS x) TO '$DIR/t/c=12:30/f.parquet'").await;
    lake.refuses("SELECT * FROM lake_add_files('t', '$DIR/t')", ErrorKind::Unsupported, "colon")
        .await;
}

#[tokio::test]
async fn delta_encodings_are_only_for_recent_readers() {
    for (vectors, version, has_them) in [
        (true, None, true),
        (false, None, false),
        (true, Some("1.0.0"), false),
        (false, Some("2.12.0"), true),
    ] {
        let lake = Lake::new();
        let version = version.map(|own| format!(", 'delta.parquet.format.version' = '{own}'"));
        lake.run(&format!(
            "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableDeletionVectors' = '{vectors}'{})
             AS SELECT value AS id, 'u' || value AS s FROM range(20000); SELECT * FROM lake_checkpoint('t')",
            version.unwrap_or_default()
        ))
        .await;
        let mut files = lake.files().await;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "parquet"));
        let is_delta = |encoding: Encoding| encoding.to_string().starts_with("DELTA");
        let found = files.iter().any(|file| {
            let footer = Arc::clone(open_parquet(file).metadata());
            footer.row_group(0).columns().iter().any(|chunk| chunk.encodings().any(is_delta))
        });
        assert_eq!((found, lake.rows().await.len()), (has_them, 20_000));
    }
}

#[tokio::test]
async fn a_new_table_has_the_lowest_protocol_that_serves() {
    for (definition, property, versions) in [
        (r#"("order id" INT, "count(*)" INT)"#, "", [1, 2]),
        ("(x INT CHECK (x > 0))", "", [1, 3]),
        ("(x INT)", ", 'delta.enableChangeDataFeed' = 'true'", [1, 4]),
        ("(x INT)", ", 'delta.columnMapping.mode' = 'name'", [2, 5]),
        ("(x INT DEFAULT 1)", "", [1, 7]),
    ] {
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE TABLE t {definition} LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableDeletionVectors' = 'false'{property})"
        ))
        .await;
        let protocol = lake.actions(0, "protocol").remove(0);
        assert_eq!(
            ["minReaderVersion", "minWriterVersion"].map(|key| protocol[key].clone()),
            versions
        );
        assert_eq!(lake.rows().await.len(), 0);
    }
}

#[tokio::test]
async fn deletion_vectors_can_be_dropped() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM range(4); DELETE FROM t WHERE value = 1",
    )
    .await;
    lake.refuses("ALTER TABLE t DROP FEATURE appendOnly", ErrorKind::Unsupported, "appendOnly")
        .await;
    lake.run("ALTER TABLE t DROP FEATURE deletionVectors").await;
    let protocol = lake.actions(lake.version().await, "protocol");
    assert_eq!(protocol, [json!({"minReaderVersion": 1, "minWriterVersion": 2})]);
    lake.run("DELETE FROM t WHERE value = 2").await;
    assert_eq!(lake.run("SELECT rows, deleted_rows FROM lake_files('t')").await, ["2 0"]);
    assert_eq!(lake.rows().await, ["0", "3"]);
    assert_eq!(lake.run("RESTORE t TO VERSION AS OF 1; SELECT * FROM t").await, ["0", "2", "3"]);
    assert_eq!(lake.rows().await.len(), 3);
}

#[tokio::test]
async fn a_protected_log_is_cleaned_only_all_at_once() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 0 AS x").await;
    configure(
        &lake,
        1,
        &["checkpointProtection"],
        &[("delta.requireCheckpointProtectionBeforeVersion", "3")],
    );
    for (x, is_kept) in [(2, true), (3, false)] {
        lake.run(&format!("INSERT INTO t VALUES ({x}); SELECT * FROM lake_checkpoint('t')")).await;
        lake.age(100);
        lake.reopened().await.run("SELECT * FROM lake_clean_log('t')").await;
        assert_eq!(lake.commit_path(0).exists(), is_kept);
    }
    assert_eq!(lake.rows().await, ["0", "2", "3"]);
}

#[tokio::test]
async fn a_feature_that_is_switched_off_asks_nothing() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t'").await;
    configure(
        &lake,
        1,
        &["icebergCompatV2", "collations"],
        &[("delta.enableIcebergCompatV2", "false")],
    );
    assert_eq!(lake.run("INSERT INTO t VALUES (1)").await, ["1"]);
    configure(&lake, 3, &["icebergCompatV2"], &[("delta.enableIcebergCompatV2", "true")]);
    lake.refuses("INSERT INTO t VALUES (2)", ErrorKind::Unsupported, "icebergCompatV2").await;
}

#[tokio::test]
async fn the_preview_of_in_commit_timestamps_is_honoured() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableInCommitTimestamps' = 'true')").await;
    let text = std::fs::read_to_string(lake.commit_path(0)).unwrap();
    let text = text.replace(r#""inCommitTimestamp"]"#, r#""inCommitTimestamp-preview"]"#);
    let text = text.replace("enableInCommitTimestamps", "enableInCommitTimestamps-preview");
    assert_eq!(text.matches("-preview").count(), 2);
    std::fs::write(lake.commit_path(0), text).unwrap();
    std::fs::remove_file(lake.commit_path(0).with_extension("crc")).unwrap();
    lake.reopened().await.run("INSERT INTO t VALUES (1)").await;
    let time = |version| lake.actions(version, "commitInfo")[0]["inCommitTimestamp"].as_i64();
    assert!(time(1) > time(0));
}

#[tokio::test]
async fn a_user_defined_type_is_its_sql_type_and_stays_declared() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (v STRUCT<size INT>) LOCATION '$DIR/t'").await;
    let sql_type = schema(&lake, 0)["fields"][0]["type"].take();
    let declared = json!({"type": "udt", "class": "example.VectorUDT", "sqlType": sql_type});
    lake.annotate(1, |column| column["type"] = declared.clone());
    lake.run("INSERT INTO t VALUES ({size: 3}); ALTER TABLE t RENAME COLUMN v TO w").await;
    assert_eq!(lake.run("SELECT w.size FROM t").await, ["3"]);
    assert_eq!(schema(&lake, 3)["fields"][0]["type"], declared);
    lake.refuses("ALTER TABLE t ADD COLUMN w.x INT", ErrorKind::Unsupported, "VectorUDT").await;
}

#[tokio::test]
async fn a_user_defined_type_stays_declared_when_an_identity_advances() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (v STRUCT<size INT>, id BIGINT GENERATED ALWAYS AS IDENTITY) LOCATION '$DIR/t'").await;
    let sql_type = schema(&lake, 0)["fields"][0]["type"].take();
    let declared = json!({"type": "udt", "class": "example.VectorUDT", "sqlType": sql_type});
    lake.annotate(1, |column| column["type"] = declared.clone());
    lake.run("INSERT INTO t (v) VALUES ({size: 3})").await;
    let fields = &schema(&lake, 2)["fields"];
    assert_eq!(fields[0]["type"], declared);
    assert_eq!(fields[1]["metadata"]["delta.identity.highWaterMark"], 1);
}

#[tokio::test]
async fn a_struct_may_have_a_void_field_and_a_varchar_may_have_become_a_string() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (s STRUCT<a INT>) LOCATION '$DIR/t'").await;
    lake.annotate(1, |column| {
        let void = json!({"name": "b", "type": "void", "nullable": true, "metadata": {}});
        column["type"]["fields"].as_array_mut().unwrap().push(void);
    });
    lake.run("INSERT INTO t VALUES ({a: 1}), ({a: 2}); DELETE FROM t WHERE s.a = 1; REORG TABLE t APPLY (PURGE)").await;
    assert_eq!(lake.run("SELECT s.a, s.b IS NULL FROM t").await, ["2 true"]);

    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableTypeWidening' = 'true') AS SELECT 'a' AS s").await;
    lake.annotate(1, |column| {
        column["metadata"]["delta.typeChanges"] =
            json!([{"fromType": "varchar(3)", "toType": "string"}])
    });
    assert_eq!(lake.run("INSERT INTO t VALUES ('longer'); SELECT * FROM t").await, ["a", "longer"]);
}

#[tokio::test]
async fn a_generated_column_is_stored_with_its_exact_type() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (x INT, d DATE, a BIGINT GENERATED ALWAYS AS (x * 2),
         b INT GENERATED ALWAYS AS (year(d)), c BIGINT GENERATED ALWAYS AS (year(d))) LOCATION '$DIR/t'",
    )
    .await;
    let stored = [2, 3, 4]
        .map(|at| schema(&lake, 0)["fields"][at]["metadata"]["delta.generationExpression"].take());
    assert_eq!(stored, ["CAST(x * 2 AS BIGINT)", "year(d)", "CAST(year(d) AS BIGINT)"]);
}

#[tokio::test]
async fn symlink_manifests_are_not_left_out_of_date() {
    let (lake, key) = (Lake::new(), "delta.compatibility.symlinkFormatManifest.enabled");
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x; INSERT INTO t VALUES (2)").await;
    configure(&lake, 2, &[], &[(key, "true")]);
    for statement in
        ["INSERT INTO t VALUES (3)", "DELETE FROM t", "OPTIMIZE t", "RESTORE t TO VERSION AS OF 0"]
    {
        lake.refuses(statement, ErrorKind::Unsupported, "symlink manifests").await;
    }
    lake.run(&format!("ALTER TABLE t UNSET TBLPROPERTIES ('{key}'); INSERT INTO t VALUES (3)"))
        .await;
    assert_eq!(lake.rows().await, ["1", "2", "3"]);
}

#[tokio::test]
async fn hadoops_checksum_of_the_last_checkpoint_does_not_outlive_it() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x").await;
    lake.write("t/_delta_log/._last_checkpoint.crc", "crc");
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
    assert!(!lake.path("t/_delta_log/._last_checkpoint.crc").exists());
}
