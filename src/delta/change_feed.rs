//! The operator that reads the change feed.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use crate::delta::log::{CommitInfo, CommitReader, FileActionSorter, Log, Snapshot};
use crate::delta::protocol::action::Metadata;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::schema::CHANGE_COLUMNS;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::engine::memory::{Budget, batch};
use crate::error::bail;
use crate::scan::{FileReader, FileTask, WhichRows, read_in_order};
use crate::table::{ChangeType, FileAction, FileCodec, FileIndex, TableDefinition, Version};
use crate::types::is_same_name;

/// The change type for each `FileTask` id, in a commit that has no change files.
const DERIVED: [ChangeType; 2] = [ChangeType::Insert, ChangeType::Delete];

/// Produces the rows that each commit of a range changed, oldest commit first, with the columns of
/// its last version.
///
/// # Algorithm
///
/// A commit that has change files is read from those alone. In any other, the `add` and `remove`
/// actions that change data are paired by path. A lone one is all of its live rows, and a pair is
/// the difference of its deletion vectors.
///
/// # When memory runs out
///
/// One commit's actions go through an external sort. Rows are read as for a rewrite.
#[derive(Clone)]
pub(crate) struct ChangesExec {
    log: Arc<Log>,
    first: Arc<Snapshot>,
    last: Arc<Snapshot>,
    schema: SchemaRef,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChangeLine {
    commit_info: Option<Value>,
    meta_data: Option<Metadata>,
    add: Option<FileAction>,
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
}

/// What one commit did.
struct ChangeCommit {
    info: CommitInfo,
    metadata: Option<Metadata>,
    /// The commit's `cdc` actions if it has any, or else its `add` and `remove` actions.
    files: FileActionSorter,
    has_feed: bool,
    has_adds: bool,
    has_removes: bool,
}

impl ChangeCommit {
    async fn read(mut lines: CommitReader<ChangeLine>, budget: &Budget) -> Result<Self> {
        let info = CommitInfo { version: lines.version(), fields: Default::default() };
        let files = FileActionSorter::try_new(budget)?;
        let mut commit = Self {
            info,
            metadata: None,
            files,
            has_feed: false,
            has_adds: false,
            has_removes: false,
        };
        while let Some(lines) = lines.next().await? {
            for ChangeLine { commit_info, meta_data, add, remove, cdc } in lines {
                if let Some(Value::Object(fields)) = commit_info {
                    commit.info.fields = fields;
                }
                commit.metadata = meta_data.or(commit.metadata);
                if cdc.is_some() && !commit.has_feed {
                    commit.files = FileActionSorter::try_new(budget)?;
                    (commit.has_feed, commit.has_removes) = (true, false);
                }
                let remove = remove.map(|action| FileAction { removed: true, ..action });
                let data = add.into_iter().chain(remove);
                for file in data.filter(|file| file.data_change && !commit.has_feed).chain(cdc) {
                    commit.has_adds |= !file.removed;
                    commit.has_removes |= file.removed;
                    commit.files.push(file.decoded_path(), file)?;
                }
            }
        }
        Ok(commit)
    }

    /// Spark may rewrite the files of a MERGE that changes no row, and write no change file.
    fn is_idle_merge(&self) -> bool {
        let said = |key| self.info.fields.get(key).unwrap_or(&Value::Null);
        let counts = ["numTargetRowsInserted", "numTargetRowsUpdated", "numTargetRowsDeleted"];
        !self.has_feed
            && said("operation") == "MERGE"
            && counts.iter().all(|count| said("operationMetrics")[count] == "0")
    }
}

impl ChangesExec {
    pub(crate) fn try_new(
        log: &Arc<Log>,
        first: Arc<Snapshot>,
        last: Arc<Snapshot>,
    ) -> Result<Self> {
        let (from, to) = (first.version(), last.version());
        if from > to {
            bail!(InvalidInput, "from_version is {from}, which is after to_version, {to}");
        }
        let mut fields = last.definition.schema.unchecked().fields().to_vec();
        let mut names = fields.iter().map(|field| field.name());
        if let Some(name) = names.find(|name| CHANGE_COLUMNS.iter().any(|c| is_same_name(c, name)))
        {
            bail!(InvalidInput, "the change feed needs the name '{name}'; rename that column");
        }
        let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let added = CHANGE_COLUMNS.into_iter().zip([DataType::Utf8, DataType::Int64, time]);
        fields.extend(added.map(|(name, kind)| Arc::new(Field::new(name, kind, true))));
        Ok(Self { log: Arc::clone(log), first, last, schema: Arc::new(Schema::new(fields)) })
    }

