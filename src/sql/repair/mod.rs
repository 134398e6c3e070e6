//! Repairs to a syntax tree, where DataFusion's planner would misread or refuse it.

mod ambiguous;
mod derived;
mod ignored;
mod item_names;
mod on_failure;
mod outer_fields;
mod queries;
mod row_subqueries;
mod shadowed;
mod statement_types;
mod statements;
mod struct_wildcards;
mod unnest;
mod using;
mod values;

pub(crate) use self::ambiguous::{WrittenNames, qualify_sort_keys};
pub(crate) use self::derived::DerivedRelations;
pub(crate) use self::ignored::{refuse_ignored, refuse_misplaced_window, refuse_set_field};
pub(crate) use self::item_names::{RelationNames, name_items, name_sorted_items};
pub(crate) use self::on_failure::{ON_FAILURE, Remedy};
pub(crate) use self::outer_fields::{is_about_outer_field, quote_outer_fields};
pub(crate) use self::queries::{prepare_for_sql, repair};
pub(crate) use self::shadowed::{ShadowedColumns, mark_shadowed};
pub(crate) use self::statement_types::analyze_statement;
pub(crate) use self::statements::{is_default, mark_default};
pub(crate) use self::struct_wildcards::{
    FieldProbe, FoundFields, has_struct_wildcard, probe_fields,
};
pub(crate) use self::unnest::{UnnestColumns, mark_unnest};
pub(crate) use self::using::UsingJoins;
pub(crate) use self::values::{ValuesLists, unwrap_values};
