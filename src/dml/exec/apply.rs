//! The operator that carries out the clauses of a DELETE, UPDATE or MERGE.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::error::Result;
use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::file_changes::FileChanges;
use super::matched_files::{FILES_INPUT, FileSender, InOrderValues, in_order};
use super::matching::{PlannedClause, by_clause};
use super::partial::PartialUpdate;
use super::patch::Patcher;
use super::shuffle::FileShuffle;
use crate::dml::expr::{BoundClause, Rules, When};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce, run_all};
use crate::engine::memory::{AdaptiveSlicer, Share, SpoolGroup, batch};
use crate::pause::pause;
use crate::scan::FileReader;
use crate::settings::UpdateMethod;
use crate::storage::NewFiles;
use crate::table::{
    ChangeType, Partitioner, RowCounter, TableDefinition, TableSnapshot, file_rows,
};
use crate::write::{ChangeFileBuffer, WriteKind, Writer};

/// Carries out each row's clause, and produces the file actions that result. Its inputs are a
/// [`MatchExec`](super::MatchExec), and the file rows of the target's scan.
///
/// # Algorithm
///
/// 1. A task for each input partition evaluates the clauses. Whole new rows stream to a [`Writer`].
///    The positions of deleted and updated rows go to a [`FileShuffle`], with their new values if
///    this is a [`PartialUpdate`].
/// 2. A task for each partition of the shuffle gathers the changes of each of its files, and finds
///    that file's row. If the input has whole files in order, the first step does so as it goes.
/// 3. [`FileChanges`] merges their deletion vectors and patches them, on every core. The rows that
///    it copies go to the same writer, in the order of their files, so that a small statement writes
///    one file, however many cores there are.
/// 4. If there are to be change files, a [`ChangeFileBuffer`] gathers their rows, and writes them
///    last.
///
/// # When memory runs out
///
/// The matched rows hold at most a sixteenth of the limit, and new values a quarter. Both spill.
/// Earlier deletes cost only the vectors of the few files that are being changed.
pub(crate) struct ApplyExec {
    /// The table as the statement leaves it.
    pub definition: Arc<dyn TableDefinition>,
    /// It has the columns of row tracking, if the table tracks rows.
    pub base: Arc<TableSnapshot>,
    pub clauses: Arc<[PlannedClause]>,
    /// The input column of file ids. The column of positions follows it.
    pub file_column: usize,
    /// The table's columns to show of a row that was matched twice.
    pub key_columns: Vec<usize>,
    /// What the rows that it writes must pass.
    pub rules: Option<Rules>,
    /// Whether it writes change files.
    pub has_feed: bool,
    /// Without this, the clauses that update give whole rows.
    pub partial: Option<PartialUpdate>,
    pub method: UpdateMethod,
    /// Whether the first step is that of an [upsert](super::upsert), which has other inputs.
    pub is_upsert: bool,
}

/// One execution of an [`ApplyExec`].
pub(super) struct ApplyExecution {
    pub apply: Arc<ApplyExec>,
    pub counter: Arc<RowCounter>,
    partitioner: Arc<dyn Partitioner>,
    /// Set once the partitioner has seen the target's files.
    noted_files: OnceCell<()>,
}

/// Where a task puts what it finds of the table's old rows.
enum ChangeCollector {
    Shuffled(Arc<FileShuffle>),
    InOrder(Box<InOrderValues>),
}

impl ApplyExecution {
    async fn run(self: Arc<Self>, run: Run, actions: Emitter) -> Result<()> {
        let definition = &self.apply.base.definition;
        let writes_rows = self.apply.clauses.iter().any(|clause| clause.values.is_some())
            || !definition.writes_deletion_vectors()?;
        let writer = writes_rows
            .then(|| Writer::try_new(definition, WriteKind::Changes, &run, actions.clone()));
        let (mut writer, counter) = (writer.transpose()?, Arc::clone(&self.counter));
        let partitioner = Arc::clone(&self.partitioner);
        writer.iter_mut().for_each(|writer| writer.partitioner = Arc::clone(&partitioner));
        let feed = self
            .apply
            .has_feed
            .then(|| ChangeFileBuffer::try_new(&*self.apply.definition, &run.budget))
            .transpose()?;
        let mut rows = produce({
            let (run, feed, actions) = (run.clone(), feed.clone(), actions.clone());
            move |rows| run.serial(self.change_rows(run.clone(), feed, rows, actions))
        });
        match writer {
            Some(writer) => drop(run.serial(writer.write_all(rows)).await?),
            None => drop(rows.try_next().await?),
        }
        counter.emit(&actions).await?;
        match feed {
            Some(feed) => feed.write(&run, partitioner, actions).await,
            None => Ok(()),
        }
    }

