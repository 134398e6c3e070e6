//! Finding the line of the row that a table has refused, or that an expression has failed on.
//!
//! Rows do not carry their lines through a plan. So the statement's expressions are traced down to
//! the files, which are read once more: for the row that gives the refused row's values, or that
//! fails in the same way.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array, make_comparator};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;

use super::destination::Uses;
use crate::error::{Error, ErrorKind, RefusedValue, at_place};
use crate::load::{FileTable, ROW_LOCATION};
use crate::semantics::{Semantics, convert_array};
use crate::sql::repair::prepare_for_sql;

/// Each row that fails is evaluated by itself, which is slow. The search ends after this many.
const MAX_FAILURES: usize = 100_000;

/// Whether a statement has failed on its input, and has changed nothing.
pub(super) fn is_about_values(error: &DataFusionError) -> bool {
    ErrorKind::of(error) == Some(ErrorKind::InvalidInput)
        && !Error::find(error).is_some_and(Error::may_have_committed)
}

/// Starts an error with the file and line that caused it, if they can be found.
pub(crate) async fn blame(
    error: DataFusionError,
    uses: &Uses,
    state: &SessionState,
) -> DataFusionError {
    for (table, _) in uses.files.iter().filter(|_| is_about_values(&error)) {
        if let Ok(Some(place)) = find(&error, uses, table, state).await {
            return at_place(error, &place);
        }
    }
    error
}

/// `expr`, which is over `inputs`, as an expression over the columns of `table` alone.
fn trace(expr: &Expr, inputs: &[&LogicalPlan], table: &FileTable) -> Option<Expr> {
    let source = |column: &Column| {
        let holder = |input: &&'_ LogicalPlan| input.schema().maybe_index_of_column(column);
        let (input, at) = inputs.iter().find_map(|input| Some((*input, holder(input)?)))?;
        match input {
            _ if let Some(scanned) = FileTable::scanned_by(input) => {
                scanned.is_same(table).then(|| Column::new_unqualified(&column.name).into())
            }
            LogicalPlan::Projection(projection) => {
                trace(&projection.expr[at].clone().unalias(), &[&projection.input], table)
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                input.inputs().into_iter().find_map(|below| {
                    trace(&Column::from(below.schema().qualified_field(at)).into(), &[below], table)
                })
            }
            _ => trace(&column.clone().into(), &input.inputs(), table),
        }
    };
    let traced = expr.clone().transform_up(|node| match &node {
        Expr::Column(column) => {
            source(column).map(Transformed::yes).ok_or_else(|| plan_datafusion_err!("untraced"))
        }
        _ => Ok(Transformed::no(node)),
    });
    traced.ok().filter(|expr| expr.transformed).map(|expr| expr.data)
}

/// A fact about the row at fault: that it has the `refused` value, or else that evaluating it gives
/// the statement's error. A row fits the clue if that is true of any of `exprs`.
struct Clue<'a> {
    refused: Option<&'a RefusedValue>,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
}

fn clues<'a>(
    refused: &'a [RefusedValue],
    uses: &Uses,
    table: &FileTable,
    state: &SessionState,
) -> Result<Vec<Clue<'a>>> {
    let semantics = Semantics::of(state.config_options())?;
    let schema = DFSchema::try_from(Arc::clone(&table.schema))?;
    let (mut state, query) = (state.clone(), Vec::from_iter(&uses.query));
    prepare_for_sql(&mut state)?;
    let compile = |expr: &Expr, inputs: &[&LogicalPlan]| {
        let expr = semantics.analyze_expr(trace(expr, inputs, table)?, &schema).ok()?;
        state.create_physical_expr(expr, &schema).ok()
    };
    let of_value = |value: &'a RefusedValue| {
        let stored = uses.values.iter().filter(|(_, to)| to.as_ref() == Some(&value.column));
        let exprs = stored.filter_map(|(expr, _)| compile(expr, &query)).collect();
        Clue { refused: Some(value), exprs }
    };
    if !refused.is_empty() {
        return Ok(refused.iter().map(of_value).collect());
    }
    // The largest parts of the statement's expressions that need only the files.
    let mut exprs = vec![];
    let mut gather = |expr: &Expr, inputs: &[&LogicalPlan]| {
        expr.apply(|part| match compile(part, inputs) {
            Some(part) => {
                exprs.extend((!part.children().is_empty()).then_some(part));
                Ok(TreeNodeRecursion::Jump)
            }
            None => Ok(TreeNodeRecursion::Continue),
        })
    };
    uses.values.iter().try_for_each(|(value, _)| gather(value, &query).map(drop))?;
    for query in &query {
        query.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| gather(expr, &node.inputs()))
        })?;
    }
    Ok(vec![Clue { refused: None, exprs }])
}

