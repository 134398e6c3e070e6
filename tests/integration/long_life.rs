//! A writer's commits cost no more as its table's history grows.

use std::sync::atomic::Ordering;

use object_store::ObjectStoreExt;

use crate::support::Lake;
use crate::support::faults::FaultyStore;

const CREATE: &str = "CREATE TABLE t (x BIGINT) LOCATION 'memory://bucket/t'";

/// Commits that change nothing, as another engine's might.
async fn pass_time(store: &FaultyStore, versions: std::ops::RangeInclusive<u64>) {
    for version in versions {
        let path = format!("t/_delta_log/{version:020}.json").into();
        store.put(&path, r#"{"commitInfo":{}}"#.into()).await.unwrap();
    }
}

#[tokio::test]
async fn commits_behind_a_checkpoint_are_neither_listed_nor_read() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(CREATE).await;
    pass_time(&store, 1..=2010).await;
    lake.run("SELECT * FROM lake_checkpoint('t')").await;

    store.set(None);
    store.listed.store(0, Ordering::Relaxed);
    let script = "CREATE EXTERNAL TABLE u STORED AS DELTA LOCATION 'memory://bucket/t';
                  INSERT INTO u VALUES (1); SELECT * FROM u";
    assert_eq!(lake.run(script).await, ["1"]);
    assert!(store.set(None) < 60 && store.listed.load(Ordering::Relaxed) < 60);
}

#[tokio::test]
async fn a_slow_checkpoint_does_not_stall_a_writer() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(&format!("{CREATE} TBLPROPERTIES ('delta.checkpointInterval' = '2')")).await;
    pass_time(&store, 1..=1100).await;
    let has_checkpoint = async |version: u64| {
        store.head(&format!("t/_delta_log/{version:020}.checkpoint.parquet").into()).await.is_ok()
    };

    let gate = store.checkpoint_gate.lock().await;
    for value in 0..5 {
        assert_eq!(lake.run(&format!("INSERT INTO t VALUES ({value})")).await, ["1"]);
    }
    assert!(!has_checkpoint(1102).await);
    drop(gate);
    datafusion_weir::wait_for_checkpoints(&lake.context).await;
    assert!(has_checkpoint(1102).await && !has_checkpoint(1104).await);

    lake.run("INSERT INTO t VALUES (5)").await;
    assert!(has_checkpoint(1106).await, "a quick one is written at once");
    store.copy_to(&lake.path("")).await;
    assert_eq!(lake.rows().await, ["0", "1", "2", "3", "4", "5"]);
}
