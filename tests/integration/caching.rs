//! Typed statistics, in checkpoints and in the cache, choose the files that JSON would.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::support::{Lake, NO_MEMORY, open_parquet};

const FILTERS: [&str; 10] = [
    "true",
    "id = 412",
    "id > 700 AND p = 1",
    "text = 'row 215'",
    "s['n'] < 100",
    "day > DATE '1971-01-01'",
    "price = 3.25",
    "maybe IS NULL",
    "flag",
    "x > 300 OR p = 0",
];

fn rows(first: u64) -> String {
    format!(
        "SELECT value AS id, value / 100 % 2 AS p, 'row ' || value AS text, {{n: value}} AS s, value::INT::DATE AS day,
           (value / 100.0)::DECIMAL(9, 2) AS price, nullif(value / 100, 2) AS maybe, value > 500 AS flag,
           value / 2.0::DOUBLE AS x FROM range({first}, {})",
        first + 100
    )
}

async fn files_read(lake: &Lake, filter: &str) -> (Vec<String>, usize, usize) {
    let (rows, metrics) = lake.measure(&format!("SELECT id FROM t WHERE {filter}")).await;
    (rows, metrics.of("WeirScanExec", "files_read"), metrics.of("WeirReplayExec", "files_cached"))
}

#[tokio::test]
async fn the_cache_follows_every_kind_of_commit() {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS {}", rows(0))).await;
    let (writer, uncached) = (lake.reopened().await, lake.reopened().await);
    uncached.run("SET lake.cache_percent = 0").await;
    let mut random = fastrand::Rng::with_seed(8);
    for step in 1..24 {
        let id = random.u64(0..100 * step);
        let statement = match step % 12 {
            4 | 9 => format!("DELETE FROM t WHERE id BETWEEN {id} AND {id} + 130"),
            5 => format!("UPDATE t SET text = 'row 215' WHERE id = {id}"),
            6 => "SELECT * FROM lake_checkpoint('t')".to_owned(),
            10 => format!("RESTORE TABLE t TO VERSION AS OF {}", random.u64(1..step - 3)),
            11 => "OPTIMIZE t WHERE p = 0".to_owned(),
            _ => format!("INSERT INTO t {}", rows(100 * step)),
        };
        writer.run(&statement).await;
        let files = writer.number("SELECT count(*) FROM lake_files('t')").await as usize;
        for filter in FILTERS {
            let (rows, read, cached) = files_read(&lake, filter).await;
            assert_eq!(
                files_read(&uncached, filter).await,
                (rows, read, 0),
                "{statement}: {filter}"
            );
            assert_eq!(cached, files, "{statement}: {filter}");
        }
        assert_eq!(lake.number("SELECT count(*) FROM t").await, lake.rows().await.len() as u64);
    }
}

#[tokio::test]
async fn a_new_tables_checkpoints_are_typed_and_a_second_query_does_not_read_them() {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS {}", rows(0))).await;
    for first in (100..900).step_by(100) {
        lake.run(&format!("INSERT INTO t {}", rows(first))).await;
    }
    let mut expected = vec![];
    for filter in FILTERS {
        expected.push(files_read(&lake, filter).await);
    }
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
    let path = lake.path("t/_delta_log/00000000000000000008.checkpoint.parquet");
    let file = open_parquet(&path);
    let schema = file.parquet_schema();
    assert!(
        schema
            .columns()
            .iter()
            .any(|leaf| leaf.path().string() == "add.stats_parsed.minValues.s.n")
    );
    assert_eq!(lake.rows().await.len(), 900);

    let (cached, uncached) = (lake.reopened().await, lake.reopened().await);
    uncached.run("SET lake.cache_percent = 0").await;
    for (filter, (rows, read, _)) in FILTERS.iter().zip(&expected) {
        assert_eq!(files_read(&uncached, filter).await, (rows.clone(), *read, 0), "{filter}");
        assert_eq!(files_read(&cached, filter).await, (rows.clone(), *read, 9), "{filter}");
    }
    std::fs::write(path, "no longer Parquet").unwrap();
    for (filter, expected) in FILTERS.iter().zip(expected) {
        assert_eq!(files_read(&cached, filter).await, expected, "{filter}");
    }
}

#[tokio::test]
async fn a_typed_checkpoint_prunes_without_its_json() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS id; INSERT INTO t VALUES (2); SELECT * FROM lake_checkpoint('t')").await;
    let path = lake.path("t/_delta_log/00000000000000000001.checkpoint.parquet");
    let (footer, mut bytes) =
        (Arc::clone(open_parquet(&path).metadata()), std::fs::read(&path).unwrap());
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    for (start, length) in
        chunks.filter(|c| c.column_path().string() == "add.stats").map(|c| c.byte_range())
    {
        bytes[start as usize..][..length as usize].fill(0xff);
    }
    std::fs::write(path, bytes).unwrap();
    for percent in [0, 75] {
        let lake = lake.reopened().await;
        lake.run(&format!("SET lake.cache_percent = {percent}")).await;
        let (rows, read, _) = files_read(&lake, "id = 2").await;
        assert_eq!((rows, read), (vec!["2".to_owned()], 1));
        assert_eq!(lake.number("SELECT count(*) FROM t").await, 2);
    }
}

