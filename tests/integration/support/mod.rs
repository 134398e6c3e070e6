//! A session over a temporary folder, and ways to look at what it has written.

pub mod faults;
pub mod kernel;
#[cfg(feature = "cli")]
pub mod program;
#[cfg(feature = "cloud")]
pub mod proxy;
pub mod servers;
#[cfg(feature = "distributed")]
pub mod workers;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::{ConflictReason, Error, ErrorKind, Options};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::servers::Server;

/// A budget under which every one of Weir's operators spills all that it can.
pub const NO_MEMORY: usize = 1;
pub const AMPLE_MEMORY: usize = 1 << 30;

/// In statements, `$DIR` stands for the folder. The table `t` is expected at `$DIR/t`.
#[derive(Clone)]
pub struct Lake {
    pub context: SessionContext,
    folder: Arc<TempDir>,
    /// Where `$DIR` is, if it is not the folder. [`Self::mirror`] copies it there.
    server: Option<Server>,
}

impl Lake {
    pub fn new() -> Self {
        Self::with_budget(AMPLE_MEMORY)
    }

    pub fn with_budget(bytes: usize) -> Self {
        let mut config = SessionConfig::new().with_target_partitions(3);
        config.options_mut().sql_parser.enable_ident_normalization = false;
        let context = SessionContext::new_with_config(config);
        datafusion_weir::register_with(&context, Options::new().with_memory_budget(bytes)).unwrap();
        Self::over(context)
    }

    pub fn over(context: SessionContext) -> Self {
        datafusion_weir::register(&context).unwrap();
        Self { context, folder: Arc::new(TempDir::new().unwrap()), server: None }
    }

    /// Another session over the same folder, with the table `t` attached.
    pub async fn reopened(&self) -> Self {
        let other = Self { folder: Arc::clone(&self.folder), ..Self::new() };
        let other = other.on(self.server.as_ref()).await;
        other.attach().await;
        other
    }

    /// Another session, which reaches stores as this one does and has a warehouse.
    pub fn warehouse(&self, location: &str, options: Options) -> Self {
        let mut config = SessionConfig::new().with_information_schema(true);
        config.options_mut().sql_parser.enable_ident_normalization = false;
        let context = SessionContext::new_with_config_rt(config, self.context.runtime_env());
        datafusion_weir::register_with(&context, options.with_warehouse(self.expand(location)))
            .unwrap();
        Self { context, ..self.clone() }
    }

    /// The names of the tables and views that the session lists, with their schemas.
    pub async fn names(&self) -> Vec<String> {
        self.run(
            "SELECT table_schema || '.' || table_name FROM information_schema.tables
             WHERE table_schema <> 'information_schema'",
        )
        .await
    }

    /// This, with `$DIR` a new folder on a server if one is given.
    pub async fn on(self, server: Option<&Server>) -> Self {
        let Some(server) = server else { return self };
        // The session keeps the store that this table's options make.
        let (bucket, options) = (server.bucket(), server.options());
        self.run(&format!(
            "CREATE TABLE IF NOT EXISTS first (x INT) LOCATION '{bucket}/first' OPTIONS ({options}); DROP TABLE first"
        ))
        .await;
        Self { server: Some(server.clone()), ..self }
    }

    /// Makes the folder a copy of what is on the server, if there is one.
    pub async fn mirror(&self) {
        if self.server.is_some() {
            let url = ListingTableUrl::parse(self.expand("$DIR")).unwrap();
            let store = self.context.runtime_env().object_store(&url).unwrap();
            download(&*store, url.prefix(), self.folder.path()).await;
        }
    }

    /// Every file of `t`.
    pub async fn files(&self) -> Vec<PathBuf> {
        self.mirror().await;
        files_under(&self.path("t"))
    }

