//! Ids that stay with their rows, and the version that last changed each.
//!
//! A row's *fresh* id and version follow from its file row. A rewritten file materialises its rows'
//! earlier ids and versions in two hidden columns, which take precedence where not null.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::error::Result;

use super::file::FileAction;
use super::stats::ColumnStats;
use crate::error::bail;

/// One of the two row tracking columns: the row id, or the row commit version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowTrackingColumn {
    Id,
    Version,
}

impl RowTrackingColumn {
    pub(crate) const BOTH: [Self; 2] = [Self::Id, Self::Version];
}

/// A file's first row id and its version, for rows with no materialised values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RowDefaults {
    pub first_id: Option<i64>,
    pub version: Option<i64>,
}

impl RowDefaults {
    pub(crate) fn of(file: &FileAction) -> Self {
        Self { first_id: file.base_row_id, version: file.default_row_commit_version }
    }

    /// The least and the greatest fresh value of `column`, for the rows at positions `rows`.
    pub(crate) fn bounds(self, column: RowTrackingColumn, rows: Range<u64>) -> Option<(i64, i64)> {
        let id = |row| self.first_id?.checked_add_unsigned(row);
        match column {
            RowTrackingColumn::Id => id(rows.start).zip(id(rows.end.saturating_sub(1))),
            RowTrackingColumn::Version => self.version.zip(self.version),
        }
    }

    /// Fills a materialised column's nulls with fresh values. All `positions` are below `end`.
    pub(crate) fn fill(
        self,
        column: RowTrackingColumn,
        stored: &ArrayRef,
        positions: impl Iterator<Item = u64>,
        end: u64,
    ) -> Result<ArrayRef> {
        let Some(valid) = stored.nulls().filter(|valid| valid.null_count() > 0) else {
            return Ok(Arc::clone(stored));
        };
        let Some((first, _)) = self.bounds(column, 0..end) else {
            bail!(
                Damaged,
                "it tracks rows, but its log gives a file no ids; set delta.enableRowTracking to true again"
            );
        };
        let step = i64::from(column == RowTrackingColumn::Id);
        let rows = stored.as_primitive::<Int64Type>().values().iter().zip(valid).zip(positions);
        let value = |((&stored, is_valid), row): ((&i64, bool), u64)| {
            if is_valid { stored } else { first + step * row as i64 }
        };
        Ok(Arc::new(Int64Array::from_iter_values(rows.map(value))))
    }
}

impl ColumnStats {
    /// The statistics of a row tracking column once it is [filled](RowDefaults::fill). `self` describes
    /// the materialised values. `rows` and `fresh` give each container's row count and fresh
    /// bounds.
    pub(crate) fn filled(
        self,
        rows: &UInt64Array,
        fresh: impl Fn(usize, u64) -> Option<(i64, i64)>,
    ) -> Self {
        let [min, max] = [&self.min, &self.max].map(|side| side.as_primitive::<Int64Type>());
        let stored = min.iter().zip(max).map(|(min, max)| min.zip(max));
        let containers = stored.zip(&self.null_count).zip(rows).enumerate();
        let bounds = containers.map(|(at, ((stored, nulls), rows))| match nulls {
            Some(0) => stored,
            _ if nulls == rows => fresh(at, rows?),
            _ => stored.zip(fresh(at, rows?)).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
        });
        let (min, max): (Vec<_>, Vec<_>) = bounds.map(Option::unzip).unzip();
        let [min, max] = [min, max].map(|side| Arc::new(Int64Array::from(side)) as _);
        Self { min, max, null_count: UInt64Array::from_value(0, rows.len()) }
    }
}