/// A table of one real file with the id 0, and `files` absent ones with ten rows each.
async fn many_files(lake: &Lake, files: u64) {
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 0 AS id, 'a' AS a, 'a' AS b, 'a' AS c")
        .await;
    let add = |file: u64| {
        let text = format!("{file:032}");
        let bounds = json!({"id": file, "a": text, "b": text, "c": text});
        let stats = json!({"numRecords": 10, "minValues": bounds, "maxValues": bounds}).to_string();
        json!({"add": {"path": format!("{file}.parquet"), "partitionValues": {}, "size": 100, "modificationTime": 1, "dataChange": true, "stats": stats}})
    };
    lake.commit(1, &Vec::from_iter((1..=files).map(add)));
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_is_charged_and_gives_way_to_any_session_on_its_pool() {
    let limit = 16 << 20;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc().unwrap();
    let session = || {
        Lake::over(SessionContext::new_with_config_rt(
            SessionConfig::new().with_target_partitions(2),
            Arc::clone(&runtime),
        ))
    };
    let (lake, other, pool) = (session(), session(), &runtime.memory_pool);
    many_files(&lake, 30_000).await;
    let fill = async || {
        assert_eq!(files_read(&lake, "id = 0").await, (vec!["0".to_owned()], 1, 30_001));
        assert!(pool.reserved() > limit / 3);
    };

    fill().await;
    let mut running =
        lake.context.sql("SELECT 1 FROM t").await.unwrap().execute_stream().await.unwrap();
    let first = running.next().await.unwrap().unwrap().num_rows();
    other.run("SET lake.bound_all_queries = true").await;
    let (_, metrics) = other
        .measure("SELECT count(*) FROM range(120000) a JOIN range(120000) b ON a.value = b.value")
        .await;
    assert_eq!(metrics.of("WeirJoinExec", "spilled_bytes"), 0);
    assert!(pool.reserved() <= limit / 4);
    let rest: Vec<_> = running.map_ok(|rows| rows.num_rows()).try_collect().await.unwrap();
    assert_eq!(first + rest.iter().sum::<usize>(), 300_001);

    fill().await;
    lake.run("SELECT count(*), max(a) FROM t WHERE id = 0").await;
    assert!(pool.reserved() > limit / 3);
    other.run("SET lake.bound_all_queries = false; SELECT median(value) FROM range(9)").await;
    assert!(pool.reserved() <= limit / 32);
    fill().await;
    lake.run("DROP TABLE t").await;
    assert_eq!(pool.reserved(), 0);
}

#[tokio::test]
async fn the_optimizer_is_given_rows_and_bounds_that_it_may_not_answer_from() {
    let estimates = async |lake: &Lake, query: &str| {
        let plan = lake.plan(query).await;
        StatisticsContext::new().compute(&*plan, &StatisticsArgs::new()).unwrap()
    };
    let lake = Lake::new();
    many_files(&lake, 3000).await;
    let all = estimates(&lake, "SELECT id FROM t").await;
    assert_eq!(all.num_rows, Precision::Inexact(30_001));
    assert_eq!(all.column_statistics[0].max_value, Precision::Inexact(ScalarValue::from(3000i64)));
    assert_eq!(
        estimates(&lake, "SELECT a FROM t WHERE id > 2900").await.num_rows,
        Precision::Inexact(1000)
    );

    // The smaller side is the one that is held, and comes last.
    lake.run("CREATE TABLE s LOCATION '$DIR/s' AS SELECT 0 AS id").await;
    for join in ["t JOIN s", "s JOIN t", "s LEFT SEMI JOIN t", "s LEFT ANTI JOIN t"] {
        let query = format!("SELECT s.id FROM {join} ON s.id = t.id");
        let plan = displayable(&*lake.plan(&query).await).indent(false).to_string();
        assert!(plan.find("/t, version") < plan.find("/s, version"), "{plan}");
        assert_eq!(lake.run(&query).await.len(), usize::from(!join.contains("ANTI")));
    }

    for budget in [NO_MEMORY, 256 << 10] {
        let small = Lake::with_budget(budget);
        small.run(&lake.expand("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/t'")).await;
        assert_eq!(files_read(&small, "id = 0").await, (vec!["0".to_owned()], 1, 0));
        let rows = estimates(&small, "SELECT id FROM t").await.num_rows;
        assert!(
            budget == NO_MEMORY || matches!(rows, Precision::Inexact(25_000..35_000)),
            "{rows}"
        );
    }
}
