//! Cutting text into statements.

/// One statement of a script.
#[derive(Debug)]
pub struct Statement {
    /// Its text, without its semicolon.
    pub text: String,
    /// The line that its text starts on.
    pub line: u64,
    /// The offset in `text` after any leading comments.
    start: usize,
}

impl Statement {
    /// Cuts a whole script at its semicolons.
    pub fn split(script: &str) -> Vec<Self> {
        let mut splitter = Splitter::default();
        let mut statements = splitter.push(script);
        statements.extend(splitter.finish());
        statements
    }

    /// Its first word, in capitals. A query that opens with a bracket counts as a `SELECT`.
    pub fn verb(&self) -> String {
        if self.text[self.start..].trim_start().starts_with('(') {
            return "SELECT".to_owned();
        }
        let mut words = self.text[self.start..].split(|c: char| !c.is_ascii_alphabetic());
        words.find(|word| !word.is_empty()).unwrap_or_default().to_ascii_uppercase()
    }

    /// Whether it has `OPTIONS` or `ATTACH`, or a URL with a user or a query, and so must not be repeated.
    pub(super) fn may_have_secrets(&self) -> bool {
        let is_secret =
            |text: &str| text.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']));
        let mut words = self.text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| ["options", "attach"].iter().any(|own| word.eq_ignore_ascii_case(own)))
            || self.text.split('\'').any(is_secret)
    }
}

/// Gathers lines, and gives each statement as soon as its semicolon has arrived.
///
/// It looks at each character once and keeps no tokens, which would take a hundred times the text.
#[derive(Debug, Default)]
pub(super) struct Splitter {
    pending: String,
    within: Within,
    /// Where `pending` first has anything but spaces and comments.
    code: Option<usize>,
    /// The lines that ended before `pending`.
    lines: u64,
}

/// What the text so far ends inside.
#[derive(Debug, Default, PartialEq, Eq)]
enum Within {
    #[default]
    Code,
    /// A string, a quoted name or a line comment, and the text that ends it.
    Until(String),
    /// `E'…'`, in which a backslash escapes.
    EscapedString,
    /// Block comments, nested to this depth.
    Comments(usize),
}

impl Splitter {
    /// Adds a line, with its ending, and returns the statements that it completes.
    pub(super) fn push(&mut self, mut line: &str) -> Vec<Statement> {
        let mut statements = vec![];
        while !line.is_empty() {
            if self.within == Within::Code
                && let Some(rest) = line.strip_prefix(';')
            {
                statements.extend(self.finish());
                line = rest;
                continue;
            }
            let (passed, rest) = line.split_at(self.step(line));
            self.pending.push_str(passed);
            line = rest;
        }
        statements
    }

    /// Advances the state over the start of `text`, and returns how many bytes it consumed.
    fn step(&mut self, text: &str) -> usize {
        let mut characters = text.chars().map(char::len_utf8);
        let (one, another) = (characters.next().unwrap_or(0), characters.next().unwrap_or(0));
        let (length, within) = match &self.within {
            Within::Until(end) => match text.find(end) {
                Some(at) => (at + end.len(), Within::Code),
                None => return text.len(),
            },
            Within::EscapedString if text.starts_with('\\') || text.starts_with("''") => {
                return one + another;
            }
            Within::EscapedString if text.starts_with('\'') => (1, Within::Code),
            Within::Comments(depth) if text.starts_with("/*") => (2, Within::Comments(depth + 1)),
            Within::Comments(1) if text.starts_with("*/") => (2, Within::Code),
            Within::Comments(depth) if text.starts_with("*/") => (2, Within::Comments(depth - 1)),
            Within::EscapedString | Within::Comments(_) => return one,
            Within::Code if text.starts_with("--") => (2, Within::Until("\n".to_owned())),
            Within::Code if text.starts_with("/*") => (2, Within::Comments(1)),
            Within::Code if text.starts_with(char::is_whitespace) => return one,
            Within::Code => {
                self.code.get_or_insert(self.pending.len());
                opening(text).unwrap_or((one, Within::Code))
            }
        };
        self.within = within;
        length
    }

    /// Whether a statement has begun and not ended.
    pub(super) fn is_in_statement(&self) -> bool {
        self.code.is_some() || matches!(self.within, Within::Comments(_))
    }

    /// The bytes of the statement that has begun.
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    /// Takes the last statement, which needs no semicolon.
    pub(super) fn finish(&mut self) -> Option<Statement> {
        let taken = std::mem::take(self);
        let after = |text: &str| taken.lines + text.matches('\n').count() as u64;
        self.lines = after(&taken.pending);
        let spaces = taken.pending.len() - taken.pending.trim_start().len();
        taken.is_in_statement().then(|| Statement {
            text: taken.pending.trim().to_owned(),
            line: after(&taken.pending[..spaces]) + 1,
            start: taken.code.map_or(0, |at| at - spaces),
        })
    }
}

/// The length of the word or the opening quote that starts `text`, and what follows it.
fn opening(text: &str) -> Option<(usize, Within)> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let until = |length: usize| (length, Within::Until(text[..length].to_owned()));
    Some(match text.as_bytes() {
        [b'\'' | b'"' | b'`', ..] => until(1),
        [b'e' | b'E', b'\'', ..] => (2, Within::EscapedString),
        [b'$', ..] => {
            until(text.len() - text[1..].trim_start_matches(is_word).strip_prefix('$')?.len())
        }
        _ => {
            let rest = text.strip_prefix(is_word)?.trim_start_matches(|c| is_word(c) || c == '$');
            (text.len() - rest.len(), Within::Code)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(splitter: &mut Splitter, line: &str) -> Vec<String> {
        splitter.push(line).into_iter().map(|statement| statement.text).collect()
    }

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let mut splitter = Splitter::default();
        assert_eq!(push(&mut splitter, "SELECT 'é;'; ; SELECT \"a;\n"), ["SELECT 'é;'"]);
        assert!(splitter.is_in_statement());
        assert_eq!(push(&mut splitter, "b\" /* ; */; -- ;\n"), ["SELECT \"a;\nb\" /* ; */"]);
        assert!(!splitter.is_in_statement());
        assert!(splitter.finish().is_none());

        for whole in
            ["'a'';'", r"e'\';'", r"date'\'", "$t$;$$;$t$", "$1", "a$b$", "`;`", "1 /* /* */ ; */"]
        {
            assert_eq!(push(&mut splitter, &format!("{whole}; 2;")), [whole, "2"]);
        }
    }
}
