//! Finding the tables, files and columns that a statement names.

mod identifiers;
mod marks;
mod mentions;
mod names;
mod relation;
mod row_ids;
mod scope;
mod suggest;

pub(crate) use self::names::FieldsInAnyCase;
pub(crate) use self::relation::LakeRelations;
pub(crate) use self::scope::{Scope, open_name_or_path, open_table};
pub(crate) use self::suggest::explain_unknown_name;
