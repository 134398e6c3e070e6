//! Finding the columns of files and their types, from a sample or from every value.

use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::files::File;
use super::guess::{Evidence, GUESS_BYTES, Guess, GuessContext, Room, Spelling};
use super::pieces::{Extent, Piece, Reader};
use super::types::{null_as_text, overlay, union};
use super::value::{Fitted, Misfit, Positions, Rows, Value};
use super::{DateOrder, Expectations, Files, ReadOptions};
use crate::error::{bail, nearest};
use crate::exec::{Meter, joined};
use crate::memory::{Budget, Whole, batch};

/// The text in a sample, which the files share, and the least that each gives.
const SAMPLE_BYTES: u64 = 2 << 20;
const MIN_SAMPLE_BYTES: u64 = 64 << 10;

/// Some files, and the columns that they have between them.
pub(crate) struct Survey {
    pub location: String,
    pub files: Arc<Files>,
    pub options: ReadOptions,
    pub fields: Fields,
    /// Whether each column's type was only guessed from text, and so may be changed.
    pub is_guessed: Vec<bool>,
    /// If some text was not read, how many of the first rows are sure to fit the guesses.
    pub sampled_rows: Option<usize>,
    pub(super) spellings: Vec<Spelling>,
    pub(super) seen: Seen,
}

/// What has been seen of the files.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Seen {
    pub positions: Positions,
    columns: Vec<Column>,
    room: Room,
    /// Those of the CSV files, each once.
    delimiters: Vec<u8>,
    doubtful_header: Option<String>,
}

#[derive(Clone, PartialEq)]
struct Column {
    name: String,
    /// Its type in the files that have types.
    stored: DataType,
    guess: Guess,
    evidence: Evidence,
}

impl Survey {
    /// Reads the schemas of the files that have them, and all the text of the others or a sample.
    ///
    /// Tasks try each piece on a copy of what has been seen. The few pieces that would change it
    /// are then seen again, in order.
    pub(crate) async fn take(
        (location, files, options): (String, Arc<Files>, ReadOptions),
        is_sample: bool,
        expected: &Expectations,
        budget: &Budget,
        meter: Meter,
    ) -> Result<Self> {
        let room = Room(budget.allowance(Whole::Footer));
        let seen = Arc::new(Mutex::new(Arc::new(Seen { room, ..Seen::default() })));
        let shared = (Arc::clone(&seen), Arc::new(options.clone()), budget.clone());
        let start = move |file: Arc<File>, piece: Piece| {
            let (seen, options, budget) = shared.clone();
            SpawnedTask::spawn(async move {
                let before = Arc::clone(&seen.lock());
                let (mut after, _memory) =
                    (Seen::clone(&before), budget.hold("Weir survey", piece.working_bytes()));
                let rows = after.see(&file, &piece, &options, &budget)?;
                Ok((rows, (after != *before).then_some((file, piece))))
            })
        };
        let bytes = if is_sample {
            (SAMPLE_BYTES / files.count()).max(MIN_SAMPLE_BYTES) as usize
        } else {
            usize::MAX
        };
        let (extent, start) = (Extent::Survey(bytes), Box::new(start));
        let mut tasks = Reader {
            options: options.clone(),
            extent,
            budget: budget.clone(),
            meter: meter.clone(),
            start,
        }
        .read(&files);
        let (mut rows, mut sampled_rows) = (0, None);
        while let Some(task) = tasks.try_next().await? {
            let (count, change) = joined(task.await)?;
            match count {
                Some(count) => rows += count,
                None => _ = sampled_rows.get_or_insert(rows),
            }
            if let Some((file, piece)) = change {
                let mut after = Seen::clone(&seen.lock());
                after.see(&file, &piece, &options, budget)?;
                *seen.lock() = Arc::new(after);
            }
        }
        drop(tasks);

        let mut seen = Seen::clone(&seen.lock());
        // The rest may show how a column is spelt, or have one that the option `types` names.
        let is_absent = |(name, _): &(String, _)| seen.positions.find(name).is_none();
        let is_unsettled =
            seen.columns.iter().any(|column| column.guess.borrows_spelling(column.evidence));
        if sampled_rows.is_some() && (is_unsettled || options.types.iter().any(is_absent)) {
            return Box::pin(Self::take(
                (location, files, options),
                false,
                expected,
                budget,
                meter,
            ))
            .await;
        }
        seen.add_given(&location, &options)?;
        let (spellings, mut fields, mut is_guessed) = (seen.spellings(), vec![], vec![]);
        for (Column { name, stored, guess, evidence }, spelling) in
            seen.columns.iter().zip(&spellings)
        {
            // Among commas, "1,5" is as likely to be a list.
            let is_list = evidence.comma && seen.delimiters == b"," && options.decimal.is_none();
            let guessed = if is_list { DataType::Utf8 } else { guess.data_type(spelling) };
            let found = if stored.is_null() { &guessed } else { stored };
            let given = options.type_of(name);
            is_guessed.push(given.is_none() && stored.is_null() && !options.is_all_text);
            let kind = expected.complete(name, overlay(given.unwrap_or(&DataType::Null), found));
            fields.push(Field::new(name, kind, true));
        }
        Ok(Self {
            location,
            files,
            options,
            fields: fields.into(),
            is_guessed,
            sampled_rows,
            spellings,
            seen,
        })
    }

