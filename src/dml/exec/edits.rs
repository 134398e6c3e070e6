//! New values for some columns of some of a file's rows, and laying them over the old ones.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use roaring::RoaringTreemap;

use crate::engine::memory::{Spool, SpoolGroup, batch};
use crate::scan::Revision;

/// Values are kept in parts of this many columns, so that a few can be read without the rest.
pub(super) const PART_COLUMNS: usize = 4;

/// What an update gives the rows of one file. It spills, with its [`SpoolGroup`].
#[derive(Default)]
pub(super) struct Edits {
    /// The positions in the table of the columns that change, ascending.
    columns: Arc<[usize]>,
    pub rows: RoaringTreemap,
    parts: Vec<Spool>,
}

/// The file ids and the positions, which are the last two columns of a batch.
pub(super) fn places(batch: &RecordBatch) -> [&[u64]; 2] {
    [2, 1].map(|back| {
        &batch.column(batch.num_columns() - back).as_primitive::<UInt64Type>().values()[..]
    })
}

/// Splits a batch where the file changes, and gives each piece's file id.
pub(super) fn by_file(batch: &RecordBatch) -> Vec<(u64, RecordBatch)> {
    batch::runs(batch, places(batch)[0])
}

/// Adds ascending positions to a set.
pub(super) fn insert_run(set: &mut RoaringTreemap, run: &[u64]) {
    match run {
        [first, .., last] if last - first == run.len() as u64 - 1 => {
            _ = set.insert_range(first..=last)
        }
        _ => set.extend(run),
    }
}

impl Edits {
    pub(crate) fn new(columns: &Arc<[usize]>, spools: &SpoolGroup) -> Self {
        let parts = columns.chunks(PART_COLUMNS).map(|_| spools.spool()).collect();
        Self { columns: Arc::clone(columns), rows: RoaringTreemap::new(), parts }
    }

    /// Adds later rows. The batch has their values, and then their [`places`].
    pub(crate) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        insert_run(&mut self.rows, places(batch)[1]);
        let indices = Vec::from_iter(0..self.columns.len());
        let mut parts = self.parts.iter_mut().zip(indices.chunks(PART_COLUMNS));
        parts.try_for_each(|(part, indices)| part.push(batch.project(indices)?))
    }

    /// The mean size of a row's values.
    pub(super) fn row_bytes(&self) -> usize {
        self.parts.iter().map(Spool::bytes).sum::<usize>() / self.rows.len().max(1) as usize
    }

    /// The new values of one of the table's columns, if it changes.
    pub(crate) fn values(&self, column: usize) -> impl Iterator<Item = Result<ArrayRef>> + '_ {
        self.columns.binary_search(&column).into_iter().flat_map(|at| {
            let batches = self.parts[at / PART_COLUMNS].batches();
            batches.map(move |batch| Ok(Arc::clone(batch?.column(at % PART_COLUMNS))))
        })
    }
}

/// Goes through some parts of a file's edits, beside its old rows in their order. Those must
/// include every row that is edited.
pub(super) struct Overlay {
    edits: Arc<Edits>,
    parts: Range<usize>,
    next_batch: usize,
    /// What is left of the latest batch.
    values: Vec<ArrayRef>,
}

impl Overlay {
    /// Turns whole rows and their places into whole rows of `schema`, with any edits applied.
    pub(super) fn revision(edits: Option<Arc<Edits>>, schema: SchemaRef) -> Revision {
        let edits = edits.unwrap_or_default();
        let mut overlay = Self { parts: 0..edits.parts.len(), ..Self::of_part(&edits, 0) };
        let columns = Vec::from_iter(0..schema.fields().len());
        Box::new(move |old| {
            let rows = overlay.next(old, &columns, &columns)?;
            Ok(rows.map(|rows| RecordBatch::try_new(Arc::clone(&schema), rows)).transpose()?)
        })
    }

    pub(super) fn of_part(edits: &Arc<Edits>, part: usize) -> Self {
        Self { edits: Arc::clone(edits), parts: part..part + 1, next_batch: 0, values: vec![] }
    }

    /// Takes rows from the front of `old`, which has the table's columns `read` and then its
    /// [`places`], and returns their columns `wanted` as they are to be. Both lists ascend. It
    /// takes no more rows than one batch of edits is for, so the result is not much larger.
    pub(crate) fn next(
        &mut self,
        old: &mut RecordBatch,
        read: &[usize],
        wanted: &[usize],
    ) -> Result<Option<Vec<ArrayRef>>> {
        if old.num_rows() == 0 {
            return Ok(None);
        }
        let LeadingRows { rows, edited, picks } = self.cut(places(old)[1])?;
        let edited_columns = &self.edits.columns[self.parts.start * PART_COLUMNS..];
        let column = |column: &usize| {
            let old = read.binary_search(column).ok().map(|at| old.column(at));
            let new = edited_columns.binary_search(column).ok().and_then(|at| self.values.get(at));
            Ok(match (old, new.filter(|_| edited > 0)) {
                (_, Some(new)) if edited == rows => new.slice(0, rows),
                (Some(old), Some(new)) => interleave(&[old, new], &picks)?,
                (Some(old), None) => old.slice(0, rows),
                (None, _) => return internal_err!("column {column} has no value for some row"),
            })
        };
        let columns = wanted.iter().map(column).collect::<Result<_>>()?;
        *old = old.slice(rows, old.num_rows() - rows);
        self.values.iter_mut().for_each(|new| *new = new.slice(edited, new.len() - edited));
        Ok(Some(columns))
    }

    fn cut(&mut self, positions: &[u64]) -> Result<LeadingRows> {
        let Edits { rows: edited, parts, .. } = &*self.edits;
        let count = |rows: usize| edited.range_cardinality(positions[0]..=positions[rows - 1]);
        if count(positions.len()) == 0 {
            return Ok(LeadingRows { rows: positions.len(), edited: 0, picks: vec![] });
        }
        if self.values.first().is_none_or(|values| values.is_empty()) {
            self.values.clear();
            for part in &parts[self.parts.clone()] {
                self.values.extend_from_slice(part.get(self.next_batch)?.columns());
            }
            self.next_batch += 1;
        }
        let available = self
            .values
            .first()
            .ok_or_else(|| internal_datafusion_err!("no column is edited"))?
            .len();
        let most = available.min(positions.len());
        if count(most) == most as u64 {
            return Ok(LeadingRows { rows: most, edited: most, picks: vec![] });
        }
        let (mut picks, mut taken) = (vec![], 0);
        for (row, &position) in positions.iter().enumerate() {
            match edited.contains(position) {
                true if taken == available => break,
                true => {
                    picks.push((1, taken));
                    taken += 1;
                }
                false => picks.push((0, row)),
            }
        }
        Ok(LeadingRows { rows: picks.len(), edited: taken, picks })
    }
}

/// The leading rows of a batch.
struct LeadingRows {
    rows: usize,
    edited: usize,
    /// Where each is among the old values or the new, unless all are among one of them.
    picks: Vec<(usize, usize)>,
}
