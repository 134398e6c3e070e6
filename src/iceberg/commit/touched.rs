//! The old data files that a statement removes, or gives new deletes.

use std::hash::{BuildHasher, RandomState};

use datafusion::error::Result;
use itertools::Itertools;

use crate::engine::memory::{Budget, Reservation, Share, TextSpool};

/// What becomes of such a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Removed = 0,
    /// It stays, and one new delete file takes the place of those that were of it alone.
    NewDeletes = 1,
}

/// A list of those files that can spill. Each text is the digit of a [`Fate`], and then a path.
pub(super) struct TouchedFiles(TextSpool);

/// Some of those files, each as a keyed hash of its path whose lowest bit is its fate.
pub(super) struct TouchedSet {
    sorted: Vec<u128>,
    hasher: RandomState,
    _memory: Reservation,
}

fn hash(hasher: &RandomState, path: &str) -> u128 {
    let [high, low] = [0_u8, 1].map(|half| u128::from(hasher.hash_one((half, path))));
    (high << 64 | low) & !1
}

impl TouchedFiles {
    pub(super) fn new(budget: &Budget) -> Self {
        Self(TextSpool::new(budget, "Weir changed files", budget.share(Share::List)))
    }

    /// `path` is as a file row has it.
    pub(super) fn push(&mut self, path: &str, fate: Fate) -> Result<()> {
        self.0.push(&format!("{}{path}", fate as u8))
    }

    /// The files as one set or more, each of which fits in memory.
    pub(super) fn sets<'a>(
        &'a self,
        budget: &'a Budget,
    ) -> impl Iterator<Item = Result<TouchedSet>> + Send + 'a {
        // A vector that grows by doubling may take twice its length.
        let most = (budget.share(Share::KeySort) / (2 * size_of::<u128>())).max(16);
        let (mut texts, mut is_first) = (self.0.iter().peekable(), true);
        std::iter::from_fn(move || {
            if !std::mem::take(&mut is_first) {
                texts.peek()?;
            }
            let hasher = RandomState::new();
            let key = |text: String| hash(&hasher, &text[1..]) | u128::from(text.starts_with('1'));
            let keys: Result<Vec<_>> = texts.by_ref().take(most).map_ok(key).collect();
            Some(keys.map(|mut sorted| {
                sorted.sort_unstable();
                let _memory =
                    budget.hold("Weir changed files", sorted.capacity() * size_of::<u128>());
                TouchedSet { sorted, hasher, _memory }
            }))
        })
    }
}

impl TouchedSet {
    pub(super) fn len(&self) -> usize {
        self.sorted.len()
    }

    pub(super) fn fate(&self, path: &str) -> Option<Fate> {
        let hash = hash(&self.hasher, path);
        let key = self.sorted.get(self.sorted.partition_point(|own| *own < hash))?;
        (key & !1 == hash).then_some(if key & 1 == 0 { Fate::Removed } else { Fate::NewDeletes })
    }
}
