//! Finding the row groups, and then the rows, that may have the keys that a scan looks for.
//!
//! A Bloom filter rules out a row group only if that lacks every key, so an upsert of a few hundred
//! random keys must search them all. When a session searches a chunk of strings for a second time,
//! it caches a hash of each row's value. From then on it decodes only the pages in which one matches.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::lookup::Lookup;
use crate::engine::memory::{Budget, batch};
use crate::pause::pause;
use crate::storage::{ChunkId, GroupReader, ParquetFile, Projection, Store, bloom_filter_bytes};
use crate::table::FileAction;

/// How many Bloom filters of a remote file are requested at once.
const FILTERS_AT_ONCE: usize = 8;

/// A search for some keys in one leaf column of one file.
pub(super) struct KeySearch {
    store: Arc<Store>,
    /// The leaf's chunk in the first row group.
    first_chunk: ChunkId,
    lookup: Lookup,
}

/// A row group that may have wanted rows.
pub(super) struct CandidateGroup {
    pub group: usize,
    /// A search in a chunk of this row group that the session has searched before.
    pub repeated_search: Option<Arc<KeySearch>>,
}

impl KeySearch {
    pub(super) fn new(store: &Arc<Store>, file: &FileAction, leaf: usize, lookup: Lookup) -> Self {
        let (path, size, modified) = (Arc::from(&*file.path), file.bytes(), file.modification_time);
        let first_chunk = ChunkId { path, size, modified, group: 0, leaf };
        Self { store: Arc::clone(store), first_chunk, lookup }
    }

    fn chunk(&self, group: usize) -> ChunkId {
        ChunkId { group, ..self.first_chunk.clone() }
    }

    /// Those of the row groups whose Bloom filters do not rule out every key.
    pub(super) async fn narrow(
        self: Arc<Self>,
        file: &ParquetFile,
        candidates: Vec<CandidateGroup>,
        budget: &Budget,
    ) -> Result<Vec<CandidateGroup>> {
        let tests = candidates.into_iter().map(|own| self.test(file, own, budget).boxed());
        let tests = stream::iter(Vec::from_iter(tests)).buffered(FILTERS_AT_ONCE);
        Ok(tests.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn test(
        self: &Arc<Self>,
        file: &ParquetFile,
        mut candidate: CandidateGroup,
        budget: &Budget,
    ) -> Result<Option<CandidateGroup>> {
        let (cache, chunk) = (&self.store.bloom_filters, self.chunk(candidate.group));
        let mut filter = cache.get(&chunk);
        if filter.is_some() {
            candidate.repeated_search.get_or_insert_with(|| Arc::clone(self));
        } else if self.lookup.len() < file.group_rows(chunk.group) {
            filter = file.bloom_filter(chunk.group, chunk.leaf, budget).await?;
            if let Some(filter) = &filter
                && let Some(vacancy) = cache.vacancy(chunk, bloom_filter_bytes(filter), budget)
            {
                vacancy.fill(Arc::clone(filter));
            }
        }
        Ok(filter.is_none_or(|filter| self.lookup.may_be_in(&filter)).then_some(candidate))
    }

    /// The rows of a row group that may have a key, if that is a top-level string whose hashes can
    /// be cached. `fields` are the types to read the file's columns as.
    pub(super) async fn rows(
        &self,
        file: &Arc<ParquetFile>,
        fields: &Fields,
        group: usize,
        budget: &Budget,
    ) -> Result<Option<BooleanBuffer>> {
        // Integers are as quick to decode as their hashes are to test.
        let Some(keys) = self.lookup.byte_arrays() else { return Ok(None) };
        let (cache, chunk) = (&self.store.key_hashes, self.chunk(group));
        if !file.schema().get_column_root(chunk.leaf).is_primitive() {
            return Ok(None);
        }
        let hashes = match cache.get(&chunk) {
            Some(hashes) => hashes,
            None => {
                let bytes = size_of::<u32>().saturating_mul(file.group_rows(group));
                let column = Projection::try_new(file.schema(), fields, vec![chunk.leaf])?;
                let Some(vacancy) = cache.vacancy(chunk, bytes, budget) else { return Ok(None) };
                let reader = GroupReader::new(file, group, &column, None, batch::MAX_ROWS, budget);
                let hashes = Arc::new(read_hashes(reader, file.group_rows(group)).await?);
                vacancy.fill(Arc::clone(&hashes));
                hashes
            }
        };
        let wanted = HashFilter::new(short_hashes(keys)?);
        let rows = BooleanBuffer::collect_bool(hashes.len(), |row| wanted.contains(hashes[row]));
        Ok(Some(rows).filter(|rows| rows.len() == file.group_rows(group)))
    }
}

async fn read_hashes(mut column: GroupReader, rows: usize) -> Result<Vec<u32>> {
    let mut hashes = Vec::with_capacity(rows);
    while let Some(batch) = column.next().await? {
        hashes.extend(short_hashes(batch.column(0))?);
        pause().await;
    }
    Ok(hashes)
}

fn short_hashes(values: &ArrayRef) -> Result<impl Iterator<Item = u32> + use<>> {
    let hashes = batch::hashes(&[cast(values, &DataType::BinaryView)?], values.len(), 0)?;
    Ok(hashes.into_iter().map(|hash| hash as u32))
}

/// A set of hashes that most others are quickly seen not to be in.
struct HashFilter {
    /// A bit for each value of a hash's low bits.
    endings: BooleanBuffer,
    hashes: HashSet<u32>,
}

impl HashFilter {
    /// The share of other hashes that need the slower test is at most one in this many.
    const BITS_PER_HASH: usize = 64;

    fn new(hashes: impl Iterator<Item = u32>) -> Self {
        let hashes = HashSet::from_iter(hashes);
        let bits = (Self::BITS_PER_HASH * hashes.len()).next_power_of_two();
        let mut endings = BooleanBufferBuilder::new(bits);
        endings.resize(bits);
        hashes.iter().for_each(|&hash| endings.set_bit(hash as usize & (bits - 1), true));
        Self { endings: endings.finish(), hashes }
    }

    fn contains(&self, hash: u32) -> bool {
        self.endings.value(hash as usize & (self.endings.len() - 1)) && self.hashes.contains(&hash)
    }
}
