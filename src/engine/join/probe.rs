//! Probing the hash table, and building the join's output.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use futures::TryStreamExt;

use super::definition::{JoinExec, JoinKind, Side};
use super::residual::Residual;
use super::table::{JoinTable, WantedMatches};
use crate::engine::exec::{Batches, Emitter, Operator};
use crate::engine::memory::{Budget, Widths, batch, next_batchful};
use crate::error::bail;
use crate::pause::pause;

// The match state of a probe row so far. A greater state overrides a lesser one.
pub(crate) const UNMATCHED: u8 = 0;
const UNKNOWN: u8 = 1;
const MATCHED: u8 = 2;

/// What `IN` must know of the whole build side, however it is split.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct BuildFacts {
    pub rows: usize,
    pub has_null_key: bool,
}

/// The part of a running join that its tasks share.
pub(crate) struct Prober {
    pub join: Arc<JoinExec>,
    facts: BuildFacts,
    residual: Option<Residual>,
    pair_schema: SchemaRef,
    output_schema: SchemaRef,
    budget: Budget,
    output: Emitter,
}

impl Prober {
    pub(crate) fn try_new(
        join: Arc<JoinExec>,
        facts: BuildFacts,
        budget: &Budget,
        output: Emitter,
    ) -> Result<Self> {
        let (pair_schema, output_schema) = (join.pair_schema(), join.schema());
        let residual = join.filter.as_ref().map(|filter| Residual::try_new(filter, &pair_schema));
        let (residual, budget) = (residual.transpose()?, budget.clone());
        Ok(Self { join, facts, residual, pair_schema, output_schema, budget, output })
    }

    /// Joins a stream with a table that holds the whole build side.
    pub(crate) async fn stream(
        self: Arc<Self>,
        table: Arc<JoinTable>,
        mut input: Batches,
    ) -> Result<()> {
        while let Some(batch) = input.try_next().await? {
            let mut states = vec![UNMATCHED; batch.num_rows()];
            self.probe(&table, &batch, &mut states).await?;
            self.finish_probe_rows(&batch, &states).await?;
        }
        Ok(())
    }

    /// Finds a batch's matches in a table, emits them if the join returns pairs, and updates
    /// the state of each row.
    pub(crate) async fn probe(
        &self,
        table: &JoinTable,
        batch: &RecordBatch,
        states: &mut [u8],
    ) -> Result<()> {
        let JoinExec { kind, filter, .. } = &*self.join;
        let keys = self.join.keys_of(Side::Probe, batch)?;
        let keys_suffice = filter.is_none() && matches!(kind, JoinKind::Exists | JoinKind::In);
        let wanted = match kind {
            _ if keys_suffice => WantedMatches::First,
            JoinKind::BuildExists if filter.is_none() => WantedMatches::Unmarked,
            _ => WantedMatches::All,
        };
        let mut pairs = table.pairs(&keys, wanted)?;
        if keys_suffice {
            pairs.for_each(|(row, _)| states[row as usize] = MATCHED);
            return Ok(());
        }
        let widths = Widths::of(batch);
        let width = |&(probe, build): &(u32, u32)| {
            widths.get(probe as usize) + table.widths.get(build as usize)
        };
        loop {
            let (probe_rows, build_rows): (Vec<_>, Vec<_>) =
                next_batchful(&mut pairs, self.budget.batch_bytes(), width).unzip();
            if probe_rows.is_empty() {
                return Ok(());
            }
            let (mut probe_rows, mut build_rows): (UInt32Array, UInt32Array) =
                (probe_rows.into(), build_rows.into());
            if let Some(residual) = &self.residual {
                residual.retain((batch, &mut probe_rows), (&table.rows, &mut build_rows))?;
            }
            if let JoinKind::Pairs { keep_build: true, .. } | JoinKind::BuildExists = kind {
                table.mark_matched(build_rows.values());
            }
            if let JoinKind::Exists | JoinKind::In | JoinKind::BuildExists = kind {
                probe_rows.values().iter().for_each(|&row| states[row as usize] = MATCHED);
                pause().await;
                continue;
            }
            let columns = [take(batch, &probe_rows)?, take(&table.rows, &build_rows)?].concat();
            let joined = batch::assemble(self.pair_schema.clone(), columns, probe_rows.len())?;
            self.record(&joined, probe_rows.values(), states)?;
            match kind {
                JoinKind::Pairs { .. } | JoinKind::Single => self.output.emit(joined).await?,
                _ => pause().await,
            }
        }
    }

