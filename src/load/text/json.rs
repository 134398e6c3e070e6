//! Parsing a JSON file's objects, in sequence or in an array, and the parts of nested values.
//!
//! The scanner keeps a number's exact digits, and accepts Python's bare `NaN` and `Infinity`.

use bumpalo::Bump;
use memchr::memmem;

use super::finder::Finder;
use crate::load::value::{Positions, TextRows, Value, ValueError, ValueKind, ValueResult};

/// The limit on the scanner's recursion depth.
const MAX_NESTING: usize = 200;
const WORDS: [&str; 6] = ["null", "true", "false", "NaN", "Infinity", "-Infinity"];

/// The last token that the scanner passed outside the rows' objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JsonPosition {
    /// At the start of the file, or after a complete object or array.
    TopLevel,
    Bracket,
    /// An object that is an item of the top-level array.
    Item,
    Comma,
}

pub(super) struct Scanner<'a> {
    text: &'a str,
    pub at: usize,
    /// The row number to put in values and errors.
    pub row: u32,
    string_ends: Finder<'a>,
    arena: &'a Bump,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str, row: u32, arena: &'a Bump) -> Self {
        Self { text, at: 0, row, string_ends: Finder::new(text, *b"\"\\\n"), arena }
    }

    #[cold]
    pub(super) fn expected<T>(&self, what: &str) -> ValueResult<T> {
        let text = self.text[self.at..].lines().next().unwrap_or_default();
        let found = match self.at == self.text.len() {
            true => "but it is cut short".to_owned(),
            false => format!("at {}", Value { text, row: self.row, kind: ValueKind::Text }),
        };
        let cause = format_args!("it is not valid JSON: expected {what} {found}; mend it");
        Err(ValueError::new(self.row, cause))
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while let b' ' | b'\t' | b'\r' | b'\n' = self.text.as_bytes().get(self.at)? {
            self.at += 1;
        }
        Some(self.text.as_bytes()[self.at])
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.text.as_bytes().get(self.at) == Some(&byte) || self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Reads a string whose opening quote has been consumed. Unescapes it only at depth 0.
    #[inline(always)]
    fn string(&mut self, depth: usize) -> ValueResult<&'a str> {
        let (start, end) = (self.at, self.string_ends.find(self.at));
        self.at = end + 1;
        match self.text.as_bytes().get(end) {
            Some(b'"') => Ok(&self.text[start..end]),
            _ => self.escaped_string(start, end, depth),
        }
    }

    #[inline(never)]
    fn escaped_string(
        &mut self,
        start: usize,
        mut end: usize,
        depth: usize,
    ) -> ValueResult<&'a str> {
        while self.text[end..].starts_with('\\') {
            end = self.string_ends.find(end + 2);
        }
        let text = match self.text[end..].starts_with('"') {
            true if depth > 0 => Some(&self.text[start..end]),
            true => serde_json::from_str(&self.text[start - 1..=end])
                .ok()
                .map(|text: String| &*self.arena.alloc_str(&text)),
            false => None,
        };
        self.at = end + usize::from(text.is_some());
        text.map_or_else(|| self.expected("valid escapes and a closing quote"), Ok)
    }

    /// The next value, or `None` for `null`.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> ValueResult<Option<Value<'a>>> {
        let (next, start, row) = (self.peek(), self.at, self.row);
        let rest = &self.text.as_bytes()[start..];
        let kind = match next {
            Some(b'"') => {
                self.at += 1;
                return Ok(Some(Value { text: self.string(depth)?, row, kind: ValueKind::Text }));
            }
            Some(b'{' | b'[') => self.skip_nested(depth + 1)?,
            _ if matches!(rest, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) => {
                self.at += number_length(rest);
                ValueKind::Literal
            }
            _ if let Some(word) = WORDS.iter().find(|word| rest.starts_with(word.as_bytes())) => {
                self.at += word.len();
                ValueKind::Literal
            }
            _ => return self.expected("a value"),
        };
        Ok((next != Some(b'n')).then(|| Value { text: &self.text[start..self.at], row, kind }))
    }

    #[inline(never)]
    fn skip_nested(&mut self, depth: usize) -> ValueResult<ValueKind> {
        let kind = if self.peek() == Some(b'{') { ValueKind::Object } else { ValueKind::Array };
        if depth > MAX_NESTING {
            return self.expected("less nesting");
        }
        self.parts(kind, depth, |_, _| Ok(())).map(|()| kind)
    }

    /// Gives `visit` each member of an object with its name, or each item of an array.
    fn parts(
        &mut self,
        kind: ValueKind,
        depth: usize,
        mut visit: impl FnMut(&'a str, Option<Value<'a>>) -> ValueResult,
    ) -> ValueResult {
        let mut is_first = true;
        while let Some(name) = self.next_part(kind, std::mem::take(&mut is_first), depth)? {
            visit(name, self.value(depth)?)?;
        }
        Ok(())
    }

    /// Advances to the value of the next member or item, and returns its name, which is empty for
    /// an item. Returns `None` at the end of the object or array.
    fn next_part(
        &mut self,
        kind: ValueKind,
        is_first: bool,
        depth: usize,
    ) -> ValueResult<Option<&'a str>> {
        let ([opening, closing], what) =
            if kind == ValueKind::Object { (*b"{}", "an object") } else { (*b"[]", "an array") };
        if is_first && !self.eat(opening) {
            return self.expected(what);
        } else if self.eat(closing) {
            return Ok(None);
        } else if !is_first && !self.eat(b',') {
            return self.expected(&format!(", or {}", char::from(closing)));
        } else if kind == ValueKind::Array {
            return Ok(Some(""));
        }
        let name = if self.eat(b'"') { Some(self.string(depth)?) } else { None };
        let is_named = name.is_some() && self.eat(b':');
        if is_named { Ok(name) } else { self.expected("a name in quotes and a colon") }
    }

    /// Moves to the next row's object, and says whether there is one.
    pub(super) fn has_row(&mut self, after: &mut JsonPosition) -> ValueResult<bool> {
        loop {
            *after = match (*after, self.peek()) {
                (_, None) => return Ok(false),
                (JsonPosition::TopLevel, Some(b'{')) => return Ok(true),
                (JsonPosition::Bracket | JsonPosition::Comma, Some(b'{')) => {
                    *after = JsonPosition::Item;
                    return Ok(true);
                }
                (JsonPosition::TopLevel, Some(b'[')) => JsonPosition::Bracket,
                (JsonPosition::Bracket | JsonPosition::Item, Some(b']')) => JsonPosition::TopLevel,
                (JsonPosition::Item, Some(b',')) => JsonPosition::Comma,
                (JsonPosition::Item, _) => return self.expected(", or ]"),
                (_, Some(b'[' | b'n' | b'"' | b'0'..=b'9')) => {
                    let cause = "each row must be a JSON object, and this is not one; remove it, or \
                                 save the rows as objects";
                    return Err(ValueError::new(self.row, cause));
                }
                _ => return self.expected("an object for each row"),
            };
            self.at += 1;
        }
    }
}

