//! Columns: their names, and their definitions in `CREATE TABLE` and `ALTER TABLE`.

use datafusion::arrow::datatypes::Fields;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    CheckConstraint, ColumnDef, ColumnOption, CommentDef, GeneratedAs, Ident, SequenceOptions,
    SqlOption,
};

use super::planner::SqlPlanner;
use crate::delta::protocol::rules;
use crate::delta::protocol::types::{DeltaField, DeltaType};
use crate::dml::to_spark_sql;
use crate::error::{bail, error};
use crate::sql::types::to_type;
use crate::table::Identity;

pub(super) fn field_names(fields: &Fields) -> Vec<String> {
    fields.iter().map(|field| field.name().clone()).collect()
}

/// A CHECK constraint's name, if it has one, and its condition.
pub(super) type NamedCheck = (Option<String>, String);

pub(super) fn to_check(check: CheckConstraint, name: Option<Ident>) -> Result<NamedCheck> {
    if check.enforced == Some(false) {
        bail!(Unsupported, "Weir does not implement a constraint that is NOT ENFORCED");
    }
    Ok((check.name.or(name).map(|name| name.value), to_spark_sql(*check.expr)))
}

/// A column, and the constraints that are given with it.
pub(super) fn to_column(
    column: ColumnDef,
    planner: &SqlPlanner,
) -> Result<(DeltaField, Vec<NamedCheck>)> {
    let ColumnDef { name: Ident { value: name, .. }, data_type, options } = column;
    let kind = to_delta_type(&data_type, &name, planner)?;
    let mut field = DeltaField { name, kind, nullable: true, metadata: Default::default() };
    let mut checks = vec![];
    for option in options {
        let mut set = |key: &str, text: String| field.metadata.insert(key.to_owned(), text.into());
        match option.option {
            ColumnOption::Null => field.nullable = true,
            ColumnOption::NotNull => field.nullable = false,
            ColumnOption::Comment(text) => drop(set("comment", text)),
            ColumnOption::Default(value) => drop(set(rules::DEFAULT, to_spark_sql(value))),
            ColumnOption::Check(check) => checks.push(to_check(check, option.name)?),
            ColumnOption::Generated { generation_expr: Some(value), .. } => {
                drop(set(rules::GENERATION, to_spark_sql(value)))
            }
            ColumnOption::Generated { generated_as, sequence_options, .. } => {
                let allows_explicit = generated_as == GeneratedAs::ByDefault;
                to_identity(&field, sequence_options.unwrap_or_default(), allows_explicit)?
                    .declare(&mut field);
            }
            other => bail!(Unsupported, "Weir does not implement {other} on column {}", field.name),
        }
    }
    let sources = [rules::DEFAULT, rules::GENERATION, rules::IDENTITY_START];
    if sources.iter().filter(|key| field.metadata.contains_key(**key)).count() > 1 {
        bail!(
            InvalidInput,
            "column '{}' can have only one of DEFAULT, GENERATED and IDENTITY",
            field.name
        );
    }
    Ok((field, checks))
}

fn to_identity(
    field: &DeltaField,
    options: Vec<SequenceOptions>,
    allows_explicit: bool,
) -> Result<Identity> {
    let invalid = || {
        error!(
            InvalidInput,
            "the identity column '{}' must be a BIGINT, and takes only START WITH a whole number \
             and INCREMENT BY one that is not 0",
            field.name
        )
    };
    let number = |value: ast::Expr| value.to_string().parse::<i64>().map_err(|_| invalid());
    let mut identity = Identity { start: 1, step: 1, allows_explicit, high_water_mark: None };
    for option in options {
        match option {
            SequenceOptions::StartWith(start, _) => identity.start = number(start)?,
            SequenceOptions::IncrementBy(step, _) => identity.step = number(step)?,
            _ => return Err(invalid()),
        }
    }
    (identity.step != 0 && field.kind.to_string() == "long").then_some(identity).ok_or_else(invalid)
}

pub(super) fn to_delta_type(
    kind: &ast::DataType,
    column: &str,
    planner: &SqlPlanner,
) -> Result<DeltaType> {
    let mut delta = DeltaType::from_arrow(&to_type(kind, &planner.state)?, column)?;
    apply_field_options(kind, &mut delta);
    Ok(delta)
}

/// Gives the fields of structs, at any depth, the `NOT NULL` and the comments that they were written with.
fn apply_field_options(written: &ast::DataType, kind: &mut DeltaType) {
    use ast::ArrayElemTypeDef::{AngleBracket, SquareBracket};
    let mut apply_to = |part, written| {
        kind.part_mut(part).into_iter().for_each(|own| apply_field_options(written, own))
    };
    match written {
        ast::DataType::Array(AngleBracket(item) | SquareBracket(item, _)) => {
            apply_to("element", item)
        }
        ast::DataType::Map(key, value) => {
            apply_to("key", key);
            apply_to("value", value);
        }
        ast::DataType::Struct(members, _) => {
            for (member, field) in members.iter().zip(kind.fields_mut().into_iter().flatten()) {
                for option in member.options.iter().flatten() {
                    match option {
                        SqlOption::Comment(CommentDef::WithoutEq(text)) => {
                            drop(field.metadata.insert("comment".into(), text.clone().into()))
                        }
                        SqlOption::Ident(_) => field.nullable = false,
                        _ => {}
                    }
                }
                apply_field_options(&member.field_type, &mut field.kind);
            }
        }
        _ => {}
    }
}
