//! Refusing an expression such as `concat(a, a, a, …)` before it makes a value that is too large.
//!
//! Joining different columns gives no more than their row already holds. So only the operands that
//! come from the same columns are checked, each as if the others were as large.

use std::collections::{BTreeSet, HashMap};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, Operator};
use itertools::Itertools;

use super::expanding::as_array;
use super::kernel::Kernel;
use crate::engine::memory::{InputLimit, JOINING_FUNCTIONS, Widths};
use crate::semantics::analyzer::ExprAnalyzer;
use crate::types::is_variant;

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
    /// Checks the size of each value that an expression joins to itself.
    pub(crate) fn check_repeats(&self, expr: Expr) -> Result<Expr> {
        let check = |mut node: Expr| {
            if !is_joining(&node) {
                return Ok(Transformed::no(node));
            }
            let mut operands = joined_operands(&mut node);
            for (operand, _) in &mut operands {
                **operand = self.check_repeats(std::mem::take(operand))?;
            }
            if operands.iter().all(|(own, _)| Repeated::called_by(own).is_none()) {
                let memory_limit = self.plans.semantics.memory_limit;
                let may_be_large = |own: &Expr| {
                    own.as_literal().is_none()
                        && self.type_of(own).is_ok_and(|kind| {
                            !(kind.is_primitive()
                                || kind.is_null()
                                || kind == DataType::Boolean
                                || is_variant(&kind))
                        })
                };
                operands.retain(|(own, _)| may_be_large(own));
                for (at, count) in repeats(&operands) {
                    let operand = &mut *operands[at].0;
                    *operand = Repeated { count, memory_limit }.call(vec![std::mem::take(operand)]);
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

/// The values that an expression joins, through any nesting, in the order of their evaluation. Each
/// comes with how often it is in the result: a separator is there once for each gap.
fn joined_operands(expr: &mut Expr) -> Vec<(&mut Expr, usize)> {
    let (mut operands, mut pending) = (vec![], vec![(expr, 1_usize)]);
    while let Some((expr, copies)) = pending.pop() {
        match (is_joining(expr), expr) {
            (true, Expr::BinaryExpr(both)) => {
                pending.extend([(&mut *both.right, copies), (&mut *both.left, copies)])
            }
            (true, Expr::ScalarFunction(call)) => {
                let gaps =
                    if call.name() == "concat_ws" { call.args.len().saturating_sub(2) } else { 1 };
                let copies_at = |at| if at == 0 { copies.saturating_mul(gaps) } else { copies };
                pending.extend(
                    call.args.iter_mut().enumerate().rev().map(|(at, own)| (own, copies_at(at))),
                );
            }
            (_, operand) => operands.push((operand, copies)),
        }
    }
    operands
}

/// The first position of each operand whose columns are in the result several times, and that count.
fn repeats(operands: &[(&mut Expr, usize)]) -> Vec<(usize, usize)> {
    let sources =
        Vec::from_iter(operands.iter().map(|(own, _)| BTreeSet::from_iter(own.column_refs())));
    let mut counts = HashMap::<_, usize>::new();
    for (source, (_, copies)) in sources.iter().zip(operands) {
        *counts.entry(source).or_default() += copies;
    }
    let firsts = (0..operands.len()).unique_by(|&at| &*operands[at].0);
    firsts.map(|at| (at, counts[&sources[at]])).filter(|&(_, count)| count > 1).collect()
}