/// The length of the number that `text` starts with. That of `1.2.3` is 3, and of `007` is 1.
#[inline(always)]
fn number_length(text: &[u8]) -> usize {
    let digits =
        |from: usize| from + text[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    let first = usize::from(text[0] == b'-');
    let mut end = if text[first] == b'0' { first + 1 } else { digits(first + 1) };
    if let [b'.', b'0'..=b'9', ..] = text[end..] {
        end = digits(end + 2);
    }
    match text[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            digits(end + 2)
        }
        _ => end,
    }
}

/// The end of the last complete row, or 0, and the JSON position there. `after` is the position at
/// the start of `text`.
///
/// If the reader `skips_bad_lines`, a block of invalid text ends with a line, and not inside a good row.
pub(super) fn last_boundary(
    text: &str,
    mut after: JsonPosition,
    skips_bad_lines: bool,
) -> (usize, JsonPosition) {
    // No string holds a line break, so `}`, a line break and `{` can only be between two rows.
    let before_line = text[..memmem::rfind(text.as_bytes(), b"\n{").unwrap_or(0)].trim_ascii_end();
    let is_by_lines = skips_bad_lines && after == JsonPosition::TopLevel;
    if before_line.ends_with(|last| last == '}' || is_by_lines && !",:[".contains(last)) {
        return (before_line.len(), JsonPosition::TopLevel);
    }
    let (arena, mut boundary) = (Bump::new(), (0, after));
    let mut scanner = Scanner::new(text, 0, &arena);
    while scanner.has_row(&mut after).is_ok_and(|has_row| has_row) && scanner.skip_nested(1).is_ok()
    {
        boundary = (scanner.at, after);
    }
    // Stopping well before the end means invalid JSON, which parsing the block will report.
    let is_invalid = boundary.0 == 0 && scanner.at + "-Infinity".len() < text.len();
    match (is_invalid, is_by_lines) {
        (true, true) => (text.rfind('\n').unwrap_or(0), JsonPosition::TopLevel),
        (true, false) => (text.len(), after),
        (false, _) => boundary,
    }
}

