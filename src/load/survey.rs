//! Schema inference: finding files' columns and types, from a sample or from every value.

use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::files::File;
use super::guess::{Guess, GuessContext, Spelling};
use super::options::FILENAME;
use super::pieces::{FileSource, Piece, PieceReader, ReadExtent};
use super::seen::{SeenColumn, SeenColumns};
use super::types::{Expectations, null_as_text, overlay};
use super::value::{Value, ValueError, ValueResult};
use crate::engine::exec::{Meter, joined};
use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;

/// The size of a sample, which is divided among the files, and the least to read from each file.
const SAMPLE_BYTES: u64 = 2 << 20;
const MIN_SAMPLE_BYTES: u64 = 64 << 10;

/// A set of files, and the schema inferred from all of them.
pub(crate) struct Survey {
    pub source: Arc<FileSource>,
    pub fields: Fields,
    /// For each column, whether its type, or part of its struct type, was inferred from text.
    pub is_guessed: Vec<bool>,
    /// If the text was only sampled, how many leading rows are sure to fit the inferred types.
    pub sampled_rows: Option<usize>,
    pub(super) spellings: Vec<Spelling>,
    pub(super) seen: SeenColumns,
}

impl Survey {
    /// Infers the schema, from Parquet and Arrow schemas and from all of the text or a sample.
    pub(crate) async fn take(
        source: Arc<FileSource>,
        may_sample: bool,
        expected: &Expectations,
        budget: &Budget,
        meter: Meter,
    ) -> Result<Self> {
        let FileSource { location, files, options } = &*source;
        let sample = (SAMPLE_BYTES / files.count()).max(MIN_SAMPLE_BYTES) as usize;
        // A value that is unlike a sample must not be taken for a reject.
        let bytes = if may_sample && options.rejects.is_none() { sample } else { usize::MAX };
        let (mut seen, mut sampled_rows) = see_files(&source, bytes, budget, &meter).await?;
        // The unread text may resolve ambiguous values, or have a column that `types` names.
        let is_unsettled =
            seen.columns.iter().any(|column| column.guess.is_ambiguous(column.evidence))
                || options.types.iter().any(|(name, _)| seen.positions.find(name).is_none());
        if sampled_rows.is_some() && is_unsettled {
            (seen, sampled_rows) = see_files(&source, usize::MAX, budget, &meter).await?;
        }
        seen.add_given(location, options)?;
        let (spellings, mut fields, mut is_guessed) = (seen.spellings(), vec![], vec![]);
        for (SeenColumn { name, stored, guess, evidence }, spelling) in
            seen.columns.iter().zip(&spellings)
        {
            // In a comma-separated file, "1,5" is as likely to be a list as a number.
            let is_list = evidence.comma && seen.delimiters == b"," && options.decimal.is_none();
            let guessed = if is_list { DataType::Utf8 } else { guess.data_type(spelling) };
            let found = if stored.is_null() { &guessed } else { stored };
            let given = options.type_of(name);
            let is_open = given.is_none_or(|kind| matches!(kind, DataType::Struct(_)));
            is_guessed.push(is_open && stored.is_null() && !options.is_all_text);
            let kind = expected.complete(name, overlay(given.unwrap_or(&DataType::Null), found));
            fields.push(Field::new(name, kind, true));
        }
        if options.adds_filename {
            if seen.positions.find(FILENAME).is_some() {
                bail!(
                    InvalidInput,
                    "'{location}' has a column named {FILENAME}; leave out that option, or rename the column"
                );
            }
            fields.push(Field::new(FILENAME, DataType::Utf8, true));
            is_guessed.push(false);
        }
        Ok(Self { source, fields: fields.into(), is_guessed, sampled_rows, spellings, seen })
    }

    /// `kind`, overridden by any type that the option `types` gives the column or its fields.
    pub(crate) fn with_user_types(&self, column: &str, kind: &DataType) -> DataType {
        overlay(self.source.options.type_of(column).unwrap_or(&DataType::Null), kind)
    }

    /// A file whose first row was taken for its header only because most files have one.
    pub(crate) fn doubtful_header(&self) -> Option<&str> {
        self.seen.doubtful_header.as_deref()
    }

    /// Fails if `values` would have changed the column's spelling, had they been in the sample.
    /// `read_as` is set if the statement depends on the inferred type, which must not change
    /// either.
    pub(super) fn confirm<'a>(
        &'a self,
        column: usize,
        values: &[Value<'a>],
        read_as: Option<&DataType>,
        arena: &'a Bump,
    ) -> ValueResult {
        let SeenColumn { guess, evidence: before, .. } = &self.seen.columns[column];
        let (mut later, mut after, mut room) = (guess.clone(), *before, self.seen.room);
        let (options, evidence) = (&self.source.options, &mut after);
        later.see(values, 0, &mut GuessContext { options, arena, evidence, room: &mut room })?;
        let [guessed, found] = [guess, &later].map(|it| it.data_type(&self.spellings[column]));
        // A column or field that had no values is text, unless the statement has said otherwise.
        let as_text = null_as_text(&guessed);
        let is_same_type = guessed == found
            || read_as.is_none_or(|kind| {
                as_text == null_as_text(&found) && (*kind == as_text || kind.is_string())
            });
        let is_confirmed = is_same_type && after == *before && !later.is_ambiguous(after);
        if is_confirmed { Ok(()) } else { Err(ValueError::unlike_sample()) }
    }

    /// Whether the sample had no value of a column.
    pub(super) fn is_unseen(&self, column: usize) -> bool {
        self.seen.columns[column].guess == Guess::NoValues
    }
}

/// Infers columns from about `bytes` of each file's text. If some text is left unread, also returns
/// how many rows came before the first gap.
///
/// Parallel tasks try each piece on a copy of the columns seen so far. The few pieces that change
/// the copy, or fail, are then applied again in order.
async fn see_files(
    source: &Arc<FileSource>,
    bytes: usize,
    budget: &Budget,
    meter: &Meter,
) -> Result<(SeenColumns, Option<usize>)> {
    let room = budget.allowance(InputLimit::Footer);
    let seen = Arc::new(Mutex::new(Arc::new(SeenColumns { room, ..SeenColumns::default() })));
    let shared = (Arc::clone(&seen), Arc::clone(source), budget.clone());
    let start = Box::new(move |file: Arc<File>, piece: Piece| {
        let (seen, source, budget) = shared.clone();
        SpawnedTask::spawn(async move {
            let _memory = budget.hold("Weir survey", piece.working_bytes());
            let before = Arc::clone(&seen.lock());
            let mut after = SeenColumns::clone(&before);
            let rows = after.see(&file, &piece, &source.options);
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
                let count = after.see(&file, &piece, &source.options)?;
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
