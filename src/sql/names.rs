//! Finding tables and columns whatever the letter case of their unquoted names.
//!
//! Delta's names ignore case but keep it, and DataFusion's either are lowered or must match. So
//! when a name is not found, and just one that is known differs from it only in case, the
//! statement is spelt that way and planned again. One that plans as it stands is never changed.

use std::collections::HashSet;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// The tokens of a statement, and the spellings that have been tried.
pub(super) struct Spelling {
    pub tokens: Vec<TokenWithSpan>,
    tried: HashSet<String>,
}

impl Spelling {
    pub(crate) fn new(tokens: Vec<TokenWithSpan>) -> Self {
        Self { tokens, tried: HashSet::new() }
    }

    /// Respells a name that `error` may be about, and says whether it did.
    pub(crate) fn correct(&mut self, error: &DataFusionError, state: &SessionState) -> bool {
        let lowers = state.config_options().sql_parser.enable_ident_normalization;
        let known: Vec<String> = match error.find_root() {
            DataFusionError::SchemaError(error, _) => match &**error {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let same = valid_fields
                        .iter()
                        .filter(|valid| valid.name.eq_ignore_ascii_case(&field.name));
                    let tables = |c: &datafusion::common::Column| {
                        c.relation.as_ref().map(|t| t.table().to_owned())
                    };
                    same.flat_map(|valid| [Some(valid.name.clone()), tables(valid)])
                        .flatten()
                        .collect()
                }
                _ => return false,
            },
            DataFusionError::Plan(message) if message.starts_with("table '") => {
                let names = state.schema_for_ref("").map(|schema| schema.table_names());
                let message = message.to_ascii_lowercase();
                let is_meant = |name: &String| {
                    message.contains(&format!(".{}' not found", name.to_ascii_lowercase()))
                };
                names.unwrap_or_default().into_iter().filter(is_meant).collect()
            }
            _ => return false,
        };
        let is_unique = |name: &&String| {
            !known.iter().any(|other| other != *name && other.eq_ignore_ascii_case(name))
        };
        known
            .iter()
            .filter(is_unique)
            .any(|name| self.tried.insert(name.clone()) && self.respell(name, lowers))
    }

    fn respell(&mut self, name: &str, lowers: bool) -> bool {
        let needs_quotes = lowers && name != name.to_ascii_lowercase();
        let mut changed = false;
        for token in &mut self.tokens {
            if let Token::Word(word) = &token.token
                && word.quote_style.is_none()
                && word.value.eq_ignore_ascii_case(name)
                && (needs_quotes || word.value != name)
            {
                token.token = Token::make_word(name, needs_quotes.then_some('"'));
                changed = true;
            }
        }
        changed
    }
}