    pub async fn attach(&self) {
        self.run("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/t'").await;
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Writes a file, and any folders above it.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), contents).unwrap();
    }

    pub fn expand(&self, sql: &str) -> String {
        let folder = self.folder.path();
        let remote = |server: &Server| {
            format!("{}/run{}", server.bucket(), folder.file_name().unwrap().display())
        };
        sql.replace(
            "$DIR",
            &self.server.as_ref().map_or_else(|| folder.display().to_string(), remote),
        )
    }

    pub async fn batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        datafusion_weir::sql(&self.context, &self.expand(sql)).await?.collect().await
    }

    /// Runs statements separated by `;`, and returns the rows of the last, sorted, as text.
    pub async fn run(&self, script: &str) -> Vec<String> {
        let mut batches = vec![];
        for sql in script.split(';') {
            batches = self.batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        }
        sorted_rows(&batches)
    }

    /// Runs a statement through DataFusion's own entry.
    pub async fn run_plain(&self, sql: &str) -> Result<Vec<String>> {
        Ok(sorted_rows(&self.context.sql(&self.expand(sql)).await?.collect().await?))
    }

    /// Asserts that a statement fails in this way, names the table and `cause`, and commits
    /// nothing.
    pub async fn refuses(&self, sql: &str, kind: ErrorKind, cause: &str) {
        let before = files_under(&self.path("t/_delta_log"));
        let error = self.batches(sql).await.expect_err(sql);
        assert_error(&error, kind, cause);
        assert_eq!(files_under(&self.path("t/_delta_log")), before, "{sql}");
    }

    /// Asserts that a statement fails, and names `cause`.
    pub async fn fails(&self, sql: &str, cause: &str) {
        let error = self.batches(sql).await.expect_err(sql).to_string();
        assert!(error.contains(cause), "{sql}: '{cause}' is not in: {error}");
    }

    /// Plans a statement against the tables as they are now, to be executed later.
    pub async fn plan(&self, sql: &str) -> Arc<dyn ExecutionPlan> {
        let frame = datafusion_weir::sql(&self.context, &self.expand(sql)).await.unwrap();
        frame.create_physical_plan().await.unwrap()
    }

    pub async fn execute(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Vec<String>> {
        Ok(sorted_rows(&collect(Arc::clone(plan), self.context.task_ctx()).await?))
    }

    /// Runs a statement, and returns its rows and its operators' metrics.
    pub async fn measure(&self, sql: &str) -> (Vec<String>, Metrics) {
        let plan = self.plan(sql).await;
        (self.execute(&plan).await.unwrap(), Metrics(plan))
    }

    /// The rows of `t`, having checked that delta_kernel reads the same.
    pub async fn rows(&self) -> Vec<String> {
        self.mirror().await;
        let table = self.path("t");
        let rows = self.run(&format!("SELECT * FROM lake_scan('{}')", table.display())).await;
        assert_eq!(sorted_rows(&kernel::read::<Vec<_>>(&table)), rows, "delta_kernel");
        rows
    }

    /// The same, with each row's id and commit version.
    pub async fn rows_with_ids(&self) -> Vec<String> {
        self.mirror().await;
        let rows = self.run("SELECT *, _row_id, _row_commit_version FROM t").await;
        assert_eq!(
            sorted_rows(&kernel::read_with_ids::<Vec<_>>(&self.path("t"))),
            rows,
            "delta_kernel"
        );
        rows
    }

    /// Asserts that delta_kernel and Weir read the same from a table under `$DIR`, and not from a
    /// mirror, in which absolute paths lead nowhere.
    pub async fn check_in_place(&self, name: &str) {
        let location = self.expand(&format!("$DIR/{name}/"));
        let url = ListingTableUrl::parse(&location).unwrap();
        let store = self.context.runtime_env().object_store(&url).unwrap();
        let theirs: Vec<_> =
            kernel::with_store(store, |engine| kernel::scan(engine, url.get_url().clone()));
        let ours = self.run(&format!("SELECT * FROM lake_scan('{location}')")).await;
        assert_eq!(sorted_rows(&theirs), ours, "delta_kernel on {location}");
    }

    pub fn commit_path(&self, version: u64) -> PathBuf {
        self.path(&format!("t/_delta_log/{version:020}.json"))
    }

    /// The newest version of `t`.
    pub async fn version(&self) -> u64 {
        self.number("SELECT version FROM lake_health('t')").await
    }

    /// The one value that a query returns.
    pub async fn number(&self, sql: &str) -> u64 {
        self.run(sql).await.concat().parse().unwrap()
    }

    /// Makes it as if all that has been done to `t` was so many days earlier. A checkpoint's
    /// tombstones keep their times.
    pub fn age(&self, days: u64) {
        let age = Duration::from_secs(days * 24 * 60 * 60);
        for path in files_under(&self.path("t")).into_iter().filter(|path| !path.is_symlink()) {
            let modified = path.metadata().unwrap().modified().unwrap();
            if path.extension().is_some_and(|extension| extension == "json") {
                let earlier = |line: &str| {
                    let mut action: Value = serde_json::from_str(line).unwrap();
                    if let Some(time) = action.pointer_mut("/remove/deletionTimestamp") {
                        *time = json!(time.as_i64().unwrap() - age.as_millis() as i64);
                    }
                    format!("{action}\n")
                };
                fs::write(
                    &path,
                    String::from_iter(fs::read_to_string(&path).unwrap().lines().map(earlier)),
                )
                .unwrap();
            }
            File::open(path).unwrap().set_modified(modified - age).unwrap();
        }
    }

    /// The actions of one kind in a commit of `t`.
    pub fn actions(&self, version: u64, kind: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.commit_path(version)).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter_map(|line| line.get(kind).cloned()).collect()
    }

    /// The statistics of the first file that a commit of `t` adds.
    pub fn stats(&self, version: u64) -> Value {
        serde_json::from_str(self.actions(version, "add")[0]["stats"].as_str().unwrap()).unwrap()
    }

    /// Writes a commit of `t`, as another engine would.
    pub fn commit(&self, version: u64, actions: &[Value]) {
        fs::create_dir_all(self.path("t/_delta_log")).unwrap();
        let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
        fs::write(self.commit_path(version), lines).unwrap();
    }

    /// Commits the first metadata of `t` again, with a change to its first column.
    pub fn annotate(&self, version: u64, change: impl FnOnce(&mut Value)) {
        let mut metadata = self.actions(0, "metaData").remove(0);
        let mut schema: Value =
            serde_json::from_str(metadata["schemaString"].as_str().unwrap()).unwrap();
        change(&mut schema["fields"][0]);
        metadata["schemaString"] = schema.to_string().into();
        self.commit(version, &[json!({"metaData": metadata})]);
    }

    /// Writes a data file of `t` as another engine would, and returns an `add` without statistics.
    pub fn foreign_file(
        &self,
        name: &str,
        columns: Vec<(&str, ArrayRef)>,
        properties: WriterProperties,
    ) -> Value {
        let (batch, path) =
            (RecordBatch::try_from_iter(columns).unwrap(), self.path("t").join(name));
        write_parquet(&path, &batch, properties);
        let size = path.metadata().unwrap().len();
        json!({"add": {"path": name, "partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": true}})
    }
}

