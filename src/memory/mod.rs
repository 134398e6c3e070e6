//! The memory budget, and the spilling building blocks that every operator shares.

mod allocator;
pub(crate) mod batch;
mod budget;
mod cache;
mod limits;
mod merge;
mod pace;
mod packed;
mod partitions;
mod sort;
mod spill;
mod spool;
mod texts;
mod widths;

pub(crate) use allocator::HeapWatch;
pub use budget::default_memory_limit;
pub(crate) use budget::{Budget, FallbackLimit, Reservation};
pub(crate) use cache::{Cache, Caches, Charge};
pub(crate) use limits::InputLimit;
pub(crate) use merge::{MergeStep, SortKeys, SortedMerge};
pub(crate) use pace::Pace;
pub(crate) use packed::Packed;
pub(crate) use partitions::Partitions;
pub(crate) use sort::Sorter;
pub(crate) use spill::SpillCopy;
pub(crate) use spool::{Shelf, Spool};
pub(crate) use texts::TextSpool;
pub(crate) use widths::{Widths, next_batchful};
