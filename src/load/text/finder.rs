//! A search for bytes that occur close together, where a `memchr` call for each would be too slow.

/// Finds any of three bytes. Scans 64 bytes at a time, and caches the matches as a bit mask.
pub(super) struct Finder<'a> {
    bytes: &'a [u8],
    needles: [u8; 3],
    /// Bit `n` of `found` is set if there is a needle at `start + n`.
    start: usize,
    found: u64,
}

impl<'a> Finder<'a> {
    pub(super) fn new(text: &'a str, needles: [u8; 3]) -> Self {
        Self { bytes: text.as_bytes(), needles, start: usize::MAX / 2, found: 0 }
    }

    /// The position of the first needle from `from` on, or else the length of the text.
    #[inline(always)]
    pub(super) fn find(&mut self, from: usize) -> usize {
        match from.wrapping_sub(self.start) {
            passed @ ..64 if self.found >> passed != 0 => {
                from + (self.found >> passed).trailing_zeros() as usize
            }
            _ => self.find_further(from),
        }
    }

    #[inline(never)]
    fn find_further(&mut self, mut from: usize) -> usize {
        while let Some(window) = self.bytes.get(from..).and_then(<[u8]>::first_chunk::<64>) {
            (self.start, self.found) = (from, bits_of(window, self.needles));
            match self.found {
                0 => from += 64,
                found => return from + found.trailing_zeros() as usize,
            }
        }
        let length = self.bytes.len();
        (from..length).find(|&at| self.needles.contains(&self.bytes[at])).unwrap_or(length)
    }
}

/// The bit mask of the needles in `window`. The comparisons compile to vector instructions, and
/// each multiplication packs eight results into a byte.
fn bits_of(window: &[u8; 64], [a, b, c]: [u8; 3]) -> u64 {
    let flags: [u8; 64] = std::array::from_fn(|at| {
        u8::from((window[at] == a) | (window[at] == b) | (window[at] == c))
    });
    let gather =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rfold(0, |bits, eight| bits << 8 | gather(eight))
}
