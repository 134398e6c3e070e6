//! The rows that a statement deletes or replaces, gathered by file.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use roaring::{MultiOps, RoaringTreemap};

use super::edits::{Edits, insert_run};
use crate::engine::memory::{Budget, Share, Sorter};
use crate::scan::Ledger;
use crate::table::FileAction;

/// How many runs of a file are united in one go, which is far quicker than one by one.
const RUNS_AT_ONCE: usize = 256;

/// Collects `(file id, row)` pairs in any order, from any number of tasks.
///
/// Each ascending run of one file's rows becomes a small bitmap, and the bitmaps go through an
/// external sort by file. So only one file's rows are ever together in memory.
pub(crate) struct MatchedRows {
    schema: SchemaRef,
    sorter: Mutex<Option<Sorter>>,
}

/// A file, and the rows marked in it.
pub(super) struct MatchedFile {
    pub id: u64,
    pub action: FileAction,
    pub rows: RoaringTreemap,
    /// Those of them that have a new version.
    pub updated: RoaringTreemap,
    /// A row that was marked more than once.
    pub repeated: Option<u64>,
    /// The new values of the updated rows, unless those rows have been written whole.
    pub edits: Option<Arc<Edits>>,
}

impl MatchedRows {
    pub(crate) fn try_new(budget: &Budget) -> Result<Self> {
        let fields = vec![
            Field::new("file", DataType::UInt64, false),
            Field::new("rows", DataType::Binary, false),
            Field::new("is_update", DataType::Boolean, false),
        ];
        let schema = Arc::new(Schema::new(fields));
        let sorter = Sorter::try_new(budget, budget.share(Share::KeySort), &schema, vec![0])?;
        Ok(Self { schema, sorter: Mutex::new(Some(sorter)) })
    }

    pub(crate) fn add(&self, files: &[u64], rows: &[u64], is_update: bool) -> Result<()> {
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
        let batch = RecordBatch::try_new(
            self.schema.clone(),
            vec![Arc::new(ids), Arc::new(bitmaps), Arc::new(kinds)],
        )?;
        self.sorter.lock().as_mut().map_or(Ok(()), |sorter| sorter.push(batch))
    }

    /// Takes the marks, one file at a time, finding each file in the scan's ledger.
    pub(super) async fn by_file(
        &self,
        ledger: Arc<Ledger>,
    ) -> Result<BoxStream<'static, Result<MatchedFile>>> {
        let Some(sorter) = self.sorter.lock().take() else { return Ok(stream::empty().boxed()) };
        let mut runs = sorter.finish().await?.flat_map(runs_of).peekable();
        let mut next = move || {
            let Some((id, mut rows, is_update)) = runs.next().transpose()? else { return Ok(None) };
            let (mut repeated, mut updated) =
                (None, if is_update { rows.clone() } else { RoaringTreemap::new() });
            loop {
                let more = std::iter::from_fn(|| {
                    runs.next_if(|run| matches!(run, Ok((other, ..)) if *other == id))
                });
                let more = more.take(RUNS_AT_ONCE).collect::<Result<Vec<_>>>()?;
                if more.is_empty() {
                    break;
                }
                let all = || std::iter::once(&rows).chain(more.iter().map(|(_, run, _)| run));
                let union = all().union();
                if repeated.is_none() && union.len() < all().map(RoaringTreemap::len).sum() {
                    repeated = first_repeat(all());
                }
                updated |=
                    more.iter().filter(|(.., is_update)| *is_update).map(|(_, run, _)| run).union();
                rows = union;
            }
            Ok(Some(MatchedFile {
                id,
                action: ledger.find(id)?,
                rows,
                updated,
                repeated,
                edits: None,
            }))
        };
        Ok(stream::iter(std::iter::from_fn(move || next().transpose())).boxed())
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

/// The `(file id, rows, whether they are updated)` of a sorted batch, or its error.
fn runs_of(
    batch: Result<RecordBatch>,
) -> Box<dyn Iterator<Item = Result<(u64, RoaringTreemap, bool)>> + Send> {
    match batch {
        Err(error) => Box::new(std::iter::once(Err(error))),
        Ok(batch) => Box::new((0..batch.num_rows()).map(move |row| {
            let bytes = batch.column(1).as_binary::<i32>().value(row);
            Ok((
                batch.column(0).as_primitive::<UInt64Type>().value(row),
                RoaringTreemap::deserialize_from(bytes)?,
                batch.column(2).as_boolean().value(row),
            ))
        })),
    }
}
