//! Windows whose functions need only the rows of a frame.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::error::Result;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionWindowAggStates, WindowEvalContext, WindowExpr,
};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use itertools::Itertools;

use super::kept::KeptValues;
use super::result_size::{Steps, collected_bytes, repeated_bytes};
use super::{KeyStarts, WindowExec};
use crate::engine::exec::{Batches, Emitter};
use crate::engine::memory::{Budget, InputLimit, batch};
use crate::pause::pause;

/// The rows and the state that the window functions still need.
struct Frames<'a> {
    window: &'a WindowExec,
    /// The rows that frames may still reach. Only the last partition can be open.
    partitions: PartitionBatches,
    partitions_begun: u64,
    /// For each function, its state in each partition.
    states: Vec<PartitionWindowAggStates>,
    /// The rows that lack a result, and the results that each function has for the first of them.
    waiting: Vec<RecordBatch>,
    results: Vec<ArrayRef>,
    /// What accumulators keep of the open partition, besides its rows.
    kept: Vec<KeptValues<'a>>,
    /// What the results of the latest row take.
    result_bytes: usize,
}

impl WindowExec {
    pub(super) async fn run_frames(
        &self,
        mut input: Batches,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let (mut starts, memory) = (KeyStarts::of_partitions(self)?, budget.hold("Weir window", 0));
        let (mut frames, peer_keys) = (Frames::new(self), self.keys_of_unsettled_peers());
        let mut peers =
            peer_keys.as_ref().map(|keys| KeyStarts::try_new(keys, &self.schema)).transpose()?;
        while let Some(rows) = input.try_next().await? {
            let mut steps =
                Steps::try_new(&self.functions, rows, frames.repeated_bytes()?, &budget)?;
            while let Some(rows) = steps.next(frames.result_bytes) {
                let count = rows.num_rows();
                let settled =
                    peers.as_mut().map_or(Ok(Some(count)), |own| settled_rows(own, &rows))?;
                if let Some(settled) = settled {
                    frames.add(&rows.slice(0, settled), &mut starts, &budget)?;
                    let due = frames.due_bytes(steps.repeated)?;
                    budget.admit(InputLimit::Group, due, "a frame of a window")?;
                    output.emit_some(frames.advance()?).await?;
                }
                let settled = settled.unwrap_or(0);
                frames.add(&rows.slice(settled, count - settled), &mut starts, &budget)?;
                memory.resize(frames.bytes());
                budget.admit(InputLimit::Group, memory.size(), "a frame of a window")?;
                pause().await;
            }
        }
        frames.end_partition();
        output.emit_some(frames.advance()?).await
    }

    /// The keys that peers share, if a frame is a `RANGE` that ends some way before its row.
    ///
    /// DataFusion takes such a frame for complete once its row has come. But nothing is before a null
    /// or an infinite key by a finite distance, so that row's frame ends with the last of its peers.
    fn keys_of_unsettled_peers(&self) -> Option<Vec<Arc<dyn PhysicalExpr>>> {
        let function = self.functions.iter().find(|function| {
            let frame = function.get_window_frame();
            frame.units == WindowFrameUnits::Range
                && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
        })?;
        let key = Arc::clone(&function.order_by().first()?.expr);
        Some([function.partition_by(), &[key]].concat())
    }
}

/// How many of some rows can be evaluated without later ones. `None` if nor can the rows before.
fn settled_rows(peers: &mut KeyStarts, rows: &RecordBatch) -> Result<Option<usize>> {
    let (starts, count) = (peers.within(rows)?, rows.num_rows());
    let Some(key) = peers.keys.last() else { return Ok(Some(count)) };
    let last = batch::evaluate(key, &rows.slice(count - 1, 1))?;
    let may_go_on = last.logical_null_count() > 0 || last.data_type().is_floating();
    Ok(if may_go_on { starts.last().copied() } else { Some(count) })
}

impl<'a> Frames<'a> {
    fn new(window: &'a WindowExec) -> Self {
        let results = window.schema.fields().iter().rev().take(window.functions.len()).rev();
        Self {
            window,
            partitions: PartitionBatches::default(),
            partitions_begun: 0,
            states: window.functions.iter().map(|_| Default::default()).collect(),
            waiting: vec![],
            results: results.map(|field| new_empty_array(field.data_type())).collect(),
            kept: window.functions.iter().filter_map(KeptValues::of).collect(),
            result_bytes: 0,
        }
    }

