//! Splitting text files into blocks of whole rows, which can be parsed independently.

mod block;
mod csv;
mod decode;
mod finder;
mod header;
pub(crate) mod json;
mod layout;
mod sample;

use std::sync::Arc;

use datafusion::error::Result;

pub(super) use self::block::{BlockCursor, TextBlock};
use self::decode::TextReader;
use self::json::JsonPosition;
pub(super) use self::layout::CsvLayout;
use super::files::File;
use super::input::Input;
use super::options::{Format, ReadOptions};
use super::value::max_columns;
use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;

/// Cuts one file into blocks.
pub(super) struct Blocks<'a> {
    text: TextReader<'a>,
    /// `None` for JSON.
    layout: Option<Arc<CsvLayout>>,
    /// For JSON, the position at the start of the next block.
    after: JsonPosition,
    has_rejects: bool,
    is_done: bool,
    budget: &'a Budget,
}

impl<'a> Blocks<'a> {
    pub(super) fn open(
        input: Input,
        file: &'a File,
        options: &ReadOptions,
        budget: &'a Budget,
    ) -> Result<Self> {
        if let [b'P', b'K', 3, 4, ..]
        | [0xd0, 0xcf, 0x11, 0xe0, ..]
        | [b'P', b'A', b'R', b'1', ..0x20, ..] = input.start[..]
        {
            bail!(
                InvalidInput,
                "'{}' is an archive, a workbook or Parquet, and cannot be read as CSV or JSON; save \
                 it as one, or give it the extension of its format",
                file.name
            );
        }
        let mut text = TextReader::open(input, file, options.encoding)?;
        if text.buffer.chars().take(4).any(|c| c == '\0') {
            bail!(
                InvalidInput,
                "{}: it starts with zeros, and so is not UTF-8 text; give read_csv or read_json the \
                 option encoding, such as encoding => 'utf-16le', or save it as UTF-8",
                file.line(1)
            );
        }
        let is_json = match options.format.or(file.format()) {
            Some(format) => format == Format::Json,
            None => text.buffer.trim_start().starts_with(['{', '[']),
        };
        let layout = if is_json { None } else { CsvLayout::read(&mut text, options, budget)? };
        let is_done = !is_json && layout.is_none();
        let layout = layout.map(Arc::new);
        Ok(Self {
            text,
            layout,
            after: JsonPosition::TopLevel,
            has_rejects: options.rejects.is_some(),
            is_done,
            budget,
        })
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// The next block: about `bytes` long, or longer if one row needs it. The last may be empty.
    pub(super) fn next(&mut self, mut bytes: usize) -> Result<Option<TextBlock>> {
        while !self.is_done {
            self.text.fill(bytes)?;
            let TextReader { file, ref buffer, line, .. } = self.text;
            self.is_done = self.text.is_at_end();
            let (end, after) = match &self.layout {
                _ if self.is_done => (buffer.len(), JsonPosition::TopLevel),
                Some(layout) => (layout.dialect.last_boundary(buffer), JsonPosition::TopLevel),
                None => json::last_boundary(buffer, self.after, self.has_rejects),
            };
            if end > 0 || self.is_done {
                let framing = [std::mem::replace(&mut self.after, after), after];
                return Ok(Some(TextBlock {
                    text: self.text.take(end),
                    line,
                    layout: self.layout.clone(),
                    framing,
                    is_last: self.is_done,
                    max_columns: max_columns(self.budget),
                }));
            }
            let is_csv = self.layout.is_some();
            let cause = if is_csv { "a quote may be left open" } else { "many rows may be nested" };
            let row = format_args!("the row at {}, in which {cause},", file.line(line));
            // An Arrow string array holds less than 2 GiB.
            let needed = if buffer.len() > 1 << 30 { usize::MAX } else { buffer.len() };
            self.budget.admit(InputLimit::Row, needed, row)?;
            bytes = (buffer.len() * 3 / 2).min(self.budget.allowance(InputLimit::Row)) + 1;
        }
        Ok(None)
    }
}
