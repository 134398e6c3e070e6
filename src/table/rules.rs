//! What a table asks of new rows: constraints, and generated, identity and default values.

use std::fmt;

use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::Dialect;
use serde::{Deserialize, Serialize};

/// A table's rules. Columns are positions in its [`TableSchema`](super::TableSchema).
pub(crate) trait TableRules {
    /// The conditions that must be true of every row.
    fn checks(&self) -> Result<Vec<Rule>>;

    /// The limits on the lengths of text.
    fn length_limits(&self) -> Vec<Rule>;

    /// The expression over the other columns that a column must equal.
    fn generation(&self, column: usize) -> Option<Rule>;

    fn default(&self, column: usize) -> Option<Rule>;

    fn identity(&self, column: usize) -> Result<Option<Identity>>;
}

/// An expression in [`Spark`]'s SQL, and its name for messages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub name: String,
    pub sql: String,
}

/// Spark's SQL dialect, as far as is needed for the identifiers, strings and operators of a rule.
#[derive(Debug)]
pub(crate) struct Spark;

impl Dialect for Spark {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn ignores_wildcard_escapes(&self) -> bool {
        true
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_bang_not_operator(&self) -> bool {
        true
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.sql)
    }
}

/// An identity column: its values begin at `start`, and advance by `step`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub start: i64,
    pub step: i64,
    pub allows_explicit: bool,
    pub high_water_mark: Option<i64>,
}

impl Identity {
    /// The first value beyond `mark`, unless that would overflow.
    pub(crate) fn after(&self, mark: Option<i64>) -> Option<i64> {
        let (start, step) = (i128::from(self.start), i128::from(self.step));
        let distance = mark.map_or(-1, |mark| (i128::from(mark) - start) * step.signum());
        i64::try_from(start + (distance.div_euclid(step.abs()) + 1).max(0) * step).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_identity_is_on_its_step_and_past_the_mark() {
        let from =
            |start, step| Identity { start, step, allows_explicit: false, high_water_mark: None };
        let marks = [None, Some(-50), Some(10), Some(11), Some(13)];
        assert_eq!(marks.map(|mark| from(10, 3).after(mark)), [10, 10, 13, 13, 16].map(Some));
        assert_eq!(marks.map(|mark| from(10, -7).after(mark)), [10, -53, 3, 10, 10].map(Some));
        assert_eq!(from(1, 2).after(Some(i64::MAX)), None);
    }
}
