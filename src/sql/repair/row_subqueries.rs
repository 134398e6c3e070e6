//! `(a, b) IN (SELECT …)`, which DataFusion's planner refuses, as subqueries of `EXISTS`.
//!
//! A row is in the subquery if it equals one of its rows. Otherwise the result is unknown if, for
//! some row, only nulls stand in the way.

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, SelectItem, SetExpr, Statement, TableFactor, Value,
};
use itertools::Itertools;

use super::statements::alias_repeats;
use crate::error::bail;
use crate::sql::syntax::{Node, default_parser, last_part, name_by_text, walk};

/// The alias of the subquery, which also starts the names of its columns.
const ROWS: &str = "__weir_row";
/// Each test copies its subquery three times, so tests inside one another multiply.
const MAX_INNER_COPIES: usize = 9;

/// The visitor that rewrites such tests.
pub(crate) fn rewrite_row_subqueries(node: &mut Node, state: &SessionState) -> Result<()> {
    match node {
        Node::Query(query) => walk(&mut query.order_by, &mut |node| match node {
            Node::Expr(expr) if is_row_test(expr) => bail!(
                Unsupported,
                "ORDER BY cannot have (…) IN (SELECT …); select it under an alias, and order by that"
            ),
            _ => Ok(()),
        }),
        Node::Select(select) => {
            name_by_text(select, &|expr| is_row_test(expr));
            select.selection.iter_mut().try_for_each(in_condition)
        }
        Node::Statement(Statement::Update(own)) => {
            own.selection.iter_mut().try_for_each(in_condition)
        }
        Node::Statement(Statement::Delete(own)) => {
            own.selection.iter_mut().try_for_each(in_condition)
        }
        Node::ExprEnd(expr) if let Some((mut test, negated)) = RowTest::of(expr) => {
            check_no_aggregate(&mut test.row, state)?;
            check_can_repeat(&mut expr.clone(), state)?;
            **expr = test.three_valued(negated)?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// A filter drops an unknown result as it does a false one, so one semi join will do.
fn in_condition(condition: &mut Expr) -> Result<()> {
    let mut pending = vec![condition];
    while let Some(part) = pending.pop() {
        if let Some((test, false)) = RowTest::of(part) {
            *part = test.fill(&test.exists(&test.equality()))?;
            continue;
        }
        match part {
            Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
                pending.extend([&mut **left, &mut **right])
            }
            Expr::Nested(inner) => pending.push(inner),
            _ => {}
        }
    }
    Ok(())
}

fn check_can_repeat(test: &mut Expr, state: &SessionState) -> Result<()> {
    let mut copies = 0;
    walk(test, &mut |node| {
        match node {
            Node::Relation(own) => copies += usize::from(is_rows(own)),
            Node::Expr(Expr::Function(call))
                if let Some(name) = last_part(&call.name).map(str::to_lowercase)
                    && let Some(function) = state.scalar_functions().get(&name)
                    && function.signature().volatility == Volatility::Volatile =>
            {
                bail!(
                    Unsupported,
                    "this IN of several columns would call {name} more than once for a row; store \
                     the rows with CREATE TABLE … AS first, or use EXISTS"
                )
            }
            _ => {}
        }
        if copies > MAX_INNER_COPIES {
            bail!(
                TooLarge,
                "too many tests of (…) IN (SELECT …) are inside one another; use EXISTS"
            );
        }
        Ok(())
    })
}

/// Inside the subquery, an aggregate would be of that subquery's rows.
fn check_no_aggregate(row: &mut Vec<Expr>, state: &SessionState) -> Result<()> {
    let mut depth = 0;
    walk(row, &mut |node| {
        match node {
            Node::Query(_) => depth += 1,
            Node::QueryEnd(_) => depth -= 1,
            Node::Expr(Expr::Function(call))
                if depth == 0
                    && (call.over.is_some()
                        || state
                            .aggregate_functions()
                            .contains_key(&call.name.to_string().to_lowercase())) =>
            {
                bail!(
                    Unsupported,
                    "the row of (…) IN (SELECT …) cannot have {call}; compute that in a subquery of FROM"
                )
            }
            _ => {}
        }
        Ok(())
    })
}

fn is_row_test(expr: &Expr) -> bool {
    matches!(expr, Expr::InSubquery { expr, .. } if matches!(**expr, Expr::Tuple(_)))
}

fn is_rows(relation: &TableFactor) -> bool {
    matches!(relation, TableFactor::Derived { alias: Some(own), .. } if own.name.value == ROWS)
}

/// A row, and the subquery to look for it in. In the SQL of its methods, `$0` is the row's first value.
struct RowTest {
    row: Vec<Expr>,
    subquery: Box<Query>,
}

impl RowTest {
    /// The test that an expression is, and whether it is `NOT IN`.
    fn of(expr: &Expr) -> Option<(Self, bool)> {
        let Expr::InSubquery { expr, subquery, negated } = expr else { return None };
        let Expr::Tuple(row) = &**expr else { return None };
        let mut subquery = subquery.clone();
        alias_repeats(&mut subquery.body);
        Some((Self { row: row.clone(), subquery }, *negated))
    }

    fn each(&self, part: impl Fn(usize) -> String, separator: &str) -> String {
        (0..self.row.len()).map(part).join(separator)
    }

    fn equality(&self) -> String {
        self.each(|at| format!("{ROWS}_{at} = ${at}"), " AND ")
    }

    fn exists(&self, condition: &str) -> String {
        let columns = self.each(|at| format!("{ROWS}_{at}"), ", ");
        format!("EXISTS (SELECT 1 FROM (SELECT 1) AS {ROWS} ({columns}) WHERE {condition})")
    }

    fn three_valued(&self, negated: bool) -> Result<Expr> {
        let equality = self.equality();
        let inner_has_null = self.each(|at| format!("{ROWS}_{at} IS NULL"), " OR ");
        let outer_has_null = self.each(|at| format!("${at} IS NULL"), " OR ");
        let unknown_if = |side| self.exists(&format!("{side} AND ({equality}) IS NULL"));
        // The second is an equality, so that a hash join passes over the rows that have no null.
        let by_inner = unknown_if(format!("({inner_has_null})"));
        let by_outer = unknown_if(format!("(NOT ({inner_has_null})) = ({outer_has_null})"));
        let (found, not) = (self.exists(&equality), if negated { "NOT" } else { "" });
        self.fill(&format!("({not} ({found} OR ({by_inner} OR {by_outer}) AND NULL::BOOLEAN))"))
    }

    /// Parses SQL of our own, and puts the row's values and the subquery into it.
    fn fill(&self, template: &str) -> Result<Expr> {
        if let SetExpr::Select(select) = &*self.subquery.body
            && let (values, columns) = (self.row.len(), select.projection.len())
            && values != columns
            && select.projection.iter().all(|own| {
                matches!(own, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. })
            })
            && columns > 0
        {
            bail!(
                InvalidInput,
                "IN has a row of {values} values, and a subquery that selects {columns}"
            );
        }
        let mut filled = default_parser(template)?.parse_expr()?;
        // Both are put in after their places have been visited, so they are not searched themselves.
        walk(&mut filled, &mut |node| {
            if let Node::ExprEnd(expr) = node {
                if let Expr::Value(own) = expr
                    && let Value::Placeholder(name) = &own.value
                    && let Ok(at) = name[1..].parse::<usize>()
                {
                    *expr = Expr::Nested(Box::new(self.row[at].clone()))
                }
            } else if let Node::QueryEnd(query) = node
                && let SetExpr::Select(select) = &mut *query.body
                && let Some(from) = select.from.first_mut()
                && let TableFactor::Derived { subquery, .. } = &mut from.relation
            {
                subquery.clone_from(&self.subquery)
            }
            Ok(())
        })?;
        Ok(filled)
    }
}
