//! The stand-in for a `ProjectionExec` whose values may be far larger than its input.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::engine::exec::{Batches, ColumnSource, Operator, Plan, Run};
use crate::engine::memory::{AdaptiveSlicer, Budget, InputLimit, batch, may_copy_much};
use crate::pause::pause;

/// A projection that adds no more than this to a row cannot make a batch much larger.
const MAX_ADDED_BYTES: usize = 64;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let (schema, exprs) = (plan.schema(), projection.expr().to_vec());
    let computed = exprs.iter().zip(schema.fields()).filter(|(column, _)| !is_column(&column.expr));
    let added: Option<usize> = computed.map(|(_, field)| field.data_type().primitive_width()).sum();
    let may_expand = added.is_none_or(|bytes| bytes > MAX_ADDED_BYTES)
        || exprs.len() > projection.input().schema().fields().len() + MAX_ADDED_BYTES / 8
        || exprs.iter().any(|column| may_copy_much(&column.expr));
    let partitions = plan.output_partitioning().partition_count();
    Ok(may_expand.then(|| ProjectExec { exprs, schema, partitions }.in_place_of(plan)))
}

/// A projection of `input` that has the schema and the estimates of `other`.
pub(super) fn project_as(columns: Vec<Arc<dyn PhysicalExpr>>, input: Plan, other: &Plan) -> Plan {
    let (schema, partitions) = (other.schema(), input.output_partitioning().partition_count());
    let named = columns.into_iter().zip(schema.fields());
    let exprs = named.map(|(expr, field)| ProjectionExpr::new(expr, field.name())).collect();
    ProjectExec { exprs, schema, partitions }.equal_to(other, vec![input])
}

/// Whether an expression is a column, perhaps in another type.
fn is_column(expr: &Arc<dyn PhysicalExpr>) -> bool {
    expr.is::<Column>()
        || expr.downcast_ref::<CastExpr>().is_some_and(|cast| is_column(cast.expr()))
}

/// Evaluates its expressions on as many rows at a time as make one batch.
pub(crate) struct ProjectExec {
    pub exprs: Vec<ProjectionExpr>,
    pub schema: SchemaRef,
    pub partitions: usize,
}

impl ProjectExec {
    fn evaluate(&self, rows: &RecordBatch, budget: &Budget) -> Result<RecordBatch> {
        let mut computed_bytes = 0;
        let evaluate = |ProjectionExpr { expr, .. }: &ProjectionExpr| {
            let values = batch::evaluate(expr, rows)?;
            computed_bytes += if is_column(expr) { 0 } else { batch::array_bytes(&values) };
            budget.admit(InputLimit::Projection, computed_bytes, "a SELECT list").map(|()| values)
        };
        let columns = self.exprs.iter().map(evaluate).try_collect()?;
        batch::assemble(self.schema.clone(), columns, rows.num_rows())
    }
}

impl Operator for ProjectExec {
    const NAME: &'static str = "WeirProjectExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        ColumnSource::of(&self.exprs[column].expr)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        // The input, what is left of its latest batch, and the slicer of that batch.
        type State = (Arc<ProjectExec>, Budget, Batches, RecordBatch, AdaptiveSlicer);
        let next = |(this, budget, mut input, mut rows, mut slicer): State| async move {
            pause().await;
            loop {
                if let Some(output) = slicer.next(&mut rows, |rows| this.evaluate(rows, &budget))? {
                    return Ok(Some((output, (this, budget, input, rows, slicer))));
                }
                let Some(more) = input.try_next().await? else { return Ok(None) };
                rows = more;
            }
        };
        let empty = RecordBatch::new_empty(run.input_plan(0).schema());
        let project = |input| {
            let (budget, slicer) = (run.budget.clone(), AdaptiveSlicer::new(&run.budget));
            let state = (Arc::clone(&self), budget, input, empty.clone(), slicer);
            stream::try_unfold(state, next).fuse().boxed()
        };
        Ok(run.same_partitions(0)?.into_iter().map(project).collect())
    }

    fn details(&self) -> String {
        let columns = self.exprs.iter().map(|item| format!("{} as {}", item.expr, item.alias));
        format!("expr=[{}]", columns.format(", "))
    }
}
