//! Weir inside an application's own session.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_weir::{ErrorKind, MergeAction, Options, Progress, Step, Table};

use crate::support::{Lake, assert_error};

async fn stock(context: SessionContext) -> Lake {
    let lake = Lake::over(context);
    lake.run("CREATE TABLE t (id BIGINT, units INT) LOCATION '$DIR/t' AS VALUES (1, 10), (2, 20), (3, NULL)").await;
    lake
}

/// These run on a runtime of one thread, as some hosts have.
#[tokio::test]
async fn every_statement_and_function_works_on_plain_sql() {
    let lake = stock(SessionContext::new()).await;
    for (statement, expected) in [
        ("INSERT INTO t (id) VALUES (4), (5)", &["2"][..]),
        ("DELETE FROM t WHERE 1 = 0", &["0"]),
        ("DELETE FROM t WHERE NULL", &["0"]),
        ("UPDATE t SET units = 0 WHERE id IN (SELECT id FROM t WHERE false)", &["0"]),
        ("DELETE FROM t WHERE id NOT IN (SELECT units FROM t)", &["0"]),
        ("DELETE FROM t WHERE id IN (SELECT max(id) FROM t)", &["1"]),
        ("UPDATE t AS x SET units = x.id * 100 WHERE x.units IS NULL", &["2"]),
        (
            "MERGE INTO t AS x USING (VALUES (1, 11), (6, 60)) s(id, units) ON x.id = s.id
             WHEN MATCHED THEN UPDATE SET units = s.units WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.units)
             WHEN NOT MATCHED BY SOURCE AND x.id = 2 THEN DELETE",
            &["3"],
        ),
        ("CREATE VIEW s AS SELECT 6 AS id, 66 AS units", &[]),
        ("SELECT * FROM lake_merge('t', 's', 'id')", &["1 0"]),
        ("SELECT deleted_rows_after FROM lake_rewrite_deletes('t', 'threshold=0')", &["0"]),
        ("SELECT files_out FROM lake_compact('$DIR/t', target_size => '1MB')", &["1"]),
        ("SELECT actions > 0 FROM lake_checkpoint('t')", &["true"]),
        ("SELECT rows FROM lake_files('t')", &["4"]),
        ("SELECT count(*) FROM lake_scan('$DIR/t', 'version=0')", &["3"]),
        ("SELECT operation FROM lake_history('t') LIMIT 1", &["OPTIMIZE"]),
        ("SELECT * FROM t", &["1 11", "3 300", "4 400", "6 66"]),
        ("INSERT OVERWRITE t VALUES (7, 70)", &["1"]),
        ("TRUNCATE TABLE t", &["1"]),
    ] {
        assert_eq!(lake.run_plain(statement).await.unwrap(), expected, "{statement}");
    }
    assert_eq!(lake.rows().await, [""; 0]);
}

#[tokio::test]
async fn what_datafusion_would_drop_is_refused() {
    let lake = stock(SessionContext::new()).await;
    assert_error(
        &lake.run_plain("DELETE FROM t LIMIT 1").await.unwrap_err(),
        ErrorKind::Unsupported,
        "LIMIT",
    );
    lake.run("SET datafusion.sql_parser.dialect = 'databricks'").await;
    let error = lake.run_plain("SELECT * FROM t VERSION AS OF 0").await.unwrap_err();
    assert!(error.to_string().contains("lake_scan"), "{error}");
    assert_eq!(lake.rows().await.len(), 3);
}

#[tokio::test]
async fn the_added_functions_work_on_plain_sql_with_or_without_a_delta_table() {
    let lake = stock(SessionContext::new()).await;
    lake.run_plain("CREATE TABLE own (id BIGINT, units INT) AS VALUES (1, 10), (2, 20), (3, NULL)")
        .await
        .unwrap();
    for table in ["t", "own"] {
        let query = format!(
            "SELECT max_by(id, units), count_if(units > 10), max(year(date_add('2024-12-30', id))),
               sum(if(id = 1, 0, 4 / (id - 1)))
             FROM {table} WHERE (to_json([id]) ->> 0) <> 'x'"
        );
        assert_eq!(lake.run_plain(&query).await.unwrap(), ["2 1 2025 6"], "{table}");
    }
    let error =
        lake.run_plain("DELETE FROM t WHERE '{}' ->> 'a' || 'b' IS NULL").await.unwrap_err();
    assert!(error.to_string().contains("write (json ->> key) in brackets"), "{error}");
}

