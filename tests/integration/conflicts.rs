//! Which of two racing statements can both commit, and what the loser is told.

use datafusion_weir::ConflictReason::{self, *};
use datafusion_weir::ErrorKind;
use serde_json::json;

use crate::support::servers::Server;
use crate::support::{AMPLE_MEMORY, Lake, Metrics, NO_MEMORY, assert_error, conflict_of};

/// Version 2 of a table whose files hold `k` 0 to 2 and 10 to 12 in partition 0, and 20 to 22 in
/// partition 1. Each `v` is 0.
pub async fn three_files(lake: Lake, properties: &str) -> Lake {
    let rows = |p, k| format!("SELECT value AS k, 0 AS v, {p} AS p FROM range({k}, {k} + 3)");
    lake.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' TBLPROPERTIES ('a' = 'b' {properties}) AS {};
         INSERT INTO t {}; INSERT INTO t {}",
        rows(0, 0), rows(0, 10), rows(1, 20)
    ))
    .await;
    lake
}

pub fn upsert(k: i64, v: i64) -> String {
    format!(
        "MERGE INTO t USING (SELECT {k} AS k, {v} AS v, {k} / 20 AS p) s ON t.k = s.k
         WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
}

pub const COMPACT: &str = "SELECT files_in > 0 FROM lake_compact('t')";
const INSERT_ABSENT: &str = "MERGE INTO t USING (VALUES (1, 5, 0), (5, 5, 0)) s(k, v, p) ON t.k = s.k WHEN NOT MATCHED THEN INSERT *";
const SERIALIZABLE: &str = ", 'delta.isolationLevel' = 'Serializable'";
const NO_VECTORS: &str = ", 'delta.enableDeletionVectors' = 'false'";

#[derive(Debug, Clone, Copy)]
enum Expect {
    /// It commits, with the files that it wrote, as if it had run after the winner.
    Follows,
    /// It commits so, as if it had run before the winner.
    Precedes,
    /// It runs again after the winner, and commits.
    Replans,
    /// It fails, for this version and reason.
    Fails(u64, ConflictReason),
}
use Expect::*;

/// Plans `loser`, runs `winner`, and then runs the plan. A serial run gives the right answer.
async fn race(lake: Lake, properties: &str, loser: &str, winner: &str, expect: Expect) {
    let case = format!("{loser} after {winner}");
    let lake = three_files(lake, properties).await;
    let plan = lake.plan(loser).await;
    lake.reopened().await.run(winner).await;
    let before = lake.files().await;
    let outcome = lake.execute(&plan).await;

    let (serial, mut count) = (three_files(Lake::new(), properties).await, vec![]);
    if let Precedes = expect {
        count = serial.run(loser).await;
    }
    serial.run(winner).await;
    if let Follows | Replans = expect {
        count = serial.run(loser).await;
    }
    if let Fails(version, reason) = expect {
        assert_eq!(conflict_of(&outcome.expect_err(&case)), (version, reason), "{case}");
        assert_eq!(lake.files().await, before, "{case}");
    } else {
        assert_eq!(outcome.expect(&case), count, "{case}");
        let metrics = Metrics(plan);
        let replans =
            metrics.of("WeirCommitExec", "replans") + metrics.of("WeirMaintainExec", "replans");
        assert_eq!(replans, usize::from(matches!(expect, Replans)), "{case}");
    }
    assert_eq!(lake.rows().await, serial.rows().await, "{case}");
}

/// Runs each race on the disk, with ample memory and with none, and on each server.
async fn races(properties: &str, cases: &[(&str, &str, Expect)]) {
    let places = Server::and_disk().into_iter().map(|server| (server, AMPLE_MEMORY));
    for (server, budget) in places.chain([(None, NO_MEMORY)]) {
        for &(loser, winner, expect) in cases {
            let lake = Lake::with_budget(budget).on(server.as_ref()).await;
            race(lake, properties, loser, winner, expect).await;
        }
    }
}

#[tokio::test]
async fn blind_appends() {
    let append = "INSERT INTO t VALUES (1, 9, 0)";
    races(
        "",
        &[
            (append, append, Follows),
            (append, COMPACT, Follows),
            (append, "DELETE FROM t WHERE k = 1; TRUNCATE TABLE t", Follows),
            (COMPACT, append, Precedes),
            ("DELETE FROM t WHERE k = 1", append, Precedes),
            (&upsert(1, 5), append, Precedes),
            ("INSERT OVERWRITE t VALUES (7, 7, 0)", append, Precedes),
            ("INSERT INTO t SELECT 30, count(*), 1 FROM t", append, Precedes),
            // The winner's count includes the appended row and the deleted one, as no order would give.
            (
                "DELETE FROM t WHERE k = 1",
                &format!("{append}; INSERT INTO t SELECT 30, count(*), 1 FROM t"),
                Replans,
            ),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_serializable_table() {
    let append = "INSERT INTO t VALUES (1, 9, 0)";
    races(
        SERIALIZABLE,
        &[
            (append, append, Follows),
            (COMPACT, append, Precedes),
            ("DELETE FROM t WHERE k = 2", append, Follows),
            ("DELETE FROM t WHERE k = 1", append, Fails(3, RowsAdded)),
            (&upsert(1, 5), append, Fails(3, RowsAdded)),
            ("INSERT OVERWRITE t VALUES (7, 7, 0)", append, Fails(3, RowsAdded)),
        ],
    )
    .await;
}

#[tokio::test]
async fn changes_to_different_rows() {
    races(
        "",
        &[
            ("UPDATE t SET v = 1 WHERE p = 0", "UPDATE t SET v = 2 WHERE p = 1", Follows),
            (
                "DELETE FROM t WHERE p = 0",
                "INSERT INTO t SELECT k + 5, v, p FROM t WHERE p = 1",
                Follows,
            ),
            (&upsert(1, 5), &upsert(11, 6), Follows),
            (&upsert(5, 5), &upsert(6, 6), Follows),
            (&upsert(1, 5), &upsert(2, 6), Follows),
            (
                "UPDATE t SET v = 1 WHERE k = 0",
                "DELETE FROM t WHERE k = 1; DELETE FROM t WHERE k = 2",
                Follows,
            ),
            (
                "INSERT INTO t SELECT 5, count(*), 0 FROM t WHERE k < 3",
                "DELETE FROM t WHERE k = 11",
                Follows,
            ),
            (
                "INSERT INTO t SELECT * FROM lake_scan('t', version => 0)",
                "DELETE FROM t WHERE k = 1",
                Follows,
            ),
        ],
    )
    .await;
}

#[tokio::test]
async fn deletes_from_one_file() {
    races(
        "",
        &[
            ("DELETE FROM t WHERE k = 0", "DELETE FROM t WHERE k = 1", Follows),
            ("DELETE FROM t WHERE k IN (SELECT 0)", "DELETE FROM t WHERE k = 1", Follows),
            ("DELETE FROM t WHERE k = 0", "DELETE FROM t WHERE k IN (1, 2)", Follows),
            ("DELETE FROM t WHERE k IN (0, 1)", "DELETE FROM t WHERE k = 1", Follows),
            ("DELETE FROM t WHERE k = 1", "DELETE FROM t WHERE k < 3", Follows),
            ("DELETE FROM t WHERE k = 1", "UPDATE t SET k = 7 WHERE k = 1", Follows),
            ("TRUNCATE TABLE t", "DELETE FROM t WHERE k IN (1, 10, 11, 12)", Follows),
            (
                "DELETE FROM t WHERE k = (SELECT min(k) FROM t)",
                "DELETE FROM t WHERE k = 1",
                Fails(3, RowsChanged),
            ),
        ],
    )
    .await;
}

#[tokio::test]
async fn real_conflicts() {
    let unrelated = "DELETE FROM t WHERE p = 1";
    races(
        "",
        &[
            (&upsert(9, 5), &upsert(9, 6), Fails(3, RowsAdded)),
            (
                &upsert(1, 5),
                &format!("{unrelated}; DELETE FROM t WHERE k = 2; DELETE FROM t WHERE k = 1"),
                Fails(5, RowsChanged),
            ),
            (
                "UPDATE t SET v = v + 1 WHERE k = 1",
                "UPDATE t SET k = 7 WHERE k = 1",
                Fails(3, RowsChanged),
            ),
            (
                "DELETE FROM t WHERE v = 7 OR k = 21",
                "UPDATE t SET v = 7 WHERE k = 1",
                Fails(3, RowsAdded),
            ),
            (
                "INSERT INTO t SELECT max(k) + 1, 0, 1 FROM t",
                "DELETE FROM t WHERE k = 22",
                Fails(3, RowsChanged),
            ),
            (
                "INSERT INTO t SELECT 9, 0, 0 WHERE 9 NOT IN (SELECT k FROM lake_scan('$DIR/t'))",
                &upsert(9, 6),
                Fails(3, RowsAdded),
            ),
            (INSERT_ABSENT, "DELETE FROM t WHERE k = 1", Fails(3, RowsChanged)),
            ("INSERT OVERWRITE t VALUES (7, 7, 0)", unrelated, Fails(3, RowsChanged)),
            (
                "INSERT INTO t VALUES (7, 7, 0)",
                "CREATE OR REPLACE TABLE t AS SELECT k, v, p FROM t",
                Fails(3, MetadataChanged),
            ),
        ],
    )
    .await;
}

#[tokio::test]
async fn with_maintenance() {
    races(
        "",
        &[
            (&upsert(1, 5), COMPACT, Replans),
            (&upsert(21, 5), COMPACT, Follows),
            (&upsert(5, 5), COMPACT, Follows),
            ("DELETE FROM t WHERE p = 0", COMPACT, Replans),
            ("DELETE FROM t WHERE k = (SELECT min(k) FROM t)", COMPACT, Replans),
            ("INSERT OVERWRITE t VALUES (7, 7, 0)", COMPACT, Replans),
            (
                "INSERT OVERWRITE t SELECT k, 1, p FROM t",
                &format!("INSERT INTO t VALUES (7, 7, 0); {COMPACT}"),
                Replans,
            ),
            ("INSERT INTO t SELECT 30, count(*), 1 FROM t", COMPACT, Follows),
            (
                "INSERT INTO t SELECT 30, count(*), 1 FROM t",
                &format!("{COMPACT}; DELETE FROM t WHERE k = 1"),
                Replans,
            ),
            (COMPACT, "DELETE FROM t WHERE k = 1", Replans),
            (COMPACT, "DELETE FROM t WHERE k = 21", Precedes),
            (COMPACT, COMPACT, Replans),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_table_without_deletion_vectors() {
    races(
        NO_VECTORS,
        &[
            ("DELETE FROM t WHERE k = 0", "DELETE FROM t WHERE k = 11", Follows),
            (
                "DELETE FROM t WHERE k = 0",
                &format!("{COMPACT}; DELETE FROM t WHERE k = 11"),
                Replans,
            ),
            ("DELETE FROM t WHERE k = 0", "DELETE FROM t WHERE k = 1", Fails(3, RowsAdded)),
            ("DELETE FROM t WHERE k = 0", "DELETE FROM t WHERE k < 3", Fails(3, RowsChanged)),
            (&upsert(1, 5), COMPACT, Replans),
        ],
    )
    .await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_table_is_itself_through_a_link() {
    let lake = Lake::new();
    std::os::unix::fs::symlink(lake.path(""), lake.path("link")).unwrap();
    let loser = "INSERT INTO t SELECT max(k) + 1, 0, 1 FROM lake_scan('$DIR/link/t')";
    race(lake, "", loser, "DELETE FROM t WHERE k = 22", Fails(3, RowsChanged)).await;
}

#[tokio::test]
async fn the_loser_of_two_deletes_replaces_the_winners_entry() {
    let lake = three_files(Lake::new(), "").await;
    let loser = lake.plan("DELETE FROM t WHERE k = 0").await;
    lake.run("DELETE FROM t WHERE k = 1").await;
    lake.execute(&loser).await.unwrap();
    let vector = |version, kind| lake.actions(version, kind).remove(0)["deletionVector"].clone();
    assert_eq!(vector(4, "remove"), vector(3, "add"));
    assert_eq!(vector(4, "add")["cardinality"], 2);
}

#[tokio::test]
async fn other_engines_commits() {
    let lake = three_files(Lake::new(), "").await;
    let (mut metadata, mut protocol) =
        (lake.actions(0, "metaData").remove(0), lake.actions(0, "protocol").remove(0));
    let restated = [json!({"metaData": metadata}), json!({"protocol": protocol})];
    metadata["configuration"]["delta.constraints.small"] = "k < 5".into();
    protocol["readerFeatures"].as_array_mut().unwrap().push("unheardOf".into());
    let append = "INSERT INTO t VALUES (9, 9, 0)";
    for (loser, winner, reason) in [
        (append, &restated[..], None),
        (append, &[json!({"metaData": metadata})], Some(MetadataChanged)),
        (COMPACT, &[json!({"protocol": protocol})], Some(ProtocolChanged)),
    ] {
        let plan = lake.plan(loser).await;
        lake.commit(3, winner);
        assert_eq!(
            lake.execute(&plan).await.err().map(|e| conflict_of(&e)),
            reason.map(|r| (3, r))
        );
        (3..5).for_each(|version| drop(std::fs::remove_file(lake.commit_path(version))));
    }
}

#[tokio::test]
async fn an_append_is_known_without_its_flag_and_a_restore_is_no_delete() {
    let append = json!({"operation": "WRITE", "operationParameters": {"mode": "Append"}});
    for (info, reason) in [(append, None), (json!({"operation": "MERGE"}), Some(RowsAdded))] {
        let lake = three_files(Lake::new(), "").await;
        let (plan, mut add) = (lake.plan(&upsert(1, 5)).await, lake.actions(0, "add").remove(0));
        std::fs::copy(lake.path("t").join(add["path"].as_str().unwrap()), lake.path("t/copy"))
            .unwrap();
        add["path"] = "copy".into();
        lake.commit(3, &[json!({"add": add}), json!({"commitInfo": info})]);
        assert_eq!(lake.execute(&plan).await.err().map(|error| conflict_of(&error).1), reason);
    }

    let lake = three_files(Lake::new(), "").await;
    lake.run("DELETE FROM t WHERE k = 0; DELETE FROM t WHERE k = 1").await;
    let plan = lake.plan("DELETE FROM t WHERE k IN (1, 11)").await;
    let [old, new] = [3, 4].map(|version| lake.actions(version, "add").remove(0));
    let restore = json!({"commitInfo": {"operation": "RESTORE"}});
    lake.commit(5, &[restore, json!({"remove": new}), json!({"add": old})]);
    assert_eq!(conflict_of(&lake.execute(&plan).await.unwrap_err()), (5, RowsChanged));
}

#[tokio::test]
async fn attempts_are_bounded_by_the_setting() {
    let lake = three_files(Lake::new(), "").await;
    lake.run("SET lake.max_commit_attempts = 1").await;
    let append = lake.plan("INSERT INTO t VALUES (9, 9, 0)").await;
    lake.run("INSERT INTO t VALUES (8, 8, 0)").await;
    let before = lake.files().await;
    assert_eq!(conflict_of(&lake.execute(&append).await.unwrap_err()), (3, Contention));
    assert_eq!(lake.files().await, before);
}

#[tokio::test]
async fn a_version_that_was_cleaned_from_the_log_is_not_taken_again() {
    let lake = three_files(Lake::new(), "").await;
    let append = lake.plan("INSERT INTO t VALUES (9, 9, 0)").await;
    lake.run(
        "DELETE FROM t WHERE k = 0; DELETE FROM t WHERE k = 1; SELECT * FROM lake_checkpoint('t')",
    )
    .await;
    (0..4).for_each(|version| std::fs::remove_file(lake.commit_path(version)).unwrap());
    assert_error(&lake.execute(&append).await.unwrap_err(), ErrorKind::Conflict, "cleaned");
    assert!(!lake.commit_path(3).exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_in_parallel_all_land_once() {
    for server in Server::and_disk() {
        let lake = three_files(
            Lake::new().on(server.as_ref()).await,
            ", 'delta.checkpointInterval' = '7'",
        )
        .await;
        let writers = (1..=6).map(|writer| {
            let lake = lake.clone();
            tokio::spawn(async move {
                let lake = lake.reopened().await;
                for k in 100 * writer..100 * writer + 4 {
                    let insert = format!("INSERT INTO t VALUES ({k}, 0, 0)");
                    lake.run(&format!("{insert}; UPDATE t SET v = v + 1 WHERE k = {k}; {COMPACT}"))
                        .await;
                }
            })
        });
        futures::future::try_join_all(writers).await.unwrap();
        assert_eq!(lake.run("SELECT count(DISTINCT k), sum(v) FROM t").await, ["33 24"]);
        assert_eq!(lake.rows().await.len(), 33);
    }
}

#[tokio::test]
async fn a_statement_planned_against_an_old_schema_is_not_run() {
    let lake = three_files(Lake::new(), "").await;
    let frames = ["SELECT * FROM t", "UPDATE t SET v = 0"].map(|sql| lake.context.sql(sql));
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
