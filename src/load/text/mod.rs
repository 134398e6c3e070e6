//! Splitting text files into blocks of whole rows, which can be parsed independently.

mod csv;
mod decode;
mod finder;
mod header;
pub(crate) mod json;
mod layout;
mod sample;

use std::sync::Arc;

use bumpalo::Bump;
use datafusion::error::Result;

use self::decode::{Text, count_lines};
use self::json::JsonPosition;
use self::layout::CsvLayout;
use super::files::File;
use super::input::Input;
use super::options::{Format, ReadOptions};
use super::value::{TextRows, ValueResult};
use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;

pub(super) struct Blocks<'a> {
    text: Text<'a>,
    /// `None` for JSON.
    layout: Option<Arc<CsvLayout>>,
    after: JsonPosition,
    is_done: bool,
    budget: &'a Budget,
}

pub(super) struct TextBlock {
    pub text: String,
    line: u64,
    pub layout: Option<Arc<CsvLayout>>,
    /// For JSON, the position at the start of the block, and the one required at its end.
    framing: [JsonPosition; 2],
    is_last: bool,
}

/// Parses a block's rows, some at a time.
#[derive(Clone)]
pub(super) struct BlockCursor<'a> {
    block: &'a TextBlock,
    at: usize,
    after: JsonPosition,
    /// The offset of each row that the last call of `next` parsed.
    starts: Vec<usize>,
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
        let mut text = Text::open(input, file, options.encoding)?;
        if text.ahead.chars().take(4).any(|own| own == '\0') {
            bail!(
                InvalidInput,
                "{}: it starts with zeros, and so is not UTF-8 text; give read_csv or read_json the \
                 option encoding, such as encoding => 'utf-16le', or save it as UTF-8",
                file.line(1)
            );
        }
        let is_json = match options.format.or(file.format()) {
            Some(format) => format == Format::Json,
            None => text.ahead.trim_start().starts_with(['{', '[']),
        };
        let layout = if is_json { None } else { CsvLayout::read(&mut text, options, budget)? };
        let is_done = !is_json && layout.is_none();
        Ok(Self { text, layout: layout.map(Arc::new), after: JsonPosition::Whole, is_done, budget })
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// The next block: about `bytes` long, or longer if one row needs it. The last may be empty.
    pub(super) fn next(&mut self, mut bytes: usize) -> Result<Option<TextBlock>> {
        while !self.is_done {
            self.text.fill(bytes)?;
            let Text { file, ref ahead, line, .. } = self.text;
            self.is_done = self.text.is_all();
            let (end, after) = match &self.layout {
                _ if self.is_done => (ahead.len(), JsonPosition::Whole),
                Some(layout) => (layout.dialect.last_boundary(ahead), JsonPosition::Whole),
                None => json::last_boundary(ahead, self.after),
            };
            if end > 0 || self.is_done {
                let framing = [std::mem::replace(&mut self.after, after), after];
                return Ok(Some(TextBlock {
                    text: self.text.take(end),
                    line,
                    layout: self.layout.clone(),
                    framing,
                    is_last: self.is_done,
                }));
            }
            let cause = self
                .layout
                .as_ref()
                .map_or("many rows may be nested", |_| "a quote may be left open");
            let row = format_args!("the row at {}, in which {cause},", file.line(line));
            // An Arrow string array holds less than 2 GiB.
            let needed = if ahead.len() > 1 << 30 { usize::MAX } else { ahead.len() };
            self.budget.admit(InputLimit::Row, needed, row)?;
            bytes = (ahead.len() * 3 / 2).min(self.budget.allowance(InputLimit::Row)) + 1;
        }
        Ok(None)
    }
}

impl TextBlock {
    pub(super) fn cursor(&self) -> BlockCursor<'_> {
        BlockCursor { block: self, at: 0, after: self.framing[0], starts: vec![] }
    }
}

impl<'a> BlockCursor<'a> {
    pub(super) fn is_done(&self) -> bool {
        self.at == self.block.text.len()
    }

    /// Parses up to `max_rows` rows. `arena` holds the strings that had to be unescaped.
    pub(super) fn next<'r>(
        &mut self,
        file: &'r File,
        (max_rows, max_columns): (usize, usize),
        options: &ReadOptions,
        arena: &'r Bump,
    ) -> ValueResult<TextRows<'r>>
    where
        'a: 'r,
    {
        self.starts.clear();
        let mut rows = match &self.block.layout {
            Some(layout) => self.csv_rows(layout, max_rows, options, arena)?,
            None => self.json_rows(max_rows, max_columns, arena)?,
        };
        file.add_partition(&mut rows, self.block.layout.is_none());
        if let Some(null) = &options.null {
            rows.columns
                .iter_mut()
                .for_each(|(_, values)| values.retain(|own| own.text.trim() != null));
        }
        Ok(rows)
    }

    /// The line number of each row that the last call of `next` parsed.
    pub(super) fn lines(&self) -> impl Iterator<Item = u64> {
        self.starts.iter().scan((0, self.block.line), |(passed, line), &start| {
            *line += count_lines(&self.block.text[std::mem::replace(passed, start)..start]);
            Some(*line)
        })
    }

    pub(super) fn line(&self, row: u32) -> u64 {
        self.lines().nth(row as usize).unwrap_or(self.block.line)
    }
}