/// The metrics of a plan that has run.
pub struct Metrics(pub Arc<dyn ExecutionPlan>);

impl Metrics {
    /// The sum of a metric over the operators of one name.
    pub fn of(&self, operator: &str, metric: &str) -> usize {
        let own = self.0.metrics().filter(|_| self.0.name() == operator).unwrap_or_default();
        let own =
            own.iter().map(|m| m.value()).filter(|v| v.name() == metric).map(|v| v.as_usize());
        let below = self.0.children().into_iter().map(|c| Self(Arc::clone(c)).of(operator, metric));
        own.chain(below).sum()
    }
}

pub fn assert_error(error: &DataFusionError, kind: ErrorKind, cause: &str) {
    let ours = Error::find(error).unwrap_or_else(|| panic!("not one of Weir's errors: {error}"));
    assert_eq!(ours.kind(), kind, "{error}");
    assert!(ours.to_string().contains(cause), "'{cause}' is not in: {error}");
    assert!(ours.table().is_some(), "no table is named in: {error}");
}

/// The version and the reason of a conflict.
pub fn conflict_of(error: &DataFusionError) -> (u64, ConflictReason) {
    let conflict =
        Error::find(error).and_then(Error::conflict).unwrap_or_else(|| panic!("{error}"));
    assert_error(error, ErrorKind::Conflict, &format!("version {}", conflict.version));
    (conflict.version, conflict.reason)
}

/// Each row's values, as text.
pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = vec![];
    for batch in batches {
        let columns = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap());
        let columns: Vec<_> = columns.collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

pub fn sorted_rows(batches: &[RecordBatch]) -> Vec<String> {
    let mut rows: Vec<_> = cells(batches).iter().map(|row| row.join(" ")).collect();
    rows.sort();
    rows
}

/// Every file under a folder, sorted.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries
        .flat_map(|p| if p.is_dir() && !p.is_symlink() { files_under(&p) } else { vec![p] })
        .collect();
    files.sort();
    files
}

/// Puts the objects under a prefix in the place of all that a folder has.
pub async fn download(store: &dyn ObjectStore, prefix: &object_store::path::Path, folder: &Path) {
    files_under(folder).into_iter().for_each(|file| fs::remove_file(file).unwrap());
    for object in store.list(Some(prefix)).try_collect::<Vec<_>>().await.unwrap() {
        let path =
            folder.join(object.location.as_ref()[prefix.as_ref().len()..].trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, store.get(&object.location).await.unwrap().bytes().await.unwrap()).unwrap();
    }
}

/// Says that a test is not being run, or fails in CI, which has all that the tests need.
pub fn skip(what: &str) {
    assert!(std::env::var_os("WEIR_TEST_SKIPS_FAIL").is_none(), "would have skipped {what}");
    // `cargo test` would hide what `eprintln!` prints.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("{test} skipped {what}\n").as_bytes()).unwrap();
}

/// Waits for other threads to make something true.
pub async fn eventually(is_true: impl AsyncFn() -> bool) {
    let wait = async {
        while !is_true().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

pub fn write_parquet(path: &Path, batch: &RecordBatch, properties: WriterProperties) {
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties))
            .unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

pub fn open_parquet(path: &Path) -> ParquetRecordBatchReaderBuilder<File> {
    ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap()
}

pub fn read_parquet(path: &Path) -> Vec<RecordBatch> {
    open_parquet(path).build().unwrap().map(Result::unwrap).collect()
}

/// Row groups and pages of so many rows.
pub fn layout(group_rows: usize, page_rows: usize) -> WriterProperties {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows)
        .build()
}
