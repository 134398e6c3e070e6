//! Races between writers, and faults in the object store.

use datafusion_weir::ErrorKind;
use serde_json::json;

use crate::support::faults::{Fault, FaultyStore};
use crate::support::{Lake, assert_error, files_under};

async fn two_files() -> Lake {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS x FROM range(2); INSERT INTO t VALUES (2)").await;
    lake
}

#[tokio::test]
async fn a_blind_append_that_loses_the_race_tries_again() {
    let lake = two_files().await;
    let append = lake.plan("INSERT INTO t VALUES (9)").await;
    lake.reopened().await.run("DELETE FROM t WHERE x = 0; INSERT INTO t VALUES (3)").await;
    assert_eq!(lake.execute(&append).await.unwrap(), ["1"]);
    assert_eq!(lake.actions(4, "commitInfo")[0]["isBlindAppend"], true);
    assert_eq!(lake.rows().await, ["1", "2", "3", "9"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_appends_all_land_once() {
    let lake = two_files().await;
    let writers = (0..6).map(|writer| {
        let lake = lake.clone();
        tokio::spawn(async move {
            let lake = lake.reopened().await;
            for row in 0..5 {
                lake.run(&format!("INSERT INTO t VALUES ({})", 3 + writer * 5 + row)).await;
            }
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
    assert_eq!(lake.run("SELECT count(*), count(DISTINCT x) FROM t").await, ["33 33"]);
}

#[tokio::test]
async fn any_other_loser_conflicts_and_leaves_no_file() {
    for statement in [
        "INSERT INTO t SELECT max(x) + 1 FROM t",
        "INSERT INTO t SELECT 9 WHERE 9 NOT IN (SELECT x FROM lake_scan('$DIR/t'))",
        "INSERT OVERWRITE t VALUES (9)",
        "DELETE FROM t WHERE x = 1",
        "UPDATE t SET x = 9 WHERE x = 1",
        "MERGE INTO t USING (SELECT 9 AS x) s ON t.x = s.x WHEN NOT MATCHED THEN INSERT *",
        "TRUNCATE TABLE t",
        "SELECT * FROM lake_compact('t')",
    ] {
        let lake = two_files().await;
        let loser = lake.plan(statement).await;
        lake.run("DELETE FROM t WHERE x = 0").await;
        let before = files_under(&lake.path("t"));
        assert_error(
            &lake.execute(&loser).await.unwrap_err(),
            ErrorKind::Conflict,
            "version 2 (DELETE)",
        );
        assert_eq!(files_under(&lake.path("t")), before, "{statement}");
        assert_eq!(lake.rows().await, ["1", "2"]);
    }
}

#[tokio::test]
async fn an_append_conflicts_with_a_change_of_metadata() {
    let lake = two_files().await;
    let append = lake.plan("INSERT INTO t VALUES (9)").await;
    let mut metadata = lake.actions(0, "metaData").remove(0);
    metadata["configuration"]["delta.constraints.small"] = "x < 5".into();
    lake.commit(2, &[json!({ "metaData": metadata })]);
    assert_error(&lake.execute(&append).await.unwrap_err(), ErrorKind::Conflict, "properties");
}

#[tokio::test]
async fn a_statement_planned_against_an_old_schema_is_not_run() {
    let lake = two_files().await;
    let frames = ["SELECT * FROM t", "UPDATE t SET x = 0"].map(|sql| lake.context.sql(sql));
    let frames = futures::future::try_join_all(frames).await.unwrap();
    lake.reopened()
        .await
        .run("CREATE OR REPLACE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x, 2 AS y")
        .await;
    for frame in frames {
        let error = frame.collect().await.unwrap_err();
        assert_error(&error, ErrorKind::Conflict, "schema changed");
    }
    assert_eq!(lake.run_plain("SELECT * FROM t").await.unwrap(), ["1 2"]);
}

async fn remote() -> (Lake, std::sync::Arc<FaultyStore>) {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(
        "CREATE TABLE t LOCATION 'memory://bucket/t' TBLPROPERTIES ('delta.checkpointInterval' = '3')
         AS SELECT value AS x FROM range(4); INSERT INTO t VALUES (4); DELETE FROM t WHERE x = 0",
    )
    .await;
    (lake, store)
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_recognised() {
    let (lake, store) = remote().await;
    store.set(Some(Fault::DenyOwnCommit));
    assert_eq!(
        lake.run("INSERT INTO t VALUES (5); SELECT * FROM t").await,
        ["1", "2", "3", "4", "5"]
    );
}

#[tokio::test]
async fn a_fault_at_any_request_leaves_the_old_version_or_the_new() {
    let before = ["1", "2", "3", "4"];
    for (statement, after) in [
        ("INSERT INTO t VALUES (5)", &["1", "2", "3", "4", "5"][..]),
        (
            "UPDATE t SET x = x + 10 WHERE x IN (SELECT x FROM t WHERE x > 2)",
            &["1", "13", "14", "2"],
        ),
        ("SELECT * FROM lake_compact('t')", &before),
    ] {
        for fault in [Fault::Refuse, Fault::LoseReply] {
            for request in 1.. {
                let (lake, store) = remote().await;
                store.set(Some(fault(request)));
                let result = lake.batches(statement).await;
                let requests = store.set(None);
                store.copy_to(&lake.path("")).await;
                match result {
                    Ok(_) => assert_eq!(lake.rows().await, after, "{statement}, request {request}"),
                    Err(error) => {
                        assert_error(&error, ErrorKind::Storage, "an injected fault");
                        assert_eq!(lake.rows().await, before, "{statement}, request {request}");
                    }
                }
                if request > requests {
                    break;
                }
            }
        }
    }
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
