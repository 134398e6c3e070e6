//! In place of a window that needs whole partitions, which holds all of its input unreserved.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;

use super::Plan;
use crate::exec::{Batches, Emitter, Operator, Run, produce};
use crate::memory::{Budget, Whole, batch};
use crate::pause::pause;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    Ok(plan.downcast_ref::<WindowAggExec>().map(|window| {
        let partitions = plan.output_partitioning().partition_count();
        Window { functions: window.window_expr().to_vec(), schema: plan.schema(), partitions }
            .in_place_of(plan)
    }))
}

/// Evaluates window functions over an input that is sorted by their PARTITION BY.
///
/// It holds one window partition at a time, and refuses one that is too large for that.
struct Window {
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    partitions: usize,
}

impl Window {
    async fn run(
        self: Arc<Self>,
        mut input: Batches,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let keys = self.functions.first().map_or(&[][..], |function| function.partition_by());
        let field = |key: &Arc<dyn PhysicalExpr>| key.data_type(&self.schema).map(SortField::new);
        let converter = RowConverter::new(keys.iter().map(field).collect::<Result<_>>()?)?;
        let memory = budget.hold("Weir window", 0);
        // The rows of the partition that has begun and not ended, and its key.
        let (mut open, mut last_key) = (vec![], None::<OwnedRow>);
        while let Some(rows) = input.try_next().await? {
            let values = keys.iter().map(|key| key.evaluate(&rows)?.into_array(rows.num_rows()));
            let keys = converter.convert_columns(&values.collect::<Result<Vec<_>>>()?)?;
            let before = |row: usize| {
                row.checked_sub(1).map(|row| keys.row(row)).or(last_key.as_ref().map(OwnedRow::row))
            };
            let starts: Vec<_> =
                (0..keys.num_rows()).filter(|&row| before(row) != Some(keys.row(row))).collect();
            last_key = keys.iter().next_back().map(|key| key.owned());

            let (first, last) =
                (starts.first().copied().unwrap_or(0), starts.last().copied().unwrap_or(0));
            if !starts.is_empty() {
                open.push(rows.slice(0, first));
                self.close(std::mem::take(&mut open), &budget, &output).await?;
                memory.resize(0);
                let ends = starts.iter().map(|start| start - first).collect::<Vec<_>>();
                output.emit_some(self.evaluate(&rows.slice(first, last - first), &ends)?).await?;
            }
            let rest = batch::compact(rows.slice(last, rows.num_rows() - last))?;
            memory.grow(2 * batch::held_bytes(&rest) + self.result_bytes() * rest.num_rows());
            budget.admit(Whole::Group, memory.size(), "a partition of a window")?;
            open.push(rest);
            pause().await;
        }
        self.close(open, &budget, &output).await
    }

    /// What the results take for each row while they are computed.
    fn result_bytes(&self) -> usize {
        let bytes = |function: &Arc<dyn WindowExpr>| {
            let frame = function.get_window_frame();
            let is_constant = function.as_any().is::<PlainAggregateWindowExpr>()
                && frame.end_bound.is_unbounded();
            if is_constant { 16 } else { 2 * size_of::<ScalarValue>() }
        };
        self.functions.iter().map(bytes).sum()
    }

    /// Emits one whole partition.
    async fn close(
        &self,
        pieces: Vec<RecordBatch>,
        budget: &Budget,
        output: &Emitter,
    ) -> Result<()> {
        let Some(first) = pieces.first() else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &pieces)?;
        drop(pieces);
        for rows in self
            .evaluate(&rows, &[0, rows.num_rows()])?
            .into_iter()
            .flat_map(|rows| batch::split(rows, budget.batch_bytes()))
        {
            output.emit(batch::compact(rows)?).await?;
        }
        Ok(())
    }

    /// Adds the results to rows that are whole partitions, each from one of `ends` to the next.
    fn evaluate(&self, rows: &RecordBatch, ends: &[usize]) -> Result<Option<RecordBatch>> {
        if rows.num_rows() == 0 {
            return Ok(None);
        }
        let mut columns = rows.columns().to_vec();
        for function in &self.functions {
            let results = ends
                .windows(2)
                .map(|ends| function.evaluate(&rows.slice(ends[0], ends[1] - ends[0])));
            let results = results.collect::<Result<Vec<_>>>()?;
            columns.push(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        batch::assemble(self.schema.clone(), columns, rows.num_rows()).map(Some)
    }
}

impl Operator for Window {
    const NAME: &'static str = "WeirWindowExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let window = |input| {
            let (this, budget) = (Arc::clone(&self), run.budget.clone());
            produce(|output| this.run(input, budget, output))
        };
        Ok(run.partitions(0)?.into_iter().map(window).collect())
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.functions.iter().map(|function| function.name()).collect();
        write!(f, "wdw=[{}]", names.join(", "))
    }
}
