//! `ALTER TABLE`, in the forms that Spark has.

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{ColumnDef, ColumnOptionDef, DataType, Ident, ObjectName};
use datafusion::sql::sqlparser::keywords::Keyword::{
    self, ADD, ALTER, BY, CHANGE, CHECK, CLUSTER, COLUMN, COLUMNS, COMMENT, CONSTRAINT, DATA,
    DEFAULT, DROP, EXISTS, HISTORY, IF, NONE, NOT, NULL, RENAME, SET, TBLPROPERTIES, TO, TRUNCATE,
    TYPE, UNSET,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::columns::{to_column, to_delta_type};
use super::parser::{Parsed, parenthesized, path, property, text};
use super::planner::SqlPlanner;
use super::{MaintenanceCall, Table, Write};
use crate::dml::{COUNT, to_spark_sql};
use crate::error::{bail, in_table};
use crate::maintain::{Purge, Step};
use crate::protocol::alter::{Alteration, ColumnChange, FieldPath, NewColumn};
use crate::protocol::features::DELETION_VECTORS;
use crate::protocol::properties;

#[derive(Debug)]
pub(super) struct AlterTable {
    name: ObjectName,
    action: AlterAction,
}

/// An alteration, but for the types in it, which are yet to be planned.
#[derive(Debug)]
enum AlterAction {
    Ready(Alteration),
    /// Each with the struct that gets it.
    Add {
        columns: Vec<(FieldPath, ColumnDef)>,
        if_not_exists: bool,
    },
    Retype(FieldPath, DataType),
    DropFeature {
        name: String,
        truncates_history: bool,
    },
}

impl AlterTable {
    /// The plans to run, one after another.
    pub(super) async fn plan(self, planner: &SqlPlanner) -> Result<Vec<LogicalPlan>> {
        let Some(table) = planner.target(&self.name).await? else {
            bail!(NotFound, "{} is not the name of a Delta table; attach it first", self.name);
        };
        let new_column = |(parent, column): (FieldPath, ColumnDef)| {
            let (field, checks) = to_column(column, planner)?;
            if !checks.is_empty() {
                bail!(InvalidInput, "add the column '{}', and then ADD CONSTRAINT", field.name);
            }
            Ok(NewColumn { parent, field })
        };
        let alteration = match self.action {
            AlterAction::Ready(alteration) => Ok(alteration),
            AlterAction::DropFeature { name, truncates_history } => {
                let plans = drop_feature(&name, truncates_history, &table);
                return plans.map_err(|error| in_table(error, table.log.name()));
            }
            AlterAction::Add { columns, if_not_exists } => {
                let columns: Result<_> = columns.into_iter().map(new_column).collect();
                columns.map(|columns| Alteration::AddColumns { columns, if_not_exists })
            }
            AlterAction::Retype(path, kind) => to_delta_type(&kind, &path.join("."), planner)
                .map(|kind| Alteration::Change(path, ColumnChange::Type(kind))),
        };
        let alteration = alteration.map_err(|error| in_table(error, table.log.name()))?;
        Ok(vec![Write::Alter(alteration).into_plan(&table, COUNT)?])
    }
}

/// Switches deletion vectors off, rewrites the files that have one, and lowers the protocol. The
/// checkpoints on each side of that spare older readers the commits that they would misread.
fn drop_feature(name: &str, truncates_history: bool, table: &Table) -> Result<Vec<LogicalPlan>> {
    if !name.eq_ignore_ascii_case(DELETION_VECTORS) {
        bail!(Unsupported, "Weir can drop only {DELETION_VECTORS}; drop {name} with Spark");
    } else if truncates_history {
        bail!(Unsupported, "leave out TRUNCATE HISTORY, and then call lake_erase for that");
    } else if !table.last_seen().definition.protocol.supports(DELETION_VECTORS) {
        bail!(NotFound, "it does not have {DELETION_VECTORS}; DESCRIBE DETAIL lists its features");
    }
    let off = vec![(properties::DELETION_VECTORS.to_owned(), "false".to_owned())];
    Ok(vec![
        Write::Alter(Alteration::Set(off)).into_plan(table, COUNT)?,
        MaintenanceCall::purging(Purge::Files, &[Step::Rewrite, Step::Checkpoint])
            .into_plan(table)?,
        Write::Alter(Alteration::DropDeletionVectors).into_plan(table, COUNT)?,
        MaintenanceCall::purging(Purge::No, &[Step::Checkpoint]).into_plan(table)?,
    ])
}

/// Parses what follows `ALTER TABLE`.
pub(super) fn parse(parser: &mut Parser) -> Parsed<AlterTable> {
    let name = parser.parse_object_name(false)?;
    let action = match parser
        .expect_one_of_keywords(&[ADD, ALTER, CHANGE, CLUSTER, DROP, RENAME, SET, UNSET])?
    {
        ADD if parser.parse_keyword(CONSTRAINT) => AlterAction::Ready(add_check(parser)?),
        ADD => {
            skip_column_word(parser);
            let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
            AlterAction::Add { columns: list(parser, new_column)?, if_not_exists }
        }
        DROP if let Some(name) = parser.maybe_parse(feature)? => AlterAction::DropFeature {
            name,
            truncates_history: parser.parse_keywords(&[TRUNCATE, HISTORY]),
        },
        ALTER | CHANGE => change_column(parser)?,
        verb => AlterAction::Ready(alteration(verb, parser)?),
    };
    Ok(AlterTable { name, action })
}

fn alteration(verb: Keyword, parser: &mut Parser) -> Parsed<Alteration> {
    let if_exists = |parser: &mut Parser| parser.parse_keywords(&[IF, EXISTS]);
    Ok(match verb {
        DROP if parser.parse_keyword(CONSTRAINT) => Alteration::DropCheck {
            if_exists: if_exists(parser),
            name: parser.parse_identifier()?.value,
        },
        DROP => {
            skip_column_word(parser);
            Alteration::DropColumns { if_exists: if_exists(parser), paths: list(parser, path)? }
        }
        RENAME if parser.peek_keyword(TO) => return parser.expected("COLUMN", parser.peek_token()),
        RENAME => {
            skip_column_word(parser);
            let old = path(parser)?;
            parser.expect_keyword_is(TO)?;
            Alteration::Rename(old, parser.parse_identifier()?.value)
        }
        CLUSTER => {
            parser.expect_keyword_is(BY)?;
            Alteration::ClusterBy(if parser.parse_keyword(NONE) {
                vec![]
            } else {
                parenthesized(parser, path)?
            })
        }
        _ => {
            parser.expect_keyword_is(TBLPROPERTIES)?;
            match verb {
                SET => Alteration::Set(parenthesized(parser, property)?),
                _ => Alteration::Unset {
                    if_exists: if_exists(parser),
                    keys: parenthesized(parser, text)?,
                },
            }
        }
    })
}

/// `FEATURE name`. Without a name, that word is a column's.
fn feature(parser: &mut Parser) -> Parsed<String> {
    match parser.next_token() {
        word if word.to_string().eq_ignore_ascii_case("feature") => text(parser),
        other => parser.expected("FEATURE", other),
    }
}

fn skip_column_word(parser: &mut Parser) {
    let _ = parser.parse_one_of_keywords(&[COLUMN, COLUMNS]);
}

/// Items with commas between them, in brackets or not.
fn list<'a, T>(
    parser: &mut Parser<'a>,
    item: impl FnMut(&mut Parser<'a>) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    if parser.peek_token() == Token::LParen {
        parenthesized(parser, item)
    } else {
        parser.parse_comma_separated(item)
    }
}

