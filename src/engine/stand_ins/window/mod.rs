//! The stand-in for DataFusion's window operators, which reserve nothing. `WindowAggExec` holds all
//! of its input, and `BoundedWindowAggExec` every string that has passed through it.

mod kept;
mod result_size;
mod running;
mod spilled;
mod total;
mod whole;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use itertools::Itertools;

use crate::engine::exec::{Batches, Operator, Plan, Run, produce};
use crate::engine::memory::batch;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let running = plan.downcast_ref::<BoundedWindowAggExec>().filter(|window| {
        window.input_order_mode == InputOrderMode::Sorted && window.state_observer().is_none()
    });
    let functions = match (plan.downcast_ref::<WindowAggExec>(), running) {
        (Some(window), _) => window.window_expr().to_vec(),
        (_, Some(window)) => window.window_expr().to_vec(),
        _ => return Ok(None),
    };
    let window = WindowExec { functions, is_running: running.is_some(), schema: plan.schema() };
    Ok(Some(window.in_place_of(plan)))
}

/// Evaluates window functions over an input that is sorted by their PARTITION BY.
///
/// It holds the rows of one frame, which must be within the limit on one group. If a function needs
/// a whole partition, it holds that in an eighth of the limit, and [spills](spilled) a larger one.
struct WindowExec {
    functions: Vec<Arc<dyn WindowExpr>>,
    /// Whether every function can give results before its partition has ended.
    is_running: bool,
    schema: SchemaRef,
}

/// Finds where partitions or peer groups start in a stream of batches.
struct KeyStarts<'a> {
    keys: &'a [Arc<dyn PhysicalExpr>],
    converter: RowConverter,
    last_key: Option<OwnedRow>,
}

impl<'a> KeyStarts<'a> {
    fn of_partitions(window: &'a WindowExec) -> Result<Self> {
        let keys = window.functions.first().map_or(&[][..], |function| function.partition_by());
        Self::try_new(keys, &window.schema)
    }

    fn try_new(keys: &'a [Arc<dyn PhysicalExpr>], schema: &Schema) -> Result<Self> {
        let field = |key: &Arc<dyn PhysicalExpr>| key.data_type(schema).map(SortField::new);
        let converter = RowConverter::new(keys.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self { keys, converter, last_key: None })
    }

    /// The rows of the next batch whose key differs from the one before.
    fn within(&mut self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.converter.convert_columns(&batch::evaluate_all(self.keys, rows)?)?;
        Ok(batch::key_changes(&keys, &mut self.last_key).set_indices().collect())
    }
}

impl Operator for WindowExec {
    const NAME: &'static str = "WeirWindowExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let run = run.holding_rows();
        let window = |input| {
            let (this, budget) = (Arc::clone(&self), run.budget.clone());
            produce(|output| async move {
                match this.is_running {
                    true => this.run_frames(input, budget, output).await,
                    false => this.run_partitions(input, budget, output).await,
                }
            })
        };
        Ok(run.same_partitions(0)?.into_iter().map(window).collect())
    }

    fn details(&self) -> String {
        format!("wdw=[{}]", self.functions.iter().map(|function| function.name()).join(", "))
    }
}
