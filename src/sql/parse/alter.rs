//! Parsing `ALTER TABLE`, in the forms that Spark has.

use datafusion::sql::sqlparser::ast::{ColumnDef, DataType, Ident, ObjectName};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::keywords::Keyword::{
    ADD, ALTER, BY, CHANGE, CHECK, CLUSTER, COLUMN, COLUMNS, COMMENT, CONSTRAINT, DATA, DEFAULT,
    DROP, EXISTS, HISTORY, IF, NONE, NOT, NULL, RENAME, SET, TBLPROPERTIES, TO, TRUNCATE, TYPE,
    UNSET,
};
use datafusion::sql::sqlparser::parser::Parser;

use super::create::{column, data_type};
use super::parts::{Parsed, list, parenthesized, parse_word, path, property, text};
use crate::delta::protocol::alter::{Alteration, ColumnChange, FieldPath};
use crate::dml::to_spark_sql;

#[derive(Debug, Clone)]
pub(crate) struct AlterTable {
    pub name: ObjectName,
    pub action: AlterAction,
}

/// An [`Alteration`], or the syntax of one that needs the session or the table to be planned.
#[derive(Debug, Clone)]
pub(crate) enum AlterAction {
    Ready(Alteration),
    /// Each column comes with the path of its parent struct, which is empty at the top level.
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

/// Parses what follows `ALTER TABLE name`.
pub(super) fn parse(parser: &mut Parser, name: ObjectName) -> Parsed<AlterTable> {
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
        RENAME => {
            skip_column_word(parser);
            let old = path(parser)?;
            parser.expect_keyword_is(TO)?;
            Alteration::Rename(old, parser.parse_identifier()?.value)
        }
        CLUSTER => {
            parser.expect_keyword_is(BY)?;
            let is_none = parser.parse_keyword(NONE);
            Alteration::ClusterBy(if is_none { vec![] } else { parenthesized(parser, path)? })
        }
        SET => {
            parser.expect_keyword_is(TBLPROPERTIES)?;
            Alteration::Set(parenthesized(parser, property)?)
        }
        _ => {
            parser.expect_keyword_is(TBLPROPERTIES)?;
            Alteration::Unset { if_exists: if_exists(parser), keys: parenthesized(parser, text)? }
        }
    })
}

/// `FEATURE name`. Without a name, that word is a column's.
fn feature(parser: &mut Parser) -> Parsed<String> {
    if parse_word(parser, "feature") {
        text(parser)
    } else {
        parser.expected("FEATURE", parser.peek_token())
    }
}

fn skip_column_word(parser: &mut Parser) {
    let _ = parser.parse_one_of_keywords(&[COLUMN, COLUMNS]);
}

fn add_check(parser: &mut Parser) -> Parsed<Alteration> {
    let name = parser.parse_identifier()?.value;
    parser.expect_keyword_is(CHECK)?;
    let condition = to_spark_sql(parser.parse_parenthesized(Parser::parse_expr)?);
    Ok(Alteration::AddCheck { name, condition })
}

fn new_column(parser: &mut Parser) -> Parsed<(FieldPath, ColumnDef)> {
    // Other dialects say ADD COLUMN again for each.
    let _ = parser.parse_keywords(&[ADD, COLUMN]);
    let mut parent = path(parser)?;
    let name = Ident::new(parent.pop().unwrap_or_default());
    Ok((parent, column(parser, name)?))
}

fn change_column(parser: &mut Parser) -> Parsed<AlterAction> {
    skip_column_word(parser);
    let column = path(parser)?;
    let change = if parser.parse_keyword(TYPE) || parser.parse_keywords(&[SET, DATA, TYPE]) {
        return Ok(AlterAction::Retype(column, data_type(parser)?));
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
