//! Planning the user's queries and expressions inside a statement that writes.

use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;

/// Hands queries to the session, so that they get the host's own rules and planner.
#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub state: &'a SessionState,
    /// Makes a query read the same snapshots as the rest of the statement.
    pub pin: &'a (dyn Fn(LogicalPlan) -> Result<LogicalPlan> + Sync),
}

impl Planner<'_> {
    pub(crate) async fn query(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        Box::pin(self.state.create_physical_plan(&(self.pin)(plan)?)).await
    }

    pub(crate) fn partitions(&self) -> usize {
        self.state.config().target_partitions()
    }

    /// Coerces and simplifies an expression that has no subquery.
    pub(crate) fn simplify(&self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(schema))
            .with_config_options(Arc::clone(self.state.config_options()))
            .with_query_execution_start_time(
                self.state.execution_props().query_execution_start_time,
            )
            .build();
        let simplifier = ExprSimplifier::new(context);
        simplifier.simplify(simplifier.coerce(expr, schema)?)
    }

    pub(crate) fn expr(&self, expr: Expr, schema: &DFSchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        self.state.create_physical_expr(self.simplify(expr, schema)?, schema)
    }

    /// Plans an expression that must be true, false or null.
    pub(crate) fn predicate(
        &self,
        expr: Expr,
        schema: &DFSchemaRef,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.expr(boolean(expr, schema)?, schema)
    }
}

/// Checks that an expression is a condition, and gives a bare NULL the type of one.
pub(crate) fn boolean(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    use datafusion::arrow::datatypes::DataType;
    use datafusion::logical_expr::ExprSchemable;
    match expr.get_type(schema)? {
        DataType::Boolean => Ok(expr),
        DataType::Null => expr.cast_to(&DataType::Boolean, schema),
        other => crate::error::bail!(InvalidInput, "the condition {expr} is {other}, not boolean"),
    }
}
