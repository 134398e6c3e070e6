//! What statements ask of an object store.

use std::time::Duration;

use datafusion_weir::ErrorKind;
use object_store::ObjectStoreExt;

use crate::support::Lake;
use crate::support::faults::FaultyStore;

const CREATE: &str = "CREATE TABLE t (id BIGINT) LOCATION 'memory://bucket/t'";
const ATTACH: &str =
    "DROP TABLE t; CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 'memory://bucket/t'";

async fn append(lake: &Lake, ids: std::ops::Range<u64>) {
    for id in ids {
        lake.run(&format!("INSERT INTO t VALUES ({id})")).await;
    }
}

#[tokio::test]
async fn each_file_of_the_log_is_requested_once_and_a_warm_query_only_lists_it() {
    for has_checkpoint in [false, true] {
        let lake = Lake::new();
        let store = FaultyStore::install(&lake);
        lake.run(CREATE).await;
        append(&lake, 0..4).await;
        if has_checkpoint {
            lake.run("SELECT * FROM lake_checkpoint('t')").await;
        }
        append(&lake, 4..7).await;

        store.set(None);
        lake.run(ATTACH).await;
        // The hint and a listing, and then the commits, any checkpoint and the newest `.crc`.
        assert_eq!(store.set(None), if has_checkpoint { 2 + 3 + 1 + 1 } else { 2 + 8 + 1 });
        for id in ["2", "5"] {
            assert_eq!(
                lake.run_plain(&format!("SELECT id FROM t WHERE id = {id}")).await.unwrap(),
                [id]
            );
            assert_eq!(store.set(None), 2);
        }
        store.delay(Duration::from_secs(1));
        assert_eq!(lake.run("SELECT id FROM t WHERE id = 6").await, ["6"]);
        assert_eq!(store.set(None), 2);
    }
}

#[tokio::test]
async fn a_frame_that_is_run_later_reads_what_has_been_committed_since() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(CREATE).await;
    store.delay(Duration::from_millis(20));
    let frame = datafusion_weir::sql(&lake.context, "SELECT * FROM t").await.unwrap();
    append(&lake, 0..1).await;
    assert_eq!(frame.count().await.unwrap(), 1);
}

#[tokio::test]
async fn a_table_that_has_taken_anothers_place_is_not_read_from_what_was_kept() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    store.is_timeless.store(true, std::sync::atomic::Ordering::Relaxed);
    let (empty, mut saved) = (store.save(), vec![]);
    for ids in [10..12, 20..22, 30..33, 40..41] {
        store.restore(&empty).await;
        lake.run(&format!("DROP TABLE IF EXISTS t; {CREATE}")).await;
        append(&lake, ids.clone()).await;
        saved.push((store.save(), Vec::from_iter(ids.map(|id| id.to_string()))));
    }
    for (objects, ids) in saved {
        store.restore(&objects).await;
        assert_eq!(lake.run("SELECT * FROM t VERSION AS OF 1").await, ids[..1]);
        assert_eq!(lake.run("SELECT * FROM t").await, ids);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn small_files_are_requested_together_unless_a_limit_may_stop_the_scan() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(CREATE).await;
    append(&lake, 0..24).await;
    lake.run(ATTACH).await;
    store.set(None);
    assert_eq!(lake.run_plain("SELECT id FROM t LIMIT 1").await.unwrap().len(), 1);
    assert!(store.set(None) <= 12);

    store.delay(Duration::from_millis(500));
    assert_eq!(lake.run("SELECT sum(id) FROM t").await, ["276"]);
    assert!(store.delay(Duration::ZERO) >= 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_columns_of_a_large_file_come_in_one_request() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    let columns = Vec::from_iter((0..8).map(|c| format!("md5((value * 8 + {c})::STRING) AS c{c}")));
    let rows = format!("SELECT {} FROM range(12000)", columns.join(", "));
    lake.run(&format!("CREATE TABLE t LOCATION 'memory://bucket/t' AS {rows}")).await;
    let expected = lake.run(&rows).await;
    lake.run(ATTACH).await;
    store.set(None);
    assert!(lake.run_plain("SELECT * FROM t").await.unwrap() == expected);
    // The log, the footer and the row group.
    assert_eq!(store.set(None), 3);
}

#[tokio::test]
async fn vacuum_reads_the_checkpoint_that_is_in_the_store() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(&format!(
        "{CREATE}; INSERT INTO t VALUES (1); SELECT * FROM lake_checkpoint('t'); {ATTACH}"
    ))
    .await;
    let checkpoint = "t/_delta_log/00000000000000000001.checkpoint.parquet".into();
    store.put(&checkpoint, "no longer Parquet".into()).await.unwrap();
    assert_eq!(lake.run("SELECT * FROM t").await, ["1"]);
    lake.refuses("SELECT * FROM lake_vacuum('t')", ErrorKind::Damaged, "checkpoint").await;
}
