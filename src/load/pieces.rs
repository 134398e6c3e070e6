//! Cutting files into pieces that tasks process in parallel, with the results kept in order.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::files::{File, Files};
use super::input::Input;
use super::options::ReadOptions;
use super::text::{Blocks, TextBlock};
use super::typed;
use super::value::Positions;
use crate::engine::exec::{Meter, joined};
use crate::engine::memory::{Budget, Share, batch};
use crate::error::error;

/// A larger block of text, with its parsed values, would not stay in the CPU cache.
const MAX_BLOCK_BYTES: usize = 512 << 10;

/// Some files, and how to read them.
pub(crate) struct FileSource {
    pub location: String,
    pub files: Arc<Files>,
    pub options: ReadOptions,
}

pub(super) enum Piece {
    Text(TextBlock),
    /// A batch from a Parquet or Arrow file, and the number of its first row.
    Typed(RecordBatch, u64),
    /// Stands for the text that a sample leaves out.
    Unread,
}

impl Piece {
    /// The approximate memory needed to process the piece, with its parsed values and arrays.
    pub(super) fn working_bytes(&self) -> usize {
        match self {
            Self::Text(block) => 3 * block.text.len(),
            Self::Typed(rows, _) => batch::held_bytes(rows),
            Self::Unread => 0,
        }
    }
}

/// How much of each file to read.
pub(super) enum ReadExtent {
    /// About this many bytes of a text file. Parquet and Arrow files give only their schemas, as
    /// empty batches.
    Survey(usize),
    /// Every row, with at least these columns.
    Rows(Positions),
}

/// Reads files, and calls `start` with each piece as soon as there is room for it.
///
/// About two pieces for each thread are in flight, or else one very large piece.
pub(super) struct PieceReader<T> {
    pub source: Arc<FileSource>,
    pub extent: ReadExtent,
    pub budget: Budget,
    pub meter: Meter,
    pub start: Box<dyn Fn(Arc<File>, Piece) -> T + Send + Sync>,
}

impl<T: Send + 'static> PieceReader<T> {
    /// Streams the results of `start`, in the order of the files and their rows.
    pub(super) fn read(self, files: &Files) -> BoxStream<'_, Result<T>> {
        self.meter.plan((0, 0), (files.count(), files.bytes));
        let pieces = 2 * self.budget.threads();
        let open_files =
            (self.budget.share(Share::ReadAhead) / files.largest.max(1)).clamp(1, pieces);
        let this = Arc::new(self);
        let open = move |file: Result<File>| {
            future::ready(file.map(|file| Arc::clone(&this).read_ahead(file, pieces / open_files)))
        };
        stream::iter(files.iter()).map(open).buffered(open_files).try_flatten().boxed()
    }

    fn read_ahead(self: Arc<Self>, file: File, pieces: usize) -> BoxStream<'static, Result<T>> {
        let (sender, mut receiver) = mpsc::channel(pieces);
        let task = SpawnedTask::spawn_blocking(move || self.read_file(Arc::new(file), sender));
        let failure =
            stream::once(task).filter_map(|end| future::ready(joined(end).err().map(Err)));
        stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok).chain(failure).boxed()
    }

    fn read_file(&self, file: Arc<File>, sender: mpsc::Sender<T>) -> Result<()> {
        let (Self { extent, budget, meter, start, .. }, options) = (self, &self.source.options);
        let send = |piece: Piece| {
            // A very large piece waits until no other piece of its file is queued.
            let is_large = piece.working_bytes() > 4 * budget.batch_bytes();
            let room = sender.reserve_many(if is_large { sender.max_capacity() } else { 1 });
            let permit = Handle::current().block_on(room).into_iter().flatten().next();
            let permit = permit.ok_or_else(|| error!(Storage, "the statement was cancelled"))?;
            permit.send(start(Arc::clone(&file), piece));
            Ok(())
        };
        let (watcher, progress) = (sender.clone(), meter.clone());
        let input = Input::open(&file, move |bytes| {
            progress.advance(0, bytes as u64);
            !watcher.is_closed()
        })?;
        if let Some(format) = typed::format_of(&input, options.format.or(file.format())) {
            let wanted = if let ReadExtent::Rows(names) = extent { Some(names) } else { None };
            let send = |rows, first| send(Piece::Typed(rows, first));
            let is_metered = typed::read(format, input, &file, wanted, options, budget, send)?;
            meter.advance(1, if is_metered { 0 } else { file.size });
            return Ok(());
        }
        let mut left = if let ReadExtent::Survey(bytes) = extent { *bytes } else { usize::MAX };
        let mut blocks = Blocks::open(input, &file, options, budget)?;
        let block_bytes = (budget.batch_bytes() / 4).min(MAX_BLOCK_BYTES);
        while let Some(block) = blocks.next(block_bytes.min(left))? {
            left = left.saturating_sub(block.text.len());
            send(Piece::Text(block))?;
            if left == 0 && !blocks.is_done() {
                send(Piece::Unread)?;
                break;
            }
        }
        meter.advance(1, 0);
        Ok(())
    }
}
