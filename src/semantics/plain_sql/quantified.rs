//! Recovering `x op ANY (array)` from DataFusion's plan, which is false where it should be unknown.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion::Jump;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Case, ColumnarValue, Expr, Operator, ScalarUDF, lit};
use datafusion::scalar::ScalarValue;
use datafusion_functions_nested::array_has::array_has_udf;
use datafusion_functions_nested::expr_fn::array_position;

use crate::error::bail;
use crate::semantics::functions::{AnyItem, Kernel};
use crate::semantics::utils::is_and_or;

/// Distinguishes an `array_has` written in SQL from the planner's form of `= ANY`. The session gets
/// the same function in a new `Arc`, so other queries are unaffected.
pub(crate) fn mark_written_array_has(state: &mut SessionState) -> Result<()> {
    if state.udf("array_has").is_ok_and(|known| Arc::ptr_eq(&known, &array_has_udf())) {
        state.register_udf(Arc::new(written_array_has()))?;
    }
    Ok(())
}

fn written_array_has() -> ScalarUDF {
    ScalarUDF::clone(&array_has_udf())
}

/// The arguments of a call that is either `= ANY` or a DataFrame's `array_has`.
fn ambiguous_call(expr: &Expr) -> Option<&[Expr]> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Arc::ptr_eq(&call.func, &array_has_udf()).then_some(&call.args)
}

/// Resolves the ambiguous calls in a filter condition to `array_has`. False and unknown both reject
/// a row, so there `= ANY` and `array_has` are equivalent.
pub(crate) fn as_condition(condition: Expr) -> Result<Expr> {
    let resolve = |expr: Expr| {
        Ok(match ambiguous_call(&expr) {
            Some(arguments) => {
                Transformed::new(written_array_has().call(arguments.to_vec()), true, Jump)
            }
            None if is_and_or(&expr) => Transformed::no(expr),
            None => Transformed::new(expr, false, Jump),
        })
    };
    condition.transform_down(resolve).data()
}

/// Gives one node the standard's meaning, if it is the planner's form of `ANY`.
pub(super) fn recover_any(expr: Expr) -> Result<Expr> {
    if let Some(arguments @ [list, value]) = ambiguous_call(&expr) {
        if expr.is_volatile() {
            bail!(Unsupported, "{AMBIGUOUS} for a volatile value; {REMEDY}");
        }
        let any = AnyItem(Operator::Eq).call(vec![value.clone(), list.clone()]);
        return Ok(SameAnswer.call(vec![written_array_has().call(arguments.to_vec()), any]));
    }
    let Expr::Case(mut case @ Case { expr: None, .. }) = expr else { return Ok(expr) };
    if let Some(list) = list_of_ordered_any(&case) {
        let has_null =
            array_position(list.clone(), lit(ScalarValue::Null), lit(1_i64)).is_not_null();
        // Without its ELSE NULL, the CASE means the same but will not be recovered twice.
        let found = Expr::Case(Case { else_expr: None, ..case });
        return Ok(found.or(has_null.and(lit(ScalarValue::Boolean(None)))));
    }
    for (when, _) in &mut case.when_then_expr {
        **when = as_condition(std::mem::take(when))?;
    }
    Ok(Expr::Case(case))
}

/// The array in the CASE that the planner makes of `ANY` with any operator but `=`. That CASE
/// compares the value with the least or greatest item, and so overlooks a null item.
fn list_of_ordered_any(case: &Case) -> Option<&Expr> {
    let [(has_bound, _), (has_list, no_bound)] = &case.when_then_expr[..] else { return None };
    let (Expr::IsNotNull(bound), Expr::IsNotNull(list)) = (&**has_bound, &**has_list) else {
        return None;
    };
    let Expr::ScalarFunction(bound) = &**bound else { return None };
    let is_bound = ["array_max", "array_min"].contains(&bound.name());
    let ends_unknown = case.else_expr.as_deref() == Some(&lit(ScalarValue::Boolean(None)));
    (is_bound && **no_bound == lit(false) && ends_unknown).then_some(list)
}

const AMBIGUOUS: &str = "DataFusion's planner does not tell = ANY (array) from array_has";
const REMEDY: &str =
    "use datafusion_weir::sql for the first, or the session's udf(\"array_has\") for the second";

/// The answer of both `array_has` and `= ANY`, or an error for a row where they differ.
#[derive(Debug, PartialEq, Eq, Hash)]
struct SameAnswer;

impl Kernel for SameAnswer {
    fn name(&self) -> String {
        "same_answer".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let mut answers = ColumnarValue::values_to_arrays(arguments)?;
        if *answers[0] != *answers[1] {
            bail!(Unsupported, "{AMBIGUOUS}, and a null makes them differ; {REMEDY}");
        }
        Ok(answers.swap_remove(0))
    }
}
