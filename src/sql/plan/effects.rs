//! Making a table function that writes run once and to its end, whatever the query around it.
//!
//! The optimizer may drop a scan whose rows are not needed, as under `LIMIT 0`, and a query may
//! read one twice. So such functions are taken out of the query and run first, and the query
//! reads what they returned.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::engine::memory::assemble;
use crate::provider::Deferred;

/// What each function has returned, a row or two, as an extension for the query that reads them.
struct FunctionResults(Vec<Vec<RecordBatch>>);

/// Takes the functions that write out of a plan, and runs them before it.
pub(super) fn hoist(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut effects: Vec<Arc<dyn TableProvider>> = vec![];
    let query = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::TableScan(mut scan)
            if let Ok(function) = source_as_provider(&scan.source)
                && let Some(Deferred { is_effect: true, .. }) = function.downcast_ref() =>
        {
            let schema = function.schema();
            let at = effects.iter().position(|known| Arc::ptr_eq(known, &function));
            let at = at.unwrap_or_else(|| {
                effects.push(function);
                effects.len() - 1
            });
            let result = FunctionResultExec { schema: schema.clone(), function: at };
            let read = Deferred::new(schema, |_| async { Ok(result.over(vec![])) });
            scan.source = provider_as_source(Arc::new(read));
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    });
    let query = query?.data;
    if effects.is_empty() {
        return Ok(query);
    }

    let columns = Arc::clone(query.schema());
    Deferred::in_place_of("weir_effects", &columns, |schema| {
        move |state: SessionState| async move {
            let mut inputs = vec![];
            for function in &effects {
                if let Some(function) = function.downcast_ref::<Deferred>() {
                    inputs.push(function.plan(state.clone()).await?);
                }
            }
            inputs.push(state.create_physical_plan(&query).await?);
            Ok(EffectsExec { schema, functions: effects.len() }.over(inputs))
        }
    })
}

/// Runs each input but the last to its end, in order, and then returns the rows of the last.
struct EffectsExec {
    schema: SchemaRef,
    functions: usize,
}

impl Operator for EffectsExec {
    const NAME: &'static str = "WeirEffectsExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move {
            let mut returned = vec![];
            for input in 0..self.functions {
                returned.push(run.input(input)?.try_collect().await?);
            }
            let run =
                run.giving(|config| config.set_extension(Arc::new(FunctionResults(returned))));
            let rename = |rows: Result<RecordBatch>| {
                let (_, columns, count) = rows?.into_parts();
                assemble(self.schema.clone(), columns, count)
            };
            let mut query = run.input(self.functions)?.map(rename);
            while let Some(rows) = query.try_next().await? {
                output.emit(rows).await?;
            }
            Ok(())
        })])
    }

    fn details(&self) -> String {
        format!("functions={}", self.functions)
    }
}

/// The rows that a function has already returned.
#[derive(Clone)]
struct FunctionResultExec {
    schema: SchemaRef,
    /// Its position among the statement's functions.
    function: usize,
}

impl Operator for FunctionResultExec {
    const NAME: &'static str = "WeirFunctionResultExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let rows = run.given::<FunctionResults>()?.0[self.function].clone();
        Ok(vec![stream::iter(rows).map(Ok).boxed()])
    }

    fn details(&self) -> String {
        format!("columns=[{}]", self.schema.fields().iter().map(|field| field.name()).join(", "))
    }
}
