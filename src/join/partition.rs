//! Splitting the sides of a join on disk, by the hash of their keys.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use parking_lot::Mutex;

use crate::memory::{Budget, Reservation, SpillFile, Spool, batch};

const BITS_PER_LEVEL: usize = 5;
const FAN_OUT: usize = 1 << BITS_PER_LEVEL;
/// How many times rows may be split, each time by the next bits from the top of the hash.
pub(crate) const MAX_LEVELS: usize = 4;

/// The parts of one side, which any number of tasks may add to.
///
/// It holds rows until there are enough to give each part a block of a useful size.
pub(crate) struct Partitions {
    level: usize,
    block_bytes: usize,
    buffer: Mutex<Buffer>,
    parts: Mutex<Vec<Spool>>,
    budget: Budget,
}

struct Buffer {
    batches: Vec<RecordBatch>,
    /// For each part, its `(batch, row)` positions.
    rows: Vec<Vec<(usize, usize)>>,
    memory: Reservation,
}

impl Buffer {
    fn new(budget: &Budget) -> Self {
        let memory = budget.hold("Weir join partitioning", 0);
        Self { batches: vec![], rows: vec![vec![]; FAN_OUT], memory }
    }
}

impl Partitions {
    pub(crate) fn new(budget: &Budget, level: usize) -> Self {
        let file = SpillFile::new(budget);
        Self {
            level,
            block_bytes: budget.block_bytes(),
            buffer: Mutex::new(Buffer::new(budget)),
            parts: Mutex::new((0..FAN_OUT).map(|_| Spool::on_disk(budget, &file)).collect()),
            budget: budget.clone(),
        }
    }

    pub(crate) fn push(&self, batch: RecordBatch, hashes: &[u64]) -> Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        let batch = batch::compact(batch)?;
        let bytes = batch::held_bytes(&batch) + size_of::<(usize, usize)>() * hashes.len();
        let shift = 64 - BITS_PER_LEVEL * (self.level + 1);
        let mut buffer = self.buffer.lock();
        let at = buffer.batches.len();
        for (row, hash) in hashes.iter().enumerate() {
            buffer.rows[(hash >> shift) as usize % FAN_OUT].push((at, row));
        }
        buffer.batches.push(batch);
        buffer.memory.grow(bytes);
        let is_full = buffer.memory.size() >= FAN_OUT * self.block_bytes / 2;
        drop(buffer);
        if is_full { self.flush() } else { Ok(()) }
    }

    /// Writes out the rows that are held.
    pub(crate) fn flush(&self) -> Result<()> {
        let buffer = std::mem::replace(&mut *self.buffer.lock(), Buffer::new(&self.budget));
        let rows: usize = buffer.rows.iter().map(Vec::len).sum();
        let step = batch::rows_within(self.block_bytes, buffer.memory.size() / rows.max(1));
        for (part, rows) in buffer.rows.iter().enumerate() {
            for rows in rows.chunks(step) {
                let block = batch::gather(&buffer.batches, rows)?;
                self.parts.lock()[part].push(block)?;
            }
        }
        Ok(())
    }

    /// Takes the finished parts.
    pub(crate) fn take(&self) -> Result<Vec<Spool>> {
        self.flush()?;
        Ok(std::mem::take(&mut self.parts.lock()))
    }
}

/// A Bloom filter over key hashes, of fixed size, with each key's bits in one word.
pub(crate) struct Bloom {
    words: Vec<u64>,
    memory: Reservation,
}

impl Bloom {
    pub(crate) fn new(budget: &Budget) -> Self {
        let words = vec![0; 1 << (budget.share(16) / size_of::<u64>()).clamp(1, 1 << 26).ilog2()];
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

    /// Keeps the hashes that may have been inserted, and says which they were.
    pub(crate) fn retain(&self, hashes: &mut Vec<u64>) -> BooleanBuffer {
        let possible = BooleanBuffer::collect_bool(hashes.len(), |row| {
            let (word, bits) = self.locate(hashes[row]);
            self.words[word] & bits == bits
        });
        *hashes = possible.set_indices().map(|row| hashes[row]).collect();
        possible
    }
}
