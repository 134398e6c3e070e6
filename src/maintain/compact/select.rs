//! Choosing the files to rewrite, in one pass over the log.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use futures::TryStreamExt;

use super::candidate::{Candidate, GROUP, PLACE, RANK};
use super::cover::{Cover, Item};
use super::neighbours::LayoutKey;
use super::policy::{Policy, Purge};
use super::rewrite_plan::RewritePlan;
use super::{candidate, purge};
use crate::engine::exec::{Batches, Run};
use crate::engine::memory::{Budget, Share, Sorter, Spool, batch};
use crate::pause::pause;
use crate::table::{Backlog, FileAction, FileRows, TableDefinition, TableSnapshot, file_rows};

/// How many candidates are sampled to find their [`LayoutKey`].
const SAMPLE_FILES: usize = 1024;

/// Totals over a table's live files, from the log.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TableTotals {
    pub files: u64,
    pub small_files: u64,
    pub stored_rows: u64,
    /// Whether any file has no row count in the log.
    pub lacks_counts: bool,
    pub backlog: Backlog,
    /// The deleted rows of the partitions that the filter leaves out.
    pub deleted_elsewhere: u64,
    /// Whether `max_files` left out some files that were due for a rewrite.
    pub is_rationed: bool,
}

/// Applies a [`Policy`] to a table's files.
///
/// # Algorithm
///
/// 1. The live files are streamed and counted. Those that may need rewriting are candidates.
/// 2. If only some of the files with deleted rows are to be rewritten, the candidates are sorted by
///    rank, and a [`Cover`] or `max_files` decides which are due.
/// 3. The candidates are sorted by partition, and then by [`LayoutKey`] or else modification time.
/// 4. Each candidate gets a [role](super::roles), which depends on the others in its partition.
///
/// # When memory runs out
///
/// Each sort holds an eighth of the memory limit, and each list between sorts a thirty-second.
pub(crate) struct Select<'a> {
    pub policy: &'a Policy,
    pub base: &'a Arc<TableSnapshot>,
    /// Files modified after this time, in milliseconds, are not selected.
    pub up_to: i64,
    /// Whether the work has a deadline. Without compaction, small files are then grouped by their
    /// fraction of deleted rows, so that the worst do not wait for the rest.
    pub has_deadline: bool,
    pub max_sort_bytes: u64,
    pub budget: &'a Budget,
}

impl<'a> Select<'a> {
    pub(crate) fn new(policy: &'a Policy, base: &'a Arc<TableSnapshot>, run: &'a Run) -> Self {
        let (budget, max_sort_bytes) = (&run.budget, run.settings().max_sort_bytes);
        Self { policy, base, up_to: i64::MAX, has_deadline: false, max_sort_bytes, budget }
    }

    pub(crate) async fn run(&self, mut files: Batches) -> Result<(TableTotals, RewritePlan)> {
        let (policy, table) = (self.policy, &*self.base.definition);
        let ranks =
            policy.max_pending.is_some() || !policy.compacts() && policy.max_files.is_some();
        let in_place = vec![GROUP, PLACE, file_rows::MODIFICATION_TIME, file_rows::PATH];
        let mut by_place = self.sorter(in_place)?;
        let mut by_rank = self.sorter(vec![RANK, file_rows::PATH])?;
        let sorter = if ranks { &mut by_rank } else { &mut by_place };

        let mut totals = TableTotals::default();
        let (mut sample, mut sampled, mut bytes) = (vec![], 0, 0);
        while sampled < SAMPLE_FILES
            && bytes < self.budget.share(Share::LayoutSample).max(256 << 10)
            && let Some(files) = files.try_next().await?
        {
            let candidates = batch::compact(self.candidates(&files, &mut totals).await?)?;
            (sampled, bytes) =
                (sampled + candidates.num_rows(), bytes + batch::held_bytes(&candidates));
            sample.extend(Some(candidates).filter(|candidates| candidates.num_rows() > 0));
        }
        let sample = concat_batches(&candidate::schema(), &sample)?;
        let key = match policy.order.is_none() && sampled > 1 {
            true => LayoutKey::find(&sample.slice(0, sampled.min(SAMPLE_FILES)), table)?,
            false => None,
        };
        sorter.push(place(sample, key.as_ref(), table)?)?;
        while let Some(files) = files.try_next().await? {
            let candidates = self.candidates(&files, &mut totals).await?;
            sorter.push(place(candidates, key.as_ref(), table)?)?;
        }
        drop(files);

        if ranks {
            self.choose_due(self.spool(by_rank).await?, &mut totals, &mut by_place).await?;
        }
        let by_place = self.spool(by_place).await?;
        Ok((totals, RewritePlan::of(&by_place, policy, self.max_sort_bytes, self.budget).await?))
    }

    fn sorter(&self, columns: Vec<usize>) -> Result<Sorter> {
        Sorter::try_new(
            self.budget,
            self.budget.share(Share::FileSort),
            &candidate::schema(),
            columns,
        )
    }

    async fn spool(&self, sorter: Sorter) -> Result<Spool> {
        sorter.into_spool("Weir files to rewrite", self.budget.share(Share::List)).await
    }

