//! The arguments of a table function.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use datafusion::scalar::ScalarValue;

use crate::engine::memory::batch;
use crate::error::{bail, error, nearest};

/// Arguments as text, checked against what their function takes.
#[derive(Debug, Clone)]
pub(crate) struct Arguments {
    function: &'static str,
    /// As many as the function takes. The first is the table.
    pub positional: Vec<String>,
    options: HashMap<String, String>,
}

impl Arguments {
    /// An option is the string `'name=value'`, which is also how `name => value` arrives.
    /// `expected` says what the unnamed arguments are.
    pub(crate) fn parse(
        name: &'static str,
        expected: &[&str],
        known: &[&str],
        exprs: &[Expr],
    ) -> Result<Self> {
        let (mut positional, mut options) = (vec![], HashMap::new());
        for expr in exprs {
            let text = match expr {
                Expr::Literal(value, _)
                    if let ScalarValue::Utf8(Some(text)) = value.cast_to(&DataType::Utf8)? =>
                {
                    text
                }
                Expr::Literal(..) => bail!(
                    InvalidInput,
                    "the arguments of {name} must be constants, and not null; give one that may be null a value with coalesce"
                ),
                _ => bail!(
                    InvalidInput,
                    "the arguments of {name} must be constants, and not null: {expr}"
                ),
            };
            if positional.len() < expected.len() {
                positional.push(text);
                continue;
            }
            let Some((key, value)) = text.split_once('=') else {
                bail!(
                    InvalidInput,
                    "{name} does not expect '{text}'; write an option as name => value"
                );
            };
            let key = key.trim().to_ascii_lowercase();
            if !known.contains(&key.as_str()) {
                let hint = nearest(&key, known);
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                bail!(
                    InvalidInput,
                    unknown = &key,
                    "{name} has no option '{key}'; its options are: {known}{hint}"
                );
            }
            if options.insert(key.clone(), value.to_owned()).is_some() {
                bail!(InvalidInput, "{name} was given the option '{key}' twice");
            }
        }
        if positional.len() < expected.len() {
            bail!(InvalidInput, "{name} needs {}", expected.join(", and "));
        }
        Ok(Self { function: name, positional, options })
    }

    pub(crate) fn table(&self) -> &str {
        &self.positional[0]
    }

    /// Whether an option is given, and true.
    pub(crate) fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.boolean(key)? == Some(true))
    }

    pub(crate) fn boolean(&self, key: &str) -> Result<Option<bool>> {
        self.get(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    /// An option's value, which `parse` rejects unless it is what `expected` describes.
    pub(crate) fn get<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get_untrimmed(key, expected, |text| parse(text.trim()))
    }

    pub(crate) fn get_untrimmed<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = |text: &String| {
            parse(text).ok_or_else(|| {
                error!(
                    InvalidInput,
                    "the option {key} of {} must be {expected}, not '{text}'", self.function
                )
            })
        };
        self.options.get(key).map(value).transpose()
    }
}

/// Folds a constant expression into a literal.
pub(crate) fn constant(expr: &Expr, state: &SessionState) -> Result<Expr> {
    let expr = state.create_physical_expr(expr.clone(), &DFSchema::empty())?;
    let row = batch::assemble(Arc::new(Schema::empty()), vec![], 1)?;
    Ok(lit(ScalarValue::try_from_array(&expr.evaluate(&row)?.into_array(1)?, 0)?))
}

/// `name => value`, in the form in which an option is passed.
pub(crate) fn named(name: &str, value: Expr) -> Expr {
    binary_expr(lit(format!("{name}=")), Operator::StringConcat, cast(value, DataType::Utf8))
}