    /// Shows the target's files to a partitioner that needs them. It is called only once the join has
    /// given rows, since until then the scan may not have its dynamic filters.
    async fn note_files(&self, run: &Run) -> Result<()> {
        let note = || async {
            let mut files = run.input(FILES_INPUT)?;
            while let Some(files) = files.try_next().await? {
                self.partitioner.note_rewritten(&files)?;
            }
            Ok(())
        };
        match self.apply.base.definition.partitioner_needs_old_files() {
            true => self.noted_files.get_or_try_init(note).await.copied(),
            false => Ok(()),
        }
    }

    async fn change_rows(
        self: Arc<Self>,
        run: Run,
        feed: Option<Arc<ChangeFileBuffer>>,
        rows: Emitter,
        actions: Emitter,
    ) -> Result<()> {
        let (file_changes, budget) = (self.file_changes(&run, feed.clone())?, &run.budget);
        let task = |input, collector| {
            Arc::clone(&self).apply_all(input, collector, feed.clone(), run.clone(), rows.clone())
        };
        if let Some(update) = self.apply.partial.as_ref().filter(|update| update.is_in_order) {
            let spools = SpoolGroup::new(budget, "Weir new values", budget.share(Share::NewValues));
            let lane = |input| {
                let (sender, files) = FileSender::channel(&run);
                let values = InOrderValues::new(&update.changed, &spools, sender);
                (task(input, ChangeCollector::InOrder(Box::new(values))), files)
            };
            let (tasks, files): (Vec<_>, Vec<_>) = run.lanes(0)?.into_iter().map(lane).unzip();
            let files = stream::select_all(files).boxed();
            try_join(run_all(tasks), file_changes.run(files, rows.clone(), actions, run.clone()))
                .await?;
        } else {
            let shuffle = Arc::new(FileShuffle::try_new(self.apply.partial.as_ref(), budget)?);
            if self.apply.is_upsert {
                self.upsert(&run, &shuffle, &rows).await?;
            } else {
                let lane = |input| task(input, ChangeCollector::Shuffled(Arc::clone(&shuffle)));
                run_all(Vec::from_iter(run.lanes(0)?.into_iter().map(lane))).await?;
            }
            let (mut tasks, mut files) = (vec![], vec![]);
            for partition in shuffle.finish() {
                let (sender, own) = FileSender::channel(&run);
                tasks.push(partition.send_files(sender));
                files.push(own);
            }
            try_join(run_all(tasks), file_changes.run(in_order(files), rows, actions, run.clone()))
                .await?;
        }
        let mut counts = self.counter.counts();
        counts.deleted -= counts.updated;
        Ok(())
    }

    fn file_changes(&self, run: &Run, feed: Option<Arc<ChangeFileBuffer>>) -> Result<FileChanges> {
        let matched = self.apply.clauses.iter().filter(|clause| clause.when == When::Matched);
        let only_deletes = matches!(
            Vec::from_iter(matched)[..],
            [BoundClause { condition: None, values: None, .. }]
        );
        let (reader, new_files) =
            (FileReader::of_all_columns(&self.apply.base)?, run.given::<NewFiles>()?);
        let patcher = |update: &PartialUpdate| {
            Patcher::try_new(&self.apply.base, &update.changed, Arc::clone(&new_files), &run.budget)
                .map(Arc::new)
        };
        Ok(FileChanges {
            counter: Arc::clone(&self.counter),
            base: Arc::clone(&self.apply.base),
            budget: run.budget.clone(),
            key_columns: (!only_deletes).then(|| self.apply.key_columns.clone()),
            reader: Arc::new(if self.apply.partial.is_some() {
                reader.with_positions()
            } else {
                reader
            }),
            patcher: self.apply.partial.as_ref().map(patcher).transpose()?,
            schema: self.apply.base.definition.schema().unchecked(),
            method: self.apply.method,
            files_by_strategy: ["files_with_vectors", "files_rewritten", "files_patched"]
                .map(|name| run.counter(name)),
            new_files,
            feed,
        })
    }

