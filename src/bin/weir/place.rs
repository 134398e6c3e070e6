//! Pointing at the part of a statement that an error is about.

use console::measure_text_width;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::script::Statement;

/// A longer statement is not cut into tokens.
const MAX_BYTES: usize = 64 << 10;
/// The characters to show on each side of the place.
const CONTEXT: usize = 36;
/// What comes before an unknown name, in DataFusion's messages and in Weir's.
const BEFORE_NAME: [&str; 11] = [
    "No field named ",
    "no column ",
    "no option ",
    "there is no table ",
    "table lacks: ",
    "table property '",
    "Invalid function '",
    "table function '",
    "planning: table '",
    "error: Table '",
    "Config value ",
];

/// Adds to a message its place in the `file` that the statement came from, and that line.
pub(crate) fn point(message: &str, statement: &Statement, file: Option<&str>) -> String {
    let text = &*statement.text;
    let found = match statement.may_have_secrets() || text.len() > MAX_BYTES {
        true => None,
        false => of_syntax(message, text).or_else(|| Some((message, of_name(message, text)?))),
    };
    let Some((message, Location { line, column })) = found else {
        return file.map_or(message.to_owned(), |file| {
            format!("{message}\n --> {file}:{}", statement.line)
        });
    };
    let number = statement.line + line.saturating_sub(1);
    let line = text.split('\n').nth(line.saturating_sub(1) as usize).unwrap_or_default();
    let line: Vec<_> = line.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let at = (column as usize).saturating_sub(1).min(line.len());
    let (start, end) = (at.saturating_sub(CONTEXT), line.len().min(at + CONTEXT));
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let before = format!("{}{}", dots(start > 0), String::from_iter(&line[start..at]));
    let after =
        format!("{}{}", String::from_iter(&line[at..end]).trim_end(), dots(end < line.len()));
    let word = after.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
    let marks =
        " ".repeat(measure_text_width(&before)) + &"^".repeat(measure_text_width(word).max(1));
    let file = file.map(|file| format!("\n --> {file}:{number}")).unwrap_or_default();
    format!("{message}{file}\n{number:>4} | {before}{after}\n     | {marks}")
}

/// A parser's message without its place, and the place.
fn of_syntax<'a>(message: &'a str, text: &str) -> Option<(&'a str, Location)> {
    if message.ends_with("found: EOF") {
        let column = text.rsplit('\n').next()?.chars().count() + 1;
        return Some((message, Location::new(text.split('\n').count() as u64, column as u64)));
    }
    let (message, place) = message.rsplit_once(" at Line: ")?;
    let (line, column) = place.split_once(", Column: ")?;
    Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
}

/// Where a statement has the name that a message calls unknown.
fn of_name(message: &str, text: &str) -> Option<Location> {
    let (_, rest) = BEFORE_NAME.iter().find_map(|before| message.split_once(before))?;
    let name = rest.split([' ', '\n', ';', ',']).next()?.replace(['"', '\''], "");
    let name = name.trim_end_matches('.').to_lowercase();
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().ok()?;
    let spellings = Vec::from_iter(tokens.iter().map(|token| match &token.token {
        Token::Word(word) => word.value.to_lowercase(),
        Token::SingleQuotedString(text) => text.to_lowercase(),
        other => other.to_string(),
    }));
    // Another table may have a column of that name, so the qualifier is looked for first.
    let qualified =
        spellings.windows(3).position(|parts| parts[1] == "." && parts.concat() == name);
    let last = name.rsplit('.').next()?;
    let bare = || spellings.iter().position(|own| *own == name || own == last);
    Some(tokens[qualified.map(|at| at + 2).or_else(bare)?].span.start)
}
