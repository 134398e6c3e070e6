//! Spark's spellings of the table functions, which are put as calls before a statement is parsed.

mod maintenance;

use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::error::bail;
use crate::sql::files::READERS;

type Tokens = [TokenWithSpan];

const HISTORY: &str = r#"SELECT version, "timestamp", operation, parameters AS "operationParameters",
    metrics AS "operationMetrics", message AS "userMetadata", engine AS "engineInfo" FROM lake_history"#;

/// The words before a time or a version, and the option that each stands for.
const AS_OF: [(&str, &str); 4] = [
    ("version", "version"),
    ("system_version", "version"),
    ("timestamp", "timestamp"),
    ("system_time", "timestamp"),
];

/// `tokens` has no spaces or comments.
pub(super) fn expand(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let start = ["explain", "analyze", "verbose"]
        .iter()
        .fold(0, |at, word| at + usize::from(is(&tokens, at, word)));
    if let Some(query) = maintenance::statement(&tokens[start..])? {
        tokens.splice(start.., query);
    } else if let Some(query) = statement(&tokens[start..])? {
        tokens.splice(start.., query);
    }
    if is(&tokens, 0, "reset") && is(&tokens, 1, "lake") {
        bail!(Unsupported, "RESET does not take a setting of lake; SET it to its default");
    }
    if ["set", "time", "zone"].iter().enumerate().all(|(at, word)| is(&tokens, at, word)) {
        let is_reset = is(&tokens, 3, "default") || is(&tokens, 3, "local");
        let length =
            3 + usize::from(is_reset || tokens.get(3).is_some_and(|own| *own == Token::Eq));
        let setting = "datafusion.execution.time_zone";
        tokens.splice(
            ..length,
            words(&if is_reset { format!("RESET {setting}") } else { format!("SET {setting} =") })?,
        );
    }
    let mut at = 0;
    while at < tokens.len() {
        if let Some((length, call)) = time_travel(&tokens, at)? {
            tokens.splice(at..at + length, call);
        }
        at += 1;
    }
    Ok(tokens)
}

fn is(tokens: &Tokens, at: usize, word: &str) -> bool {
    matches!(tokens.get(at).map(|t| &t.token), Some(Token::Word(own)) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word))
}

fn words(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&GenericDialect, text)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}

/// How many tokens a table's name or quoted path takes, and it as a function's argument.
fn table(tokens: &Tokens) -> Option<(usize, TokenWithSpan)> {
    let is_word = |token: &TokenWithSpan| matches!(token.token, Token::Word(_));
    let first = tokens.first()?;
    if !is_word(first) {
        return matches!(first.token, Token::SingleQuotedString(_)).then(|| (1, first.clone()));
    }
    let parts = tokens[1..]
        .chunks_exact(2)
        .take_while(|pair| pair[0] == Token::Period && is_word(&pair[1]));
    let name = &tokens[..1 + 2 * parts.count()];
    let spelling = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => quoted(&word.value, '"'),
        other => other.to_string(),
    };
    let text = match name {
        [_, _, TokenWithSpan { token: Token::Word(path), .. }]
            if is(name, 0, "delta") && path.value.contains('/') =>
        {
            path.value.clone()
        }
        [TokenWithSpan { token: Token::Word(word), .. }] if word.quote_style.is_none() => {
            word.value.clone()
        }
        _ => name.iter().map(spelling).collect(),
    };
    Some((name.len(), TokenWithSpan::new(Token::SingleQuotedString(text), first.span)))
}

/// Reads `VERSION AS OF value` and its like. Returns its length, and it as a further argument.
fn as_of(tokens: &Tokens) -> Result<Option<(usize, Vec<TokenWithSpan>)>> {
    let at = usize::from(is(tokens, 0, "for"));
    let option = AS_OF.iter().find(|(word, _)| is(tokens, at, word));
    let Some((_, option)) = option.filter(|_| is(tokens, at + 1, "as") && is(tokens, at + 2, "of"))
    else {
        return Ok(None);
    };
    let rest = &tokens[at + 3..];
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(rest.to_vec());
    if parser.peek_token() == Token::Comma || is(rest, 0, "from") {
        return Ok(None);
    }
    parser.parse_expr()?;
    let value = &rest[..parser.index().min(rest.len())];
    Ok(Some((at + 3 + value.len(), [&words(&format!(", {option} =>"))?, value].concat())))
}

fn call(function: &str, table: TokenWithSpan, options: &Tokens) -> Result<Vec<TokenWithSpan>> {
    Ok([&words(&format!("{function}("))?, &[table][..], options, &words(")")?].concat())
}

/// `DESCRIBE HISTORY`, `DESCRIBE DETAIL`, `DESCRIBE` of files and `RESTORE`, as queries.
fn statement(tokens: &Tokens) -> Result<Option<Vec<TokenWithSpan>>> {
    if is(tokens, 0, "describe") || is(tokens, 0, "desc") {
        if tokens.get(1).is_some_and(|own| matches!(own.token, Token::SingleQuotedString(_)))
            || READERS.iter().any(|reader| is(tokens, 1, reader.name))
                && tokens.get(2).is_some_and(|own| *own == Token::LParen)
        {
            return Ok(Some([&words("DESCRIBE SELECT * FROM")?, &tokens[1..]].concat()));
        }
        let query = [("history", HISTORY), ("detail", "SELECT * FROM lake_detail")]
            .into_iter()
            .find(|(word, _)| is(tokens, 1, word));
        let (Some((_, query)), Some((length, name))) = (query, tokens.get(2..).and_then(table))
        else {
            return Ok(None);
        };
        return Ok(Some([&call(query, name, &[])?, &tokens[2 + length..]].concat()));
    }
    if !is(tokens, 0, "restore") {
        return Ok(None);
    }
    let rest = &tokens[1 + usize::from(is(tokens, 1, "table"))..];
    if let Some((length, name)) = table(rest)
        && let rest = &rest[length + usize::from(is(rest, length, "to"))..]
        && let Some((length, option)) = as_of(rest)?
        && rest[length..].iter().all(|token| *token == Token::SemiColon)
    {
        return call("SELECT * FROM lake_restore", name, &option).map(Some);
    }
    bail!(InvalidInput, "expected RESTORE TABLE t TO VERSION AS OF n, or TO TIMESTAMP AS OF 'time'")
}

/// If a table `AS OF` some time starts here, how many tokens it takes, and a scan of it by its
/// name.
fn time_travel(tokens: &Tokens, at: usize) -> Result<Option<(usize, Vec<TokenWithSpan>)>> {
    let Some(before) = at.checked_sub(1) else { return Ok(None) };
    let follows_table_word =
        ["from", "join", "using", "into", "update"].iter().any(|word| is(tokens, before, word));
    if !(follows_table_word || [Token::Comma, Token::LParen].contains(&tokens[before].token))
        || is(tokens, at, "select")
    {
        return Ok(None);
    }
    let Some((name_length, name)) = table(&tokens[at..]) else { return Ok(None) };
    let Some((length, option)) = as_of(&tokens[at + name_length..])? else { return Ok(None) };
    let mut scan = call("lake_scan", name, &option)?;
    let (last, rest) = (&tokens[at + name_length - 1], &tokens[at + name_length + length..]);
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(rest.to_vec());
    if matches!(last.token, Token::Word(_)) && parser.maybe_parse_table_alias()?.is_none() {
        scan.extend([&words("AS")?, std::slice::from_ref(last)].concat());
    }
    Ok(Some((name_length + length, scan)))
}
