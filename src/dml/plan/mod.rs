//! Planning INSERT, DELETE, UPDATE and MERGE.

mod change;
mod insert;
mod pipeline;
mod replace;
mod subquery;

pub(crate) use self::change::{Change, ChangeKind};
pub(crate) use self::insert::Insert;
