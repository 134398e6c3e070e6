//! The first pass over files, which finds their columns.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;
use datafusion::logical_expr::binary::type_union_resolution;

use super::files::File;
use super::guess::{Evidence, GUESS_BYTES, Guess, Looking, Spelling};
use super::input::Input;
use super::text::{self, Shape};
use super::typed::Typed;
use super::value::{Fitted, Misfit, Positions, Sink, Value};
use super::{DateOrder, Files, ReadOptions};
use crate::error::{bail, error, nearest};
use crate::exec::Meter;
use crate::memory::{Budget, Whole};

/// Some files, and the columns that they have between them.
pub(crate) struct Survey {
    pub(super) location: String,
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
    bytes: usize,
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
            bytes: 0,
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
            let (at, own) = (self.position(field.name()), field.data_type());
            self.value(at, Value::Null).map_err(|misfit| misfit.at(&place, field.name()))?;
            let known = self.columns[at].stored.get_or_insert_with(|| own.clone());
            // A cast between text and a number, or a decimal and a float, would change values.
            let is_alike = known.is_null()
                || own.is_null()
                || known.is_string() == own.is_string() && known.is_floating() == own.is_floating();
            let both = type_union_resolution(&[known.clone(), own.clone()]).filter(|_| is_alike);
            *known = both.ok_or_else(|| {
                let cause = format!("it is {own}, and {known} in an earlier file; load them apart");
                Misfit(cause).at(&place, field.name())
            })?;
        }
        for (name, value) in file.partition() {
            let at = self.position(name);
            if self.columns[at].next_row <= self.rows {
                self.value(at, value).map_err(|misfit| misfit.at(&place, name))?;
            }
        }
        self.end_row()
    }

    fn position(&mut self, name: &str) -> usize {
        self.positions.find(name).unwrap_or_else(|| {
            self.bytes += GUESS_BYTES + 3 * name.len();
            self.positions.insert(name, self.columns.len());
            self.columns.push(Column { name: name.to_owned(), ..Column::default() });
            self.columns.len() - 1
        })
    }

    fn conclude(mut self, location: String, files: Files) -> Result<Survey> {
        let (mut given, is_empty) = (vec![], self.columns.is_empty());
        for (name, kind) in self.options.types.clone() {
            if !is_empty && self.positions.find(&name).is_none() {
                let hint = nearest(&name, self.columns.iter().map(|column| &column.name));
                bail!(InvalidInput, "'{location}' has no column '{name}' to give a type{hint}");
            }
            given.push((self.position(&name), kind));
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
        let dates = if own.day_first || own.month_first { own } else { all };
        let date_order = match (dates.day_first, dates.month_first) {
            (true, false) => Some(DateOrder::DayFirst),
            (false, true) => Some(DateOrder::MonthFirst),
            _ => None,
        };
        let has_semicolons = self.delimiters == b";";
        let (decimal, is_decimal_known) = match (own.point, own.comma, all.point, all.comma) {
            _ if self.delimiters.len() > 1 => ('.', false),
            (true, false, ..) | (false, false, true, false) => ('.', true),
            (false, true, ..) => (',', true),
            (false, false, false, true) if self.delimiters != b"," => (',', has_semicolons),
            _ => (if has_semicolons { ',' } else { '.' }, false),
        };
        Spelling { decimal, is_decimal_known, date_order }
    }
}

impl Sink for Surveyor {
    fn column(&mut self, name: &str) -> Fitted<Option<usize>> {
        let at = self.position(name);
        match self.bytes <= self.budget.allowance(Whole::Footer) {
            true => Ok(Some(at)),
            false => Err(Misfit(
                "there are too many columns for the memory limit; raise it, or make each row an \
                 object with the same keys"
                    .to_owned(),
            )),
        }
    }

    fn value(&mut self, column: usize, value: Value) -> Fitted {
        let Column { guess, evidence, next_row, .. } = &mut self.columns[column];
        if std::mem::replace(next_row, self.rows + 1) > self.rows {
            return Err(Misfit::twice());
        }
        guess.see(
            &value,
            0,
            &mut Looking { options: &self.options, evidence, bytes: &mut self.bytes },
        )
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
