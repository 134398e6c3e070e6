//! The machinery that Weir's physical operators share.

mod background;
mod lineage;
mod operator;
mod plan;
mod progress;
mod run;
mod sealed;
mod sharing;
mod spool;
mod tasks;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::background::Background;
pub(crate) use self::lineage::{ColumnSource, scans_of};
pub(crate) use self::operator::{Operator, detail};
pub(crate) use self::plan::{
    NodeId, estimates_of, has_weir_operator, is_weir_operator, replace_operator,
};
pub use self::progress::Progress;
pub(crate) use self::progress::{InMaintenance, Meter, Subscribers};
pub(crate) use self::run::Run;
pub(crate) use self::sealed::{Unseal, seal};
pub(crate) use self::sharing::{ShareWork, gather, without_gather};
pub(crate) use self::spool::{InSpool, SpooledSources, in_fixed_order, is_spooled, spooled};
pub(crate) use self::tasks::{
    Batches, Emitter, detached, for_each, joined, limited, merge, produce, produce_for, run_all,
    share, spawn,
};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
