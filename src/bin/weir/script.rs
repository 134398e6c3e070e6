//! Cutting text into statements.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

/// Gathers lines, and gives each statement as soon as its semicolon has arrived.
#[derive(Debug, Default)]
pub(crate) struct Splitter {
    pending: String,
}

impl Splitter {
    /// Adds a line, with its ending, and returns the statements that it completes.
    pub(crate) fn push(&mut self, line: &str) -> Vec<String> {
        self.pending.push_str(line);
        if !line.contains(';') {
            return vec![];
        }
        // A string or comment that is still open is an error here, and waits for more lines.
        let mut tokens = vec![];
        let _ = Tokenizer::new(&GenericDialect, &self.pending)
            .tokenize_with_location_into_buf(&mut tokens);
        let mut ends =
            tokens.iter().filter(|t| t.token == Token::SemiColon).map(|t| t.span.start).peekable();
        let (mut statements, mut start, mut at) = (vec![], 0, Location::new(1, 1));
        for (offset, character) in self.pending.char_indices() {
            if ends.next_if_eq(&at).is_some() {
                statements.extend(statement(&self.pending[start..offset]));
                start = offset + 1;
            }
            at = if character == '\n' {
                Location::new(at.line + 1, 1)
            } else {
                Location::new(at.line, at.column + 1)
            };
        }
        self.pending.drain(..start);
        statements
    }

    /// Whether a statement has begun and not ended.
    pub(crate) fn is_in_statement(&self) -> bool {
        statement(&self.pending).is_some()
    }

    /// Takes the last statement, which needs no semicolon.
    pub(crate) fn finish(&mut self) -> Option<String> {
        statement(&std::mem::take(&mut self.pending))
    }
}

/// The text, unless it is only spaces and comments.
fn statement(text: &str) -> Option<String> {
    let is_blank =
        |tokens: Vec<Token>| tokens.iter().all(|token| matches!(token, Token::Whitespace(_)));
    (!Tokenizer::new(&GenericDialect, text).tokenize().is_ok_and(is_blank))
        .then(|| text.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let mut splitter = Splitter::default();
        assert_eq!(splitter.push("SELECT 'é;'; ; SELECT \"a;\n"), ["SELECT 'é;'"]);
        assert!(splitter.is_in_statement());
        assert_eq!(splitter.push("b\" /* ; */; -- ;\n"), ["SELECT \"a;\nb\" /* ; */"]);
        assert!(!splitter.is_in_statement());
        assert_eq!(splitter.finish(), None);
    }
}
