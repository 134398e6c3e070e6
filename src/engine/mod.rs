//! Memory, spilling and the operators that keep to a limit. It knows no table format.

pub(crate) mod exec;
pub(crate) mod join;
mod join_order;
pub(crate) mod memory;
mod reuse;
pub(crate) mod stand_ins;
