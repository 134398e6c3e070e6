//! A Bloom filter that finds the probe rows that cannot match a spilled build side.

use datafusion::arrow::buffer::BooleanBuffer;

use crate::engine::memory::{Budget, Reservation, Share};

/// A Bloom filter over key hashes, of fixed size, with each key's bits in one word.
pub(crate) struct Bloom {
    words: Vec<u64>,
    memory: Reservation,
}

impl Bloom {
    pub(crate) fn new(budget: &Budget) -> Self {
        let max_words = budget.share(Share::JoinBloomFilter) / size_of::<u64>();
        let words = vec![0; 1 << max_words.clamp(1, 1 << 26).ilog2()];
        Self { memory: budget.hold("Weir join filter", size_of_val(&words[..])), words }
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
        const KEYS_PER_WORD: usize = 4;
        while self.words.len() / 2 > keys / KEYS_PER_WORD {
            let upper = self.words.split_off(self.words.len() / 2);
            self.words.iter_mut().zip(upper).for_each(|(word, upper)| *word |= upper);
        }
        self.words.shrink_to_fit();
        self.memory.resize(size_of_val(&self.words[..]));
    }

    /// Keeps the hashes that may have been inserted, and returns a mask of the rows kept.
    pub(crate) fn retain(&self, hashes: &mut Vec<u64>) -> BooleanBuffer {
        // Loading all of the words first lets their cache misses overlap.
        let words = Vec::from_iter(hashes.iter().map(|&hash| self.words[self.locate(hash).0]));
        let possible = BooleanBuffer::collect_bool(hashes.len(), |row| {
            let (_, bits) = self.locate(hashes[row]);
            words[row] & bits == bits
        });
        *hashes = possible.set_indices().map(|row| hashes[row]).collect();
        possible
    }
}
