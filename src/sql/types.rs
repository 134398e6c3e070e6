//! SQL's names of types, as Arrow types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, TimezoneInfo};
use itertools::Itertools;

use super::syntax::generic_parser;
use crate::error::error;
use crate::types::variant;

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
            let cast = generic_parser(&format!("CAST(NULL AS {kind})"))?.parse_expr_with_alias()?;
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
