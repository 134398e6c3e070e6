//! Repairs that would rename a result's columns, and so are made only after planning has failed.

use datafusion::common::SchemaError;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator};

use crate::semantics::{LABELLED, SIGNED};
use crate::sql::syntax::{Node, call, string, walk_datafusion};

/// One way in which planning fails, and the repair that cures it.
pub(crate) struct Remedy {
    /// Whether an expression could cause the failure.
    pub is_suspect: fn(&Expr) -> bool,
    /// Whether an error is that failure.
    pub is_needed: fn(&DataFusionError) -> bool,
    /// Repairs a suspect expression.
    apply: fn(&mut Expr),
    /// Whether a later error would show the repair, so that the first error is clearer.
    pub obscures_errors: bool,
}

impl Remedy {
    pub(crate) fn apply_to(&self, statement: &mut Statement) -> Result<()> {
        walk_datafusion(statement, &mut |node| {
            if let Node::ExprEnd(expr) = node
                && (self.is_suspect)(expr)
            {
                (self.apply)(expr);
            }
            Ok(())
        })
    }
}

pub(crate) static ON_FAILURE: [Remedy; 3] = [SIGN_OPERANDS, LABEL_CASTS, LABEL_BRACKETS];

/// DataFusion refuses to negate an unsigned integer, such as a rank.
const SIGN_OPERANDS: Remedy = Remedy {
    is_suspect: |expr| match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => !matches!(**expr, Expr::Value(_)),
        _ => false,
    },
    is_needed: |error| {
        error.diagnostic().is_some_and(|own| own.message.starts_with("- cannot be used with UInt"))
    },
    apply: |expr| {
        if let Expr::UnaryOp { expr: operand, .. } = expr {
            **operand = call(SIGNED, [Expr::clone(operand)]);
        }
    },
    obscures_errors: false,
};

/// DataFusion leaves casts out of an expression's name, and so refuses a query that has both
/// `sum(x)` and `sum(CAST(x AS DOUBLE))`.
const LABEL_CASTS: Remedy = Remedy {
    is_suspect: |expr| matches!(expr, Expr::Cast { .. }),
    is_needed: is_name_clash,
    apply: |expr| {
        if let Expr::Cast { kind, data_type, .. } = expr {
            let label = string(format!("{kind:?} {data_type}"));
            *expr = call(LABELLED, [expr.clone(), label]);
        }
    },
    obscures_errors: true,
};

/// Nor does a name show brackets, or more of a subquery than its column: `sum((a + b) * 2)` has the
/// name of `sum(a + b * 2)`.
const LABEL_BRACKETS: Remedy = Remedy {
    is_suspect: |expr| match expr {
        Expr::Nested(inner) => matches!(**inner, Expr::BinaryOp { .. }),
        other => matches!(other, Expr::Subquery(_)),
    },
    is_needed: is_name_clash,
    apply: |expr| *expr = call(LABELLED, [expr.clone(), string(expr.to_string())]),
    obscures_errors: true,
};

fn is_name_clash(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::SchemaError(cause, _) => {
            matches!(**cause, SchemaError::DuplicateUnqualifiedField { .. })
        }
        DataFusionError::Plan(message) => message.starts_with("Windows require unique"),
        _ => false,
    }
}
