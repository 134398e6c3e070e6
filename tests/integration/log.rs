//! Checkpoints, and finding a version in the log.

use std::fs;
use std::path::PathBuf;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion_weir::ErrorKind;
use serde_json::json;

use crate::support::{
    AMPLE_MEMORY, Lake, NO_MEMORY, files_under, layout, open_parquet, read_parquet, write_parquet,
};

fn checkpoint_path(lake: &Lake, version: u64) -> PathBuf {
    lake.path(&format!("t/_delta_log/{version:020}.checkpoint.parquet"))
}

fn checkpoint(lake: &Lake, version: u64) -> RecordBatch {
    let batches = read_parquet(&checkpoint_path(lake, version));
    concat_batches(&batches[0].schema(), &batches).unwrap()
}

fn count(checkpoint: &RecordBatch, action: &str) -> usize {
    checkpoint.num_rows() - checkpoint[action].null_count()
}

/// Versions 0 to 4, with a checkpoint at 3. The rows are 1, 3 and 4.
async fn checkpointed() -> Lake {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (x INT) LOCATION '$DIR/t' TBLPROPERTIES ('delta.checkpointInterval' = 3);
         INSERT INTO t VALUES (1), (2); INSERT INTO t VALUES (3); DELETE FROM t WHERE x = 2;
         INSERT INTO t VALUES (4)",
    )
    .await;
    lake
}

#[tokio::test]
async fn a_checkpoint_stands_in_for_the_commits_before_it() {
    let lake = checkpointed().await;
    (0..3).for_each(|version| fs::remove_file(lake.commit_path(version)).unwrap());
    assert_eq!(lake.rows().await, ["1", "3", "4"]);
    assert_eq!(lake.run("SELECT * FROM lake_scan('t', version => 3)").await, ["1", "3"]);
    lake.refuses("SELECT * FROM lake_scan('t', version => 2)", ErrorKind::NotFound, "cleaned")
        .await;
    lake.refuses(
        "SELECT * FROM lake_scan('t', version => 5)",
        ErrorKind::NotFound,
        "it has versions 3 to 4",
    )
    .await;
}

