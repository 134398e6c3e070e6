//! Finding the build rows whose keys equal a probe row's.

use datafusion::arrow::array::{ArrayRef, AsArray, DynComparator, Int64Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use datafusion::error::Result;

use super::definition::Keys;
use super::integer_set::{IntegerSet, as_integers};
use crate::engine::memory::{Budget, batch};
use crate::pause::pause;

/// Ends a chain. A link is a row's index plus one.
const END: u32 = 0;

/// Chains of build rows. A row whose null key cannot match is in no chain.
pub(super) struct KeyIndex {
    lookup: ChainHeads,
    /// The link to the first row of each chain.
    heads: Vec<u32>,
    /// For each row, the link to the next row of its chain.
    next: Vec<u32>,
}

/// How a key's chain is found.
enum ChainHeads {
    /// By the rank of a lone integer key. The rows of a chain have equal keys.
    Rank(IntegerSet),
    /// By hash. A row's tag is a few more bits of its hash, which spare most comparisons.
    Hash { tags: Vec<u16>, keys: Vec<ArrayRef> },
}

/// The bits of a hash that neither chains nor partitions use.
fn tag(hash: u64) -> u16 {
    (hash >> 28) as u16
}

impl KeyIndex {
    pub(super) async fn build(keys: &Keys, budget: &Budget) -> Result<Self> {
        let integers = match &keys.columns[..] {
            [only] if !keys.may_match_nulls => as_integers(only),
            _ => None,
        };
        if let Some(values) = integers
            && let Some(set) = IntegerSet::of(&values, budget)
        {
            let chain_of = |row| set.rank(values.value(row)).unwrap_or_default();
            let (heads, next) = link(keys, set.len(), chain_of).await;
            return Ok(Self { lookup: ChainHeads::Rank(set), heads, next });
        }
        let hashes = keys.hashes()?;
        let chains = (2 * hashes.len()).next_power_of_two();
        let (heads, next) = link(keys, chains, |row| hashes[row] as usize & (chains - 1)).await;
        let tags = hashes.into_iter().map(tag).collect();
        Ok(Self { lookup: ChainHeads::Hash { tags, keys: keys.columns.clone() }, heads, next })
    }

    /// Whether it is known that no two rows have equal keys.
    pub(super) fn is_unique(&self) -> bool {
        matches!(&self.lookup, ChainHeads::Rank(set) if set.len() == self.next.len())
    }

    /// Starts to find the matches of a batch of probe rows.
    pub(super) fn matches<'a>(&'a self, probe: &'a Keys) -> Result<Matches<'a>> {
        // Looking up every chain first lets the cache misses overlap.
        let (mut links, test): (Vec<u32>, _) = match &self.lookup {
            ChainHeads::Rank(set) => {
                let head = |&key: &i64| set.rank(key).map_or(END, |rank| self.heads[rank]);
                let heads = |values: Int64Array| values.values().iter().map(head).collect();
                (as_integers(&probe.columns[0]).map(heads).unwrap_or_default(), None)
            }
            ChainHeads::Hash { tags, keys } => {
                let (hashes, mask) = (probe.hashes()?, self.heads.len() - 1);
                let columns = probe.columns.iter().zip(keys);
                let columns = columns.map(|(ours, theirs)| KeyPair::try_new(ours, theirs, probe));
                let links = hashes.iter().map(|&hash| self.heads[hash as usize & mask]).collect();
                (links, Some(KeyTest { hashes, tags, columns: columns.collect::<Result<_>>()? }))
            }
        };
        if let Some(matchable) = &probe.matchable {
            (!matchable.inner()).set_indices().for_each(|row| links[row] = END);
        }
        let next = if self.is_unique() { &[][..] } else { &self.next };
        Ok(Matches { links, next, test, row: 0 })
    }
}

/// Puts each row that can match in one of `chains`, in order. Returns the heads and the links.
async fn link(
    keys: &Keys,
    chains: usize,
    chain_of: impl Fn(usize) -> usize,
) -> (Vec<u32>, Vec<u32>) {
    let (mut heads, mut next) = (vec![END; chains], vec![END; keys.rows]);
    let can_match = |&row: &usize| keys.matchable.as_ref().is_none_or(|v| v.is_valid(row));
    for start in (0..keys.rows).step_by(batch::MAX_ROWS).rev() {
        for row in (start..keys.rows.min(start + batch::MAX_ROWS)).rev().filter(can_match) {
            next[row] = std::mem::replace(&mut heads[chain_of(row)], row as u32 + 1);
        }
        pause().await;
    }
    (heads, next)
}

/// One key's values on the probe side and on the build side.
enum KeyPair<'a> {
    Int32(&'a [i32], &'a [i32]),
    Int64(&'a [i64], &'a [i64]),
    Other(DynComparator),
}

