//! Choosing the files to rewrite, and their order.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use futures::TryStreamExt;

use crate::exec::{Batches, Emitter, Operator, Run, produce};
use crate::memory::{Sorter, batch};
use crate::protocol::action::FileAction;
use crate::protocol::file_rows::{self, FileRows};
use crate::scan::partition_batch;
use crate::txn::{ActionSink, Transaction};

/// The column after a file's own, while it is sorted: its partition, as comparable bytes.
const PARTITION: usize = file_rows::REMOVED + 1;

/// Produces the files worth rewriting, a partition at a time and oldest first, so that rows that
/// arrived together stay together.
///
/// A file is worth it if enough of its rows are deleted, or if it is small and has another such
/// file in its partition to join. The files go through an external sort, which holds at most an
/// eighth of the limit.
pub(crate) struct Select {
    pub transaction: Arc<Transaction>,
    /// The size under which a file is small.
    pub small_below: u64,
    pub threshold: f64,
    pub max_files: Option<u64>,
}

impl Select {
    fn has_backlog(&self, file: &FileAction) -> bool {
        let (deleted, stored) = (file.deleted_rows(), file.stored_rows().unwrap_or(0));
        deleted > 0 && deleted as f64 / stored as f64 >= self.threshold
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let mut output = ActionSink::new(output, &run.budget);
        let mut room = self.max_files.unwrap_or(u64::MAX);
        // A partition's first file waits for a second, unless it is worth rewriting alone.
        let (mut partition, mut waiting) = (None, None);
        'files: for files in self.sort(&run).await?.finish().await? {
            let files = files?;
            let partitions = files.column(PARTITION).as_binary::<i32>();
            for (row, file) in FileRows(&files).actions().enumerate() {
                if partition.as_deref() != Some(partitions.value(row)) {
                    (partition, waiting) = (Some(partitions.value(row).to_vec()), None);
                    if !self.has_backlog(&file) {
                        waiting = Some(file);
                        continue;
                    }
                }
                let first = waiting.take().filter(|_| room > 1 || !self.has_backlog(&file));
                let Some(left) = room.checked_sub(1 + u64::from(first.is_some())) else {
                    break 'files;
                };
                room = left;
                for file in first.into_iter().chain([file]) {
                    output.push(file).await?;
                }
            }
        }
        output.flush().await
    }

    async fn sort(&self, run: &Run) -> Result<Sorter> {
        let table = &self.transaction.definition.schema;
        let mut fields = file_rows::schema().fields().to_vec();
        fields.push(Arc::new(Field::new("partition", DataType::Binary, false)));
        let schema = Arc::new(Schema::new(fields));
        let order = vec![PARTITION, file_rows::MODIFICATION_TIME, file_rows::PATH];
        let mut sorter = Sorter::try_new(&run.budget, run.budget.share(8), &schema, order)?;
        let key = |&column: &usize| SortField::new(table.logical.field(column).data_type().clone());
        let converter = RowConverter::new(table.partition_columns.iter().map(key).collect())?;

        let mut input = run.input(0)?;
        while let Some(files) = input.try_next().await? {
            let mut backlog = 0;
            let is_candidate = |file: FileAction| {
                backlog += file.deleted_rows();
                // Joining what another engine has clustered would undo that.
                let is_small =
                    file.bytes() < self.small_below && file.clustering_provider.is_none();
                is_small || self.has_backlog(&file)
            };
            let candidates = FileRows(&files).actions().map(is_candidate).collect();
            self.transaction.count(|done| done.backlog += backlog);
            let files = batch::select(&files, candidates)?;
            let partitions = match table.partition_columns.is_empty() {
                true => {
                    BinaryArray::from_iter_values(std::iter::repeat_n([0u8; 0], files.num_rows()))
                }
                false => converter
                    .convert_columns(partition_batch(&files, table)?.columns())?
                    .try_into_binary()?,
            };
            let columns = files.columns().iter().cloned().chain([Arc::new(partitions) as _]);
            sorter.push(RecordBatch::try_new(schema.clone(), columns.collect())?)?;
        }
        Ok(sorter)
    }
}

impl Operator for Select {
    const NAME: &'static str = "WeirSelectFilesExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }
}

impl fmt::Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "smaller_than={}, deleted_share={}", self.small_below, self.threshold)?;
        self.max_files.iter().try_for_each(|files| write!(f, ", max_files={files}"))
    }
}
