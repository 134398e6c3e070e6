//! Finding bytes that are only a few apart, where a call of `memchr` for each would cost too much.

/// Finds any of three bytes. It looks at 64 at a time, and remembers where they were.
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
    #[inline]
    pub(super) fn find(&mut self, mut from: usize) -> usize {
        loop {
            if let passed @ ..64 = from.wrapping_sub(self.start) {
                match self.found >> passed {
                    0 => from = self.start + 64,
                    rest => return from + rest.trailing_zeros() as usize,
                }
            }
            let Some(window) = self.bytes.get(from..).and_then(<[u8]>::first_chunk::<64>) else {
                return (from..self.bytes.len())
                    .find(|&at| self.needles.contains(&self.bytes[at]))
                    .unwrap_or(self.bytes.len());
            };
            (self.start, self.found) = (from, bits_of(window, self.needles));
        }
    }
}

/// The comparisons compile to vector instructions. A multiplication gathers eight of their results.
fn bits_of(window: &[u8; 64], [a, b, c]: [u8; 3]) -> u64 {
    let flags: [u8; 64] = std::array::from_fn(|at| {
        u8::from((window[at] == a) | (window[at] == b) | (window[at] == c))
    });
    let gather =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rfold(0, |bits, eight| bits << 8 | gather(eight))
}
