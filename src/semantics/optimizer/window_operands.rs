//! Computing the wide operands of window functions below the window.
//!
//! DataFusion evaluates a function's arguments, filter and keys over all the rows that the window
//! holds, which may be a whole partition, and copies any constant for each of them. A projection does
//! so a few rows at a time, and its results count as part of the rows that are held or spilled.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Window, ident};
use datafusion::optimizer::ApplyOrder;

use super::rule::{LogicalRule, rule_fn};
use crate::error::bail;
use crate::semantics::utils::{columns_of, fresh_name, keeping_name};

/// The most that a constant may take if it stays in the window, as the default of `lag` must.
const MAX_CONSTANT_BYTES: usize = 4 << 10;

pub(super) fn project_window_operands() -> LogicalRule {
    rule_fn("weir_project_window_operands", Some(ApplyOrder::BottomUp), |plan, _| {
        let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
        let mut operands = WideOperands { schema: window.input.schema(), found: vec![] };
        let rewrite =
            |function: &Expr| keeping_name(function.clone(), |own| operands.take_from(own));
        let functions = window.window_expr.iter().map(rewrite).collect::<Result<Vec<_>>>()?;
        if operands.found.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let mut columns = columns_of(window.input.schema());
        columns.extend(operands.found.into_iter().map(|(operand, name)| operand.alias(name)));
        let below =
            LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(&window.input))?);
        let window = LogicalPlan::Window(Window::try_new(functions, Arc::new(below))?);
        let above = Projection::try_new(columns_of(plan.schema()), Arc::new(window))?;
        Ok(Transformed::yes(LogicalPlan::Projection(above)))
    })
}

/// The operands that are to be computed below one window, with the names of their columns.
struct WideOperands<'a> {
    schema: &'a DFSchema,
    found: Vec<(Expr, String)>,
}

impl WideOperands<'_> {
    /// Replaces the wide operands of a window function with columns.
    fn take_from(&mut self, function: Expr) -> Result<Expr> {
        let function = function.unalias();
        if let Expr::WindowFunction(call) = &function {
            refuse_large_options(call)?;
        }
        let replace = |operand: Expr| {
            if !self.is_wide(&operand)? {
                return Ok(Transformed::no(operand));
            }
            let name = match self.found.iter().find(|(known, _)| *known == operand) {
                Some((_, name)) => name,
                None => &self.found.push_mut((operand, fresh_name("operand"))).1,
            };
            Ok(Transformed::yes(ident(name)))
        };
        function.map_children(replace).data()
    }

    /// Whether any part of an operand may make values that are far larger than the row's own.
    fn is_wide(&self, operand: &Expr) -> Result<bool> {
        let is_wide = |part: &Expr| {
            Ok(match part {
                Expr::Column(_) => false,
                Expr::Cast(cast) if cast.expr.try_as_col().is_some() => false,
                Expr::Literal(value, _) => value.size() > MAX_CONSTANT_BYTES,
                _ => {
                    let kind = part.get_type(self.schema)?;
                    kind.is_string() || kind.is_binary() || kind.is_nested()
                }
            })
        };
        // Two calls of a volatile function must not become one.
        Ok(!operand.is_volatile() && !operand.contains_outer() && operand.exists(is_wide)?)
    }
}

/// Refuses a large constant after the first argument. DataFusion takes only a literal there.
fn refuse_large_options(call: &WindowFunction) -> Result<()> {
    let constants = call.params.args.iter().skip(1).filter_map(Expr::as_literal);
    if let Some(bytes) = constants.map(|value| value.size()).find(|&own| own > MAX_CONSTANT_BYTES) {
        bail!(
            TooLarge,
            "the window function {} is given a constant of {bytes} bytes, and the limit on one after \
             its first argument is {MAX_CONSTANT_BYTES}; apply it to the result, as with coalesce",
            call.fun.name()
        );
    }
    Ok(())
}
