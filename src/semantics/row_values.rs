//! Comparing rows, such as `(a, b) = (1, 2)`, field by field.
//!
//! DataFusion compares them as structs, in which a null is a value like any other.

use datafusion::error::Result;
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::{Expr, Operator};

use super::analyzer::ExprAnalyzer;
use super::volatile::calls_volatile;
use crate::error::bail;

fn fields_of(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<StructFunc>() => Some(&call.args),
        _ => None,
    }
}

/// Whether `first` and `others` are all row constructors of the same length.
pub(super) fn are_rows<'a>(first: &Expr, others: impl IntoIterator<Item = &'a Expr>) -> bool {
    let length = |row: &Expr| fields_of(row).map(<[_]>::len);
    length(first)
        .is_some_and(|own| own > 0 && others.into_iter().all(|other| length(other) == Some(own)))
}

/// Refuses a row that calls a volatile function, since its fields may be evaluated twice.
fn check_not_volatile(row: &Expr) -> Result<()> {
    if calls_volatile(row)? {
        bail!(
            Unsupported,
            "Weir cannot compare this row, which calls a volatile function; select its fields in a \
             subquery first"
        );
    }
    Ok(())
}

impl ExprAnalyzer<'_> {
    /// `left op right` on rows, for a comparison that is unknown if an operand is null.
    pub(super) fn compare_rows(&self, left: &Expr, op: Operator, right: &Expr) -> Result<Expr> {
        let fields = |row| fields_of(row).unwrap_or_default().iter();
        if !matches!(op, Operator::Eq | Operator::NotEq) {
            [left, right].into_iter().try_for_each(check_not_volatile)?;
        }
        let mut result = None;
        for (ours, theirs) in fields(left).zip(fields(right)).rev() {
            let compare = |op| self.binary(ours.clone(), op, theirs.clone());
            result = Some(match (result, op) {
                (None, _) => compare(op)?,
                (Some(rest), Operator::Eq) => compare(op)?.and(rest),
                (Some(rest), Operator::NotEq) => compare(op)?.or(rest),
                (Some(rest), Operator::Lt | Operator::LtEq) => {
                    compare(Operator::Lt)?.or(compare(Operator::Eq)?.and(rest))
                }
                (Some(rest), _) => compare(Operator::Gt)?.or(compare(Operator::Eq)?.and(rest)),
            });
        }
        Ok(result.unwrap_or_default())
    }

    /// `row IN (list)`, as a balanced tree, since a list may be long.
    pub(super) fn row_in(&self, row: &Expr, list: &[Expr]) -> Result<Expr> {
        match list.split_at(list.len() / 2) {
            ([], [only]) => self.compare_rows(row, Operator::Eq, only),
            (first, second) => {
                check_not_volatile(row)?;
                Ok(self.row_in(row, first)?.or(self.row_in(row, second)?))
            }
        }
    }
}
