//! Reading JSON text with `->`, `->>` and the `json_get` family, and writing it with `to_json`.
//!
//! `datafusion-functions-json` finds the values. Its own `->` gives an Arrow union, which no table
//! can store, and it casts that to a decimal through a double. So Weir's gives text, which
//! compares and casts as that union does.

mod calls;
mod get;
mod operators;
mod path;
mod text;

pub(crate) use self::calls::{json_functions, json_text, to_json};
pub(super) use self::get::JsonGet;
pub(crate) use self::operators::JsonOperators;
pub(crate) use self::path::{JsonStep, parse_json_path};
pub(super) use self::text::ToJson;
