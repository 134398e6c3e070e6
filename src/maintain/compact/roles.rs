//! Deciding whether and how a candidate is rewritten, given the others in its partition.
//!
//! Compaction leaves a partition with at most one small file and no unsorted file. These rules
//! select nothing from such a partition, so a second run does nothing.

use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::policy::Policy;

/// The fewest earlier sorts that are worth merging into a new one.
const MIN_MERGED: usize = 3;
const MAX_SORTS: usize = 256;
const TINY_BYTES: u64 = 64 << 10;
/// How many of a partition's small files tiered compaction may skip as too large.
const MAX_TIERS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FileRole {
    /// The file is rewritten by itself, which keeps its bounds and its order.
    Alone,
    /// The file is compacted with its neighbours, through a sort if the policy has an order.
    Joined,
    Left,
}

/// The candidates of one partition.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub files: usize,
    small_files: u64,
    /// The sizes of the largest small files, descending. `close` keeps only those to skip.
    heavy: Vec<u64>,
    has_unsorted: bool,
    /// The live bytes of the small and unsorted files, which a sort would take in any case.
    new_bytes: u64,
    /// The live bytes of the remaining files, by the id of the earlier sort that wrote them.
    sorts: BTreeMap<u64, u64>,
}

impl Group {
    pub(crate) fn add(&mut self, file: &Candidate, policy: &Policy) {
        self.files += 1;
        self.small_files += u64::from(is_small(file, policy));
        if policy.joins_in_tiers && is_small(file, policy) && file.live_bytes >= TINY_BYTES {
            let at = self.heavy.partition_point(|&size| size > file.live_bytes);
            self.heavy.insert(at, file.live_bytes);
            self.heavy.truncate(MAX_TIERS);
        }
        self.has_unsorted |= is_unsorted(file, policy);
        if file.is_small() || is_unsorted(file, policy) {
            self.new_bytes = self.new_bytes.saturating_add(file.live_bytes);
        } else if file.sort != 0
            && !file.is_foreign
            && (self.sorts.len() < MAX_SORTS || self.sorts.contains_key(&file.sort))
        {
            let bytes = self.sorts.entry(file.sort).or_default();
            *bytes = bytes.saturating_add(file.live_bytes);
        }
    }

    /// Decides which small files are skipped, and which earlier sorts are merged into the new one.
    ///
    /// Each sort spans the whole range of keys, so a query reads files from every sort. Merging the
    /// smallest sorts, while none is larger than the rest together, keeps their number logarithmic.
    pub(super) fn close(&mut self, max_sort_bytes: u64) {
        let mut rest = self.new_bytes;
        let outweighs = |&&size: &&u64| {
            rest = rest.saturating_sub(size);
            size > rest
        };
        self.heavy.truncate(self.heavy.iter().take_while(outweighs).count());

        let mut sorts: Vec<_> = std::mem::take(&mut self.sorts).into_iter().collect();
        sorts.sort_by_key(|&(sort, bytes)| (bytes, sort));
        let (mut total, mut merged) = (self.new_bytes, 0);
        for (count, &(_, bytes)) in (1..).zip(&sorts) {
            if count >= MIN_MERGED
                && bytes <= total
                && total.saturating_add(bytes) <= max_sort_bytes
            {
                merged = count;
            }
            total = total.saturating_add(bytes);
        }
        self.sorts.extend(sorts.into_iter().take(if self.has_unsorted { merged } else { 0 }));
    }

    pub(super) fn role(&self, file: &Candidate, policy: &Policy) -> FileRole {
        let is_heavy = self.heavy.last().is_some_and(|&least| file.live_bytes >= least);
        let are_enough =
            self.small_files >= policy.min_files.unwrap_or(2).max(self.heavy.len() as u64 + 2);
        let joins = self.has_unsorted || are_enough && !is_heavy;
        let is_merged = !file.is_foreign && self.sorts.contains_key(&file.sort);
        match joins && (is_small(file, policy) || is_unsorted(file, policy) || is_merged) {
            true => FileRole::Joined,
            false if file.is_due => FileRole::Alone,
            false => FileRole::Left,
        }
    }
}

/// Whether a file counts as small. Only compaction considers a file's neighbours. Without it,
/// joining files could spoil pruning, so it is only for files that cost less to read than to open.
fn is_small(file: &Candidate, policy: &Policy) -> bool {
    file.is_small() && (policy.compacts() || file.sort == 0 && file.live_bytes < TINY_BYTES)
}

fn is_unsorted(file: &Candidate, policy: &Policy) -> bool {
    policy.order.is_some() && file.sort == 0 && !file.is_foreign
}
