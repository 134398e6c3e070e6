//! A plan holds no state of an execution. Its partitions give the same rows alone, in any order,
//! again and at once.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_weir::ErrorKind;
use futures::future::{join, try_join_all};
use futures::{FutureExt, StreamExt};

use crate::support::servers::Server;
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, conflict_of, read_parquet, sorted_rows};

type Plan = Arc<dyn ExecutionPlan>;

/// One for each kind of plan that only reads.
const QUERIES: [&str; 27] = [
    "SELECT * FROM t",
    "SELECT p FROM t",
    "SELECT k, repeat(s, 3) FROM t WHERE v % 3 = 0 AND random() < 2",
    "SELECT v, count(*), min(s) FROM t GROUP BY v",
    "SELECT count(*), sum(k) FROM t",
    "SELECT t.k, u.k FROM t JOIN u ON t.k = u.k",
    "SELECT t.k, u.k FROM t FULL JOIN u ON t.k = u.k",
    "SELECT k FROM u WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.k = u.k)",
    "SELECT k, row_number() OVER (PARTITION BY v ORDER BY k) FROM t",
    "SELECT v, array_agg(k ORDER BY k) FROM t GROUP BY v",
    "SELECT k FROM t ORDER BY s, k",
    "SELECT k FROM t WHERE k > (SELECT avg(k) FROM u)",
    // Each execution of these inputs gives other rows.
    "SELECT count(*) FROM (SELECT k, row_number() OVER (PARTITION BY k ORDER BY v) AS n
     FROM (SELECT * FROM t LIMIT 200)) WHERE n = 1",
    "SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY k ORDER BY v) AS n
     FROM (SELECT * FROM t ORDER BY random() LIMIT 200)) WHERE n = 1",
    "SELECT k FROM t UNION ALL SELECT k FROM u",
    "WITH c AS (SELECT v, sum(k) AS k FROM t GROUP BY v) SELECT * FROM c x JOIN c y ON x.v = y.v + 1",
    "SELECT k, unnest([v, p]) FROM t",
    "SELECT t.k FROM t JOIN range(50) r ON t.k = r.value + 1",
    "SELECT f.k FROM files f JOIN u ON f.k = u.k",
    "SELECT v, median(k), count(DISTINCT s), count(*) FROM t GROUP BY v",
    "SELECT k, sum(k) OVER (PARTITION BY v) FROM t",
    "SELECT k FROM t WHERE v NOT IN (SELECT k FROM u WHERE u.k < t.k)",
    "WITH RECURSIVE r AS (SELECT k FROM u UNION SELECT k / 2 FROM r) SELECT k FROM r",
    "SELECT k, s FROM '$DIR/t.csv'",
    "SELECT k + 1 FROM read_parquet('$DIR/files')",
    "SELECT k, _change_type FROM lake_changes('t', from_version => 1)",
    "SELECT count(*) FROM lake_files('t')",
];

async fn tables(budget: usize) -> Lake {
    tables_with(budget, false).await
}

async fn tables_with(budget: usize, has_feed: bool) -> Lake {
    let lake = Lake::with_budget(budget);
    let rows = |from| {
        format!(
            "SELECT value AS k, value % 7 AS v, value % 4 AS p, 's' || (value % 11) AS s
             FROM range({from}, {from} + 300)"
        )
    };
    lake.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS {};
         ALTER TABLE t SET TBLPROPERTIES ('delta.enableChangeDataFeed' = '{has_feed}'); INSERT INTO t {};
         DELETE FROM t WHERE k % 10 = 3;
         CREATE TABLE u LOCATION '$DIR/u' AS SELECT value * 17 AS k FROM range(50);
         COPY t TO '$DIR/t.csv'; COPY t TO '$DIR/files/' STORED AS PARQUET PARTITIONED BY (s);
         CREATE EXTERNAL TABLE files STORED AS PARQUET LOCATION '$DIR/files/'",
        rows(0),
        rows(300)
    ))
    .await;
    lake
}

fn nodes(plan: &Plan) -> Vec<Plan> {
    [Arc::clone(plan)].into_iter().chain(plan.children().into_iter().flat_map(nodes)).collect()
}

/// Whether a plan has an operator of DataFusion's whose state a new execution must reset.
fn needs_reset(plan: &Plan) -> bool {
    match plan.name() {
        // Its subqueries run once, and every later execution has their results.
        "ScalarSubqueryExec" => needs_reset(plan.children()[0]),
        name if name.starts_with("Weir")
            || ["CooperativeExec", "ProjectionExec"].contains(&name) =>
        {
            plan.children().into_iter().any(needs_reset)
        }
        _ => true,
    }
}