#[tokio::test]
async fn checkpoints_come_every_hundred_commits_unless_turned_off() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t'").await;
    let checkpoints = || {
        files_under(&lake.path("t/_delta_log"))
            .into_iter()
            .filter(|f| f.extension().is_some_and(|e| e == "parquet"))
            .collect::<Vec<_>>()
    };
    let idle = |versions: std::ops::Range<u64>| {
        versions.for_each(|v| lake.commit(v, &[json!({"commitInfo": {}})]))
    };
    idle(1..99);
    lake.run(
        "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); SET lake.auto_checkpoint = false",
    )
    .await;
    idle(101..200);
    lake.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(checkpoints(), [checkpoint_path(&lake, 100)]);
    assert_eq!(lake.rows().await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_multi_part_checkpoint_is_used_only_when_whole() {
    let lake = checkpointed().await;
    let whole = checkpoint(&lake, 3);
    fs::remove_file(checkpoint_path(&lake, 3)).unwrap();
    let write_part = |part: usize, start, rows| {
        let path =
            lake.path(&format!("t/_delta_log/{:020}.checkpoint.{part:010}.{:010}.parquet", 3, 2));
        write_parquet(&path, &whole.slice(start, rows), layout(2, 2));
    };
    write_part(2, 0, 3);
    assert_eq!(lake.reopened().await.run("SELECT * FROM t").await, ["1", "3", "4"]);
    write_part(1, 3, whole.num_rows() - 3);
    (0..3).for_each(|version| fs::remove_file(lake.commit_path(version)).unwrap());
    assert_eq!(lake.reopened().await.run("SELECT * FROM t").await, ["1", "3", "4"]);
}

#[tokio::test]
async fn a_wrong_hint_is_only_a_hint() {
    let lake = checkpointed().await;
    for hint in [
        "",
        "{",
        r#"{"version":1}"#,
        r#"{"version":99}"#,
        r#"{"version":3,"parts":4000000000}"#,
        r#"{"version":-1}"#,
    ] {
        fs::write(lake.path("t/_delta_log/_last_checkpoint"), hint).unwrap();
        assert_eq!(lake.reopened().await.run("SELECT * FROM t").await, ["1", "3", "4"], "{hint}");
    }
}

#[tokio::test]
async fn a_long_log_is_searched_from_its_checkpoint_and_its_gaps_are_still_seen() {
    let lake = checkpointed().await;
    (5..1500).for_each(|version| lake.commit(version, &[json!({"commitInfo": {}})]));
    lake.run("INSERT INTO t VALUES (5); INSERT INTO t VALUES (6); INSERT INTO t VALUES (7)").await;
    assert_eq!(lake.reopened().await.run("SELECT max(x), count(*) FROM t").await, ["7 6"]);
    fs::remove_file(lake.commit_path(1501)).unwrap();
    lake.refuses("INSERT INTO t VALUES (8)", ErrorKind::Damaged, "needs commit 1501").await;

    let lake = checkpointed().await;
    (500..2000).for_each(|version| lake.commit(version, &[json!({"commitInfo": {}})]));
    lake.refuses("INSERT INTO t VALUES (8)", ErrorKind::Damaged, "needs commit 5").await;
}

#[tokio::test]
async fn an_empty_checkpoint_is_passed_over() {
    let lake = checkpointed().await;
    fs::write(checkpoint_path(&lake, 4), "").unwrap();
    assert_eq!(lake.run("SELECT * FROM t").await, ["1", "3", "4"]);
}

#[tokio::test]
async fn a_checkpoint_keeps_application_versions_and_recent_tombstones() {
    for budget in [AMPLE_MEMORY, NO_MEMORY] {
        let lake = Lake::with_budget(budget);
        lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t'").await;
        let days_ago = |days: i64| chrono::Utc::now().timestamp_millis() - days * 86_400_000;
        let remove = |path, days| json!({"remove": {"path": path, "deletionTimestamp": days_ago(days), "dataChange": true}});
        let txn = |app, version| json!({"txn": {"appId": app, "version": version}});
        lake.commit(1, &[remove("old", 8), remove("recent", 6), txn("a", 9), txn("b", 1)]);
        assert_eq!(lake.run("SELECT * FROM lake_checkpoint('t')").await, ["1 5"]);
        lake.commit(2, &[txn("a", 2), remove("recent", 5)]);
        assert_eq!(lake.run("SELECT * FROM lake_checkpoint('t')").await, ["2 5"]);
        assert_eq!(lake.run("SELECT * FROM lake_checkpoint('t')").await, ["2 0"]);

        lake.run(&format!(
            "CREATE EXTERNAL TABLE c STORED AS PARQUET LOCATION '{}'",
            checkpoint_path(&lake, 2).display()
        ))
        .await;
        assert_eq!(
            lake.run("SELECT txn.appId, txn.version FROM c WHERE txn IS NOT NULL").await,
            ["a 2", "b 1"]
        );
        assert_eq!(
            lake.run("SELECT remove.path FROM c WHERE remove IS NOT NULL").await,
            ["recent"]
        );
        assert_eq!(lake.rows().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_large_checkpoint_has_bounded_row_groups() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t'").await;
    let stats = json!({"numRecords": 2, "padding": "x".repeat(1000)}).to_string();
    let add = |file| json!({"add": {"path": format!("{file}"), "partitionValues": {}, "size": 1, "modificationTime": 1, "dataChange": true, "stats": stats}});
    lake.commit(1, &(0..3000).map(add).collect::<Vec<_>>());
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
    let file = open_parquet(&checkpoint_path(&lake, 1));
    assert!(file.metadata().row_groups().iter().all(|group| group.num_rows() < 1000));
    assert_eq!(count(&checkpoint(&lake, 1), "add"), 3000);

    let remove = |file| json!({"remove": {"path": format!("{file}"), "dataChange": true}});
    lake.commit(2, &(0..3000).step_by(3).map(remove).collect::<Vec<_>>());
    lake.commit(3, &[add(3), add(4)]);
    assert_eq!(lake.run("SELECT count(*) FROM t").await, ["4002"]);
}

#[tokio::test]
async fn a_table_that_is_replaced_on_disk_is_read_afresh() {
    let lake = checkpointed().await;
    fs::remove_dir_all(lake.path("t")).unwrap();
    lake.run("CREATE TABLE other LOCATION '$DIR/t' AS SELECT 'new' AS name").await;
    assert_eq!(lake.run("SELECT name FROM t").await, ["new"]);
}

#[tokio::test]
async fn a_timestamp_finds_the_version_of_its_time() {
    let lake = checkpointed().await;
    for version in 0..5 {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(3600 * (version + 1));
        fs::File::options()
            .write(true)
            .open(lake.commit_path(version))
            .unwrap()
            .set_modified(time)
            .unwrap();
    }
    for (time, rows) in [
        ("02:00:00", &["1", "2"][..]),
        ("03:59:59", &["1", "2", "3"]),
        ("09:00:00", &["1", "3", "4"]),
    ] {
        assert_eq!(
            lake.run(&format!("SELECT * FROM lake_scan('t', timestamp => '1970-01-01 {time}')"))
                .await,
            rows
        );
    }
    lake.refuses(
        "SELECT * FROM lake_scan('t', timestamp => '1970-01-01')",
        ErrorKind::NotFound,
        "as old as",
    )
    .await;
}
