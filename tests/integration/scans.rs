//! What scans skip, and that they skip nothing else.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Lake, layout};

/// A table of one file, whose `id` counts from zero and whose `note` is long.
async fn one_file(lake: Lake, rows: i64, group_rows: usize, page_rows: usize) -> Lake {
    lake.run("CREATE TABLE t (id BIGINT, note STRING) LOCATION '$DIR/t'").await;
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
    let notes: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..rows).map(|id| format!("{id:060}"))));
    lake.commit(
        1,
        &[lake.foreign_file(
            "a.parquet",
            vec![("id", ids), ("note", notes)],
            layout(group_rows, page_rows),
        )],
    );
    lake
}

/// Ten files, each a partition `p` of ten ids.
async fn ten_files() -> Lake {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS
         SELECT value AS id, value / 10 AS p, 'n' || (100 + value) AS name, {x: value} AS s,
                DATE '2024-01-01' + value::INT AS day
         FROM range(100)",
    )
    .await;
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_rows_stay_deleted_when_a_file_is_split_among_threads() {
    for threads in [1, 2, 3, 8] {
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(threads));
        let lake = one_file(Lake::over(context), 30, 10, 10).await;
        assert_eq!(lake.run("DELETE FROM t WHERE id IN (1, 25)").await, ["2"]);
        let expected: Vec<_> = (20..30).filter(|id| *id != 25).map(|id| id.to_string()).collect();
        for limit in ["", "LIMIT 9", "LIMIT 100"] {
            let (rows, metrics) =
                lake.measure(&format!("SELECT id FROM t WHERE id >= 20 {limit}")).await;
            assert_eq!(rows, expected);
            assert_eq!(metrics.of("WeirScanExec", "row_groups_skipped"), 2);
        }
        assert_eq!(lake.run("SELECT count(*) FROM (SELECT id FROM t LIMIT 28)").await, ["28"]);
        assert_eq!(lake.rows().await.len(), 28);
    }
}

#[tokio::test]
async fn positions_survive_skipped_pages_and_late_reading() {
    let lake = one_file(Lake::new(), 100_000, 40_000, 700).await;
    let mut live: Vec<i64> = (0..100_000).collect();
    type Test = fn(&i64) -> bool;
    let steps: [(&str, Test); 4] = [
        ("id BETWEEN 39000 AND 42000", |id| (39_000..=42_000).contains(id)),
        ("id % 7 = 0", |id| id % 7 == 0),
        ("id > 70000 AND id % 1000 < 3", |id| *id > 70_000 && id % 1000 < 3),
        ("id IN (SELECT value * 9973 FROM range(11))", |id| id % 9973 == 0),
    ];
    for (filter, test) in steps {
        let chosen: Vec<i64> = live.extract_if(.., |id| test(id)).collect();
        let sum = [chosen.iter().sum::<i64>().to_string()];
        assert_eq!(lake.run(&format!("SELECT sum(note::BIGINT) FROM t WHERE {filter}")).await, sum);
        assert_eq!(
            lake.run(&format!("DELETE FROM t WHERE {filter}")).await,
            [chosen.len().to_string()]
        );
        let rest = [live.iter().sum::<i64>().to_string()];
        assert_eq!(lake.run("SELECT sum(id) FROM t WHERE note::BIGINT = id").await, rest);
    }
}

#[tokio::test]
async fn pages_that_cannot_match_are_not_decoded() {
    let lake = one_file(Lake::new(), 50_000, 50_000, 1000).await;
    // The division fails on row 10, which is in the same row group and another page.
    assert_eq!(
        lake.run("SELECT id FROM t WHERE 100000 / (id - 10) > 0 AND id = 45000").await,
        ["45000"]
    );
}

#[tokio::test]
async fn no_expression_is_evaluated_on_a_deleted_row() {
    let lake = one_file(Lake::new(), 3, 9, 9).await;
    lake.run("DELETE FROM t WHERE id = 0").await;
    assert_eq!(lake.run("SELECT id FROM t WHERE 2 / id = 1").await, ["2"]);
    assert_eq!(lake.run("UPDATE t SET id = 4 / id WHERE 2 / id > 0").await, ["2"]);
}

#[tokio::test]
async fn files_are_pruned_by_partition_values_and_statistics() {
    let lake = ten_files().await;
    for (filter, rows, files) in [
        ("p = 3", 10, 1),
        ("p % 2 = 0", 50, 5),
        ("id >= 85", 15, 2),
        (
            "id IN (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 99)",
            22,
            4,
        ),
        ("p = 0 OR id = 55", 11, 2),
        ("name = 'n142'", 1, 1),
        ("name LIKE 'n19%'", 10, 1),
        ("s.x < 5", 5, 1),
        ("day = DATE '2024-02-01'", 1, 1),
        ("id IS NULL", 0, 0),
    ] {
        let (found, metrics) = lake.measure(&format!("SELECT name FROM t WHERE {filter}")).await;
        let (seen, pruned) = (
            metrics.of("WeirReplayExec", "files_seen"),
            metrics.of("WeirReplayExec", "files_pruned"),
        );
        assert_eq!(
            (found.len(), metrics.of("WeirScanExec", "files_read")),
            (rows, files),
            "{filter}"
        );
        assert_eq!((seen, pruned), (10, 10 - files), "{filter}");
    }
}

