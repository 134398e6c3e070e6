//! The values of text files, before they are given types.

use std::fmt;

use datafusion::arrow::datatypes::Fields;
use datafusion::error::DataFusionError;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::engine::memory::{Budget, InputLimit};
use crate::error::error;

/// The approximate memory needed to track one column or field, apart from its name.
const COLUMN_BYTES: usize = 512;

/// A value that is not null.
#[derive(Debug, Clone, Copy)]
pub(super) struct Value<'a> {
    /// The value's text. A string has had its quotes and escapes removed.
    pub text: &'a str,
    pub row: u32,
    pub kind: ValueKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueKind {
    /// Text that may spell any type: a CSV field, a map key, or a partition value from a path.
    Field,
    /// A JSON string.
    Text,
    /// A JSON number, `true` or `false`.
    Literal,
    Array,
    Object,
}

/// Parsed rows, as each column's name and values. A null has no entry among the values.
#[derive(Debug, Default)]
pub(super) struct TextRows<'a> {
    pub columns: Vec<(&'a str, Vec<Value<'a>>)>,
    pub count: usize,
}

/// What is wrong with a value or a row, and the remedy.
#[derive(Debug)]
pub(super) struct ValueError {
    pub row: u32,
    pub column: Option<String>,
    pub cause: String,
}

pub(super) type ValueResult<T = ()> = Result<T, Box<ValueError>>;

impl ValueError {
    #[cold]
    pub(super) fn new(row: u32, cause: impl fmt::Display) -> Box<Self> {
        Box::new(Self { row, column: None, cause: cause.to_string() })
    }

    pub(super) fn twice(row: u32) -> Box<Self> {
        Self::new(row, "the name is there twice, perhaps in another letter case; rename one")
    }

    pub(super) fn too_many_columns(row: u32) -> Box<Self> {
        let cause = "there are too many columns and fields for the memory limit; raise it, make each \
                     row an object with the same keys, or give the option all_text => true";
        Self::new(row, cause)
    }

    pub(super) fn unlike_sample() -> Box<Self> {
        Self::new(0, "values from here on are unlike those of the sample; run the statement again")
    }

    /// Adds the name of the enclosing column or field. Any earlier name moves into the cause.
    pub(super) fn inside(mut self: Box<Self>, name: &str) -> Box<Self> {
        if let Some(field) = self.column.replace(name.to_owned()) {
            self.cause = format!("in '{field}', {}", self.cause);
        }
        self
    }

    pub(super) fn at(&self, place: impl fmt::Display) -> DataFusionError {
        let column = self.column.as_ref().map(|name| format!(", column '{name}'"));
        error!(InvalidInput, "{place}{}: {}", column.unwrap_or_default(), self.cause)
    }
}

impl<'a> TextRows<'a> {
    pub(super) fn of_nulls(fields: &'a Fields, count: usize) -> Self {
        Self { columns: fields.iter().map(|field| (&**field.name(), vec![])).collect(), count }
    }
}

impl Value<'_> {
    /// Whether the value is empty or only spaces, which is null in any type but text.
    pub(super) fn is_blank(&self) -> bool {
        self.text.trim_start().is_empty()
    }
}

/// Shows the start of the value in quotes, for error messages.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = format!("{:.60}", self.text);
        let more = if shown.len() < self.text.len() { "…" } else { "" };
        write!(f, "'{}{more}'", shown.replace(char::is_control, " "))
    }
}

/// A case-insensitive map from names to positions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<(String, usize)>", from = "Vec<(String, usize)>")]
pub(super) struct Positions(HashMap<String, usize>);

impl From<Positions> for Vec<(String, usize)> {
    fn from(positions: Positions) -> Self {
        positions.0.into_iter().collect()
    }
}

impl From<Vec<(String, usize)>> for Positions {
    fn from(entries: Vec<(String, usize)>) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl Positions {
    pub(super) fn of(names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut positions = Self::default();
        names.into_iter().enumerate().for_each(|(at, name)| positions.insert(name.as_ref(), at));
        positions
    }

    pub(super) fn insert(&mut self, name: &str, at: usize) {
        self.0.extend([(name.to_owned(), at), (name.to_lowercase(), at)]);
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.0.get(name).or_else(|| self.0.get(&name.to_lowercase())).copied()
    }
}

/// How many columns a file may have.
pub(super) fn max_columns(budget: &Budget) -> usize {
    budget.allowance(InputLimit::Footer) / COLUMN_BYTES
}

/// Takes the bytes for keeping track of one more column or field out of `room`.
pub(super) fn reserve_column(room: &mut usize, name: &str) -> ValueResult {
    let left = room.checked_sub(COLUMN_BYTES + 3 * name.len());
    left.map(|left| *room = left).ok_or_else(|| ValueError::too_many_columns(0))
}
