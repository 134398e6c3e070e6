//! Row ids in the log: giving them out, under races too, and pruning by them.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion_weir::{ConflictReason, ErrorKind};
use serde_json::{Value, json};

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, conflict_of, layout};

const TRACK: &str = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableRowTracking' = 'true')";

/// Four files of ten rows, in which `k` is also what the id will be.
async fn four_files(lake: Lake, properties: &str) -> Lake {
    lake.run(&format!(
        "CREATE TABLE t (k BIGINT, v BIGINT) LOCATION '$DIR/t' TBLPROPERTIES ({properties})"
    ))
    .await;
    for start in [0, 10, 20, 30] {
        lake.run(&format!("INSERT INTO t SELECT value, 0 FROM range({start}, {start} + 10)")).await;
    }
    lake
}

async fn tracked() -> Lake {
    four_files(Lake::new(), "'delta.enableRowTracking' = 'true'").await
}

fn high_water_mark(lake: &Lake, version: u64) -> Value {
    let domain = &lake.actions(version, "domainMetadata")[0];
    assert_eq!(domain["domain"], "delta.rowTracking");
    serde_json::from_str::<Value>(domain["configuration"].as_str().unwrap()).unwrap()["rowIdHighWaterMark"].clone()
}

#[tokio::test]
async fn a_commit_that_loses_a_race_takes_the_ids_after_the_winners() {
    let lake = tracked().await;
    let loser = lake.plan("INSERT INTO t VALUES (50, 0), (51, 0)").await;
    let other = lake.reopened().await;
    other.run("INSERT INTO t VALUES (40, 0); DELETE FROM t WHERE k = 1; SELECT * FROM lake_checkpoint('t')").await;
    lake.execute(&loser).await.unwrap();

    assert!(lake.rows_with_ids().await.contains(&"51 0 42 7".to_owned()));
    assert_eq!(high_water_mark(&lake, 7), 42);
    assert!(lake.actions(6, "domainMetadata").is_empty());
    for kind in ["add", "remove"] {
        let file = &lake.actions(6, kind)[0];
        assert_eq!((&file["baseRowId"], &file["defaultRowCommitVersion"]), (&json!(0), &json!(1)));
    }
    assert_eq!(lake.actions(6, "commitInfo")[0]["tags"]["delta.rowTracking.preserved"], "true");
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_in_parallel_never_share_an_id() {
    let lake = four_files(
        Lake::new(),
        "'delta.enableRowTracking' = 'true', 'delta.checkpointInterval' = '5'",
    )
    .await;
    let mut writers = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let own = lake.reopened().await;
        writers.spawn(async move {
            for _ in 0..5 {
                own.run("INSERT INTO t VALUES (-1, 0), (-2, 0)").await;
            }
        });
    }
    writers.join_all().await;
    assert_eq!(lake.run("SELECT count(DISTINCT _row_id), max(_row_id) FROM t").await, ["80 79"]);
    assert_eq!(lake.rows_with_ids().await.len(), 80);
}

#[tokio::test]
async fn turning_it_on_numbers_the_files_that_are_there() {
    for budget in [AMPLE_MEMORY, NO_MEMORY] {
        let lake = four_files(Lake::with_budget(budget), "'delta.checkpointInterval' = '3'").await;
        lake.run("DELETE FROM t WHERE k = 5").await;
        let column = || Arc::new(Int64Array::from(vec![40, 41])) as _;
        lake.commit(
            6,
            &[lake.foreign_file(
                "uncounted.parquet",
                vec![("k", column()), ("v", column())],
                layout(1, 1),
            )],
        );
        lake.run(TRACK).await;

        assert_eq!(high_water_mark(&lake, 7), 41);
        assert!(lake.actions(7, "add").iter().all(|add| add["dataChange"] == false));
        assert_eq!(
            lake.run("SELECT count(DISTINCT _row_id), max(_row_commit_version) FROM t").await,
            ["41 7"]
        );
        assert_eq!(
            lake.number("SELECT count(*) FROM lake_changes('t', from_version => 7)").await,
            0
        );
        let rows = lake.rows_with_ids().await;
        lake.run(&format!("{TRACK}; SELECT * FROM lake_maintain('t')")).await;
        assert_eq!((lake.rows_with_ids().await, lake.version().await), (rows, 8));
    }
}

#[tokio::test]
async fn turning_it_on_follows_only_the_writers_that_give_ids() {
    for (properties, follows) in
        [("'a' = 'b'", false), ("'delta.feature.rowTracking' = 'supported'", true)]
    {
        let lake = four_files(Lake::new(), properties).await;
        let alter = "EXPLAIN ANALYZE ".to_owned() + TRACK;
        let plan = lake.plan(&alter).await;
        lake.reopened().await.run("INSERT INTO t VALUES (40, 0)").await;
        match lake.execute(&plan).await {
            Ok(_) => assert_eq!((follows, lake.rows_with_ids().await.len()), (true, 41)),
            Err(error) => {
                assert_eq!((follows, conflict_of(&error)), (false, (5, ConflictReason::RowsAdded)))
            }
        }
    }
}

