//! Avro's encodings of numbers and lengths.

use std::io::{self, Read};

pub(super) fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

pub(super) fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads a zigzag varint.
pub(super) fn read_long(input: &mut impl Read) -> io::Result<i64> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let [byte] = read_array(input)?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    Err(invalid("a number is too long"))
}

pub(super) fn read_size(input: &mut impl Read) -> io::Result<usize> {
    read_long(input)?.try_into().map_err(|_| invalid("a size is negative"))
}

/// Reads the number of items in the next block of an array or a map, which is 0 at its end.
pub(super) fn read_length(input: &mut impl Read) -> io::Result<u64> {
    let count = read_long(input)?;
    // A negative count is followed by the size of the block.
    if count < 0 {
        read_size(input)?;
    }
    Ok(count.unsigned_abs())
}
