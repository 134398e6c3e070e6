//! The bytes that an array, and each row of a batch, takes.

use datafusion::arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch};
use datafusion::arrow::datatypes::DataType;

/// A batch whose widest row is within this many bytes counts as even, whatever its mean width.
const NARROW: usize = 256;

/// An item of a list takes this much while Parquet encodes or decodes it, however small it is.
const ITEM_BYTES: usize = 8;

/// The width of each row, so that a few huge ones cannot make a huge batch when they come together.
#[derive(Debug)]
pub(crate) enum Widths {
    /// No row is far wider than this mean.
    Even(usize),
    Uneven(Vec<u32>),
}

impl Widths {
    pub(crate) fn of(batch: &RecordBatch) -> Self {
        let mut tally = Tally::new(batch.num_rows());
        batch.columns().iter().for_each(|column| tally.add(column));
        let total = tally.each.iter().map(|&bytes| bytes as usize).sum::<usize>();
        let mean = tally.every + total.div_ceil(tally.rows.max(1));
        let widest = tally.every + tally.each.iter().max().map_or(0, |&bytes| bytes as usize);
        if widest <= NARROW.max(2 * mean) {
            return Self::Even(mean);
        }
        Self::Uneven((0..tally.rows).map(|row| saturate(tally.get(row))).collect())
    }

    pub(crate) fn get(&self, row: usize) -> usize {
        match self {
            Self::Even(mean) => *mean,
            Self::Uneven(each) => each[row] as usize,
        }
    }

    /// The width of the widest row. For even rows this is the mean, which is at least half of the
    /// true figure unless all rows are narrow.
    pub(crate) fn widest(&self) -> usize {
        match self {
            Self::Even(mean) => *mean,
            Self::Uneven(each) => each.iter().max().map_or(0, |&bytes| bytes as usize),
        }
    }
}

/// The bytes of an array's values.
pub(crate) fn array_bytes(array: &dyn Array) -> usize {
    let entries = |offsets: &[i32], values: &dyn Array| {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        size_of_val(offsets) + array_bytes(&values.slice(start, end - start))
    };
    match array.data_type() {
        DataType::Utf8View if array.as_string_view().data_buffers().is_empty() => 16 * array.len(),
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|c| array_bytes(c)).sum(),
        DataType::List(_) => {
            entries(array.as_list().value_offsets(), array.as_list::<i32>().values())
        }
        DataType::Map(..) => entries(array.as_map().value_offsets(), array.as_map().entries()),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (dictionary.keys(), dictionary.values());
            array_bytes(keys)
                + array_bytes(values) / values.len().max(1) * values.len().min(keys.len())
        }
        kind => match kind.primitive_width() {
            Some(width) => width * array.len(),
            None => array.to_data().get_slice_memory_size().unwrap_or(0),
        },
    }
}

/// Running row widths: `every` is the bytes common to all rows, and `each` is each row's extra.
struct Tally {
    rows: usize,
    every: usize,
    /// Empty until a column varies.
    each: Vec<u32>,
}

impl Tally {
    fn new(rows: usize) -> Self {
        Self { rows, every: 0, each: vec![] }
    }

    fn get(&self, row: usize) -> usize {
        self.every + self.each.get(row).map_or(0, |&bytes| bytes as usize)
    }

    fn add(&mut self, array: &dyn Array) {
        match array.data_type() {
            DataType::Utf8 => self.add_ranges(array.as_string::<i32>().offsets(), None),
            DataType::LargeUtf8 => self.add_ranges(array.as_string::<i64>().offsets(), None),
            DataType::Binary => self.add_ranges(array.as_binary::<i32>().offsets(), None),
            DataType::LargeBinary => self.add_ranges(array.as_binary::<i64>().offsets(), None),
            DataType::Utf8View => self.add_views(array.as_string_view().views()),
            DataType::BinaryView => self.add_views(array.as_binary_view().views()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                self.add_ranges(list.offsets(), Some(list.values()));
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                self.add_ranges(list.offsets(), Some(list.values()));
            }
            DataType::Map(..) => {
                self.add_ranges(array.as_map().offsets(), Some(array.as_map().entries()))
            }
            DataType::Struct(_) => {
                array.as_struct().columns().iter().for_each(|field| self.add(field))
            }
            _ => self.every += array_bytes(array).div_ceil(self.rows.max(1)),
        }
    }

    fn add_each(&mut self, fixed: usize, bytes: impl Iterator<Item = usize>) {
        self.every += fixed;
        self.each.resize(self.rows, 0);
        let sums = self.each.iter_mut().zip(bytes);
        sums.for_each(|(sum, bytes)| *sum = sum.saturating_add(saturate(bytes)));
    }

    fn add_views(&mut self, views: &[u128]) {
        const INLINE: usize = 12;
        let lengths = views.iter().map(|&view| view as u32 as usize);
        let buffer_bytes = lengths.map(|length| if length > INLINE { length } else { 0 });
        self.add_each(size_of::<u128>(), buffer_bytes);
    }

    /// Adds a column whose `offsets` index into `items`, or into bytes if `items` is `None`.
    fn add_ranges<O: OffsetSizeTrait>(&mut self, offsets: &[O], items: Option<&dyn Array>) {
        let (first, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        let mut inner = Self::new(end - first);
        match items {
            Some(items) => {
                inner.add(&items.slice(first, end - first));
                inner.every = inner.every.max(ITEM_BYTES);
            }
            None => inner.every = 1,
        }
        let bytes = offsets.windows(2).map(|ends| {
            let range = ends[0].as_usize() - first..ends[1].as_usize() - first;
            let varying = inner.each.get(range.clone()).unwrap_or_default();
            inner.every * range.len() + varying.iter().map(|&bytes| bytes as usize).sum::<usize>()
        });
        self.add_each(size_of::<O>(), bytes);
    }
}

fn saturate(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, ListBuilder, StringBuilder, StringViewArray};

    use super::super::batch;
    use super::*;

    #[test]
    fn a_wide_row_is_found_at_any_depth_and_gets_a_batch_of_its_own() {
        let text = |row: usize| "x".repeat(if row % 100 == 7 { 50_000 } else { 1 });
        let mut lists = ListBuilder::new(StringBuilder::new());
        (0..1000).for_each(|row| lists.append_value([Some(text(row)), None]));
        let columns: [ArrayRef; 2] = [
            Arc::new(lists.finish()),
            Arc::new(StringViewArray::from_iter_values((0..1000).map(text))),
        ];
        for column in columns {
            let rows = RecordBatch::try_from_iter([("c", column)]).unwrap().slice(100, 900);
            let widths = Widths::of(&rows);
            assert!(widths.get(6) < 30 && (50_000..50_030).contains(&widths.get(7)));
            let pieces: Vec<_> = batch::split(rows, 10_000).collect();
            assert_eq!(pieces.iter().map(RecordBatch::num_rows).sum::<usize>(), 900);
            assert!(pieces.iter().all(|piece| batch::value_bytes(piece) < 60_000));
        }
    }
}