/// Reads `table` again, and returns the file and line of the first row that fits the most clues.
async fn find(
    error: &DataFusionError,
    uses: &Uses,
    table: &FileTable,
    state: &SessionState,
) -> Result<Option<String>> {
    let clues = clues(Error::refused_row(error), uses, table, state)?;
    let must_fit = |clue: &Clue| clue.refused.is_none_or(|value| value.is_at_fault);
    if clues.iter().any(|clue| must_fit(clue) && clue.exprs.is_empty()) {
        // The value comes from several rows or relations.
        let is_clear = uses.files.len() == 1 && !Error::refused_row(error).is_empty();
        return Ok(is_clear.then(|| format!("'{}'", table.survey.source.location)));
    }
    let place = Arc::new(Field::new(ROW_LOCATION, DataType::Utf8, true));
    let schema = Schema::new(Vec::from_iter(table.schema.fields().iter().cloned().chain([place])));
    let mut batches = table.load(Arc::new(schema), None).execute(0, state.task_ctx())?;
    let (message, zone) = (error.to_string(), &table.survey.source.options.zone);
    let (mut best_score, mut best_place, mut ties) = (0, None, 0);
    let mut failures = 0;
    while failures < MAX_FAILURES
        && let Some(rows) = batches.try_next().await?
    {
        // How many clues each row fits, unless it misses one that it must fit.
        let mut scores = vec![Some(0); rows.num_rows()];
        for clue in &clues {
            let mut fits = vec![false; rows.num_rows()];
            for expr in &clue.exprs {
                evaluate(expr, &rows, &mut fits, &mut |values, fits| {
                    match (values, clue.refused) {
                        (Ok(values), Some(refused)) => {
                            let refused = convert_array(&refused.value, values.data_type(), zone)?;
                            let compare = make_comparator(&values, &refused, Default::default())?;
                            (0..fits.len()).for_each(|row| fits[row] |= compare(row, 0).is_eq());
                        }
                        (Ok(_), None) => {}
                        (Err(failure), refused) => {
                            failures += 1;
                            fits[0] |= refused.is_none() && message.contains(&cause_of(&failure));
                        }
                    }
                    Ok(())
                })?;
            }
            for (score, fits) in scores.iter_mut().zip(fits) {
                *score =
                    score.filter(|_| fits || !must_fit(clue)).map(|sum| sum + usize::from(fits));
            }
        }
        for (score, place) in scores.into_iter().zip(rows[ROW_LOCATION].as_string::<i32>()) {
            match score {
                Some(score) if score > best_score => {
                    (best_score, best_place, ties) = (score, place.map(str::to_owned), 0)
                }
                _ => ties += usize::from(score == Some(best_score)),
            }
        }
    }
    // The statement may have skipped the first of several rows that fit equally well.
    let doubt = if ties > 0 { ", or a later row like it" } else { "" };
    Ok(best_place.map(|place| place + doubt))
}

/// Evaluates `expr`, bisecting `rows` where it fails. Gives `visit` the values of each run of rows
/// that succeeds, and the error of each row that fails, with the matching slice of `marks`.
fn evaluate(
    expr: &Arc<dyn PhysicalExpr>,
    rows: &RecordBatch,
    marks: &mut [bool],
    visit: &mut impl FnMut(Result<ArrayRef>, &mut [bool]) -> Result<()>,
) -> Result<()> {
    match expr.evaluate(rows).and_then(|values| values.into_array(marks.len())) {
        Err(_) if marks.len() != 1 => {
            let (first, second) = marks.split_at_mut(marks.len() / 2);
            let halves = [(0, first), (rows.num_rows() as u64 / 2, second)];
            for (start, marks) in halves.into_iter().filter(|(_, marks)| !marks.is_empty()) {
                // A slice of lists would keep the items of other rows, which a cast may fail on.
                let half = UInt64Array::from_iter_values((start..).take(marks.len()));
                evaluate(expr, &take_record_batch(rows, &half)?, marks, visit)?;
            }
            Ok(())
        }
        values => visit(values, marks),
    }
}

fn cause_of(error: &DataFusionError) -> String {
    Error::find(error).map_or_else(|| error.find_root().strip_backtrace(), Error::to_string)
}