/// Runs each partition in a random order, some after a start that is given up.
async fn rows_by_partition(plan: &Plan, lake: &Lake, seed: u64) -> Vec<String> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut order = Vec::from_iter(0..plan.output_partitioning().partition_count());
    random.shuffle(&mut order);
    let start = |partition| {
        let plan = Arc::clone(plan);
        let plan = if needs_reset(&plan) { reset_plan_states(plan).unwrap() } else { plan };
        plan.execute(partition, lake.context.task_ctx()).unwrap()
    };
    let mut given_up = start(random.usize(..order.len()));
    match random.u8(..3) {
        0 => drop(given_up.next().await),
        1 => drop(given_up.next().now_or_never()),
        _ => {}
    }
    drop(given_up);
    let mut batches = vec![];
    for some in order.chunks(random.usize(1..=order.len())) {
        batches.extend(try_join_all(some.iter().map(|&at| collect(start(at)))).await.unwrap());
    }
    sorted_rows(&batches.concat())
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_give_the_same_rows_alone_out_of_order_twice_and_at_once() {
    for (budget, share_work) in [(AMPLE_MEMORY, true), (NO_MEMORY, true), (AMPLE_MEMORY, false)] {
        let lake = tables_with(budget, true).await;
        for (seed, query) in (0..).step_by(2).zip(QUERIES) {
            lake.run("SET lake.share_work = true").await;
            let expected = lake.run(query).await;
            lake.run(&format!("SET lake.share_work = {share_work}")).await;
            let mut plan = lake.plan(query).await;
            loop {
                let (one, other) = join(
                    rows_by_partition(&plan, &lake, seed),
                    rows_by_partition(&plan, &lake, seed + 1),
                )
                .await;
                assert!(one == expected && other == expected, "{query}, from {}", plan.name());
                // A host may take the partitions from under the root.
                if plan.name() != "WeirGatherExec" {
                    break;
                }
                plan = Arc::clone(plan.children()[0]);
            }
        }
    }
}

#[tokio::test]
async fn a_partition_that_is_dropped_and_executed_again_doubles_no_rows() {
    let lake = tables(AMPLE_MEMORY).await;
    let plan = lake.plan("SELECT * FROM t").await;
    let scan = nodes(&plan).into_iter().find(|node| node.name() == "WeirScanExec").unwrap();
    let task = lake.context.task_ctx();
    drop(scan.execute(0, Arc::clone(&task)).unwrap());
    let mut batches = vec![];
    for partition in [1, 0, 2] {
        batches.extend(collect(scan.execute(partition, Arc::clone(&task)).unwrap()).await.unwrap());
    }
    assert!(sorted_rows(&batches) == lake.rows().await);
}

#[tokio::test]
async fn a_plan_with_a_subquery_runs_after_a_start_that_is_given_up() {
    let lake = tables(AMPLE_MEMORY).await;
    let query = "SELECT k FROM t WHERE k > (SELECT avg(k) FROM u)";
    let plan = lake.plan(query).await;
    drop(plan.execute(0, lake.context.task_ctx()).unwrap());
    assert!(lake.execute(&plan).await.unwrap() == lake.run(query).await);
}

const WRITES: [&str; 6] = [
    "DELETE FROM t WHERE k IN (SELECT k FROM u)",
    "UPDATE t SET v = v + 100 WHERE k % 5 = 0",
    "MERGE INTO t USING u ON t.k = u.k WHEN MATCHED THEN UPDATE SET v = -1
     WHEN NOT MATCHED THEN INSERT (k, p) VALUES (u.k, 0)",
    "INSERT INTO t SELECT k, v, row_number() OVER (PARTITION BY v ORDER BY k) % 4, s FROM t",
    "INSERT INTO t REPLACE WHERE k < 100 SELECT k, 0, 0, 'new' FROM u WHERE k < 100",
    "DELETE FROM t WHERE p = 1",
];

#[tokio::test(flavor = "multi_thread")]
async fn writes_do_the_same_without_shared_work() {
    let (shared, alone) = (tables(AMPLE_MEMORY).await, tables(NO_MEMORY).await);
    alone.run("SET lake.share_work = false").await;
    for write in WRITES {
        assert_eq!(alone.run(write).await, shared.run(write).await, "{write}");
        assert!(alone.rows().await == shared.rows().await, "{write}");
    }
}

const MAINTENANCE: [&str; 5] = [
    "OPTIMIZE t",
    "OPTIMIZE t ZORDER BY (k, v)",
    "REORG TABLE t APPLY (PURGE)",
    "SELECT * FROM lake_checkpoint('t')",
    "SELECT * FROM lake_maintain('t')",
];

