//! The first pass over files, which finds their columns.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::error::Result;
use datafusion::logical_expr::binary::type_union_resolution;

use super::files::File;
use super::guess::{Evidence, Guess, Looking, MAX_DEPTH, Room, Spelling};
use super::input::Input;
use super::text::{self, Shape};
use super::typed::Typed;
use super::value::{Fitted, Misfit, Positions, Sink, Value};
use super::{DateOrder, Files, ReadOptions};
use crate::error::{bail, error, nearest};
use crate::exec::Meter;
use crate::memory::{Budget, Whole};
use crate::protocol::types::is_same_name;

/// Some files, and the columns that they have between them.
pub(crate) struct Survey {
    pub location: String,
    pub(super) files: Files,
    pub(super) options: ReadOptions,
    pub(super) spellings: Vec<Spelling>,
    pub fields: Fields,
    /// Whether each column's type was only guessed from text, and so may be changed.
    pub is_guessed: Vec<bool>,
    /// A file whose first row was taken for its header only because most files have one.
    pub doubtful_header: Option<String>,
}

/// What has been seen so far.
struct Surveyor {
    options: ReadOptions,
    positions: Positions,
    columns: Vec<Column>,
    rows: u64,
    room: Room,
    /// Those of the CSV files, each once.
    delimiters: Vec<u8>,
    doubtful_header: Option<String>,
    budget: Budget,
}

#[derive(Default)]
struct Column {
    name: String,
    /// Its type in the files that have types.
    stored: Option<DataType>,
    guess: Guess,
    evidence: Evidence,
    /// Whether the options make it text, so that what is nested in it does not matter.
    is_text: bool,
    /// One more than the last row that gave it a value.
    next_row: u64,
}

impl Survey {
    /// Reads every value of the text files, and the schemas of the others.
    pub(crate) async fn take(
        location: String,
        files: Files,
        options: ReadOptions,
        budget: &Budget,
        meter: Meter,
    ) -> Result<Self> {
        let mut surveyor = Surveyor {
            options,
            positions: Positions::default(),
            columns: vec![],
            rows: 0,
            room: Room(budget.allowance(Whole::Footer)),
            delimiters: vec![],
            doubtful_header: None,
            budget: budget.clone(),
        };
        meter.plan((0, 0), (files.count(), files.bytes));
        for file in files.iter() {
            let file = file?;
            match Typed::open(&file, &surveyor.options, budget).await? {
                Some(typed) => {
                    surveyor.see_types(&typed.fields().await?, &file)?;
                    meter.advance(0, file.size);
                }
                None => {
                    surveyor =
                        file.read(&meter, |input, file| surveyor.see_text(input, file)).await?
                }
            }
            meter.advance(1, 0);
        }
        surveyor.conclude(location, files)
    }
}

impl Surveyor {
    fn see_text(mut self, input: Input, file: &File) -> Result<Self> {
        let (options, budget) = (self.options.clone(), self.budget.clone());
        let Shape { delimiter, is_header_doubtful } =
            text::read(input, file, &options, &budget, &mut self)?;
        self.delimiters.extend(delimiter.filter(|own| !self.delimiters.contains(own)));
        if is_header_doubtful {
            self.doubtful_header.get_or_insert_with(|| file.name.clone());
        }
        Ok(self)
    }

    /// Takes a schema and the folders that its file is in as one row.
    fn see_types(&mut self, fields: &Fields, file: &File) -> Result<()> {
        let place = format!("'{}'", file.name);
        for field in fields {
            let (own, misfit) =
                (field.data_type(), |misfit: Misfit| misfit.at(&place, field.name()));
            let at = self.position(field.name()).map_err(misfit)?;
            self.value(at, Value::Null).map_err(misfit)?;
            let known = self.columns[at].stored.get_or_insert_with(|| own.clone());
            let both = type_union_resolution(&[known.clone(), own.clone()]);
            *known = both.filter(|_| is_alike(known, own)).ok_or_else(|| {
                misfit(Misfit(format!(
                    "it is {own}, and {known} in an earlier file; load them apart"
                )))
            })?;
        }
        for (name, value) in file.partition() {
            let at = self.position(name).map_err(|misfit| misfit.at(&place, name))?;
            if self.columns[at].next_row <= self.rows {
                self.value(at, value).map_err(|misfit| misfit.at(&place, name))?;
            }
        }
        self.end_row()
    }

    fn position(&mut self, name: &str) -> Fitted<usize> {
        if let Some(at) = self.positions.find(name) {
            return Ok(at);
        }
        self.room.take(name)?;
        let given = self.options.types.iter().find(|(own, _)| is_same_name(own, name));
        let is_text = given.map_or(self.options.is_all_text, |(_, kind)| kind.is_string());
        self.positions.insert(name, self.columns.len());
        self.columns.push(Column { name: name.to_owned(), is_text, ..Column::default() });
        Ok(self.columns.len() - 1)
    }

