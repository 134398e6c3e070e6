//! `WeirLoadExec`, the operator that reads the rows of files whose schema has been inferred.

use std::sync::Arc;

use bumpalo::Bump;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::convert::{Converter, VALUE_BYTES};
use super::files::{File, Files};
use super::options::FILENAME;
use super::pieces::{FileSource, Piece, PieceReader, ReadExtent};
use super::rejects::{LenientCursor, RejectsFile};
use super::survey::Survey;
use super::text::{BlockCursor, TextBlock};
use super::value::{Positions, TextRows, Value, ValueError, ValueKind, ValueResult};
use crate::engine::exec::{Batches, Emitter, Meter, Operator, Run, limited, produce, spawn};
use crate::engine::memory::{Budget, InputLimit, batch};
use crate::pause::pause;
use crate::semantics::convert_array;
use crate::storage::Object;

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
    /// Where to list the rows that the option `rejects` passes over.
    pub rejects: Option<Object>,
}

impl LoadExec {
    async fn run(self: Arc<Self>, run: Run, meter: Meter, output: Emitter) -> Result<()> {
        let (budget, mut files) = (run.budget.clone(), Arc::clone(&self.survey.source.files));
        if run.input_count() > 0 {
            files = Arc::new(files.chosen(run.input(0)?, &budget).await?);
        }
        // The rejects are listed in a pass of their own, since a reader of the rows may stop early.
        if let Some(object) = self.rejects.clone() {
            let mut list = RejectsFile::create(object, &run).await?;
            let mut batches = Arc::clone(&self).read(
                &files,
                budget.clone(),
                run.meter("check", &self.survey.source.location),
            );
            while let Some(rows) = batches.try_next().await? {
                if RejectsFile::takes(&rows) {
                    list.write(&rows).await?;
                }
            }
            list.finish().await?;
        }
        let mut batches = self.read(&files, budget, meter);
        while let Some(rows) = batches.try_next().await? {
            output.emit_some((!RejectsFile::takes(&rows)).then_some(rows)).await?;
        }
        Ok(())
    }

    /// The rows of some files, in order. Batches of any rejected rows are among them.
    fn read(
        self: Arc<Self>,
        files: &Files,
        budget: Budget,
        meter: Meter,
    ) -> BoxStream<'_, Result<RecordBatch>> {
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
        PieceReader { source, extent, budget, meter, start }.read(files).try_flatten().boxed()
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
        if self.survey.source.options.rejects.is_some() {
            let mut lenient = LenientCursor::new(block.cursor(), fitting);
            while !lenient.is_done() {
                let read = |cursor: &mut _, rows| {
                    self.next_batch(file, cursor, rows, budget)?
                        .ok_or_else(|| ValueError::new(0, "too large"))
                };
                let rows = lenient.next(file, read)?;
                output.emit_some(rows).await?;
                output.emit_some(lenient.take_rejected(file)?).await?;
                pause().await;
            }
            return Ok(());
        }
        let (mut cursor, mut max_rows) =
            (block.cursor(), self.limit.unwrap_or(fitting).clamp(1, fitting));
        loop {
            let mut next = cursor.clone();
            let rows = self.next_batch(file, &mut next, max_rows, budget);
            match rows.map_err(|fault| fault.at(file.line(next.line(fault.row))))? {
                Some(rows) if next.is_done() => return output.emit(rows).await,
                Some(rows) => {
                    cursor = next;
                    output.emit(rows).await?
                }
                None => max_rows /= 2,
            }
        }
    }

    /// Converts a block's next rows. `None` means that the arrays would be too large, and that the
    /// caller must try fewer rows from the same place.
    fn next_batch(
        &self,
        file: &File,
        cursor: &mut BlockCursor,
        max_rows: usize,
        budget: &Budget,
    ) -> ValueResult<Option<RecordBatch>> {
        let (options, arena) = (&self.survey.source.options, Bump::new());
        let room = match max_rows {
            2.. => 4 * budget.batch_bytes(),
            _ => 3 * budget.allowance(InputLimit::Row),
        };
        let mut converter = Converter::new(options, &arena, room);
        let rows = cursor.next(file, max_rows, options, &arena)?;
        let places = cursor.lines().map(|line| file.line(line).to_string());
        match self.columns(file, &rows, &mut converter, places) {
            Err(_) if converter.room.is_none() && max_rows > 1 => Ok(None),
            columns => {
                let rows = batch::assemble(self.schema(), columns?, rows.count);
                rows.map(Some).map_err(|cause| ValueError::new(0, cause))
            }
        }
    }

    /// Converts `rows` to the output's columns, and checks them against the sample if there is one.
    /// `places` gives each row's [`ROW_LOCATION`].
    fn columns<'a>(
        &'a self,
        file: &'a File,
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
            // `FILENAME` and `ROW_LOCATION` do not come from the files' text.
            let (kind, Some(at)) = (field.data_type(), survey.seen.positions.find(field.name()))
            else {
                if field.name() == FILENAME {
                    let name = |row| Value { text: &file.name, row, kind: ValueKind::Text };
                    let names = Vec::from_iter((0..rows.count as u32).map(name));
                    return converter.array(&names, rows.count, field.data_type());
                }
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
        let columns = self.columns(
            file,
            &rows,
            &mut Converter::new(options, &arena, usize::MAX),
            (0..).map(place),
        );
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
