//! The files to rewrite, in the order in which they are processed.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use itertools::Itertools;

use super::candidate;
use super::candidate::{Candidate, RANK};
use super::policy::Policy;
use super::roles::{FileRole, Group};
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::engine::memory::{Budget, Share, Sorter, Spool, batch};
use crate::pause::pause;
use crate::table::{FileAction, FileRows, file_rows};

/// First the files that are rewritten alone, by rank, and then those to compact together, a
/// partition at a time. Each list holds a thirty-second of the memory limit, and spills.
pub(crate) struct RewritePlan {
    alone: Spool,
    joined: Spool,
    max_files: u64,
    sorts: bool,
}

/// A row of a [`RewritePlanExec`]. A *bin* is the files whose rows go to the same new files.
pub(super) struct PlannedRewrite {
    pub candidate: Candidate,
    pub file: FileAction,
    pub bin: u64,
    pub is_alone: bool,
}

impl PlannedRewrite {
    pub(super) fn all_of(rows: RecordBatch) -> impl Iterator<Item = Self> {
        (0..rows.num_rows()).map(move |row| Self {
            candidate: Candidate::at(&rows, row),
            file: FileRows(&rows).action(row),
            bin: bins_of(&rows).value(row),
            is_alone: is_alone(&rows, row),
        })
    }
}

/// The bin of each row of a [`RewritePlanExec`].
pub(crate) fn bins_of(rows: &RecordBatch) -> &UInt64Array {
    rows.column(rows.num_columns() - 2).as_primitive::<UInt64Type>()
}

fn is_alone(rows: &RecordBatch, row: usize) -> bool {
    rows.column(rows.num_columns() - 1).as_boolean().value(row)
}

/// A candidate's columns, then its bin, and whether it is rewritten alone.
fn schema() -> SchemaRef {
    let mut fields = candidate::schema().fields().to_vec();
    fields.push(Arc::new(Field::new("bin", DataType::UInt64, false)));
    fields.push(Arc::new(Field::new("is_alone", DataType::Boolean, false)));
    Arc::new(Schema::new(fields))
}

/// Totals over a range of the rewrite plan.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RewriteLoad {
    pub files: u64,
    pub bytes: u64,
    pub deleted_rows: u64,
    /// How many of the files must be rewritten to drop their deleted rows.
    pub due: u64,
    /// How many of the files are included for compaction or sorting.
    pub compacted: u64,
}

impl RewritePlan {
    /// Assigns each candidate its role. `candidates` must be sorted by group and place.
    pub(crate) async fn of(
        candidates: &Spool,
        policy: &Policy,
        max_sort_bytes: u64,
        budget: &Budget,
    ) -> Result<Self> {
        let (name, cap) = ("Weir files to rewrite", budget.share(Share::List));
        let mut alone = Sorter::try_new(
            budget,
            budget.share(Share::FileSort),
            &candidate::schema(),
            vec![RANK, file_rows::PATH],
        )?;
        let mut joined = Spool::new(budget, name, cap);
        // `lookahead` reads ahead to the end of each group, whose totals decide the roles.
        let (mut lookahead, mut group) =
            (candidate::rows(candidates.batches()).peekable(), Group::default());
        for files in candidates.batches() {
            let (files, mut roles) = (files?, vec![]);
            for file in Candidate::all_of(&files) {
                if group.files == 0 {
                    group = Group::default();
                    while let Some(row) = lookahead.next_if(|row| {
                        group.files == 0 || !row.as_ref().is_ok_and(|(_, opens)| *opens)
                    }) {
                        group.add(&row?.0, policy);
                        pause().await;
                    }
                    group.close(max_sort_bytes);
                }
                group.files -= 1;
                roles.push(group.role(&file, policy));
            }
            let with = |role| batch::select(&files, roles.iter().map(|own| *own == role).collect());
            alone.push(with(FileRole::Alone)?)?;
            joined.push(with(FileRole::Joined)?)?;
            pause().await;
        }
        Ok(Self {
            alone: alone.into_spool(name, cap).await?,
            joined,
            max_files: policy.max_files.unwrap_or(u64::MAX),
            sorts: policy.order.is_some(),
        })
    }

