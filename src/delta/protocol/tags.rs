//! The tags by which maintenance knows its own work. No row depends on them.

use super::action::FileAction;

/// The order of the file's rows.
pub(crate) const ORDER: &str = "lake.order";
/// A number that the files of one sort share.
pub(crate) const SORT: &str = "lake.sort";
/// A target size that the file is well short of, though writing it again would not change that.
pub(crate) const FULL: &str = "lake.full";

/// The clustering provider of the files that Weir clusters.
pub(crate) const PROVIDER: &str = "weir";

/// The size under which a file is small.
pub(crate) fn small_below(target_size: u64) -> u64 {
    target_size - target_size / 4
}

/// Whether a tag stays true of a file that has only lost rows. Spark's are of its own sorts.
pub(crate) fn is_about_order(tag: &str) -> bool {
    [ORDER, SORT].contains(&tag) || tag.starts_with("ZCUBE_")
}

impl FileAction {
    pub(crate) fn tag(&self, name: &str) -> Option<&str> {
        self.tags.as_ref()?.get(name)?.as_deref()
    }
}
