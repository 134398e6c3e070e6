//! A temporary file of batches that can be read back in any order.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::spill_file::{self, SpillWriter};
use parking_lot::Mutex;

use super::{Budget, batch};
use crate::error::error;

/// A file of the session's disk manager, created by the first write and deleted on drop.
///
/// Many sorted runs or hash partitions share one, so that descriptors do not grow with them.
pub(crate) struct SpillFile {
    budget: Budget,
    open: Mutex<Option<Open>>,
}

struct Open {
    writer: Box<dyn SpillWriter>,
    reader: File,
    length: u64,
    _file: Arc<dyn spill_file::SpillFile>,
}

/// Where a batch is in its [`SpillFile`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    offset: u64,
    length: usize,
}

impl SpillFile {
    pub(crate) fn new(budget: &Budget) -> Arc<Self> {
        Arc::new(Self { budget: budget.clone(), open: Mutex::new(None) })
    }

    fn create(&self) -> Result<Open> {
        let file =
            self.budget.runtime().disk_manager.create_tmp_file("spilling a Weir operator")?;
        let path = file.path().ok_or_else(|| {
            error!(Unsupported, "Weir spills to local files; give the disk manager a folder")
        })?;
        self.budget.spills().spill_file_count.add(1);
        Ok(Open { writer: file.open_writer()?, reader: File::open(path)?, length: 0, _file: file })
    }

    pub(crate) fn write(&self, batch: RecordBatch) -> Result<Block> {
        let batch = &batch::compact_columns(batch)?;
        let buffer = Vec::with_capacity(batch::held_bytes(batch) + 1024);
        let mut encoder = StreamWriter::try_new(buffer, batch.schema_ref())?;
        encoder.write(batch)?;
        let bytes = encoder.into_inner()?;

        let mut open = self.open.lock();
        let open = match &mut *open {
            Some(open) => open,
            None => open.insert(self.create()?),
        };
        open.writer.write_all(&bytes).and_then(|()| open.writer.flush()).map_err(|cause| {
            error!(Storage, "cannot spill to disk; free space, or raise --max-spill: {cause}")
        })?;
        let block = Block { offset: open.length, length: bytes.len() };
        open.length += bytes.len() as u64;
        self.budget.spills().spilled_bytes.add(bytes.len());
        self.budget.spills().spilled_rows.add(batch.num_rows());
        Ok(block)
    }

    pub(crate) fn read(&self, block: Block) -> Result<RecordBatch> {
        let mut bytes = Vec::with_capacity(block.length);
        if let Some(Open { reader, .. }) = &mut *self.open.lock() {
            reader.seek(SeekFrom::Start(block.offset))?;
            reader.take(block.length as u64).read_to_end(&mut bytes)?;
        }
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
        batch.ok_or_else(|| internal_datafusion_err!("a spill file is shorter than was written"))
    }
}
