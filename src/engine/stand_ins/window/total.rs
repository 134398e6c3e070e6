//! An aggregate of a whole partition that is too large to hold.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::error::Result;
use datafusion::logical_expr::window_state::{PartitionBatchState, WindowAggState};
use datafusion::logical_expr::{Accumulator, Volatility, create_udaf};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionWindowAggStates, PlainAggregateWindowExpr, WindowEvalContext,
    WindowExpr, WindowState,
};
use datafusion::scalar::ScalarValue;

use super::kept::KeptValues;
use super::result_size::Steps;
use crate::engine::memory::{Budget, InputLimit, Share, Spool};
use crate::engine::stand_ins::aggregate::{aggregate_by_sort, is_bounded_by_sort};
use crate::pause::pause;

/// Gives one accumulator each batch in turn, or sorts the values if that would keep too many.
pub(super) async fn total(
    function: &Arc<dyn WindowExpr>,
    partition: &Spool,
    budget: &Budget,
) -> Result<ScalarValue> {
    let kept = kept_bytes(function, partition, budget).await?;
    if let Some(window) = function.as_any().downcast_ref::<PlainAggregateWindowExpr>()
        && is_bounded_by_sort(window.get_aggregate_expr())
        && kept > budget.share(Share::Partitions)
    {
        let arguments = partition.batches().map(|rows| passing_arguments(window, rows?));
        return aggregate_by_sort(window.get_aggregate_expr(), arguments, budget).await;
    }
    budget.admit(InputLimit::Group, kept, "a partition of a window")?;
    let _memory = budget.hold("Weir window", kept);

    let kind = function.field()?.data_type().clone();
    let (mut states, mut total) =
        (PartitionWindowAggStates::default(), ScalarValue::try_new_null(&kind)?);
    for rows in partition.batches() {
        let mut steps =
            Steps::try_new(std::slice::from_ref(function), rows?, total.size(), budget)?;
        while let Some(rows) = steps.next(total.size()) {
            evaluate_as_partition(&**function, rows, &mut states)?;
            for window in states.values_mut() {
                let ended = std::mem::replace(&mut window.state, WindowAggState::new(&kind)?);
                total = ScalarValue::try_from_array(&ended.out_col, 0)?.compacted();
            }
            pause().await;
        }
    }
    Ok(total)
}

/// Evaluates a function as if `rows` were a whole partition, with the accumulator in `states`.
fn evaluate_as_partition(
    function: &dyn WindowExpr,
    rows: RecordBatch,
    states: &mut PartitionWindowAggStates,
) -> Result<()> {
    let ended = PartitionBatchState { is_end: true, ..PartitionBatchState::new_with_batch(rows) };
    let ended = PartitionBatches::from_iter([(vec![], ended)]);
    function.evaluate_stateful(&ended, states, &WindowEvalContext::default())
}

/// The memory of the values that an aggregate would keep of a partition.
async fn kept_bytes(
    function: &Arc<dyn WindowExpr>,
    partition: &Spool,
    budget: &Budget,
) -> Result<usize> {
    let Some(mut kept) = KeptValues::of(function) else { return Ok(0) };
    for rows in partition.batches() {
        kept.add(passing_arguments(kept.window, rows?)?.columns(), budget)?;
        pause().await;
    }
    Ok(kept.bytes)
}

/// An aggregate's arguments, for the rows that pass its `FILTER`. DataFusion does not show that
/// filter, so the function is evaluated with a [`Recorder`] in place of its accumulator.
fn passing_arguments(window: &PlainAggregateWindowExpr, rows: RecordBatch) -> Result<RecordBatch> {
    let (kind, (sender, recorded)) = (window.field()?.data_type().clone(), mpsc::channel());
    let types = window.expressions().into_iter().map(|own| own.data_type(rows.schema_ref()));
    let recorder = Recorder { sender, result: ScalarValue::try_new_null(&kind)? };
    let record = create_udaf(
        "record",
        types.collect::<Result<_>>()?,
        Arc::new(kind.clone()),
        Volatility::Volatile,
        Arc::new(move |_| Ok(Box::new(recorder.clone()))),
        Arc::default(),
    );
    let call = AggregateExprBuilder::new(Arc::new(record), window.expressions());
    let call = Arc::new(call.schema(rows.schema()).alias("record").build()?);
    let frame = Arc::clone(window.get_window_frame());
    let window_fn =
        PlainAggregateWindowExpr::new(call, &[], &[], frame, None).create_window_fn()?;
    let state = WindowState { state: WindowAggState::new(&kind)?, window_fn, published: false };
    evaluate_as_partition(window, rows, &mut [(vec![], state)].into_iter().collect())?;
    let columns = recorded.try_iter().map(|values| ("value", values, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// An accumulator that passes on the arrays that it is given.
#[derive(Debug, Clone)]
struct Recorder {
    sender: Sender<ArrayRef>,
    result: ScalarValue,
}

impl Accumulator for Recorder {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let sent = arguments.iter().try_for_each(|values| self.sender.send(Arc::clone(values)));
        Ok(sent.map_err(std::io::Error::other)?)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.result.clone())
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![])
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }
}
