//! A batch of live files and their typed statistics, packed for the file cache.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{internal_datafusion_err, resources_datafusion_err};
use datafusion::error::Result;

use crate::engine::memory::{Charge, Packed, Reservation, batch};
use crate::table::{ColumnStats, FileFilter, FileRows, FileStats, Leaf, file_rows};

/// A cached batch of live files. The file rows and each leaf's statistics are charged to the memory
/// pool separately, so that a reader keeps alive only the leaves that it uses.
#[derive(Clone)]
pub(crate) struct Chunk {
    /// The columns of the file rows, with `stats` set to null, and then each file's `numRecords`.
    files: Arc<PackedColumns>,
    /// The minimum, maximum and null count of each cached leaf column.
    leaves: Vec<(Arc<Leaf>, Arc<PackedColumns>)>,
}

struct PackedColumns {
    columns: Vec<Packed>,
    charge: Charge,
}

impl PackedColumns {
    fn try_new(columns: &[ArrayRef], memory: &Arc<Reservation>) -> Result<Arc<Self>> {
        const OVERHEAD: usize = 128;
        let columns = columns.iter().map(Packed::of).collect::<Result<Vec<_>>>()?;
        let bytes = OVERHEAD + columns.iter().map(Packed::bytes).sum::<usize>();
        let full = || resources_datafusion_err!("there is no room to cache a table's files");
        Ok(Arc::new(Self { columns, charge: Charge::try_new(memory, bytes).ok_or_else(full)? }))
    }

    fn of_leaf(stats: ColumnStats, memory: &Arc<Reservation>) -> Result<Arc<Self>> {
        Self::try_new(&[stats.min, stats.max, cast(&stats.null_count, &DataType::Int64)?], memory)
    }

    fn counts(&self) -> Result<UInt64Array> {
        let last = self.columns[self.columns.len() - 1].unpack()?;
        Ok(cast(&last, &DataType::UInt64)?.as_primitive().clone())
    }
}

impl Chunk {
    /// How many leaves are unpacked at a time.
    const LEAVES_AT_ONCE: usize = 64;

    /// Packs live files with the statistics of `leaves`, less any that their `stats_parsed` lacks.
    pub(super) fn try_new(
        files: &RecordBatch,
        leaves: &[Arc<Leaf>],
        memory: &Arc<Reservation>,
    ) -> Result<Self> {
        let typed = FileRows(files).typed_stats();
        let is_known = |leaf: &&Arc<Leaf>| typed.is_none_or(|typed| leaf.is_among(typed.fields()));
        let leaves = Vec::from_iter(leaves.iter().filter(is_known).cloned());
        Self::assemble(files, &leaves, |leaves| Ok(FileRows(files).stats_of(leaves)), memory)
    }

    fn assemble(
        files: &RecordBatch,
        leaves: &[Arc<Leaf>],
        stats: impl Fn(&[Leaf]) -> Result<FileStats>,
        memory: &Arc<Reservation>,
    ) -> Result<Self> {
        let (mut parts, mut num_records) = (vec![], None);
        for some in leaves.chunks(Self::LEAVES_AT_ONCE) {
            let stats = stats(&Vec::from_iter(some.iter().map(|leaf| Leaf::clone(leaf))))?;
            for (leaf, stats) in some.iter().zip(stats.columns) {
                parts.push((Arc::clone(leaf), PackedColumns::of_leaf(stats, memory)?));
            }
            num_records = Some(stats.num_records);
        }
        let num_records = num_records.map_or_else(|| stats(&[]).map(|s| s.num_records), Ok)?;
        let mut columns = files.columns()[..file_rows::schema().fields().len()].to_vec();
        columns[file_rows::STATS] = new_null_array(&DataType::Utf8View, files.num_rows());
        columns.push(cast(&num_records, &DataType::Int64)?);
        Ok(Self { files: PackedColumns::try_new(&columns, memory)?, leaves: parts })
    }

    /// A new chunk of the files whose bits are set in `keep`.
    pub(super) fn select(&self, keep: &BooleanBuffer, memory: &Arc<Reservation>) -> Result<Self> {
        let leaves = Vec::from_iter(self.leaves.iter().map(|(leaf, _)| Arc::clone(leaf)));
        let stats = |leaves: &[Leaf]| self.stats(leaves)?.select(keep.clone());
        Self::assemble(&batch::select(&self.files()?, keep.clone())?, &leaves, stats, memory)
    }

    /// This chunk with only the statistics of `leaves`, or `None` if it lacks any of them.
    pub(super) fn narrow(&self, leaves: &[Leaf]) -> Option<Self> {
        let leaves = leaves.iter().map(|leaf| self.find(leaf).cloned()).collect::<Option<_>>()?;
        Some(Self { files: Arc::clone(&self.files), leaves })
    }

    fn find(&self, leaf: &Leaf) -> Option<&(Arc<Leaf>, Arc<PackedColumns>)> {
        self.leaves.iter().find(|(own, _)| **own == *leaf)
    }

    pub(crate) fn has(&self, leaf: &Leaf) -> bool {
        self.find(leaf).is_some()
    }

    /// The memory of the file rows alone, and of the file rows plus their statistics.
    pub(super) fn bytes(&self) -> [usize; 2] {
        let leaves: usize = self.leaves.iter().map(|(_, part)| part.charge.bytes()).sum();
        [self.files.charge.bytes(), self.files.charge.bytes() + leaves]
    }

    /// Unpacks the file rows. Their `stats` column is null.
    pub(crate) fn files(&self) -> Result<RecordBatch> {
        let schema = file_rows::schema();
        let columns = self.files.columns[..schema.fields().len()].iter().map(Packed::unpack);
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_>>()?)?)
    }

    pub(crate) fn stats(&self, leaves: &[Leaf]) -> Result<FileStats> {
        let column = |leaf| {
            let absent = || internal_datafusion_err!("{leaf:?} is not cached");
            let (_, part) = self.find(leaf).ok_or_else(absent)?;
            let (min, max) = (part.columns[0].unpack()?, part.columns[1].unpack()?);
            Ok(ColumnStats { min, max, null_count: part.counts()? })
        };
        let columns = leaves.iter().map(column).collect::<Result<_>>()?;
        Ok(FileStats { num_records: self.files.counts()?, columns })
    }

    /// Which of `files`, the chunk's unpacked file rows, pass `filter`.
    pub(crate) fn keep(
        &self,
        files: &RecordBatch,
        filter: Option<&dyn FileFilter>,
    ) -> Result<BooleanBuffer> {
        match filter {
            Some(filter) => {
                filter.keep_by(files, &|| self.stats(filter.leaves().unwrap_or_default()))
            }
            None => Ok(BooleanBuffer::new_set(files.num_rows())),
        }
    }
}
