//! What a table asks of new rows: constraints, and generated, identity and default values.
//!
//! Their expressions are text here, in Spark's SQL.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use serde_json::{Value, json};

use super::action::Metadata;
use super::definition::Definition;
use super::schema::PHYSICAL_NAME;
use super::types::{DeltaField, DeltaType};
use super::{features, properties};
use crate::error::{bail, error};
use crate::types::is_same_name;

pub(crate) const DEFAULT: &str = "CURRENT_DEFAULT";
pub(crate) const GENERATION: &str = "delta.generationExpression";
pub(crate) const IDENTITY_START: &str = "delta.identity.start";
const IDENTITY_STEP: &str = "delta.identity.step";
const IDENTITY_EXPLICIT: &str = "delta.identity.allowExplicitInsert";
const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";
const INVARIANT: &str = "delta.invariants";

/// A SQL expression from the table's metadata, and its name for messages.
#[derive(Debug, Clone)]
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

impl Rule {
    /// Whether the rule may read the field at `path`, a part of it, or a struct that holds it.
    pub(crate) fn uses(&self, path: &[String]) -> bool {
        let Ok(mut tokens) = Tokenizer::new(&Spark, &self.sql).tokenize() else { return true };
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        let is = |token: Option<&Token>, name: &str| matches!(token, Some(Token::Word(word)) if is_same_name(&word.value, name));
        (0..tokens.len()).any(|at| {
            let (before, rest) = (at.checked_sub(1).map(|at| &tokens[at]), &tokens[at..]);
            // Functions, types and typed literals are not columns.
            let is_column = before != Some(&Token::Period)
                && !is(before, "as")
                && !matches!(rest.get(1), Some(Token::LParen | Token::SingleQuotedString(_)));
            let depth = 1 + rest[1..]
                .iter()
                .step_by(2)
                .take_while(|token| **token == Token::Period)
                .count();
            is_column
                && path
                    .iter()
                    .take(depth)
                    .enumerate()
                    .all(|(level, name)| is(rest.get(2 * level), name))
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.sql)
    }
}

/// An identity column: its values begin at `start`, and advance by `step`.
#[derive(Debug, Clone, Copy)]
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

    pub(crate) fn declare(&self, field: &mut DeltaField) {
        let members = [
            (IDENTITY_START, json!(self.start)),
            (IDENTITY_STEP, json!(self.step)),
            (IDENTITY_EXPLICIT, json!(self.allows_explicit)),
        ];
        field.metadata.extend(members.map(|(key, value)| (key.to_owned(), value)));
    }
}

impl Definition {
    /// The CHECK constraints and invariants, which must be true of every row.
    pub(crate) fn checks(&self) -> Result<Vec<Rule>> {
        let constraint = |(key, sql): (&String, &Option<String>)| {
            let name = format!("the constraint {}", key.strip_prefix(properties::CONSTRAINTS)?);
            Some(Rule { name, sql: sql.clone()? })
        };
        let mut checks: Vec<_> =
            self.metadata.configuration.iter().filter_map(constraint).collect();
        let mut fields: Vec<_> = self.schema.delta.fields().iter().collect();
        while let Some(field) = fields.pop() {
            fields.extend(field.kind.fields());
            let Some(invariant) = field.metadata.get(INVARIANT) else { continue };
            let parsed =
                invariant.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            let name = format!("the invariant of '{}'", field.name);
            let Some(sql) =
                parsed.as_ref().and_then(|json| json["expression"]["expression"].as_str())
            else {
                bail!(Damaged, "{name} is malformed: {invariant}");
            };
            checks.push(Rule { name, sql: sql.to_owned() });
        }
        Ok(checks)
    }

    /// The lengths of the columns that Spark declared as `CHAR(n)` or `VARCHAR(n)`.
    pub(crate) fn length_limits(&self) -> impl Iterator<Item = Rule> {
        self.schema.delta.fields().iter().filter_map(|column| {
            let declared = column.metadata.get("__CHAR_VARCHAR_TYPE_STRING")?.as_str()?;
            let length =
                declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?;
            let (name, length) =
                (quote_path(std::slice::from_ref(&column.name)), length.parse::<u32>().ok()?);
            Some(Rule {
                name: format!("the type {declared}"),
                sql: format!("{name} IS NULL OR length({name}) <= {length}"),
            })
        })
    }

