//! Simplifying expressions, by a short list of identities that hold for null too.
//!
//! DataFusion's simplifier has many more rewrites. Some turn an unknown into true or false, some
//! drop a cast that rounds, and some trust a nullability that its plans do not keep.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Between, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, binary_expr, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;

use super::rule::{LogicalRule, rule_fn};
use super::unwrap_cast::{compare_uncast, year_as_range};
use crate::semantics::utils::{rewrite_expressions, scope_of};

/// Functions whose own simplifications change a result: for a null, a NaN or a negative number.
const UNSOUND: [&str; 6] = ["array_has", "concat", "concat_ws", "log", "power", "regexp_like"];

/// Simplifies analyzed expressions over one schema.
pub(crate) struct Simplifier(SimplifyContext);

impl Simplifier {
    pub(crate) fn for_rule(schema: DFSchemaRef, config: &dyn OptimizerConfig) -> Self {
        let context =
            SimplifyContext::builder().with_schema(schema).with_config_options(config.options());
        Self(context.with_query_execution_start_time(config.query_execution_start_time()).build())
    }

    pub(crate) fn simplify(&self, expr: Expr) -> Result<Expr> {
        expr.transform_up(|expr| self.node(expr).map(Transformed::yes)).data()
    }

    /// Simplifies one node, whose operands have been simplified.
    fn node(&self, expr: Expr) -> Result<Expr> {
        let expr = match expr {
            Expr::ScalarFunction(ScalarFunction { func, args })
                if !UNSOUND.contains(&func.name()) =>
            {
                match func.simplify(args, &self.0)? {
                    ExprSimplifyResult::Simplified(simpler) => simpler,
                    ExprSimplifyResult::Original(args) => {
                        Expr::ScalarFunction(ScalarFunction { func, args })
                    }
                }
            }
            other => other,
        };
        if let Some(value) = self.fold(&expr)? {
            return Ok(value);
        }
        Ok(match expr {
            Expr::Not(inner) => negate(*inner),
            Expr::Cast(cast)
                if cast.field.metadata().is_empty()
                    && self.type_of(&cast.expr)? == *cast.field.data_type() =>
            {
                *cast.expr
            }
            Expr::Between(Between { expr, negated, low, high }) if !expr.is_volatile() => {
                let above = self.compare(Expr::clone(&expr), Operator::GtEq, *low)?;
                let within =
                    and_or(above, Operator::And, self.compare(*expr, Operator::LtEq, *high)?);
                if negated { negate(within) } else { within }
            }
            Expr::InList(InList { expr, mut list, negated }) if list.len() == 1 => {
                let op = if negated { Operator::NotEq } else { Operator::Eq };
                self.compare(*expr, op, list.remove(0))?
            }
            Expr::InList(InList { mut expr, mut list, negated }) => {
                compare_uncast(&mut expr, &mut list, self.0.schema())?;
                Expr::InList(InList { expr, list, negated })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_logic_operator() => {
                and_or(*left, op, *right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
                self.compare(*left, op, *right)?
            }
            other => other,
        })
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(self.0.schema())
    }

    /// Constant-folds a node whose operands are literals. A node that fails to evaluate is kept, so
    /// that it fails only if a row reaches it.
    fn fold(&self, expr: &Expr) -> Result<Option<Expr>> {
        let is_pure = match expr {
            Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Volatile,
            // A `TryCast` to the same type keeps a scalar subquery's value nullable, so it stays.
            Expr::TryCast(cast) => self.type_of(&cast.expr)? != *cast.field.data_type(),
            Expr::Between(_)
            | Expr::BinaryExpr(_)
            | Expr::Case(_)
            | Expr::Cast(_)
            | Expr::InList(_)
            | Expr::IsFalse(_)
            | Expr::IsNotFalse(_)
            | Expr::IsNotNull(_)
            | Expr::IsNotTrue(_)
            | Expr::IsNull(_)
            | Expr::IsTrue(_)
            | Expr::Like(_)
            | Expr::Negative(_)
            | Expr::Not(_) => true,
            _ => false,
        };
        let is_literal = |operand: &Expr| match operand {
            Expr::Literal(..) => Ok(TreeNodeRecursion::Continue),
            Expr::Alias(alias) if alias.expr.as_literal().is_some() => {
                Ok(TreeNodeRecursion::Continue)
            }
            _ => Ok(TreeNodeRecursion::Stop),
        };
        if !is_pure || expr.apply_children(is_literal)? == TreeNodeRecursion::Stop {
            return Ok(None);
        }
        let evaluate = || -> Result<Expr> {
            let (nothing, mut properties) = (DFSchema::empty(), ExecutionProps::new());
            properties.config_options = Some(Arc::clone(self.0.config_options()));
            let context = PhysicalPlanningContext::default();
            let planned = create_physical_expr(expr, &nothing, &properties, &context)?;
            let one = RecordBatchOptions::new().with_row_count(Some(1));
            let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one)?;
            let value = ScalarValue::try_from_array(&planned.evaluate(&row)?.into_array(1)?, 0)?;
            let metadata = Some(expr.metadata(&nothing)?).filter(|own| !own.is_empty());
            Ok(Expr::Literal(value.cast_to(&self.type_of(expr)?)?, metadata))
        };
        Ok(evaluate().ok())
    }

    /// Normalises a comparison: a literal goes on the right and, if possible, a bare column on the
    /// left.
    fn compare(&self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
        if left.as_literal().is_some()
            && right.as_literal().is_none()
            && let Some(op) = op.swap()
        {
            return self.compare(right, op, left);
        }
        if op.returns_null_on_null() && right.as_literal().is_some_and(ScalarValue::is_null) {
            return Ok(lit(ScalarValue::Boolean(None)));
        }
        compare_uncast(&mut left, std::slice::from_mut(&mut right), self.0.schema())?;
        let range = year_as_range(&left, op, &right, self.0.schema())?;
        Ok(range.unwrap_or_else(|| binary_expr(left, op, right)))
    }
}

fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Negates a condition by pushing `NOT` down to its comparisons, so that statistics can prune.
fn negate(condition: Expr) -> Expr {
    match condition {
        Expr::Not(inner) => *inner,
        Expr::IsNull(inner) => Expr::IsNotNull(inner),
        Expr::IsNotNull(inner) => Expr::IsNull(inner),
        Expr::InList(list) => Expr::InList(InList { negated: !list.negated, ..list }),
        Expr::Literal(ScalarValue::Boolean(value), _) => {
            lit(ScalarValue::Boolean(value.map(|own| !own)))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            negate(*left).or(negate(*right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            negate(*left).and(negate(*right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if is_comparison(op)
                && let Some(op) = op.negate() =>
        {
            binary_expr(*left, op, *right)
        }
        other => !other,
    }
}

/// Builds `AND` or `OR`. Conjuncts common to both sides of an `OR` are factored out, since they may
/// be join keys.
fn and_or(left: Expr, op: Operator, right: Expr) -> Expr {
    let (decisive, neutral) = (lit(op == Operator::Or), lit(op == Operator::And));
    if left == decisive || right == neutral {
        return left;
    } else if right == decisive || left == neutral {
        return right;
    } else if op == Operator::And {
        return left.and(right);
    }
    let (ours, theirs) = (split_conjunction(&left), split_conjunction(&right));
    let shared = Vec::from_iter(
        ours.iter().copied().filter(|own| theirs.contains(own) && !own.is_volatile()),
    );
    let Some(required) = conjunction(shared.iter().copied().cloned()) else {
        return left.or(right);
    };
    let rest = |side: Vec<&Expr>| {
        conjunction(side.into_iter().filter(|own| !shared.contains(own)).cloned())
    };
    match (rest(ours), rest(theirs)) {
        (Some(ours), Some(theirs)) => required.and(ours.or(theirs)),
        _ => required,
    }
}

/// The rule that replaces DataFusion's `simplify_expressions`.
pub(super) fn simplify_expressions() -> LogicalRule {
    rule_fn("weir_simplify_expressions", Some(ApplyOrder::BottomUp), |plan, config| {
        if matches!(plan, LogicalPlan::Dml(_)) {
            return Ok(Transformed::no(plan));
        }
        let simplifier = Simplifier::for_rule(scope_of(&plan)?, config);
        rewrite_expressions(plan, |expr, _| simplifier.simplify(expr)).map(Transformed::yes)
    })
}
