//! Parquet's RLE/bit-packing hybrid encoding, which the `parquet` crate keeps private.

use crate::storage::append_varint;

/// Values are packed eight at a time.
const GROUP: usize = 8;
/// A shorter run of one value is packed with its neighbours.
const MIN_RUN: usize = 2 * GROUP;
/// The most packed groups that a one-byte header can count. Other writers stop there too.
const MAX_GROUPS: usize = 63;

/// Appends `values` at a width of `bits`, which is from 1 to 16.
pub(super) fn append_hybrid(mut values: &[u16], bits: usize, output: &mut Vec<u8>) {
    let starts_run = |values: &[u16]| {
        values.first_chunk::<MIN_RUN>().is_some_and(|run| *run == [run[0]; MIN_RUN])
    };
    while let Some(&first) = values.first() {
        let mut count = 0;
        if starts_run(values) {
            count = values.iter().take_while(|&&value| value == first).count();
            append_varint(count << 1, output);
            output.extend(&first.to_le_bytes()[..bits.div_ceil(8)]);
        } else {
            while count < values.len().min(MAX_GROUPS * GROUP) && !starts_run(&values[count..]) {
                count = values.len().min(count + GROUP);
            }
            append_varint(count.div_ceil(GROUP) << 1 | 1, output);
            // Only the last group of all can be short, and zeros pad it.
            for group in values[..count].chunks(GROUP) {
                let packed = group.iter().rfold(0, |all, &value| all << bits | u128::from(value));
                output.extend(packed.to_le_bytes());
                output.truncate(output.len() - size_of::<u128>() + bits);
            }
        }
        values = &values[count..];
    }
}
