//! The rows of text files.

mod csv;
mod decode;
mod json;
mod layout;

use datafusion::error::Result;

use self::csv::{Record, Records};
use self::decode::Text;
use self::json::Objects;
use self::layout::Layout;
use super::files::File;
use super::input::Input;
use super::value::{Fitted, Sink, Value};
use super::{Format, ReadOptions};
use crate::error::bail;
use crate::memory::Budget;
use crate::protocol::types::is_same_name;

/// What reading a file has shown of it.
#[derive(Default)]
pub(super) struct Shape {
    pub delimiter: Option<u8>,
    pub is_header_doubtful: bool,
}

/// Gives every row of a file to `sink`.
pub(super) fn read(
    input: Input,
    file: &File,
    options: &ReadOptions,
    budget: &Budget,
    sink: &mut impl Sink,
) -> Result<Shape> {
    let mut text = Text::open(input, file, options.encoding, budget)?;
    let is_json = match options.format.or(file.format()) {
        Some(format) => format == Format::Json,
        None => text.sample()?.0.trim_start().starts_with(['{', '[']),
    };
    let mut rows = Rows { file, options, sink };
    match is_json {
        true => rows.of_json(text).map(|()| Shape::default()),
        false => rows.of_csv(text),
    }
}

struct Rows<'a, S> {
    file: &'a File,
    options: &'a ReadOptions,
    sink: &'a mut S,
}

impl<S: Sink> Rows<'_, S> {
    fn of_csv(&mut self, mut text: Text) -> Result<Shape> {
        let Some(layout) = Layout::read(&mut text, self.options)? else {
            return Ok(Shape::default());
        };
        let (file, options, names) = (self.file, self.options, &layout.names);
        let (mut records, mut record) = (Records::new(text, layout.dialect), Record::default());
        let column = |name: &String| self.sink.column(name).map_err(|e| e.at(file.line(1), name));
        let columns = names.iter().map(column).collect::<Result<Vec<_>>>()?;
        while records.next(&mut record)? {
            if record.line < layout.first_line || record.is_empty() && !options.keeps_empty_rows {
                continue;
            }
            let place = file.line(record.line);
            record.check(&place)?;
            let is_short = record.len() < names.len() && !options.pads_rows;
            if is_short || record.filled() > names.len() {
                let pad = if is_short { "pad_rows => true, " } else { "" };
                bail!(
                    InvalidInput,
                    "{place}: it has {} fields, and the file has {} columns; mend it, or give \
                     read_csv the option {pad}delimiter, or skip for the lines above the header",
                    record.len(),
                    names.len()
                );
            }
            for ((column, name), value) in columns.iter().zip(names).zip(record.values()) {
                if let Some(column) = *column {
                    let value = self.unless_null(value);
                    self.sink.value(column, value).map_err(|misfit| misfit.at(&place, name))?;
                }
            }
            self.end_row(record.line, names)?;
        }
        let delimiter = Some(layout.dialect.delimiter);
        Ok(Shape { delimiter, is_header_doubtful: layout.is_header_doubtful })
    }

    fn of_json(&mut self, text: Text) -> Result<()> {
        let mut objects = Objects::new(text);
        while let Some((line, members)) = objects.next()? {
            for (name, json) in &members {
                let given = Value::of_json(json).and_then(|value| self.give(name, value));
                given.map_err(|misfit| misfit.at(self.file.line(line), name))?;
            }
            self.end_row(line, members.iter().map(|(name, _)| name))?;
        }
        Ok(())
    }

    fn unless_null<'v>(&self, value: Value<'v>) -> Value<'v> {
        match &self.options.null {
            Some(null) if value.text().trim() == null => Value::Null,
            _ => value,
        }
    }

    fn give(&mut self, name: &str, value: Value) -> Fitted {
        let value = self.unless_null(value);
        self.sink.column(name.trim())?.map_or(Ok(()), |column| self.sink.value(column, value))
    }

    /// Adds what the file's folders say of the columns that are not among the row's own.
    fn end_row(
        &mut self,
        line: u64,
        own: impl IntoIterator<Item: AsRef<str>> + Clone,
    ) -> Result<()> {
        let file = self.file;
        for (name, value) in file.partition() {
            if !own.clone().into_iter().any(|own| is_same_name(own.as_ref(), name)) {
                self.give(name, value).map_err(|misfit| misfit.at(file.line(line), name))?;
            }
        }
        self.sink.end_row()
    }
}
