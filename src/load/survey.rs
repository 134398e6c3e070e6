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
use super::guess::{Guess, GuessAllowance, GuessContext, Spelling};
use super::pieces::{FileSource, Piece, PieceReader, ReadExtent};
use super::seen::{SeenColumn, SeenColumns};
use super::types::{Expectations, null_as_text, overlay};
use super::value::{Fitted, Misfit, Value};
use crate::engine::exec::{Meter, joined};
use crate::engine::memory::{Budget, InputLimit};

/// The text in a sample, which the files share, and the least that each gives.
const SAMPLE_BYTES: u64 = 2 << 20;
const MIN_SAMPLE_BYTES: u64 = 64 << 10;

/// Some files, and the columns that they have between them.
pub(crate) struct Survey {
    pub source: Arc<FileSource>,
    pub fields: Fields,
    /// Whether each column's type, or some of a struct's, was only guessed from text.
    pub is_guessed: Vec<bool>,
    /// If some text was not read, how many of the first rows are sure to fit the guesses.
    pub sampled_rows: Option<usize>,
    pub(super) spellings: Vec<Spelling>,
    pub(super) seen: SeenColumns,
}

impl Survey {
    /// Reads the schemas of the files that have them, and all the text of the others or a sample.
    pub(crate) async fn take(
        source: Arc<FileSource>,
        may_sample: bool,
        expected: &Expectations,
        budget: &Budget,
        meter: Meter,
    ) -> Result<Self> {
        let FileSource { location, files, options } = &*source;
        let sample = (SAMPLE_BYTES / files.count()).max(MIN_SAMPLE_BYTES) as usize;
        let bytes = if may_sample { sample } else { usize::MAX };
        let (mut seen, mut sampled_rows) = see_files(&source, bytes, budget, &meter).await?;
        // The rest may show how a column is spelt, or have one that the option `types` names.
        let is_unsettled =
            seen.columns.iter().any(|column| column.guess.borrows_spelling(column.evidence))
                || options.types.iter().any(|(name, _)| seen.positions.find(name).is_none());
        if sampled_rows.is_some() && is_unsettled {
            (seen, sampled_rows) = see_files(&source, usize::MAX, budget, &meter).await?;
        }
        seen.add_given(location, options)?;
        let (spellings, mut fields, mut is_guessed) = (seen.spellings(), vec![], vec![]);
        for (SeenColumn { name, stored, guess, evidence }, spelling) in
            seen.columns.iter().zip(&spellings)
        {
            // Among commas, "1,5" is as likely to be a list.
            let is_list = evidence.comma && seen.delimiters == b"," && options.decimal.is_none();
            let guessed = if is_list { DataType::Utf8 } else { guess.data_type(spelling) };
            let found = if stored.is_null() { &guessed } else { stored };
            let given = options.type_of(name);
            let is_open = given.is_none_or(|kind| matches!(kind, DataType::Struct(_)));
            is_guessed.push(is_open && stored.is_null() && !options.is_all_text);
            let kind = expected.complete(name, overlay(given.unwrap_or(&DataType::Null), found));
            fields.push(Field::new(name, kind, true));
        }
        Ok(Self { source, fields: fields.into(), is_guessed, sampled_rows, spellings, seen })
    }

    /// A type for a column, but for what the option `types` says of it.
    pub(crate) fn keeping_given(&self, column: &str, kind: &DataType) -> DataType {
        overlay(self.source.options.type_of(column).unwrap_or(&DataType::Null), kind)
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
        let SeenColumn { guess, evidence: before, .. } = &self.seen.columns[column];
        let (mut later, mut after, mut room) = (guess.clone(), *before, self.seen.room);
        let (options, evidence) = (&self.source.options, &mut after);
        later.see(values, 0, &mut GuessContext { options, arena, evidence, room: &mut room })?;
        let [guessed, found] = [guess, &later].map(|own| own.data_type(&self.spellings[column]));
        // A column or field that had no values is text, unless the statement has said otherwise.
        let as_text = null_as_text(&guessed);
        let is_same_type = guessed == found
            || read_as.is_none_or(|kind| {
                as_text == null_as_text(&found) && (*kind == as_text || kind.is_string())
            });
        match is_same_type && after == *before && !later.borrows_spelling(after) {
            true => Ok(()),
            false => Err(Misfit::unlike_sample()),
        }
    }

    /// Whether the sample had no value of a column.
    pub(super) fn is_unseen(&self, column: usize) -> bool {
        self.seen.columns[column].guess == Guess::NoValues
    }
}

/// Sees about so many bytes of each file's text. If that leaves some out, it also returns how many
/// rows came before the first gap.
///
/// Tasks try each piece on a copy of what has been seen. The few pieces that change it, or fail,
/// are then seen again, in order.
async fn see_files(
    source: &Arc<FileSource>,
    bytes: usize,
    budget: &Budget,
    meter: &Meter,
) -> Result<(SeenColumns, Option<usize>)> {
    let room = GuessAllowance(budget.allowance(InputLimit::Footer));
    let seen = Arc::new(Mutex::new(Arc::new(SeenColumns { room, ..SeenColumns::default() })));
    let shared = (Arc::clone(&seen), Arc::clone(source), budget.clone());
    let start = Box::new(move |file: Arc<File>, piece: Piece| {
        let (seen, source, budget) = shared.clone();
        SpawnedTask::spawn(async move {
            let _memory = budget.hold("Weir survey", piece.working_bytes());
            let before = Arc::clone(&seen.lock());
            let mut after = SeenColumns::clone(&before);
            let rows = after.see(&file, &piece, &source.options, &budget);
            Ok((rows.ok().filter(|_| after == *before), file, piece))
        })
    });
    let (extent, meter) = (ReadExtent::Survey(bytes), meter.clone());
    let reader =
        PieceReader { source: Arc::clone(source), extent, budget: budget.clone(), meter, start };
    let (mut tasks, mut rows, mut sampled_rows) = (reader.read(&source.files), 0, None);
    while let Some(task) = tasks.try_next().await? {
        let count = match joined(task.await)? {
            (Some(count), ..) => count,
            (None, file, piece) => {
                let mut after = SeenColumns::clone(&seen.lock());
                let count = after.see(&file, &piece, &source.options, budget)?;
                *seen.lock() = Arc::new(after);
                count
            }
        };
        match count {
            Some(count) => rows += count,
            None => _ = sampled_rows.get_or_insert(rows),
        }
    }
    Ok((SeenColumns::clone(&seen.lock()), sampled_rows))
}

impl fmt::Debug for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Survey").field(&self.source.location).finish()
    }
}
