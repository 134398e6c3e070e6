//! Choosing whether to read a row group in two passes: first the columns that rows are tested by,
//! and then the others, only where rows have passed.

use datafusion::arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

/// The share of a second pass's work that is assumed to remain, until some rows have been tested.
const ASSUMED_DENSITY: f64 = 0.25;
/// The weight of earlier batches in the density, each time that another is tested.
const DECAY: f64 = 0.95;

/// What a scan has learnt of how densely the rows that pass its tests lie.
#[derive(Default)]
pub(super) struct Deferral {
    /// Recent 64-row words that a second pass would decode or stop at, and all recent words.
    words: Mutex<(f64, f64)>,
}

impl Deferral {
    /// Notes which rows of a batch passed. `None` is all of them.
    pub(super) fn note(&self, passed: Option<&BooleanBuffer>, rows: usize) {
        let all = rows.div_ceil(64);
        let costly = passed.map_or(all, |passed| {
            // To stop and start again takes about as long as to decode a word.
            let count = |(count, was_wanted), word| {
                (count + usize::from(word != 0 || was_wanted), word != 0)
            };
            passed.bit_chunks().iter_padded().fold((0, false), count).0.min(all)
        });
        let mut words = self.words.lock();
        *words = (words.0 * DECAY + costly as f64, words.1 * DECAY + all as f64);
    }

    /// Whether two passes are quicker than one, given what each would cost if it read every row.
    pub(super) fn pays(&self, first: f64, second: f64, only: f64) -> bool {
        let (costly, all) = *self.words.lock();
        first + second * if all > 0.0 { costly / all } else { ASSUMED_DENSITY } < only
    }
}
