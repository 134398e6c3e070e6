//! Reading CSV, JSON, Parquet and Arrow files as people save them.
//!
//! ```text
//! files → pieces: blocks of whole rows of text, or batches    a thread for each open file
//!       → rows:   a block's values, column by column          a task for each piece
//!       → survey, which guesses types | load, which converts
//! ```
//!
//! A value that could be read two ways, or does not fit, is an error with its file and line.

mod convert;
mod files;
mod guess;
mod input;
mod json_texts;
mod moment;
mod number;
mod operator;
mod options;
mod pieces;
mod rejects;
mod scalar;
mod seen;
mod spec;
mod survey;
mod table;
mod text;
mod typed;
mod types;
mod value;

pub(crate) use self::files::{FileListExec, Files};
pub(crate) use self::json_texts::parse_json_texts;
pub(crate) use self::operator::{LoadExec, ROW_LOCATION};
pub(crate) use self::options::{DateOrder, Format, ReadOptions};
pub(crate) use self::pieces::FileSource;
pub(crate) use self::spec::LoadSpec;
pub(crate) use self::survey::Survey;
pub(crate) use self::table::FileTable;
pub(crate) use self::types::Expectations;
