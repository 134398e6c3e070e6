//! Pointing at the part of a statement that an error is about.

use console::measure_text_width;
use datafusion::common::Location;

use super::failure::Failure;
use super::script::Statement;

/// The characters to show on each side of the place.
const CONTEXT: usize = 36;

/// Adds its place to the failure of a statement.
pub(super) fn in_statement(failure: Failure, statement: &Statement, file: Option<&str>) -> Failure {
    match failure {
        Failure::Statement(message, position) => {
            Failure::Statement(annotate(&message, position, statement, file), None)
        }
        other => other,
    }
}

/// Adds to a message its place in the `file` that the statement came from. If the error has a
/// `position` in the statement, also adds that line, with the word there marked.
pub(super) fn annotate(
    message: &str,
    position: Option<Location>,
    statement: &Statement,
    file: Option<&str>,
) -> String {
    let in_file = |line: u64| file.map(|file| format!("\n --> {file}:{line}")).unwrap_or_default();
    let Some(Location { line, column }) = position.filter(|_| !statement.may_have_secrets()) else {
        return format!("{message}{}", in_file(statement.line));
    };
    let message = message.trim_end_matches(&format!(" at Line: {line}, Column: {column}"));
    let number = statement.line + line.saturating_sub(1);
    let line = statement.text.split('\n').nth(line.saturating_sub(1) as usize).unwrap_or_default();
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
    format!("{message}{}\n{number:>4} | {before}{after}\n     | {marks}", in_file(number))
}
