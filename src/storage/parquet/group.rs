//! Decoding a row group in batches of a bounded size.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, RowSelection, RowSelector,
};
use datafusion::parquet::basic::ConvertedType;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::file::{ParquetFile, decode, remote_bytes};
use super::meter::{Overrun, PageMeter};
use super::pages::{Chunks, window_bytes};
use super::projection::Projection;
use super::rebase::rebase;
use crate::engine::memory::{Budget, SpoolGroup, batch};
use crate::error::bail;
use crate::types::LegacyCalendar;

/// How many small batches are decoded before large ones are tried again.
const SMALL_BATCHES: usize = 256;

/// Decoded batches that are waiting to be returned, in memory or spilled.
type ReadyRows = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A decoder, and the meter of its pages.
type MeteredDecoder = (ParquetRecordBatchReader, Arc<Mutex<PageMeter>>);

/// Decodes the selected rows of one row group.
///
/// The batch size comes from the footer's mean row width. If the [`PageMeter`] stops the decoder, a
/// new decoder resumes at the same row, with smaller batches or with fewer columns at a time.
pub(crate) struct GroupReader {
    file: Arc<ParquetFile>,
    group: usize,
    projection: Arc<Projection>,
    budget: Budget,
    selection: Option<RowSelection>,
    /// The batch size for rows of the mean width, and the current one, which an overrun lowers.
    usual_rows: usize,
    rows: usize,
    /// How many of the selected rows have been decoded, and how many are selected.
    done: usize,
    wanted: usize,
    /// The batches decoded since the last overrun, and how many restore the usual batch size.
    streak: usize,
    streak_needed: usize,
    decoder: Option<MeteredDecoder>,
    ready: ReadyRows,
    /// Whether the columns can be read a few at a time, if a page of each is too much.
    may_slice: bool,
}

impl GroupReader {
    /// Prepares to read at most `max_rows` to a batch.
    pub(crate) fn new(
        file: &Arc<ParquetFile>,
        group: usize,
        projection: &Arc<Projection>,
        selection: Option<RowSelection>,
        max_rows: usize,
        budget: &Budget,
    ) -> Self {
        let wanted = selection.as_ref().map_or(file.group_rows(group), RowSelection::row_count);
        let rows =
            batch::rows_within(budget.batch_bytes(), file.row_bytes(group, projection.leaves()));
        let rows = rows.min(max_rows).min(wanted).max(1);
        Self {
            may_slice: projection.columns(file.schema()).nth(1).is_some(),
            file: Arc::clone(file),
            group,
            projection: Arc::clone(projection),
            budget: budget.clone(),
            selection,
            usual_rows: rows,
            rows,
            done: 0,
            wanted,
            streak: 0,
            streak_needed: SMALL_BATCHES,
            decoder: None,
            ready: Box::new(std::iter::empty()),
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.ready.next() {
                return batch.map(Some);
            }
            if self.done >= self.wanted {
                self.decoder = None;
                return Ok(None);
            }
            match self.decode_batch().await? {
                Ok(Some(batch)) => self.accept(batch)?,
                Ok(None) => {
                    bail!(Damaged, "'{}' has fewer rows than its footer says", self.file.object())
                }
                Err(Overrun::Rows) => (self.rows, self.streak) = (self.rows.div_ceil(8), 0),
                Err(Overrun::Columns) => {
                    self.ready = Box::pin(read_slices(self.slices()?, self.budget.clone())).await?;
                    self.done = self.wanted;
                }
            }
        }
    }

    async fn decode_batch(&mut self) -> Result<Result<Option<RecordBatch>, Overrun>> {
        let (mut decoder, meter) = match self.decoder.take() {
            Some(running) => running,
            None => {
                let ranges = self.heads();
                let heads = self.file.source.read_ranges(&ranges).await?;
                self.start(heads)?
            }
        };
        meter.lock().begin_batch();
        let file = Arc::clone(&self.file);
        let step = move || Ok((decode(file.object(), || decoder.next().transpose()), decoder));
        let (batch, decoder) = self.file.source.run(step).await?;
        if let Some(overrun) = meter.lock().overrun {
            return Ok(Err(overrun));
        }
        if let Some(failure) = meter.lock().failure.take() {
            return decode(self.file.object(), || Err(failure));
        }
        self.decoder = Some((decoder, meter));
        batch.map(Ok)
    }

    /// The byte ranges to prefetch from a remote file: the start of each column chunk. The decoder
    /// would otherwise request them one after another.
    fn heads(&self) -> Vec<Range<u64>> {
        let Self { file, group, projection, budget, .. } = self;
        if !file.source.is_remote() || self.done > 0 {
            return vec![];
        }
        let head = |&leaf: &usize| {
            let chunk = file.chunk(*group, leaf);
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let length = chunk.compressed_size().clamp(1, window_bytes(projection, budget) as i64);
            start.max(0) as u64..start.saturating_add(length).max(1) as u64
        };
        let ranges = Vec::from_iter(projection.leaves().iter().map(head));
        let bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        if bytes <= remote_bytes(budget) as u64 { ranges } else { vec![] }
    }

