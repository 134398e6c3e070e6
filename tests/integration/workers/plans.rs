//! Which parts of statements go to workers, and that they give what one process does.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_weir::{ErrorKind, Options, Workers};
use parking_lot::Mutex;

use super::{STATEMENTS, fill, outcome, outcome_alone};
use crate::support::workers::{Pool, TOKEN};
use crate::support::{AMPLE_MEMORY, Lake};

const DISTRIBUTED: &str = "WeirDistributedExec";

async fn filled(pool: &Pool) -> Lake {
    let lake = Lake::new();
    fill(&lake).await;
    lake.using(pool.workers()).in_small_tasks()
}

async fn explain(lake: &Lake, statement: &str) -> String {
    lake.run(&format!("EXPLAIN {statement}")).await.concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_statement_runs_in_several_tasks_and_does_what_one_process_does() {
    let pool = Pool::of(3, AMPLE_MEMORY, None).await;
    for statement in STATEMENTS {
        let (lake, before) = (filled(&pool).await, pool.steps());
        assert!(explain(&lake, statement).await.contains(DISTRIBUTED), "{statement}");
        assert_eq!(outcome(&lake, statement).await, outcome_alone(statement).await, "{statement}");
        assert!(pool.steps() >= before + 3, "{statement}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_give_the_same_rows() {
    let lake = filled(&Pool::of(3, AMPLE_MEMORY, None).await).await;
    for query in [
        "SELECT sum(v), min(s), avg(v), count(s) FILTER (WHERE k > 7) FROM t",
        "SELECT sum(v), max(s) FROM t WHERE k % 2 = 5",
        "SELECT p, s, sum(v) FROM t GROUP BY ROLLUP (p, s)",
        "SELECT count(DISTINCT s), count(DISTINCT v % 7), sum(v) FROM t",
        "SELECT DISTINCT s, k % 2, p, v % 3, k % 5 FROM t",
        "SELECT p, array_sort(array_agg(k)), max(v::DOUBLE), approx_distinct(s) FROM t GROUP BY p",
        "SELECT t.k, c.k FROM t FULL JOIN (SELECT k * 7 AS k FROM t WHERE k < 300) c ON t.k = c.k",
        "SELECT c.p, count(t.k), count(*) FROM t
         RIGHT JOIN (SELECT k * 7 AS k, p FROM t WHERE k < 300) c ON t.k = c.k GROUP BY 1",
        "SELECT a.k FROM t a JOIN t b ON a.k = b.v + 1 JOIN changes c ON c.k = a.k WHERE b.s > 's3'",
        "SELECT count(*) FROM t JOIN t a ON t.k = a.k JOIN t b ON t.k = b.k JOIN t c ON a.k = c.k",
        "SELECT k FROM t WHERE k NOT IN (SELECT k FROM changes) AND s LIKE '%4'",
        "SELECT k FROM t WHERE v % 9 = 1 UNION ALL SELECT count(*) FROM t WHERE v > 5",
        "SELECT p, count_if(mod(k, 3) = 0), max(split(s, 's')[2]) FROM t GROUP BY p",
        "SELECT sum(json_get_int(to_json([k]), 0)), max(from_json(to_json({a: s}), 'a STRING').a),
           max(variant_get(parse_json(to_json([v])), '$[0]', 'INT')), max(regexp_extract(s, '[0-9]'))
         FROM t WHERE json_valid(to_json(s))",
        "SELECT k, rank() OVER (PARTITION BY p ORDER BY v) FROM t WHERE DATE '2020-01-01' + k::INT > DATE '2021-01-01'",
    ] {
        let (rows, metrics) = lake.measure(query).await;
        assert!(metrics.of(DISTRIBUTED, "tasks") > 0, "{query}");
        lake.run("SET lake.use_workers = false").await;
        assert!(!explain(&lake, query).await.contains(DISTRIBUTED));
        assert_eq!(lake.run(query).await, rows, "{query}");
        lake.run("SET lake.use_workers = true").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_job_needs_no_worker() {
    // Nothing listens on the first port.
    let options = Options::new().with_workers(Workers::new(["127.0.0.1:1"], TOKEN).unwrap());
    for statement in STATEMENTS {
        let lake = Lake::new();
        datafusion_weir::register_with(&lake.context, options.clone()).unwrap();
        fill(&lake).await;
        assert_eq!(outcome(&lake, statement).await, outcome_alone(statement).await, "{statement}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_split_stays_on_the_coordinator() {
    let pool = Pool::of(2, AMPLE_MEMORY, None).await;
    let lake = filled(&pool).await;
    // The host's function has the name of one that the workers have.
    let same = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    let kind = DataType::Utf8View;
    lake.context.register_udf(create_udf(
        "upper",
        vec![kind.clone()],
        kind,
        Volatility::Immutable,
        same,
    ));
    lake.run("CREATE TEMP TABLE own AS SELECT * FROM changes").await;
    for (statement, rows) in [
        ("SELECT count(*) FROM t WHERE upper(s) = 's1'", "131"),
        ("SELECT count(*) FROM t", "1176"),
        ("SELECT k FROM t WHERE v = 5 LIMIT 1", "5"),
        ("SELECT k FROM t WHERE v % 2 = 1 ORDER BY k DESC LIMIT 1", "1199"),
        ("DELETE FROM own WHERE k > 7", "198"),
        // Its scan alone could go to workers, but not apart from the change that it is for.
        ("UPDATE t SET s = upper(s), v = v + 1 WHERE k % 2 = 0", "600"),
    ] {
        assert_eq!(lake.run(statement).await, [rows], "{statement}");
        assert_eq!(pool.steps(), 0, "{statement}");
    }
    assert_eq!(lake.run("SELECT DISTINCT k % 2, v - k FROM t").await, ["0 1", "1 0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn identity_values_and_row_ids_are_given_once() {
    let lake = filled(&Pool::of(3, AMPLE_MEMORY, None).await).await;
    lake.run(
        "CREATE TABLE n (id BIGINT GENERATED ALWAYS AS IDENTITY, k BIGINT, p BIGINT, v BIGINT)
         PARTITIONED BY (p) LOCATION '$DIR/n' TBLPROPERTIES ('delta.enableRowTracking' = 'true');
         INSERT INTO n (k, p, v) SELECT k, p, v FROM t WHERE k < 900",
    )
    .await;
    let old_rows = "SELECT k, id, _row_id FROM n WHERE k < 900 AND k % 50 <> 1";
    let before = lake.run(old_rows).await;
    let (_, metrics) = lake
        .measure(
            "MERGE INTO n USING changes c ON n.k = c.k WHEN MATCHED THEN UPDATE SET v = c.v
             WHEN NOT MATCHED THEN INSERT (k, p, v) VALUES (c.k, c.p, c.v)",
        )
        .await;
    assert!(metrics.of(DISTRIBUTED, "tasks") > 1);
    lake.run("OPTIMIZE n").await;
    assert_eq!(lake.run(old_rows).await, before);
    let counts = "SELECT count(*), count(DISTINCT id), count(DISTINCT _row_id), max(id) FROM n";
    assert_eq!(lake.run(counts).await, ["955 955 955 955"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_row_fails_the_statement_and_names_its_line() {
    let lake = filled(&Pool::of(3, AMPLE_MEMORY, None).await).await;
    lake.refuses("UPDATE t SET v = 700 - v", ErrorKind::InvalidInput, "does not satisfy").await;
    lake.write("files/6.csv", "k,p,v,s\n1,1,1,good\n2,2,-2,bad\n");
    lake.refuses(STATEMENTS[3], ErrorKind::InvalidInput, "6.csv', line 3").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_on_workers_conflicts_and_is_planned_again_as_any_other() {
    let lake = filled(&Pool::of(3, AMPLE_MEMORY, None).await).await;
    let (other, update) = (lake.reopened().await, "UPDATE t SET v = v + 1 WHERE k < 100");
    let plan = lake.plan(update).await;
    other.run("OPTIMIZE t").await;
    assert_eq!(lake.execute(&plan).await.unwrap(), ["98"]);
    let plan = lake.plan(update).await;
    other.run(update).await;
    assert_eq!(ErrorKind::of(&lake.execute(&plan).await.unwrap_err()), Some(ErrorKind::Conflict));
    assert_eq!(lake.run("SELECT min(v - k), max(v - k) FROM t WHERE k < 100").await, ["2 2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_share_the_compaction_of_one_partition_and_reach_its_fixed_point() {
    let pool = Pool::of(3, AMPLE_MEMORY, None).await;
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k BIGINT, s STRING) LOCATION '$DIR/t'").await;
    for first in (0..12_000).step_by(200) {
        let rows = format!("range({first}, {first} + 200)");
        lake.run(&format!("INSERT INTO t SELECT value, md5(value::STRING) FROM {rows}")).await;
    }
    let (rows, lake) = (lake.rows().await, lake.using(pool.workers()).in_small_tasks());
    let compact = "SELECT files_in FROM lake_compact('t', target_size => 20000)";
    let (_, metrics) = lake.measure(compact).await;
    assert!(metrics.of("WeirMaintainExec", "tasks") >= 3);
    assert_eq!((lake.run(compact).await, lake.rows().await), (vec!["0".to_owned()], rows));
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_and_progress_count_the_work_of_workers() {
    let lake = filled(&Pool::of(3, AMPLE_MEMORY, None).await).await;
    let steps = Arc::new(Mutex::new(vec![]));
    let seen = Arc::clone(&steps);
    let options = Options::new().with_statement_progress(move |step| {
        seen.lock().extend(step.is_finished.then_some((step.step, step.rows_done)));
    });
    datafusion_weir::register_with(&lake.context, options).unwrap();
    let (_, metrics) = lake.measure("INSERT INTO t SELECT * FROM t WHERE k % 2 = 0").await;
    let scanned = ["files_read", "output_rows"].map(|name| metrics.of("WeirScanExec", name));
    assert_eq!(scanned, [12, 600]);
    assert!(
        [("scan", 600), ("write", 600)].iter().all(|step| steps.lock().contains(step)),
        "{steps:?}"
    );
}
