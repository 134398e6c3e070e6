//! Repartitioning by file the rows that a statement deletes or updates.

use std::iter::Peekable;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::{MultiOps, RoaringTreemap};

use super::edits::{Edits, by_file, insert_run, places};
use super::matched_files::{FileSender, MatchedRows};
use super::partial::PartialUpdate;
use crate::engine::memory::{Budget, Share, Sorter, SpoolGroup, batch};
use crate::pause::pause;

/// How many runs of a file are united in one go, which is far quicker than one by one.
const RUNS_AT_ONCE: usize = 256;
/// The least memory that is worth a sort of its own.
const MIN_SORT_BYTES: usize = 4 << 20;
/// Each partition may have two spill files open.
const MAX_PARTITIONS: usize = 16;

/// Takes matched rows and new values in any order, from any number of tasks. Each partition has
/// some of the files, and puts theirs through external sorts.
///
/// An ascending run of one file's matched rows is sorted as a small bitmap, so a partition has only
/// one file's rows together in memory.
pub(super) struct FileShuffle {
    /// A file id, a run of its rows, and whether they are updated.
    schema: SchemaRef,
    partitions: Vec<Mutex<Option<FilePartition>>>,
}

pub(super) struct FilePartition {
    matched_rows: Sorter,
    /// The sort of a [`PartialUpdate`]'s values, their columns, and where a file's values wait.
    values: Option<(Sorter, Arc<[usize]>, SpoolGroup)>,
}

/// A file id, a run of its rows, and whether they are updated.
type MatchedRun = (u64, RoaringTreemap, bool);

impl FileShuffle {
    pub(super) fn try_new(update: Option<&PartialUpdate>, budget: &Budget) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![
            Field::new("file", DataType::UInt64, false),
            Field::new("rows", DataType::Binary, false),
            Field::new("is_update", DataType::Boolean, false),
        ]));
        let count =
            budget.workers(budget.share(Share::KeySort), MIN_SORT_BYTES).min(MAX_PARTITIONS);
        let sorter = |share, schema, keys| {
            Sorter::try_new(budget, budget.share(share) / count, schema, keys)
        };
        let spools =
            SpoolGroup::new(budget, "Weir new values", budget.share(Share::SortedNewValues));
        let partition = |_| {
            let values = update.map(|PartialUpdate { changed, schema, .. }| {
                let sorter =
                    sorter(Share::SortedNewValues, schema, vec![changed.len(), changed.len() + 1]);
                sorter.map(|sorter| (sorter, Arc::clone(changed), spools.clone()))
            });
            let matched_rows = sorter(Share::KeySort, &schema, vec![0])?;
            Ok(Mutex::new(Some(FilePartition { matched_rows, values: values.transpose()? })))
        };
        let partitions = (0..count).map(partition).collect::<Result<_>>()?;
        Ok(Self { schema, partitions })
    }

    /// Marks some rows, given as their file ids and positions.
    pub(super) fn mark(&self, files: &[u64], rows: &[u64], is_update: bool) -> Result<()> {
        let (mut ids, mut bitmaps, mut start) = (vec![], vec![], 0);
        for end in 1..=rows.len() {
            if end < rows.len() && files[end] == files[start] && rows[end] > rows[end - 1] {
                continue;
            }
            let mut bitmap = RoaringTreemap::new();
            insert_run(&mut bitmap, &rows[start..end]);
            let mut bytes = Vec::with_capacity(bitmap.serialized_size());
            bitmap.serialize_into(&mut bytes)?;
            ids.push(files[start]);
            bitmaps.push(bytes);
            start = end;
        }
        let (ids, bitmaps) = (UInt64Array::from(ids), BinaryArray::from_iter_values(bitmaps));
        let kinds = BooleanArray::from(vec![is_update; ids.len()]);
        let runs = RecordBatch::try_new(
            self.schema.clone(),
            vec![Arc::new(ids.clone()), Arc::new(bitmaps), Arc::new(kinds)],
        )?;
        self.push(&runs, ids.values(), |partition| Some(&mut partition.matched_rows))
    }

    /// Takes the new values of marked rows, followed by their file ids and positions.
    pub(super) fn push_values(&self, values: &RecordBatch) -> Result<()> {
        self.push(values, places(values)[0], |partition| Some(&mut partition.values.as_mut()?.0))
    }

    fn push(
        &self,
        rows: &RecordBatch,
        files: &[u64],
        sorter: fn(&mut FilePartition) -> Option<&mut Sorter>,
    ) -> Result<()> {
        let mut owners = vec![];
        for run in files.chunk_by(u64::eq) {
            owners.resize(owners.len() + run.len(), run[0] as usize % self.partitions.len());
        }
        for &owner in owners.iter().dedup().unique() {
            let own = batch::select(rows, owners.iter().map(|&other| other == owner).collect())?;
            let mut partition = self.partitions[owner].lock();
            partition.as_mut().and_then(sorter).map_or(Ok(()), |sorter| sorter.push(own))?;
        }
        Ok(())
    }

    /// Takes the partitions, once everything has been pushed.
    pub(super) fn finish(&self) -> impl Iterator<Item = FilePartition> {
        self.partitions.iter().filter_map(|partition| partition.lock().take())
    }
}

