//! The objects of a JSON file: one after another, or in an array.

use std::borrow::Cow;

use datafusion::error::{DataFusionError, Result};
use serde_json::value::RawValue;

use super::decode::Text;
use crate::error::error;
use crate::load::value::members;

type Members<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// Finds where each object ends, so that only one is in memory, and has it parsed.
pub(super) struct Objects<'a> {
    text: Text<'a>,
    after: After,
    object: Vec<u8>,
}

/// What was read last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum After {
    /// An object or an array of them, or nothing.
    Whole,
    Bracket,
    Item,
    Comma,
}

impl<'a> Objects<'a> {
    pub(super) fn new(text: Text<'a>) -> Self {
        Self { text, after: After::Whole, object: vec![] }
    }

    /// The next object, and the line that it starts on.
    pub(super) fn next(&mut self) -> Result<Option<(u64, Members<'_>)>> {
        loop {
            let next = self.text.skip_to(|byte| !byte.is_ascii_whitespace())?;
            self.after = match (self.after, next) {
                (After::Whole, None) => return Ok(None),
                (After::Whole, Some(b'{')) => break,
                (After::Bracket | After::Comma, Some(b'{')) => {
                    self.after = After::Item;
                    break;
                }
                (After::Whole, Some(b'[')) => After::Bracket,
                (After::Bracket | After::Item, Some(b']')) => After::Whole,
                (After::Item, Some(b',')) => After::Comma,
                (_, None) => return Err(self.invalid(self.text.line, "its array is cut short")),
                (After::Item, _) => return Err(self.invalid(self.text.line, "expected , or ]")),
                _ => return Err(self.invalid(self.text.line, "expected an object for each row")),
            };
            self.text.consume(1);
        }
        let line = self.text.line;
        let read = self.read_object(line);
        match (members(str::from_utf8(&self.object).unwrap_or_default()), read) {
            // An object that seems too large more often lacks a brace, and the parser sees where.
            (Err(cause), Err(error)) if cause.is_eof() => Err(error),
            (Ok(members), read) => read.map(|()| Some((line, members))),
            (Err(cause), _) => {
                let message = cause.to_string();
                let message =
                    message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
                let later = line + cause.line().saturating_sub(1) as u64;
                let place = if later > line { format!(" on line {later}") } else { String::new() };
                Err(self.invalid(line, &format!("{message}{place}")))
            }
        }
    }

    fn read_object(&mut self, line: u64) -> Result<()> {
        self.object.clear();
        let (mut depth, mut is_in_string, mut is_escaped) = (0, false, false);
        loop {
            let next = self.text.peek()?;
            let end = next.iter().position(|byte| {
                match byte {
                    _ if is_escaped => is_escaped = false,
                    b'\\' => is_escaped = true,
                    b'"' => is_in_string = !is_in_string,
                    b'{' if !is_in_string => depth += 1,
                    b'}' if !is_in_string => depth -= 1,
                    _ => {}
                }
                depth == 0
            });
            let read = end.map_or(next.len(), |end| end + 1);
            self.object.extend_from_slice(&next[..read]);
            self.text.consume(read);
            if end.is_some() || read == 0 {
                return Ok(());
            }
            self.text.admit(self.object.len(), line, "many rows may be nested")?;
        }
    }

    fn invalid(&self, line: u64, cause: &str) -> DataFusionError {
        error!(
            InvalidInput,
            "{}: it is not valid JSON: {cause}; mend it",
            self.text.file.line(line)
        )
    }
}
