//! `WeirLoadExec`, the operator that reads the rows of files whose schema has been inferred.

use std::sync::Arc;

use bumpalo::Bump;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use futures::TryStreamExt;

use super::convert::{Converter, VALUE_BYTES};
use super::files::File;
use super::pieces::{FileSource, Piece, PieceReader, ReadExtent};
use super::survey::Survey;
use super::text::{BlockCursor, TextBlock};
use super::value::{Positions, TextRows, ValueError, ValueResult};
use crate::engine::exec::{Batches, Emitter, Meter, Operator, Run, limited, produce, spawn};
use crate::engine::memory::{Budget, InputLimit, batch};
use crate::semantics::convert_array;

/// The name of a virtual column with each row's file and line or row number, as errors show them.
pub(crate) const ROW_LOCATION: &str = "__weir_place";

/// Reads files on every core, and keeps the order of their rows.
///
/// It reads all the files of its survey, or if it has an input, those that the input lists. If the
/// schema was inferred from a sample, a value that would have changed it is an error.
///
/// The operator holds a few [pieces](PieceReader), and a page of each Parquet column or one Arrow
/// batch.
pub(crate) struct LoadExec {
    pub survey: Arc<Survey>,
    /// The projected columns, perhaps with [`ROW_LOCATION`]. Inferred types may have been replaced.
    pub schema: SchemaRef,
    /// For each of the survey's columns, whether the statement depends on its inferred type.
    pub needs_guess: Vec<bool>,
    pub limit: Option<usize>,
}

impl LoadExec {
    async fn run(self: Arc<Self>, run: Run, meter: Meter, output: Emitter) -> Result<()> {
        let (budget, mut files) = (run.budget.clone(), Arc::clone(&self.survey.source.files));
        if run.input_count() > 0 {
            files = Arc::new(files.chosen(run.input(0)?, &budget).await?);
        }
        let (this, task_budget) = (Arc::clone(&self), budget.clone());
        let start = Box::new(move |file: Arc<File>, piece: Piece| {
            let (this, budget) = (Arc::clone(&this), task_budget.clone());
            spawn(1, |output| async move {
                let _memory = budget.hold("Weir load", piece.working_bytes());
                match piece {
                    Piece::Text(block) => this.convert_text(&file, &block, &budget, output).await,
                    Piece::Typed(rows, first) => {
                        output.emit(this.convert_typed(&file, rows, first)?).await
                    }
                    Piece::Unread => Ok(()),
                }
            })
        });
        let names = self.schema.fields().iter().map(|field| field.name());
        let extent = ReadExtent::Rows(Positions::of(names));
        let source = Arc::clone(&self.survey.source);
        let reader = PieceReader { source, extent, budget, meter, start };
        let mut pieces = reader.read(&files);
        while let Some(batches) = pieces.try_next().await? {
            output.forward(batches).await?;
        }
        Ok(())
    }

    async fn convert_text(
        &self,
        file: &File,
        block: &TextBlock,
        budget: &Budget,
        output: Emitter,
    ) -> Result<()> {
        let row_bytes = VALUE_BYTES * self.schema.fields().len();
        let fitting = batch::rows_within(2 * budget.batch_bytes(), row_bytes);
        let (mut cursor, mut max_rows) =
            (block.cursor(), self.limit.unwrap_or(fitting).clamp(1, fitting));
        loop {
            match self.next_batch(file, &mut cursor, max_rows, budget)? {
                Some(rows) if cursor.is_done() => return output.emit(rows).await,
                Some(rows) => output.emit(rows).await?,
                None => max_rows /= 2,
            }
        }
    }

    /// Converts a block's next rows. `None` means that the arrays would be too large, and that the
    /// caller must retry with fewer rows.
    fn next_batch(
        &self,
        file: &File,
        cursor: &mut BlockCursor,
        max_rows: usize,
        budget: &Budget,
    ) -> Result<Option<RecordBatch>> {
        let (options, arena, mut next) = (&self.survey.source.options, Bump::new(), cursor.clone());
        let room = match max_rows {
            2.. => 4 * budget.batch_bytes(),
            _ => 3 * budget.allowance(InputLimit::Row),
        };
        let mut converter = Converter::new(options, &arena, room);
        let rows = next.next(file, max_rows, options, &arena);
        let places = next.lines().map(|line| file.line(line).to_string());
        match rows.and_then(|rows| Ok((self.columns(&rows, &mut converter, places)?, rows.count))) {
            Err(_) if converter.room.is_none() && max_rows > 1 => Ok(None),
            Err(fault) => Err(fault.at(file.line(next.line(fault.row)))),
            Ok((columns, rows)) => {
                *cursor = next;
                batch::assemble(self.schema(), columns, rows).map(Some)
            }
        }
    }

