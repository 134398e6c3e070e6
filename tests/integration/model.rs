//! Random statements against a table, and against a list of rows that does the same by brute force.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tokio::runtime::Runtime;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY};

/// The columns `k`, `p` and `v`. The table may be partitioned by `p`.
type Row = [Option<i64>; 3];
const COLUMNS: [&str; 3] = ["k", "p", "v"];

fn literal(value: Option<i64>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

fn query_of(rows: &[Row]) -> String {
    let row =
        |row: &Row| format!("({})", row.map(|v| format!("{}::BIGINT", literal(v))).join(", "));
    match rows {
        [] => "SELECT 0 AS k, 0 AS p, 0 AS v WHERE false".to_owned(),
        _ => format!(
            "SELECT * FROM (VALUES {}) r(k, p, v)",
            rows.iter().map(row).collect::<Vec<_>>().join(", ")
        ),
    }
}

fn or(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if a == Some(true) || b == Some(true) { Some(true) } else { a.and(b) }
}

fn not(a: Option<bool>) -> Option<bool> {
    a.map(|a| !a)
}

#[derive(Debug, Clone, Copy)]
enum Op {
    Eq,
    Ne,
    Lt,
    Ge,
}

impl Op {
    fn sql(self) -> &'static str {
        ["=", "<>", "<", ">="][self as usize]
    }

    fn test(self, a: Option<i64>, b: Option<i64>) -> Option<bool> {
        let (a, b) = (a?, b?);
        Some([a == b, a != b, a < b, a >= b][self as usize])
    }
}

/// A condition on one row. Its subqueries read the view `other`.
#[derive(Debug, Clone)]
enum Condition {
    Compare(usize, Op, Option<i64>),
    IsNull(usize),
    In(usize),
    /// `column IN (SELECT v FROM other WHERE other.p = p)`
    InCorrelated(usize),
    Exists(usize, Op),
    /// `column op (SELECT count(*) FROM other WHERE other.p = p)`
    CountOf(usize, Op),
    Not(Box<Self>),
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
}

impl Condition {
    fn sql(&self, of: &str) -> String {
        let name = |column: &usize| format!("{of}.{}", COLUMNS[*column]);
        match self {
            Self::Compare(c, op, value) => format!("{} {} {}", name(c), op.sql(), literal(*value)),
            Self::IsNull(c) => format!("{} IS NULL", name(c)),
            Self::In(c) => format!("{} IN (SELECT k FROM other)", name(c)),
            Self::InCorrelated(c) => {
                format!("{} IN (SELECT o.v FROM other o WHERE o.p = {of}.p)", name(c))
            }
            Self::Exists(c, op) => {
                format!("EXISTS (SELECT 1 FROM other o WHERE {} {} o.k)", name(c), op.sql())
            }
            Self::CountOf(c, op) => {
                format!(
                    "{} {} (SELECT count(*) FROM other o WHERE o.p = {of}.p)",
                    name(c),
                    op.sql()
                )
            }
            Self::Not(inner) => format!("NOT ({})", inner.sql(of)),
            Self::And(a, b) => format!("({}) AND ({})", a.sql(of), b.sql(of)),
            Self::Or(a, b) => format!("({}) OR ({})", a.sql(of), b.sql(of)),
        }
    }

    fn test(&self, row: &Row, other: &[Row]) -> Option<bool> {
        let same_p = || other.iter().filter(|o| Op::Eq.test(o[1], row[1]) == Some(true));
        match self {
            Self::Compare(c, op, value) => op.test(row[*c], *value),
            Self::IsNull(c) => Some(row[*c].is_none()),
            Self::In(c) => other.iter().map(|o| Op::Eq.test(row[*c], o[0])).fold(Some(false), or),
            Self::InCorrelated(c) => {
                same_p().map(|o| Op::Eq.test(row[*c], o[2])).fold(Some(false), or)
            }
            Self::Exists(c, op) => Some(other.iter().any(|o| op.test(row[*c], o[0]) == Some(true))),
            Self::CountOf(c, op) => op.test(row[*c], Some(same_p().count() as i64)),
            Self::Not(inner) => not(inner.test(row, other)),
            Self::And(a, b) => not(or(not(a.test(row, other)), not(b.test(row, other)))),
            Self::Or(a, b) => or(a.test(row, other), b.test(row, other)),
        }
    }
}