#[tokio::test]
async fn no_id_is_given_again_after_a_restore_or_a_replacement() {
    let lake = tracked().await;
    let rows = lake.rows_with_ids().await;
    lake.run("UPDATE t SET v = 1 WHERE k < 15; OPTIMIZE t; RESTORE TABLE t TO VERSION AS OF 4")
        .await;
    assert_eq!(lake.rows_with_ids().await, rows);
    lake.run("CREATE OR REPLACE TABLE t TBLPROPERTIES ('delta.enableRowTracking' = 'true') AS SELECT 1 AS x").await;
    assert_eq!(lake.rows_with_ids().await, ["1 95 8"]);
}

#[tokio::test]
async fn a_restore_brings_back_the_ids_of_a_file_that_has_had_others() {
    let lake = four_files(Lake::new(), "'a' = 'b'").await;
    lake.run(TRACK).await;
    let rows = lake.rows_with_ids().await;
    lake.run(
        "DELETE FROM t; RESTORE TABLE t TO VERSION AS OF 4; RESTORE TABLE t TO VERSION AS OF 5",
    )
    .await;
    assert_eq!(lake.rows_with_ids().await, rows);
}

#[tokio::test]
async fn a_suspended_table_gets_no_ids() {
    let lake = four_files(Lake::new(), "'delta.feature.rowTracking' = 'supported'").await;
    let mut metadata = lake.actions(0, "metaData").remove(0);
    metadata["configuration"]["delta.rowTrackingSuspended"] = json!("true");
    lake.commit(5, &[json!({"metaData": metadata})]);
    lake.run("INSERT INTO t VALUES (40, 0)").await;
    assert_eq!(lake.actions(6, "add")[0].get("baseRowId"), None);
    lake.refuses(TRACK, ErrorKind::InvalidInput, "delta.rowTrackingSuspended").await;
}

#[tokio::test]
async fn every_backfill_prunes_by_id_and_reads_no_other_column() {
    for (method, is_late) in
        [("patch", false), ("patch", true), ("rewrite", false), ("vector", false)]
    {
        let lake =
            if is_late { four_files(Lake::new(), "'a' = 'b'").await } else { tracked().await };
        lake.run(&format!("{TRACK}; SET lake.update_method = '{method}'")).await;
        lake.run(
            "COPY (SELECT _row_id, k FROM t WHERE k BETWEEN 10 AND 19) TO '$DIR/s.parquet';
                  CREATE EXTERNAL TABLE s STORED AS PARQUET LOCATION '$DIR/s.parquet'",
        )
        .await;
        for round in 1..=3 {
            let merge = format!(
                "MERGE INTO t USING s ON t._row_id = s._row_id WHEN MATCHED THEN UPDATE SET v = s.k * {round}"
            );
            let plan = lake.run(&format!("EXPLAIN {merge}")).await.concat();
            assert!(plan.contains("WeirScanExec: projection=[_row_id, __weir_file"), "{plan}");
            let (count, metrics) = lake.measure(&merge).await;
            assert_eq!(
                (count.concat(), metrics.of("WeirScanExec", "files_read")),
                ("10".to_owned(), 1),
                "{method}"
            );
            assert_eq!(lake.number("SELECT sum(v) FROM t").await, 145 * round);
        }
    }
}

/// Its log says nothing of the stored ids, so only its footer can.
#[tokio::test]
async fn another_writers_stored_ids_take_precedence() {
    let lake = tracked().await;
    let configuration = lake.actions(0, "metaData")[0]["configuration"].clone();
    let name = configuration["delta.rowTracking.materializedRowIdColumnName"].as_str().unwrap();
    let keys = Arc::new(Int64Array::from_iter_values(100..106));
    let ids = Arc::new(Int64Array::from(vec![Some(1), Some(2), None, Some(3), None, None]));
    let mut add = lake.foreign_file("a.parquet", vec![("k", keys), (name, ids)], layout(2, 1));
    add["add"]["baseRowId"] = json!(40);
    add["add"]["defaultRowCommitVersion"] = json!(6);
    add["add"]["stats"] = json!(r#"{"numRecords":6}"#);
    lake.run("DELETE FROM t WHERE k < 10").await;
    lake.commit(6, &[add]);

    assert_eq!(lake.rows_with_ids().await.len(), 36);
    for (id, k) in [(2, 101), (3, 103), (42, 102), (45, 105)] {
        let (rows, metrics) = lake.measure(&format!("SELECT k FROM t WHERE _row_id = {id}")).await;
        assert_eq!(
            (rows.concat(), metrics.of("WeirScanExec", "row_groups_read")),
            (k.to_string(), 1)
        );
    }
}
