//! Tracking a decoder's memory page by page, so as to stop it before it takes too much.

use std::fmt::Display;

use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::basic::{Encoding, Type as PhysicalType};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::file::value_width;
use super::levels::{Sections, entry_lengths};
use crate::engine::memory::{Budget, InputLimit, Reservation, Share};
use crate::error::bail;

/// The bytes of a value's definition and repetition levels while it is decoded.
const LEVEL_BYTES: usize = 4;

/// Why a decoder was stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Overrun {
    /// The batch would be too large, and a batch of fewer rows may not be.
    Rows,
    /// One page of each column is too much, and fewer columns at a time may not be.
    Columns,
}

/// Tracks the memory of one decoder.
///
/// A footer gives only mean sizes. Pages show where values are far larger than that, and what a
/// dictionary or a list could expand to, before any of their values is decoded.
pub(super) struct PageMeter {
    budget: Budget,
    /// The rows in each batch.
    rows: usize,
    batch_cap: usize,
    pages_cap: usize,
    /// The bytes of the pages and dictionaries that the columns hold.
    loaded: usize,
    /// The most bytes that one batch of rows from the columns' current pages can decode to.
    expansion: usize,
    /// An upper bound on the bytes of the batch being decoded.
    batch: usize,
    batch_number: usize,
    memory: Reservation,
    /// The reservation does not fall below this estimate.
    expected: usize,
    pub overrun: Option<Overrun>,
    /// The error from reading a page, kept here because the decoder passes on only its text.
    pub failure: Option<DataFusionError>,
}

/// What a [`PageMeter`] knows of one column.
pub(super) struct MeteredColumn {
    descriptor: ColumnDescPtr,
    value_bytes: usize,
    is_text: bool,
    is_view: bool,
    dictionary_bytes: usize,
    /// The lengths of the dictionary's strings, and the longest. Unset if they decode to views.
    entries: Vec<u32>,
    longest_entry: usize,
    page_bytes: usize,
    /// This column's part of the meter's `expansion`.
    expansion: usize,
    /// The batch for which the column's current page was loaded.
    batch_number: usize,
}

impl MeteredColumn {
    pub(super) fn new(chunk: &ColumnChunkMetaData, is_view: bool) -> Self {
        Self {
            descriptor: chunk.column_descr_ptr(),
            value_bytes: value_width(chunk),
            is_text: chunk.column_type() == PhysicalType::BYTE_ARRAY,
            is_view,
            dictionary_bytes: 0,
            entries: vec![],
            longest_entry: 0,
            page_bytes: 0,
            expansion: 0,
            batch_number: 0,
        }
    }
}

impl PageMeter {
    /// `may_slice` says whether the columns could be read a few at a time instead.
    pub(super) fn new(budget: &Budget, rows: usize, expected: usize, may_slice: bool) -> Self {
        Self {
            budget: budget.clone(),
            rows,
            batch_cap: (4 * budget.batch_bytes()).max(2 << 20),
            pages_cap: if may_slice { Self::pages_cap(budget) } else { usize::MAX },
            loaded: 0,
            expansion: 0,
            batch: 0,
            batch_number: 0,
            memory: budget.hold("Weir Parquet reader", expected),
            expected,
            overrun: None,
            failure: None,
        }
    }

    /// The most that the pages of several columns may take at once.
    pub(super) fn pages_cap(budget: &Budget) -> usize {
        budget.share(Share::OneRowGroup).max(4 << 20)
    }

    pub(super) fn begin_batch(&mut self) {
        self.batch = self.expansion;
        self.batch_number += 1;
    }

    /// Accounts for a page that a column has loaded, perhaps only in order to skip rows of it.
    pub(super) fn record(
        &mut self,
        column: &mut MeteredColumn,
        page: &Page,
        is_skipping: bool,
        file: impl Display,
    ) -> Result<()> {
        let (bytes, values) = (page.buffer().len(), page.num_values() as usize);
        if page.is_dictionary_page() {
            if values > bytes.saturating_mul(8) {
                bail!(
                    Damaged,
                    "a dictionary in '{file}' has more values than its bytes could hold"
                );
            }
            if column.is_text && !column.is_view {
                column.entries = entry_lengths(page.buffer()).take(values).collect();
                column.longest_entry =
                    column.entries.iter().max().map_or(0, |&length| length as usize);
            }
            let bytes = bytes + if column.is_text { size_of::<u128>() * values } else { 0 };
            self.loaded =
                self.loaded + bytes - std::mem::replace(&mut column.dictionary_bytes, bytes);
        } else {
            let expansion = self.decoded_bytes(column, page);
            // The pages of a list are loaded even to skip all of them, which decodes nothing.
            let is_list = column.descriptor.max_rep_level() > 0;
            let is_passing = is_skipping && is_list;
            let used_whole = column.batch_number == self.batch_number && !is_passing;
            self.batch +=
                expansion + if used_whole && column.is_text { column.page_bytes } else { 0 };
            if is_passing || !is_list {
                self.batch = self.batch.saturating_sub(column.expansion.min(expansion));
            }
            self.expansion =
                self.expansion + expansion - std::mem::replace(&mut column.expansion, expansion);
            self.loaded = self.loaded + bytes - std::mem::replace(&mut column.page_bytes, bytes);
            column.batch_number = self.batch_number;
        }
        self.memory.resize(self.loaded.max(self.expected));

        if self.loaded > self.pages_cap {
            self.overrun = Some(Overrun::Columns);
        } else if self.batch > self.batch_cap && self.rows > 1 {
            self.overrun = Some(Overrun::Rows);
        } else {
            let bytes = self.loaded + self.batch;
            return self.budget.admit(InputLimit::Page, bytes, format_args!("a row of '{file}'"));
        }
        bail!(TooLarge, "the decoder of '{file}' was stopped")
    }

    /// The most bytes that one batch from a data page decodes to, beyond the footer's estimate.
    fn decoded_bytes(&self, column: &MeteredColumn, page: &Page) -> usize {
        let is_indices =
            matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
        let copied = if is_indices { column.longest_entry } else { 0 };
        let is_list = column.descriptor.max_rep_level() > 0;
        let mut values = page.num_values() as usize;
        let each = if is_list { column.value_bytes + LEVEL_BYTES } else { 0 };
        if !is_list {
            values = values.min(self.rows);
        }
        let at_most = values * (each + copied);
        let is_large = at_most > self.batch_cap / 16;
        let Some(sections) = is_large.then(|| Sections::of(page, &column.descriptor)).flatten()
        else {
            return at_most;
        };
        values = values.min(sections.longest_row().saturating_mul(self.rows));
        let copied = if copied > 0 { sections.heaviest_span(values, &column.entries) } else { 0 };
        // The longest string is not counted: even a one-row batch may hold it, and the dictionary
        // already takes as much.
        values * each + copied.saturating_sub(column.longest_entry)
    }
}
