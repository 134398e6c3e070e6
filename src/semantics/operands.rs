//! Getting operands past DataFusion's SQL planner when only analysis can work out their types.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, cast,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::context::Semantics;
use super::decimals::check_product;
use super::sets::is_intersect_or_except;
use super::subquery::is_lateral;
use super::timestamps::instant_type;
use super::utils::{any_expression, has_case, types_of};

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
        if !is_bitwise && !matches!(expr.op, Minus | Multiply) {
            return Ok(PlannerResult::Original(expr));
        }
        if expr.op == Minus {
            expr.left = with_analyzed_type(expr.left, schema);
            expr.right = with_analyzed_type(expr.right, schema);
        }
        match (expr.left.get_type(schema), expr.right.get_type(schema)) {
            (Ok(ours), Ok(theirs)) if expr.op == Multiply => check_product(&ours, &theirs)?,
            // The planner types a set operation's column as `Null` if its first branch is NULL.
            (Ok(Null), Ok(Null)) if is_bitwise => expr.left = cast(expr.left, Int64),
            // For example, a column in UTC minus a literal or `now()` in the session's zone.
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

impl Semantics {
    /// Casts the columns of a relation in FROM to their analyzed types, where DataFusion's planner
    /// would be misled by the first branch of a set operation or a CASE.
    pub(crate) fn with_settled_columns(&self, relation: LogicalPlan) -> Result<LogicalPlan> {
        let has_branches = |node: &LogicalPlan| match node {
            LogicalPlan::Union(_) => Ok(true),
            LogicalPlan::Join(join) => Ok(is_intersect_or_except(join)),
            other => any_expression(other, |expr| Ok(has_case(expr))),
        };
        if is_lateral(&relation) || !relation.exists(has_branches)? {
            return Ok(relation);
        }
        // An error is left for the analysis of the whole statement.
        let Ok(analyzed) = self.analyze(relation.clone()) else { return Ok(relation) };
        let (mut columns, mut is_changed) = (vec![], false);
        for ((table, planned), kind) in relation.schema().iter().zip(types_of(&analyzed)) {
            let mut column = Expr::from((table, planned));
            if !is_planned_alike(planned.data_type(), &kind) {
                column = cast(column, kind).alias_qualified(table.cloned(), planned.name());
                is_changed = true;
            }
            columns.push(column);
        }
        if !is_changed {
            return Ok(relation);
        }
        LogicalPlanBuilder::from(relation).project(columns)?.build()
    }
}

/// Whether the planner treats operands of both types alike: it singles out `Null` and `Date32`.
fn is_planned_alike(planned: &DataType, analyzed: &DataType) -> bool {
    let kind = |own: &DataType| (own.is_null(), *own == DataType::Date32);
    kind(planned) == kind(analyzed)
}

/// Casts an operand with a CASE to its analyzed type. The planner types a CASE by its first branch.
fn with_analyzed_type(operand: Expr, schema: &DFSchema) -> Expr {
    let planned =
        operand.get_type(schema).ok().filter(|own| !own.is_numeric() && has_case(&operand));
    let Some(planned) = planned else { return operand };
    // An error is left for the analysis of the whole statement.
    let analyzed = Semantics::utc().analyze_expr(operand.clone(), schema);
    match analyzed.and_then(|own| own.get_type(schema)) {
        Ok(kind) if !is_planned_alike(&planned, &kind) => cast(operand, kind),
        _ => operand,
    }
}
