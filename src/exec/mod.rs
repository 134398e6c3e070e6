//! The machinery that Weir's physical operators share.

mod keep;
mod operator;
mod plan;
mod progress;
mod run;
mod sealed;
mod sharing;
mod tasks;
mod trace;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
pub(crate) use keep::{InSpool, SpooledSources, is_spooled, spooled};
pub(crate) use operator::Operator;
pub(crate) use plan::{
    NodeId, estimates_of, has_weir_operator, is_weir_operator, replace_operator,
};
pub use progress::Progress;
pub(crate) use progress::{InMaintenance, Meter, Subscribers};
pub(crate) use run::Run;
pub(crate) use sealed::{Unseal, seal};
pub(crate) use sharing::{ShareWork, gather, without_gather};
pub(crate) use tasks::{
    Batches, Emitter, detached, for_each, joined, limited, merge, produce, produce_for, run_all,
    share, spawn,
};
pub(crate) use trace::{ColumnSource, scans_of};

type Plan = Arc<dyn ExecutionPlan>;
