//! Delta Lake as pure data: no I/O and no plans. Delta's `PROTOCOL.md` is the authority.

pub(crate) mod action;
pub(crate) mod alter;
pub(crate) mod checksum;
mod copies;
pub(crate) mod definition;
pub(crate) mod deletion_vector;
pub(crate) mod draft;
mod evolve;
pub(crate) mod features;
pub(crate) mod partition;
pub(crate) mod properties;
pub(crate) mod row_tracking;
pub(crate) mod rules;
pub(crate) mod schema;
pub(crate) mod stats;
pub(crate) mod types;
mod user_defined;
pub(crate) mod widening;
