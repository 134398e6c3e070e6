//! An independent reader.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::schema::MetadataColumnSpec;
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

/// The same, with each row's id and commit version as last columns.
pub fn read_with_ids<Rows: Default + Extend<RecordBatch> + Send>(table: &Path) -> Rows {
    with(table, |engine, url| {
        scan_with(engine, url, &[MetadataColumnSpec::RowId, MetadataColumnSpec::RowCommitVersion])
    })
}

pub fn scan<Rows: Default + Extend<RecordBatch>>(engine: Arc<dyn Engine>, url: Url) -> Rows {
    scan_with(engine, url, &[])
}

fn scan_with<Rows: Default + Extend<RecordBatch>>(
    engine: Arc<dyn Engine>,
    url: Url,
    more: &[MetadataColumnSpec],
) -> Rows {
    let snapshot = Snapshot::builder_for(url).build(&*engine).unwrap();
    let schema = more.iter().fold(snapshot.schema(), |schema, spec| {
        Arc::new(schema.add_metadata_column(spec.text_value(), *spec).unwrap())
    });
    let scan = snapshot.scan_builder().with_schema(schema).build().unwrap();
    let mut rows = Rows::default();
    rows.extend(scan.execute(engine).unwrap().map(|data| data.try_into_record_batch().unwrap()));
    rows
}