fn holds(condition: &Option<Condition>, row: &Row, other: &[Row]) -> bool {
    condition.as_ref().is_none_or(|condition| condition.test(row, other) == Some(true))
}

/// A condition, and whether the clause deletes rather than updates.
type Clause = (Option<Condition>, bool);

#[derive(Debug, Clone)]
struct Merge {
    source: Vec<Row>,
    /// `t.k op s.k`, or `IS NOT DISTINCT FROM` if there is none.
    on: Option<Op>,
    on_target: Option<Condition>,
    /// Their conditions are on the source row.
    matched: Vec<Clause>,
    not_matched: Option<Option<Condition>>,
    by_source: Vec<Clause>,
}

impl Merge {
    fn sql(&self) -> String {
        let and = |c: &Option<Condition>, of| {
            c.as_ref().map_or(String::new(), |c| format!(" AND ({})", c.sql(of)))
        };
        let op = self.on.map_or("IS NOT DISTINCT FROM", Op::sql);
        let mut sql = format!(
            "MERGE INTO t USING ({}) s ON (t.k {op} s.k){}",
            query_of(&self.source),
            and(&self.on_target, "t")
        );
        for (condition, deletes) in &self.matched {
            let action = if *deletes { "DELETE" } else { "UPDATE SET p = s.p, v = t.v + s.v" };
            sql += &format!(" WHEN MATCHED{} THEN {action}", and(condition, "s"));
        }
        if let Some(condition) = &self.not_matched {
            sql += &format!(" WHEN NOT MATCHED{} THEN INSERT *", and(condition, "s"));
        }
        for (condition, deletes) in &self.by_source {
            let action = if *deletes { "DELETE" } else { "UPDATE SET v = 0" };
            sql += &format!(" WHEN NOT MATCHED BY SOURCE{} THEN {action}", and(condition, "t"));
        }
        sql
    }

    /// The rows afterwards and how many changed, unless two source rows would change one.
    fn apply(&self, rows: &[Row], other: &[Row]) -> Option<(Vec<Row>, usize)> {
        let matches = |t: &Row, s: &Row| {
            self.on.map_or(t[0] == s[0], |op| op.test(t[0], s[0]) == Some(true))
                && holds(&self.on_target, t, other)
        };
        let first =
            |clauses: &[Clause], row| clauses.iter().find(|c| holds(&c.0, row, other)).map(|c| c.1);
        let (mut after, mut changed) = (vec![], 0);
        for t in rows {
            let partners: Vec<_> = self.source.iter().filter(|s| matches(t, s)).collect();
            let updated = |s: &Row| [t[0], s[1], t[2].zip(s[2]).map(|(a, b)| a + b)];
            let mut changes: Vec<_> = partners
                .iter()
                .filter_map(|s| Some((first(&self.matched, s)?, updated(s))))
                .collect();
            if partners.is_empty() {
                changes.extend(
                    first(&self.by_source, t).map(|deletes| (deletes, [t[0], t[1], Some(0)])),
                );
            }
            if changes.len() > 1 && !matches!(self.matched[..], [(None, true)]) {
                return None;
            }
            changed += changes.len().min(1);
            after.extend(
                changes.first().map_or(Some(*t), |(deletes, row)| (!deletes).then_some(*row)),
            );
        }
        for s in self.source.iter().filter(|s| !rows.iter().any(|t| matches(t, s))) {
            if self.not_matched.as_ref().is_some_and(|condition| holds(condition, s, other)) {
                after.push(*s);
                changed += 1;
            }
        }
        Some((after, changed))
    }
}

