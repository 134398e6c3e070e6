//! A JSON scanner that finds a few members of an object, and skips the rest at memory speed.
//!
//! Planning reads the statistics of every file, but needs one or two of their columns. A general
//! parser would spend nearly all of its time on the others.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

/// A position in JSON text. Every method gives `None` if the text is malformed.
pub(crate) struct StatsScanner<'a> {
    text: &'a str,
    at: usize,
}

/// What to do after a member of an object.
#[derive(PartialEq, Eq)]
pub(crate) enum Next {
    Member,
    /// Skip to the end of the object.
    Skip,
    /// Return at once, leaving the scanner inside the object.
    Stop,
}

impl<'a> StatsScanner<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    fn peek(&mut self) -> Option<u8> {
        self.at += self.rest().iter().position(|byte| !byte.is_ascii_whitespace())?;
        self.rest().first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Calls `member` with each key of an object; it must consume the value. Anything other than
    /// an object is skipped.
    pub(crate) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &str) -> Option<Next>,
    ) -> Option<()> {
        if !self.eat(b'{') {
            return self.value().map(drop);
        }
        while !self.eat(b'}') {
            let key = unquote(self.value()?)?;
            self.eat(b':').then_some(())?;
            match member(self, &key)? {
                Next::Member => (self.eat(b',') || self.peek()? == b'}').then_some(())?,
                Next::Skip => return self.skip_to_close(),
                Next::Stop => break,
            }
        }
        Some(())
    }

    /// Consumes one value, and returns its text.
    pub(crate) fn value(&mut self) -> Option<&'a str> {
        let first = self.peek()?;
        let start = self.at;
        self.at += 1;
        match first {
            b'"' => self.skip_to_quote()?,
            b'{' | b'[' => self.skip_to_close()?,
            // A number that runs to the end of the text may have been cut short.
            _ => self.at += self.rest().iter().position(|byte| b",}] \t\r\n".contains(byte))?,
        }
        self.text.get(start..self.at)
    }

    fn skip_to_quote(&mut self) -> Option<()> {
        loop {
            let rest = self.rest();
            let at = memchr2(b'"', b'\\', rest)?;
            if rest[at] == b'"' {
                self.at += at + 1;
                return Some(());
            }
            self.at += at + 2;
        }
    }

    /// Moves past the bracket that closes the object or array that the scanner is in.
    fn skip_to_close(&mut self) -> Option<()> {
        let rest = self.rest();
        if let Some(end) = memchr(b'}', rest) {
            // The next brace closes the object if it is outside a string and nothing nests first.
            let (mut in_string, mut complex) = (false, false);
            for &byte in &rest[..end] {
                in_string ^= byte == b'"';
                complex |= (byte == b'{') | (byte == b'\\') | (byte == b']');
            }
            if !in_string && !complex {
                self.at += end + 1;
                return Some(());
            }
        }
        let mut depth = 1usize;
        while depth > 0 {
            let byte = *self.rest().first()?;
            self.at += 1;
            match byte {
                b'"' => self.skip_to_quote()?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Some(())
    }
}

/// The contents of a JSON string.
pub(crate) fn unquote(value: &str) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str(value).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inner))
    }
}
