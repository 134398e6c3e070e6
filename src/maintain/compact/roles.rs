//! What becomes of a candidate, given the others of its partition.
//!
//! Compaction leaves a partition with at most one small file and none out of order, which is when
//! these rules join nothing. So a second run does nothing.

use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::policy::Policy;

/// Earlier sorts are merged only this many at a time, or more.
const MIN_MERGED: usize = 3;
const MAX_SORTS: usize = 256;
const TINY_BYTES: u64 = 64 << 10;
/// How many of a partition's small files may be left out as too heavy.
const MAX_TIERS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FileRole {
    /// It is rewritten by itself, which keeps its bounds and its order.
    Alone,
    /// Its rows go with those of its neighbours, through a sort if an order is wanted.
    Joined,
    Left,
}

/// The candidates of one partition.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub files: usize,
    small_files: u64,
    /// The sizes of the largest of them, falling. Once it is closed, of those that are left out.
    heavy: Vec<u64>,
    has_unsorted: bool,
    /// The bytes of the files that a sort would take in any case.
    new_bytes: u64,
    /// The bytes of the other files of each earlier sort.
    sorts: BTreeMap<u64, u64>,
}

impl Group {
    pub(crate) fn add(&mut self, file: &Candidate, policy: &Policy) {
        self.files += 1;
        self.small_files += u64::from(is_small(file, policy));
        if policy.joins_in_tiers && is_small(file, policy) && file.live_bytes >= TINY_BYTES {
            self.heavy.insert(
                self.heavy.partition_point(|&size| size > file.live_bytes),
                file.live_bytes,
            );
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

    /// Settles which small files are too heavy, and which earlier sorts are merged into a new one.
    ///
    /// Each sort spans the whole range of keys, so a query reads files of every one. Merging the
    /// smallest, while none outweighs the rest, keeps their number logarithmic.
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

/// Only compaction looks at a file's neighbours. Without it, joining could spoil pruning, and is
/// only for files that cost less to read than to open.
fn is_small(file: &Candidate, policy: &Policy) -> bool {
    file.is_small() && (policy.compacts() || file.sort == 0 && file.live_bytes < TINY_BYTES)
}

fn is_unsorted(file: &Candidate, policy: &Policy) -> bool {
    policy.order.is_some() && file.sort == 0 && !file.is_foreign
}