    fn rule(&self, column: usize, feature: &str, key: &str, kind: &str) -> Option<Rule> {
        let field = &self.schema.delta.fields()[column];
        let sql = field.metadata.get(key)?.as_str().filter(|_| self.protocol.supports(feature))?;
        Some(Rule { name: format!("{kind} '{}'", field.name), sql: sql.to_owned() })
    }

    /// The expression over the other columns that a column must equal.
    pub(crate) fn generation(&self, column: usize) -> Option<Rule> {
        self.rule(column, features::GENERATED_COLUMNS, GENERATION, "the generated column")
    }

    pub(crate) fn default(&self, column: usize) -> Option<Rule> {
        self.rule(column, features::COLUMN_DEFAULTS, DEFAULT, "the default of")
    }

    pub(crate) fn identity(&self, column: usize) -> Result<Option<Identity>> {
        let DeltaField { name, metadata, .. } = &self.schema.delta.fields()[column];
        if !metadata.contains_key(IDENTITY_START)
            || !self.protocol.supports(features::IDENTITY_COLUMNS)
        {
            return Ok(None);
        }
        let malformed =
            || error!(Damaged, "the identity column '{name}' has a malformed definition");
        let number =
            |key: &str| metadata.get(key).map(|n| n.as_i64().ok_or_else(malformed)).transpose();
        Ok(Some(Identity {
            start: number(IDENTITY_START)?.ok_or_else(malformed)?,
            step: number(IDENTITY_STEP)?.filter(|&step| step != 0).ok_or_else(malformed)?,
            allows_explicit: metadata.get(IDENTITY_EXPLICIT) == Some(&Value::Bool(true)),
            high_water_mark: number(HIGH_WATER_MARK)?,
        }))
    }

    /// The metadata with new high-water marks for identity columns, keyed by column position.
    pub(crate) fn metadata_with(&self, high_water_marks: &BTreeMap<usize, i64>) -> Metadata {
        let (mut metadata, mut schema) = (self.metadata.clone(), self.schema.delta.clone());
        if let Some(columns) = schema.fields_mut().filter(|_| !high_water_marks.is_empty()) {
            for (&column, &mark) in high_water_marks {
                columns[column].metadata.insert(HIGH_WATER_MARK.to_owned(), mark.into());
            }
            metadata.schema_string = json!(schema).to_string();
        }
        metadata
    }

    /// Whether `other` differs from this metadata in nothing but identity high-water marks.
    pub(crate) fn is_same_but_for_high_water_marks(&self, other: &Metadata) -> bool {
        let Ok(theirs) = serde_json::from_str::<DeltaType>(&other.schema_string) else {
            return false;
        };
        let mut ours = self.schema.delta.clone();
        keep_high_water_marks(&mut ours, &theirs);
        let schema_string = other.schema_string.clone();
        ours == theirs && Metadata { schema_string, ..self.metadata.clone() } == *other
    }
}

/// Advances the high-water marks of identity columns to those that they have in a `later` schema.
pub(super) fn keep_high_water_marks(schema: &mut DeltaType, later: &DeltaType) {
    let stored_name = |field: &DeltaField| {
        field.metadata.get(PHYSICAL_NAME).cloned().unwrap_or_else(|| field.name.clone().into())
    };
    for column in schema.fields_mut().into_iter().flatten() {
        let same = later.fields().iter().find(|other| stored_name(other) == stored_name(column));
        if let Some(mark) = same.and_then(|same| same.metadata.get(HIGH_WATER_MARK))
            && same.and_then(|same| same.metadata.get(IDENTITY_STEP))
                == column.metadata.get(IDENTITY_STEP)
        {
            // Replacing a table restarts its identity columns, so the later mark may be behind.
            let sign =
                column.metadata.get(IDENTITY_STEP).and_then(Value::as_i64).unwrap_or(1).signum();
            let reach =
                |mark: &Value| mark.as_i64().map(|mark| i128::from(mark) * i128::from(sign));
            if reach(mark) > column.metadata.get(HIGH_WATER_MARK).and_then(reach) {
                column.metadata.insert(HIGH_WATER_MARK.to_owned(), mark.clone());
            }
        }
    }
}

/// A path as Spark's SQL spells it.
pub(crate) fn quote_path(path: &[String]) -> String {
    let quote = |name: &String| format!("`{}`", name.replace('`', "``"));
    path.iter().map(quote).collect::<Vec<_>>().join(".")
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
