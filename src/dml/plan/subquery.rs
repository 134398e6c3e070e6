//! Turning the subqueries of a statement that changes rows into joins with the table's rows.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, ident};
use datafusion::physical_plan::ExecutionPlan;

use super::pipeline::{Pipeline, nullable, without_dictionaries};
use crate::dml::expr::is_within;
use crate::engine::join::JoinKind;
use crate::error::bail;
use crate::semantics::{Answer, Decorrelated, SubqueryTest, Usage, has_subquery, subquery_of};

impl Pipeline<'_> {
    /// Lowers a condition that rows must pass. If it is itself a test for a match, rows that
    /// have none need never be read.
    pub(crate) async fn lower_condition(&mut self, condition: Expr) -> Result<Expr> {
        match SubqueryTest::of(&condition)? {
            Some(test) if !test.is_negated && is_within(&condition, &self.schema)? => {
                let lowered = self.lower(test, true).await?;
                self.lower_subqueries(lowered).await
            }
            _ => self.lower_subqueries(condition).await,
        }
    }

    /// Replaces each subquery with columns that a join adds to the rows.
    pub(crate) async fn lower_subqueries(&mut self, expr: Expr) -> Result<Expr> {
        let expr = self.lower_subqueries_within(expr).await?;
        if has_subquery(&expr)? {
            bail!(InvalidInput, "a subquery uses a column that is not in scope here");
        }
        Ok(expr)
    }

    /// Like [`Self::lower_subqueries`], but leaves those that use columns that these rows lack.
    pub(crate) async fn lower_subqueries_within(&mut self, mut expr: Expr) -> Result<Expr> {
        loop {
            let mut innermost = None;
            expr.apply(|node| {
                if subquery_of(node).is_some() && is_within(node, &self.schema)? {
                    innermost = SubqueryTest::of(node)?.map(|test| (node.clone(), test));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
            let Some((node, test)) = innermost else { return Ok(expr) };
            let lowered = self.lower(test, false).await?;
            // Two tests that are spelt alike have one result, unless they are volatile.
            let mut uses_left = if node.is_volatile() { 1 } else { usize::MAX };
            let replace = |e| {
                if e != node || uses_left == 0 {
                    return Ok(Transformed::no(e));
                }
                uses_left -= 1;
                Ok(Transformed::yes(lowered.clone()))
            };
            expr = expr.transform_up(replace).data()?;
        }
    }

    /// Joins the rows with a subquery, and returns the test's result. If the test `is_required`,
    /// rows that fail it may be dropped.
    async fn lower(&mut self, mut test: SubqueryTest, is_required: bool) -> Result<Expr> {
        if let Usage::Any { operand, .. } = &mut test.usage
            && operand.is_volatile()
        {
            let value = Box::pin(self.lower_subqueries(std::mem::take(operand))).await?;
            **operand = self.compute(value)?;
        }
        let Decorrelated { plan, condition, answer } =
            test.decorrelate(&self.schema, self.whole_table.as_ref())?;
        let condition = self.lower_within_pair(condition).await?;
        let value = match (answer, &test.usage) {
            (Answer::Result(result), _) | (Answer::ValueOfEach(result), Usage::Value) => {
                let (plan, schema) = self.build_side(plan).await?;
                return self
                    .join(plan, &schema, condition, JoinKind::Single, false)
                    .map(|()| result);
            }
            (Answer::ValueOfEach(value), _) => value,
        };
        let comparison = self.lower_within_pair(test.comparison(value)).await?;
        let (mark, (plan, schema)) = (ident(self.next_name()), self.build_side(plan).await?);
        match comparison {
            Some(Expr::BinaryExpr(equality))
                if !is_required && equality.op == Operator::Eq && test.is_uncorrelated() =>
            {
                let kind = equality.right.get_type(&schema)?;
                let probe = equality.left.cast_to(&kind, &self.schema)?;
                let key = self.key(probe, *equality.right, &schema, false)?;
                self.push_join(plan, &schema, vec![key], None, JoinKind::In, false)?;
            }
            Some(comparison) if !is_required => {
                let comparison =
                    self.planner.predicate(comparison, &Arc::new(self.schema.join(&schema)?))?;
                self.join(plan, &schema, condition, JoinKind::Any(comparison), false)?;
            }
            _ => {
                let on = conjunction(comparison.into_iter().chain(condition));
                self.join(plan, &schema, on, JoinKind::Exists, is_required)?;
            }
        }
        Ok(test.result(mark))
    }

    /// Lowers the subqueries in part of a join's condition, each of which is about these rows.
    async fn lower_within_pair(&mut self, expr: Option<Expr>) -> Result<Option<Expr>> {
        match expr {
            Some(expr) => Box::pin(self.lower_subqueries(expr)).await.map(Some),
            None => Ok(None),
        }
    }

    async fn build_side(
        &self,
        query: LogicalPlan,
    ) -> Result<(Arc<dyn ExecutionPlan>, DFSchemaRef)> {
        let query = without_dictionaries(query)?;
        let schema = Arc::new(nullable(query.schema().iter())?);
        Ok((self.planner.query(query).await?, schema))
    }
}
