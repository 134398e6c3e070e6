//! Sorting, Z-ordering and clustering.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use serde_json::json;

use crate::compaction::assert_only_rearranged;
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, read_parquet};

/// `x` is uniform, and `y` is skewed text with a long start that is the same throughout.
fn points(range: &str) -> String {
    format!(
        "SELECT value * 7919 % 10007 AS x, concat('https://example.com/items/', lpad((value * value % 9973 * (value % 7))::STRING, 6, '0')) AS y,
         md5(value::STRING) AS text FROM range({range})"
    )
}

async fn files_read(lake: &Lake, condition: &str) -> u64 {
    let (_, metrics) = lake.measure(&format!("SELECT max(text) FROM t WHERE {condition}")).await;
    metrics.of("WeirScanExec", "files_read") as u64
}

#[tokio::test(flavor = "multi_thread")]
async fn a_narrow_range_of_either_column_reads_few_files() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' AS {}", points("60000"))).await;
    let (before, zorder) = (
        lake.rows().await,
        "SELECT files_out FROM lake_compact('t', zorder_by => 'x, y', target_size => '12kb')",
    );
    let (files, metrics) = lake.measure(zorder).await;
    let files: u64 = files[0].parse().unwrap();
    assert!(files > 64 && metrics.of("WeirMaintainExec", "spilled_bytes") > 0, "{files}");
    for at in [10, 2500, 5003, 9000] {
        let y = format!("y = 'https://example.com/items/{:06}'", 3 * at);
        for condition in [format!("x BETWEEN {at} AND {at} + 10"), y] {
            assert!(files_read(&lake, &condition).await <= files / 4, "{condition}");
        }
    }
    assert_eq!(lake.number(zorder).await, 0);
    assert_only_rearranged(&lake, 0).await;
    assert_eq!(lake.rows().await, before);
}

#[tokio::test]
async fn rows_are_sorted_by_fields_and_directions() {
    for budget in [AMPLE_MEMORY, NO_MEMORY] {
        let lake = Lake::with_budget(budget);
        lake.run(
            "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.columnMapping.mode' = 'name') AS SELECT value AS id,
             CASE WHEN value <> 4 THEN {k: value % 3} END AS \"s t\" FROM range(8); DELETE FROM t WHERE id = 0",
        )
        .await;
        lake.run(r#"SELECT * FROM lake_compact('t', sort_by => '"s t".K, ID desc')"#).await;
        let path = lake.actions(2, "add")[0]["path"].as_str().unwrap().to_owned();
        let rows = read_parquet(&lake.path("t").join(path));
        assert_eq!(rows[0].column(0).as_primitive::<Int64Type>().values(), &[6, 3, 7, 1, 5, 2, 4]);
        // The order is the same under a new name, and another is not.
        lake.run("ALTER TABLE t RENAME COLUMN id TO n").await;
        let sort = async |by| {
            lake.number(&format!("SELECT files_in FROM lake_compact('t', sort_by => '{by}')")).await
        };
        assert_eq!([sort(r#""s t".k, n DESC"#).await, sort("n").await, sort("n").await], [0, 1, 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clustered_table_stays_clustered_as_it_grows() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (x BIGINT, y STRING, text STRING) CLUSTER BY (x) LOCATION '$DIR/t'
         TBLPROPERTIES ('delta.targetFileSize' = '30kb')",
    )
    .await;
    let mut rewritten = 0;
    for load in 0..16 {
        lake.run(&format!(
            "INSERT INTO t {}",
            points(&format!("{}, {}", 2000 * load, 2000 * load + 2000))
        ))
        .await;
        rewritten += lake.number("SELECT bytes_in FROM lake_compact('t')").await;
        assert_eq!(lake.run("SELECT advice FROM lake_health('t')").await, ["NULL"]);
    }
    assert_eq!(lake.actions(2, "add")[0]["clusteringProvider"], json!("weir"));
    // Sixteen separate sorts would each have a file with the value.
    assert!(files_read(&lake, "x = 5000").await <= 6);
    assert!(rewritten < 5 * lake.number("SELECT size_bytes FROM lake_health('t')").await);

    // Dropping deleted rows keeps the order, and what says so.
    lake.run("DELETE FROM t WHERE x % 9 = 0; REORG TABLE t APPLY (PURGE)").await;
    let adds = lake.actions(lake.version().await, "add");
    assert!(adds.iter().all(|add| add["clusteringProvider"] == "weir" && add["tags"]["lake.order"].is_string()));
    assert!(files_read(&lake, "x = 5000").await <= 6);
}

#[tokio::test]
async fn a_partition_too_large_for_one_sort_takes_several() {
    let lake =
        crate::compaction::table(Lake::new(), "", (0..9).map(|n| 1000 * n..1000 * n + 1000)).await;
    lake.run("SET lake.max_sort_bytes = 50000").await;
    let sort = "SELECT files_in, files_out FROM lake_compact('t', sort_by => 'text')";
    assert_eq!(lake.run(sort).await, ["9 3"]);
    assert_eq!(lake.version().await, 12);
    assert_eq!(lake.run(sort).await, ["0 0"]);
}
