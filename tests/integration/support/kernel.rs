//! An independent reader.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::{Engine, Snapshot};
use delta_kernel_default_engine::DefaultEngine;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use url::Url;

/// Calls `read` with an engine and the URL of a table on disk.
pub fn with<T: Send>(table: &Path, read: impl FnOnce(Arc<dyn Engine>, Url) -> T + Send) -> T {
    let url = Url::from_directory_path(table).unwrap();
    with_store(Arc::new(LocalFileSystem::new()), |engine| read(engine, url))
}

pub fn with_store<T: Send>(
    store: Arc<dyn ObjectStore>,
    read: impl FnOnce(Arc<dyn Engine>) -> T + Send,
) -> T {
    let read = || read(Arc::new(DefaultEngine::builder(store).build()));
    // It blocks on a runtime of its own.
    std::thread::scope(|scope| scope.spawn(read).join().unwrap())
}

/// Gathers the rows of a table's newest version, as delta_kernel reads them.
pub fn read<Rows: Default + Extend<RecordBatch> + Send>(table: &Path) -> Rows {
    with(table, scan)
}

pub fn scan<Rows: Default + Extend<RecordBatch>>(engine: Arc<dyn Engine>, url: Url) -> Rows {
    let snapshot = Snapshot::builder_for(url).build(&*engine);
    let scan = snapshot.unwrap().scan_builder().build().unwrap();
    let mut rows = Rows::default();
    rows.extend(scan.execute(engine).unwrap().map(|data| data.try_into_record_batch().unwrap()));
    rows
}
