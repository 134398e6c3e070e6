//! The files that a scan is asked to read.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::future::MaybeDone;
use roaring::RoaringTreemap;

use crate::engine::exec::joined;
use crate::engine::memory::{Budget, Reservation};
use crate::storage::{ParquetFile, Store};
use crate::table::FileAction;

/// Takes some rows from the front of a batch and returns them updated, or `None` once it is empty.
pub(crate) type Revision =
    Box<dyn FnMut(&mut RecordBatch) -> Result<Option<RecordBatch>> + Send + Sync>;

/// A file to read.
pub(crate) struct FileTask {
    pub action: FileAction,
    pub rows: WhichRows,
    /// The value of the file column, if the scan returns positions.
    pub id: u64,
    /// The change that [`ReadAhead`](super::ordered::ReadAhead) makes to the file's rows.
    pub revision: Option<Revision>,
    /// The file's footer and deletion vector, if they are being prefetched.
    pub(super) prefetched: Option<Prefetched>,
}

/// The rows to read from a file, by their positions in it.
#[derive(Debug)]
pub(crate) enum WhichRows {
    /// Those that the file's deletion vector leaves.
    Live,
    Except(RoaringTreemap),
    Only(RoaringTreemap),
}

impl FileTask {
    pub(crate) fn new(action: FileAction, rows: WhichRows) -> Self {
        Self { action, rows, id: 0, revision: None, prefetched: None }
    }

    pub(crate) fn with_id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    pub(crate) fn revised(self, revision: Option<Revision>) -> Self {
        Self { revision, ..self }
    }
}

impl From<FileAction> for FileTask {
    fn from(action: FileAction) -> Self {
        Self::new(action, WhichRows::Live)
    }
}

/// A file that is being opened in the background.
pub(super) struct Prefetched {
    pub task: MaybeDone<SpawnedTask<Result<FileAndVector>>>,
    pub _memory: Reservation,
}

/// A file, and its deletion vector if the task is for [`WhichRows::Live`].
type FileAndVector = (ParquetFile, Option<RoaringTreemap>);

impl Prefetched {
    pub(super) async fn wait(self) -> Result<FileAndVector> {
        match self.task {
            MaybeDone::Future(task) => joined(task.await),
            MaybeDone::Done(outcome) => joined(outcome),
            MaybeDone::Gone => internal_err!("a prefetched file was taken twice"),
        }
    }
}

pub(crate) async fn open_parquet(
    store: &Store,
    action: &FileAction,
    budget: &Budget,
) -> Result<ParquetFile> {
    let size = Some(action.bytes()).filter(|&size| size > 0);
    let object = store.resolve(&action.path)?;
    match ParquetFile::open(object.clone(), size, budget).await {
        // Some writers record a wrong size. A local file's is never used.
        Err(_)
            if !store.is_local()
                && let Ok(Some(found)) = object.head().await
                && size.is_some_and(|size| size != found.size) =>
        {
            ParquetFile::open(object, Some(found.size), budget).await
        }
        opened => opened,
    }
}

/// The rows in a data file, deleted or not, by its own footer.
pub(crate) async fn footer_rows(
    store: &Store,
    action: &FileAction,
    budget: &Budget,
) -> Result<u64> {
    Ok(open_parquet(store, action, budget).await?.rows())
}
