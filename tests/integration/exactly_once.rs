//! Application versions. `sql/transactions.slt` has those of one session.

use datafusion::prelude::col;
use datafusion_weir::{ConflictReason, ErrorKind, MergeAction, Table};

use crate::support::servers::Server;
use crate::support::{Lake, assert_error, conflict_of};

const CREATE: &str = "CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'; SET lake.app_id = 'job'";

#[tokio::test]
async fn of_two_racing_copies_one_is_skipped() {
    for server in Server::and_disk() {
        for write in [
            "INSERT INTO t VALUES (1)",
            "INSERT OVERWRITE t VALUES (1)",
            "MERGE INTO t USING (SELECT 1 AS x) s ON t.x = s.x WHEN NOT MATCHED THEN INSERT *",
        ] {
            let lake = Lake::new().on(server.as_ref()).await;
            lake.run(&format!("{CREATE}; SET lake.app_version = 4")).await;
            let copy = lake.plan(write).await;
            let other = lake.reopened().await;
            other.run(&format!("SET lake.app_id = 'job'; SET lake.app_version = 4; {write}")).await;
            let before = lake.files().await;
            assert_eq!(lake.execute(&copy).await.unwrap(), ["0"]);
            assert_eq!(lake.files().await, before);
            assert_eq!(lake.run("INSERT INTO t VALUES (2); SELECT * FROM t").await, ["1", "2"]);
        }
    }
}

#[tokio::test]
async fn another_version_of_the_same_application_conflicts_and_another_application_does_not() {
    let lake = Lake::new();
    lake.run(&format!("{CREATE}; SET lake.app_version = 4")).await;
    let (write, other) = (lake.plan("INSERT INTO t VALUES (4)").await, lake.reopened().await);
    other.run("SET lake.app_id = 'job'; SET lake.app_version = 3; INSERT INTO t VALUES (3)").await;
    assert_eq!(
        conflict_of(&lake.execute(&write).await.unwrap_err()),
        (1, ConflictReason::AppVersion)
    );

    let write = lake.plan("INSERT INTO t VALUES (4)").await;
    other
        .run("SET lake.app_id = 'other'; SET lake.app_version = 9; INSERT INTO t VALUES (9)")
        .await;
    assert_eq!(lake.execute(&write).await.unwrap(), ["1"]);
    assert_eq!(lake.run("SELECT * FROM lake_transactions('t')").await, ["job 4", "other 9"]);
}

#[tokio::test]
async fn a_call_records_several_versions_and_says_when_it_is_skipped() {
    let lake = Lake::new();
    lake.run(&format!("{CREATE}; SET lake.app_version = 4")).await;
    let table = Table::open(&lake.context, &lake.expand("$DIR/t")).await.unwrap();
    let source = async || lake.context.sql("SELECT 1 AS x").await.unwrap();
    let append = async |a, b| {
        let rows = source().await.execute_stream().await.unwrap();
        let append = table.append(&lake.context, rows).with_app_version("a", a);
        let result = append.with_app_version("b", b).await;
        result.map(|result| (result.version, result.rows_inserted, result.skipped))
    };
    assert_eq!(append(10, 20).await.unwrap(), (1, 1, false));
    assert_eq!(append(10, 19).await.unwrap(), (1, 0, true));
    assert_error(&append(10, 21).await.unwrap_err(), ErrorKind::InvalidInput, "lake_transactions");
    assert_eq!(append(11, 21).await.unwrap(), (2, 1, false));

    for skipped in [false, true] {
        let merge = table.merge(source().await, col("target.x").eq(col("source.x")));
        let merge = merge.when_not_matched(None, MergeAction::InsertAll).with_app_version("a", 12);
        let result = merge.await.unwrap();
        assert_eq!((result.version, result.skipped), (3, skipped));
    }
    for (id, version) in [("a", Some(12)), ("b", Some(21)), ("job", None)] {
        assert_eq!(table.app_version(&lake.context, id).await.unwrap(), version);
    }
    assert_eq!(lake.rows().await, ["1", "1"]);
}

#[tokio::test]
async fn plain_sql_uses_the_version_up_too() {
    let lake = Lake::new();
    lake.run(CREATE).await;
    let mut counts = vec![];
    for is_set in [true, false, true, false] {
        if is_set {
            lake.run_plain("SET lake.app_version = 4").await.unwrap();
        }
        counts.extend(lake.run_plain("INSERT INTO t VALUES (1)").await.unwrap());
    }
    assert_eq!(counts, ["1", "1", "0", "1"]);
}