    /// A file whose first row was taken for its header only because most files have one.
    pub(crate) fn doubtful_header(&self) -> Option<&str> {
        self.seen.doubtful_header.as_deref()
    }

    /// Fails if some values would have changed how a column is spelt, had they been in the sample.
    /// If it is `read_as` a type that depends on the guess, they must not have changed that either.
    pub(super) fn confirm<'a>(
        &'a self,
        column: usize,
        values: &[Value<'a>],
        read_as: Option<&DataType>,
        arena: &'a Bump,
    ) -> Fitted {
        let Column { guess, evidence: before, .. } = &self.seen.columns[column];
        let (mut later, mut after, mut room) = (guess.clone(), *before, self.seen.room);
        later.see(
            values,
            0,
            &mut GuessContext {
                options: &self.options,
                arena,
                evidence: &mut after,
                room: &mut room,
            },
        )?;
        let [guessed, found] = [guess, &later].map(|own| own.data_type(&self.spellings[column]));
        // A column or field that had no values is text, unless the statement has said otherwise.
        let as_text = null_as_text(&guessed);
        let is_same_type = guessed == found
            || read_as.is_none_or(|kind| {
                as_text == null_as_text(&found) && (*kind == as_text || kind.is_string())
            });
        match is_same_type && after == *before && !later.borrows_spelling(after) {
            true => Ok(()),
            false => Err(unlike_sample()),
        }
    }

    /// Whether the sample had no value of a column.
    pub(super) fn is_unseen(&self, column: usize) -> bool {
        self.seen.columns[column].guess == Guess::NoValues
    }
}

pub(super) fn unlike_sample() -> Box<Misfit> {
    Misfit::new(
        0,
        "values from here on are unlike those that were sampled; run the statement again",
    )
}

impl Seen {
    /// Returns how many rows of text the piece has, unless it is unread.
    fn see(
        &mut self,
        file: &File,
        piece: &Piece,
        options: &ReadOptions,
        budget: &Budget,
    ) -> Result<Option<usize>> {
        let block = match piece {
            Piece::Unread => return Ok(None),
            Piece::Text(block) => block,
            Piece::Typed(rows, _) => {
                let seen = self.see_types(rows.schema_ref().fields(), file, options);
                return seen
                    .map(|()| Some(0))
                    .map_err(|misfit| misfit.at(format_args!("'{}'", file.name)));
            }
        };
        if let Some(layout) = &block.layout {
            let delimiter = layout.dialect.delimiter;
            self.delimiters.extend((!self.delimiters.contains(&delimiter)).then_some(delimiter));
            if layout.is_header_doubtful {
                self.doubtful_header.get_or_insert_with(|| file.name.clone());
            }
        }
        let (mut cursor, mut count) = (block.cursor(), 0);
        loop {
            let (arena, most) = (Bump::new(), (batch::MAX_ROWS, max_columns(budget)));
            let seen = cursor
                .next(file, most, options, &arena)
                .and_then(|rows| self.see_rows(&rows, options, &arena));
            count += seen.map_err(|misfit| misfit.at(file.line(cursor.line(misfit.row))))?;
            if cursor.is_done() {
                return Ok(Some(count));
            }
        }
    }