    /// Adds a batch of files to `totals`, and returns the candidates among them.
    async fn candidates(
        &self,
        files: &RecordBatch,
        totals: &mut TableTotals,
    ) -> Result<RecordBatch> {
        let policy = self.policy;
        let chosen = policy.filter.as_ref().map(|filter| filter.keep(files)).transpose()?;
        let chosen = chosen.unwrap_or_else(|| BooleanBuffer::new_set(files.num_rows()));
        let purged = match policy.purge {
            Purge::No => BooleanBuffer::new_unset(files.num_rows()),
            _ => purge::with_hidden_values(files, &chosen, self.base, self.budget).await?,
        };
        let mut candidates = vec![];
        let is_candidate = |(row, file): (usize, FileAction)| {
            let rows = self.base.definition.stored_rows(&file);
            let mut candidate = Candidate::of(&file, rows, policy);
            candidate.is_due |= purged.value(row);
            totals.add(&candidate, rows);
            if !chosen.value(row) {
                totals.deleted_elsewhere += candidate.deleted_rows;
                return false;
            }
            let may_join = candidate.is_small() || policy.order.is_some() && !candidate.is_foreign;
            let is_wanted = candidate.is_due
                || policy.max_pending.is_some() && candidate.deleted_rows > 0
                || policy.compacts() && may_join;
            let is_wanted = is_wanted && file.modification_time <= Some(self.up_to);
            candidates.extend(is_wanted.then_some(candidate));
            is_wanted
        };
        let wanted = FileRows(files).actions().enumerate().map(is_candidate).collect();
        let files = batch::select(files, wanted)?;

        let partitions = self.partitions(&files)?;
        let group = |(candidate, partition): (&Candidate, Option<&[u8]>)| {
            let is_banded = self.has_deadline && !policy.compacts();
            let band = if is_banded { 10 - (10.0 * candidate.share) as u8 } else { 0 };
            [&[band], partition.unwrap_or_default()].concat()
        };
        let groups = BinaryArray::from_iter_values(candidates.iter().zip(&partitions).map(group));
        // Unsorted files come first, so that a call that stops early has sorted some of them.
        let is_sorted = |c: &Candidate| [u8::from(policy.order.is_some() && c.sort != 0)];
        let places = BinaryArray::from_iter_values(candidates.iter().map(is_sorted));
        let ours: [ArrayRef; 2] = [Arc::new(groups), Arc::new(places)];
        candidate::encode(&[files.columns(), &ours].concat(), &candidates)
    }

    /// Each file's partition, as comparable bytes.
    fn partitions(&self, files: &RecordBatch) -> Result<BinaryArray> {
        let keys = self.base.definition.partition_keys(files)?;
        if keys.is_empty() {
            return Ok(BinaryArray::new_null(files.num_rows()));
        }
        let kinds = keys.iter().map(|column| SortField::new(column.data_type().clone()));
        Ok(RowConverter::new(kinds.collect())?.convert_columns(&keys)?.try_into_binary()?)
    }

    /// Decides which ranked candidates are due, and sends those still needed to `output`.
    async fn choose_due(
        &self,
        ranked: Spool,
        totals: &mut TableTotals,
        output: &mut Sorter,
    ) -> Result<()> {
        let policy = self.policy;
        let mut need =
            totals.backlog.deleted_rows.saturating_sub(policy.max_pending.unwrap_or(u64::MAX));
        let item = |file: &Candidate| Item { gain: file.deleted_rows, cost: file.cost() };
        let mut cover = None;
        for row in candidate::rows(ranked.batches()) {
            let (candidate, _) = row?;
            match candidate.is_due {
                true => need = need.saturating_sub(candidate.deleted_rows),
                false => cover.get_or_insert_with(|| Cover::new(need)).offer(item(&candidate)),
            }
            pause().await;
        }
        let mut is_chosen = cover.unwrap_or_else(|| Cover::new(0)).finish();
        let mut room = policy.max_files.filter(|_| !policy.compacts()).unwrap_or(u64::MAX);
        for files in ranked.batches() {
            let files = files?;
            let mut candidates = Candidate::all_of(&files);
            for candidate in &mut candidates {
                let is_due = candidate.is_due || is_chosen(item(candidate));
                (candidate.is_due, totals.is_rationed) =
                    (is_due && room > 0, totals.is_rationed || is_due && room == 0);
                room -= u64::from(candidate.is_due);
            }
            let wanted: BooleanBuffer =
                candidates.iter().map(|c| c.is_due || policy.compacts()).collect();
            output
                .push(batch::select(&candidate::encode(files.columns(), &candidates)?, wanted)?)?;
            pause().await;
        }
        Ok(())
    }
}

/// Fills the `PLACE` column from the layout key, and drops the statistics, which are now unused.
fn place(
    candidates: RecordBatch,
    key: Option<&LayoutKey>,
    table: &dyn TableDefinition,
) -> Result<RecordBatch> {
    let mut columns = candidates.columns().to_vec();
    if let Some(key) = key {
        columns[PLACE] = Arc::new(key.places(&candidates, table)?);
    }
    columns[file_rows::STATS] = new_null_array(&DataType::Utf8View, candidates.num_rows());
    Ok(RecordBatch::try_new(candidates.schema(), columns)?)
}

impl TableTotals {
    fn add(&mut self, file: &Candidate, stored_rows: Option<u64>) {
        let Candidate { bytes, live_bytes, deleted_rows, .. } = *file;
        self.files += 1;
        self.small_files += u64::from(file.is_small());
        self.stored_rows = self.stored_rows.saturating_add(stored_rows.unwrap_or(0));
        self.lacks_counts |= stored_rows.is_none();
        self.backlog.add(Backlog { bytes, deleted_rows, deleted_bytes: bytes - live_bytes });
    }
}
