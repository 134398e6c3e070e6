//! Reading a page's levels and dictionary indices, to bound its size before it is decoded.

use std::ops::Range;

use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use datafusion::parquet::schema::types::ColumnDescriptor;

/// Takes an unsigned LEB128 number from the front of `bytes`.
pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// Appends an unsigned LEB128 number.
#[inline]
pub(crate) fn append_varint(mut number: usize, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

/// The length of each string in a dictionary page.
pub(super) fn entry_lengths(mut page: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let (length, rest) = page.split_first_chunk()?;
        let length = (u32::from_le_bytes(*length) as usize).min(rest.len());
        page = &rest[length..];
        Some(length as u32)
    })
}

/// A data page, split into its repetition levels and its encoded values.
pub(super) struct Sections<'a> {
    repetition: Runs<'a>,
    values: &'a [u8],
    count: usize,
}

impl<'a> Sections<'a> {
    /// Splits a data page. `None` if its levels are damaged or use the deprecated `BIT_PACKED`.
    pub(super) fn of(page: &'a Page, column: &ColumnDescriptor) -> Option<Self> {
        let mut values = &page.buffer()[..];
        let mut levels = |max_level: i16, encoding: Encoding| match (max_level, encoding) {
            (0, _) => Some(&[][..]),
            (_, Encoding::RLE) => {
                let length = u32::from_le_bytes(values.split_off(..4)?.try_into().ok()?);
                values.split_off(..length as usize)
            }
            _ => None,
        };
        let repetition = match *page {
            Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
                let repetition = levels(column.max_rep_level(), rep_level_encoding)?;
                levels(column.max_def_level(), def_level_encoding).and(Some(repetition))?
            }
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                let repetition = values.split_off(..rep_levels_byte_len as usize)?;
                values.split_off(..def_levels_byte_len as usize).and(Some(repetition))?
            }
            Page::DictionaryPage { .. } => return None,
        };
        let bits = (i16::BITS - column.max_rep_level().leading_zeros()) as usize;
        let repetition = Runs::new(repetition, bits);
        Some(Self { repetition, values, count: page.num_values() as usize })
    }

    /// The most values that one row has. A repetition level of zero starts a row.
    pub(super) fn longest_row(&self) -> usize {
        let (mut row, mut longest) = (1usize, 1);
        for (level, count) in self.repetition.clone() {
            row = if level == 0 { 1 } else { row.saturating_add(count) };
            longest = longest.max(row);
        }
        longest
    }

    /// The most bytes that any `span` consecutive dictionary indices expand to, given the `lengths`
    /// of the dictionary's entries.
    pub(super) fn heaviest_span(&self, span: usize, lengths: &[u32]) -> usize {
        let Some((&bits, indices)) = self.values.split_first() else { return 0 };
        let weights = Runs::new(indices, usize::from(bits.min(32))).flat_map(|(index, count)| {
            std::iter::repeat_n(lengths.get(index).map_or(0, |&length| length as usize), count)
        });
        let leaving = std::iter::repeat_n(0, span).chain(weights.clone());
        let sums = weights.zip(leaving).take(self.count).scan(0, |sum, (entering, leaving)| {
            *sum = *sum + entering - leaving;
            Some(*sum)
        });
        sums.max().unwrap_or(0)
    }
}

/// Reads Parquet's hybrid of run lengths and bit packing, as values and how often each repeats.
#[derive(Clone)]
struct Runs<'a> {
    bytes: &'a [u8],
    bits: usize,
    /// The current bit-packed run, and the indices of its unread values.
    packed: &'a [u8],
    unread: Range<usize>,
}

impl<'a> Runs<'a> {
    fn new(bytes: &'a [u8], bits: usize) -> Self {
        Self { bytes, bits, packed: &[], unread: 0..0 }
    }
}

impl Iterator for Runs<'_> {
    type Item = (usize, usize);

    fn next(&mut self) -> Option<Self::Item> {
        let little_endian = |bytes: &[u8]| {
            bytes.iter().take(5).rev().fold(0, |all, &byte| all << 8 | u64::from(byte))
        };
        loop {
            if let Some(bit) = self.unread.next().map(|index| index * self.bits) {
                let value = little_endian(&self.packed[bit / 8..]) >> (bit % 8);
                return Some(((value & ((1 << self.bits) - 1)) as usize, 1));
            }
            let header = usize::try_from(varint(&mut self.bytes)?).ok()?;
            match (header & 1, header >> 1) {
                (0, count) => {
                    let value = self.bytes.split_off(..self.bits.div_ceil(8))?;
                    return Some((little_endian(value) as usize, count));
                }
                (_, groups) if self.bits == 0 => return Some((0, groups.saturating_mul(8))),
                (_, groups) => {
                    let length = groups.saturating_mul(self.bits).min(self.bytes.len());
                    self.packed = self.bytes.split_off(..length)?;
                    self.unread = 0..8 * self.packed.len() / self.bits;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packed 0 1 1 0 0 1 1 1, then 300 ones, then 2 zeros.
    const ONE_BIT: &[u8] = &[3, 0b1110_0110, 0xd8, 0x04, 1, 4, 0];
    /// Packed 0 2 1 3 0 0 2 0.
    const TWO_BITS: &[u8] = &[3, 0b1101_1000, 0b0010_0000];

    #[test]
    fn a_row_runs_across_both_encodings() {
        let longest = |levels, bits| {
            Sections { repetition: Runs::new(levels, bits), values: &[], count: 0 }.longest_row()
        };
        assert_eq!([longest(ONE_BIT, 1), longest(TWO_BITS, 2), longest(&[0x80], 1)], [304, 4, 1]);
    }

    #[test]
    fn a_span_weighs_what_its_indices_stand_for() {
        let page = Sections {
            repetition: Runs::new(&[], 0),
            values: &[&[2], TWO_BITS].concat(),
            count: 8,
        };
        let heaviest = [1, 2, 3, 99].map(|span| page.heaviest_span(span, &[1, 10, 100, 1000]));
        assert_eq!(heaviest, [1000, 1010, 1110, 1214]);
    }
}