impl FilePartition {
    /// Sends the matched rows of each file, in ascending order of id.
    pub(super) async fn send_files(self, mut output: FileSender) -> Result<()> {
        let runs = self.matched_rows.finish().await?.map_ok(runs_of).flatten_ok();
        let mut runs = runs.map(Result::flatten).peekable();
        let mut values = match self.values {
            Some((sorter, columns, spools)) => {
                let pieces = sorter.finish().await?.map_ok(|rows| by_file(&rows)).flatten_ok();
                Some((pieces.peekable(), columns, spools))
            }
            None => None,
        };
        while let Some(first) = runs.next().transpose()? {
            let (id, mut matched_rows) = (first.0, unite(first, &mut runs)?);
            if let Some((pieces, columns, spools)) = &mut values {
                let mut edits = Edits::new(columns, spools);
                while let Some(piece) =
                    pieces.next_if(|piece| !matches!(piece, Ok((other, _)) if *other != id))
                {
                    edits.push(&piece?.1)?;
                    pause().await;
                }
                matched_rows.edits = (!edits.rows.is_empty()).then(|| Arc::new(edits));
            }
            output.push(id, matched_rows).await?;
        }
        output.flush().await;
        Ok(())
    }
}

fn runs_of(batch: RecordBatch) -> impl Iterator<Item = Result<MatchedRun>> + Send {
    (0..batch.num_rows()).map(move |row| {
        let id = batch.column(0).as_primitive::<UInt64Type>().value(row);
        let rows = RoaringTreemap::deserialize_from(batch.column(1).as_binary::<i32>().value(row))?;
        Ok((id, rows, batch.column(2).as_boolean().value(row)))
    })
}

/// Unites a run with those of the same file that follow it.
fn unite(
    (id, rows, is_update): MatchedRun,
    runs: &mut Peekable<impl Iterator<Item = Result<MatchedRun>>>,
) -> Result<MatchedRows> {
    let updated = if is_update { rows.clone() } else { RoaringTreemap::new() };
    let mut matched_rows = MatchedRows { rows, updated, ..MatchedRows::default() };
    loop {
        let more = runs.peeking_take_while(|run| !matches!(run, Ok((other, ..)) if *other != id));
        let more = more.take(RUNS_AT_ONCE).collect::<Result<Vec<_>>>()?;
        if more.is_empty() {
            return Ok(matched_rows);
        }
        let all = || std::iter::once(&matched_rows.rows).chain(more.iter().map(|(_, run, _)| run));
        let union = all().union();
        if matched_rows.repeated.is_none() && union.len() < all().map(RoaringTreemap::len).sum() {
            matched_rows.repeated = first_repeat(all());
        }
        matched_rows.updated |=
            more.iter().filter(|(.., is_update)| *is_update).map(|(_, run, _)| run).union();
        matched_rows.rows = union;
    }
}

/// A row that is in two of these.
fn first_repeat<'a>(mut sets: impl Iterator<Item = &'a RoaringTreemap>) -> Option<u64> {
    let mut seen = RoaringTreemap::new();
    sets.find_map(|set| {
        let repeat = (&seen & set).min();
        seen |= set;
        repeat
    })
}
