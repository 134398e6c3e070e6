//! The state of schema inference: what the files have shown of their columns so far.

use bumpalo::Bump;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::files::File;
use super::guess::{Evidence, Guess, GuessContext, Spelling};
use super::options::{DateOrder, ReadOptions};
use super::pieces::Piece;
use super::rejects::LenientCursor;
use super::text::{CsvLayout, TextBlock};
use super::types::union;
use super::value::{Positions, TextRows, ValueError, ValueResult, reserve_column};
use crate::engine::memory::batch;
use crate::error::{bail, nearest};
use crate::types::arrow_serde;

/// The columns found so far. Seeing a piece a second time never changes them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SeenColumns {
    pub positions: Positions,
    pub columns: Vec<SeenColumn>,
    /// The bytes that are left for keeping track of columns and fields.
    pub room: usize,
    /// The distinct delimiters of the CSV files.
    pub delimiters: Vec<u8>,
    /// A file whose first row was taken for its header only because most files have one.
    pub doubtful_header: Option<String>,
    /// The first CSV file that has a header, and the first that has none.
    pub with_header: Option<String>,
    pub without_header: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SeenColumn {
    pub name: String,
    /// The column's type in the Parquet and Arrow files, or `Null` if none has the column.
    #[serde(with = "arrow_serde")]
    pub stored: DataType,
    pub guess: Guess,
    pub evidence: Evidence,
}

impl SeenColumns {
    /// Updates the columns from a piece. Returns its count of text rows, or `None` if it is unread.
    pub(super) fn see(
        &mut self,
        file: &File,
        piece: &Piece,
        options: &ReadOptions,
    ) -> Result<Option<usize>> {
        let block = match piece {
            Piece::Unread => return Ok(None),
            Piece::Text(block) => block,
            Piece::Typed(rows, _) => {
                self.see_types(rows.schema_ref().fields(), file, options)
                    .map_err(|fault| fault.at(format_args!("'{}'", file.name)))?;
                return Ok(Some(0));
            }
        };
        if let Some(layout) = &block.layout {
            self.see_layout(file, layout)?;
        }
        if options.rejects.is_some() {
            return self.see_good_rows(file, block, options).map(Some);
        }
        let (mut cursor, mut count) = (block.cursor(), 0);
        loop {
            let arena = Bump::new();
            let rows = cursor.next(file, batch::MAX_ROWS, options, &arena);
            let seen = rows.and_then(|rows| self.see_rows(&rows, options, &arena));
            count += seen.map_err(|fault| fault.at(file.line(cursor.line(fault.row))))?;
            if cursor.is_done() {
                return Ok(Some(count));
            }
        }
    }

    /// Sees the rows that can be parsed, and returns their count. The others leave no trace.
    fn see_good_rows(
        &mut self,
        file: &File,
        block: &TextBlock,
        options: &ReadOptions,
    ) -> Result<usize> {
        let (mut lenient, mut count) = (LenientCursor::new(block.cursor(), batch::MAX_ROWS), 0);
        loop {
            let seen = lenient.next(file, |cursor, max_rows| {
                let (arena, mut after) = (Bump::new(), self.clone());
                let rows = after.see_rows(
                    &cursor.next(file, max_rows, options, &arena)?,
                    options,
                    &arena,
                )?;
                *self = after;
                Ok(rows)
            });
            count += seen?.unwrap_or(0);
            lenient.take_rejected(file)?;
            if lenient.is_done() {
                return Ok(count);
            }
        }
    }

    fn see_layout(&mut self, file: &File, layout: &CsvLayout) -> Result<()> {
        let delimiter = layout.dialect.delimiter;
        self.delimiters.extend((!self.delimiters.contains(&delimiter)).then_some(delimiter));
        let first =
            if layout.has_header { &mut self.with_header } else { &mut self.without_header };
        first.get_or_insert_with(|| file.name.clone());
        if let (Some(with), Some(without)) = (&self.with_header, &self.without_header) {
            bail!(
                InvalidInput,
                "'{with}' has a header and '{without}' has none, so their columns cannot be matched; \
                 load them apart, or give read_csv the option header => true or header => false"
            );
        }
        if layout.is_header_doubtful {
            let is_new = |name: &String| self.positions.find(name).is_none();
            if !self.columns.is_empty() && layout.names.iter().all(is_new) {
                bail!(
                    InvalidInput,
                    "the first line of '{}' may be its header or a row, and names no column of the \
                     files before it; load it apart, or give read_csv the option header => true",
                    file.name
                );
            }
            self.doubtful_header.get_or_insert_with(|| file.name.clone());
        }
        Ok(())
    }

