//! The machinery that Weir's physical operators share.

mod keep;
mod operator;
mod sealed;
mod tasks;

pub(crate) use keep::{Kept, keep};
pub(crate) use operator::{Operator, Run};
pub(crate) use sealed::{Unseal, seal};
pub(crate) use tasks::{
    Batches, Emitter, detached, for_each, joined, limited, merge, pad, produce, produce_for,
    run_all, share, spawn,
};
