//! The machinery that Weir's physical operators share.

mod back_off;
mod background;
mod distributor;
mod gather;
mod inputs;
mod lineage;
mod operator;
mod progress;
mod run;
mod sealed;
mod sharing;
mod spool;
mod spooled_stream;
mod tasks;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::back_off::back_off;
pub(crate) use self::background::Background;
pub(crate) use self::distributor::{Distributor, distributed};
pub(crate) use self::gather::{ShareWork, gather, without_gather};
pub(crate) use self::lineage::scans_of;
pub(crate) use self::operator::{
    ColumnSource, Operator, detail, equivalences_in_any_order, estimates_of, give_same_rows,
    has_weir_operator, is_weir_operator, may_claim_false_constants, metrics_of, operator_of,
    replace_operator, with_inputs,
};
pub use self::progress::Progress;
pub(crate) use self::progress::{InMaintenance, Meter, Subscribers};
pub(crate) use self::run::{NodeId, Run};
pub(crate) use self::sealed::{Unseal, seal};
pub(crate) use self::spool::{InSpool, SpooledSources, in_fixed_order, is_spooled, spooled};
pub(crate) use self::spooled_stream::SpooledStream;
pub(crate) use self::tasks::{
    Batches, Emitter, detached, for_each, joined, limited, merge, produce, produce_for, run_all,
    share, spawn,
};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
