//! Looking in the warehouse for the names that a statement may mean, before it is planned.

use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::catalog::Warehouse;
use crate::sql::functions::is_lake_function;
use crate::sql::parse::{Role, roles};
use crate::types::is_same_name;

/// Finds the schemas, tables and views that a statement may mean.
pub(crate) async fn look_up_names(
    warehouse: &Warehouse,
    tokens: &[TokenWithSpan],
    defining: usize,
    default_schema: &str,
) -> Result<()> {
    let word = |at: usize| match &tokens.get(at)?.token {
        Token::Word(word) => Some(&*word.value),
        _ => None,
    };
    let is_word = |at: usize, wanted: &str| word(at).is_some_and(|own| is_same_name(own, wanted));
    if is_word(0, "show") || (0..tokens.len()).any(|at| is_word(at, "information_schema")) {
        return warehouse.list_all().await;
    }
    let is_period = |at: usize| tokens.get(at).is_some_and(|token| *token == Token::Period);
    let mut named: Vec<(&str, Vec<&str>)> = vec![];
    for (at, role) in roles(tokens, defining).into_iter().enumerate() {
        let is_target = at == 1 && is_word(0, "merge") && !is_word(1, "into");
        let Some(table) = word(at).filter(|_| role == Role::Table || is_target) else {
            continue;
        };
        if is_period(at + 1) || is_lake_function(table) {
            continue;
        }
        let schema = at.checked_sub(2).filter(|_| is_period(at - 1)).and_then(word);
        let schema = schema.unwrap_or(default_schema);
        match named.iter_mut().find(|(own, _)| *own == schema) {
            Some((_, tables)) => tables.push(table),
            None => named.push((schema, vec![table])),
        }
    }
    let changes_names = ["create", "drop", "undrop"].iter().any(|verb| is_word(0, verb));
    for (schema, tables) in named {
        match warehouse.schema(schema).await? {
            Some((_, schema)) if changes_names => schema.refresh(&tables).await?,
            Some((_, schema)) => schema.look_for(&tables).await?,
            None => {}
        }
    }
    Ok(())
}
