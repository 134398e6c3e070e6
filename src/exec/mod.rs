//! The machinery that Weir's physical operators share.

mod keep;
mod operator;
mod plan;
mod progress;
mod run;
mod sealed;
mod tasks;
mod trace;

pub(crate) use keep::{Kept, is_kept, keep};
pub(crate) use operator::Operator;
pub(crate) use plan::{estimates_of, has_weir_operator};
pub use progress::Progress;
pub(crate) use progress::{InMaintenance, Meter, Subscribers};
pub(crate) use run::Run;
pub(crate) use sealed::{Unseal, seal};
pub(crate) use tasks::{
    Batches, Emitter, detached, for_each, joined, limited, merge, pad, produce, produce_for,
    run_all, share, spawn,
};
pub(crate) use trace::{OperatorId, Source, scans_of};
