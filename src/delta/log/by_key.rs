//! Grouping file actions by key, with an external sort.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use itertools::Itertools;

use crate::engine::memory::{Budget, Share, Sorter};
use crate::table::{FileAction, FileRows, file_rows};

/// The index of the sort key, which follows the columns of a file row.
const KEY: usize = file_rows::REMOVED + 1;

/// A stable external sort of file actions. It holds at most an eighth of the memory limit.
pub(crate) struct FileActionSorter {
    keys: Vec<String>,
    actions: Vec<FileAction>,
    pending_bytes: usize,
    batch_bytes: usize,
    schema: SchemaRef,
    sorter: Sorter,
}

/// The first action pushed with a key, and the last if there were several.
pub(crate) type FirstAndLast = (FileAction, Option<FileAction>);

impl FileActionSorter {
    pub(crate) fn try_new(budget: &Budget) -> Result<Self> {
        let key = Arc::new(Field::new("key", DataType::Utf8, false));
        let schema = Arc::new(Schema::new([file_rows::schema().fields(), &[key][..]].concat()));
        let sorter = Sorter::try_new(budget, budget.share(Share::FileSort), &schema, vec![KEY])?;
        Ok(Self {
            keys: vec![],
            actions: vec![],
            pending_bytes: 0,
            batch_bytes: budget.batch_bytes(),
            schema,
            sorter,
        })
    }

    pub(crate) fn push(&mut self, key: String, action: FileAction) -> Result<()> {
        self.pending_bytes += action.memory_size();
        self.keys.push(key);
        self.actions.push(action);
        if self.pending_bytes < self.batch_bytes { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        let mut columns = file_rows::encode(&std::mem::take(&mut self.actions))?.columns().to_vec();
        columns.push(Arc::new(StringArray::from(std::mem::take(&mut self.keys))));
        self.sorter.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    pub(crate) async fn finish(
        mut self,
    ) -> Result<impl Iterator<Item = Result<FirstAndLast>> + Send> {
        self.flush()?;
        let batches = self.sorter.finish().await?;
        let mut rows = batches.map_ok(keyed_actions).flatten_ok().peekable();
        let mut next = move || {
            let Some((key, first)) = rows.next().transpose()? else { return Ok(None) };
            let mut last = None;
            while let Some(row) =
                rows.next_if(|row| !matches!(row, Ok((other, _)) if *other != key))
            {
                last = Some(row?.1);
            }
            Ok(Some((first, last)))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

fn keyed_actions(batch: RecordBatch) -> Vec<(String, FileAction)> {
    let keys = batch.column(KEY).as_string::<i32>().iter().flatten().map(str::to_owned);
    keys.zip(FileRows(&batch).actions()).collect()
}
