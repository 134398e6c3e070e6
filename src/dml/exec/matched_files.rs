//! The files that a statement changes, each with all of its changes.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use tokio::sync::mpsc;

use super::edits::{Edits, by_file};
use crate::engine::exec::{Batches, Run};
use crate::engine::memory::{Reservation, SpoolGroup};
use crate::table::{FileAction, FileRows, file_rows};

/// The input of an [`ApplyExec`](super::ApplyExec) that has the target's file rows.
pub(super) const FILES_INPUT: usize = 1;

/// Files are sent in chunks of about this size, since waking a task for each small one is slow.
const CHUNK_BYTES: usize = 256 << 10;

pub(super) type MatchedFiles = BoxStream<'static, Result<MatchedFile>>;

/// The rows of one file that a statement deletes or updates.
#[derive(Default)]
pub(super) struct MatchedRows {
    pub rows: RoaringTreemap,
    /// Those of them that have a new version.
    pub updated: RoaringTreemap,
    /// A row that was marked more than once.
    pub repeated: Option<u64>,
    /// The new values of the updated rows, unless those rows have been written whole.
    pub edits: Option<Arc<Edits>>,
}

pub(super) struct MatchedFile {
    id: u64,
    pub action: FileAction,
    pub matched_rows: MatchedRows,
}

/// Joins the matched rows of files with their file rows, and sends them on. Ids should ascend,
/// since the file rows are read in order, and from the start again if one does not.
pub(super) struct FileSender {
    run: Run,
    /// It starts with the first file, by when the scan has started it with its dynamic filters.
    files: Option<Batches>,
    batch: RecordBatch,
    /// The id of the first file of `batch`.
    first: u64,
    /// The files that have yet to be sent, and their size.
    chunk: Vec<MatchedFile>,
    chunk_bytes: usize,
    output: mpsc::Sender<(Vec<MatchedFile>, Reservation)>,
}

impl FileSender {
    /// A sender, and the stream of what it sends.
    pub(super) fn channel(run: &Run) -> (Self, MatchedFiles) {
        let (output, mut chunks) = mpsc::channel(1);
        let files_of = |(files, memory): (Vec<_>, Reservation)| {
            stream::iter(files.into_iter().scan(memory, |_, file| Some(Ok(file))))
        };
        let files = stream::poll_fn(move |task| chunks.poll_recv(task)).flat_map(files_of).boxed();
        let (run, batch) = (run.clone(), RecordBatch::new_empty(file_rows::schema()));
        (Self { run, files: None, batch, first: 0, chunk: vec![], chunk_bytes: 0, output }, files)
    }

    /// Adds a file. The last must be followed by [`Self::flush`].
    pub(super) async fn push(&mut self, id: u64, matched_rows: MatchedRows) -> Result<()> {
        let action = self.find(id).await?;
        let MatchedRows { rows, updated, edits, .. } = &matched_rows;
        let values = edits.as_ref().map_or(0, |edits| edits.row_bytes() * updated.len() as usize);
        self.chunk_bytes +=
            action.memory_size() + rows.serialized_size() + updated.serialized_size();
        self.chunk.push(MatchedFile { id, action, matched_rows });
        // New values are reserved by their spools, but should not wait if there are many.
        if self.chunk_bytes + values * self.chunk.len() >= CHUNK_BYTES {
            self.flush().await;
        }
        Ok(())
    }

    pub(super) async fn flush(&mut self) {
        let memory = self.run.budget.hold("Weir matched rows", take(&mut self.chunk_bytes));
        // The receiver goes only if it has failed, and its error is the one to report.
        _ = self.output.send((take(&mut self.chunk), memory)).await;
    }

    async fn find(&mut self, id: u64) -> Result<FileAction> {
        let files = match self.files.take().filter(|_| id >= self.first) {
            Some(files) => self.files.insert(files),
            None => {
                (self.first, self.batch) = (0, self.batch.slice(0, 0));
                self.files.insert(self.run.input(FILES_INPUT)?)
            }
        };
        while id >= self.first + self.batch.num_rows() as u64 {
            self.first += self.batch.num_rows() as u64;
            let next = files.try_next().await?;
            self.batch = next.ok_or_else(|| internal_datafusion_err!("no file has the id {id}"))?;
        }
        Ok(FileRows(&self.batch).action((id - self.first) as usize))
    }
}

/// Merges streams whose files ascend by id. That is the order of the log, in which neighbouring
/// files tend to hold neighbouring rows, and rewritten rows should stay so.
pub(super) fn in_order(partitions: Vec<MatchedFiles>) -> MatchedFiles {
    let next = |mut partitions: Vec<Peekable<MatchedFiles>>| async move {
        let mut ids = vec![];
        for (at, files) in partitions.iter_mut().enumerate() {
            let head = std::pin::Pin::new(files).peek().await;
            ids.extend(head.map(|file| (file.as_ref().map_or(0, |file| file.id), at)));
        }
        let (_, least) = ids.into_iter().min()?;
        Some((partitions[least].next().await?, partitions))
    };
    stream::unfold(partitions.into_iter().map(StreamExt::peekable).collect(), next).boxed()
}

/// Takes an update's new values from one task that sees whole files in order, and so can send each
/// file on as soon as the next begins.
pub(super) struct InOrderValues {
    columns: Arc<[usize]>,
    spools: SpoolGroup,
    current: Option<(u64, Edits)>,
    output: FileSender,
}

impl InOrderValues {
    pub(super) fn new(columns: &Arc<[usize]>, spools: &SpoolGroup, output: FileSender) -> Self {
        Self { columns: Arc::clone(columns), spools: spools.clone(), current: None, output }
    }

    /// Takes values that are followed by their file ids and positions.
    pub(super) async fn push(&mut self, values: RecordBatch) -> Result<()> {
        for (id, piece) in by_file(&values) {
            if self.current.as_ref().is_some_and(|(current, _)| *current != id) {
                self.end_file().await?;
            }
            let new = || (id, Edits::new(&self.columns, &self.spools));
            self.current.get_or_insert_with(new).1.push(&piece)?;
        }
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        self.end_file().await?;
        self.output.flush().await;
        Ok(())
    }

    async fn end_file(&mut self) -> Result<()> {
        let Some((id, edits)) = self.current.take() else { return Ok(()) };
        let (rows, updated) = (edits.rows.clone(), edits.rows.clone());
        let matched_rows =
            MatchedRows { rows, updated, repeated: None, edits: Some(Arc::new(edits)) };
        self.output.push(id, matched_rows).await
    }
}