#[tokio::test]
async fn the_source_prunes_the_target_unless_unmatched_rows_are_wanted() {
    let source = "(VALUES (5, 'n105'), (95, 'n195')) s(id, name)";
    for (statement, files) in [
        (format!("MERGE INTO t USING {source} ON t.id = s.id WHEN MATCHED THEN DELETE"), 2),
        (format!("MERGE INTO t USING {source} ON t.name = s.name WHEN MATCHED THEN DELETE"), 2),
        (format!("MERGE INTO t USING {source} ON t.p = s.id WHEN MATCHED THEN DELETE"), 1),
        (format!("DELETE FROM t WHERE id IN (SELECT id::INT FROM {source})"), 2),
        (format!("DELETE FROM t WHERE EXISTS (SELECT 1 FROM {source} WHERE s.id = t.id)"), 2),
        (format!("DELETE FROM t WHERE id NOT IN (SELECT id FROM {source})"), 10),
        (
            format!(
                "MERGE INTO t USING {source} ON t.id = s.id WHEN NOT MATCHED BY SOURCE THEN DELETE"
            ),
            10,
        ),
        ("DELETE FROM t WHERE p > 4".to_owned(), 0),
    ] {
        let (_, metrics) = ten_files().await.measure(&statement).await;
        assert_eq!(metrics.of("WeirScanExec", "files_read"), files, "{statement}");
    }
}

#[tokio::test]
async fn counts_come_from_the_log() {
    let lake = ten_files().await;
    lake.run("DELETE FROM t WHERE id IN (3, 33)").await;
    for (query, expected) in [
        ("SELECT count(*) FROM t", &["98"][..]),
        ("SELECT p, count(*) FROM t WHERE p IN (3, 4) GROUP BY p", &["3 9", "4 10"]),
    ] {
        let (rows, metrics) = lake.measure(query).await;
        assert_eq!(rows, expected);
        assert_eq!(metrics.of("WeirScanExec", "files_read"), 0);
    }
}

#[tokio::test]
async fn a_limit_stops_the_replay() {
    let lake = one_file(Lake::new(), 5, 9, 9).await;
    let add = lake.actions(1, "add").remove(0);
    for version in 2..300 {
        let mut add = add.clone();
        add["path"] = format!("{version}.parquet").into();
        std::fs::copy(lake.path("t/a.parquet"), lake.path(&format!("t/{version}.parquet")))
            .unwrap();
        lake.commit(version, &[serde_json::json!({ "add": add })]);
    }
    let (rows, metrics) = lake.measure("SELECT * FROM t LIMIT 2").await;
    assert_eq!(rows.len(), 2);
    assert!(metrics.of("WeirReplayExec", "files_seen") < 100);
    assert!(metrics.of("WeirScanExec", "files_read") <= 3);
}

#[tokio::test]
async fn explain_analyze_shows_files_and_spills() {
    let text = ten_files()
        .await
        .run("EXPLAIN ANALYZE UPDATE t SET name = '' WHERE id < 15")
        .await
        .concat();
    for part in [
        "WeirCommitExec",
        "WeirApplyExec",
        "files_seen=10",
        "files_pruned=8",
        "files_read=2",
        "spilled_bytes=",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[tokio::test]
async fn a_plan_can_be_executed_again_and_keeps_its_snapshot() {
    let lake = ten_files().await;
    let plan = lake.plan("SELECT id FROM t").await;
    lake.run("DELETE FROM t WHERE id > 0").await;
    for _ in 0..2 {
        assert_eq!(lake.execute(&plan).await.unwrap().len(), 100);
    }
    let recursive = "WITH RECURSIVE r AS (SELECT 0 AS n UNION ALL SELECT n + 1 FROM r, t WHERE n < 3) SELECT * FROM r";
    assert_eq!(lake.run(recursive).await, ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn a_required_field_of_a_null_struct_is_null() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (s STRUCT<a BIGINT>) LOCATION '$DIR/t'").await;
    let fields = vec![Field::new("a", DataType::Int64, false)];
    let values = vec![Arc::new(Int64Array::from(vec![5, 0])) as ArrayRef];
    let structs = StructArray::new(fields.into(), values, Some(vec![true, false].into()));
    lake.commit(1, &[lake.foreign_file("a.parquet", vec![("s", Arc::new(structs))], layout(9, 9))]);
    assert_eq!(lake.run("SELECT s.a FROM t").await, ["5", "NULL"]);
    assert_eq!(lake.run("DELETE FROM t WHERE s.a + 1 = 1").await, ["0"]);
}

#[tokio::test]
async fn zstandard_pages_of_either_version() {
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let lake = Lake::new();
        lake.run("CREATE TABLE t (id BIGINT, x BIGINT) LOCATION '$DIR/t'").await;
        // The first pages of `x` hold no value.
        let x: Int64Array = (0..3000).map(|id| (id >= 1000).then_some(id % 7)).collect();
        let columns = vec![
            ("id", Arc::new(Int64Array::from_iter_values(0..3000)) as _),
            ("x", Arc::new(x) as _),
        ];
        let properties = layout(3000, 250)
            .into_builder()
            .set_writer_version(version)
            .set_compression(Compression::ZSTD(Default::default()));
        lake.commit(1, &[lake.foreign_file("a.parquet", columns, properties.build())]);
        assert_eq!(lake.rows().await.len(), 3000);
        assert_eq!(lake.run("SELECT x FROM t WHERE id = 2900").await, ["2"]);
    }
}