/// Sorts the members of objects into columns.
#[derive(Default)]
pub(super) struct Members<'a> {
    pub rows: TextRows<'a>,
    positions: Positions,
    /// For each column, the text that last preceded its value, such as `, "id":`. Most objects have
    /// the same members in the same order, so matching this text avoids parsing the name.
    prefixes: Vec<Option<&'a [u8]>>,
    max_columns: usize,
}

impl<'a> Members<'a> {
    pub(super) fn new(max_columns: usize) -> Self {
        Self { max_columns, ..Self::default() }
    }

    /// Reads one object as the scanner's row. `tidy` is applied to the name of each member.
    #[inline(never)]
    pub(super) fn add(&mut self, scanner: &mut Scanner<'a>, tidy: fn(&str) -> &str) -> ValueResult {
        let (bytes, row, mut next) = (scanner.text.as_bytes(), scanner.row, 0);
        loop {
            let (start, mut at) = (scanner.at, next);
            match self.prefixes.get(next) {
                Some(Some(prefix)) if bytes[start..].starts_with(prefix) => {
                    scanner.at += prefix.len()
                }
                _ => {
                    let Some(name) = scanner.next_part(ValueKind::Object, next == 0, 0)? else {
                        return Ok(());
                    };
                    at = self.position(tidy(name), row)?;
                    // Only the first column's prefix may have the opening brace.
                    self.prefixes[at] =
                        ((at == 0) == (next == 0)).then(|| &bytes[start..scanner.at]);
                }
            }
            if let Some(value) = scanner.value(0)? {
                let (name, values) = &mut self.rows.columns[at];
                if values.last().is_some_and(|last| last.row == row) {
                    return Err(ValueError::twice(row).inside(name));
                }
                values.push(value);
            }
            next = at + 1;
        }
    }

    fn position(&mut self, name: &'a str, row: u32) -> ValueResult<usize> {
        let count = self.rows.columns.len();
        match self.positions.find(name) {
            Some(at) => return Ok(at),
            None if count == self.max_columns => return Err(ValueError::too_many_columns(row)),
            None => self.positions.insert(name, count),
        }
        self.rows.columns.push((name, vec![]));
        self.prefixes.push(None);
        Ok(count)
    }
}

/// Runs `read` on a value whose whole text must be JSON. The value may be a CSV field.
fn scan<'a>(
    value: &Value<'a>,
    arena: &'a Bump,
    read: impl FnOnce(&mut Scanner<'a>) -> ValueResult,
) -> ValueResult {
    let mut scanner = Scanner::new(value.text, value.row, arena);
    if !value.is_blank() {
        read(&mut scanner)?;
    }
    scanner.peek().map_or(Ok(()), |_| scanner.expected("no more"))
}

/// The value that a whole text spells, or `None` if that is `null` or blank.
pub(in crate::load) fn whole<'a>(
    text: &Value<'a>,
    arena: &'a Bump,
) -> ValueResult<Option<Value<'a>>> {
    let mut found = None;
    scan(text, arena, |scanner| scanner.value(0).map(|value| found = value)).map(|()| found)
}

/// Splits objects into a column for each member. Each value keeps its object's row.
pub(in crate::load) fn fields<'a>(
    objects: &[Value<'a>],
    max_fields: usize,
    arena: &'a Bump,
) -> ValueResult<TextRows<'a>> {
    let mut members = Members::new(max_fields);
    for object in objects {
        scan(object, arena, |scanner| members.add(scanner, |name| name))?;
    }
    Ok(members.rows)
}

/// Gives `visit` each member of an object with its name, or each item of an array.
pub(in crate::load) fn for_each_part<'a>(
    value: &Value<'a>,
    kind: ValueKind,
    arena: &'a Bump,
    visit: impl FnMut(&'a str, Option<Value<'a>>) -> ValueResult,
) -> ValueResult {
    scan(value, arena, |scanner| scanner.parts(kind, 0, visit))
}
