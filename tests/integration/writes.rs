//! The files that writes make.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::parquet::basic::Compression;
use serde_json::json;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, open_parquet, read_parquet};

/// The first column of each file that a commit adds.
fn ids_by_file(lake: &Lake, version: u64) -> Vec<Vec<i64>> {
    let ids = |add: &serde_json::Value| {
        let batches = read_parquet(&lake.path("t").join(add["path"].as_str().unwrap()));
        batches
            .iter()
            .flat_map(|b| b.column(0).as_primitive::<Int64Type>().values().to_vec())
            .collect()
    };
    lake.actions(version, "add").iter().map(ids).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn order_by_holds_within_each_file() {
    for (budget, partitioning) in
        [(AMPLE_MEMORY, ""), (NO_MEMORY, ""), (NO_MEMORY, "PARTITIONED BY (p)")]
    {
        let lake = Lake::with_budget(budget);
        lake.run(&format!("CREATE TABLE t (id BIGINT, p BIGINT) {partitioning} LOCATION '$DIR/t'"))
            .await;
        // The sort key is not among the columns written.
        let insert = "INSERT INTO t SELECT -k, k % 7 FROM (SELECT value * 7919 % 60000 AS k FROM range(60000)) ORDER BY k DESC";
        lake.run(insert).await;
        lake.run_plain(insert).await.unwrap();
        for files in [ids_by_file(&lake, 1), ids_by_file(&lake, 2)] {
            assert!(files.iter().all(|ids| ids.is_sorted()));
            assert_eq!(files.concat().len(), 60_000);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_end_near_the_target_size_with_true_statistics() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.targetFileSize' = '100kb')
         AS SELECT value AS id, md5(value::STRING) AS text FROM range(30000)",
    )
    .await;
    let adds = lake.actions(0, "add");
    let sizes: Vec<_> = adds.iter().map(|add| add["size"].as_u64().unwrap() >> 10).collect();
    assert!(sizes.len() > 3 && sizes.iter().all(|size| *size < 200), "{sizes:?}");
    assert!(sizes.iter().filter(|size| **size < 100).count() <= 1, "{sizes:?}");
    for (add, ids) in adds.iter().zip(ids_by_file(&lake, 0)) {
        let stats: serde_json::Value =
            serde_json::from_str(add["stats"].as_str().unwrap()).unwrap();
        let logged = [&stats["numRecords"], &stats["minValues"]["id"], &stats["maxValues"]["id"]];
        assert_eq!(json!(logged), json!([ids.len(), ids.iter().min(), ids.iter().max()]));
    }
    assert_eq!(lake.run("SELECT files_in FROM lake_compact('t')").await, ["0"]);
    assert_eq!(lake.rows().await.len(), 30_000);
}

#[tokio::test]
async fn many_shuffled_partitions_get_one_file_each() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS SELECT value AS id, value % 101 AS p FROM range(20000)").await;
    assert_eq!(
        lake.run("SELECT count(*), count(DISTINCT partition.p) FROM lake_files('t')").await,
        ["101 101"]
    );
    assert_eq!(lake.run("SELECT count(*) FROM t WHERE id % 101 = p").await, ["20000"]);
}

#[tokio::test]
async fn properties_choose_the_codec_and_the_columns_with_statistics() {
    let nested = json!({"s": {"y": 0}, "z": 0});
    for (properties, codec, with_statistics) in [
        (
            "'a' = 'b'",
            Compression::ZSTD(Default::default()),
            json!({"a": 0, "s": {"x": 0, "y": 0}, "z": 0}),
        ),
        (
            "'delta.parquet.compression.codec' = 'Snappy', 'delta.dataSkippingStatsColumns' = 's.y,z'",
            Compression::SNAPPY,
            nested,
        ),
        (
            "'delta.parquet.compression.codec' = 'none', 'delta.dataSkippingNumIndexedCols' = '3'",
            Compression::UNCOMPRESSED,
            json!({"a": 0, "s": {"x": 0}}),
        ),
    ] {
        let lake = Lake::new();
        let query = "SELECT 1 AS a, MAP {'k': 1} AS m, {x: 2, y: 3} AS s, 4 AS z";
        lake.run(&format!(
            "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ({properties}) AS {query}"
        ))
        .await;
        assert_eq!(lake.stats(0)["nullCount"], with_statistics);
        for (path, value) in [("/a", 1), ("/s/x", 2), ("/s/y", 3), ("/z", 4)] {
            let expected = with_statistics.pointer(path).map(|_| json!(value));
            assert_eq!(lake.stats(0)["maxValues"].pointer(path), expected.as_ref());
        }
        let file =
            open_parquet(&lake.path("t").join(lake.actions(0, "add")[0]["path"].as_str().unwrap()));
        assert_eq!(file.metadata().row_group(0).column(0).compression(), codec);
    }
}

#[tokio::test]
async fn files_hold_microseconds() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT TIMESTAMP '2024-01-02 03:04:05.000006123' AS x",
    )
    .await;
    let file =
        open_parquet(&lake.path("t").join(lake.actions(0, "add")[0]["path"].as_str().unwrap()));
    assert_eq!(
        file.schema().field(0).data_type(),
        &DataType::Timestamp(TimeUnit::Microsecond, None)
    );
    assert_eq!(lake.rows().await, ["2024-01-02T03:04:05.000006"]);
}

#[tokio::test]
async fn the_property_chooses_between_vectors_and_rewriting() {
    for (enabled, reader_version, has_vector) in [(true, 3, true), (false, 1, false)] {
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableDeletionVectors' = '{enabled}')
             AS SELECT * FROM range(3); DELETE FROM t WHERE value = 1"
        ))
        .await;
        assert_eq!(lake.actions(0, "protocol")[0]["minReaderVersion"], reader_version);
        let (old, new) = (&lake.actions(0, "add")[0], &lake.actions(1, "add")[0]);
        assert_eq!(
            (new["path"] == old["path"], new["deletionVector"].is_object()),
            (has_vector, has_vector)
        );
        assert_eq!(lake.stats(1)["tightBounds"], !has_vector);
        assert!(lake.actions(1, "protocol").is_empty());
        assert_eq!(lake.rows().await, ["0", "2"]);
    }
}

#[tokio::test]
async fn maintenance_is_marked_as_changing_no_data() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.appendOnly' = 'true') AS SELECT 1 AS x;
         INSERT INTO t VALUES (2); SELECT * FROM lake_compact('t')",
    )
    .await;
    let actions = [lake.actions(2, "add"), lake.actions(2, "remove")].concat();
    assert_eq!(actions.iter().map(|action| &action["dataChange"]).collect::<Vec<_>>(), [false; 3]);
}

#[tokio::test]
async fn a_retention_is_stored_in_the_one_form_that_every_engine_reads() {
    for (given, stored) in
        [("30 days", "interval 30 days"), ("INTERVAL 1 week 12 hours", "interval 180 hours")]
    {
        let (lake, key) = (Lake::new(), "delta.deletedFileRetentionDuration");
        lake.run(&format!(
            "CREATE TABLE t (x INT) LOCATION '$DIR/t' TBLPROPERTIES ('{key}' = '{given}')"
        ))
        .await;
        assert_eq!(lake.actions(0, "metaData")[0]["configuration"][key], stored);
    }
}
