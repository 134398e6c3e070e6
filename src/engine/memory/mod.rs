//! The memory budget, and the spilling building blocks that every operator shares.

mod adaptive_slicer;
mod allocator;
pub(crate) mod batch;
pub(crate) mod budget;
mod cache;
mod copies;
mod eviction;
mod limits;
mod merge;
mod packed;
mod partitions;
mod share;
mod sort;
mod sorted_run;
mod spill;
mod spool;
mod texts;
mod widths;

pub(crate) use self::adaptive_slicer::AdaptiveSlicer;
pub(crate) use self::allocator::{HeapWatch, trim as trim_heap};
pub(crate) use self::batch::{Coalescer, assemble, next_batchful};
pub use self::budget::default_memory_limit;
pub(crate) use self::budget::{Budget, FallbackLimit, Reservation};
pub(crate) use self::cache::{Cache, Charge};
pub(crate) use self::copies::{JOINING_FUNCTIONS, may_copy_much, rows_per_evaluation};
pub(crate) use self::eviction::Caches;
pub(crate) use self::limits::InputLimit;
pub(crate) use self::merge::{KeyChanges, MergeStep, SortKeys, SortedMerge};
pub(crate) use self::packed::Packed;
pub(crate) use self::partitions::Partitions;
pub(crate) use self::share::Share;
pub(crate) use self::sort::Sorter;
pub(crate) use self::spill::RawSpillFile;
pub(crate) use self::spool::{Spool, SpoolGroup};
pub(crate) use self::texts::TextSpool;
pub(crate) use self::widths::Widths;
