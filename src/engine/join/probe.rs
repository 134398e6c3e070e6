//! Probing the hash table, and building the join's output.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use futures::TryStreamExt;

use super::definition::{JoinExec, JoinKind, Side};
use super::index::{RowPairs, Verdict};
use super::residual::Residual;
use super::table::JoinTable;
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
    /// The columns to make of each matching pair, and their schema.
    pair_columns: Vec<usize>,
    pair_schema: SchemaRef,
    output_schema: SchemaRef,
    budget: Budget,
    output: Emitter,
}

/// The rows of a batch at some indices, or all of them.
#[derive(Clone, Copy)]
struct Picked<'a> {
    batch: &'a RecordBatch,
    rows: Option<&'a UInt32Array>,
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
        let (pair_columns, pair_schema) = match &join.output {
            Some(output) => (output.columns.clone(), Arc::clone(&output.schema)),
            None => ((0..pair_schema.fields().len()).collect(), pair_schema),
        };
        Ok(Self { join, facts, residual, pair_columns, pair_schema, output_schema, budget, output })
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
        let mut matches = table.index.matches(&keys)?;
        // Rows that each have at most one match take no more than they do in their own batch.
        let widths = LazyLock::new(|| match table.index.is_unique() {
            true => Widths::Even(0),
            false => Widths::of(batch),
        });
        loop {
            let pairs = match (kind, filter) {
                (JoinKind::Exists | JoinKind::In, None) => matches.take(|_| Verdict::TakeLast),
                // The probe row that first matches a build row marks all others with its key.
                (JoinKind::BuildExists, None) => matches.take(|row| match table.is_matched(row) {
                    true => Verdict::Stop,
                    false => Verdict::Take,
                }),
                _ => matches.take(|_| Verdict::Take),
            };
            if pairs.probe.is_empty() {
                return Ok(());
            }
            for (probe, build) in self.split(pairs, &widths, &table.widths) {
                self.join_pairs((batch, probe), (table, build), states).await?;
            }
        }
    }

    /// Splits pairs into pieces whose joined rows each make a batch.
    fn split(
        &self,
        pairs: RowPairs,
        probe_widths: &Widths,
        build_widths: &Widths,
    ) -> Vec<(UInt32Array, UInt32Array)> {
        let (probe, build) = (UInt32Array::from(pairs.probe), UInt32Array::from(pairs.build));
        let (bytes, mut rest, mut pieces) = (self.budget.batch_bytes(), 0..probe.len(), vec![]);
        if (probe_widths.widest() + build_widths.widest()) * rest.len() <= bytes {
            return vec![(probe, build)];
        }
        let width = |&pair: &usize| {
            probe_widths.get(probe.value(pair) as usize)
                + build_widths.get(build.value(pair) as usize)
        };
        while !rest.is_empty() {
            let (start, count) = (rest.start, next_batchful(&mut rest, bytes, width).count());
            pieces.push((probe.slice(start, count), build.slice(start, count)));
        }
        pieces
    }

    /// Applies the residual filter to pairs with equal keys, and records or emits those that pass.
    async fn join_pairs(
        &self,
        (batch, mut probe_rows): (&RecordBatch, UInt32Array),
        (table, mut build_rows): (&JoinTable, UInt32Array),
        states: &mut [u8],
    ) -> Result<()> {
        let kind = &self.join.kind;
        if let Some(residual) = &self.residual {
            residual.retain((batch, &mut probe_rows), (&table.rows, &mut build_rows))?;
        }
        if let JoinKind::Pairs { keep_build: true, .. } | JoinKind::BuildExists = kind {
            table.mark_matched(build_rows.values());
        }
        if let JoinKind::Exists | JoinKind::In | JoinKind::BuildExists = kind {
            probe_rows.values().iter().for_each(|&row| states[row as usize] = MATCHED);
            pause().await;
            return Ok(());
        }
        let is_whole_batch = probe_rows.len() == batch.num_rows()
            && probe_rows.values().iter().zip(0..).all(|(&row, position)| row == position);
        let probe = Picked { batch, rows: Some(&probe_rows).filter(|_| !is_whole_batch) };
        let build = Picked { batch: &table.rows, rows: Some(&build_rows) };
        let joined = self.joined(Some(probe), Some(build), build_rows.len())?;
        if !kind.drops_unmatched() {
            self.record(&joined, probe_rows.values(), states)?;
        }
        if let JoinKind::Any(_) = kind {
            pause().await;
            return Ok(());
        }
        self.output.emit(joined).await
    }

    /// Puts `count` rows of each side together. A side that is not given is null.
    fn joined(
        &self,
        probe: Option<Picked>,
        build: Option<Picked>,
        count: usize,
    ) -> Result<RecordBatch> {
        let width = self.join.probe_schema.fields().len();
        let column = |(&column, field): (&usize, &FieldRef)| {
            let (side, column) =
                column.checked_sub(width).map_or((probe, column), |at| (build, at));
            Ok(match side {
                Some(Picked { batch, rows: Some(rows) }) => take(batch.column(column), rows, None)?,
                Some(Picked { batch, rows: None }) => Arc::clone(batch.column(column)),
                None => new_null_array(field.data_type(), count),
            })
        };
        let columns = self.pair_columns.iter().zip(self.pair_schema.fields()).map(column);
        batch::assemble(self.pair_schema.clone(), columns.collect::<Result<_>>()?, count)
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
                let probe = Some(Picked { batch: &alone, rows: None });
                return self.output.emit(self.joined(probe, None, alone.num_rows())?).await;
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
            let build = Some(Picked { batch: &table.rows, rows: Some(&rows) });
            self.output.emit(self.joined(None, build, rows.len())?).await?;
        }
    }

    async fn emit(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<()> {
        self.output.emit(batch::assemble(self.output_schema.clone(), columns, rows)?).await
    }
}
