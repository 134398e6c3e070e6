//! Reading CSV, JSON, Parquet and Arrow files as people save them.
//!
//! ```text
//! list → survey: every value of every file, for the columns and their types
//!      → load:   the files again, as batches
//! ```
//!
//! A value that could be read two ways, or does not fit, is an error with its file and line.

mod batcher;
mod builder;
mod files;
mod guess;
mod input;
mod moment;
mod number;
mod operator;
mod options;
mod scalar;
mod survey;
mod text;
mod typed;
mod value;

pub(crate) use files::Files;
pub(crate) use options::{DateOrder, Format, ReadOptions};
pub(crate) use survey::Survey;
