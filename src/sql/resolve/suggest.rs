//! Adding a position, and the nearest known name, to an error about an unknown name.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Word};

use crate::catalog::{SchemaFolder, nearest_table};
use crate::error::{Error, nearest};
use crate::sql::files::READERS;
use crate::sql::parse::{locate, tokenize};
use crate::types::is_same_name;

const NO_TABLE: &str = "; SHOW TABLES lists the tables, CREATE EXTERNAL TABLE attaches one, and a \
                        query can read a path in single quotes";

/// DataFusion suggests columns and scalar functions itself, and gives their positions in the
/// statement's `text`. The error keeps its variant.
pub(crate) async fn explain_unknown_name(
    mut error: DataFusionError,
    text: &str,
    state: &SessionState,
) -> DataFusionError {
    let mut unknown = Error::unknown_name(&error).map(str::to_owned);
    if let Some(message) = message_of(&mut error)
        && let Some((name, hint)) = hint(message, state).await
    {
        unknown = Some(name);
        if !hint.is_empty() {
            *message = format!("{}{hint}", message.trim_end_matches('.'));
        }
    }
    if let DataFusionError::SchemaError(cause, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, .. } = &**cause
    {
        unknown = Some(field.name.clone());
    }
    let Some(name) = unknown else { return error };
    // DataFusion's own position is that of the first part of a qualified name.
    let span = error.iter().find_map(|own| own.diagnostic()?.span);
    let from = span.map(|own| Location::new(own.start.line, own.start.column));
    let is_name = |own: &TokenWithSpan| match &own.token {
        Token::Word(Word { value, .. }) | Token::SingleQuotedString(value) => {
            is_same_name(value, &name)
        }
        _ => false,
    };
    let mut tokens = tokenize(text, state).into_iter().flatten();
    match tokens.find(|own| Some(own.span.start) >= from && is_name(own)) {
        Some(token) => locate(error, token.span.start),
        None => error,
    }
}

fn message_of(error: &mut DataFusionError) -> Option<&mut String> {
    use DataFusionError::{Collection, Configuration, Context, Diagnostic, Execution, Plan};
    match error {
        Context(_, inner) | Diagnostic(_, inner) => message_of(inner),
        Collection(errors) => message_of(errors.first_mut()?),
        Plan(message) | Configuration(message) | Execution(message) => Some(message),
        _ => None,
    }
}

/// The unknown name in one of DataFusion's messages, and what to add to the message.
async fn hint(message: &str, state: &SessionState) -> Option<(String, String)> {
    let (kind, rest) = message.split_once(['\'', '"'])?;
    let name = rest.split(['\'', '"']).next()?.rsplit('.').next()?;
    let hint = match kind.trim_end() {
        "table" | "Table" if rest.ends_with(" not found") || rest.ends_with(" doesn't exist.") => {
            match (nearest_table(name, state).await, SchemaFolder::of(state, &"".into())) {
                (hint, _) if !hint.is_empty() => hint,
                (_, Some(own)) => format!(" in the warehouse '{}'{NO_TABLE}", own.location()),
                _ => NO_TABLE.to_owned(),
            }
        }
        "table function" => {
            let functions = state.table_functions().keys().map(String::as_str);
            nearest(name, functions.chain(READERS.iter().map(|reader| reader.name)))
        }
        "Config value" => {
            let settings = state.config_options().entries();
            nearest(name, settings.iter().filter_map(|setting| setting.key.rsplit('.').next()))
        }
        _ => return None,
    };
    Some((name.to_owned(), hint))
}