    /// How many leading entries are files that are rewritten alone.
    pub(super) fn alone(&self) -> usize {
        self.alone.rows().min(self.max_files.try_into().unwrap_or(usize::MAX))
    }

    /// Whether `max_files` leaves some files out.
    pub(super) fn is_capped(&self) -> bool {
        (self.alone.rows() + self.joined.rows()) as u64 > self.max_files
    }

    /// The entries at some positions, as batches of [`schema`]. A bin is split each time that it
    /// reaches `max_bin_bytes`.
    fn batches(
        &self,
        range: Range<usize>,
        max_bin_bytes: u64,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send + '_ {
        let mut lists = [(&self.alone, true), (&self.joined, false)]
            .into_iter()
            .flat_map(|(list, is_alone)| list.batches().map_ok(move |files| (files, is_alone)));
        // The group of the last file, unless that was rewritten alone.
        let (mut position, mut bin, mut opens_bin, mut group) = (0, 0, true, None::<Vec<u8>>);
        let mut bin_bytes = 0;
        let mut next = move || {
            let wanted = range.end.min(self.max_files.try_into().unwrap_or(usize::MAX));
            let next = lists.next().filter(|_| position < wanted).transpose()?;
            let Some((files, is_alone)) = next else { return Ok(None) };
            let (mut kept, mut bins) = (vec![], vec![]);
            for (file, own) in Candidate::all_of(&files).iter().zip(candidate::groups(&files)) {
                if is_alone || group.as_deref() != own {
                    (group, opens_bin) = (own.filter(|_| !is_alone).map(<[u8]>::to_vec), true);
                }
                // A bin of one file gains nothing, unless that file is due or unsorted.
                let is_planned = match self.max_files - position as u64 {
                    0 => false,
                    1 => !opens_bin || file.is_due || self.sorts && file.sort == 0,
                    _ => true,
                };
                if is_planned && (std::mem::take(&mut opens_bin) || bin_bytes >= max_bin_bytes) {
                    (bin, bin_bytes) = (bin + 1, 0);
                }
                bin_bytes = bin_bytes.saturating_add(file.bytes).min(u64::MAX - 1);
                bins.push(bin);
                kept.push(is_planned && range.contains(&position));
                position += usize::from(is_planned);
            }
            let mut columns = files.columns().to_vec();
            columns.push(Arc::new(UInt64Array::from(bins)));
            columns.push(Arc::new(BooleanArray::from(vec![is_alone; kept.len()])));
            batch::select(&RecordBatch::try_new(schema(), columns)?, kept.into()).map(Some)
        };
        std::iter::from_fn(move || next().transpose())
    }

    pub(crate) async fn load(&self, range: Range<usize>) -> Result<RewriteLoad> {
        let mut load = RewriteLoad::default();
        for files in self.batches(range, u64::MAX) {
            let files = files?;
            for (row, file) in Candidate::all_of(&files).iter().enumerate() {
                load.files += 1;
                load.bytes = load.bytes.saturating_add(file.bytes);
                load.deleted_rows = load.deleted_rows.saturating_add(file.deleted_rows);
                load.due += u64::from(file.is_due);
                load.compacted += u64::from(!is_alone(&files, row) && (self.sorts || !file.is_due));
            }
            pause().await;
        }
        Ok(load)
    }
}

/// Produces some entries of a [`RewritePlan`], in their order, as `(file, bin)` rows.
pub(super) struct RewritePlanExec {
    pub plan: Arc<RewritePlan>,
    pub range: Range<usize>,
    pub max_bin_bytes: u64,
}

impl Operator for RewritePlanExec {
    const NAME: &'static str = "WeirRewritePlanExec";

    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn start(self: Arc<Self>, _: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move {
            output.emit_all(self.plan.batches(self.range.clone(), self.max_bin_bytes)).await
        })])
    }

    fn details(&self) -> String {
        format!("first={}", self.range.start)
    }
}
