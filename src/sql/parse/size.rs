//! Refusing SQL that is too long or too deep to plan, before it is parsed.

use datafusion::error::Result;

use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;

/// What tokens, syntax trees and plans take: for each byte of text, each space, each word, number,
/// string or symbol, and each SELECT.
const PER_BYTE: usize = 16;
const PER_SPACE: usize = 256;
const PER_TOKEN: usize = 1024;
const PER_SELECT: usize = 48 << 10;
/// Each level of a tree may keep a list of what is below it.
const PER_TOKEN_AND_LEVEL: usize = 4;

/// A chain such as `a OR b OR c` is a tree as deep as it is long, and each level takes stack.
const MAX_DEPTH: usize = 4096;

pub(crate) fn admit(text: &str, budget: &Budget) -> Result<()> {
    let depth = depth(text);
    if depth > MAX_DEPTH {
        bail!(
            TooLarge,
            "the statement chains more than {MAX_DEPTH} operators, the limit on the depth of SQL; \
             put its values in an IN list, in VALUES or in a table"
        );
    }
    let bytes = |token: &str| match token {
        _ if token.starts_with(char::is_whitespace) => PER_SPACE,
        _ if token.eq_ignore_ascii_case("select") => PER_SELECT,
        _ => PER_TOKEN + PER_TOKEN_AND_LEVEL * depth,
    };
    let needed =
        tokens(text).map(bytes).fold(text.len().saturating_mul(PER_BYTE), usize::saturating_add);
    budget.admit(InputLimit::Statement, needed, format_args!("a statement of {} bytes", text.len()))
}

/// Whether a character is part of an operator, and cannot start a comment.
fn is_operator(character: char) -> bool {
    "+*%<>=!|&^~:@".contains(character)
}

/// Splits text roughly as the tokenizer would, without the memory that it takes.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let tail = &text[first.len_utf8()..];
        let after = |end: &str| tail.split_once(end).map_or("", |(_, after)| after);
        let rest = match first {
            '\'' => after("'"),
            '"' => after("\""),
            '-' if tail.starts_with('-') => after("\n"),
            '/' if tail.starts_with('*') => after("*/"),
            _ if is_word(first) => tail.trim_start_matches(is_word),
            _ if is_operator(first) => tail.trim_start_matches(is_operator),
            _ => tail,
        };
        let token = &text[..text.len() - rest.len()];
        text = rest;
        Some(token)
    })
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

/// About the most that the depth of the text's syntax tree can be.
fn depth(text: &str) -> usize {
    let (mut outer, mut chains) = (Vec::<Chains>::new(), Chains::default());
    for token in tokens(text) {
        let is = |words: &[&str]| words.iter().any(|word| token.eq_ignore_ascii_case(word));
        match token {
            "(" | "[" | "{" if outer.len() > MAX_DEPTH => return outer.len(),
            "(" | "[" | "{" => outer.push(std::mem::take(&mut chains)),
            ")" | "]" | "}" => {
                let inner = std::mem::replace(&mut chains, outer.pop().unwrap_or_default());
                chains.inner = chains.inner.max(inner.depth() + 1);
            }
            "-" | "/" => chains.extend(3),
            _ if token.starts_with(is_operator) => chains.extend(3),
            _ if is(&["is", "in", "like", "ilike", "at", "collate"]) => chains.extend(3),
            _ if is(&["and"]) => chains.extend(2),
            _ if is(&["or"]) => chains.extend(1),
            _ if is(&["union", "except", "intersect", "join"]) => chains.extend(0),
            _ if is(&[",", "when", "then"]) => chains.open[1..].fill(0),
            _ => {}
        }
    }
    outer.iter().map(Chains::depth).sum::<usize>() + chains.depth()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_are_deep_and_lists_are_not() {
        let repeated = |piece: &str| depth(&piece.repeat(100));
        assert_eq!(repeated("x <= 1 AND y || 'a or b' = z OR "), 100 + 1 + 2);
        assert_eq!(repeated("SELECT a, b UNION ALL "), 100);
        assert_eq!(repeated("(1, -2), "), 2);
        assert_eq!(repeated("WHEN x = 1 THEN y + 1 -- and\n"), 1);
        assert_eq!(depth("(a + b + c) + d"), 4);
    }
}
