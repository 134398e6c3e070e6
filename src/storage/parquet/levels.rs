//! What a page's own bytes say about the size of its values, before they are decoded.

use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;

/// Takes an unsigned LEB128 number from the front of `bytes`.
pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// The length of the longest string in a dictionary page.
pub(super) fn longest_entry(mut page: &[u8]) -> usize {
    let mut longest = 0;
    while let Some((length, rest)) = page.split_first_chunk() {
        let length = (u32::from_le_bytes(*length) as usize).min(rest.len());
        (longest, page) = (longest.max(length), &rest[length..]);
    }
    longest
}

/// The most values that one row has in a data page of a repeated column, if its levels are legible.
pub(super) fn longest_row(page: &Page, max_level: i16) -> Option<usize> {
    let levels = match page {
        Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => {
            let (length, rest) = buf.split_first_chunk()?;
            rest.get(..u32::from_le_bytes(*length) as usize)?
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, .. } => {
            buf.get(..*rep_levels_byte_len as usize)?
        }
        _ => return None,
    };
    Some(longest_nonzero_run(levels, max_level.checked_ilog2()? as usize + 1)?.saturating_add(1))
}

/// Reads Parquet's hybrid of run lengths and bit packing. A level of zero starts a row.
fn longest_nonzero_run(mut levels: &[u8], bits: usize) -> Option<usize> {
    let (mut run, mut longest) = (0usize, 0);
    let mut see = |is_nonzero: bool, count: usize| {
        run = if is_nonzero { run.saturating_add(count) } else { 0 };
        longest = longest.max(run);
    };
    while !levels.is_empty() {
        let header = usize::try_from(varint(&mut levels)?).ok()?;
        if header & 1 == 0 {
            see(levels.split_off(..bits.div_ceil(8))?.iter().any(|&byte| byte != 0), header >> 1);
            continue;
        }
        let packed = levels.split_off(..(header >> 1).checked_mul(bits)?.min(levels.len()))?;
        for eight in packed.chunks(bits) {
            let eight = eight.iter().rev().fold(0u128, |all, &byte| all << 8 | u128::from(byte));
            (0..8).for_each(|at| see((eight >> (at * bits)) & ((1 << bits) - 1) != 0, 1));
        }
    }
    Some(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_runs_across_both_encodings() {
        // Packed 0 1 1 0 0 1 1 1, then 300 ones, then 2 zeros.
        assert_eq!(longest_nonzero_run(&[3, 0b1110_0110, 0xd8, 0x04, 1, 4, 0], 1), Some(303));
        // Packed 0 2 1 3 0 0 2 0.
        assert_eq!(longest_nonzero_run(&[3, 0b1101_1000, 0b0010_0000], 2), Some(3));
        assert_eq!(longest_nonzero_run(&[0x80], 1), None);
    }
}
