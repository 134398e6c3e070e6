//! The operator that carries out the clauses of a DELETE, UPDATE or MERGE.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use futures::TryStreamExt;
use futures::future::try_join;

use super::file_changes::FileChanges;
use super::matched_rows::MatchedRows;
use super::new_values::{InOrderValues, SortedValues};
use super::partial::PartialUpdate;
use super::patch::Patcher;
use crate::dml::expr::{BoundClause, Rules, When};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce, run_all};
use crate::engine::memory::{AdaptiveSlicer, Budget, batch};
use crate::pause::pause;
use crate::scan::{FileReader, Ledger};
use crate::settings::UpdateMethod;
use crate::storage::NewFiles;
use crate::table::{
    ChangeType, Partitioner, RowCounter, TableDefinition, TableSnapshot, file_rows,
};
use crate::write::{ChangeFileBuffer, WriteKind, Writer};

type PlannedClause = BoundClause<Arc<dyn PhysicalExpr>>;

/// Gives each row of its input to the first clause that it passes, and produces the file actions
/// that result.
///
/// # Algorithm
///
/// 1. A task for each input partition evaluates the clauses. Whole new rows stream to a [`Writer`].
///    The positions of deleted and updated rows go to [`MatchedRows`]. A [`PartialUpdate`] has values for
///    only some columns, and those are [gathered](super::new_values) by file.
/// 2. The files are then taken in turn; see [`FileChanges`]. If the input has whole files in order, that
///    goes on beside the first step.
/// 3. If there are to be change files, a [`ChangeFileBuffer`] gathers rows from both steps, and writes them
///    last.
///
/// # When memory runs out
///
/// The marks and the scan's ledger each hold at most a sixteenth of the limit, and new values a
/// quarter. All spill. Earlier deletes cost nothing but the vectors of the few files being settled
/// at that moment.
pub(crate) struct ApplyExec {
    /// The table as the statement leaves it.
    pub definition: Arc<dyn TableDefinition>,
    /// It has the columns of row tracking, if the table tracks rows.
    pub base: Arc<TableSnapshot>,
    pub clauses: Vec<PlannedClause>,
    /// The input column of file ids, which is null where there is no target row. The column of
    /// positions follows it.
    pub file_column: usize,
    /// An input column that is null where there is no source row, if there can be such rows.
    pub source_marker: Option<usize>,
    /// The table's columns to show of a row that was matched twice.
    pub key_columns: Vec<usize>,
    /// What the rows that it writes must pass.
    pub rules: Option<Rules>,
    /// Whether it writes change files.
    pub has_feed: bool,
    /// Without this, the clauses that update give whole rows.
    pub partial: Option<PartialUpdate>,
    pub method: UpdateMethod,
    /// Whether the first step is that of an [upsert](super::upsert).
    pub is_upsert: bool,
}

/// One execution of an [`ApplyExec`].
pub(super) struct ApplyExecution {
    pub apply: Arc<ApplyExec>,
    pub counter: Arc<RowCounter>,
    partitioner: Arc<dyn Partitioner>,
}

