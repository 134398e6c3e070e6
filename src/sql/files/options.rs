//! The arguments of `read_csv`, `read_json` and `read_parquet`.

use chrono::format::StrftimeItems;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use encoding_rs::Encoding;

use crate::load::{DateOrder, Format, ReadOptions};
use crate::sql::functions::{Arguments, constant};
use crate::sql::parse::column_types;
use crate::sql::types::to_type;

/// A function that reads files of one format.
#[derive(Debug, PartialEq)]
pub(crate) struct Reader {
    pub name: &'static str,
    format: Format,
    options: &'static [&'static str],
}

/// The first two are also the options of `read_parquet`, and the first nine those of `read_json`.
const CSV_OPTIONS: [&str; 16] = [
    "types",
    "filename",
    "rejects",
    "all_text",
    "null",
    "decimal",
    "date_order",
    "date_format",
    "encoding",
    "delimiter",
    "quote",
    "escape",
    "header",
    "skip",
    "pad_rows",
    "keep_empty_rows",
];

pub(crate) static READERS: [Reader; 3] = [
    Reader { name: "read_csv", format: Format::Csv, options: &CSV_OPTIONS },
    Reader { name: "read_json", format: Format::Json, options: CSV_OPTIONS.split_at(9).0 },
    Reader { name: "read_parquet", format: Format::Parquet, options: CSV_OPTIONS.split_at(2).0 },
];

impl Reader {
    /// The reader of this name, unless the session has a table function of its own so named.
    pub(crate) fn named(name: &str, state: &SessionState) -> Option<&'static Self> {
        let reader = READERS.iter().find(|known| known.name.eq_ignore_ascii_case(name));
        reader.filter(|known| !state.table_functions().contains_key(known.name))
    }

    /// The location that a call names, and its options.
    pub(crate) fn parse(
        &self,
        exprs: &[Expr],
        state: &SessionState,
    ) -> Result<(String, ReadOptions)> {
        let values = exprs.iter().map(|expr| constant(expr, state)).collect::<Result<Vec<_>>>()?;
        let arguments = Arguments::parse(self.name, &["a path or a glob"], self.options, &values)?;
        let one = "one ASCII character";
        let types =
            arguments.get("types", "columns such as 'zip STRING, day DATE'", column_types)?;
        let types = types.into_iter().flatten();
        let types = types.map(|(name, kind)| Ok((name, to_type(&kind, state)?)));
        let options = ReadOptions {
            format: Some(self.format),
            encoding: arguments.get(
                "encoding",
                "a name such as 'utf-16' or 'windows-1250'",
                |text| Encoding::for_label_no_replacement(text.as_bytes()),
            )?,
            delimiter: arguments.get_untrimmed("delimiter", one, character)?,
            quote: arguments.get("quote", "one ASCII character, or ''", |text| match text {
                "" => Some(None),
                _ => character(text).map(Some),
            })?,
            escape: arguments.get("escape", one, character)?,
            skip: arguments.get("skip", "a number of lines", |text| text.parse().ok())?,
            header: arguments.boolean("header")?,
            null: arguments.get("null", "text", |text| Some(text.to_owned()))?,
            decimal: arguments.get("decimal", "'.' or ','", |text| {
                text.parse().ok().filter(|mark| ['.', ','].contains(mark))
            })?,
            date_order: arguments.get("date_order", "'dmy' or 'mdy'", parse_date_order)?,
            date_format: arguments.get("date_format", "a pattern such as '%d/%m/%y'", |text| {
                StrftimeItems::new(text).parse().is_ok().then(|| text.to_owned())
            })?,
            types: types.collect::<Result<_>>()?,
            is_all_text: arguments.flag("all_text")?,
            pads_rows: arguments.flag("pad_rows")?,
            keeps_empty_rows: arguments.boolean("keep_empty_rows")?,
            adds_filename: arguments.flag("filename")?,
            rejects: arguments.get_untrimmed("rejects", "a path", |text| Some(text.to_owned()))?,
            ..ReadOptions::default()
        };
        Ok((arguments.positional[0].clone(), options))
    }
}

fn character(text: &str) -> Option<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Some(b'\t'),
        [b'\r' | b'\n'] => None,
        [only] => Some(*only),
        _ => None,
    }
}

fn parse_date_order(text: &str) -> Option<DateOrder> {
    match &*text.to_ascii_lowercase() {
        "dmy" => Some(DateOrder::DayFirst),
        "mdy" => Some(DateOrder::MonthFirst),
        _ => None,
    }
}
