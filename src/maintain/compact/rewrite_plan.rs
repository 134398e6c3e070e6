//! The files to rewrite, in the order in which they are processed.

use std::ops::Range;

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::candidate;
use super::candidate::{Candidate, RANK, Row};
use super::policy::Policy;
use super::roles::{FileRole, Group};
use crate::engine::memory::{Budget, Share, Sorter, Spool, batch};
use crate::pause::pause;
use crate::table::file_rows;

/// First the files that are rewritten alone, by rank, and then those to compact together, a
/// partition at a time. Each list holds a thirty-second of the memory limit, and spills.
pub(crate) struct RewritePlan {
    alone: Spool,
    joined: Spool,
    max_files: u64,
    sorts: bool,
}

/// A file to rewrite. A *bin* is the files whose rows go to the same new files.
pub(super) struct PlannedRewrite {
    pub row: Row,
    pub role: FileRole,
    pub opens_bin: bool,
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
        // `scout` reads ahead to the end of each group, whose totals decide the roles.
        let (mut scout, mut group) =
            (candidate::rows(candidates.batches()).peekable(), Group::default());
        for files in candidates.batches() {
            let (files, mut roles) = (files?, vec![]);
            for file in Candidate::all_of(&files) {
                if group.files == 0 {
                    group = Group::default();
                    while let Some(row) = scout.next_if(|row| {
                        group.files == 0 || !row.as_ref().is_ok_and(|row| row.opens_group)
                    }) {
                        group.add(&row?.candidate, policy);
                        pause().await;
                    }
                    group.close(max_sort_bytes);
                }
                group.files -= 1;
                roles.push(group.role(&file, policy));
            }
            let with = |role| {
                batch::select(
                    &files,
                    BooleanBuffer::from_iter(roles.iter().map(|own| *own == role)),
                )
            };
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

    pub(super) fn entries(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = Result<PlannedRewrite>> + Send + '_ {
        let alone =
            candidate::rows(self.alone.batches()).map(|row| row.map(|row| (row, FileRole::Alone)));
        let joined = candidate::rows(self.joined.batches())
            .map(|row| row.map(|row| (row, FileRole::Joined)));
        let (mut rows, mut room, mut opens_bin) = (alone.chain(joined), self.max_files, true);
        let mut next = move || -> Result<_> {
            while room > 0
                && let Some((row, role)) = rows.next().transpose()?
            {
                opens_bin |= role == FileRole::Alone || row.opens_group;
                // A bin of one file gains nothing, unless that file is due or unsorted.
                if room > 1
                    || !opens_bin
                    || row.candidate.is_due
                    || self.sorts && row.candidate.sort == 0
                {
                    room -= 1;
                    return Ok(Some(PlannedRewrite {
                        row,
                        role,
                        opens_bin: std::mem::take(&mut opens_bin),
                    }));
                }
            }
            Ok(None)
        };
        let numbered = std::iter::from_fn(move || next().transpose()).take(range.end).enumerate();
        numbered
            .filter(move |(at, entry)| *at >= range.start || entry.is_err())
            .map(|(_, entry)| entry)
    }

    pub(crate) async fn load(&self, range: Range<usize>) -> Result<RewriteLoad> {
        let mut load = RewriteLoad::default();
        for entry in self.entries(range) {
            let PlannedRewrite { row: Row { candidate, .. }, role, .. } = entry?;
            load.files += 1;
            load.bytes = load.bytes.saturating_add(candidate.bytes);
            load.deleted_rows = load.deleted_rows.saturating_add(candidate.deleted_rows);
            load.due += u64::from(candidate.is_due);
            load.compacted +=
                u64::from(role == FileRole::Joined && (self.sorts || !candidate.is_due));
            pause().await;
        }
        Ok(load)
    }
}
