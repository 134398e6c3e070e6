//! The options by which the user overrides what would be inferred from the files.

use datafusion::arrow::datatypes::DataType;
use encoding_rs::Encoding;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::types::{arrow_serde, is_same_name};
use crate::zone::Zone;

/// The column with the path or URL of each row's file.
pub(super) const FILENAME: &str = "filename";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReadOptions {
    pub format: Option<Format>,
    #[serde(serialize_with = "encoding_name", deserialize_with = "named_encoding")]
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    /// `Some(None)` if quotes are ordinary characters.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub quote: Option<Option<u8>>,
    /// The character that escapes a quote inside a quoted field, if quotes are not just doubled.
    pub escape: Option<u8>,
    /// How many lines to skip above the header.
    pub skip: Option<u64>,
    pub header: Option<bool>,
    /// The text that stands for null, as an empty field does.
    pub null: Option<String>,
    pub decimal: Option<char>,
    pub date_order: Option<DateOrder>,
    /// In the notation of `strftime`.
    pub date_format: Option<String>,
    /// The types that the user gave, by column name.
    #[serde(with = "arrow_serde")]
    pub types: Vec<(String, DataType)>,
    pub is_all_text: bool,
    /// Whether a row with too few fields is padded with nulls.
    pub pads_rows: bool,
    pub keeps_empty_rows: Option<bool>,
    /// Whether there is a last column, [`FILENAME`].
    pub adds_filename: bool,
    /// The file that lists the rows that cannot be read. Without it, such a row is an error.
    pub rejects: Option<String>,
    /// The columns of the table that the statement writes to. A line that names them is a header.
    pub target_columns: Vec<String>,
    /// The session's time zone, which converts between instants and times with no offset.
    pub zone: Zone,
}

impl ReadOptions {
    pub(super) fn type_of(&self, column: &str) -> Option<&DataType> {
        self.types.iter().find(|(name, _)| is_same_name(name, column)).map(|(_, kind)| kind)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Format {
    Csv,
    Json,
    Parquet,
}

/// Which comes first in `03/04/2025`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

fn encoding_name<S: Serializer>(own: &Option<&'static Encoding>, to: S) -> Result<S::Ok, S::Error> {
    own.map(Encoding::name).serialize(to)
}

fn named_encoding<'a, D: Deserializer<'a>>(from: D) -> Result<Option<&'static Encoding>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.and_then(|name| Encoding::for_label(name.as_bytes())))
}

/// Tells a null from an option that is left out.
fn present<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
    Option::deserialize(from).map(Some)
}
