//! Storing a generated column's expression with the type of its column, which Spark insists on.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast::Expr as Sql;

use crate::delta::protocol::draft::NewTable;
use crate::delta::protocol::rules::GENERATION;
use crate::delta::protocol::types::DeltaType;
use crate::dml::columns;
use crate::dml::spark::{blame, compile, parse};
use crate::error::bail;
use crate::table::TableRules;
use crate::types::field_named;

/// Spark's functions whose result has one type whatever their arguments. Spark prunes partitions by
/// most of these, and would not if they were inside a cast.
const RESULT_TYPES: [(&[&str], &str); 4] = [
    (&["day", "dayofmonth", "hour", "minute", "month", "quarter", "year"], "INT"),
    (&["date", "date_add", "date_sub", "to_date", "trunc"], "DATE"),
    (&["date_trunc"], "TIMESTAMP"),
    (&["date_format", "lower", "md5", "upper"], "STRING"),
];

/// Casts each generated column of a new table to its type, unless it is sure to have that already.
pub(crate) fn cast_generated_columns(mut table: NewTable) -> Result<NewTable> {
    if !table.columns.iter().any(|column| column.metadata.contains_key(GENERATION)) {
        return Ok(table);
    }
    let definition = table.clone().define(None)?;
    let scope = columns(&definition)?;
    let type_of = |name: &str| {
        let field = field_named(scope.fields(), name)?;
        spark_name(&DeltaType::from_arrow(field.data_type(), name).ok()?)
    };
    for (at, column) in table.columns.iter_mut().enumerate() {
        let (Some(rule), Some(wanted)) = (definition.generation(at), spark_name(&column.kind))
        else {
            continue;
        };
        let found = compile(&rule, &scope)?.get_type(&*scope).map_err(|e| blame(&rule, &e))?;
        if certain_type(&parse(&rule.sql)?, &type_of).is_some_and(|own| own == wanted) {
            continue;
        }
        if may_lose_value(&found, scope.field(at).data_type()) {
            bail!(
                InvalidInput,
                "{rule} is a {found}, and not every one fits {wanted}; to cut it off, write \
                 CAST(… AS {wanted})"
            );
        }
        column.metadata[GENERATION] = format!("CAST({} AS {wanted})", rule.sql).into();
    }
    Ok(table)
}

/// Whether a cast would silently truncate values that an assignment to the column would refuse.
fn may_lose_value(from: &DataType, to: &DataType) -> bool {
    let has_fraction = from.is_floating() || matches!(from, DataType::Decimal128(_, 1..));
    has_fraction && to.is_integer() || from.is_numeric() && *to == DataType::Boolean
}

/// A primitive type, as Spark's SQL spells it.
fn spark_name(kind: &DeltaType) -> Option<String> {
    let DeltaType::Primitive(name) = kind else { return None };
    Some(match &**name {
        "byte" => "TINYINT".to_owned(),
        "short" => "SMALLINT".to_owned(),
        "integer" => "INT".to_owned(),
        "long" => "BIGINT".to_owned(),
        "binary" | "variant" => return None,
        other => other.to_uppercase(),
    })
}

/// The type that Spark gives an expression, where its outermost node settles that.
fn certain_type(expr: &Sql, type_of: &impl Fn(&str) -> Option<String>) -> Option<String> {
    match expr {
        Sql::Nested(inner) | Sql::Substring { expr: inner, .. } => certain_type(inner, type_of),
        Sql::Identifier(name) => type_of(&name.value),
        Sql::Cast { data_type, .. } => Some(data_type.to_string().replace("INTEGER", "INT")),
        Sql::Function(call) => {
            let name = call.name.to_string().to_lowercase();
            let known = RESULT_TYPES.iter().find(|(names, _)| names.contains(&&*name));
            known.map(|(_, kind)| (*kind).to_owned())
        }
        _ => None,
    }
}
