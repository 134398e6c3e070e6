//! Parsing one statement: Weir's own forms first, and any other with DataFusion's parser.

use datafusion::common::ParamValues;
use datafusion::config::ExtensionOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{
    DFParser, DFParserBuilder, ResetStatement, Statement as DataFusionStatement,
};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, With};
use datafusion::sql::sqlparser::keywords::Keyword::{
    ALTER, ANALYZE, ATTACH, BEGIN, COPY, CREATE, DEFAULT, DELETE, DETACH, EXPLAIN, INSERT, LOCAL,
    MERGE, OR, RECURSIVE, RENAME, REPLACE, RESET, SET, START, TABLE, TEMP, TEMPORARY, TIME, TO,
    TRANSACTION, UPDATE, VERBOSE, WITH, ZONE,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Word};

use super::attach;
use super::parameters::{bind, bind_in_text};
use super::parts::{Parsed, expect_end, parse_word};
use super::statement::{Body, Explain, Statement};
use super::tokens::{check_size, dialect, keyword, locate_syntax, tokenize};
use super::{alter, calls, catalog, change, copy, create, inspect, time_travel};
use crate::error::{bail, error, nearest};
use crate::settings::Settings;
use crate::sql::syntax::string;

impl Statement {
    pub(crate) fn parse(
        text: &str,
        parameters: Option<&ParamValues>,
        state: &SessionState,
    ) -> Result<Self> {
        let mut statement = parse_all(text, parameters, state, |parser| {
            if let Some(statement) = weir_statement(&mut parser.parser, text)? {
                return Ok(statement);
            }
            // Rewinds to the first token.
            (0..parser.parser.index()).for_each(|_| parser.parser.prev_token());
            Ok(Self { explain: None, body: Body::DataFusion(Box::new(parser.parse_statement()?)) })
        })?;
        match (&mut statement.body, parameters) {
            (Body::CreateView(view, _), Some(values)) => {
                view.sql = bind_in_text(&view.sql, values, state)?
            }
            (Body::DataFusion(own), _) => {
                if let DataFusionStatement::CopyTo(own) = &mut **own {
                    copy::complete_format(own)
                }
            }
            _ => {}
        }
        Ok(statement)
    }

    /// Like [`Self::parse`], but refuses what runs as soon as it is planned, as `DROP TABLE` does.
    pub(crate) fn parse_write(
        text: &str,
        parameters: Option<&ParamValues>,
        state: &SessionState,
    ) -> Result<Self> {
        let statement = Self::parse(text, parameters, state)?;
        match (&statement.body, statement.as_plain(), statement.explain) {
            (Body::Change(_), _, None) | (_, Some(ast::Statement::Query(_)), None) => Ok(statement),
            _ => Err(not_a_write()),
        }
    }

    /// Like [`Self::parse`], for text that must be a query.
    pub(crate) fn parse_query(
        text: &str,
        parameters: Option<&ParamValues>,
        state: &SessionState,
    ) -> Result<Self> {
        let query =
            parse_all(text, parameters, state, |parser| Ok(parser.parser.parse_query()?))?;
        Ok(Self { explain: None, body: ast::Statement::Query(query).into() })
    }
}

pub(crate) fn not_a_write() -> DataFusionError {
    error!(InvalidInput, "the statement is no INSERT, UPDATE, DELETE or MERGE of a Delta table")
}

/// Parses a condition that was given as text, as the option `filter` is.
pub(crate) fn parse_condition(text: &str, state: &SessionState) -> Result<Expr> {
    // A position in this text would be taken for one in the statement.
    let unlocated =
        |error| if let DataFusionError::Diagnostic(_, cause) = error { *cause } else { error };
    parse_all(text, None, state, |parser| Ok(parser.parser.parse_expr()?)).map_err(unlocated)
}

/// Runs `parse`, which must leave nothing but semicolons of `text`.
fn parse_all<T>(
    text: &str,
    parameters: Option<&ParamValues>,
    state: &SessionState,
    parse: impl FnOnce(&mut DFParser) -> Result<T>,
) -> Result<T> {
    let (options, dialect) = (&state.config_options().sql_parser, dialect(state)?);
    let mut tokens = tokenize(text, state)?;
    if let Some(values) = parameters {
        tokens = bind(tokens, values)?;
        check_size(&tokens, state)?;
    }
    for token in tokens.iter_mut().filter(|_| options.enable_ident_normalization) {
        if let Token::Word(Word { value, quote_style: None, .. }) = &mut token.token {
            *value = value.to_lowercase();
        }
    }
    let parser = DFParserBuilder::new(time_travel::as_calls(tokens)?).with_dialect(&*dialect);
    let mut parser = parser.with_recursion_limit(options.recursion_limit.into()).build()?;
    let parsed =
        parse(&mut parser).and_then(|parsed| Ok(expect_end(&mut parser.parser).map(|()| parsed)?));
    parsed.map_err(|error| locate_syntax(error, &parser.parser.into_tokens()))
}