#[tokio::test]
async fn the_host_keeps_its_functions_of_the_same_names() {
    let context = SessionContext::new();
    context.register_udf(context.udf("upper").unwrap().as_ref().clone().with_aliases(["year"]));
    context.register_udaf(context.udaf("sum").unwrap().as_ref().clone().with_aliases(["day"]));
    let lake = stock(context).await;
    assert_eq!(lake.run("SELECT year('a'), day(id), month('2025-03-01') FROM t").await, ["A 6 3"]);
}

#[tokio::test]
async fn a_prepared_statement_keeps_its_filter() {
    let lake = stock(SessionContext::new()).await;
    for (statement, expected) in [
        ("PREPARE never AS DELETE FROM t WHERE false", &[][..]),
        ("EXECUTE never", &["0"]),
        ("PREPARE one(BIGINT) AS DELETE FROM t WHERE id = $1", &[]),
        ("EXECUTE one(2)", &["1"]),
        ("PREPARE bump(BIGINT) AS UPDATE t SET units = 0 WHERE id = $1", &[]),
        ("EXECUTE bump(1)", &["1"]),
    ] {
        assert_eq!(lake.run_plain(statement).await.unwrap(), expected, "{statement}");
    }
    assert_eq!(lake.rows().await, ["1 0", "3 NULL"]);
}

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn the_host_keeps_its_planner_tables_and_identity() {
    let planner = Arc::new(CountingPlanner::default());
    let state = SessionStateBuilder::new_with_default_features()
        .with_query_planner(planner.clone())
        .build();
    let context = SessionContext::new_with_state(state);
    context.sql("CREATE TABLE own AS VALUES (1), (2)").await.unwrap();
    let id = context.state().session_id().to_owned();
    let lake = stock(context).await;
    datafusion_weir::register(&lake.context).unwrap();

    let before = planner.0.load(Ordering::Relaxed);
    assert_eq!(lake.run("DELETE FROM t WHERE id IN (SELECT * FROM own)").await, ["2"]);
    assert_eq!(planner.0.load(Ordering::Relaxed) - before, 2, "the statement and its subquery");
    assert_eq!(lake.run("DELETE FROM own WHERE column1 = 1; SELECT * FROM own").await, ["2"]);
    assert_eq!(lake.context.state().session_id(), id);
}

#[tokio::test]
async fn typed_appends_and_merges() {
    let lake = stock(SessionContext::new()).await;
    let context = &lake.context;
    let table = Table::open(context, &lake.expand("$DIR/t")).await.unwrap();
    let stream = async |sql| context.sql(sql).await.unwrap().execute_stream().await.unwrap();

    let append = table
        .append(context, stream("SELECT 40 AS units, '4' AS id").await)
        .with_commit_message("it's \"new\"");
    let result = tokio::spawn(append.into_future()).await.unwrap().unwrap();
    assert_eq!((result.version, result.rows_inserted), (1, 1));
    assert_eq!(lake.run("SELECT message FROM lake_history('t') LIMIT 1").await, ["it's \"new\""]);
    let error = table.append(context, stream("SELECT 5 AS id, 1 AS unit").await).await.unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, "lacks: unit");

    let source =
        context.sql("SELECT * FROM (VALUES (1, 1), (2, 0), (5, 50)) s(id, units)").await.unwrap();
    let add = vec![("units".to_owned(), col("target.units") + col("source.units"))];
    let result = table
        .merge(source, col("target.id").eq(col("source.id")))
        .when_matched(Some(col("source.units").eq(lit(0))), MergeAction::Delete)
        .when_matched(None, MergeAction::Update(add))
        .when_not_matched(None, MergeAction::InsertAll)
        .when_not_matched_by_source(Some(col("units").is_null()), MergeAction::Delete)
        .await
        .unwrap();
    assert_eq!(
        [result.version, result.rows_inserted, result.rows_updated, result.rows_deleted],
        [2, 1, 1, 2]
    );
    assert_eq!(lake.rows().await, ["1 11", "4 40", "5 50"]);
}