#[derive(Debug, Clone)]
enum Statement {
    Insert(Vec<Row>),
    Overwrite(Vec<Row>),
    Delete(Condition),
    /// Adds one to a column.
    Update(usize, Condition),
    Merge(Merge),
    Maintain(&'static str),
}

impl Statement {
    fn sql(&self) -> String {
        match self {
            Self::Insert(rows) => format!("INSERT INTO t {}", query_of(rows)),
            Self::Overwrite(rows) => format!("INSERT OVERWRITE t {}", query_of(rows)),
            Self::Delete(condition) => format!("DELETE FROM t WHERE {}", condition.sql("t")),
            Self::Update(c, condition) => {
                format!("UPDATE t SET {0} = {0} + 1 WHERE {1}", COLUMNS[*c], condition.sql("t"))
            }
            Self::Merge(merge) => merge.sql(),
            Self::Maintain(call) => format!("SELECT DISTINCT 1 FROM {call}"),
        }
    }

    /// The rows afterwards and the number that the statement prints, unless it must fail.
    fn apply(&self, rows: &[Row], other: &[Row]) -> Option<(Vec<Row>, usize)> {
        let split = |c: &Condition| -> (Vec<Row>, Vec<Row>) {
            rows.iter().partition(|r| c.test(r, other) == Some(true))
        };
        Some(match self {
            Self::Insert(new) => ([rows, new].concat(), new.len()),
            Self::Overwrite(new) => (new.clone(), new.len()),
            Self::Delete(condition) => (split(condition).1, split(condition).0.len()),
            Self::Update(column, condition) => {
                let (mut chosen, rest) = split(condition);
                chosen
                    .iter_mut()
                    .for_each(|row| row[*column] = row[*column].map(|value| value + 1));
                ([&chosen[..], &rest].concat(), chosen.len())
            }
            Self::Merge(merge) => return merge.apply(rows, other),
            Self::Maintain(_) => (rows.to_vec(), 1),
        })
    }
}

fn value(below: i64) -> impl Strategy<Value = Option<i64>> {
    proptest::option::weighted(0.9, 0..below)
}

fn rows(at_most: usize) -> impl Strategy<Value = Vec<Row>> {
    prop::collection::vec((value(30), value(4), value(8)).prop_map(Row::from), 0..at_most)
}

fn op() -> impl Strategy<Value = Op> {
    prop::sample::select(&[Op::Eq, Op::Eq, Op::Ne, Op::Lt, Op::Ge][..])
}

fn condition(subqueries: u32) -> BoxedStrategy<Condition> {
    let column = || 0..3usize;
    let leaf = prop_oneof![
        4 => (column(), op(), value(10)).prop_map(|(c, op, v)| Condition::Compare(c, op, v)),
        1 => column().prop_map(Condition::IsNull),
        subqueries => column().prop_map(Condition::In),
        subqueries => column().prop_map(Condition::InCorrelated),
        subqueries => (column(), op()).prop_map(|(c, op)| Condition::Exists(c, op)),
        subqueries => (column(), op()).prop_map(|(c, op)| Condition::CountOf(c, op)),
    ];
    let branch = |inner: BoxedStrategy<Condition>| {
        let inner = inner.prop_map(Box::new);
        prop_oneof![
            inner.clone().prop_map(Condition::Not),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| Condition::And(a, b)),
            (inner.clone(), inner).prop_map(|(a, b)| Condition::Or(a, b)),
        ]
    };
    leaf.prop_recursive(2, 4, 2, branch).boxed()
}

