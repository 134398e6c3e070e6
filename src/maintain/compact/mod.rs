//! Choosing files to rewrite, and rewriting them: compaction, ordering and dropping deleted rows.

mod candidate;
mod cover;
mod curve;
mod job;
mod neighbours;
mod order;
mod policy;
mod purge;
mod rewrite;
mod rewrite_plan;
mod roles;
mod select;

pub(crate) use self::job::RewriteJob;
pub(crate) use self::order::{Order, OrderBy};
pub(crate) use self::policy::{DEFAULT_THRESHOLD, Policy, Purge};
pub(crate) use self::rewrite::{RewriteExec, RewriteObserver};
pub(crate) use self::rewrite_plan::bins_of;
pub(crate) use self::select::Select;