    fn bytes(&self) -> usize {
        let framed = self.partitions.values().map(|partition| &partition.record_batch);
        let rows = framed.chain(&self.waiting).map(batch::held_bytes);
        rows.chain(self.kept.iter().map(|kept| kept.bytes)).sum()
    }

    /// The most that a row's results take, if they repeat an earlier result or a held row's value.
    fn repeated_bytes(&self) -> Result<usize> {
        let Some((_, open)) = self.partitions.last() else { return Ok(0) };
        Ok(repeated_bytes(&self.window.functions, &open.record_batch)?.max(self.result_bytes))
    }

    /// The most that results take if the waiting rows all get theirs at once, as peers do.
    fn due_bytes(&self, repeated: usize) -> Result<usize> {
        let bytes = self.waiting.iter().map(|rows| collected_bytes(&self.window.functions, rows));
        let rows: usize = self.waiting.iter().map(RecordBatch::num_rows).sum();
        Ok(rows.saturating_mul(match bytes.sum::<Result<usize>>()? {
            0 => repeated,
            added => repeated.max(self.result_bytes) + added,
        }))
    }

    fn end_partition(&mut self) {
        self.partitions.last_mut().into_iter().for_each(|(_, partition)| partition.is_end = true);
    }

    fn add(
        &mut self,
        rows: &RecordBatch,
        partitions: &mut KeyStarts,
        budget: &Budget,
    ) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let starts = partitions.within(rows)?;
        if !starts.is_empty() {
            self.kept = self.window.functions.iter().filter_map(KeptValues::of).collect();
        }
        let last = starts.last().copied().unwrap_or(0);
        for kept in &mut self.kept {
            kept.add(
                &kept.window.evaluate_args(&rows.slice(last, rows.num_rows() - last))?,
                budget,
            )?;
        }
        let bounds = [0].into_iter().chain(starts).chain([rows.num_rows()]);
        for (at, (start, end)) in bounds.tuple_windows().enumerate() {
            let piece = rows.slice(start, end - start);
            match self.partitions.last_mut().filter(|_| at == 0) {
                _ if start == end => {}
                Some((_, open)) => open.extend(&piece)?,
                None => {
                    self.end_partition();
                    self.partitions_begun += 1;
                    let number = vec![ScalarValue::from(self.partitions_begun)];
                    self.partitions.insert(number, PartitionBatchState::new_with_batch(piece));
                }
            }
        }
        self.waiting.push(rows.clone());
        Ok(())
    }

    /// Evaluates all that can be, and returns the rows that have every result.
    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        let functions = self.window.functions.iter().zip(&mut self.states);
        for ((function, states), results) in functions.zip(&mut self.results) {
            function.evaluate_stateful(&self.partitions, states, &WindowEvalContext::default())?;
            let new = states.values().map(|window| window.state.out_col.as_ref());
            *results = concat(&[results.as_ref()].into_iter().chain(new).collect::<Vec<_>>())?;
            states.retain(|_, window| {
                window.state.out_col = new_empty_array(results.data_type());
                !window.state.is_end
            });
        }
        self.partitions.retain(|_, partition| !partition.is_end);
        self.drop_passed_rows()?;

        let ready = self.results.iter().map(|results| results.len()).min().unwrap_or(0);
        let Some(first) = self.waiting.first().filter(|_| ready > 0) else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &self.waiting)?;
        let rest = batch::compact(rows.slice(ready, rows.num_rows() - ready))?;
        self.waiting = Vec::from_iter((rest.num_rows() > 0).then_some(rest));
        let mut columns = rows.slice(0, ready).columns().to_vec();
        self.result_bytes = 0;
        for results in &mut self.results {
            self.result_bytes += batch::array_bytes(&results.slice(ready - 1, 1));
            columns.push(results.slice(0, ready));
            *results = batch::compact_array(&results.slice(ready, results.len() - ready))?;
        }
        batch::assemble(self.window.schema.clone(), columns, ready).map(Some)
    }

    /// Lets go of the open partition's rows that every frame has moved past.
    fn drop_passed_rows(&mut self) -> Result<()> {
        let Some((_, open)) = self.partitions.last_mut() else { return Ok(()) };
        let windows = self.states.iter_mut().flat_map(|states| states.values_mut());
        let mut states = windows.map(|window| &mut window.state).collect_vec();
        let passed = states.iter().map(|s| s.window_frame_range.start.min(s.last_calculated_index));
        let passed = passed.min().unwrap_or(0);
        states.iter_mut().for_each(|state| state.prune_state(passed));
        let rows = &open.record_batch;
        open.record_batch = batch::compact(rows.slice(passed, rows.num_rows() - passed))?;
        Ok(())
    }
}
