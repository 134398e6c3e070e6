//! Repairs to a syntax tree, where DataFusion's planner would misread or refuse it.

mod ambiguous;
mod derived;
mod ignored;
mod on_failure;
mod queries;
mod shadowed;
mod statement_types;
mod statements;
mod using;
mod values;

pub(crate) use self::ambiguous::{WrittenNames, qualify_sort_keys};
pub(crate) use self::derived::DerivedRelations;
pub(crate) use self::ignored::{refuse_ignored, refuse_set_field};
pub(crate) use self::on_failure::{ON_FAILURE, Remedy};
pub(crate) use self::queries::{prepare_for_sql, repair};
pub(crate) use self::shadowed::{ShadowedColumns, mark_shadowed};
pub(crate) use self::statement_types::analyze_statement;
pub(crate) use self::statements::{is_default, mark_default};
pub(crate) use self::using::UsingJoins;
pub(crate) use self::values::{ValuesLists, unwrap_values};