impl<'a> KeyPair<'a> {
    fn try_new(probe: &'a ArrayRef, build: &'a ArrayRef, keys: &Keys) -> Result<Self> {
        if !keys.may_match_nulls {
            if let Some(probe) = probe.as_primitive_opt::<Int64Type>() {
                return Ok(Self::Int64(probe.values(), build.as_primitive::<Int64Type>().values()));
            } else if let Some(probe) = probe.as_primitive_opt::<Int32Type>() {
                return Ok(Self::Int32(probe.values(), build.as_primitive::<Int32Type>().values()));
            }
        }
        Ok(Self::Other(make_comparator(probe, build, SortOptions::default())?))
    }
}

/// Tells the rows of a chain that have a probe row's key from those that only share its chain.
struct KeyTest<'a> {
    hashes: Vec<u64>,
    tags: &'a [u16],
    columns: Vec<KeyPair<'a>>,
}

impl KeyTest<'_> {
    fn is_equal(&self, probe: usize, build: usize) -> bool {
        self.tags[build] == tag(self.hashes[probe])
            && self.columns.iter().all(|pair| match pair {
                KeyPair::Int32(ours, theirs) => ours[probe] == theirs[build],
                KeyPair::Int64(ours, theirs) => ours[probe] == theirs[build],
                KeyPair::Other(compare) => compare(probe, build).is_eq(),
            })
    }
}

/// Rows with equal keys, as their indices on each side.
#[derive(Default)]
pub(super) struct RowPairs {
    pub probe: Vec<u32>,
    pub build: Vec<u32>,
}

/// What to do with a match.
pub(super) enum Verdict {
    Take,
    /// Take it, and go on to the next probe row.
    TakeLast,
    /// Leave it, and go on to the next probe row.
    Stop,
}

/// The matches of a batch of probe rows that have not been taken yet.
pub(super) struct Matches<'a> {
    /// For each probe row, the link to the next build row to try.
    links: Vec<u32>,
    /// Empty if no chain has a second row.
    next: &'a [u32],
    test: Option<KeyTest<'a>>,
    row: usize,
}

impl Matches<'_> {
    /// Takes up to a batch of pairs, in the order of the probe rows. `judge` is given each match's
    /// build row. The result is empty only at the end.
    pub(super) fn take(&mut self, judge: impl Fn(usize) -> Verdict) -> RowPairs {
        let expected = self.links.len() - self.row;
        let (mut probe, mut build) = (Vec::with_capacity(expected), Vec::with_capacity(expected));
        for row in self.row..self.links.len() {
            let mut link = self.links[row];
            while link != END {
                if probe.len() == batch::MAX_ROWS {
                    (self.row, self.links[row]) = (row, link);
                    return RowPairs { probe, build };
                }
                let candidate = link as usize - 1;
                link = self.next.get(candidate).copied().unwrap_or(END);
                if self.test.as_ref().is_none_or(|test| test.is_equal(row, candidate)) {
                    match judge(candidate) {
                        Verdict::Take => {}
                        Verdict::TakeLast => link = END,
                        Verdict::Stop => break,
                    }
                    probe.push(row as u32);
                    build.push(candidate as u32);
                }
            }
        }
        self.row = self.links.len();
        RowPairs { probe, build }
    }
}
