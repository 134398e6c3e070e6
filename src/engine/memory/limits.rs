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
    /// A Parquet page, counting its compressed and decompressed bytes and the page before it.
    Page,
    /// A Parquet file's footer or page index, as stored.
    Footer,
    /// A batch of an Arrow file.
    Batch,
    DeletionVector,
    /// The state of one group of an aggregate, or the rows of one frame or partition of a window.
    Group,
    /// The syntax tree and plans of a statement.
    Statement,
    /// The timestamp partition values of the files that a statement may change.
    ZonelessValues,
}

impl InputLimit {
    /// The limit's name in errors, the divisor of the memory limit, and the minimum in MiB.
    fn rule(self) -> (&'static str, usize, usize) {
        match self {
            Self::Row => ("one row", 24, 5),
            Self::Page => ("one Parquet page", 1, 64),
            Self::Footer => ("one Parquet footer", 16, 8),
            Self::Batch => ("one Arrow batch", 2, 64),
            Self::DeletionVector => ("one deletion vector", 16, 8),
            Self::Group => ("one group", 2, 32),
            Self::Statement => ("the length of SQL", 1, 64),
            Self::ZonelessValues => ("timestamp partitions of one statement", 16, 8),
        }
    }
}

impl Budget {
    /// The most bytes that one input of this kind may take.
    pub(crate) fn allowance(&self, limit: InputLimit) -> usize {
        let (_, parts, floor) = limit.rule();
        (self.limit() / parts).max(floor << 20)
    }

    /// Fails if `bytes` is over the limit for this kind of input. `subject` names it in the error.
    pub(crate) fn admit(
        &self,
        limit: InputLimit,
        bytes: usize,
        subject: impl Display,
    ) -> Result<()> {
        if bytes <= self.allowance(limit) {
            return Ok(());
        }
        let (name, parts, _) = limit.rule();
        let [needed, allowed, remedy] =
            [bytes, self.allowance(limit), bytes.saturating_mul(parts)].map(human_readable_size);
        bail!(
            TooLarge,
            "{subject} needs {needed} or more in memory, and the limit on {name} is {allowed}; make \
             it smaller, or raise the memory limit (--memory-limit) to at least {remedy}"
        )
    }
}
