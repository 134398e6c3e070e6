//! Choosing how an update changes each file.

use crate::settings::UpdateMethod;

/// A new file costs about as much as encoding this many bytes, so smaller ones are not replaced.
const MIN_FILE_BYTES: u64 = 1 << 20;
/// The cost of copying a column, as a share of that of decoding and encoding it.
const COPY_COST: f64 = 0.1;
/// With more of the bytes than this in the changed columns, there is little to copy. The file may
/// also grow several times over, and is better cut into new ones.
const MAX_CHANGED_SHARE: f64 = 0.75;
/// With this share of its rows gone, a file would be rewritten by the next maintenance, and
/// costs little more to rewrite now.
const MIN_REWRITTEN_SHARE: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UpdateStrategy {
    /// The changed rows are hidden by a deletion vector, and written whole to new files.
    Vector,
    /// All of its rows are written to new files.
    Rewrite,
    /// It is copied, with only the changed columns encoded again.
    Patch,
}

/// What a statement does to one file.
#[derive(Debug, Clone, Copy)]
pub(super) struct FileChangeSize {
    pub file_bytes: u64,
    /// The shares of its live rows that are updated, and that are updated or deleted.
    pub updated: f64,
    pub marked: f64,
    /// The share of a row's bytes that is in the changed columns, if the file can be patched.
    pub changed: Option<f64>,
}

impl FileChangeSize {
    /// Takes the cheapest way. With a rewrite costing 1, a vector costs the share of rows that are
    /// updated, and a patch that of the changed columns and the copying of the rest.
    pub(super) fn strategy(self, method: UpdateMethod, has_vectors: bool) -> UpdateStrategy {
        let is_large = self.file_bytes >= MIN_FILE_BYTES;
        let rewrites = !has_vectors
            || match method {
                UpdateMethod::Auto => is_large && self.marked >= MIN_REWRITTEN_SHARE,
                other => other == UpdateMethod::Rewrite,
            };
        let pays = |changed: f64| {
            let other = if rewrites { 1.0 } else { self.updated };
            is_large
                && changed <= MAX_CHANGED_SHARE
                && changed + COPY_COST * (1.0 - changed) < other
        };
        match (method, self.changed) {
            (UpdateMethod::Patch, Some(_)) => UpdateStrategy::Patch,
            (UpdateMethod::Auto, Some(changed)) if pays(changed) => UpdateStrategy::Patch,
            _ if rewrites => UpdateStrategy::Rewrite,
            _ => UpdateStrategy::Vector,
        }
    }
}
