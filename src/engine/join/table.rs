//! The hash table of a join's build rows.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{ArrayRef, DynComparator, RecordBatch, make_comparator};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{SortOptions, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;

use super::definition::{JoinExec, Keys, Side};
use crate::engine::memory::{Budget, Reservation, Spool, Widths, batch};
use crate::pause::pause;

/// A build row's bytes beyond its values: its chain entry, buckets, width and matched flag, and its
/// hash while the table is built.
const ROW_OVERHEAD: usize = 36;
/// Keeps row numbers and string offsets within 32 bits.
const MAX_TABLE_BYTES: usize = 1 << 30;
/// Ends a chain. Entries are numbered from one.
const END: u32 = 0;

/// Collects the rows of a [`JoinTable`].
pub(crate) struct TableBuilder {
    batches: Vec<RecordBatch>,
    memory: Reservation,
}

impl TableBuilder {
    pub(crate) fn new(budget: &Budget, cap: usize) -> Self {
        let memory = budget.reserve("Weir join table", cap.min(MAX_TABLE_BYTES));
        Self { batches: vec![], memory }
    }

    /// The memory that a table of these rows would take.
    pub(crate) fn size_for(rows: &Spool) -> usize {
        rows.bytes() + ROW_OVERHEAD * rows.rows()
    }

    /// Adds a batch, even past the cap, and returns whether there is room for more.
    pub(crate) fn push_has_room(&mut self, batch: RecordBatch, join: &JoinExec) -> Result<bool> {
        let batch = batch::compact(batch)?;
        let bytes = batch::held_bytes(&batch)
            + ROW_OVERHEAD * batch.num_rows()
            + copied_bytes(&batch, join)?;
        self.batches.push(batch);
        let granted = self.memory.try_grow(bytes);
        if !granted {
            self.memory.grow(bytes);
        }
        Ok(granted)
    }

    /// Removes and returns the batches collected so far.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = RecordBatch> {
        self.batches.drain(..)
    }

    pub(crate) async fn finish(self, join: &JoinExec) -> Result<JoinTable> {
        let rows = concat_by_column(self.batches, join)?;
        pause().await;
        let Keys { columns: keys, hashes } = join.keys_of(Side::Build, &rows)?;
        let strict = keys.iter().zip(&join.keys).filter(|(_, key)| !key.nulls_equal);
        let valid = strict.fold(None, |valid: Option<NullBuffer>, (values, _)| {
            NullBuffer::union(valid.as_ref(), values.logical_nulls().as_ref())
        });

        let mut buckets = vec![END; (2 * hashes.len()).next_power_of_two()];
        let mut entries = vec![TableEntry { tag: 0, next: END }; hashes.len()];
        let mask = buckets.len() - 1;
        for (row, &hash) in hashes.iter().enumerate().rev() {
            if row % batch::MAX_ROWS == 0 {
                pause().await;
            }
            if valid.as_ref().is_none_or(|valid| valid.is_valid(row)) {
                let next = std::mem::replace(&mut buckets[hash as usize & mask], row as u32 + 1);
                entries[row] = TableEntry { tag: tag(hash), next };
            }
        }
        Ok(JoinTable {
            widths: Widths::of(&rows),
            matched: hashes.iter().map(|_| AtomicBool::new(false)).collect(),
            rows,
            keys,
            buckets,
            entries,
            _memory: self.memory,
        })
    }
}

/// The extra bytes that a batch needs while the table is built: a copy of its largest column, since
/// columns are concatenated one at a time, and any keys that are not plain columns.
fn copied_bytes(batch: &RecordBatch, join: &JoinExec) -> Result<usize> {
    let copy = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View | DataType::BinaryView => size_of::<u128>() * column.len(),
        _ => batch::array_bytes(column),
    };
    let mut bytes = batch.columns().iter().map(copy).max().unwrap_or(0);
    for key in join.keys.iter().filter(|key| !key.build.is::<Column>()) {
        bytes += batch::array_bytes(&batch::evaluate(&key.build, batch)?);
    }
    Ok(bytes)
}

