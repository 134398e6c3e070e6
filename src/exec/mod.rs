//! The machinery that Weir's physical operators share.

mod operator;
mod sealed;
mod tasks;

pub(crate) use operator::{Operator, Run};
pub(crate) use sealed::{Unseal, seal};
pub(crate) use tasks::{Batches, Emitter, joined, merge, produce, run_all, share, spawn};
