//! In place of a scan of Arrow files, which decodes each on one core, or else loads it whole.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::reader::{FileDecoder, read_footer_length};
use datafusion::arrow::ipc::{Block, root_as_footer};
use datafusion::common::runtime::SpawnedTask;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::displayable;

use super::Plan;
use super::columns::ScanColumns;
use crate::error::error;
use crate::exec::{Batches, Emitter, Operator, Run, joined, limited, produce};
use crate::memory::{Budget, Whole};
use crate::storage::Object;

/// A file ends in its footer's length, and a magic word.
const TRAILER_BYTES: u64 = 10;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let scan = plan
        .downcast_ref::<DataSourceExec>()
        .and_then(|plan| plan.data_source().downcast_ref::<FileScanConfig>());
    Ok(scan.filter(|scan| scan.file_source.file_type() == "arrow").and_then(|scan| {
        let (columns, original) = (ScanColumns::of(scan, plan.schema())?, Arc::clone(plan));
        Some(ArrowScan { scan: scan.clone(), original, columns }.in_place_of(plan))
    }))
}

/// Decodes a file's batches in parallel tasks, and gives them in order.
///
/// The batches in hand take at most a sixteenth of the limit, or are one for each partition.
struct ArrowScan {
    scan: FileScanConfig,
    original: Plan,
    columns: ScanColumns,
}

/// An open file.
struct ArrowFile {
    object: Object,
    file: PartitionedFile,
    decoder: FileDecoder,
}

impl ArrowScan {
    async fn read(self: Arc<Self>, partition: usize, run: Run, output: Emitter) -> Result<()> {
        let (budget, mut tasks) = (&run.budget, VecDeque::new());
        let store = run.task.runtime_env().object_store(&self.scan.object_store_url)?;
        let room = budget.share(16) / self.partitions();
        let memory = budget.hold("Weir Arrow batches", 0);
        let pass_on = async |(task, bytes): (SpawnedTask<_>, usize)| {
            output.emit_some(joined(task.await)?).await.map(|()| memory.shrink(bytes))
        };
        for file in self.scan.file_groups[partition].iter() {
            let object = Object::in_store(Arc::clone(&store), file.object_meta.location.clone());
            let (file, blocks) = ArrowFile::open(object, file, &self.columns, budget).await?;
            for block in blocks {
                let range = file.range_of(&block)?;
                let bytes = (range.end - range.start) as usize;
                while (memory.size() + bytes > room || tasks.len() > budget.threads())
                    && let Some(oldest) = tasks.pop_front()
                {
                    pass_on(oldest).await?;
                }
                memory.grow(bytes);
                let (this, file) = (Arc::clone(&self), Arc::clone(&file));
                let decode = async move {
                    let bytes = Buffer::from(file.object.read(range).await?);
                    let decoded = file.decoder.read_record_batch(&block, &bytes)?;
                    let Some(rows) = decoded else { return Ok(None) };
                    let find = |at, _: &str| rows.columns().get(at);
                    this.columns.project(&file.file, rows.num_rows(), find).map(Some)
                };
                tasks.push_back((SpawnedTask::spawn(decode), bytes));
            }
        }
        for task in tasks {
            pass_on(task).await?;
        }
        Ok(())
    }
}

impl ArrowFile {
    /// Reads a file's footer and dictionaries, and finds the batches that start in its range.
    async fn open(
        object: Object,
        file: &PartitionedFile,
        columns: &ScanColumns,
        budget: &Budget,
    ) -> Result<(Arc<Self>, Vec<Block>)> {
        let damaged = || error!(Damaged, "'{object}' is cut short, or is not an Arrow file");
        let end = file.object_meta.size.checked_sub(TRAILER_BYTES).ok_or_else(damaged)?;
        let trailer = object.read(end..end + TRAILER_BYTES).await?;
        let length = trailer[..].try_into().ok().and_then(|end| read_footer_length(end).ok());
        let start = length.and_then(|length| end.checked_sub(length as u64)).ok_or_else(damaged)?;
        budget.admit(Whole::Footer, (end - start) as usize, format_args!("'{object}'"))?;
        let footer = object.read(start..end).await?;
        let footer = root_as_footer(&footer).map_err(|_| damaged())?;
        let schema =
            footer.schema().filter(|schema| schema.endianness().equals_to_target_endianness());
        let schema = Arc::new(fb_to_schema(schema.ok_or_else(damaged)?));
        let decoder = FileDecoder::new(schema, footer.version());
        let decoder = decoder.with_projection(columns.stored().to_vec());

        let mut this = Self { object, file: file.clone(), decoder };
        for block in Vec::from_iter(footer.dictionaries().into_iter().flatten().copied()) {
            let bytes = Buffer::from(this.object.read(this.range_of(&block)?).await?);
            this.decoder.read_dictionary(&block, &bytes)?;
        }
        let is_ours =
            |block: &Block| file.range.as_ref().is_none_or(|r| r.contains(block.offset()));
        let blocks = footer.recordBatches().into_iter().flatten().copied().filter(is_ours);
        Ok((Arc::new(this), blocks.collect()))
    }

    fn range_of(&self, block: &Block) -> Result<Range<u64>> {
        let range = || {
            let [start, head, body] =
                [block.offset(), block.metaDataLength().into(), block.bodyLength()]
                    .map(|number| u64::try_from(number).ok());
            let end = start?.checked_add(head?)?.checked_add(body?)?;
            (end <= self.file.object_meta.size).then_some(start?..end)
        };
        range().ok_or_else(|| error!(Damaged, "'{}' has a batch past its end", self.object))
    }
}

impl Operator for ArrowScan {
    const NAME: &'static str = "WeirArrowScanExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn partitions(&self) -> usize {
        self.scan.file_groups.len()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let partition = |partition| {
            let (this, run) = (Arc::clone(&self), run.clone());
            let read = move |output| run.serial(this.read(partition, run.clone(), output));
            limited(produce(read), self.scan.limit)
        };
        Ok((0..self.partitions()).map(partition).collect())
    }
}

impl fmt::Display for ArrowScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in place of {}", displayable(&*self.original).one_line().to_string().trim_end())
    }
}
