//! `OPTIMIZE`, `REORG` and `VACUUM`.

use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Tokens, call, is, quoted, table, words};
use crate::error::bail;

/// A function's options, from what follows the table's name.
type CallOptions = Option<Vec<String>>;
type Read = fn(&Tokens) -> CallOptions;

/// Each statement's first word, its function, how to read it, and its form.
const STATEMENTS: [(&str, &str, Read, &str); 3] = [
    ("optimize", "lake_compact", optimize, "OPTIMIZE t [WHERE ...] [ZORDER BY (a, b)]"),
    ("reorg", "lake_rewrite_deletes", reorg, "REORG TABLE t [WHERE ...] APPLY (PURGE)"),
    ("vacuum", "lake_vacuum", vacuum, "VACUUM t [RETAIN n HOURS] [DRY RUN]"),
];

/// The statement as a query, if it is one of these.
pub(super) fn statement(tokens: &Tokens) -> Result<Option<Vec<TokenWithSpan>>> {
    let Some((_, function, read, form)) = STATEMENTS.iter().find(|(word, ..)| is(tokens, 0, word))
    else {
        return Ok(None);
    };
    let end = tokens.iter().rposition(|token| *token != Token::SemiColon).map_or(0, |at| at + 1);
    let rest = &tokens[1 + usize::from(is(tokens, 1, "table"))..end];
    let Some((name, Some(options))) =
        table(rest).map(|(length, name)| (name, read(&rest[length..])))
    else {
        bail!(InvalidInput, "expected {form}");
    };
    let options: String =
        options.iter().map(|option| format!(", {}", quoted(option, '\''))).collect();
    call(&format!("SELECT * FROM {function}"), name, &words(&options)?).map(Some)
}

fn optimize(tokens: &Tokens) -> CallOptions {
    let is_zorder = |&at: &usize| is(tokens, at, "zorder") && is(tokens, at + 1, "by");
    let Some(at) = (0..tokens.len()).find(is_zorder) else { return filter(tokens) };
    let columns = match &tokens[at + 2..] {
        [open, columns @ .., close] if *open == Token::LParen && *close == Token::RParen => columns,
        columns => columns,
    };
    Some([filter(&tokens[..at])?, vec![format!("zorder_by={}", text(columns))]].concat())
}

fn reorg(tokens: &Tokens) -> CallOptions {
    let (start, end) = tokens.split_at(tokens.len().checked_sub(4)?);
    let purges = is(end, 0, "apply")
        && end[1] == Token::LParen
        && is(end, 2, "purge")
        && end[3] == Token::RParen;
    Some([filter(start).filter(|_| purges)?, vec!["purge=true".to_owned()]].concat())
}

fn vacuum(mut tokens: &Tokens) -> CallOptions {
    let mut options = vec![];
    while !tokens.is_empty() {
        let hours = Some(2 + usize::from(tokens.get(1).is_some_and(|sign| *sign == Token::Minus)));
        let hours = hours.filter(|&at| {
            is(tokens, 0, "retain") && (is(tokens, at, "hours") || is(tokens, at, "hour"))
        });
        if let Some(end) = hours {
            options.push(format!("retain_hours={}", text(&tokens[1..end]).replace(' ', "")));
            tokens = &tokens[end + 1..];
        } else if is(tokens, 0, "dry") && is(tokens, 1, "run") {
            options.push("dry_run=true".to_owned());
            tokens = &tokens[2..];
        } else {
            return None;
        }
    }
    Some(options)
}

/// Reads `[WHERE ...]`.
fn filter(tokens: &Tokens) -> CallOptions {
    match tokens {
        [] => Some(vec![]),
        [_, condition @ ..] if is(tokens, 0, "where") && !condition.is_empty() => {
            Some(vec![format!("filter={}", text(condition))])
        }
        _ => None,
    }
}

/// SQL that has these tokens. Their own `Display` does not escape quotes.
fn text(tokens: &Tokens) -> String {
    let spell = |token: &TokenWithSpan| match &token.token {
        Token::SingleQuotedString(text)
        | Token::NationalStringLiteral(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text) => quoted(text, '\''),
        Token::Word(word) if word.quote_style.is_some() => quoted(&word.value, '"'),
        other => other.to_string(),
    };
    tokens.iter().map(spell).collect::<Vec<_>>().join(" ")
}
