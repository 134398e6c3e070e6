//! Prefetching the footers and deletion vectors of a remote table's next files.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::future::{maybe_done, try_join};

use super::task::{FileTask, Prefetched, WhichRows, open_parquet};
use crate::engine::memory::Budget;
use crate::table::TableSnapshot;

/// The most files that are prefetched at once.
const MAX_FILES: usize = 32;

/// A queue of files to read. In a remote store, each starts to be opened as it joins the queue.
pub(super) struct Prefetch {
    files: VecDeque<(FileTask, usize)>,
    /// How many files may be queued now. It grows with each file that is taken.
    window: usize,
    max_bytes: usize,
    snapshot: Arc<TableSnapshot>,
    budget: Budget,
}

impl Prefetch {
    /// A queue whose files take about `max_bytes`. If the reader `may_stop` early, the queue starts
    /// with room for one file.
    pub(super) fn new(
        snapshot: &Arc<TableSnapshot>,
        max_bytes: usize,
        may_stop: bool,
        budget: &Budget,
    ) -> Self {
        let (snapshot, budget) = (Arc::clone(snapshot), budget.clone());
        let window = if may_stop { 0 } else { MAX_FILES };
        Self { files: VecDeque::new(), window, max_bytes, snapshot, budget }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        let bytes = || self.files.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.is_empty()
            || (!self.snapshot.store.is_local()
                && self.files.len() < self.window
                && bytes() < self.max_bytes
                && self.budget.has_room(self.max_bytes))
    }

    pub(super) fn push(&mut self, mut file: FileTask) {
        let vector = file.action.deletion_vector.as_ref();
        let vector_bytes = vector.map_or(0, |vector| vector.size_in_bytes.max(0) as usize);
        // A guess: a small file whole, or the footer of a large one, and what each decodes to.
        let size = file.action.bytes() as usize;
        let bytes = 4 * size.min(1 << 20) + size / 64 + 2 * vector_bytes;
        if !self.snapshot.store.is_local() && bytes <= self.max_bytes {
            let (snapshot, action, budget) =
                (Arc::clone(&self.snapshot), file.action.clone(), self.budget.clone());
            let is_live = matches!(file.rows, WhichRows::Live);
            let task = SpawnedTask::spawn(async move {
                let vector = async {
                    match is_live {
                        true => snapshot.deleted_rows(&action, &budget).await.map(Some),
                        false => Ok(None),
                    }
                };
                try_join(open_parquet(&snapshot.store, &action, &budget), vector).await
            });
            let _memory = self.budget.hold("Weir deletion vector", vector_bytes);
            file.prefetched = Some(Prefetched { task: maybe_done(task), _memory });
        }
        self.files.push_back((file, bytes));
    }

    /// Waits until the first file has been opened, if it is being opened in the background.
    pub(super) async fn first_is_open(&mut self) {
        if let Some((FileTask { prefetched: Some(first), .. }, _)) = self.files.front_mut() {
            (&mut first.task).await;
        }
    }

    pub(super) fn pop(&mut self) -> Option<FileTask> {
        self.window = MAX_FILES.min(self.window + 1);
        self.files.pop_front().map(|(file, _)| file)
    }
}