    fn conclude(mut self, location: String, files: Files) -> Result<Survey> {
        let (mut given, is_empty) = (vec![], self.columns.is_empty());
        for (name, kind) in self.options.types.clone() {
            if !is_empty && self.positions.find(&name).is_none() {
                let hint = nearest(&name, self.columns.iter().map(|column| &column.name));
                bail!(InvalidInput, "'{location}' has no column '{name}' to give a type{hint}");
            }
            let at = self.position(&name).map_err(|misfit| misfit.at(&location, &name))?;
            given.push((at, kind));
        }
        if self.columns.is_empty() {
            return Err(error!(
                InvalidInput,
                "'{location}' is empty, and so has no columns; name them with the option types"
            ));
        }
        let all = self.evidence_of_all();
        let spellings = Vec::from_iter(self.columns.iter().map(|c| self.spelling(c.evidence, all)));
        let (mut fields, mut is_guessed) = (vec![], vec![]);
        for (at, (column, spelling)) in self.columns.iter().zip(&spellings).enumerate() {
            let known = given.iter().find(|(own, _)| *own == at).map(|(_, kind)| kind);
            let known = known.or(column.stored.as_ref()).cloned();
            let known = known.or(self.options.is_all_text.then_some(DataType::Utf8));
            is_guessed.push(known.is_none());
            // Among commas, "1,5" is as likely to be a list.
            let is_list =
                column.evidence.comma && self.delimiters == b"," && self.options.decimal.is_none();
            let kind = known.or(is_list.then_some(DataType::Utf8));
            let kind = kind.unwrap_or_else(|| column.guess.data_type(spelling));
            fields.push(Arc::new(Field::new(&column.name, kind, true)));
        }
        let Self { options, doubtful_header, .. } = self;
        Ok(Survey {
            location,
            files,
            options,
            spellings,
            fields: fields.into(),
            is_guessed,
            doubtful_header,
        })
    }

    fn evidence_of_all(&self) -> Evidence {
        let mut all = Evidence::default();
        for Column { guess, evidence, .. } in &self.columns {
            let is_typed = guess.data_type(&Spelling::PLAIN) != DataType::Utf8;
            all.point |= evidence.point && is_typed;
            all.comma |= evidence.comma && is_typed;
            all.day_first |= evidence.day_first && is_typed;
            all.month_first |= evidence.month_first && is_typed;
        }
        all
    }

    /// A column is spelt as its own values show, or else as those of all the others do.
    fn spelling(&self, own: Evidence, all: Evidence) -> Spelling {
        // Files that were saved in different ways say nothing of each other.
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
            (true, false, ..) | (false, false, true, false) => (Some('.'), true),
            (false, true, ..) => (Some(','), true),
            (false, false, false, true) if self.delimiters != b"," => (Some(','), has_semicolons),
            _ => (Some(if has_semicolons { ',' } else { '.' }), false),
        };
        Spelling { decimal, is_decimal_known, date_order }
    }
}

/// Whether both types can be cast to one with no value changed, as text and numbers cannot, nor
/// decimals and floats.
fn is_alike(one: &DataType, other: &DataType) -> bool {
    use DataType::{Dictionary, FixedSizeList, LargeList, List, Map, Null, Struct};
    match (one, other) {
        (Null, _) | (_, Null) => true,
        (Dictionary(_, values), plain) | (plain, Dictionary(_, values)) => is_alike(values, plain),
        (
            List(one) | LargeList(one) | FixedSizeList(one, _) | Map(one, _),
            List(other) | LargeList(other) | FixedSizeList(other, _) | Map(other, _),
        ) => is_alike(one.data_type(), other.data_type()),
        (Struct(one), Struct(other)) => {
            let has_match = |own: &FieldRef| {
                other
                    .find(own.name())
                    .is_some_and(|(_, it)| is_alike(own.data_type(), it.data_type()))
            };
            one.len() == other.len() && one.iter().all(has_match)
        }
        _ => one.is_string() == other.is_string() && one.is_floating() == other.is_floating(),
    }
}

impl Sink for Surveyor {
    fn column(&mut self, name: &str) -> Fitted<Option<usize>> {
        self.position(name).map(Some)
    }

    fn value(&mut self, column: usize, value: Value) -> Fitted {
        let Column { guess, evidence, is_text, next_row, .. } = &mut self.columns[column];
        if std::mem::replace(next_row, self.rows + 1) > self.rows {
            return Err(Misfit::twice());
        }
        let (options, room) = (&self.options, &mut self.room);
        let max_depth = if *is_text { 0 } else { MAX_DEPTH };
        guess.see(&value, 0, &mut Looking { options, evidence, room, max_depth })
    }

    fn end_row(&mut self) -> Result<()> {
        self.rows += 1;
        Ok(())
    }
}

impl fmt::Debug for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Survey").field(&self.location).finish()
    }
}
