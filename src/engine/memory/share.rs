//! The part of the memory limit that each holder may take.
//!
//! *Working* shares are taken even from a full pool, so those that a statement holds at once must
//! fit together. *Elastic* shares are only caps: memory is granted while the pool is under four
//! fifths full, and the holder spills when refused. So they may add up to more than the limit.

/// A consumer of memory. `docs/memory.md` says what each does when it outgrows its share.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Share {
    // Working memory.
    /// The pages and batches of all the row groups that a scan is reading.
    Scan,
    /// The pages of one row group, if it is the only one being read.
    OneRowGroup,
    /// The bytes that one row group fetches at a time from an object store.
    ReadWindow,
    /// Prefetched files or batches.
    ReadAhead,
    /// The cached statistics that one replay reads, which are kept even if the cache is evicted.
    CachedStatistics,
    /// The row groups of a checkpoint that are being read.
    CheckpointScan,
    /// The footers of the files that are being added to a table.
    Footers,
    /// A writer's row groups, or all that a COPY holds.
    Writer,
    /// The rows of one row group that is being written.
    WriterRowGroup,
    /// The footer of a file that is being written.
    WriterFooter,
    /// Finished files that wait for their uploads to end.
    ClosingFiles,
    /// The parts of one multipart upload that are in flight.
    Upload,
    /// The files that are being patched: some columns are rewritten, and the rest copied.
    Patches,
    /// The row groups of the files that a COPY has open.
    CopyRowGroups,
    /// The buffer of one of a COPY's uploads.
    CopyUpload,
    /// The blocks that a shuffle is filling.
    ShuffleBlocks,
    /// The Bloom filter of a join that has spilled.
    JoinBloomFilter,
    /// The ranges that summarise one build key of a join, for its dynamic filter.
    JoinKeyRanges,
    /// The snapshots that a warehouse keeps of its tables.
    Snapshots,
    /// The first candidates for compaction, which show how the table is laid out.
    LayoutSample,
    /// The messages that are on their way between a coordinator and its workers.
    Messages,

    // Elastic memory.
    /// The hash tables of a join or an aggregate.
    HashTable,
    /// The set of one build key's values, for a join's index or its dynamic filter.
    JoinKeySet,
    /// The sorts of an ORDER BY, a window or a compaction.
    Sort,
    /// Rows or states that have been split by hash or by partition.
    Partitions,
    /// The keys of the files that a log replay or a conflict check has seen.
    FileKeys,
    /// A sort of rows that each describe a data file, such as `add` actions.
    FileSort,
    /// Vacuum's sort of paths.
    VacuumSort,
    /// A sort of short rows: positions, names or application ids.
    KeySort,
    /// An update's new values, if they arrive in file order.
    NewValues,
    /// The sort of new values that arrive in any order. The values of the files being rewritten
    /// take a second share of this size.
    SortedNewValues,
    /// The encoded pages of the files that are being patched.
    PatchPages,
    /// A statement's spooled source rows, its commit's actions, or the list of files it scanned.
    Spool,
    /// A list of files, or the rows of change data files.
    List,
    /// A list of paths that is seldom long.
    ShortList,
    /// The small, immutable objects of a remote table, such as its log's.
    CachedObjects,
    /// The Bloom filters of a table's data files. The hashes of their keys take a second share.
    ChunkCache,
}

impl Share {
    /// The share is the memory limit divided by this number.
    pub(super) fn parts(self) -> usize {
        use Share::*;
        match self {
            HashTable => 2,
            Sort | OneRowGroup => 3,
            Scan | Writer | Patches | Footers | FileKeys | VacuumSort | NewValues => 4,
            CachedStatistics | CheckpointScan | CopyRowGroups | Partitions | FileSort
            | SortedNewValues | PatchPages | ChunkCache => 8,
            ReadAhead | WriterRowGroup | WriterFooter | ShuffleBlocks | JoinBloomFilter
            | KeySort | Spool | Messages => 16,
            ReadWindow | ClosingFiles | Upload | Snapshots | JoinKeySet | List | CachedObjects => {
                32
            }
            CopyUpload | LayoutSample | ShortList => 64,
            JoinKeyRanges => 128,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Share::*;

    /// The last sixteenth of the pool is left for DataFusion's operators.
    #[test]
    fn the_working_shares_of_a_statement_fit_together() {
        let read = [Scan, ReadAhead, CheckpointScan];
        let write = [Writer, WriterFooter, ClosingFiles, Upload];
        let merge = [&read[..], &write, &[JoinBloomFilter, JoinKeyRanges]].concat();
        let patch = [&write[..], &[Patches, Scan, ReadAhead]].concat();
        let export = [&read[..], &[ShuffleBlocks, JoinBloomFilter, Writer]].concat();
        for shares in [merge, patch, export] {
            let total: f64 = shares.iter().map(|share| 1.0 / share.parts() as f64).sum();
            assert!(total <= 15.0 / 16.0, "{shares:?} take {total}");
        }
    }
}
