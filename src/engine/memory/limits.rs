//! Size limits on the inputs that must be in memory whole.

use std::fmt::Display;

use datafusion::common::human_readable_size;
use datafusion::error::Result;

use super::budget::Budget;
use crate::error::bail;

/// A kind of input that can be neither streamed nor spilled. Its limit grows with the memory limit.
#[derive(Debug, Clone, Copy)]
pub(crate) enum InputLimit {
    /// A row to be written.
    Row,
    /// A row that a query makes of repeats, or that it sorts, joins or groups among others as large.
    HeldRow,
    /// A Parquet page, counting its compressed and decompressed bytes and the page before it.
    Page,
    /// A Parquet file's footer or page index, as stored.
    Footer,
    /// The footers of the Parquet files that a COPY has open.
    CopiedFooters,
    /// The JSON of an Iceberg table's metadata file.
    TableMetadata,
    /// The header of an Iceberg manifest, one of its entries, or a block of them in Snappy.
    ManifestPart,
    /// A batch of an Arrow file.
    Batch,
    /// What a function such as `repeat` makes of the rows that it is given at once.
    Result,
    /// All that a projection computes from the rows that it is given at once.
    Projection,
    DeletionVector,
    /// The state of one group of an aggregate, or the rows of one frame of a window.
    Group,
    /// The syntax tree and plans of a statement.
    Statement,
    /// The timestamp partition values of the files that a statement may change.
    ZonelessValues,
    /// A bit for each row of a join's build side, by which workers say which rows have a match.
    MatchedRows,
}

impl InputLimit {
    /// The limit's name in errors, the divisor of the memory limit, and the minimum in MiB.
    fn rule(self) -> (&'static str, usize, usize) {
        match self {
            Self::Row => ("one row", 24, 5),
            Self::HeldRow => ("one row of a query", 12, 10),
            Self::Page => ("one Parquet page", 1, 64),
            Self::Footer => ("one Parquet footer", 16, 8),
            Self::CopiedFooters => ("the footers of a COPY", 2, 32),
            Self::TableMetadata => ("one Iceberg metadata file", 8, 16),
            Self::ManifestPart => ("one part of an Iceberg manifest", 64, 4),
            Self::Batch => ("one Arrow batch", 2, 64),
            Self::Result => ("one call of a function", 4, 32),
            Self::Projection => ("the computed columns of one batch", 1, 64),
            Self::DeletionVector => ("one deletion vector", 16, 8),
            Self::Group => ("one group", 2, 32),
            Self::Statement => ("the length of SQL", 1, 64),
            Self::ZonelessValues => ("timestamp partitions of one statement", 16, 8),
            Self::MatchedRows => ("the matched rows of a join", 16, 8),
        }
    }

    /// The most bytes that one input of this kind may take.
    pub(crate) fn allowance(self, memory_limit: usize) -> usize {
        let (_, parts, floor) = self.rule();
        (memory_limit / parts).max(floor << 20)
    }

    /// Fails if `bytes` is over this limit. `subject` names the input in the error.
    pub(crate) fn admit(
        self,
        bytes: usize,
        memory_limit: usize,
        subject: impl Display,
    ) -> Result<()> {
        let ((name, parts, _), allowed) = (self.rule(), self.allowance(memory_limit));
        if bytes <= allowed {
            return Ok(());
        }
        let [needed, allowed, remedy] =
            [bytes, allowed, bytes.saturating_mul(parts)].map(human_readable_size);
        bail!(
            TooLarge,
            "{subject} needs {needed} or more in memory, and the limit on {name} is {allowed}; make \
             it smaller, or raise the memory limit (--memory-limit) to at least {remedy}"
        )
    }
}

impl Budget {
    /// The most bytes that one input of this kind may take.
    pub(crate) fn allowance(&self, limit: InputLimit) -> usize {
        limit.allowance(self.limit())
    }

    /// [`InputLimit::admit`], under this budget's memory limit.
    pub(crate) fn admit(
        &self,
        limit: InputLimit,
        bytes: usize,
        subject: impl Display,
    ) -> Result<()> {
        limit.admit(bytes, self.limit(), subject)
    }
}