    async fn run(self: Arc<Self>, budget: Budget, output: Emitter) -> Result<()> {
        self.last.check_against_checksum(&budget).await?;
        let (store, table) = (&self.last.store, &self.last.definition);
        let width = table.schema.logical.fields().len();
        let of_feed = Arc::new(FileReader::of_all_columns(&self.last.under(table.of_changes()?)?)?);
        let of_data = Arc::new(FileReader::of_all_columns(&self.last.to_table())?.with_positions());
        let derived = concat(&DERIVED.map(|kind| kind.repeated(1)).each_ref().map(|kind| &**kind))?;

        let mut current = Arc::clone(&self.first.definition);
        let mut commits =
            CommitReader::open_each(store, self.first.version()..=self.last.version());
        while let Some(lines) = commits.try_next().await? {
            let commit = ChangeCommit::read(lines, &budget).await?;
            let version = commit.info.version;
            let micros =
                commit.info.timestamp(store).await?.and_then(|time| time.checked_mul(1000));
            self.check_columns(&commit, &mut current, &budget).await?;
            if commit.is_idle_merge() {
                continue;
            }
            let reader = Arc::clone(if commit.has_feed { &of_feed } else { &of_data });
            let mut rows =
                read_in_order(reader, self.tasks(commit.files, &budget).await?, budget.clone());
            while let Some(rows) = rows.try_next().await? {
                let (count, kinds) = (rows.num_rows(), rows.column(width));
                let times = TimestampMicrosecondArray::from(vec![micros; count]);
                let added: [ArrayRef; 3] = [
                    if commit.has_feed { Arc::clone(kinds) } else { take(&derived, kinds, None)? },
                    Arc::new(Int64Array::from_value(version as i64, count)),
                    Arc::new(times.with_timezone("UTC")),
                ];
                let columns = [&rows.columns()[..width], &added].concat();
                output.emit(batch::assemble(self.schema(), columns, count)?).await?;
            }
        }
        Ok(())
    }

    /// Fails unless a commit's files can be read with the last version's columns. `current` becomes
    /// the definition that the commit leaves.
    async fn check_columns(
        &self,
        commit: &ChangeCommit,
        current: &mut Arc<Definition>,
        budget: &Budget,
    ) -> Result<()> {
        let version = commit.info.version;
        let check = |version: Version, old: &Definition| {
            if !self.last.definition.can_read(old) {
                let last = self.last.version();
                bail!(
                    InvalidInput,
                    "its columns or partitioning were replaced between versions {version} and \
                     {last}; read the changes before and after that apart, with from_version and \
                     to_version"
                );
            }
            Ok(())
        };
        let mut before = Arc::clone(current);
        if let Some(metadata) = &commit.metadata {
            if version == self.first.version() && version > 0 && commit.has_removes {
                before = Arc::clone(&self.log.at(version - 1, budget).await?.definition);
            }
            let protocol = self.last.definition.protocol.clone();
            *current = Arc::new(Definition::try_new(protocol, metadata.clone())?);
        }
        if commit.has_removes {
            check(version.saturating_sub(1), &before)?;
        }
        if commit.has_adds { check(version, current) } else { Ok(()) }
    }

    async fn tasks(
        &self,
        files: FileActionSorter,
        budget: &Budget,
    ) -> Result<BoxStream<'static, Result<FileTask>>> {
        let (last, budget) = (Arc::clone(&self.last), budget.clone());
        let tasks = move |(first, second): (FileAction, Option<FileAction>)| {
            let (last, budget) = (Arc::clone(&last), budget.clone());
            async move {
                let is_partitioned = !last.definition.schema.partition_columns.is_empty();
                let tasks = match second {
                    Some(second) if first.removed => {
                        difference(&last, first, second, &budget).await?
                    }
                    Some(second) if second.removed => {
                        difference(&last, second, first, &budget).await?
                    }
                    _ if is_partitioned && first.partition_values.is_none() => bail!(
                        Unsupported,
                        "the action that removed '{}' does not give its partition; read from a \
                         later version",
                        first.path
                    ),
                    _ => {
                        let id = first.removed.into();
                        vec![FileTask::from(first).with_id(id)]
                    }
                };
                Ok(stream::iter(tasks).map(Ok))
            }
        };
        Ok(stream::iter(files.finish().await?).and_then(tasks).try_flatten().boxed())
    }
}

/// The tasks that read the rows restored, and the rows deleted, by a file's new deletion vector.
async fn difference(
    table: &Snapshot,
    remove: FileAction,
    add: FileAction,
    budget: &Budget,
) -> Result<Vec<FileTask>> {
    let before = table.definition.deleted_rows(&table.store, &remove, budget).await?;
    let after = table.definition.deleted_rows(&table.store, &add, budget).await?;
    let changed = (0..).zip([&before - &after, after - before]);
    let task = |(id, rows)| FileTask::new(add.clone(), WhichRows::Only(rows)).with_id(id);
    Ok(changed.filter(|(_, rows)| !rows.is_empty()).map(task).collect())
}

impl Operator for ChangesExec {
    const NAME: &'static str = "WeirChangesExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table(&self) -> Option<&str> {
        Some(self.log.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run.budget, output))])
    }

    fn details(&self) -> String {
        let (first, last) = (self.first.version(), self.last.version());
        format!("table={}, versions={first}..={last}", self.log.name())
    }
}
