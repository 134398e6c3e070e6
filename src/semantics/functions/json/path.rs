//! The JSON paths that name one value, such as `$.items[0]."unit price"`.

use datafusion::error::Result;

use crate::error::error;

#[derive(Debug)]
pub(crate) enum JsonStep {
    Key(String),
    /// From zero, or from the end if it is negative.
    Index(i64),
}

/// Whether text is a path, and not a key such as `$ref`.
pub(super) fn is_json_path(text: &str) -> bool {
    text.strip_prefix('$').is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

pub(crate) fn parse_json_path(path: &str) -> Result<Vec<JsonStep>> {
    let invalid = || {
        error!(
            InvalidInput,
            "'{path}' is not a path to one JSON value; write one such as '$.items[0].\"unit \
             price\"', with no wildcard"
        )
    };
    let (mut steps, mut rest) = (vec![], path.strip_prefix('$').ok_or_else(invalid)?);
    while !rest.is_empty() {
        let (step, after) = first_step(rest).ok_or_else(invalid)?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

/// The step that `text` starts with, and the rest.
fn first_step(text: &str) -> Option<(JsonStep, &str)> {
    if let Some(member) = text.strip_prefix('.') {
        let (key, rest) = member.split_at(member.find(['.', '[']).unwrap_or(member.len()));
        let is_plain = !["", "*", "**"].contains(&key) && !key.starts_with(['"', '\'']);
        return if is_plain { Some((JsonStep::Key(key.to_owned()), rest)) } else { quoted(member) };
    }
    let inside = text.strip_prefix('[')?;
    if let Some((key, rest)) = quoted(inside) {
        return Some((key, rest.strip_prefix(']')?));
    }
    // DuckDB writes the last item as `[#-1]` too.
    let (index, rest) = inside.split_once(']')?;
    let index = index.strip_prefix('#').filter(|own| own.starts_with('-')).unwrap_or(index);
    Some((JsonStep::Index(index.parse().ok()?), rest))
}

/// A key in quotes, which has no escapes, and the text after it.
fn quoted(text: &str) -> Option<(JsonStep, &str)> {
    let quote = text.chars().next().filter(|first| ['"', '\''].contains(first))?;
    let (key, rest) = text[1..].split_once(quote)?;
    (!key.contains('\\')).then(|| (JsonStep::Key(key.to_owned()), rest))
}
