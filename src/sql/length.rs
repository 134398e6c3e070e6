//! Refusing SQL that is too long to plan inside the limit, before it is parsed.

use datafusion::error::Result;

use crate::memory::{Budget, Whole};

/// What tokens, syntax trees and plans take: for each byte of text, each space, and each word,
/// number, string or symbol.
const PER_BYTE: usize = 16;
const PER_SPACE: usize = 512;
const PER_TOKEN: usize = 1024;

pub(super) fn admit(text: &str, budget: &Budget) -> Result<()> {
    budget.admit(
        Whole::Statement,
        planning_bytes(text),
        format_args!("a statement of {} bytes", text.len()),
    )
}

/// Estimates the memory that planning takes, without the tokenizer, which would take much of it.
fn planning_bytes(text: &str) -> usize {
    let (mut rest, mut bytes) = (text, text.len().saturating_mul(PER_BYTE));
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = rest.chars().next() {
        let tail = &rest[first.len_utf8()..];
        let after = |end: &str| tail.split_once(end).map_or("", |(_, after)| after);
        rest = match first {
            '\'' => after("'"),
            '"' => after("\""),
            '-' if tail.starts_with('-') => after("\n"),
            '/' if tail.starts_with('*') => after("*/"),
            _ if is_word(first) => tail.trim_start_matches(is_word),
            _ => tail,
        };
        bytes = bytes.saturating_add(if first.is_whitespace() { PER_SPACE } else { PER_TOKEN });
    }
    bytes
}
