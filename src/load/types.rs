//! Combining what files, options and the statement each say of a column's type.
//!
//! `Null` is the type of a column or field that has shown no value.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::logical_expr::binary::type_union_resolution;

use crate::types::{field_named, is_same_name, is_variant};

/// What a statement expects of the columns of its files. A small batch of change events may have a
/// struct that is null throughout, or lacks a field, and the statement must still mean the same.
#[derive(Debug, Clone, Default)]
pub(crate) struct Expectations {
    /// The columns of the table that the statement writes to, if that table exists.
    pub target: Option<Fields>,
    /// Whether a column with no values may be added to a table, and so needs a real type.
    pub adds_columns: bool,
    /// The parts of each compound identifier in the statement, such as `s.after.id`.
    pub paths: Vec<Vec<String>>,
    /// The names that the statement casts to a nested type.
    pub cast_names: Vec<String>,
}

impl Expectations {
    /// Types the columns and fields that had no values, and adds fields that the statement names.
    pub(super) fn complete(&self, column: &str, mut kind: DataType) -> DataType {
        let in_target =
            |name: &str| field_named(self.target.as_ref()?, name).map(|field| field.data_type());
        kind = overlay(&kind, in_target(column).unwrap_or(&DataType::Null));
        for path in &self.paths {
            let Some(start) = path.iter().position(|part| is_same_name(part, column)) else {
                continue;
            };
            let fields = &path[start + 1..];
            let stored_as = path.last().and_then(|name| in_target(name));
            // Any other field that is absent is more likely to be misspelt.
            if !fields.is_empty() && (stored_as.is_some() || leads_to_null(&kind, fields)) {
                let nest =
                    |inner, name| DataType::Struct(vec![Field::new(name, inner, true)].into());
                let leaf = stored_as.cloned().unwrap_or(DataType::Null);
                kind = overlay(&kind, &fields.iter().rfold(leaf, nest));
            }
        }
        let is_cast =
            kind.is_null() && self.cast_names.iter().any(|name| is_same_name(name, column));
        if self.adds_columns && !is_cast { null_as_text(&kind) } else { kind }
    }
}

/// Whether following `path` through structs reaches a `Null` type.
fn leads_to_null(kind: &DataType, path: &[String]) -> bool {
    match (kind, path) {
        (DataType::Struct(fields), [name, rest @ ..]) => {
            field_named(fields, name).is_some_and(|field| leads_to_null(field.data_type(), rest))
        }
        _ => kind.is_null(),
    }
}

pub(super) fn null_as_text(kind: &DataType) -> DataType {
    map_leaves(kind, &|leaf| if leaf.is_null() { DataType::Utf8 } else { leaf.clone() })
}

/// `first`, with its `Null` types and missing struct fields filled in from `second`.
pub(super) fn overlay(first: &DataType, second: &DataType) -> DataType {
    merge(first, second, &|first, _| Some(first.clone())).unwrap_or_else(|| first.clone())
}

/// A type to which both can be cast with no value changed. There is none for text and numbers, nor
/// for decimals and floats.
pub(super) fn union(one: &DataType, other: &DataType) -> Option<DataType> {
    merge(one, other, &|one, other| match (one, other) {
        _ if one == other => Some(one.clone()),
        (DataType::Timestamp(_, zone), DataType::Timestamp(_, other)) => {
            let zone = zone.as_ref().or(other.as_ref()).map(|_| "UTC".into());
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone))
        }
        _ => {
            let class = |kind: &DataType| {
                [kind.is_string(), kind.is_floating(), kind.is_temporal(), kind.is_nested()]
            };
            type_union_resolution(&[one.clone(), other.clone()])
                .filter(|_| class(one) == class(other))
        }
    })
}

/// Merges two types recursively. Structs get the fields of both, and `leaves` merges the rest.
pub(super) fn merge(
    one: &DataType,
    other: &DataType,
    leaves: &impl Fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<DataType> {
    use DataType::{List, Map, Null, Struct};
    let field = |one: &FieldRef, other: Option<&FieldRef>| {
        let kind = merge(one.data_type(), other.map_or(&Null, |f| f.data_type()), leaves)?;
        let is_nullable = one.is_nullable() || other.is_none_or(|f| f.is_nullable());
        Some(Arc::new(Field::new(one.name(), kind, is_nullable)))
    };
    Some(match (one, other) {
        (Null, only) | (only, Null) => only.clone(),
        _ if is_variant(one) || is_variant(other) => leaves(one, other)?,
        (List(one), List(other)) => List(field(one, Some(other))?),
        (Map(one, _), Map(other, _)) => Map(field(one, Some(other))?, false),
        (Struct(one), Struct(other)) => {
            let added = other.iter().filter(|f| field_named(one, f.name()).is_none());
            let shared = one.iter().map(|f| field(f, field_named(other, f.name())));
            Struct(shared.chain(added.map(|f| field(f, None))).collect::<Option<_>>()?)
        }
        _ => leaves(one, other)?,
    })
}

/// `kind` with every layout of list as `List`, and without dictionary and run-end encodings.
pub(super) fn plain_type(kind: &DataType) -> DataType {
    map_leaves(kind, &DataType::clone)
}

/// The [`plain_type`] of `kind`, with each leaf mapped.
fn map_leaves(kind: &DataType, leaf: &impl Fn(&DataType) -> DataType) -> DataType {
    use DataType::*;
    let field = |child: &FieldRef, name: &str| {
        Field::new(name, map_leaves(child.data_type(), leaf), child.is_nullable())
    };
    match kind {
        Dictionary(_, values) => map_leaves(values, leaf),
        RunEndEncoded(_, values) => map_leaves(values.data_type(), leaf),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => List(field(item, item.name()).into()),
        // Writers have different names for the parts of a map.
        Map(entries, is_sorted) if let Struct(parts) = entries.data_type() => {
            let parts = parts.iter().zip(["key", "value"]).map(|(part, name)| field(part, name));
            Map(Field::new("key_value", Struct(parts.collect()), false).into(), *is_sorted)
        }
        Struct(fields) if !is_variant(kind) => {
            Struct(fields.iter().map(|child| field(child, child.name())).collect())
        }
        _ => leaf(kind),
    }
}
