//! A temporary file of batches that can be read back in any order.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::spill_file::{self, SpillWriter};
use parking_lot::Mutex;

use super::batch;
use super::budget::Budget;
use crate::error::error;

/// A file of the session's disk manager, created by the first write and deleted on drop.
///
/// Many sorted runs or hash partitions share one file, to bound the number of open descriptors.
pub(super) struct SpillFile {
    budget: Budget,
    open: Mutex<Option<OpenSpillFile>>,
}

struct OpenSpillFile {
    file: RawSpillFile,
    /// The bytes of the writes that succeeded.
    length: u64,
    /// The first batch's schema. Batches that are read back share it, since a wide schema is large.
    schema: SchemaRef,
}

/// Where a batch is in its [`SpillFile`].
#[derive(Debug)]
pub(super) struct SpilledBlock {
    offset: u64,
    length: usize,
}

/// A spill file of raw bytes, which is deleted on drop.
pub(crate) struct RawSpillFile {
    pub path: PathBuf,
    pub bytes: u64,
    writer: Box<dyn SpillWriter>,
    _file: Arc<dyn spill_file::SpillFile>,
}

impl RawSpillFile {
    pub(crate) fn new(budget: &Budget) -> Result<Self> {
        let disk = &budget.runtime().disk_manager;
        let file = disk.create_tmp_file("spilling a Weir operator").map_err(cannot_spill)?;
        let path = file.path().map(PathBuf::from).ok_or_else(|| {
            error!(Unsupported, "Weir spills to local files; give the disk manager a folder")
        })?;
        budget.spills().spill_file_count.add(1);
        Ok(Self { path, bytes: 0, writer: file.open_writer().map_err(cannot_spill)?, _file: file })
    }

    /// Copies all of `input` to a spill file. `unreadable` converts an error in reading `input`.
    pub(crate) fn of(
        input: &mut impl Read,
        budget: &Budget,
        unreadable: impl Fn(std::io::Error) -> DataFusionError,
    ) -> Result<Self> {
        let (mut copy, mut chunk) = (Self::new(budget)?, vec![0; 64 << 10]);
        while let count @ 1.. = input.read(&mut chunk).map_err(&unreadable)? {
            copy.push(&chunk[..count])?;
        }
        Ok(copy)
    }

    /// Appends bytes and flushes them, so that readers of the file see them at once.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        self.writer.write_all(bytes).and_then(|()| self.writer.flush()).map_err(cannot_spill)
    }
}

impl SpillFile {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), open: Mutex::new(None) }
    }

    pub(super) fn write(&self, batch: RecordBatch) -> Result<SpilledBlock> {
        let batch = &batch::compact_columns(batch)?;
        let buffer = Vec::with_capacity(batch::held_bytes(batch) + 1024);
        let mut encoder = StreamWriter::try_new(buffer, batch.schema_ref())?;
        encoder.write(batch)?;
        let bytes = encoder.into_inner()?;

        let mut open = self.open.lock();
        let open = match &mut *open {
            Some(open) => open,
            None => {
                let file = RawSpillFile::new(&self.budget)?;
                open.insert(OpenSpillFile { file, length: 0, schema: batch.schema() })
            }
        };
        if open.file.bytes != open.length {
            // Part of that block may be in the file, so the offset of this one is unknown.
            return Err(cannot_spill("an earlier write to the spill file failed"));
        }
        open.file.push(&bytes)?;
        let block = SpilledBlock { offset: open.length, length: bytes.len() };
        open.length += bytes.len() as u64;
        self.budget.spills().spilled_bytes.add(bytes.len());
        self.budget.spills().spilled_rows.add(batch.num_rows());
        Ok(block)
    }

    pub(super) fn read(&self, block: &SpilledBlock) -> Result<RecordBatch> {
        let missing = || internal_datafusion_err!("a spill file is shorter than was written");
        let describe = |open: &OpenSpillFile| (open.file.path.clone(), open.schema.clone());
        let (path, schema) = self.open.lock().as_ref().map(describe).ok_or_else(missing)?;
        let read = || {
            let mut file = File::open(&path)?;
            file.seek(SeekFrom::Start(block.offset))?;
            let reader = StreamReader::try_new_buffered(file.take(block.length as u64), None)?;
            // SAFETY: `write` encoded these bytes from a valid batch, and the file is in a temporary
            // folder of this process. DataFusion reads its own spill files in the same way.
            #[expect(unsafe_code)]
            let mut reader = unsafe { reader.with_skip_validation(true) };
            reader.next().transpose()
        };
        let batch = read().map_err(|cause| {
            error!(Storage, "cannot read back the spill file '{}': {cause}", path.display())
        })?;
        let batch = batch.ok_or_else(missing)?;
        Ok(if *batch.schema_ref() == schema { batch.with_schema(schema)? } else { batch })
    }
}

fn cannot_spill(cause: impl std::fmt::Display) -> DataFusionError {
    error!(
        Storage,
        "cannot spill to disk; raise --max-spill or --memory-limit, or give --spill-dir a disk \
         with more room: {cause}"
    )
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn no_block_follows_one_that_was_cut_short() {
        let rows = |count| {
            let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..count));
            RecordBatch::try_from_iter([("n", numbers)]).unwrap()
        };
        let budget = Budget::of(1);
        budget.runtime().disk_manager.set_max_temp_directory_size(10_000).unwrap();
        let file = SpillFile::new(&budget);
        let first = file.write(rows(3)).unwrap();
        assert!(file.write(rows(10_000)).is_err() && file.write(rows(3)).is_err());
        assert_eq!(file.read(&first).unwrap(), rows(3));
    }
}
