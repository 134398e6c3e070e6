//! The `CREATE TABLE` statement that would make a table again, with no rows.

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use itertools::Itertools;

use crate::catalog::check_name;
use crate::delta::protocol::draft::NewTable;
use crate::delta::protocol::rules;
use crate::delta::protocol::types::{DeltaField, DeltaType, Nested};
use crate::provider::Table;
use crate::sql::syntax::{name_of_path, name_text, string_text, token_text};
use crate::table::{Identity, Spark, TableRules};

/// A table that `is_stored` in the warehouse needs no `LOCATION`.
pub(super) fn create_statement(
    name: &TableReference,
    table: &Table,
    is_stored: bool,
) -> Result<String> {
    let (store, definition) = (&table.log.store, &table.last_seen().definition);
    let NewTable { columns, partition_by, cluster_by, checks, properties, comment, .. } =
        NewTable::like(definition)?;
    let mut elements = vec![];
    for (at, column) in columns.iter().enumerate() {
        elements.push(column_text(column, definition.identity(at)?)?);
    }
    for (name, condition) in &checks {
        elements.push(format!("CONSTRAINT {} CHECK ({})", name_text(name), from_spark(condition)?));
    }
    let name = match check_name(name.table()) {
        Ok(()) => name.to_vec().iter().map(|part| name_text(part)).join("."),
        Err(_) => name_text(name_of_path(name.table())),
    };
    let kind = if store.is_temporary() { "TEMP TABLE" } else { "TABLE" };
    let mut lines = vec![format!("CREATE {kind} {name} (\n  {}\n)", elements.join(",\n  "))];
    if !partition_by.is_empty() {
        lines.push(format!(
            "PARTITIONED BY ({})",
            partition_by.iter().map(|own| name_text(own)).join(", ")
        ));
    }
    if !cluster_by.is_empty() {
        let path = |path: &Vec<String>| path.iter().map(|own| name_text(own)).join(".");
        lines.push(format!("CLUSTER BY ({})", cluster_by.iter().map(path).join(", ")));
    }
    lines.extend(comment.map(|text| format!("COMMENT {}", string_text(&text))));
    if !is_stored && !store.is_temporary() {
        lines.push(format!("LOCATION {}", string_text(store.name())));
    }
    let property =
        |(key, value): &(String, String)| format!("{} = {}", string_text(key), string_text(value));
    lines.push(format!("TBLPROPERTIES (\n  {}\n)", properties.iter().map(property).join(",\n  ")));
    Ok(lines.join("\n"))
}

fn column_text(column: &DeltaField, identity: Option<Identity>) -> Result<String> {
    let expression =
        |key| column.metadata.get(key).and_then(|own| own.as_str()).map(from_spark).transpose();
    let source = match (identity, expression(rules::GENERATION)?, expression(rules::DEFAULT)?) {
        (Some(Identity { start, step, allows_explicit, .. }), ..) => {
            let when = if allows_explicit { "BY DEFAULT" } else { "ALWAYS" };
            format!(" GENERATED {when} AS IDENTITY (START WITH {start} INCREMENT BY {step})")
        }
        (_, Some(value), _) => format!(" GENERATED ALWAYS AS ({value})"),
        (.., Some(value)) => format!(" DEFAULT {value}"),
        _ => String::new(),
    };
    Ok(field_text(column, "") + &source)
}

/// A field's name, then `colon`, its type, and any `NOT NULL` and comment.
fn field_text(field: &DeltaField, colon: &str) -> String {
    let not_null = if field.nullable { "" } else { " NOT NULL" };
    let comment = field.metadata.get("comment").and_then(|own| own.as_str());
    let comment = comment.map(|text| format!(" COMMENT {}", string_text(text))).unwrap_or_default();
    format!("{}{colon} {}{not_null}{comment}", name_text(&field.name), type_text(&field.kind))
}

fn type_text(kind: &DeltaType) -> String {
    match kind {
        DeltaType::Primitive(name) => match &**name {
            "byte" => "TINYINT".to_owned(),
            "short" => "SMALLINT".to_owned(),
            "integer" => "INT".to_owned(),
            "long" => "BIGINT".to_owned(),
            "timestamp" => "TIMESTAMPTZ".to_owned(),
            "timestamp_ntz" => "TIMESTAMP".to_owned(),
            other => other.to_uppercase(),
        },
        DeltaType::Nested(nested) => match &**nested {
            Nested::Array { element_type, .. } => format!("ARRAY<{}>", type_text(element_type)),
            Nested::Map { key_type, value_type, .. } => {
                format!("MAP<{}, {}>", type_text(key_type), type_text(value_type))
            }
            Nested::Struct { fields } => {
                format!("STRUCT<{}>", fields.iter().map(|own| field_text(own, ":")).join(", "))
            }
        },
    }
}

/// A stored expression, with its strings quoted as Weir's SQL has them. Spark's have backslashes.
fn from_spark(sql: &str) -> Result<String> {
    let tokens = Tokenizer::new(&Spark, sql).tokenize().map_err(ParserError::from)?;
    let text = |token| match token {
        Token::DoubleQuotedString(text) => string_text(&text),
        other => token_text(&other),
    };
    Ok(tokens.into_iter().map(text).collect())
}
