//! Each operator spills when it must, only then, and gives the same rows either way.

use std::sync::Arc;

use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, cells};

#[tokio::test(flavor = "multi_thread")]
async fn every_operator_spills_under_a_tiny_budget_and_none_under_an_ample_one() {
    let steps: [(&str, &[&str]); 5] = [
        (
            "INSERT INTO t SELECT value, value % 9 FROM range(900)",
            &["WeirWriteExec", "WeirCommitExec"],
        ),
        (
            "MERGE INTO t USING (SELECT value * 2 AS id, 0 AS p FROM range(600)) s ON t.id = s.id
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
            &["WeirReplayExec", "WeirSpoolExec", "WeirJoinExec", "WeirApplyExec", "WeirCommitExec"],
        ),
        ("DELETE FROM t WHERE id NOT IN (SELECT value FROM range(5, 1000))", &["WeirJoinExec"]),
        ("SELECT files_out FROM lake_compact('t')", &["WeirMaintainExec"]),
        ("SELECT version FROM lake_checkpoint('t')", &["WeirReplayExec"]),
    ];
    let lakes = [Lake::with_budget(AMPLE_MEMORY), Lake::with_budget(NO_MEMORY)];
    for lake in &lakes {
        lake.run("CREATE TABLE t (id BIGINT, p BIGINT) PARTITIONED BY (p) LOCATION '$DIR/t'").await;
    }
    for (statement, operators) in steps {
        let (ample, tiny) = (lakes[0].measure(statement).await, lakes[1].measure(statement).await);
        assert_eq!(ample.0, tiny.0, "{statement}");
        for operator in operators {
            assert_eq!(ample.1.of(operator, "spilled_bytes"), 0, "{operator}");
            assert!(tiny.1.of(operator, "spilled_bytes") > 0, "{operator} in {statement}");
        }
    }
    assert_eq!(lakes[0].rows().await, lakes[1].rows().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_splitting_cannot_shrink_runs_in_passes() {
    let source = "(SELECT value % 2 AS k, value AS v FROM range(60000)) s";
    for (statement, count, expected) in [
        (
            format!(
                "MERGE INTO t USING {source} ON t.k = s.k AND t.v = s.v + 0 * t.k WHEN MATCHED THEN DELETE WHEN NOT MATCHED BY SOURCE THEN UPDATE SET v = -1"
            ),
            "4",
            &["1 -1", "5 -1"][..],
        ),
        (
            format!(
                "MERGE INTO t USING {source} ON t.v >= s.v AND t.v <= s.v WHEN NOT MATCHED AND s.v IN (0, 1, 59998) THEN INSERT VALUES (9, s.v)"
            ),
            "2",
            &["0 0", "1 2", "1 59999", "5 7", "9 1", "9 59998"],
        ),
        (
            format!("DELETE FROM t WHERE v > ALL (SELECT v FROM {source} WHERE s.k = t.k)"),
            "1",
            &["0 0", "1 2", "1 59999"],
        ),
    ] {
        let lake = Lake::with_budget(NO_MEMORY);
        lake.run("CREATE TABLE t (k BIGINT, v BIGINT) LOCATION '$DIR/t' AS VALUES (0, 0), (1, 59999), (1, 2), (5, 7)").await;
        assert_eq!(lake.run(&statement).await, [count], "{statement}");
        assert_eq!(lake.rows().await, expected, "{statement}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_part_that_is_still_too_large_is_split_again() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value * 1000 AS id FROM range(300)").await;
    let (count, metrics) =
        lake.measure("DELETE FROM t WHERE id IN (SELECT value FROM range(200000))").await;
    assert_eq!(count, ["200"]);
    assert!(metrics.of("WeirJoinExec", "spilled_rows") >= 2 * 200_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hosts_own_pool_is_used_and_left_empty() {
    let limit = 4 << 20;
    let pools: [Arc<dyn MemoryPool>; 2] =
        [Arc::new(GreedyMemoryPool::new(limit)), Arc::new(FairSpillPool::new(limit))];
    for pool in pools {
        let runtime =
            RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool)).build_arc().unwrap();
        let lake = Lake::over(SessionContext::new_with_config_rt(
            SessionConfig::new(),
            Arc::clone(&runtime),
        ));
        lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS id, md5(value::STRING) AS text FROM range(100000)").await;
        let merge = "MERGE INTO t USING t AS s ON t.id = s.id WHEN MATCHED THEN UPDATE SET *";
        let (count, metrics) = lake.measure(merge).await;
        assert_eq!(count, ["100000"]);
        assert!(metrics.of("WeirJoinExec", "spilled_bytes") > 0);

        let mut abandoned =
            lake.context.sql("SELECT * FROM t").await.unwrap().execute_stream().await.unwrap();
        abandoned.next().await.unwrap().unwrap();
        assert!(pool.reserved() > 0);
        drop((abandoned, metrics));
        lake.run("DROP TABLE t").await;
        // Cancelled tasks let go when their threads next look at them.
        for _ in 0..1000 {
            if pool.reserved() > 0 {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        }
        assert_eq!((pool.reserved(), runtime.disk_manager.used_disk_space()), (0, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sources_dictionary_is_not_spilled_with_every_block() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT md5('7') AS k").await;
    let source =
        "SELECT arrow_cast(md5(value::STRING), 'Dictionary(Int32, Utf8)') AS k FROM range(8000)";
    for (statement, count) in [
        (
            format!("MERGE INTO t USING ({source}) s ON t.k = s.k WHEN MATCHED THEN UPDATE SET *"),
            "1",
        ),
        (format!("DELETE FROM t WHERE k IN ({source})"), "1"),
    ] {
        let (rows, metrics) = lake.measure(&statement).await;
        assert_eq!(rows, [count]);
        assert!(metrics.of("WeirJoinExec", "spilled_bytes") < 8000 * 200);
    }
}

/// A session whose pool refuses anything past 2 MiB, as would fail DataFusion's own sort.
fn small_pool() -> Lake {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(2 << 20, 1.0).build_arc().unwrap();
    Lake::over(SessionContext::new_with_config_rt(
        SessionConfig::new().with_target_partitions(3),
        runtime,
    ))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_by_larger_than_the_limit_finishes() {
    let lake = small_pool();
    let rows = "SELECT value AS id, nullif(md5(value::STRING), md5('7')) AS text FROM range(60000)";
    lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' AS {rows} ORDER BY text")).await;
    let order = "ORDER BY id % 3 DESC, text NULLS LAST";
    let sorted = lake.batches(&format!("SELECT * FROM t {order}")).await.unwrap();
    assert_eq!(
        cells(&sorted),
        cells(&Lake::new().batches(&format!("{rows} {order}")).await.unwrap())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_parquet_source_is_read_by_pages_to_the_same_rows() {
    let (roomy, small) = (Lake::new(), small_pool());
    let folder = roomy.expand("$DIR/source/");
    roomy
        .run(&format!(
            "COPY (SELECT value AS id, md5(value::STRING) AS text, {{x: [value]}} AS s, value % 2 AS p FROM range(30000))
             TO '{folder}' STORED AS PARQUET PARTITIONED BY (p) OPTIONS ('format.max_row_group_size' '4000')"
        ))
        .await;
    for (lake, files_paged) in [(&roomy, 0..1), (&small, 2..9)] {
        lake.run(&format!(
            "SET datafusion.optimizer.repartition_file_min_size = 1000;
             CREATE EXTERNAL TABLE source (id INT, absent STRING, text STRING, s STRUCT<x BIGINT[]>, p INT)
               STORED AS PARQUET PARTITIONED BY (p) LOCATION '{folder}';
             CREATE TABLE t (id BIGINT, absent STRING, text STRING, x BIGINT, p INT) LOCATION '$DIR/t'"
        ))
        .await;
        let insert =
            "INSERT INTO t SELECT id + 1, absent, text, s['x'][1], p FROM source WHERE id >= 10";
        let (count, metrics) = lake.measure(insert).await;
        assert_eq!(count, ["29990"]);
        assert!(files_paged.contains(&metrics.of("WeirPagedScanExec", "files_read")));
    }
    assert_eq!(roomy.rows().await, small.rows().await);
}
