//! Reading JSON text with `->`, `->>` and the `json_get` family, and writing it with `to_json`.
//!
//! `datafusion-functions-json` finds the values. Its own `->` gives an Arrow union, which no table
//! can store, and it casts that to a decimal through a double. So Weir's gives JSON text, as
//! PostgreSQL's and DuckDB's do.

mod calls;
mod get;
mod operators;
mod path;
mod text;

pub(crate) use self::calls::{json_functions, json_text};
pub(super) use self::get::JsonGet;
pub(crate) use self::operators::{JsonOperators, unquote_beside_text};
pub(crate) use self::path::{JsonStep, parse_json_path};
pub(super) use self::text::JsonValid;
pub(crate) use self::text::ToJson;
