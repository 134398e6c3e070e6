//! Finding the tables and columns that a statement names.

mod lookup;
mod names;
pub(crate) mod relation;
mod row_ids;
mod suggest;

pub(crate) use self::lookup::look_up_names;
pub(crate) use self::names::Names;
pub(crate) use self::relation::LakeRelations;
pub(crate) use self::row_ids::not_tracked;
pub(crate) use self::suggest::{nearest_table, suggest, table_names};
