//! Faults in the object store.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion_weir::{Error, ErrorKind};
use futures::future::OptionFuture;
use object_store::ObjectStoreExt;
use serde_json::json;

use crate::support::faults::{Fault, FaultyStore};
use crate::support::{Lake, assert_error, eventually};

const BEFORE: [&str; 4] = ["1", "2", "3", "4"];
const WITH_FIVE: [&str; 5] = ["1", "2", "3", "4", "5"];

/// Version 2 of a table whose next commit is due a checkpoint.
async fn remote() -> (Lake, Arc<FaultyStore>) {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(
        "CREATE TABLE t LOCATION 'memory://bucket/t' TBLPROPERTIES ('delta.checkpointInterval' = '3')
         AS SELECT value AS x FROM range(4); INSERT INTO t VALUES (4); DELETE FROM t WHERE x = 0",
    )
    .await;
    (lake, store)
}

async fn rows(lake: &Lake, store: &FaultyStore) -> Vec<String> {
    store.copy_to(&lake.path("")).await;
    lake.rows().await
}

#[tokio::test]
async fn a_commit_appears_once_whatever_the_store_answers() {
    for fault in [Fault::DenyOwnCommit, Fault::Busy, Fault::LateCommit, Fault::NoCheckpoints] {
        let (lake, store) = remote().await;
        store.set(Some(fault));
        assert_eq!(lake.run("INSERT INTO t VALUES (5)").await, ["1"]);
        assert_eq!(rows(&lake, &store).await, WITH_FIVE, "{fault:?}");
        assert!(!lake.commit_path(4).exists());
    }
}

/// Fails each request of a statement in turn, in each way. If there is a `winner`, it commits
/// after the statement is planned.
async fn at_every_request(statement: &str, winner: Option<&str>, before: &[&str], after: &[&str]) {
    let (lake, store) = remote().await;
    let old = store.save();
    if let Some(winner) = winner {
        lake.run(winner).await;
    }
    let new = store.save();
    for fault in [Fault::Refuse, Fault::LoseReply, Fault::Outage] {
        for request in 1.. {
            let case = format!("{statement}: {:?}", fault(request));
            store.restore(&old).await;
            lake.run(
                "CREATE OR REPLACE EXTERNAL TABLE t STORED AS DELTA LOCATION 'memory://bucket/t';
                 SET lake.app_id = 'job'; SET lake.app_version = 1",
            )
            .await;
            let plan = OptionFuture::from(winner.map(|_| lake.plan(statement))).await;
            store.add(&new).await;
            let names = store.names().await;
            store.set(Some(fault(request)));
            let result = match &plan {
                Some(plan) => lake.execute(plan).await.map(drop),
                None => lake.batches(statement).await.map(drop),
            };
            let requests = store.set(None);
            if let Err(error) = result {
                assert_error(&error, ErrorKind::Storage, "an injected fault");
                let is_in_doubt = Error::find(&error).unwrap().may_have_committed();
                let found = lake.run("SELECT * FROM t").await;
                assert!(found == before || (is_in_doubt && found == after), "{case}: {found:?}");
                let is_settled = !is_in_doubt && !matches!(fault(request), Fault::Outage(_));
                if is_settled && !statement.contains("lake_checkpoint") {
                    assert_eq!(store.names().await, names, "{case}");
                }
                // The failed write has kept its application version.
                lake.run(statement).await;
            }
            assert_eq!(rows(&lake, &store).await, after, "{case}");
            if request > requests {
                break;
            }
        }
    }
}

#[tokio::test]
async fn at_every_request_of_a_statement_that_adds_rows() {
    at_every_request("INSERT INTO t VALUES (5)", None, &BEFORE, &WITH_FIVE).await;
    at_every_request("INSERT OVERWRITE t VALUES (5)", None, &BEFORE, &["5"]).await;
    at_every_request("CREATE OR REPLACE TABLE t AS SELECT 5 AS x", None, &BEFORE, &["5"]).await;
}