fn add_check(parser: &mut Parser) -> Parsed<Alteration> {
    let name = parser.parse_identifier()?.value;
    parser.expect_keyword_is(CHECK)?;
    parser.expect_token(&Token::LParen)?;
    let condition = to_spark_sql(parser.parse_expr()?);
    parser.expect_token(&Token::RParen)?;
    Ok(Alteration::AddCheck { name, condition })
}

fn new_column(parser: &mut Parser) -> Parsed<(FieldPath, ColumnDef)> {
    // Other dialects say ADD COLUMN again for each.
    let _ = parser.parse_keywords(&[ADD, COLUMN]);
    let mut parent = path(parser)?;
    let name = Ident::new(parent.pop().unwrap_or_default());
    let (data_type, mut options) = (parser.parse_data_type()?, vec![]);
    while let Some(option) = parser.parse_optional_column_option()? {
        options.push(ColumnOptionDef { name: None, option });
    }
    Ok((parent, ColumnDef { name, data_type, options }))
}

fn change_column(parser: &mut Parser) -> Parsed<AlterAction> {
    skip_column_word(parser);
    let column = path(parser)?;
    let change = if parser.parse_keyword(TYPE) || parser.parse_keywords(&[SET, DATA, TYPE]) {
        return Ok(AlterAction::Retype(column, parser.parse_data_type()?));
    } else if parser.parse_keyword(COMMENT) {
        ColumnChange::Comment(parser.parse_literal_string()?)
    } else {
        let sets = parser.expect_one_of_keywords(&[TYPE, COMMENT, SET, DROP])? == SET;
        match parser.expect_one_of_keywords(&[DEFAULT, NOT])? {
            DEFAULT => ColumnChange::Default(
                sets.then(|| parser.parse_expr()).transpose()?.map(to_spark_sql),
            ),
            _ => parser.expect_keyword_is(NULL).map(|()| ColumnChange::Nullable(!sets))?,
        }
    };
    Ok(AlterAction::Ready(Alteration::Change(column, change)))
}
