//! An independent reader.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::{Engine, Snapshot};
use delta_kernel_default_engine::DefaultEngine;
use object_store::local::LocalFileSystem;
use url::Url;

/// Calls `read` with an engine and a table's URL.
pub fn with<T: Send>(table: &Path, read: impl FnOnce(Arc<dyn Engine>, Url) -> T + Send) -> T {
    let read = || {
        let engine = Arc::new(DefaultEngine::builder(Arc::new(LocalFileSystem::new())).build());
        read(engine, Url::from_directory_path(table).unwrap())
    };
    // It blocks on a runtime of its own.
    std::thread::scope(|scope| scope.spawn(read).join().unwrap())
}

/// Gathers the rows of a table's newest version, as delta_kernel reads them.
pub fn read<Rows: Default + Extend<RecordBatch> + Send>(table: &Path) -> Rows {
    with(table, |engine, url| {
        let snapshot = Snapshot::builder_for(url).build(&*engine);
        let scan = snapshot.unwrap().scan_builder().build().unwrap();
        let mut rows = Rows::default();
        rows.extend(
            scan.execute(engine).unwrap().map(|data| data.try_into_record_batch().unwrap()),
        );
        rows
    })
}