#[tokio::test]
async fn at_every_request_of_a_statement_that_changes_rows() {
    let merge = "MERGE INTO t USING (VALUES (1), (5)) s(x) ON t.x = s.x
                 WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *";
    let update = "UPDATE t SET x = x + 10 WHERE x IN (SELECT x FROM t WHERE x > 2)";
    at_every_request(merge, None, &BEFORE, &WITH_FIVE[1..]).await;
    at_every_request(update, None, &BEFORE, &["1", "13", "14", "2"]).await;
    at_every_request("DELETE FROM t WHERE x = 1", None, &BEFORE, &BEFORE[1..]).await;
    at_every_request("TRUNCATE TABLE t", None, &BEFORE, &[]).await;
}

#[tokio::test]
async fn at_every_request_of_maintenance() {
    for function in ["lake_compact", "lake_rewrite_deletes", "lake_checkpoint"] {
        at_every_request(&format!("SELECT * FROM {function}('t')"), None, &BEFORE, &BEFORE).await;
    }
}

#[tokio::test]
async fn at_every_request_of_a_lost_race() {
    let (compact, delete) = ("SELECT * FROM lake_compact('t')", "DELETE FROM t WHERE x = 1");
    let rest = &BEFORE[1..];
    at_every_request("INSERT INTO t VALUES (5)", Some(delete), rest, &WITH_FIVE[1..]).await;
    at_every_request("DELETE FROM t WHERE x = 2", Some(delete), rest, &["3", "4"]).await;
    at_every_request("UPDATE t SET x = 5 WHERE x = 1", Some(compact), &BEFORE, &WITH_FIVE[1..])
        .await;
    at_every_request(compact, Some(delete), rest, rest).await;
}

#[tokio::test]
async fn at_every_request_of_a_new_table() {
    let create = "CREATE TABLE IF NOT EXISTS t LOCATION 'memory://bucket/t' AS SELECT 1 AS x";
    for fault in [Fault::Refuse, Fault::LoseReply, Fault::Outage] {
        for request in 1.. {
            let lake = Lake::new();
            let store = FaultyStore::install(&lake);
            store.set(Some(fault(request)));
            let result = lake.batches(create).await;
            let requests = store.set(None);
            if result.is_err_and(|error| !Error::find(&error).unwrap().may_have_committed()) {
                assert!(!store.names().await.iter().any(|name| name.ends_with(".json")));
            }
            lake.run(create).await;
            assert_eq!(rows(&lake, &store).await, ["1"]);
            if request > requests {
                break;
            }
        }
    }
}

#[tokio::test]
async fn at_every_request_of_a_commit_that_is_sent_in_parts() {
    let message = "m".repeat(9 << 20);
    let mut failures = 0;
    for fault in [Fault::Refuse, Fault::LoseReply] {
        for request in 1.. {
            let (lake, store) = remote().await;
            lake.context
                .state_ref()
                .write()
                .config_mut()
                .options_mut()
                .set("lake.commit_message", &message)
                .unwrap();
            lake.run("SET lake.auto_checkpoint = false").await;
            let append = lake.plan("INSERT INTO t VALUES (5)").await;
            store.set(Some(fault(request)));
            let result = lake.execute(&append).await;
            let requests = store.set(None);
            let names = store.names().await;
            assert_eq!(
                names.iter().filter(|name| name.ends_with(".json")).count(),
                3 + usize::from(result.is_ok())
            );
            assert_eq!(store.open_uploads.load(Ordering::Relaxed), 0);
            failures += usize::from(result.is_err());
            if request > requests {
                assert_eq!(rows(&lake, &store).await, WITH_FIVE);
                break;
            }
        }
    }
    assert!(failures > 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_statement_takes_its_files_back() {
    let (lake, store) = remote().await;
    lake.run("CREATE OR REPLACE TABLE t (x BIGINT) TBLPROPERTIES ('delta.targetFileSize' = '1')")
        .await;
    let names = store.names().await;
    tokio::select! {
        outcome = lake.batches("INSERT INTO t SELECT * FROM range(1000000000000000)") => panic!("{outcome:?}"),
        () = eventually(async || store.names().await.len() > names.len() + 1) => {}
    }
    eventually(async || store.names().await == names).await;
}

#[tokio::test]
async fn a_store_that_cannot_create_if_absent_is_only_read() {
    for fault in [Fault::NoConditions, Fault::IgnoreConditions] {
        let (lake, store) = remote().await;
        store.set(Some(fault));
        lake.run("CREATE TABLE u LOCATION 'memory://bucket/t'").await;
        let names = store.names().await;
        for write in ["INSERT INTO u VALUES (5)", "SELECT * FROM lake_checkpoint('u')"] {
            assert_error(
                &lake.batches(write).await.unwrap_err(),
                ErrorKind::Unsupported,
                "only if it is absent",
            );
        }
        assert_eq!(store.names().await, names);
        assert_eq!(lake.run("SELECT * FROM u").await, BEFORE);
    }
}

#[tokio::test]
async fn a_listing_that_misses_a_commit_is_no_gap() {
    let (lake, store) = remote().await;
    store.set(Some(Fault::HideVersion(1)));
    assert_eq!(lake.run_plain("SELECT * FROM t").await.unwrap(), BEFORE);
}

#[tokio::test]
async fn a_slow_checkpoint_does_not_move_the_hint_back() {
    let (lake, store) = remote().await;
    let slow = lake.plan("SELECT * FROM lake_checkpoint('t')").await;
    lake.run("INSERT INTO t VALUES (5)").await;
    lake.execute(&slow).await.unwrap();
    let hint =
        store.get(&"t/_delta_log/_last_checkpoint".into()).await.unwrap().bytes().await.unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&hint).unwrap()["version"], 3);
}

