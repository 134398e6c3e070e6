//! Expressions that copy far more than their input: DataFusion's functions copy a constant once for
//! each row of a batch, and a concatenation may repeat a column many times.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

/// The copies of a constant of this size are small for any batch.
const SMALL_BYTES: usize = 512;
/// The most that the copies of a larger one may take at once.
const COPIED_BYTES: usize = 1 << 20;
/// So many copies of a batch's columns may be made at once.
const MAX_REPEATS: usize = 8;
/// The functions whose result holds all of their arguments.
pub(crate) const JOINING_FUNCTIONS: [&str; 4] =
    ["array_concat", "concat", "concat_ws", "make_array"];

/// How many rows to evaluate expressions on at once, so that the copies of their constants are small.
pub(crate) fn rows_per_evaluation<'a>(
    exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
) -> usize {
    match exprs.into_iter().map(largest_constant).max().unwrap_or(0) {
        ..=SMALL_BYTES => usize::MAX,
        bytes => COPIED_BYTES.div_ceil(bytes),
    }
}

/// Whether an expression may have to be evaluated on less than a batch at a time.
pub(crate) fn may_copy_much(expr: &Arc<dyn PhysicalExpr>) -> bool {
    largest_constant(expr) > SMALL_BYTES || slices_for_repeats(expr) > 1
}

/// Into how many slices to cut a batch, so that an expression's copies of its columns stay small.
pub(super) fn slices_for_repeats(expr: &Arc<dyn PhysicalExpr>) -> usize {
    match joined_columns(expr) {
        ..=MAX_REPEATS => 1,
        joined => joined.div_ceil(MAX_REPEATS * collect_columns(expr).len()),
    }
}

/// The most columns, with repeats, that any part of an expression joins into one value.
fn joined_columns(expr: &Arc<dyn PhysicalExpr>) -> usize {
    let joins = expr.downcast_ref().map(BinaryExpr::op) == Some(&Operator::StringConcat)
        || expr
            .downcast_ref()
            .map(ScalarFunctionExpr::name)
            .is_some_and(|own| JOINING_FUNCTIONS.contains(&own));
    match expr.downcast_ref::<InListExpr>() {
        Some(list) => joined_columns(list.expr()),
        None if joins => expr.children().into_iter().map(joined_columns).sum(),
        None => expr
            .children()
            .into_iter()
            .map(joined_columns)
            .fold(expr.is::<Column>().into(), usize::max),
    }
}

/// The bytes of the largest literal or scalar subquery that may be copied. A subquery that has not
/// run yet may have any size that its type allows.
fn largest_constant(expr: &Arc<dyn PhysicalExpr>) -> usize {
    if let Some(literal) = expr.downcast_ref::<Literal>() {
        literal.value().size()
    } else if expr.is::<ScalarSubqueryExpr>() {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        match (expr.evaluate(&no_rows), expr.data_type(no_rows.schema_ref())) {
            (Ok(ColumnarValue::Scalar(value)), _) => value.size(),
            (_, kind) => kind.ok().and_then(|kind| kind.primitive_width()).unwrap_or(usize::MAX),
        }
    } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
        largest_constant(list.expr())
    } else {
        let mut operands = expr.children();
        if takes_pattern(expr) && operands.get(1).is_some_and(|own| own.children().is_empty()) {
            operands.remove(1);
        }
        operands.into_iter().map(largest_constant).max().unwrap_or(0)
    }
}

/// Whether the second operand is a pattern. A constant one is not copied, but compiled each time.
fn takes_pattern(expr: &Arc<dyn PhysicalExpr>) -> bool {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let operator = expr.downcast_ref().map(BinaryExpr::op);
    matches!(operator, Some(RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch))
        || expr.is::<LikeExpr>()
        || expr.downcast_ref().map(ScalarFunctionExpr::name) == Some("regexp_replace")
}
