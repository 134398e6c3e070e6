//! What must hold for every statement, with no other engine to ask.

use super::grammar::Generator;
use super::rows::{Row, Rows, Value};
use super::session::Session;
use super::tables::TABLES;
use super::tree::{Dialect, Node};
use super::{Stop, run};

/// Syntax that has Weir's meaning only through `datafusion_weir::sql`.
const NOT_FOR_PLAIN_SQL: [&str; 2] = ["date_format(", " USING ("];

#[test]
fn the_optimizer_changes_no_rows() {
    run(120, query, |session, query, _| {
        let sql = query.sql(Dialect::Weir);
        let optimized = session.run(&sql);
        session.set_up("SET datafusion.optimizer.max_passes = 0");
        let unoptimized = session.run(&sql).map_err(|stop| note(stop, "with the optimizer off"));
        session.set_up("RESET datafusion.optimizer.max_passes");
        let (optimized, unoptimized) = both(optimized, unoptimized)?;
        optimized.expect_same(&unoptimized.with_note("optimizer off"))
    });
}

#[cfg(feature = "distributed")]
#[test]
fn workers_change_no_rows() {
    run(120, query, |session, query, _| {
        let sql = query.sql(Dialect::Weir);
        let shared =
            session.on_workers(|| session.run(&sql)).map_err(|stop| note(stop, "on workers"));
        let (alone, shared) = both(session.run(&sql), shared)?;
        alone.expect_same(&shared.with_note("on workers"))
    });
}

#[cfg(feature = "distributed")]
#[test]
fn update_on_workers_changes_the_rows_whose_condition_is_true() {
    run(45, condition, |session, condition, seed| {
        let marked = |id: &Value| Some(vec![id.clone(), Value::Boolean(true)]);
        session.on_workers(|| {
            check_change(session, "UPDATE t0 SET whole = 777", condition, seed, marked)
        })
    });
}

#[test]
fn a_condition_divides_a_table_in_three() {
    run(80, condition, |session, condition, seed| {
        let (table, p) = (table_for(seed), condition.sql(Dialect::Weir));
        let truths = Truths::project(session, table, &p)?;
        for (filter, truth) in [
            (p.clone(), Value::Boolean(true)),
            (format!("NOT {p}"), Value::Boolean(false)),
            (format!("{p} IS NULL"), Value::Null),
        ] {
            let found = session.run(&format!("SELECT id FROM {table} AS t0 WHERE {filter}"))?;
            found.expect_same(
                &truths.expected(|id, own| (*own == truth).then(|| vec![id.clone()])),
            )?;
        }
        // Each id is in one part, so the parts make up the table if the projection has every id.
        let ids = session.run(&format!("SELECT id FROM {table}"))?;
        ids.expect_same(&truths.expected(|id, _| Some(vec![id.clone()])))
    });
}

#[test]
fn delete_changes_the_rows_whose_condition_is_true() {
    run(45, condition, |session, condition, seed| {
        check_change(session, "DELETE FROM t0", condition, seed, |_| None)
    });
}

#[test]
fn update_changes_the_rows_whose_condition_is_true() {
    run(45, condition, |session, condition, seed| {
        let marked = |id: &Value| Some(vec![id.clone(), Value::Boolean(true)]);
        check_change(session, "UPDATE t0 SET whole = 777", condition, seed, marked)
    });
}

#[test]
fn a_table_holds_what_its_query_returns() {
    run(80, query, |session, query, _| {
        let sql = query.sql(Dialect::Weir);
        let returned = session.run(&sql)?;
        let stored = session.with_scratch(None, |location| {
            session.run(&format!("CREATE TABLE t0 LOCATION '{location}' AS {sql}"))?;
            session.run("SELECT * FROM t0")
        })?;
        returned.expect_same(&stored.with_note("after CREATE TABLE t0 AS that query"))
    });
}

pub fn query(generator: &mut Generator) -> Node {
    generator.statement()
}

fn condition(generator: &mut Generator) -> Node {
    generator.condition()
}

fn table_for(seed: u64) -> &'static str {
    TABLES[seed as usize % TABLES.len()].name
}

/// Runs `change WHERE condition` on a copy of a table: directly, prepared or through plain `sql`,
/// as the seed has it. `changed` gives what is to become of a row that meets the condition.
fn check_change(
    session: &Session,
    change: &str,
    condition: &Node,
    seed: u64,
    changed: impl Fn(&Value) -> Option<Row>,
) -> Result<(), Stop> {
    let (table, p) = (table_for(seed), condition.sql(Dialect::Weir));
    let truths = Truths::project(session, table, &p)?;
    let sql = format!("{change} WHERE {p}");
    let (count, after) = session.with_scratch(Some(table), |location| {
        session.set_up(&format!("CREATE EXTERNAL TABLE t0 STORED AS DELTA LOCATION '{location}'"));
        let count = match seed as usize / TABLES.len() % 3 {
            0 => run_prepared(session, &sql)
                .map_err(|stop| note(stop, &format!("prepared: {sql}")))?,
            1 if !NOT_FOR_PLAIN_SQL.iter().any(|syntax| sql.contains(syntax)) => {
                session.run_plain(&sql)?.with_note("plain")
            }
            _ => session.run(&sql)?,
        };
        Ok((count, session.run("SELECT id, whole IS NOT DISTINCT FROM 777 AS changed FROM t0")?))
    })?;

    let is_true = |truth: &Value| *truth == Value::Boolean(true);
    let expected = truths.expected(|id, truth| {
        if is_true(truth) { changed(id) } else { Some(vec![id.clone(), Value::Boolean(false)]) }
    });
    after
        .with_note(&format!("a copy of {table}, after {}", count.source))
        .expect_same(&expected)?;

    let met = truths.expected(|_, truth| is_true(truth).then(Vec::new));
    let rows = vec![vec![Value::Exact(met.rows.len().to_string())]];
    count.expect_same(&Rows { rows, ..met }.with_note("counted"))
}

fn run_prepared(session: &Session, sql: &str) -> Result<Rows, Stop> {
    let prepare = session.run(&format!("PREPARE change AS {sql}"))?;
    let count = session.run("EXECUTE change");
    session.set_up("DEALLOCATE change");
    Ok(Rows { rows: count?.rows, ..prepare })
}

/// Each row's id, and what a condition is for it when computed in the select list.
struct Truths(Rows);

impl Truths {
    fn project(session: &Session, table: &str, condition: &str) -> Result<Self, Stop> {
        session.run(&format!("SELECT id, {condition} AS p FROM {table} AS t0")).map(Self)
    }

    /// The rows that another statement should give, from each id and its truth value.
    fn expected(&self, row: impl Fn(&Value, &Value) -> Option<Row>) -> Rows {
        let rows = self.0.rows.iter().filter_map(|pair| row(&pair[0], &pair[1])).collect();
        Rows { source: format!("expected from {}", self.0.source), rows }
    }
}

/// Both results. A failure of one is not hidden by a skip of the other.
pub fn both(a: Result<Rows, Stop>, b: Result<Rows, Stop>) -> Result<(Rows, Rows), Stop> {
    match (a, b) {
        (Ok(a), Ok(b)) => Ok((a, b)),
        (Err(stop @ Stop::Fail(_)), _) | (_, Err(stop @ Stop::Fail(_))) => Err(stop),
        (Err(stop), _) | (_, Err(stop)) => Err(stop),
    }
}

fn note(mut stop: Stop, note: &str) -> Stop {
    if let Stop::Fail(failure) = &mut stop {
        failure.details += &format!("\n    ({note})");
    }
    stop
}
