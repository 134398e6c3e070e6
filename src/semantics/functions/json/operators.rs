//! `->` and `->>`, and reading JSON text or a variant as the type that it meets.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::calls::accessor;
use super::get::JsonGet;
use super::text::ToJson;
use crate::error::bail;
use crate::semantics::analyzer::ExprAnalyzer;
use crate::semantics::functions::kernel::Kernel;
use crate::semantics::utils::literal_text;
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
            BinaryOperator::Arrow => accessor("json_get"),
            BinaryOperator::LongArrow => accessor("json_as_text"),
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
    /// Prepares the result of `->`, or a variant, to be converted to a scalar type: a string loses
    /// its quotes, and `null` becomes null. Any other value is kept.
    pub(crate) fn unquoted_for(&self, value: Expr, to: &DataType) -> Result<Expr> {
        if to.is_nested() || to.is_binary() {
            return Ok(value);
        }
        Ok(match JsonGet::Json.arguments_in(&value) {
            Some(args) if !to.is_string() => JsonGet::Text.call(args.to_vec()),
            None if is_variant(&self.type_of(&value)?) => {
                let memory_limit = self.plans.semantics.memory_limit;
                JsonGet::Text.call(vec![ToJson { memory_limit }.call(vec![value])])
            }
            _ => value,
        })
    }
}

/// Reads `body -> 'name' = 'Ann'` as `->>`, since it would otherwise never be true. A literal that
/// is `null`, or in double quotes, is already JSON.
pub(crate) fn unquote_beside_text(compared: &mut [&mut Expr]) {
    let is_plain = |text: &str| !text.starts_with('"') && text != "null";
    if compared.iter().any(|own| literal_text(own).is_some_and(is_plain)) {
        for value in compared {
            if let Some(args) = JsonGet::Json.arguments_in(value) {
                **value = JsonGet::Text.call(args.to_vec());
            }
        }
    }
}
