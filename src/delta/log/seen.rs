//! The keys of the files that newer commits have already added or removed.

use hashbrown::HashSet;

use crate::engine::memory::{Budget, Reservation, Share};
use crate::table::Descriptor;

/// Memory is reserved in steps of at least this much.
const STEP_BYTES: usize = 16 << 10;

/// Writes the key that identifies a logical file: its path, and its deletion vector.
pub(crate) fn write_key(key: &mut String, path: &str, vector: Option<&Descriptor>) {
    key.clear();
    // Writers spell one absolute path as `/a`, `file:/a` or `file:///a`.
    let local = path.strip_prefix("file:///").or_else(|| path.strip_prefix("file:/"));
    key.extend(local.map(|_| '/'));
    key.push_str(local.unwrap_or(path));
    if let Some(vector) = vector {
        key.push('\0');
        key.push_str(&vector.unique_id());
    }
}

/// The result of inserting a key into [`SeenFiles`].
pub(crate) enum Insertion {
    New,
    Duplicate,
    /// The key is new, but there is no room for it or for any later one.
    Refused,
}

/// A set of keys that stops growing when the pool refuses it.
pub(crate) struct SeenFiles {
    keys: HashSet<Box<str>>,
    memory: Reservation,
    bytes: usize,
    is_full: bool,
}

impl SeenFiles {
    pub(crate) fn new(budget: &Budget) -> Self {
        let memory = budget.reserve("Weir log replay", budget.share(Share::FileKeys));
        Self { keys: HashSet::new(), memory, bytes: 0, is_full: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn contains(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    pub(crate) fn insert(&mut self, key: &str) -> Insertion {
        if self.contains(key) {
            return Insertion::Duplicate;
        }
        // The allocator rounds the key up, and a growing table holds two sets of slots at once.
        self.bytes += key.len() + 5 * size_of::<Box<str>>();
        let lacking = self.bytes.saturating_sub(self.memory.size());
        if self.is_full || (lacking > 0 && !self.memory.try_grow(lacking.max(STEP_BYTES))) {
            self.is_full = true;
            return Insertion::Refused;
        }
        self.keys.insert(key.into());
        Insertion::New
    }
}
