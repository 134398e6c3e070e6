//! Object stores in SQL: reaching them for other formats, and keeping `OPTIONS` out of errors.

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Gives the session a store for a `COPY` or an external table that is not Delta, if it has none
/// or the statement has options for one. Those options are taken out of the statement.
#[cfg(feature = "cloud")]
pub(super) fn connect(statement: &mut Statement, runtime: &RuntimeEnv) -> Result<()> {
    use crate::storage::StoreOptions;
    use crate::storage::cloud::Service;

    let (locations, options) = match statement {
        Statement::Explain(explain) => return connect(&mut explain.statement, runtime),
        Statement::CopyTo(copy) => (std::slice::from_ref(&copy.target), &mut copy.options),
        Statement::CreateExternalTable(create)
            if !create.file_type.eq_ignore_ascii_case("delta") =>
        {
            (&create.locations[..], &mut create.options)
        }
        _ => return Ok(()),
    };
    let Some(url) = locations.first().and_then(|location| url::Url::parse(location).ok()) else {
        return Ok(());
    };
    let Some(service) = Service::of(&url) else { return Ok(()) };
    let ours = options.extract_if(.., |(name, _)| service.option(name).is_some());
    let text = |value: datafusion::sql::sqlparser::ast::Value| {
        value.clone().into_string().unwrap_or_else(|| value.to_string())
    };
    let ours = StoreOptions(ours.map(|(name, value)| (name, text(value))).collect());
    if !ours.0.is_empty() || runtime.object_store_registry.get_store(&url).is_err() {
        service.register(&url, &ours, runtime)?;
    }
    Ok(())
}

#[cfg(not(feature = "cloud"))]
pub(super) fn connect(_: &mut Statement, _: &RuntimeEnv) -> Result<()> {
    Ok(())
}

/// A syntax error without the word that it found, if that may be a secret among `OPTIONS`.
pub(super) fn hide_options(error: DataFusionError, tokens: &[TokenWithSpan]) -> DataFusionError {
    let DataFusionError::SQL(cause, _) = error.find_root() else { return error };
    let ParserError::ParserError(message) = &**cause else { return error };
    let opens = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::OPTIONS);
    let options = tokens.iter().position(opens).map_or(&[][..], |at| &tokens[at + 1..]);
    let is_found = |token: &&TokenWithSpan| message.ends_with(&token.span.start.to_string());
    match (options.iter().find(is_found), message.split_once(", found: ")) {
        (Some(token), Some((expected, _))) => {
            ParserError::ParserError(format!("{expected}{}", token.span.start)).into()
        }
        _ => error,
    }
}
