//! Maintenance: work that changes none of a table's rows.
//!
//! ```text
//! rewrite, compact   replay → select → agenda → (rewrite → commit), again and again
//! health             replay → select
//! vacuum             listing and replay → sieve → delete
//! ```

mod agenda;
mod candidate;
mod clean_log;
mod cover;
mod curve;
mod delete_table;
mod erase;
mod health;
mod job;
mod needed;
mod neighbours;
mod operator;
mod order;
mod policy;
mod purge;
mod report;
mod rewrite;
mod roles;
mod select;
mod sieve;
mod step;
mod upkeep;
mod vacuum;

pub(crate) use delete_table::DeleteTableExec;
pub(crate) use erase::ERASE_STEPS;
pub(crate) use health::HealthExec;
pub(crate) use operator::MaintainExec;
pub(crate) use order::{Order, OrderBy};
pub(crate) use policy::{DEFAULT_THRESHOLD, Policy, Purge};
pub(crate) use report::ReportLayout;
pub use step::Step;
pub(crate) use upkeep::with_upkeep;
pub(crate) use vacuum::{ListExpiredExec, Retention};
