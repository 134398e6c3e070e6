//! A statement's tokens, the caps on their number, and the positions of errors among them.

use datafusion::common::{Diagnostic, Span, plan_datafusion_err};
use datafusion::config;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer;
use datafusion::sql::sqlparser::tokenizer::{
    Location, Token, TokenWithSpan, Tokenizer, TokenizerError,
};

use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;
use crate::provider::budget;
use crate::sql::dialect::WeirDialect;

/// The bytes of the memory limit that a statement needs for each byte, space, token and SELECT.
const PER_BYTE: usize = 16;
const PER_SPACE: usize = 256;
const PER_TOKEN: usize = 1152;
const PER_SELECT: usize = 64 << 10;
/// A chain such as `a OR b OR c` is a tree as deep as it is long, and each level takes stack.
const MAX_DEPTH: usize = 4096;

pub(super) fn dialect(state: &SessionState) -> Result<Box<dyn Dialect>> {
    let name = &state.config_options().sql_parser.dialect;
    if *name == config::Dialect::Generic {
        return Ok(Box::new(WeirDialect));
    }
    dialect_from_str(name).ok_or_else(|| plan_datafusion_err!("there is no SQL dialect '{name}'"))
}

/// The tokens of `text`, without spaces and comments. Refuses text that is too large to plan.
pub(crate) fn tokenize(text: &str, state: &SessionState) -> Result<Vec<TokenWithSpan>> {
    let (budget, dialect) = (budget(state), dialect(state)?);
    admit(text.len(), "bytes", PER_BYTE, &budget)?;
    // The tokenizer cannot be stopped, and any byte may be a token, so it gets growing prefixes.
    let (mut tokens, mut end, mut outcome) = (vec![], 0, Ok(()));
    while end < text.len() {
        end = text.ceil_char_boundary(end + budget.allowance(InputLimit::Statement) / PER_SPACE);
        tokens.clear();
        outcome =
            Tokenizer::new(&*dialect, &text[..end]).tokenize_with_location_into_buf(&mut tokens);
        admit(tokens.len(), "tokens and spaces", PER_SPACE, &budget)?;
    }
    outcome.map_err(|cause @ TokenizerError { location, .. }| {
        locate(ParserError::from(cause).into(), location)
    })?;
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    tokens.shrink_to_fit();
    check_size(&tokens, state).map(|()| tokens)
}

/// Refuses tokens that are too many, or too deeply chained, to plan.
pub(super) fn check_size(tokens: &[TokenWithSpan], state: &SessionState) -> Result<()> {
    let admit = |count, what, bytes_each| admit(count, what, bytes_each, &budget(state));
    let depth = depth(tokens);
    if depth > MAX_DEPTH {
        bail!(
            TooLarge,
            "the statement chains more than {MAX_DEPTH} operators, the limit on the depth of SQL; \
             put its values in an IN list, in VALUES or in a table"
        );
    }
    // Each level of a tree may keep a list of what is below it.
    admit(tokens.len(), "tokens", PER_TOKEN.max(4 * depth))?;
    let selects = tokens.iter().filter(|own| keyword(own) == Keyword::SELECT).count();
    admit(selects, "SELECTs", PER_SELECT)
}

fn admit(count: usize, what: &str, bytes_each: usize, budget: &Budget) -> Result<()> {
    let subject = format_args!("a statement of {count} {what}");
    budget.admit(InputLimit::Statement, count.saturating_mul(bytes_each), subject)
}

pub(super) fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword }
}

/// Gives an error a diagnostic with the position that it is about.
pub(crate) fn locate(error: DataFusionError, start: Location) -> DataFusionError {
    let span = Span::try_from_sqlparser_span(tokenizer::Span::new(start, start));
    let diagnostic = Diagnostic::new_error(error.message(), span);
    error.with_diagnostic(diagnostic)
}

/// Locates a syntax error, which sqlparser gives only as text. A token among `OPTIONS` may be a
/// credential, and so is not quoted.
pub(super) fn locate_syntax(error: DataFusionError, tokens: &[TokenWithSpan]) -> DataFusionError {
    let DataFusionError::SQL(cause, _) = error.find_root() else { return error };
    let ParserError::ParserError(message) = &**cause else { return error };
    let Some(at) = tokens.iter().position(|own| message.ends_with(&own.span.start.to_string()))
    else {
        let end = tokens.last().filter(|_| message.ends_with("EOF")).map(|last| last.span.end);
        return end.into_iter().fold(error, locate);
    };
    let start = tokens[at].span.start;
    match message.split_once(", found: ") {
        Some((expected, _)) if tokens[..at].iter().any(|own| keyword(own) == Keyword::OPTIONS) => {
            ParserError::ParserError(format!("{expected}{start}")).into()
        }
        _ => locate(error, start),
    }
}

/// The chains inside one pair of brackets, by how tightly their operators bind.
#[derive(Default)]
struct Chains {
    open: [usize; 4],
    longest: [usize; 4],
    /// The depth of the deepest brackets within.
    inner: usize,
}

impl Chains {
    fn extend(&mut self, binding: usize) {
        self.open[binding] += 1;
        self.open[binding + 1..].fill(0);
        self.longest[binding] = self.longest[binding].max(self.open[binding]);
    }

    fn depth(&self) -> usize {
        self.longest.iter().sum::<usize>() + self.inner
    }
}

/// An estimate of the greatest depth of the syntax tree. It must be known before parsing, since
/// even dropping a deeper tree could overflow the stack.
fn depth(tokens: &[TokenWithSpan]) -> usize {
    use Keyword::*;
    let (mut outer, mut chains) = (Vec::<Chains>::new(), Chains::default());
    for token in tokens {
        match (&token.token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                outer.push(std::mem::take(&mut chains))
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                let inner = std::mem::replace(&mut chains, outer.pop().unwrap_or_default());
                chains.inner = chains.inner.max(inner.depth() + 1);
            }
            (Token::Comma, _) | (_, WHEN | THEN) => chains.open[1..].fill(0),
            (_, UNION | EXCEPT | INTERSECT | JOIN) => chains.extend(0),
            (_, OR) => chains.extend(1),
            (_, AND) => chains.extend(2),
            (_, IS | IN | LIKE | ILIKE | AT | COLLATE) => chains.extend(3),
            (
                Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period,
                _,
            ) => {}
            _ => chains.extend(3),
        }
    }
    outer.iter().map(Chains::depth).sum::<usize>() + chains.depth() + outer.len()
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[test]
    fn chains_are_deep_and_lists_are_not() {
        let state = SessionContext::new().state();
        let repeated = |piece: &str, times| depth(&tokenize(&piece.repeat(times), &state).unwrap());
        assert_eq!(repeated("x <= 1 AND y || 'a or b' = z OR ", 100), 100 + 1 + 2);
        assert_eq!(repeated("SELECT a, b UNION ALL ", 100), 100);
        assert_eq!(repeated("(1, -2), ", 100), 2);
        assert_eq!(repeated("WHEN x = 1 THEN y + 1 -- and\n", 100), 1);
        assert_eq!(repeated("(a + b + c) + d", 1), 4);
    }
}