#[tokio::test]
async fn a_session_without_weir_can_read_a_table_but_not_write_it() {
    let (lake, bare) = (stock(SessionContext::new()).await, SessionContext::new());
    let table = Table::open(&bare, &lake.expand("$DIR/t")).await.unwrap();
    bare.register_table("t", Arc::new(table)).unwrap();
    assert_eq!(bare.sql("SELECT * FROM t WHERE id > 1").await.unwrap().count().await.unwrap(), 2);
    let error = bare.sql("DELETE FROM t WHERE 1 = 0").await.unwrap().collect().await.unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, "register");
}

#[tokio::test]
async fn names_are_found_in_any_case_when_the_session_lowers_them() {
    let lake = Lake::over(SessionContext::new());
    lake.run("CREATE TABLE t (\"orderId\" INT) LOCATION '$DIR/t'; INSERT INTO t (orderId) VALUES (1); UPDATE t SET orderId = ORDERID + 1").await;
    assert_eq!(lake.run("SELECT t.orderId FROM t WHERE orderid = 2").await, ["2"]);
}

#[tokio::test]
async fn maintenance_has_typed_results_and_reports_only_its_own_steps() {
    let (sender, reports) = std::sync::mpsc::channel();
    let subscriber = |name| {
        let sender = sender.clone();
        move |now: &Progress| _ = now.is_finished.then(|| sender.send((name, now.step)))
    };
    let context = SessionContext::new();
    datafusion_weir::register_with(&context, Options::new().with_progress(subscriber("some")))
        .unwrap();
    datafusion_weir::register_with(
        &context,
        Options::new().with_statement_progress(subscriber("all")),
    )
    .unwrap();
    let lake = stock(context).await;
    lake.run("DELETE FROM t WHERE id = 1").await;
    let mut steps = Vec::from_iter(reports.try_iter());
    steps.sort();
    steps.dedup();
    assert_eq!(steps, ["commit", "replay", "scan", "write"].map(|step| ("all", step)));

    let table = Table::open(&lake.context, &lake.expand("$DIR/t")).await.unwrap();
    let maintain = || table.maintain(&lake.context).with_steps([Step::Checkpoint, Step::Rewrite]);
    // Spawning shows that the future is `Send`.
    let done = tokio::spawn(maintain().into_future()).await.unwrap().unwrap();
    let done =
        Vec::from_iter(done.iter().map(|own| (own.step, own.files, own.deleted_rows_before)));
    assert_eq!(done, [(Step::Rewrite, 1, 1), (Step::Checkpoint, 0, 0)]);
    let expected = ["rewrite", "checkpoint"].map(|step| [("some", step), ("all", step)]);
    assert_eq!(Vec::from_iter(reports.try_iter()), expected.concat());
    assert_error(
        &maintain().with_threshold(2.0).await.unwrap_err(),
        ErrorKind::InvalidInput,
        "threshold",
    );
    assert_eq!(lake.rows().await, ["2 20", "3 NULL"]);

    let query =
        async move { datafusion_weir::sql(&lake.context, "SELECT 1 / 0").await?.collect().await };
    let error = tokio::spawn(query).await.unwrap().unwrap_err();
    assert_eq!(ErrorKind::of(&error), Some(ErrorKind::InvalidInput));
}

#[tokio::test]
async fn a_statement_that_is_no_write_is_refused_before_it_runs() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS k").await;
    for text in ["DROP TABLE t", "ALTER TABLE t ADD COLUMN v INT", "FROM lake_compact('t')"] {
        let refusal =
            datafusion_weir::Statement::new(&lake.context, text).write().await.unwrap_err();
        assert!(refusal.to_string().contains("is no INSERT"), "{text}: {refusal}");
    }
    assert_eq!(lake.run("SELECT * FROM t").await, ["1"]);
}
