//! The change feed of random statements, against the table's versions and against delta_kernel.

use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::table_changes::TableChanges;
use fastrand::Rng;
use serde_json::json;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, kernel, sorted_rows};

fn statement(random: &mut Rng, version: u64) -> String {
    let (k, v) = (random.u8(..12), random.u8(1..100));
    let rows = format!("SELECT value AS k, {v} AS v, value % 2 AS p FROM range({k}, {k} + 3)");
    match random.u8(..10) {
        0 => format!("INSERT INTO t {rows}"),
        1 => format!("DELETE FROM t WHERE k BETWEEN {k} AND {k} + 1"),
        2 => format!("DELETE FROM t WHERE p = {k} % 2"),
        3 => format!("UPDATE t SET v = v + {v}, p = {v} % 2 WHERE k BETWEEN {k} AND {k} + 2"),
        4 | 5 => format!(
            "MERGE INTO t USING ({rows}) s ON t.k = s.k WHEN MATCHED AND t.k = {k} THEN DELETE
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        ),
        6 => format!("INSERT INTO t REPLACE WHERE k >= {k} {rows}"),
        7 => format!("INSERT OVERWRITE t {rows}"),
        8 => format!("RESTORE t TO VERSION AS OF {}", random.u64(..=version)),
        _ => "SELECT * FROM lake_compact('t')".to_owned(),
    }
}

async fn check(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let lake = Lake::with_budget(if seed % 3 == 2 { NO_MEMORY } else { AMPLE_MEMORY });
    let (has_vectors, has_feed) = (seed.is_multiple_of(2), seed % 5 < 4);
    let partitioning = if random.bool() { "PARTITIONED BY (p)" } else { "" };
    lake.run(&format!(
        "CREATE TABLE t {partitioning} LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableChangeDataFeed' = '{has_feed}',
         'delta.enableDeletionVectors' = '{has_vectors}') AS SELECT value AS k, 0 AS v, value % 2 AS p FROM range(12)"
    ))
    .await;
    let newest = async || {
        lake.run("SELECT max(version) FROM lake_history('t')").await[0].parse::<u64>().unwrap()
    };
    for _ in 0..6 {
        let (before, version) = (lake.run("SELECT * FROM t").await, newest().await);
        let sql = statement(&mut random, version);
        let (count, case) = (lake.run(&sql).await, format!("seed {seed}: {sql}"));
        if newest().await == version {
            continue;
        }
        let changes = async |kinds| {
            let from = format!("lake_changes('t', from_version => {})", version + 1);
            lake.run(&format!("SELECT k, v, p FROM {from} WHERE _change_type IN ({kinds})")).await
        };
        let mut old_and_new = [before, changes("'insert', 'update_postimage'").await].concat();
        let mut new_and_old =
            [lake.rows().await, changes("'delete', 'update_preimage'").await].concat();
        old_and_new.sort();
        new_and_old.sort();
        assert_eq!(old_and_new, new_and_old, "{case}");
        if has_feed && !sql.starts_with(['I', 'R', 'S']) {
            let changed = changes("'insert', 'delete', 'update_preimage'").await.len();
            assert_eq!([changed.to_string()], count[..], "{case}");
        }
    }
    if has_feed {
        let theirs = kernel::with(&lake.path("t"), |engine, url| {
            let scan =
                TableChanges::try_new(url, &*engine, 0, None).unwrap().into_scan_builder().build();
            let batches = scan.unwrap().execute(engine).unwrap();
            batches.map(|data| data.try_into_record_batch().unwrap()).collect::<Vec<_>>()
        });
        assert_eq!(
            lake.run("SELECT * FROM lake_changes('t')").await,
            sorted_rows(&theirs),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn each_version_is_the_one_before_with_its_changes() {
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(15, |cases| cases.parse().unwrap()) {
        check(seed).await;
    }
}

#[tokio::test]
async fn two_deletes_of_one_row_are_one_change() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true') AS SELECT * FROM range(5)").await;
    let loser = lake.plan("DELETE FROM t WHERE value < 2").await;
    lake.run("DELETE FROM t WHERE value = 1").await;
    lake.execute(&loser).await.unwrap();
    let changes = "SELECT value, _commit_version FROM lake_changes('t', from_version => 1)";
    assert_eq!(lake.run(changes).await, ["0 2", "1 1"]);
}

#[tokio::test]
async fn a_merge_that_only_copied_rows_changed_none() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x").await;
    let (remove, mut add) = (lake.actions(0, "add").remove(0), lake.actions(0, "add").remove(0));
    std::fs::copy(lake.path("t").join(add["path"].as_str().unwrap()), lake.path("t/copy")).unwrap();
    add["path"] = "copy".into();
    let metrics = json!({"numTargetRowsInserted": "0", "numTargetRowsUpdated": "0", "numTargetRowsDeleted": "0"});
    let info = json!({"commitInfo": {"operation": "MERGE", "operationMetrics": metrics}});
    lake.commit(1, &[info, json!({"remove": remove}), json!({"add": add})]);
    assert_eq!(lake.run("SELECT _commit_version FROM lake_changes('t')").await, ["0"]);
}