    fn record(&self, joined: &RecordBatch, probe_rows: &[u32], states: &mut [u8]) -> Result<()> {
        let tested = match &self.join.kind {
            JoinKind::Any(test) => Some(as_boolean_array(&batch::evaluate(test, joined)?)?.clone()),
            _ => None,
        };
        for (pair, &row) in probe_rows.iter().enumerate() {
            let state = &mut states[row as usize];
            if *state == MATCHED && matches!(self.join.kind, JoinKind::Single) {
                bail!(InvalidInput, "a subquery used as a value returned more than one row");
            }
            *state = (*state).max(match &tested {
                Some(tested) if tested.is_null(pair) => UNKNOWN,
                Some(tested) if !tested.value(pair) => UNMATCHED,
                _ => MATCHED,
            });
        }
        Ok(())
    }

    /// Emits the unmatched rows or the mark column, as the join's kind requires, for probe rows
    /// that have been compared with every build row that could match them.
    pub(crate) async fn finish_probe_rows(&self, batch: &RecordBatch, states: &[u8]) -> Result<()> {
        let rows_where = |test: fn(u8) -> bool| {
            BooleanBuffer::collect_bool(states.len(), |row| test(states[row]))
        };
        let matched = || rows_where(|state| state == MATCHED);
        let known = match &self.join.kind {
            JoinKind::Pairs { keep_probe: false, .. } | JoinKind::BuildExists => return Ok(()),
            JoinKind::Pairs { .. } | JoinKind::Single => {
                let alone = batch::select(batch, !&matched())?;
                let rows = alone.num_rows();
                let columns = [alone.columns(), &nulls(&self.join.build_schema, rows)].concat();
                return self.emit(columns, rows).await;
            }
            JoinKind::Exists => None,
            JoinKind::Any(_) => Some(NullBuffer::new(rows_where(|state| state != UNKNOWN))),
            JoinKind::In if self.facts.rows == 0 => None,
            JoinKind::In if self.facts.has_null_key => Some(NullBuffer::new(matched())),
            JoinKind::In => batch::evaluate(&self.join.keys[0].probe, batch)?.logical_nulls(),
        };
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(BooleanArray::new(matched(), known)));
        self.emit(columns, batch.num_rows()).await
    }

    /// Finishes the rows that are not `possible` matches as unmatched, and returns the other rows.
    pub(crate) async fn finish_unmatched(
        &self,
        batch: &RecordBatch,
        possible: BooleanBuffer,
    ) -> Result<RecordBatch> {
        if !self.join.kind.drops_unmatched() {
            let others = batch::select(batch, !&possible)?;
            self.finish_probe_rows(&others, &vec![UNMATCHED; others.num_rows()]).await?;
        }
        batch::select(batch, possible)
    }

    /// Emits the unmatched build rows, or all build rows with a mark column, as the join's kind
    /// requires. Call it once every probe row has been probed.
    pub(crate) async fn finish_build_rows(&self, table: &JoinTable) -> Result<()> {
        if let JoinKind::BuildExists = self.join.kind {
            let mut rows = 0..table.rows.num_rows();
            while !rows.is_empty() {
                let start = rows.start;
                let width = |&row: &usize| table.widths.get(row);
                let piece = next_batchful(&mut rows, self.budget.batch_bytes(), width);
                let marks = BooleanArray::from_iter(piece.map(|row| Some(table.is_matched(row))));
                let piece = batch::compact(table.rows.slice(start, marks.len()))?;
                self.emit([piece.columns(), &[Arc::new(marks)]].concat(), piece.num_rows()).await?;
            }
        }
        let JoinKind::Pairs { keep_build: true, .. } = self.join.kind else { return Ok(()) };
        let width = |&row: &u32| table.widths.get(row as usize);
        let mut unmatched = table.unmatched();
        loop {
            let rows = next_batchful(&mut unmatched, self.budget.batch_bytes(), width);
            let rows = UInt32Array::from_iter_values(rows);
            if rows.is_empty() {
                return Ok(());
            }
            let columns = [nulls(&self.join.probe_schema, rows.len()), take(&table.rows, &rows)?];
            self.emit(columns.concat(), rows.len()).await?;
        }
    }

    async fn emit(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<()> {
        self.output.emit(batch::assemble(self.output_schema.clone(), columns, rows)?).await
    }
}

fn take(batch: &RecordBatch, rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(batch.columns(), rows, None)?)
}

fn nulls(schema: &Schema, rows: usize) -> Vec<ArrayRef> {
    schema.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect()
}
