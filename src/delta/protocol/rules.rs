//! What a table asks of new rows: constraints, and generated, identity and default values.
//!
//! Their expressions are text here, in Spark's SQL.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use itertools::Itertools;
use serde_json::{Value, json};

use super::action::Metadata;
use super::definition::Definition;
use super::types::{DeltaField, DeltaType, PHYSICAL_NAME};
use super::{features, properties, user_defined};
use crate::error::{bail, error};
use crate::table::{Identity, Rule, Spark, TableRules};
use crate::types::is_same_name;

pub(crate) const DEFAULT: &str = "CURRENT_DEFAULT";
pub(crate) const GENERATION: &str = "delta.generationExpression";
pub(crate) const IDENTITY_START: &str = "delta.identity.start";
const IDENTITY_STEP: &str = "delta.identity.step";
const IDENTITY_EXPLICIT: &str = "delta.identity.allowExplicitInsert";
const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";
pub(super) const INVARIANT: &str = "delta.invariants";

impl Rule {
    /// Whether the rule may read the field at `path`, a part of it, or a struct that holds it.
    pub(crate) fn uses(&self, path: &[String]) -> bool {
        let Ok(mut tokens) = Tokenizer::new(&Spark, &self.sql).tokenize() else { return true };
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        let is_word = |token: Option<&Token>, name: &str| match token {
            Some(Token::Word(word)) => is_same_name(&word.value, name),
            _ => false,
        };
        (0..tokens.len()).any(|at| {
            let (before, rest) = (at.checked_sub(1).map(|at| &tokens[at]), &tokens[at..]);
            // Functions, types and typed literals are not columns.
            let is_column = before != Some(&Token::Period)
                && !is_word(before, "as")
                && !matches!(rest.get(1), Some(Token::LParen | Token::SingleQuotedString(_)));
            let periods = rest[1..].iter().step_by(2).take_while(|token| **token == Token::Period);
            let mut names = path.iter().take(1 + periods.count()).enumerate();
            is_column && names.all(|(level, name)| is_word(rest.get(2 * level), name))
        })
    }
}

impl Identity {
    pub(crate) fn declare(&self, field: &mut DeltaField) {
        let members = [
            (IDENTITY_START, json!(self.start)),
            (IDENTITY_STEP, json!(self.step)),
            (IDENTITY_EXPLICIT, json!(self.allows_explicit)),
        ];
        field.metadata.extend(members.map(|(key, value)| (key.to_owned(), value)));
    }
}

impl TableRules for Definition {
    fn checks(&self) -> Result<Vec<Rule>> {
        let constraint = |(key, sql): (&String, &Option<String>)| {
            let name = format!("the constraint {}", key.strip_prefix(properties::CONSTRAINTS)?);
            Some(Rule { name, sql: sql.clone()? })
        };
        let mut checks = self.metadata.configuration.iter().filter_map(constraint).collect_vec();
        let mut fields: Vec<_> = self.columns.fields().iter().collect();
        while let Some(field) = fields.pop() {
            fields.extend(field.kind.fields());
            let Some(invariant) = field.metadata.get(INVARIANT) else { continue };
            let text = invariant.as_str().unwrap_or_default();
            let parsed: Value = serde_json::from_str(text).unwrap_or_default();
            let name = format!("the invariant of '{}'", field.name);
            let Some(sql) = parsed["expression"]["expression"].as_str() else {
                bail!(Damaged, "{name} is malformed: {invariant}");
            };
            checks.push(Rule { name, sql: sql.to_owned() });
        }
        Ok(checks)
    }

    /// The lengths of the columns that Spark declared as `CHAR(n)` or `VARCHAR(n)`.
    fn length_limits(&self) -> Vec<Rule> {
        let limits = self.columns.fields().iter().filter_map(|column| {
            let declared = column.metadata.get("__CHAR_VARCHAR_TYPE_STRING")?.as_str()?;
            let length =
                declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?;
            let length = length.parse::<u32>().ok()?;
            let name = quote_path(std::slice::from_ref(&column.name));
            let sql = format!("{name} IS NULL OR length({name}) <= {length}");
            Some(Rule { name: format!("the type {declared}"), sql })
        });
        limits.collect()
    }

    fn generation(&self, column: usize) -> Option<Rule> {
        self.rule(column, features::GENERATED_COLUMNS, GENERATION, "the generated column")
    }

    fn default(&self, column: usize) -> Option<Rule> {
        self.rule(column, features::COLUMN_DEFAULTS, DEFAULT, "the default of")
    }

    fn identity(&self, column: usize) -> Result<Option<Identity>> {
        let DeltaField { name, metadata, .. } = &self.columns.fields()[column];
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
}

impl Definition {
    fn rule(&self, column: usize, feature: &str, key: &str, kind: &str) -> Option<Rule> {
        let field = &self.columns.fields()[column];
        let sql = field.metadata.get(key)?.as_str().filter(|_| self.protocol.supports(feature))?;
        Some(Rule { name: format!("{kind} '{}'", field.name), sql: sql.to_owned() })
    }

    /// The metadata with new high-water marks for identity columns, keyed by column position.
    pub(crate) fn metadata_with(
        &self,
        high_water_marks: &BTreeMap<usize, i64>,
    ) -> Result<Metadata> {
        let (mut metadata, mut schema) = (self.metadata.clone(), self.columns.clone());
        if let Some(columns) = schema.fields_mut().filter(|_| !high_water_marks.is_empty()) {
            for (&column, &mark) in high_water_marks {
                columns[column].metadata.insert(HIGH_WATER_MARK.to_owned(), mark.into());
            }
            metadata.schema_string = user_defined::schema_string(&schema, &metadata.schema_string)?;
        }
        Ok(metadata)
    }

    /// Whether `other` differs from this metadata in nothing but identity high-water marks.
    pub(crate) fn is_same_but_for_high_water_marks(&self, other: &Metadata) -> bool {
        let Ok(theirs) = serde_json::from_str::<DeltaType>(&other.schema_string) else {
            return false;
        };
        let mut ours = self.columns.clone();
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
        let step = column.metadata.get(IDENTITY_STEP);
        let same = same.filter(|same| same.metadata.get(IDENTITY_STEP) == step);
        let Some(mark) = same.and_then(|same| same.metadata.get(HIGH_WATER_MARK)) else { continue };
        // Replacing a table restarts its identity columns, so the later mark may be behind.
        let sign = step.and_then(Value::as_i64).unwrap_or(1).signum();
        let reach = |mark: &Value| mark.as_i64().map(|mark| i128::from(mark) * i128::from(sign));
        if reach(mark) > column.metadata.get(HIGH_WATER_MARK).and_then(reach) {
            column.metadata.insert(HIGH_WATER_MARK.to_owned(), mark.clone());
        }
    }
}

/// A path as Spark's SQL spells it.
pub(crate) fn quote_path(path: &[String]) -> String {
    path.iter().map(|name| format!("`{}`", name.replace('`', "``"))).join(".")
}
