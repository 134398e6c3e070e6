//! Letting through DataFusion's SQL planner the operands that only analysis can give their types.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{ExprSchemable, Operator, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::cast::instant_type;

/// Casts operands for which the planner would find no type, and fail.
#[derive(Debug)]
pub(crate) struct UnplannableOperands;

impl ExprPlanner for UnplannableOperands {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        use DataType::{Int64, Null, Timestamp};
        let is_bitwise = matches!(
            expr.op,
            BitwiseAnd | BitwiseOr | BitwiseXor | PGBitwiseShiftLeft | PGBitwiseShiftRight
        );
        if !is_bitwise && expr.op != Minus {
            return Ok(PlannerResult::Original(expr));
        }
        match (expr.left.get_type(schema), expr.right.get_type(schema)) {
            // A column of a set operation whose first branch is NULL.
            (Ok(Null), Ok(Null)) if is_bitwise => expr.left = cast(expr.left, Int64),
            // A column, which is in UTC, and a literal or `now()`, which is in the session's zone.
            (Ok(ours @ Timestamp(_, Some(_))), Ok(theirs @ Timestamp(_, Some(_))))
                if BinaryTypeCoercer::new(&ours, &Operator::Minus, &theirs)
                    .get_result_type()
                    .is_err() =>
            {
                expr.left = cast(expr.left, instant_type());
                expr.right = cast(expr.right, instant_type());
            }
            _ => {}
        }
        Ok(PlannerResult::Original(expr))
    }
}
