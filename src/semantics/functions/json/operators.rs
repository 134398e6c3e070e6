//! `->` and `->>`, and casts of variants.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::calls::accessor;
use super::get::Accessor;
use crate::error::bail;
use crate::semantics::analyzer::ExprAnalyzer;
use crate::types::is_variant;

/// Plans `->` as `json_get`, and `->>` as `json_as_text`.
#[derive(Debug)]
pub(crate) struct JsonOperators;

impl ExprPlanner for JsonOperators {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let function = match expr.op {
            BinaryOperator::Arrow => accessor("json_get", Accessor::Text),
            BinaryOperator::LongArrow => accessor("json_as_text", Accessor::Text),
            _ => return Ok(PlannerResult::Original(expr)),
        };
        // DataFusion's parser reads `body ->> 'a' || 'b'` as `body ->> ('a' || 'b')`, and its plan
        // does not show whether there were brackets. Weir's parser leaves no such operand.
        let is_operation = |operand: &Expr| {
            use Expr::{Between, BinaryExpr, InList, IsNotNull, IsNull, Like};
            matches!(
                operand,
                Between(_) | BinaryExpr(_) | InList(_) | IsNotNull(_) | IsNull(_) | Like(_)
            )
        };
        if is_operation(&expr.left) || is_operation(&expr.right) {
            bail!(
                Unsupported,
                "DataFusion's parser takes the operators beside {op} for parts of its operands; \
                 write (json {op} key) in brackets, or call {}",
                function.name(),
                op = expr.op
            );
        }
        Ok(PlannerResult::Planned(function.call(vec![expr.left, expr.right])))
    }
}

impl ExprAnalyzer<'_> {
    /// Makes text of a variant that is to be cast to a scalar type. Any other value is kept.
    pub(crate) fn variant_as_text(&self, value: Expr, to: &DataType) -> Result<Expr> {
        if to.is_nested() || to.is_binary() || !is_variant(&self.type_of(&value)?) {
            return Ok(value);
        }
        self.node(accessor("json_as_text", Accessor::Text).call(vec![value]))
    }
}