    async fn apply_all(
        self: Arc<Self>,
        mut input: Batches,
        mut collector: ChangeCollector,
        feed: Option<Arc<ChangeFileBuffer>>,
        run: Run,
        output: Emitter,
    ) -> Result<()> {
        let (table, feed) = (self.apply.base.definition.schema(), feed.as_deref());
        let schema = table.unchecked();
        let mut slicers: Vec<_> =
            self.apply.clauses.iter().map(|_| AdaptiveSlicer::new(&run.budget)).collect();
        while let Some(batch) = input.try_next().await? {
            self.note_files(&run).await?;
            for (at, mut chosen) in by_clause(&batch) {
                let clause = &self.apply.clauses[at as usize];
                self.mark(clause, &chosen, &collector)?;
                let Some(values) = &clause.values else { continue };
                let partial = self.apply.partial.as_ref().filter(|_| clause.is_update());
                let evaluate = |rows: &RecordBatch| {
                    let values = batch::evaluate_all(values, rows)?;
                    let places = &rows.columns()[self.apply.file_column..][..2];
                    match partial {
                        Some(update) => update.admit(values, places, table),
                        None => self.admit(
                            RecordBatch::try_new(schema.clone(), values)?,
                            clause.when,
                            feed,
                        ),
                    }
                };
                while let Some(rows) = slicers[at as usize].next(&mut chosen, evaluate)? {
                    match &mut collector {
                        _ if partial.is_none() => output.emit(rows).await?,
                        ChangeCollector::InOrder(values) => values.push(rows).await?,
                        ChangeCollector::Shuffled(shuffle) => shuffle.push_values(&rows)?,
                    }
                }
            }
            pause().await;
        }
        match collector {
            ChangeCollector::InOrder(values) => values.finish().await,
            ChangeCollector::Shuffled(_) => Ok(()),
        }
    }

    /// Completes and checks the rows that a clause writes, and notes them in the feed.
    pub(super) fn admit(
        &self,
        mut rows: RecordBatch,
        when: When,
        feed: Option<&ChangeFileBuffer>,
    ) -> Result<RecordBatch> {
        let are_new = when == When::NotMatched;
        if let Some(rules) = &self.apply.rules {
            rows = rules.enforce(rows, are_new.then_some(&self.counter))?;
        }
        let change = if are_new { ChangeType::Insert } else { ChangeType::AfterUpdate };
        feed.into_iter().try_for_each(|feed| feed.push(&rows, change)).map(|()| rows)
    }

    /// Marks the target rows that a clause has chosen, and counts those that it writes.
    fn mark(
        &self,
        clause: &PlannedClause,
        chosen: &RecordBatch,
        collector: &ChangeCollector,
    ) -> Result<()> {
        if let ChangeCollector::Shuffled(shuffle) = collector
            && clause.when != When::NotMatched
        {
            let numbers =
                |column: usize| chosen.column(column).as_primitive::<UInt64Type>().values();
            let is_update =
                (self.apply.has_feed || self.apply.partial.is_some()) && clause.values.is_some();
            shuffle.mark(
                numbers(self.apply.file_column),
                numbers(self.apply.file_column + 1),
                is_update,
            )?;
        }
        let written = clause.values.as_ref().map_or(0, |_| chosen.num_rows() as u64);
        match clause.when {
            When::NotMatched => self.counter.counts().inserted += written,
            When::Matched | When::NotMatchedBySource => self.counter.counts().updated += written,
        }
        Ok(())
    }
}

impl Operator for ApplyExec {
    const NAME: &'static str = "WeirApplyExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let partitioner = self.base.definition.partitioner(&run)?;
        let execution = Arc::new(ApplyExecution {
            apply: self,
            counter: Arc::default(),
            partitioner,
            noted_files: OnceCell::new(),
        });
        Ok(vec![produce(|actions| execution.run(run, actions))])
    }

    fn details(&self) -> String {
        let partial = self.partial.as_ref().map(|update| format!(", {update}"));
        format!("method={}{}", self.method, partial.unwrap_or_default())
    }
}
