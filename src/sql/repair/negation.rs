//! Negating an unsigned integer, such as a rank, which DataFusion's planner refuses.

use std::ops::ControlFlow;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, VisitorMut};

use super::queries::call;
use crate::semantics::SIGNED;

/// Whether planning has failed on the negation of an unsigned integer.
pub(crate) fn is_unsigned_negation(error: &DataFusionError) -> bool {
    error.diagnostic().is_some_and(|own| own.message.starts_with("- cannot be used with UInt"))
}

/// The operand of a minus sign, unless that is part of a number.
fn negated(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(**expr, Expr::Value(_)) => {
            Some(expr)
        }
        _ => None,
    }
}

/// The visitor that stops at the first negation.
pub(crate) struct FindNegation;

impl VisitorMut for FindNegation {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        negated(expr).map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
    }
}

/// The visitor that gives the operand of each negation a signed type.
pub(crate) struct SignOperands;

impl VisitorMut for SignOperands {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(operand) = negated(expr) {
            *operand = call(SIGNED, [operand.clone()]);
        }
        ControlFlow::Continue(())
    }
}
