//! Subqueries: their types, and how they become joins.
//!
//! DataFusion's decorrelation rules are not used. They take an unknown `NOT IN` for true, drop an
//! OFFSET, and lose the row that an aggregate gives for empty input.

mod decorrelate;
mod joins;
mod pull_up;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, try_cast};

pub(crate) use self::decorrelate::{Answer, Decorrelated, SubqueryTest, Usage};
pub(super) use self::joins::{is_lateral, needs_joins, to_joins};
use self::pull_up::outer_references;
use super::analyzer::ExprAnalyzer;
use super::coercion::{Operand, Purpose};
use super::utils::{fresh_name, subquery_mut, subquery_of};
use crate::error::bail;

/// Whether a plan's one column has been made nullable in a way that no constant folding undoes.
fn stays_nullable(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Projection(top)
        if matches!(&top.expr[..], [Expr::Alias(only)] if matches!(*only.expr, Expr::TryCast(_))))
}

impl ExprAnalyzer<'_> {
    /// Analyzes a subquery, and gives it and its operand one type.
    pub(super) fn subquery(&self, mut expr: Expr) -> Result<Expr> {
        let Some(planned) = subquery_of(&expr) else { return Ok(expr) };
        let is_uncorrelated = planned.outer_ref_columns.is_empty();
        let mut plan = self.plans.within(self.schema, LogicalPlan::clone(&planned.subquery))?;
        let schema = Arc::clone(plan.schema());
        if !matches!(expr, Expr::Exists(_)) {
            let [field] = &schema.fields()[..] else {
                bail!(InvalidInput, "a subquery that gives values must have one column");
            };
            let mut value = Expr::from(schema.qualified_field(0));
            if let Expr::InSubquery(InSubquery { expr: operand, .. })
            | Expr::SetComparison(SetComparison { expr: operand, .. }) = &mut expr
            {
                let operands = [self.operand(operand)?, Operand::of_column(&plan, 0)];
                let common = self.plans.semantics.common_type(&operands, Purpose::Compare)?;
                self.cast_in_place(operand, &common)?;
                self.make_key(operand)?;
                let inner = self.plans.over(&schema);
                value = inner.cast(value, &common)?;
                inner.make_key(&mut value)?;
            } else if !field.is_nullable() || is_uncorrelated && !stays_nullable(&plan) {
                // A subquery with no row gives null, but DataFusion would trust a non-nullable
                // field.
                value = try_cast(value, field.data_type().clone());
            }
            if value.try_as_col().is_none() {
                let value = value.alias(fresh_name("value"));
                plan = LogicalPlanBuilder::from(plan).project([value])?.build()?;
            }
        }
        if let Some(subquery) = subquery_mut(&mut expr) {
            subquery.outer_ref_columns = outer_references(&plan)?;
            subquery.subquery = Arc::new(plan);
        }
        Ok(expr)
    }
}