/// Concatenates batches, freeing each column's pieces before it copies the next.
fn concat_by_column(batches: Vec<RecordBatch>, join: &JoinExec) -> Result<RecordBatch> {
    let schema = join.build_schema.clone();
    if batches.is_empty() {
        return Ok(RecordBatch::new_empty(schema));
    }
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let pieces = |column| batches.iter().map(|batch| batch.column(column).clone()).collect();
    let pieces: Vec<Vec<ArrayRef>> = (0..schema.fields().len()).map(pieces).collect();
    drop(batches);
    let join =
        |pieces: Vec<ArrayRef>| concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    batch::assemble(schema, pieces.into_iter().map(join).collect::<Result<_, _>>()?, rows)
}

/// The bits of a hash that neither buckets nor partitions use much.
fn tag(hash: u64) -> u32 {
    (hash >> 20) as u32
}

#[derive(Clone, Copy)]
struct TableEntry {
    tag: u32,
    next: u32,
}

/// Build rows, chained by the hash of their keys. Rows whose null key cannot match are in no chain.
pub(crate) struct JoinTable {
    pub rows: RecordBatch,
    pub widths: Widths,
    keys: Vec<ArrayRef>,
    buckets: Vec<u32>,
    entries: Vec<TableEntry>,
    matched: Vec<AtomicBool>,
    _memory: Reservation,
}

impl JoinTable {
    /// The `(probe row, build row)` pairs with equal keys, in the order of the probe rows.
    pub(super) fn pairs<'a>(&'a self, probe: &'a Keys, wanted: WantedMatches) -> Result<Pairs<'a>> {
        let comparators = probe.columns.iter().zip(&self.keys);
        let comparators = comparators.map(|(p, b)| make_comparator(p, b, SortOptions::default()));
        // Looking all the buckets up first lets their cache misses overlap.
        let mask = self.buckets.len() - 1;
        let heads = probe.hashes.iter().map(|&hash| self.buckets[hash as usize & mask]).collect();
        Ok(Pairs {
            entries: &self.entries,
            hashes: &probe.hashes,
            comparators: comparators.collect::<Result<_, _>>()?,
            heads,
            row: 0,
            wanted,
            matched: &self.matched,
        })
    }

    pub(crate) fn mark_matched(&self, rows: &[u32]) {
        rows.iter().for_each(|&row| self.matched[row as usize].store(true, Ordering::Relaxed));
    }

    pub(crate) fn is_matched(&self, row: usize) -> bool {
        self.matched[row].load(Ordering::Relaxed)
    }

    pub(crate) fn unmatched(&self) -> impl Iterator<Item = u32> + Send {
        let rows = 0..self.matched.len() as u32;
        rows.filter(|&row| !self.is_matched(row as usize))
    }
}

/// Which of a probe row's matches the join needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WantedMatches {
    All,
    First,
    /// All matches, unless the build rows with that key are already marked as matched.
    Unmarked,
}

/// See [`JoinTable::pairs`].
pub(crate) struct Pairs<'a> {
    entries: &'a [TableEntry],
    hashes: &'a [u64],
    comparators: Vec<DynComparator>,
    /// For each probe row, the next entry to try.
    heads: Vec<u32>,
    row: usize,
    wanted: WantedMatches,
    matched: &'a [AtomicBool],
}

impl Iterator for Pairs<'_> {
    type Item = (u32, u32);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (row, head) = (self.row, self.heads.get_mut(self.row)?);
            if *head == END {
                self.row += 1;
                continue;
            }
            let candidate = *head as usize - 1;
            let entry = self.entries[candidate];
            *head = entry.next;
            if entry.tag == tag(self.hashes[row])
                && self.comparators.iter().all(|compare| compare(row, candidate).is_eq())
            {
                let is_marked = || self.matched[candidate].load(Ordering::Relaxed);
                match self.wanted {
                    // The probe row that matched this build row marks all others with its key.
                    WantedMatches::Unmarked if is_marked() => self.row += 1,
                    wanted => {
                        self.row += usize::from(wanted == WantedMatches::First);
                        return Some((row as u32, candidate as u32));
                    }
                }
            }
        }
    }
}
