//! Memory, spilling and the operators that keep to a limit. It knows no table format.

pub(crate) mod exec;
pub(crate) mod join;
pub(crate) mod memory;
pub(crate) mod stand_ins;
