//! Adding the rows that equality deletes match to their data files' deletion vectors.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::context::{Context, with_vector};
use super::equality_join::{EqualityKey, plan_join};
use crate::engine::memory::{Share, Sorter, Spool};
use crate::iceberg::file_row::{FileList, files_in, sequence_of};
use crate::pause::pause;
use crate::table::{FileAction, FileCodec};

/// The equality delete files that have one key.
///
/// # Algorithm
///
/// 1. The key columns of the data files that are older than the newest delete are joined with the
///    deletes. A row matches a delete of its key, and of its partition, that has a greater sequence
///    number. Nulls are equal.
/// 2. The positions of the matches are sorted by file, and added to each file's vector.
pub(super) struct EqualityDeletes {
    files: FileList,
    newest_sequence: i64,
}

impl EqualityDeletes {
    pub(super) fn new(context: &Context) -> Self {
        Self { files: context.new_list(), newest_sequence: i64::MIN }
    }

    pub(super) fn add_file(&mut self, file: FileAction) -> Result<()> {
        self.newest_sequence = self.newest_sequence.max(sequence_of(&file));
        self.files.push(file)
    }

    /// The data files, with the rows that these deletes match added to their vectors.
    pub(super) async fn apply(
        self,
        key: &EqualityKey,
        data_files: Spool,
        context: &Context<'_>,
    ) -> Result<Spool> {
        let (mut older, mut output) = (context.new_list(), context.new_list());
        for file in files_in(data_files.into_batches()) {
            let file = file?;
            if sequence_of(&file) < self.newest_sequence {
                older.push(file)?
            } else {
                output.push(file)?
            }
            pause().await;
        }
        let older = Arc::new(older.finish()?);
        if older.rows() == 0 {
            return output.finish();
        }

        let join = plan_join(key, &older, &Arc::new(self.files.finish()?), context).await?;
        let budget = &context.run.budget;
        let mut sorter =
            Sorter::try_new(budget, budget.share(Share::KeySort), &matches_schema(), vec![0])?;
        let mut rows = context.run.stream(join)?;
        while let Some(batch) = rows.try_next().await? {
            sorter.push(to_matches(&batch)?)?;
        }
        drop(rows);

        let mut matches = sorter.finish().await?.map_ok(from_matches).flatten_ok().peekable();
        for (id, file) in (0..).zip(files_in(older.batches())) {
            let (file, mut deleted) = (file?, RoaringTreemap::new());
            while let Some(found) =
                matches.next_if(|own| !matches!(own, Ok((other, _)) if *other != id))
            {
                deleted |= RoaringTreemap::deserialize_from(&found?.1[..])?;
                context.admit(&file, &mut deleted)?;
            }
            if deleted.is_empty() {
                output.push(file)?;
            } else {
                deleted |=
                    context.definition.deleted_rows(&context.paths.store, &file, budget).await?;
                output.push(with_vector(file, deleted)?)?;
            }
            pause().await;
        }
        output.finish()
    }
}

/// A data file's id, and some of its deleted positions as a bitmap.
fn matches_schema() -> SchemaRef {
    let fields = [("file", DataType::UInt64), ("rows", DataType::Binary)];
    Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, false)).to_vec()))
}

/// The matches among some rows of the join.
fn to_matches(joined: &RecordBatch) -> Result<RecordBatch> {
    let from_end = |at: usize| joined.column(joined.num_columns() - at);
    let [files, positions] = [3, 2].map(|at| from_end(at).as_primitive::<UInt64Type>());
    let matched = from_end(1).as_boolean().values().set_indices();
    let (mut ids, mut bitmaps) = (vec![], vec![]);
    for (id, rows) in &matched.chunk_by(|&row| files.value(row)) {
        ids.push(id);
        let deleted = RoaringTreemap::from_iter(rows.map(|row| positions.value(row)));
        deleted.serialize_into(bitmaps.push_mut(vec![]))?;
    }
    let (ids, bitmaps) = (UInt64Array::from(ids), BinaryArray::from_iter_values(bitmaps));
    Ok(RecordBatch::try_new(matches_schema(), vec![Arc::new(ids), Arc::new(bitmaps)])?)
}

fn from_matches(matches: RecordBatch) -> impl Iterator<Item = (u64, Vec<u8>)> {
    (0..matches.num_rows()).map(move |row| {
        let id = matches.column(0).as_primitive::<UInt64Type>().value(row);
        (id, matches.column(1).as_binary::<i32>().value(row).to_vec())
    })
}
