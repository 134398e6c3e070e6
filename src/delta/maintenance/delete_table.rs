//! Deleting a dropped table's files, while leaving any other file in its folder.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use futures::TryStreamExt;

use super::needed::{FileActionLine, for_each_file, for_each_line};
use super::vacuum::other_table_of;
use crate::delta::log::{DROP_MARKER, LOG_FOLDER, Log, oldest_version, starts_with_version};
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::error::ErrorKind;
use crate::maintain::{DeletionList, PathAntiJoin, PathRecord, PathState, Retention, StepContext};
use crate::pause::pause;
use crate::storage::{file_name, is_hidden};
use crate::table::FileAction;
use crate::write::is_new_path;

/// Deletes the files that the log names and those with names that only a table's writer uses. Then
/// it deletes the log, except the drop marker. A nested table is left intact. It produces no rows.
///
/// # When memory runs out
///
/// The [`PathAntiJoin`] spills, as do the lists of what to delete.
pub(crate) struct DeleteTableExec {
    pub log: Arc<Log>,
}

impl DeleteTableExec {
    async fn run(&self, run: &Run) -> Result<()> {
        let (store, budget) = (&self.log.store, &run.budget);
        let mut anti_join = PathAntiJoin::try_new(budget)?;
        match self.trace_log(&mut anti_join, run).await {
            // A damaged log is still deleted, with the files that are the table's by their names.
            Err(error) if ErrorKind::of(&error) != Some(ErrorKind::Storage) => {
                tracing::warn!(%error, "the files that only the log names cannot be purged");
            }
            traced => traced?,
        }
        let mut found = store.everything("", |_| true)?;
        while let Some((path, info)) = found.try_next().await? {
            match other_table_of(&path) {
                Some(folder) => {
                    anti_join.push(PathRecord::new(folder.to_owned(), PathState::Table, 0))?
                }
                None => anti_join.push(PathRecord::listed(path, info))?,
            }
            pause().await;
        }

        let (mut data, mut log) = (DeletionList::new(budget), DeletionList::new(budget));
        let (mut other_table, mut left) = (None::<String>, None);
        for record in anti_join.finish().await? {
            let record = record?;
            other_table.take_if(|folder| !record.path.starts_with(&**folder));
            if record.is(PathState::Table) {
                left.get_or_insert(record.path.clone());
                other_table.get_or_insert(record.path);
            } else if !record.is(PathState::Listed)
                || other_table.is_some()
                || record.path == DROP_MARKER
            {
                // The path is gone, is in a nested table, or is the marker that must go last.
            } else if is_part_of_log(&record.path) {
                log.push(record)?;
            } else if record.is(PathState::Needed)
                || record.is_folder()
                || is_writer_path(&record.path)
            {
                data.push(record)?;
            } else if !record.path.ends_with(".crc") {
                left.get_or_insert(record.path);
            }
            pause().await;
        }
        let meter = run.meter("purge", store.name());
        let context = StepContext {
            store: &self.log.store,
            run,
            meter,
            retention: Retention::ERASURE,
            is_dry: false,
            deadline: None,
        };
        data.delete(&context).await?;
        log.delete(&context).await?;
        if let Some(path) = left {
            tracing::warn!(
                "'{}' keeps files that are not the table's, such as '{path}'",
                store.name()
            );
        }
        Ok(())
    }

    /// Pushes to `anti_join` every file in the folder that any version still in the log names.
    async fn trace_log(&self, anti_join: &mut PathAntiJoin, run: &Run) -> Result<()> {
        let (store, newest) = (&self.log.store, self.log.latest(&run.budget).await?);
        let mut trace = |file: &FileAction| {
            let vector = file.vector_path()?;
            let mut inside =
                std::iter::once(&file.path).chain(&vector).filter_map(|own| store.path_inside(own));
            inside.try_for_each(|path| anti_join.push(PathRecord::new(path, PathState::Needed, 0)))
        };
        for_each_file(&newest, run, &mut trace).await?;
        let visit = |FileActionLine { add, remove, cdc }| {
            [add, remove, cdc].iter().flatten().try_for_each(&mut trace)
        };
        for_each_line(store, oldest_version(store).await?..=newest.version(), visit).await
    }
}

/// Whether a path is in the log's folder, and has a name that a table's writers use.
fn is_part_of_log(path: &str) -> bool {
    const OWN_NAMES: [&str; 7] = [
        "_last_checkpoint",
        "_sidecars/",
        "_commits/",
        "_staged_commits/",
        "_commit_",
        ".weir/",
        ".tmp/",
    ];
    let Some(name) = path.strip_prefix(LOG_FOLDER).and_then(|rest| rest.strip_prefix('/')) else {
        return false;
    };
    // A temporary file, or Hadoop's checksum of a file, has that file's name after a dot.
    let twin = name.strip_prefix('.').filter(|_| name.ends_with(".tmp") || name.ends_with(".crc"));
    let is_own = |name: &str| {
        starts_with_version(name) || OWN_NAMES.iter().any(|start| name.starts_with(start))
    };
    name.is_empty() || is_own(name) || twin.is_some_and(|own| is_own(own.trim_start_matches('.')))
}

/// Whether only a table's writer would create this path, even if the file was never committed.
fn is_writer_path(path: &str) -> bool {
    let name = file_name(path);
    is_new_path(path)
        || path.starts_with("_change_data/") && name.ends_with(".parquet")
        || name.starts_with("deletion_vector_") && name.ends_with(".bin")
        || is_hidden(name) && name.ends_with(".tmp")
}

impl Operator for DeleteTableExec {
    const NAME: &'static str = "WeirDeleteTableExec";

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn table(&self) -> Option<&str> {
        Some(self.log.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|_| async move { self.run(&run).await })])
    }

    fn details(&self) -> String {
        format!("table={}", self.log.name())
    }
}
