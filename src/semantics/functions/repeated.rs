//! Refusing an expression such as `concat(a, a, a, …)` before it makes a value that is too large.
//!
//! Joining different values gives no more than their row already holds. Only a repeat can multiply it.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, Operator};

use super::expanding::as_array;
use super::kernel::Kernel;
use crate::engine::memory::{InputLimit, JOINING_FUNCTIONS, Widths};
use crate::semantics::analyzer::ExprAnalyzer;

/// Returns its argument, if `count` copies of each value would fit in a row.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Repeated {
    count: usize,
    memory_limit: usize,
}

impl Kernel for Repeated {
    fn name(&self) -> String {
        "weir_repeated".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let values = as_array(&arguments[0])?;
        let widest = Widths::of(&RecordBatch::try_from_iter([("value", values.clone())])?).widest();
        let subject = format_args!("a value that is joined to itself {} times", self.count);
        InputLimit::HeldRow.admit(widest.saturating_mul(self.count), self.memory_limit, subject)?;
        Ok(values)
    }
}

impl ExprAnalyzer<'_> {
    /// Checks the size of each text or list that an expression joins to itself.
    pub(crate) fn check_repeats(&self, expr: Expr) -> Result<Expr> {
        let check = |mut node: Expr| {
            if !is_joining(&node) {
                return Ok(Transformed::no(node));
            }
            let mut operands = joined_operands(&mut node);
            for operand in &mut operands {
                **operand = self.check_repeats(std::mem::take(operand))?;
            }
            if operands.iter().all(|own| Repeated::called_by(own).is_none()) {
                let memory_limit = self.plans.semantics.memory_limit;
                for (first, count) in repeats(&operands) {
                    let kind = self.type_of(operands[first])?;
                    if kind.is_string() || kind.is_binary() || matches!(kind, DataType::List(_)) {
                        let value = std::mem::take(operands[first]);
                        *operands[first] = Repeated { count, memory_limit }.call(vec![value]);
                    }
                }
            }
            Ok(Transformed::new(node, true, TreeNodeRecursion::Jump))
        };
        expr.transform_down(check).data()
    }
}

fn is_joining(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => *op == Operator::StringConcat,
        Expr::ScalarFunction(call) => JOINING_FUNCTIONS.contains(&call.name()),
        _ => false,
    }
}

/// The values that an expression joins, through any nesting, in the order of their evaluation.
fn joined_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    let (mut operands, mut pending) = (vec![], vec![expr]);
    while let Some(expr) = pending.pop() {
        match (is_joining(expr), expr) {
            (true, Expr::BinaryExpr(both)) => pending.extend([&mut *both.right, &mut *both.left]),
            (true, Expr::ScalarFunction(call)) => pending.extend(call.args.iter_mut().rev()),
            (_, operand) => operands.push(operand),
        }
    }
    operands
}

/// The first position and the count of each repeated operand. The length of SQL bounds the literals.
fn repeats(operands: &[&mut Expr]) -> Vec<(usize, usize)> {
    let mut seen = HashMap::<&Expr, (usize, usize)>::new();
    for (at, operand) in operands.iter().enumerate().filter(|(_, own)| own.as_literal().is_none()) {
        seen.entry(operand).or_insert((at, 0)).1 += 1;
    }
    seen.into_values().filter(|&(_, count)| count > 1).collect()
}
