//! A Bloom filter that finds the probe rows that cannot match any build row.

use datafusion::arrow::buffer::BooleanBuffer;

use crate::engine::memory::{Budget, Reservation, Share};

const KEYS_PER_WORD: usize = 4;
/// A filter of this many words fits the processor's first cache, so a smaller one is no quicker.
const MIN_WORDS: usize = 1024;

/// A Bloom filter over key hashes, of fixed size, with each key's bits in one word.
#[derive(Debug)]
pub(crate) struct Bloom {
    words: Vec<u64>,
    memory: Reservation,
}

impl Bloom {
    /// A filter for an unknown number of keys.
    pub(crate) fn new(budget: &Budget) -> Self {
        let max_words = budget.share(Share::JoinBloomFilter) / size_of::<u64>();
        let words = vec![0; 1 << max_words.clamp(1, 1 << 26).ilog2()];
        Self { memory: budget.hold("Weir join filter", size_of_val(&words[..])), words }
    }

    /// A filter for so many keys, unless the pool refuses its memory.
    pub(crate) fn for_keys(keys: usize, budget: &Budget) -> Option<Self> {
        let words = (keys / KEYS_PER_WORD).next_power_of_two().max(MIN_WORDS);
        let memory = budget.reserve("Weir join filter", budget.share(Share::JoinKeySet));
        memory.try_grow(words * size_of::<u64>()).then(|| Self { words: vec![0; words], memory })
    }

    fn locate(&self, hash: u64) -> (usize, u64) {
        let bit = |shift: u32| 1 << ((hash >> shift) & 63);
        (hash as usize & (self.words.len() - 1), bit(28) | bit(34) | bit(40))
    }

    pub(crate) fn insert(&mut self, hashes: &[u64]) {
        for &hash in hashes {
            let (word, bits) = self.locate(hash);
            self.words[word] |= bits;
        }
    }

    /// Folds the filter in half while it has bits to spare, so that it stays in the CPU's cache.
    pub(crate) fn shrink_to(&mut self, keys: usize) {
        while self.words.len() / 2 > keys / KEYS_PER_WORD {
            let upper = self.words.split_off(self.words.len() / 2);
            self.words.iter_mut().zip(upper).for_each(|(word, upper)| *word |= upper);
        }
        self.words.shrink_to_fit();
        self.memory.resize(size_of_val(&self.words[..]));
    }

    /// Which of the hashes may have been inserted.
    pub(crate) fn contains(&self, hashes: &[u64]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(hashes.len(), |row| {
            let (word, bits) = self.locate(hashes[row]);
            self.words[word] & bits == bits
        })
    }
}
