//! Giving fresh row ids to the files of a commit.

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;

use crate::delta::log::{Segment, keyed, version_after};
use crate::delta::protocol::action::DomainMetadata;
use crate::delta::transaction::Transaction;
use crate::engine::memory::Budget;
use crate::error::error;
use crate::table::{FileAction, FileCounts};

/// The row ids of one attempt at one version. They follow the previous version's high-water mark,
/// so no other commit can have them.
#[derive(Clone, Copy)]
pub(super) struct FreshRowIds {
    next: i64,
    last: i64,
    version: i64,
}

impl FreshRowIds {
    /// Reserves ids for a commit that is to follow `newest`, if any of its files needs them.
    pub(super) async fn reserve(
        transaction: &Transaction,
        newest: Option<&Segment>,
        counts: &FileCounts,
        budget: &Budget,
    ) -> Result<Option<Self>> {
        let Some(rows) = counts.rows_without_ids else { return Ok(None) };
        if !transaction.definition.assigns_row_ids()? {
            return Ok(None);
        }
        let mark = match newest {
            Some(newest) => keyed::high_water_mark(&transaction.log.store, newest, budget).await?,
            None => -1,
        };
        let last = mark.checked_add_unsigned(rows).filter(|&last| last < i64::MAX);
        let last = last.ok_or_else(|| error!(TooLarge, "it has run out of row ids"))?;
        Ok(Some(Self { next: mark + 1, last, version: version_after(newest) as i64 }))
    }

    pub(crate) fn domain(&self) -> DomainMetadata {
        DomainMetadata::row_tracking(self.last)
    }

    /// Gives a file the next ids, unless it has some.
    pub(super) fn assign(&mut self, file: &mut FileAction) -> Result<()> {
        if file.lacks_row_ids() {
            let uncounted = || internal_datafusion_err!("'{}' has no count of rows", file.path);
            let rows = file.stored_rows().ok_or_else(uncounted)?;
            file.base_row_id.get_or_insert(self.next);
            file.default_row_commit_version.get_or_insert(self.version);
            self.next += rows as i64;
        }
        Ok(())
    }
}
