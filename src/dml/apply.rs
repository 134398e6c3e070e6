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

use super::clause::BoundClause;
use super::marks::Marks;
use super::settle::Settle;
use super::{Rules, When};
use crate::exec::{Batches, Emitter, Operator, Run, produce, run_all};
use crate::log::Snapshot;
use crate::memory::{Budget, Pace, batch};
use crate::pause::pause;
use crate::protocol::file_rows;
use crate::protocol::schema::ChangeType;
use crate::scan::{FileReader, Ledger};
use crate::txn::Transaction;
use crate::write::{Arrival, Feed, Writer};

type PlannedClause = BoundClause<Arc<dyn PhysicalExpr>>;

/// Gives each row of its input to the first clause that it passes, and produces the file actions
/// that result.
///
/// # Algorithm
///
/// 1. A task for each input partition evaluates the clauses. Inserted rows, and the new versions
///    of updated ones, stream to a [`Writer`]. The positions of deleted and updated rows go to
///    [`Marks`].
/// 2. The marks are then taken a file at a time; see [`Settle`].
/// 3. If there are to be change files, a [`Feed`] gathers rows from both steps, and writes them
///    last.
///
/// # When memory runs out
///
/// The marks and the scan's ledger each hold at most a sixteenth of the limit, and spill the rest.
/// Earlier deletes cost nothing but the vectors of the few files being settled at that moment.
pub(super) struct Apply {
    pub transaction: Arc<Transaction>,
    pub base: Arc<Snapshot>,
    pub ledger: Arc<Ledger>,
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
}

impl Apply {
    async fn run(self: Arc<Self>, run: Run, actions: Emitter) -> Result<()> {
        let definition = &self.base.definition;
        let writes_rows = self.clauses.iter().any(|clause| clause.values.is_some())
            || !definition.writes_deletion_vectors()?;
        let writer = writes_rows
            .then(|| Writer::try_new(definition, Arrival::Changes, &run, actions.clone()));
        let writer = writer.transpose()?;
        let feed = self.has_feed.then(|| Feed::new(definition, &run.budget));
        let mut rows = produce({
            let (run, feed, actions) = (run.clone(), feed.clone(), actions.clone());
            move |rows| self.match_and_settle(run, feed, rows, actions)
        });
        match writer {
            Some(writer) => drop(writer.write_all(rows).await?),
            None => drop(rows.try_next().await?),
        }
        match feed {
            Some(feed) => feed.write(&run, actions).await,
            None => Ok(()),
        }
    }

    async fn match_and_settle(
        self: Arc<Self>,
        run: Run,
        feed: Option<Arc<Feed>>,
        rows: Emitter,
        actions: Emitter,
    ) -> Result<()> {
        let marks = Arc::new(Marks::try_new(&run.budget)?);
        let task = |input| {
            Arc::clone(&self).apply_all(
                input,
                Arc::clone(&marks),
                feed.clone(),
                run.budget.clone(),
                rows.clone(),
            )
        };
        run_all(run.lanes(0)?.into_iter().map(task).collect::<Vec<_>>()).await?;

        let only_deletes = matches!(
            self.clauses_of(When::Matched)[..],
            [BoundClause { condition: None, values: None, .. }]
        );
        let settle = Settle {
            transaction: Arc::clone(&self.transaction),
            base: Arc::clone(&self.base),
            new_files: run.given()?,
            budget: run.budget,
            key_columns: (!only_deletes).then(|| self.key_columns.clone()),
            feed,
            reader: Arc::new(FileReader::of_all_columns(&self.base)?),
        };
        settle.run(marks.by_file(&self.ledger).await?, rows, actions).await?;
        self.transaction.count(|done| done.rows_deleted -= done.rows_updated);
        Ok(())
    }

    async fn apply_all(
        self: Arc<Self>,
        mut input: Batches,
        marks: Arc<Marks>,
        feed: Option<Arc<Feed>>,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let schema = self.base.definition.schema.unchecked();
        let mut paces: Vec<_> = self.clauses.iter().map(|_| Pace::new(&budget)).collect();
        while let Some(batch) = input.try_next().await? {
            for when in [When::Matched, When::NotMatched, When::NotMatchedBySource] {
                for (at, mut chosen) in self.choose(when, &batch)? {
                    let clause = &self.clauses[at];
                    self.mark(clause, &chosen, &marks)?;
                    let Some(values) = &clause.values else { continue };
                    let evaluate = |rows: &RecordBatch| {
                        Ok(RecordBatch::try_new(
                            schema.clone(),
                            evaluate_expressions_to_arrays(values, rows)?,
                        )?)
                    };
                    while let Some(rows) = paces[at].next(&mut chosen, evaluate)? {
                        output.emit(self.admit(rows, when, feed.as_deref())?).await?;
                    }
                }
            }
            pause().await;
        }
        Ok(())
    }

    /// Completes and checks the rows that a clause writes, and notes them in the feed.
    fn admit(&self, mut rows: RecordBatch, when: When, feed: Option<&Feed>) -> Result<RecordBatch> {
        let are_new = when == When::NotMatched;
        if let Some(rules) = &self.rules {
            rows = rules.enforce(rows, are_new, &self.transaction)?;
        }
        let change = if are_new { ChangeType::Insert } else { ChangeType::AfterUpdate };
        feed.into_iter().try_for_each(|feed| feed.push(&rows, change)).map(|()| rows)
    }

    fn clauses_of(&self, when: When) -> Vec<&PlannedClause> {
        self.clauses.iter().filter(|clause| clause.when == when).collect()
    }

    /// Each clause of one kind, by its position, and the rows that it applies to. Its condition
    /// sees only the rows that the clauses before it have left.
    fn choose(&self, when: When, batch: &RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let mut chosen = vec![];
        let (mut rows, mut left) = (batch.clone(), self.rows_of(when, batch));
        for (at, clause) in
            self.clauses.iter().enumerate().filter(|(_, clause)| clause.when == when)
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
            When::Matched => &present(Some(self.file_column)) & &present(self.source_marker),
            When::NotMatched => !&present(Some(self.file_column)),
            When::NotMatchedBySource => !&present(self.source_marker),
        }
    }

    /// Marks the target rows that a clause has chosen, and counts those that it writes.
    fn mark(&self, clause: &PlannedClause, chosen: &RecordBatch, marks: &Marks) -> Result<()> {
        if clause.when != When::NotMatched {
            let numbers =
                |column: usize| chosen.column(column).as_primitive::<UInt64Type>().values();
            let is_update = self.has_feed && clause.values.is_some();
            marks.add(numbers(self.file_column), numbers(self.file_column + 1), is_update)?;
        }
        let written = clause.values.as_ref().map_or(0, |_| chosen.num_rows() as u64);
        self.transaction.count(|done| match clause.when {
            When::NotMatched => done.rows_inserted += written,
            When::Matched | When::NotMatchedBySource => done.rows_updated += written,
        });
        Ok(())
    }
}

impl Operator for Apply {
    const NAME: &'static str = "WeirApplyExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|actions| self.run(run, actions))])
    }
}

impl fmt::Display for Apply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clauses: Vec<_> = self.clauses.iter().map(ToString::to_string).collect();
        let by = match self.base.definition.writes_deletion_vectors() {
            Ok(true) => "deletion vectors",
            _ => "rewriting files",
        };
        write!(f, "clauses=[{}], by={by}", clauses.join(", "))
    }
}
