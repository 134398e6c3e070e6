//! `lake_add_files`: adding existing Parquet files to a table without rewriting them.

mod footer;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use self::footer::Inspector;
use crate::delta::commit::Work;
use crate::delta::log::{FileActionSorter, Log, Snapshot};
use crate::delta::transaction::Transaction;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::engine::memory::Share;
use crate::error::bail;
use crate::pause::pause;
use crate::storage::{Entry, FileSet, ObjectInfo, is_absolute, table_of_metadata_file};
use crate::table::{
    ActionSink, Effect, FileAction, FileRows, Operation, ReplayExec, Report, RowCounter, file_rows,
};
use crate::write::is_new_path;

/// The most footers fetched concurrently from an object store, and an estimate of a footer's size.
const FOOTERS_AT_ONCE: usize = 16;
const FOOTER_BYTES: usize = 2 << 20;

pub(crate) const ADOPT_REPORT: Report =
    &[("files_added", |done| done.files.added), ("rows_added", |done| done.rows.inserted)];

/// Plans `replay → adopt`.
pub(crate) fn plan_adoption(
    files: Arc<FileSet>,
    log: &Arc<Log>,
    base: &Arc<Snapshot>,
) -> Result<Work> {
    let parameters =
        vec![("sourceFormat", "parquet".to_owned()), ("source", files.folder.name().to_owned())];
    let operation = Operation { name: "CONVERT", parameters };
    let mut transaction = Transaction::begin(log, base, operation, Effect::APPEND)?;
    transaction.revives = true;
    let inspector = Arc::new(Inspector::try_new(base)?);
    let known = ReplayExec { stats: false, tombstones: true, ..base.replay() }.over(vec![]);
    let adopt = AddFilesExec { files, inspector };
    Ok(Work { transaction, inputs: vec![adopt.over(vec![known])] })
}

/// Produces an `add` for each listed file that is not in its input, the table's live files and
/// tombstones. The listing and the input go through one external sort. After that, the operator
/// holds only a few footers.
struct AddFilesExec {
    files: Arc<FileSet>,
    inspector: Arc<Inspector>,
}

impl AddFilesExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (store, budget) = (&self.inspector.base.store, &run.budget);
        let (mut sorted, mut known) = (FileActionSorter::try_new(budget)?, run.input(0)?);
        while let Some(files) = known.try_next().await? {
            for row in 0..files.num_rows() {
                let taken = FileAction { removed: true, ..FileAction::default() };
                sorted.push(store.identify(FileRows(&files).path(row)), taken)?;
            }
        }
        let other_tables = self.list(&mut sorted).await?;
        self.files.folder.share();

        let (this, tombstone_horizon) = (Arc::clone(&self), self.tombstone_horizon()?);
        let new =
            sorted.finish().await?.filter(|ends| !matches!(ends, Ok((first, _)) if first.removed));
        let new = new.map(move |ends| {
            let (file, _) = ends?;
            let shown = || this.inspector.base.store.identify(&file.path);
            if other_tables.iter().any(|table| file.path.starts_with(table)) {
                bail!(
                    InvalidInput,
                    "'{}' is in another Delta table or an Iceberg table, which may have deleted its \
                     rows; use INSERT INTO … SELECT * FROM lake_scan(…)",
                    shown()
                );
            }
            if !is_absolute(&file.path) && file.modification_time < tombstone_horizon {
                bail!(
                    InvalidInput,
                    "'{}' is older than its tombstones are kept, so it may have been added and \
                     removed before; vacuum the table or, if the file is new, add it from another \
                     folder",
                    shown()
                );
            }
            // delta-rs would log its `remove` with a bare colon, and so keep its deleted rows.
            if file.path.contains("%3A") {
                bail!(
                    Unsupported,
                    "in the log, the colon in '{}' would end a URL's scheme; rename it without one",
                    shown()
                );
            }
            Ok(file)
        });
        let ahead = match self.files.folder.is_local() {
            true => 1,
            false => (budget.share(Share::Footers) / FOOTER_BYTES).clamp(1, FOOTERS_AT_ONCE),
        };
        let (inspector, own) = (Arc::clone(&self.inspector), budget.clone());
        let inspect = move |file| Arc::clone(&inspector).inspect(file, own.clone());
        let mut new = stream::iter(new).map(inspect).buffered(ahead).boxed();
        let mut actions = ActionSink::new(output.clone(), budget);
        let counter = RowCounter::default();
        while let Some(file) = new.try_next().await? {
            counter.counts().inserted += file.stored_rows().unwrap_or(0);
            actions.push(file).await?;
        }
        actions.flush().await?;
        counter.emit(&output).await
    }

    /// Lists the files into `sorted`. Returns the path prefixes of other tables found there.
    async fn list(&self, sorted: &mut FileActionSorter) -> Result<HashSet<String>> {
        let (store, folder) = (&self.inspector.base.store, &self.files.folder);
        let mut entries = self
            .files
            .entries(|path| path.ends_with(".parquet") || table_of_metadata_file(path).is_some());
        let (mut tables, mut is_empty) = (HashSet::new(), true);
        while let Some(entry) = entries.try_next().await? {
            let mut note = |table: &str| {
                tables.extend(Some(store.name_for(folder, table)).filter(|path| !path.is_empty()))
            };
            match entry {
                Entry::Table(path) => note(&path),
                Entry::File(ref path, _) if let Some(table) = table_of_metadata_file(path) => {
                    note(table)
                }
                Entry::Link(_) => {}
                Entry::File(path, ObjectInfo { size, modified }) => {
                    let file = FileAction {
                        path: store.name_for(folder, &path),
                        size: Some(size as i64),
                        modification_time: Some(modified.timestamp_millis()),
                        data_change: true,
                        ..FileAction::default()
                    };
                    if !is_ours(&file.path) {
                        sorted.push(store.identify(&file.path), file)?;
                    }
                    is_empty = false;
                }
            }
            pause().await;
        }
        if is_empty {
            bail!(
                NotFound,
                "found no Parquet file to add in '{}'; check the folder or glob",
                folder.name()
            );
        }
        Ok(tables)
    }

    /// The time before which a file may have been removed and its tombstone dropped. `None` if no
    /// tombstone can have been dropped yet.
    fn tombstone_horizon(&self) -> Result<Option<i64>> {
        let Snapshot { segment, definition, .. } = &*self.inspector.base;
        let expiry = definition.properties().tombstone_expiry()?;
        Ok((segment.checkpoint.is_some() && definition.metadata.created_time < Some(expiry))
            .then_some(expiry))
    }
}

/// Whether Weir wrote a file for this table. Such a file is never added: if the log lacks it, it
/// was either never committed or has been removed.
fn is_ours(logged: &str) -> bool {
    !is_absolute(logged) && is_new_path(logged)
}

impl Operator for AddFilesExec {
    const NAME: &'static str = "WeirAddFilesExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("from={}", self.files.folder.name())
    }
}