    fn see_rows<'a>(
        &mut self,
        rows: &TextRows<'a>,
        options: &ReadOptions,
        arena: &'a Bump,
    ) -> ValueResult<usize> {
        for (name, values) in &rows.columns {
            let at = self.position(name, options)?;
            let SeenColumn { guess, evidence, .. } = &mut self.columns[at];
            let mut context = GuessContext { options, arena, evidence, room: &mut self.room };
            guess.see(values, 0, &mut context).map_err(|fault| fault.inside(name))?;
        }
        Ok(rows.count)
    }

    fn see_types(&mut self, fields: &Fields, file: &File, options: &ReadOptions) -> ValueResult {
        let mut rows = TextRows::of_nulls(fields, 1);
        let mut positions = hashbrown::HashSet::new();
        for field in fields {
            let (name, kind) = (field.name(), field.data_type());
            let at = self.position(name, options)?;
            let known = &mut self.columns[at].stored;
            let cause = format!(
                "it is {kind}, and {known} in an earlier file; load them apart, or give read_parquet \
                 the option types"
            );
            let both = union(known, kind).or_else(|| options.type_of(name).cloned());
            *known = both.ok_or_else(|| ValueError::new(0, cause).inside(name))?;
            if !positions.insert(at) {
                return Err(ValueError::twice(0).inside(name));
            }
        }
        file.add_partition(&mut rows, false);
        self.see_rows(&rows, options, &Bump::new()).map(drop)
    }

    fn position(&mut self, name: &str, options: &ReadOptions) -> ValueResult<usize> {
        if let Some(at) = self.positions.find(name) {
            return Ok(at);
        }
        reserve_column(&mut self.room, name)?;
        let is_text = options.type_of(name).map_or(options.is_all_text, DataType::is_string);
        let guess = if is_text { Guess::Text } else { Guess::NoValues };
        self.positions.insert(name, self.columns.len());
        let (name, evidence) = (name.to_owned(), Evidence::default());
        self.columns.push(SeenColumn { name, stored: DataType::Null, guess, evidence });
        Ok(self.columns.len() - 1)
    }

    /// Checks that each column in the option `types` exists. If the files are empty, adds them.
    pub(super) fn add_given(&mut self, location: &str, options: &ReadOptions) -> Result<()> {
        let is_empty = self.columns.is_empty();
        for (name, _) in &options.types {
            if !is_empty && self.positions.find(name).is_none() {
                let hint = nearest(name, self.columns.iter().map(|column| &column.name));
                bail!(
                    InvalidInput,
                    unknown = name,
                    "'{location}' has no column '{name}' to give a type{hint}"
                );
            }
            self.position(name, options).map_err(|fault| fault.at(location))?;
        }
        if self.columns.is_empty() {
            bail!(
                InvalidInput,
                "'{location}' is empty, and so has no columns; name them with the option types"
            );
        }
        Ok(())
    }

    /// Each column's decimal mark and date order: from its own values, or else from other columns'.
    pub(super) fn spellings(&self) -> Vec<Spelling> {
        let mut all = Evidence::default();
        for SeenColumn { guess, evidence, .. } in &self.columns {
            let is_typed = guess.data_type(&Spelling::default()) != DataType::Utf8;
            all.point |= evidence.point && is_typed;
            all.comma |= evidence.comma && is_typed;
            all.thousands |= evidence.thousands && is_typed;
            all.day_first |= evidence.day_first && is_typed;
            all.month_first |= evidence.month_first && is_typed;
        }
        self.columns.iter().map(|column| self.spelling(column.evidence, all)).collect()
    }

    fn spelling(&self, own: Evidence, all: Evidence) -> Spelling {
        // Files with different delimiters are no evidence of each other's spelling.
        let is_mixed = self.delimiters.len() > 1;
        let dates = if own.day_first || own.month_first { own } else { all };
        let date_order = match (dates.day_first, dates.month_first) {
            _ if is_mixed => None,
            (true, false) => Some(DateOrder::DayFirst),
            (false, true) => Some(DateOrder::MonthFirst),
            _ => None,
        };
        let has_semicolons = self.delimiters.contains(&b';');
        let (decimal, is_decimal_known) = match (own.point, own.comma, all.point, all.comma) {
            (true, true, ..) => (None, false),
            _ if is_mixed => ((!has_semicolons && !own.comma && !all.comma).then_some('.'), false),
            (true, false, ..) => (Some('.'), true),
            // Among semicolons, columns may differ in their marks: `48.137` beside `1,5` is a thousand
            // only if some column shows that the file separates thousands.
            (false, false, true, false) => (Some('.'), !has_semicolons || all.thousands),
            // Among commas, `1.234` is more likely a fraction than one quoted `1,5` is the rule.
            (false, true, ..) => (Some(','), self.delimiters != b","),
            (false, false, false, true) if self.delimiters != b"," => {
                (Some(','), has_semicolons && all.thousands)
            }
            _ => (Some(if has_semicolons { ',' } else { '.' }), false),
        };
        Spelling { decimal, is_decimal_known, has_shown_point: own.point, date_order }
    }
}
