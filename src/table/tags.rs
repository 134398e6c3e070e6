//! The `add` tags by which maintenance recognises its own work. No query result depends on them.

use super::file::FileAction;

/// The order of the file's rows.
pub(crate) const ORDER: &str = "lake.order";
/// A random id that the files written by one sort share.
pub(crate) const SORT: &str = "lake.sort";
/// Marks a file that is well short of the target size, but that a rewrite would not enlarge. The
/// value is that target size.
pub(crate) const FULL: &str = "lake.full";

/// The clustering provider of the files that Weir clusters.
pub(crate) const PROVIDER: &str = "weir";

/// The size below which a file counts as small: three quarters of the target size.
pub(crate) fn small_below(target_size: u64) -> u64 {
    target_size - target_size / 4
}

/// Whether a tag describes row order, and so stays true of a file that has only lost rows. Spark's
/// `ZCUBE_*` tags describe its own sorts.
pub(crate) fn is_about_order(tag: &str) -> bool {
    [ORDER, SORT].contains(&tag) || tag.starts_with("ZCUBE_")
}

impl FileAction {
    pub(crate) fn tag(&self, name: &str) -> Option<&str> {
        self.tags.as_ref()?.get(name)?.as_deref()
    }
}
