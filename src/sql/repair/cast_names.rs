//! Telling apart expressions that differ only in their casts.
//!
//! DataFusion leaves casts out of an expression's name, and so refuses a query that has both
//! `sum(x)` and `sum(CAST(x AS DOUBLE))`.

use std::ops::ControlFlow;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{Expr, Value, VisitorMut};

use super::queries::call;
use crate::semantics::LABELLED;

/// Whether planning has failed in the way that such a query does.
pub(crate) fn is_name_clash(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::SchemaError(cause, _)
        if matches!(**cause, SchemaError::DuplicateUnqualifiedField { .. }))
}

/// The visitor that stops at the first cast that could be in a clash. That of a literal cannot,
/// unless it is among a function's arguments.
#[derive(Default)]
pub(crate) struct FindCast {
    has_seen_call: bool,
}

impl VisitorMut for FindCast {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.has_seen_call |= matches!(expr, Expr::Function(_));
        match expr {
            Expr::Cast { expr, .. } if self.has_seen_call || !matches!(**expr, Expr::Value(_)) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// The visitor that puts each cast's type in its name.
pub(crate) struct LabelCasts;

impl VisitorMut for LabelCasts {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Cast { kind, data_type, .. } = expr {
            let label = Expr::value(Value::SingleQuotedString(format!("{kind:?} {data_type}")));
            *expr = call(LABELLED, [expr.clone(), label]);
        }
        ControlFlow::Continue(())
    }
}