#[tokio::test]
async fn a_path_outside_the_table_is_read_only_through_a_store_that_was_configured() {
    let (lake, store) = remote().await;
    lake.run("COPY (SELECT 5 AS x) TO 'memory://bucket/outside.parquet'; COPY (SELECT 5 AS x) TO '$DIR/outside.parquet'").await;
    let (outside, commit) =
        ("outside.parquet".into(), format!("t/_delta_log/{:020}.json", 3).into());
    let size = store.head(&outside).await.unwrap().size;
    for (path, refusal) in [
        (&*lake.expand("file://$DIR/outside.parquet"), Some("may not read")),
        ("elsewhere://key:hunter2@bucket/outside.parquet", Some("no object store is registered")),
        ("memory://bucket/outside.parquet", None),
        ("../outside.parquet", None),
    ] {
        let add = json!({"add": {"path": path, "partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": true}});
        store.put(&commit, add.to_string().into()).await.unwrap();
        match (lake.run_plain("SELECT * FROM t").await, refusal) {
            (Err(error), Some(refusal)) => {
                assert_error(&error, ErrorKind::Unsupported, refusal);
                assert!(!error.to_string().contains("hunter2"));
            }
            (rows, _) => {
                assert_eq!((rows.unwrap(), refusal), (WITH_FIVE.map(String::from).to_vec(), None))
            }
        }
    }
    // Neither a statement that removes the file nor one that fails to deletes it.
    let loser = lake.plan("UPDATE t SET x = 6 WHERE x = 5").await;
    lake.run("DELETE FROM t WHERE x = 5").await;
    lake.execute(&loser).await.unwrap_err();
    store.head(&outside).await.unwrap();
}

#[tokio::test]
async fn large_objects_go_to_a_store_in_parts_and_come_back_in_ranges() {
    let lake = Lake::with_budget(16 << 20);
    let store = FaultyStore::install(&lake);
    lake.run(
        "CREATE TABLE t LOCATION 'memory://bucket/t' TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')
         AS SELECT value AS x, repeat(md5(value::STRING), 30) AS text FROM range(10000);
         DELETE FROM t WHERE x % 2 = 0",
    )
    .await;
    assert_eq!(lake.run("SELECT size_bytes > 9000000 FROM lake_files('t')").await, ["true"]);
    assert_eq!(
        lake.run("SELECT count(*) FROM t WHERE text = repeat(md5(x::STRING), 30)").await,
        ["5000"]
    );
    store.copy_to(&lake.path("")).await;
    assert_eq!(lake.rows().await.len(), 5000);
}

#[tokio::test]
async fn a_store_that_copies_over_objects_takes_no_large_commit() {
    let (lake, store) = remote().await;
    store.set(Some(Fault::IgnoreCopyConditions));
    let (names, message) = (store.names().await, "m".repeat(9 << 20));
    let state = lake.context.state_ref();
    state.write().config_mut().options_mut().set("lake.commit_message", &message).unwrap();
    let error = lake.batches("INSERT INTO t VALUES (5)").await.unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, "cannot copy an object only if it is absent");
    assert_eq!(store.names().await, names);
}
