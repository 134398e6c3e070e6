//! The memory budget, and the spilling building blocks that every operator shares.

pub(crate) mod batch;
mod budget;
mod merge;
mod sort;
mod spill;
mod spool;

pub use budget::default_memory_limit;
pub(crate) use budget::{Budget, FallbackLimit, Reservation};
pub(crate) use merge::{Merge, SortKeys, Step};
pub(crate) use sort::Sorter;
pub(crate) use spill::SpillFile;
pub(crate) use spool::Spool;