    fn see_rows<'a>(
        &mut self,
        rows: &Rows<'a>,
        options: &ReadOptions,
        arena: &'a Bump,
    ) -> Fitted<usize> {
        for (name, values) in &rows.columns {
            let at = self.position(name, options)?;
            let (Column { guess, evidence, .. }, room) = (&mut self.columns[at], &mut self.room);
            guess
                .see(values, 0, &mut GuessContext { options, arena, evidence, room })
                .map_err(|own| own.inside(name))?;
        }
        Ok(rows.count)
    }

    fn see_types(&mut self, fields: &Fields, file: &File, options: &ReadOptions) -> Fitted {
        let mut rows = Rows {
            columns: Vec::from_iter(fields.iter().map(|own| (&**own.name(), vec![]))),
            count: 1,
        };
        let mut positions = hashbrown::HashSet::new();
        for field in fields {
            let (name, own) = (field.name(), field.data_type());
            let at = self.position(name, options)?;
            let known = &mut self.columns[at].stored;
            let cause = format!("it is {own}, and {known} in an earlier file; load them apart");
            *known = union(known, own).ok_or_else(|| Misfit::new(0, cause).inside(name))?;
            if !positions.insert(at) {
                return Err(Misfit::twice(0).inside(name));
            }
        }
        file.add_partition(&mut rows, false);
        self.see_rows(&rows, options, &Bump::new()).map(drop)
    }

    fn position(&mut self, name: &str, options: &ReadOptions) -> Fitted<usize> {
        if let Some(at) = self.positions.find(name) {
            return Ok(at);
        }
        self.room.take(name)?;
        let is_text = options.type_of(name).map_or(options.is_all_text, DataType::is_string);
        let guess = if is_text { Guess::Text } else { Guess::NoValues };
        self.positions.insert(name, self.columns.len());
        self.columns.push(Column {
            name: name.to_owned(),
            stored: DataType::Null,
            guess,
            evidence: Evidence::default(),
        });
        Ok(self.columns.len() - 1)
    }

    /// The option `types` gives empty files their columns.
    fn add_given(&mut self, location: &str, options: &ReadOptions) -> Result<()> {
        let is_empty = self.columns.is_empty();
        for (name, _) in &options.types {
            if !is_empty && self.positions.find(name).is_none() {
                let hint = nearest(name, self.columns.iter().map(|column| &column.name));
                bail!(InvalidInput, "'{location}' has no column '{name}' to give a type{hint}");
            }
            self.position(name, options).map_err(|misfit| misfit.at(location))?;
        }
        if self.columns.is_empty() {
            bail!(
                InvalidInput,
                "'{location}' is empty, and so has no columns; name them with the option types"
            );
        }
        Ok(())
    }

    /// A column is spelt as its own values show, or else as those of all the others do.
    fn spellings(&self) -> Vec<Spelling> {
        let mut all = Evidence::default();
        for Column { guess, evidence, .. } in &self.columns {
            let is_typed = guess.data_type(&Spelling::default()) != DataType::Utf8;
            all.point |= evidence.point && is_typed;
            all.comma |= evidence.comma && is_typed;
            all.day_first |= evidence.day_first && is_typed;
            all.month_first |= evidence.month_first && is_typed;
        }
        self.columns.iter().map(|column| self.spelling(column.evidence, all)).collect()
    }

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
        Spelling { decimal, is_decimal_known, has_shown_point: own.point, date_order }
    }
}

/// How many columns a file may have.
pub(super) fn max_columns(budget: &Budget) -> usize {
    budget.allowance(Whole::Footer) / GUESS_BYTES
}

impl fmt::Debug for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Survey").field(&self.location).finish()
    }
}
