//! A repair to the expressions that the SQL parser gives.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

/// The parser gives `IS DISTINCT FROM` all that follows as its right side, even an AND or an OR.
/// This lifts those back above it, and above the NOT or AND that it may itself be under.
pub(crate) fn reassociate(expr: Expr) -> Expr {
    use BinaryOperator::{And, Or};
    fn wrap_first(
        right: Expr,
        looser: &[BinaryOperator],
        wrap: impl FnOnce(Box<Expr>) -> Expr,
    ) -> Expr {
        match right {
            Expr::BinaryOp { left, op, right } if looser.contains(&op) => {
                Expr::BinaryOp { left: Box::new(wrap_first(*left, looser, wrap)), op, right }
            }
            operand => wrap(Box::new(operand)),
        }
    }
    match expr {
        Expr::IsDistinctFrom(left, right) => {
            wrap_first(*right, &[And, Or], |r| Expr::IsDistinctFrom(left, r))
        }
        Expr::IsNotDistinctFrom(left, right) => {
            wrap_first(*right, &[And, Or], |r| Expr::IsNotDistinctFrom(left, r))
        }
        Expr::UnaryOp { op: op @ UnaryOperator::Not, expr } => {
            wrap_first(*expr, &[And, Or], |expr| Expr::UnaryOp { op, expr })
        }
        Expr::BinaryOp { left, op: And, right } => {
            wrap_first(*right, &[Or], |right| Expr::BinaryOp { left, op: And, right })
        }
        other => other,
    }
}