    /// Converts `rows` to the output's columns, and checks them against the sample if there is one.
    /// `places` gives each row's [`ROW_LOCATION`].
    fn columns<'a>(
        &'a self,
        rows: &TextRows<'a>,
        converter: &mut Converter<'a>,
        mut places: impl Iterator<Item = String>,
    ) -> ValueResult<Vec<ArrayRef>> {
        let (survey, is_sampled) = (&*self.survey, self.survey.sampled_rows.is_some());
        let mut found = vec![&[][..]; survey.fields.len()];
        for (name, values) in &rows.columns {
            match survey.seen.positions.find(name) {
                Some(at) => found[at] = values,
                None if is_sampled => return Err(ValueError::unlike_sample().inside(name)),
                None => {}
            }
        }
        let mut column = |field: &FieldRef| -> ValueResult<ArrayRef> {
            // `ROW_LOCATION` is the only column that does not come from the files.
            let (kind, Some(at)) = (field.data_type(), survey.seen.positions.find(field.name()))
            else {
                let places = places.by_ref().take(rows.count).map(Some);
                return Ok(Arc::new(StringArray::from_iter(places)));
            };
            (converter.spelling, converter.slow_path_values) = (survey.spellings[at], vec![]);
            let array = converter.array(found[at], rows.count, kind)?;
            let is_all_unproven = kind.is_nested()
                || kind.is_string()
                || self.needs_guess[at] && survey.is_unseen(at);
            let unproven = if is_all_unproven { found[at] } else { &converter.slow_path_values };
            let read_as = self.needs_guess[at].then_some(kind);
            if is_sampled && !unproven.is_empty() && (read_as.is_some() || !kind.is_string()) {
                survey.confirm(at, unproven, read_as, converter.arena)?;
            }
            Ok(array)
        };
        let fields = self.schema.fields().iter();
        fields.map(|field| column(field).map_err(|fault| fault.inside(field.name()))).collect()
    }

    /// Converts a Parquet or Arrow batch. A column that the file lacks gets its partition value, or
    /// null.
    fn convert_typed(&self, file: &File, typed: RecordBatch, first: u64) -> Result<RecordBatch> {
        let place = |row: u64| format!("'{}', row {}", file.name, first + row);
        let at_fault = |fault: Box<ValueError>| fault.at(place(fault.row.into()));
        let (options, stored) = (&self.survey.source.options, typed.schema_ref().fields());
        let (arena, mut rows) = (Bump::new(), TextRows::of_nulls(stored, typed.num_rows()));
        file.add_partition(&mut rows, false);
        let columns =
            self.columns(&rows, &mut Converter::new(options, &arena, usize::MAX), (0..).map(place));
        let mut columns = columns.map_err(at_fault)?;
        let found = Positions::of(stored.iter().map(|field| field.name()));
        for (column, field) in columns.iter_mut().zip(self.schema.fields()) {
            let Some(at) = found.find(field.name()) else { continue };
            let values = typed.column(at);
            let convert =
                |values: &ArrayRef| convert_array(values, field.data_type(), &options.zone);
            *column = convert(values).map_err(|cause| {
                // A slice of lists would keep the items of the other rows.
                let one = |row| take(values, &UInt32Array::from(vec![row]), None);
                let row = (0..values.len() as u32)
                    .find(|&row| one(row).is_ok_and(|value| convert(&value).is_err()));
                let fault = ValueError::new(row.unwrap_or(0), cause.strip_backtrace());
                at_fault(fault.inside(field.name()))
            })?;
        }
        batch::assemble(self.schema(), columns, typed.num_rows())
    }
}

impl Operator for LoadExec {
    const NAME: &'static str = "WeirLoadExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let (meter, limit) = (run.meter("load", &self.survey.source.location), self.limit);
        let reading = meter.clone();
        let rows = produce(move |output| self.run(run, reading, output));
        Ok(vec![meter.counting(limited(rows, limit), Meter::add_rows)])
    }

    fn details(&self) -> String {
        let FileSource { location, files, .. } = &*self.survey.source;
        format!("from={location}, files={}", files.count())
    }
}
