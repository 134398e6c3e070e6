//! The records of a CSV file.

use bumpalo::Bump;
use memchr::{memchr, memchr2, memrchr2};

use super::finder::Finder;
use crate::load::value::ValueError;

#[derive(Debug, Clone, Copy)]
pub(in crate::load) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether the spaces at the start of a field are padding, and are dropped.
    pub skips_spaces: bool,
}

/// Scans records a field at a time. `at` is the offset of the next byte to read.
pub(super) struct Records<'a> {
    text: &'a str,
    pub at: usize,
    dialect: Dialect,
    field_ends: Finder<'a>,
    /// The first bytes that send a field to the slow path: a quote, or a padding space.
    slow_path_starts: [u8; 2],
    arena: &'a Bump,
}

impl Dialect {
    /// The end of the last complete record, or 0. `text` must begin at the start of a record.
    pub(super) fn last_boundary(&self, text: &str) -> usize {
        let bytes = text.strip_suffix('\r').unwrap_or(text).as_bytes();
        let (mut at, mut boundary) = (0, 0);
        loop {
            let quote =
                self.quote.and_then(|quote| memchr(quote, &bytes[at..])).map(|found| at + found);
            let unquoted = &bytes[at..quote.unwrap_or(bytes.len())];
            boundary = memrchr2(b'\r', b'\n', unquoted).map_or(boundary, |end| at + end + 1);
            let Some(quote) = quote else { return boundary };
            let before = bytes[..quote].iter().rfind(|&&byte| !self.skips_spaces || byte != b' ');
            let is_opening = before.is_none_or(|&byte| self.ends_field(byte));
            match if is_opening { self.closing_quote(bytes, quote) } else { Some((quote, false)) } {
                Some((end, _)) => at = end + 1,
                None => return boundary,
            }
        }
    }

    fn ends_field(&self, byte: u8) -> bool {
        [self.delimiter, b'\r', b'\n'].contains(&byte)
    }

    /// The position of the quote that closes `opening`, and whether the field has any escape.
    pub(super) fn closing_quote(&self, bytes: &[u8], opening: usize) -> Option<(usize, bool)> {
        let (quote, mut at, mut has_escape) = (bytes[opening], opening + 1, false);
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
                return Some((at, has_escape));
            }
            (at, has_escape) = (at + 2, true);
        }
    }
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, at: usize, dialect: Dialect, arena: &'a Bump) -> Self {
        let field_ends = Finder::new(text, [dialect.delimiter, b'\r', b'\n']);
        let quote = dialect.quote.unwrap_or(b'"');
        let slow_path_starts = [quote, if dialect.skips_spaces { b' ' } else { quote }];
        Self { text, at, dialect, field_ends, slow_path_starts, arena }
    }

    /// Moves to the next record, and returns whether there is one. Blank lines are skipped. Without
    /// `keeps_empty`, so are lines of only delimiters, spaces and DOS's end-of-file Ctrl-Z.
    #[inline]
    pub(super) fn has_next(&mut self, keeps_empty: bool) -> bool {
        let bytes = self.text.as_bytes();
        let is_filler =
            |byte: &&u8| !keeps_empty && [self.dialect.delimiter, b' ', b'\t', 0x1a].contains(byte);
        while self.at < bytes.len() {
            let end = self.at + bytes[self.at..].iter().take_while(is_filler).count();
            if !matches!(bytes.get(end), None | Some(b'\r' | b'\n')) {
                return true;
            }
            self.at = bytes.len().min(end + 1);
        }
        false
    }

    /// The next field, and whether it was quoted. `None` if a quote is unclosed or has text after
    /// it.
    #[inline(always)]
    pub(super) fn field(&mut self) -> Option<(&'a str, bool)> {
        let start = self.at;
        let first = self.text.as_bytes().get(start);
        if first.is_some_and(|first| self.slow_path_starts.contains(first)) {
            return self.slow_field();
        }
        self.at = self.field_ends.find(start);
        Some((&self.text[start..self.at], false))
    }

    /// Skips the delimiter after a field, and returns whether there was one.
    #[inline(always)]
    pub(super) fn has_field(&mut self) -> bool {
        let has_more = self.text.as_bytes().get(self.at) == Some(&self.dialect.delimiter);
        self.at += usize::from(has_more);
        has_more
    }

    /// Skips one line ending, if one comes next.
    #[inline]
    pub(super) fn end_line(&mut self) {
        self.at += match self.text.as_bytes()[self.at..] {
            [b'\r', b'\n', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            _ => 0,
        };
    }

    #[inline(never)]
    fn slow_field(&mut self) -> Option<(&'a str, bool)> {
        let rest = &self.text[self.at..];
        let rest = if self.dialect.skips_spaces { rest.trim_start_matches(' ') } else { rest };
        self.at = self.text.len() - rest.len();
        if rest.bytes().next().is_some_and(|first| Some(first) == self.dialect.quote) {
            return Some((self.quoted()?, true));
        }
        let start =
            std::mem::replace(&mut self.at, self.field_ends.find(self.text.len() - rest.len()));
        Some((&self.text[start..self.at], false))
    }

    fn quoted(&mut self) -> Option<&'a str> {
        let (bytes, dialect) = (self.text.as_bytes(), self.dialect);
        let (closing, has_escape) = dialect.closing_quote(bytes, self.at)?;
        let spaces =
            bytes[closing + 1..].iter().take_while(|&&b| b == b' ' && b != dialect.delimiter);
        let (text, end) = (&self.text[self.at + 1..closing], closing + 1 + spaces.count());
        self.at = bytes.get(end).is_none_or(|&next| dialect.ends_field(next)).then_some(end)?;
        if !has_escape {
            return Some(text);
        }
        // An escape before any other character is ordinary text, as in `C:\temp`.
        let is_special =
            |&c: &char| [dialect.quote, dialect.escape].contains(&Some(c as u8)) && c.is_ascii();
        let mut chars = text.chars().peekable();
        let unescaped = std::iter::from_fn(|| {
            let first = chars.next()?;
            Some(chars.next_if(|next| is_special(&first) && is_special(next)).unwrap_or(first))
        });
        Some(self.arena.alloc_str(&String::from_iter(unescaped)))
    }
}

pub(super) fn misquoted(row: u32, column: usize) -> Box<ValueError> {
    let cause = format_args!(
        "in column {}, a quote is not closed, or has text after it; mend it, or give read_csv the \
         option escape => '\\', or quote => '' if quotes are ordinary text",
        column + 1
    );
    ValueError::new(row, cause)
}
