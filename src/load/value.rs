//! The values of text files, and what takes them.

use std::borrow::Cow;
use std::fmt;

use datafusion::arrow::datatypes::Fields;
use datafusion::error::{DataFusionError, Result};
use hashbrown::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::error;

/// How much of a value an error shows.
const SHOWN_CHARACTERS: usize = 60;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Value<'a> {
    Null,
    /// Text that may spell any type: a field of CSV, a key of a map, or a part of a path.
    Field(&'a str),
    /// A string of JSON.
    Text(Cow<'a, str>),
    /// A number of JSON, `true` or `false`.
    Literal(&'a str),
    Array(&'a str),
    Object(&'a str),
}

/// What is wrong with a value or a row, and the remedy.
#[derive(Debug)]
pub(super) struct Misfit(pub String);

pub(super) type Fitted<T = ()> = Result<T, Misfit>;

/// What takes the rows of text files.
pub(super) trait Sink {
    /// The number under which to give the values of a column, unless they are not wanted.
    fn column(&mut self, name: &str) -> Fitted<Option<usize>>;

    fn value(&mut self, column: usize, value: Value) -> Fitted;

    /// Columns that were given no value are null.
    fn end_row(&mut self) -> Result<()>;
}

impl Misfit {
    pub(super) fn twice() -> Self {
        Self("the name is there twice, perhaps in another letter case; rename one".to_owned())
    }

    pub(super) fn inside(self, field: &str) -> Self {
        Self(format!("in '{field}', {}", self.0))
    }

    pub(super) fn at(self, place: impl fmt::Display, column: &str) -> DataFusionError {
        error!(InvalidInput, "{place}, column '{column}': {}", self.0)
    }
}

impl From<serde_json::Error> for Misfit {
    fn from(cause: serde_json::Error) -> Self {
        Self(format!("it is not valid JSON: {cause}"))
    }
}

impl<'a> Value<'a> {
    pub(super) fn of_json(json: &'a RawValue) -> Fitted<Self> {
        let json = json.get();
        Ok(match json.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b'[') => Self::Array(json),
            Some(b'{') => Self::Object(json),
            Some(b'"') => Self::Text(serde_json::from_str::<Text>(json)?.0),
            _ => Self::Literal(json),
        })
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Null => "",
            Self::Text(text) => text,
            Self::Field(text) | Self::Literal(text) | Self::Array(text) | Self::Object(text) => {
                text
            }
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: String = self.text().chars().take(SHOWN_CHARACTERS).collect();
        let more = if shown.len() < self.text().len() { "…" } else { "" };
        write!(f, "'{}{more}'", shown.replace(char::is_control, " "))
    }
}

/// The items of a JSON array.
pub(super) fn items(array: &str) -> Fitted<Vec<&RawValue>> {
    Ok(serde_json::from_str(array)?)
}

/// The members of a JSON object, in order and with any repeats.
pub(super) fn members(object: &str) -> serde_json::Result<Vec<(Cow<'_, str>, &RawValue)>> {
    serde_json::from_str(object).map(|Members(members)| members)
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(vec![]))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Text(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}

/// The positions of names, whatever their letter case.
#[derive(Debug, Default)]
pub(super) struct Positions(HashMap<String, usize>);

impl Positions {
    pub(super) fn of(fields: &Fields) -> Self {
        let mut positions = Self::default();
        fields.iter().enumerate().for_each(|(at, field)| positions.insert(field.name(), at));
        positions
    }

    pub(super) fn insert(&mut self, name: &str, at: usize) {
        self.0.extend([(name.to_owned(), at), (name.to_lowercase(), at)]);
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.0.get(name).or_else(|| self.0.get(&name.to_lowercase())).copied()
    }
}
