//! The backlog of a table: rows that deletion vectors hide but data files still hold.

/// The total size and the deleted rows of a set of data files, according to their file rows.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub bytes: u64,
    pub deleted_rows: u64,
    /// The deleted rows' share of `bytes`, assuming that a file's rows are of equal size.
    pub deleted_bytes: u64,
}

impl Backlog {
    /// Statistics are parsed only if there are deleted rows.
    pub(crate) fn new(
        bytes: u64,
        deleted_rows: u64,
        stored_rows: impl FnOnce() -> Option<u64>,
    ) -> Self {
        let share = |stored: u64| {
            u128::from(bytes) * u128::from(deleted_rows) / u128::from(stored.max(deleted_rows))
        };
        let deleted_bytes = (deleted_rows > 0).then(stored_rows).flatten().map_or(0, share) as u64;
        Self { bytes, deleted_rows, deleted_bytes }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.deleted_rows = self.deleted_rows.saturating_add(other.deleted_rows);
        self.deleted_bytes = self.deleted_bytes.saturating_add(other.deleted_bytes);
    }
}