fn statement() -> impl Strategy<Value = Statement> {
    let maybe = |chance| proptest::option::weighted(chance, condition(1));
    let clauses = |at_most| prop::collection::vec((maybe(0.5), any::<bool>()), 0..at_most);
    let on = prop_oneof![6 => Just(Some(Op::Eq)), 1 => Just(None), 1 => op().prop_map(Some)];
    let merge = (rows(8), on, maybe(0.2), clauses(3), proptest::option::of(maybe(0.3)), clauses(2))
        .prop_map(|(source, on, on_target, matched, not_matched, by_source)| {
            let not_matched = not_matched.or(matched.is_empty().then_some(None));
            Statement::Merge(Merge { source, on, on_target, matched, not_matched, by_source })
        });
    let calls = &[
        "lake_compact('t')",
        "lake_rewrite_deletes('t', threshold => 0.2)",
        "lake_checkpoint('t')",
        "lake_compact('t', zorder_by => 'k, v')",
        "lake_maintain('t', max_pending => 1)",
    ];
    prop_oneof![
        6 => rows(20).prop_map(Statement::Insert),
        1 => rows(20).prop_map(Statement::Overwrite),
        4 => condition(1).prop_map(Statement::Delete),
        4 => (0..3usize, condition(1)).prop_map(|(c, condition)| Statement::Update(c, condition)),
        8 => merge,
        3 => prop::sample::select(&calls[..]).prop_map(Statement::Maintain),
    ]
}

fn as_text<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    let mut rows: Vec<_> = rows.into_iter().map(|row| row.map(literal).join(" ")).collect();
    rows.sort();
    rows
}

/// Whether the table is partitioned and has deletion vectors, the rows of `other`, and each
/// statement with a filter to query by afterwards.
type Case = (bool, bool, Vec<Row>, Vec<(Statement, Condition)>);

async fn check(lake: Lake, (partitioned, vectors, other, steps): Case) {
    let partitioning = if partitioned { "PARTITIONED BY (p)" } else { "" };
    lake.run(&format!(
        "CREATE TABLE t (k BIGINT, p BIGINT, v BIGINT) {partitioning} LOCATION '$DIR/t'
         TBLPROPERTIES ('delta.enableDeletionVectors' = '{vectors}', 'delta.checkpointInterval' = '4');
         CREATE VIEW other AS {}",
        query_of(&other)
    ))
    .await;
    let mut model = vec![];
    for (statement, filter) in steps {
        let sql = statement.sql();
        match statement.apply(&model, &other) {
            Some((rows, count)) => {
                assert_eq!(lake.run(&sql).await, [count.to_string()], "{sql}");
                model = rows;
            }
            None => {
                lake.refuses(
                    &sql,
                    datafusion_weir::ErrorKind::InvalidInput,
                    "more than one source row",
                )
                .await
            }
        }
        assert_eq!(lake.run("SELECT * FROM t").await, as_text(&model), "after {sql}");
        let query = format!("SELECT * FROM t WHERE {}", filter.sql("t"));
        let expected = model.iter().filter(|row| filter.test(row, &other) == Some(true));
        assert_eq!(lake.run(&query).await, as_text(expected), "{query}");
    }
    assert_eq!(lake.run("SELECT count(*) FROM t").await, [model.len().to_string()]);
    assert_eq!(lake.rows().await, as_text(&model));
}

/// `PROPTEST_CASES` runs more cases than the quick default.
pub fn run_cases(runtime: &Runtime, seed: u8, new_lake: impl AsyncFn() -> Lake) {
    let cases = std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap());
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
    let steps = prop::collection::vec((statement(), condition(0)), 1..20);
    let result = runner.run(&(any::<bool>(), any::<bool>(), rows(6), steps), |case| {
        runtime.block_on(async { check(new_lake().await, case).await });
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn with_ample_memory() {
    run_cases(&Runtime::new().unwrap(), 1, async || Lake::with_budget(AMPLE_MEMORY));
}

#[test]
fn with_every_operator_spilling() {
    run_cases(&Runtime::new().unwrap(), 2, async || Lake::with_budget(NO_MEMORY));
}
