//! SQL's names of types, as Arrow types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, TimezoneInfo};
use itertools::Itertools;

use super::syntax::{default_parser, name_text};
use crate::error::error;
use crate::types::{map_parts, variant};

/// Reads a type as DataFusion does, with the additions that Delta's types call for.
pub(crate) fn to_type(kind: &ast::DataType, state: &SessionState) -> Result<DataType> {
    use ast::DataType as Sql;
    let field =
        |name: &str, kind: &Sql| to_type(kind, state).map(|kind| Field::new(name, kind, true));
    let map = |key: &Sql, value: &Sql| {
        let parts = vec![field("key", key)?.with_nullable(false), field("value", value)?];
        let entries = Field::new_struct("entries", parts, false);
        Ok(DataType::Map(Arc::new(entries), false))
    };
    match kind {
        Sql::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            Ok(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
        }
        Sql::Timestamp(..) | Sql::TimestampNtz(_) => {
            Ok(DataType::Timestamp(TimeUnit::Microsecond, None))
        }
        Sql::Binary(_) | Sql::Varbinary(_) | Sql::Blob(_) | Sql::Bytes(_) => Ok(DataType::Binary),
        Sql::Custom(name, _) if let Some(kind) = spark_type(&name.to_string()) => Ok(kind),
        Sql::Map(key, value) => map(key, value),
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item)
            | ArrayElemTypeDef::SquareBracket(item, _)
            | ArrayElemTypeDef::Parenthesis(item),
        ) => Ok(DataType::List(Arc::new(field("item", item)?))),
        Sql::Struct(members, _) => {
            let member = |member: &ast::StructField| {
                let name = member.field_name.clone();
                let name =
                    name.ok_or_else(|| error!(InvalidInput, "each field of {kind} needs a name"))?;
                field(&name.value, &member.field_type)
            };
            Ok(DataType::Struct(members.iter().map(member).try_collect()?))
        }
        _ => {
            let cast = default_parser(&format!("CAST(NULL AS {kind})"))?.parse_expr_with_alias()?;
            let scope = DFSchema::empty();
            state.create_logical_expr_from_sql_expr(cast, &scope)?.get_type(&scope)
        }
    }
}

fn spark_type(name: &str) -> Option<DataType> {
    let types = [
        ("byte", DataType::Int8),
        ("short", DataType::Int16),
        ("long", DataType::Int64),
        (variant::NAME, variant::data_type()),
    ];
    types.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, kind)| kind)
}

/// The name of a type as SQL has it, or else as Arrow does.
pub(crate) fn type_name(kind: &DataType) -> String {
    use DataType::*;
    let name = match kind {
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INT",
        Int64 => "BIGINT",
        UInt8 => "TINYINT UNSIGNED",
        UInt16 => "SMALLINT UNSIGNED",
        UInt32 => "INT UNSIGNED",
        UInt64 => "BIGINT UNSIGNED",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "STRING",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BINARY",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, None) => "TIMESTAMP",
        Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        Interval(_) | Duration(_) => "INTERVAL",
        Null => "NULL",
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            return format!("DECIMAL({p},{s})");
        }
        Struct(_) if variant::is_variant(kind) => "VARIANT",
        Struct(fields) => {
            let field = |own: &FieldRef| {
                format!("{}: {}", name_text(own.name()), type_name(own.data_type()))
            };
            return format!("STRUCT<{}>", fields.iter().map(field).join(", "));
        }
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => {
            return format!("ARRAY<{}>", type_name(item.data_type()));
        }
        Map(entries, _) if let Some((key, value)) = map_parts(entries) => {
            return format!(
                "MAP<{}, {}>",
                type_name(key.data_type()),
                type_name(value.data_type())
            );
        }
        Dictionary(_, values) => return type_name(values),
        other => return other.to_string(),
    };
    name.to_owned()
}