    fn start(&self, heads: Vec<Bytes>) -> Result<MeteredDecoder> {
        let Self { file, group, projection, budget, .. } = self;
        let expected =
            file.reader_bytes(*group, projection, budget).min(PageMeter::pages_cap(budget));
        let meter =
            Arc::new(Mutex::new(PageMeter::new(budget, self.rows, expected, self.may_slice)));
        let chunks = Chunks { file, group: *group, projection, meter: &meter, budget, heads };
        let levels = &projection.levels;
        let decoder = decode(file.object(), || {
            let selection = self.remaining();
            ParquetRecordBatchReader::try_new_with_row_groups(levels, &chunks, self.rows, selection)
        })?;
        Ok((decoder, meter))
    }

    /// The selected rows that have not been decoded.
    fn remaining(&self) -> Option<RowSelection> {
        if self.done == 0 {
            return self.selection.clone();
        }
        let rest =
            vec![RowSelector::skip(self.done), RowSelector::select(self.wanted - self.done)].into();
        Some(match &self.selection {
            Some(selection) => selection.and_then(&rest),
            None => rest,
        })
    }

    fn accept(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(calendar) = LegacyCalendar::of(self.file.metadata()) {
            batch = rebase(batch, &calendar, &self.file, self.projection.leaves())?;
        }
        self.done += batch.num_rows();
        self.streak += 1;
        if self.rows < self.usual_rows && self.streak >= self.streak_needed {
            self.rows = self.usual_rows;
            self.streak_needed *= 2;
            self.decoder = None;
        }
        // Views of a dictionary may expand to far more than their buffers, so the batch is split.
        // Views of a huge page keep far more alive than their values, so the pieces are compacted.
        let target = self.budget.batch_bytes();
        let pieces =
            batch::split(batch, target).map(move |piece| match piece.get_array_memory_size() {
                held if held > (16 * target).max(16 << 20) => batch::compact(piece),
                _ => Ok(piece),
            });
        self.ready = Box::new(pieces);
        Ok(())
    }

    /// Readers of the remaining rows, each for as many of the columns as fit at once.
    fn slices(&self) -> Result<Vec<Self>> {
        let Self { file, group, projection, usual_rows, budget, .. } = self;
        let (schema, cap) = (file.schema(), PageMeter::pages_cap(budget) / 2);
        let (mut slices, mut room): (Vec<Vec<usize>>, usize) = (vec![], 0);
        for leaves in projection.columns(schema) {
            let bytes = file.page_bytes(*group, leaves);
            match slices.last_mut().filter(|_| bytes <= room) {
                Some(slice) => slice.extend(leaves),
                None => {
                    slices.push(leaves.to_vec());
                    room = cap;
                }
            }
            room = room.saturating_sub(bytes);
        }
        let reader = |leaves| {
            let slice = projection.narrow(schema, leaves)?;
            let reader = Self::new(file, *group, &slice, self.remaining(), *usual_rows, budget);
            Ok(Self { may_slice: false, ..reader })
        };
        slices.into_iter().map(reader).collect()
    }
}

/// Reads a row group that has too many columns to hold a page of each. Each slice of the columns is
/// decoded to disk in turn, and then their small batches are put side by side.
async fn read_slices(slices: Vec<GroupReader>, budget: Budget) -> Result<ReadyRows> {
    let group = SpoolGroup::new(&budget, "Weir column slices", 0);
    let mut spools = vec![];
    for mut slice in slices {
        let mut spool = group.spool();
        while let Some(batch) = slice.next().await? {
            spool.push(batch)?;
        }
        spools.push(spool.into_batches());
    }
    Ok(Box::new(batch::side_by_side(spools)))
}

impl ParquetFile {
    /// Streams the top-level columns whose names `is_wanted`, out of some row groups. `fields` are
    /// the types to read all the file's columns as.
    pub(crate) fn read_columns(
        self: Arc<Self>,
        fields: &Fields,
        is_wanted: &dyn Fn(&str) -> bool,
        groups: Vec<usize>,
        budget: &Budget,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let leaves = (0..self.schema().num_columns())
            .filter(|&leaf| is_wanted(self.schema().get_column_root(leaf).name()));
        let projection = Projection::try_new(self.schema(), fields, leaves.collect())?;
        // The `parquet` crate would keep either the months of an interval, or its days and time.
        let mut columns = projection.leaves().iter().map(|&leaf| self.schema().column(leaf));
        if let Some(column) = columns.find(|own| own.converted_type() == ConvertedType::INTERVAL) {
            bail!(
                Unsupported,
                "'{}', column '{}': it has Parquet's type INTERVAL, which cannot be read whole; save \
                 it as text or as a number of seconds, or leave it out",
                self.object(),
                column.path().string()
            );
        }
        let budget = budget.clone();
        let read = move |group| {
            let reader =
                GroupReader::new(&self, group, &projection, None, batch::MAX_ROWS, &budget);
            stream::try_unfold(reader, async |mut reader| {
                Ok(reader.next().await?.map(|rows| (rows, reader)))
            })
        };
        Ok(stream::iter(groups).flat_map(read).boxed())
    }
}