/// An execution that loses to another may end in a conflict, and must then have changed nothing.
#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_executed_again_or_at_once_does_what_running_it_as_often_does() {
    for (seed, statement) in (0..).zip(WRITES.into_iter().chain(MAINTENANCE)) {
        let has_feed = fastrand::Rng::with_seed(seed).bool();
        let (lake, serial) =
            join(tables_with(AMPLE_MEMORY, has_feed), tables_with(AMPLE_MEMORY, has_feed)).await;
        let plan = lake.plan(statement).await;
        let execute =
            || async { lake.execute(&reset_plan_states(Arc::clone(&plan)).unwrap()).await };
        drop(plan.execute(0, lake.context.task_ctx()).unwrap());
        let (one, other) = join(execute(), execute()).await;
        assert!(one.is_ok() || other.is_ok(), "{statement}: {one:?}");
        for outcome in [one, other, execute().await] {
            match outcome {
                Ok(_) => drop(serial.run(statement).await),
                Err(error) => drop(conflict_of(&error)),
            }
        }
        assert!(lake.rows().await == serial.rows().await, "{statement}");
    }
}

/// The second to commit finds that the first has deleted its rows.
#[tokio::test(flavor = "multi_thread")]
async fn two_executions_of_one_delete_share_no_files_and_no_counts() {
    let (lake, serial) = (tables(AMPLE_MEMORY).await, tables(AMPLE_MEMORY).await);
    let (plan, count) = (lake.plan(WRITES[0]).await, serial.run(WRITES[0]).await);
    let (one, other) = join(lake.execute(&plan), lake.execute(&plan)).await;
    let mut counts = [one.unwrap(), other.unwrap()].concat();
    counts.sort();
    assert_eq!(counts, ["0", &count[0]]);
    assert!(lake.rows().await == serial.rows().await);
}

/// Files are known by their positions in a spool that only the commit can provide.
#[tokio::test]
async fn the_scan_of_a_write_refuses_to_run_without_its_commit() {
    let lake = tables(AMPLE_MEMORY).await;
    let (plan, before) = (lake.plan(WRITES[2]).await, lake.rows().await);
    let matching = nodes(&plan).into_iter().find(|node| node.name() == "WeirMatchExec").unwrap();
    let error = lake.execute(&matching).await.unwrap_err();
    assert!(error.to_string().contains("outside any statement"), "{error}");
    assert!(lake.rows().await == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn rewritten_rows_keep_their_files_order_through_the_partitions_of_apply() {
    let lake = Lake::with_budget(AMPLE_MEMORY);
    lake.run(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t'
         TBLPROPERTIES ('delta.enableDeletionVectors' = 'false') AS SELECT 0::BIGINT AS k, 0 AS p LIMIT 0",
    )
    .await;
    for file in 0..12 {
        lake.run(&format!("INSERT INTO t SELECT {file} * 10 + value, 0 FROM range(10)")).await;
    }
    lake.run("DELETE FROM t WHERE k IN (SELECT value * 10 FROM range(12))").await;
    let [add] = &lake.actions(lake.version().await, "add")[..] else { panic!("not one file") };
    let rows = read_parquet(&lake.path(&format!("t/{}", add["path"].as_str().unwrap())));
    let keys = rows.iter().flat_map(|rows| rows["k"].as_primitive::<Int64Type>().values().to_vec());
    let mut files = Vec::from_iter(keys.map(|key| key / 10));
    files.dedup();
    // The log gives its newest commit first.
    assert_eq!(files, Vec::from_iter((0..12).rev()));
}

/// Apply reads all the files for their partitions' spellings, while the scan is prefetching them.
#[tokio::test(flavor = "multi_thread")]
async fn two_readers_of_a_writes_files_do_not_wait_for_each_other() {
    for server in Server::and_disk() {
        let lake = Lake::new().on(server.as_ref()).await;
        lake.run("CREATE TABLE t (k BIGINT, v INT, at TIMESTAMPTZ) PARTITIONED BY (at) LOCATION '$DIR/t'").await;
        for file in 0..8 {
            let rows = format!("SELECT value, 0, to_timestamp({file}) FROM range(20000)");
            lake.run(&format!("INSERT INTO t {rows}")).await;
        }
        assert_eq!(lake.run("UPDATE t SET v = 1 WHERE k % 2 = 0").await, ["80000"]);
        assert_eq!(lake.number("SELECT sum(v) FROM t").await, 80000);
    }
}

#[tokio::test]
async fn the_error_of_one_file_is_not_hidden_by_the_partitions_that_it_stops() {
    let lake = Lake::with_budget(AMPLE_MEMORY);
    lake.run("CREATE TABLE t PARTITIONED BY (k) LOCATION '$DIR/t' AS SELECT value AS k, 0 AS v FROM range(40)").await;
    let merge = "MERGE INTO t USING (SELECT value / 2 AS k FROM range(80)) s ON t.k = s.k
                 WHEN MATCHED THEN UPDATE SET v = 1";
    lake.refuses(merge, ErrorKind::InvalidInput, "more than one source row").await;
}