/// Parses one of Weir's own forms. For any other statement, the parser is left anywhere.
fn weir_statement(parser: &mut Parser, text: &str) -> Result<Option<Statement>> {
    let explain = parser.parse_keyword(EXPLAIN).then(|| Explain {
        analyze: parser.parse_keyword(ANALYZE),
        verbose: parser.parse_keyword(VERBOSE),
    });
    let with = parser.parse_keyword(WITH).then(|| -> Parsed<With> {
        let recursive = parser.parse_keyword(RECURSIVE);
        let cte_tables = parser.parse_comma_separated(Parser::parse_cte)?;
        Ok(With { with_token: AttachedToken::empty(), recursive, cte_tables })
    });
    let body = if with.is_some()
        || [INSERT, UPDATE, DELETE, MERGE].contains(&keyword(parser.peek_token_ref()))
    {
        change::parse(parser, with.transpose()?)?.map(Box::new).map(Body::Change)
    } else if parser.parse_keywords(&[ALTER, TABLE]) {
        let name = parser.parse_object_name(false)?;
        match parser.parse_keywords(&[RENAME, TO]) {
            true if explain.is_some() => {
                bail!(Unsupported, "RENAME TO moves a folder, and has no plan to explain")
            }
            true => Some(Body::Rename(name, parser.parse_object_name(false)?)),
            false => Some(Body::Alter(Box::new(alter::parse(parser, name)?))),
        }
    } else if parser.parse_keyword(COPY) {
        copy::parse(parser)?
            .map(|copy| Body::DataFusion(Box::new(DataFusionStatement::CopyTo(copy))))
    } else if let Some(inspection) = inspect::parse(parser)? {
        Some(Body::Inspect(inspection))
    } else if parser.parse_keyword(CREATE) {
        let or_replace = parser.parse_keywords(&[OR, REPLACE]);
        let is_temporary = parser.parse_one_of_keywords(&[TEMP, TEMPORARY]).is_some();
        if parser.parse_keyword(TABLE) {
            Some(Body::CreateTable(Box::new(create::parse(parser, or_replace, is_temporary)?)))
        } else {
            let view = parser
                .maybe_parse(|parser| catalog::view(parser, text, or_replace, is_temporary))?;
            view.filter(|_| explain.is_none()).map(|(view, query)| Body::CreateView(view, query))
        }
    } else if parser.parse_keyword(ATTACH) {
        Some(Body::Attach(attach::parse(parser)?))
    } else if parser.parse_keyword(DETACH) {
        Some(Body::Detach(attach::catalog_name(parser)?))
    } else if explain.is_none() && parse_word(parser, "undrop") {
        parser.expect_keyword_is(TABLE)?;
        Some(Body::Undrop(parser.parse_object_name(false)?))
    } else if explain.is_none() && parser.parse_keywords(&[SET, TIME, ZONE]) {
        Some(set_time_zone(parser)?)
    } else if parser.parse_keyword(RESET) {
        parse_word(parser, Settings::PREFIX).then(|| reset(parser)).transpose()?
    } else if parser.parse_keyword(BEGIN) || parser.parse_keywords(&[START, TRANSACTION]) {
        bail!(
            Unsupported,
            "each statement is a transaction of its own, and there is no BEGIN; to delete and \
             insert in one commit, use INSERT INTO t REPLACE WHERE … SELECT …"
        );
    } else {
        calls::parse(parser)?
    };
    Ok(body.map(|body| Statement { explain, body }))
}

/// Parses what follows `RESET lake`, as a `SET` to the default. DataFusion resets only its own settings.
fn reset(parser: &mut Parser) -> Result<Body> {
    parser.expect_token(&Token::Period)?;
    let (name, defaults) =
        (parser.parse_identifier()?.value.to_lowercase(), Settings::default().entries());
    let Some(default) = defaults.iter().find(|own| own.key == name) else {
        let hint = nearest(&name, defaults.iter().map(|own| &own.key));
        bail!(NotFound, unknown = &name, "there is no setting lake.{name}{hint}");
    };
    let variable = ObjectName::from([Settings::PREFIX, &name].map(Ident::new).to_vec());
    Ok(set(variable, string(default.value.clone().unwrap_or_default())))
}

fn set(variable: ObjectName, value: Expr) -> Body {
    let values = vec![value];
    ast::Statement::Set(ast::Set::SingleAssignment {
        scope: None,
        hivevar: false,
        variable,
        values,
    })
    .into()
}

fn set_time_zone(parser: &mut Parser) -> Parsed<Body> {
    let variable =
        ObjectName::from(["datafusion", "execution", "time_zone"].map(Ident::new).to_vec());
    if parser.parse_one_of_keywords(&[DEFAULT, LOCAL]).is_some() {
        let reset = DataFusionStatement::Reset(ResetStatement::Variable(variable));
        return Ok(Body::DataFusion(Box::new(reset)));
    }
    let _ = parser.consume_token(&Token::Eq);
    Ok(set(variable, parser.parse_expr()?))
}
