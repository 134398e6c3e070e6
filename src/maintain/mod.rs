//! Maintenance: work that changes none of a table's rows.
//!
//! ```text
//! rewrite, compact   replay → select → rewrite plan → (rewrite → commit), again and again
//! health             replay → select
//! vacuum             listing and replay → anti-join → delete
//! ```

mod compact;
mod context;
mod health;
mod housekeeper;
mod list_expired;
mod operator;
mod report;
mod step;
mod upkeep;
mod vacuum;

pub(crate) use self::compact::{
    DEFAULT_THRESHOLD, Order, OrderBy, Policy, Purge, RewriteExec, RewriteObserver, bins_of,
};
pub(crate) use self::context::{EarlierSteps, Retention, StepContext};
pub(crate) use self::health::HealthExec;
pub(crate) use self::housekeeper::Housekeeper;
pub(crate) use self::list_expired::ListExpiredExec;
pub(crate) use self::operator::MaintainExec;
pub(crate) use self::report::{ReportLayout, StepCounts};
pub use self::step::Step;
pub(crate) use self::upkeep::with_upkeep;
pub(crate) use self::vacuum::{DeletionList, PathAntiJoin, PathRecord, PathState};