/// Where a task puts what it finds of the table's old rows.
enum ChangeCollector {
    Shuffled(Arc<MatchedRows>, Option<Arc<SortedValues>>),
    InOrder(InOrderValues),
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
            .then(|| ChangeFileBuffer::new(&*self.apply.definition, &run.budget));
        let mut rows = produce({
            let (run, feed, actions) = (run.clone(), feed.clone(), actions.clone());
            move |rows| run.serial(self.match_and_change_files(run.clone(), feed, rows, actions))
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

    /// A ledger for one execution of the scan, and a run that gives it to the scan.
    pub(super) fn with_ledger(&self, run: &Run) -> (Run, Arc<Ledger>) {
        let ledger = Ledger::new(&self.partitioner);
        (run.clone().giving(|config| config.set_extension(Arc::clone(&ledger))), ledger)
    }

    async fn match_and_change_files(
        self: Arc<Self>,
        run: Run,
        feed: Option<Arc<ChangeFileBuffer>>,
        rows: Emitter,
        actions: Emitter,
    ) -> Result<()> {
        let (run, ledger) = self.with_ledger(&run);
        let (file_changes, budget) = (self.file_changes(&run, feed.clone())?, &run.budget);
        let task = |(input, gather)| {
            Arc::clone(&self).apply_all(input, gather, feed.clone(), budget.clone(), rows.clone())
        };
        if let Some(update) = self.apply.partial.as_ref().filter(|update| update.is_in_order) {
            let inputs = run.lanes(0)?;
            let (lanes, files) =
                InOrderValues::lanes(inputs.len(), &update.changed, &ledger, budget);
            let tasks: Vec<_> = inputs
                .into_iter()
                .zip(lanes.into_iter().map(ChangeCollector::InOrder))
                .map(task)
                .collect();
            try_join(file_changes.run(files, rows.clone(), actions), run_all(tasks)).await?;
        } else {
            let matched_rows = Arc::new(MatchedRows::try_new(budget)?);
            let values = self
                .apply
                .partial
                .as_ref()
                .map(|update| SortedValues::try_new(&update.changed, &update.schema, budget));
            let values = values.transpose()?.map(Arc::new);
            let gather = |input| {
                (input, ChangeCollector::Shuffled(Arc::clone(&matched_rows), values.clone()))
            };
            if self.apply.is_upsert {
                self.upsert(&run, &matched_rows, &rows).await?;
            } else {
                let tasks: Vec<_> = run.lanes(0)?.into_iter().map(gather).map(task).collect();
                run_all(tasks).await?;
            }
            let mut files = matched_rows.by_file(ledger).await?;
            if let Some(values) = values {
                files = values.join(files).await?;
            }
            file_changes.run(files, rows, actions).await?;
        }
        let mut counts = self.counter.counts();
        counts.deleted -= counts.updated;
        Ok(())
    }

    fn file_changes(&self, run: &Run, feed: Option<Arc<ChangeFileBuffer>>) -> Result<FileChanges> {
        let only_deletes = matches!(
            self.clauses_of(When::Matched)[..],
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
            tally: ["files_with_vectors", "files_rewritten", "files_patched"]
                .map(|name| run.counter(name)),
            new_files,
            feed,
        })
    }

    async fn apply_all(
        self: Arc<Self>,
        mut input: Batches,
        mut gather: ChangeCollector,
        feed: Option<Arc<ChangeFileBuffer>>,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let (table, feed) = (&self.apply.base.definition.schema(), feed.as_deref());
        let schema = table.unchecked();
        let mut slicers: Vec<_> =
            self.apply.clauses.iter().map(|_| AdaptiveSlicer::new(&budget)).collect();
        while let Some(batch) = input.try_next().await? {
            for when in [When::Matched, When::NotMatched, When::NotMatchedBySource] {
                for (at, mut chosen) in self.choose(when, &batch)? {
                    let clause = &self.apply.clauses[at];
                    self.mark(clause, &chosen, &gather)?;
                    let Some(values) = &clause.values else { continue };
                    let partial = self.apply.partial.as_ref().filter(|_| when != When::NotMatched);
                    let evaluate = |rows: &RecordBatch| {
                        let values = evaluate_expressions_to_arrays(values, rows)?;
                        let places = &rows.columns()[self.apply.file_column..][..2];
                        match partial {
                            Some(update) => update.admit(values, places, table),
                            None => self.admit(
                                RecordBatch::try_new(schema.clone(), values)?,
                                when,
                                feed,
                            ),
                        }
                    };
                    while let Some(rows) = slicers[at].next(&mut chosen, evaluate)? {
                        match (partial, &mut gather) {
                            (Some(_), ChangeCollector::InOrder(lane)) => lane.push(rows).await?,
                            (Some(_), ChangeCollector::Shuffled(_, Some(values))) => {
                                values.push(rows)?
                            }
                            _ => output.emit(rows).await?,
                        }
                    }
                }
            }
            pause().await;
        }
        if let ChangeCollector::InOrder(mut lane) = gather { lane.flush().await } else { Ok(()) }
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

    fn clauses_of(&self, when: When) -> Vec<&PlannedClause> {
        self.apply.clauses.iter().filter(|clause| clause.when == when).collect()
    }

    /// Each clause of one kind, by its position, and the rows that it applies to. Its condition
    /// sees only the rows that the clauses before it have left.
    fn choose(&self, when: When, batch: &RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let mut chosen = vec![];
        let (mut rows, mut left) = (batch.clone(), self.rows_of(when, batch));
        for (at, clause) in
            self.apply.clauses.iter().enumerate().filter(|(_, clause)| clause.when == when)
        {
            if left.count_set_bits() == 0 {
                break;
            }
            rows = batch::select(&rows, left)?;
            let passed = match &clause.condition {
                Some(condition) => batch::passing(condition, &rows)?,
                None => BooleanBuffer::new_set(rows.num_rows()),
            };
            left = !&passed;
            chosen.push((at, batch::select(&rows, passed)?));
        }
        Ok(chosen)
    }

    fn rows_of(&self, when: When, batch: &RecordBatch) -> BooleanBuffer {
        let present = |column: Option<usize>| match column.and_then(|c| batch.column(c).nulls()) {
            Some(valid) => valid.inner().clone(),
            None => BooleanBuffer::new_set(batch.num_rows()),
        };
        match when {
            When::Matched => {
                &present(Some(self.apply.file_column)) & &present(self.apply.source_marker)
            }
            When::NotMatched => !&present(Some(self.apply.file_column)),
            When::NotMatchedBySource => !&present(self.apply.source_marker),
        }
    }

    /// Marks the target rows that a clause has chosen, and counts those that it writes.
    fn mark(
        &self,
        clause: &PlannedClause,
        chosen: &RecordBatch,
        gather: &ChangeCollector,
    ) -> Result<()> {
        if let ChangeCollector::Shuffled(matched_rows, _) = gather
            && clause.when != When::NotMatched
        {
            let numbers =
                |column: usize| chosen.column(column).as_primitive::<UInt64Type>().values();
            let is_update =
                (self.apply.has_feed || self.apply.partial.is_some()) && clause.values.is_some();
            matched_rows.add(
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
        let partitioner = self.base.definition.partitioner(&run);
        let execution =
            Arc::new(ApplyExecution { apply: self, counter: Arc::default(), partitioner });
        Ok(vec![produce(|actions| execution.run(run, actions))])
    }
}

impl fmt::Display for ApplyExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clauses: Vec<_> = self.clauses.iter().map(ToString::to_string).collect();
        write!(f, "clauses=[{}], method={}", clauses.join(", "), self.method)?;
        self.partial.iter().try_for_each(|update| write!(f, ", {update}"))
    }
}
