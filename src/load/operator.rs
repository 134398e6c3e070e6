//! The second pass over files, which gives their rows.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::batcher::Batcher;
use super::files::File;
use super::guess::Spelling;
use super::typed::Typed;
use super::value::{Misfit, Positions, Sink};
use super::{Survey, text};
use crate::exec::{Batches, Emitter, Meter, Operator, Run, limited, produce};
use crate::memory::{Budget, batch};
use crate::semantics::convert_array;

impl Survey {
    /// Plans a read of some columns. `schema` is theirs, with any types that were guessed changed.
    pub(crate) fn plan(
        self: &Arc<Self>,
        columns: &[usize],
        schema: SchemaRef,
        limit: Option<usize>,
    ) -> Arc<dyn ExecutionPlan> {
        let spellings = columns.iter().map(|&at| self.spellings[at]).collect();
        Load { survey: Arc::clone(self), schema, spellings, limit }.over(vec![])
    }
}

/// Reads files one after another, and so keeps the order of their rows.
///
/// It holds one row of text and one batch, a page of each Parquet column, or one Arrow batch.
struct Load {
    survey: Arc<Survey>,
    schema: SchemaRef,
    spellings: Vec<Spelling>,
    limit: Option<usize>,
}

impl Load {
    async fn run(self: Arc<Self>, budget: Budget, meter: Meter, output: Emitter) -> Result<()> {
        let Survey { files, options, .. } = &*self.survey;
        meter.plan((0, 0), (files.count(), files.bytes));
        for file in files.iter() {
            let file = file?;
            match Typed::open(&file, options, &budget).await? {
                Some(typed) => {
                    self.read_typed(typed, &file, &budget, &output).await?;
                    meter.advance(0, file.size);
                }
                None => self.read_text(&file, &budget, &meter, &output).await?,
            }
            meter.advance(1, 0);
        }
        Ok(())
    }

    async fn read_text(
        self: &Arc<Self>,
        file: &File,
        budget: &Budget,
        meter: &Meter,
        output: &Emitter,
    ) -> Result<()> {
        let (this, budget, output) = (Arc::clone(self), budget.clone(), output.clone());
        let runtime = Handle::current();
        let read = move |input, file: &File| {
            let (Self { schema, spellings, .. }, options) = (&*this, &this.survey.options);
            let emit = |columns, rows| {
                runtime.block_on(output.emit(batch::assemble(Arc::clone(schema), columns, rows)?))
            };
            let mut batcher = Batcher::new(schema.fields(), spellings, options, &budget, emit);
            text::read(input, file, options, &budget, &mut batcher)?;
            batcher.flush()
        };
        file.read(meter, read).await
    }

    async fn read_typed(
        &self,
        typed: Typed,
        file: &File,
        budget: &Budget,
        output: &Emitter,
    ) -> Result<()> {
        let (fields, absent) = (self.schema.fields(), self.absent_values(file, budget)?);
        let wanted = Arc::new(Positions::of(fields));
        let is_wanted = Arc::clone(&wanted);
        let mut batches = typed.rows(move |name| is_wanted.find(name).is_some());
        while let Some(rows) = batches.try_next().await? {
            let mut columns = vec![None; fields.len()];
            for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
                if let Some(at) = wanted.find(field.name()) {
                    columns[at] = Some(values);
                }
            }
            let column = |(at, values): (usize, Option<&ArrayRef>)| {
                let (name, kind) = (fields[at].name(), fields[at].data_type());
                match values {
                    Some(values) if values.data_type() == kind => Ok(Arc::clone(values)),
                    Some(values) => {
                        convert_array(values, kind, &self.survey.options.zone).map_err(|cause| {
                            Misfit(cause.strip_backtrace())
                                .at(format_args!("'{}'", file.name), name)
                        })
                    }
                    None => {
                        Ok(take(&absent[at], &UInt32Array::from_value(0, rows.num_rows()), None)?)
                    }
                }
            };
            let columns = columns.into_iter().enumerate().map(column).collect::<Result<_>>()?;
            output.emit(batch::assemble(self.schema(), columns, rows.num_rows())?).await?;
        }
        Ok(())
    }

    /// One row of what the columns are where a file lacks them: what its folders say, or null.
    fn absent_values(&self, file: &File, budget: &Budget) -> Result<Vec<ArrayRef>> {
        let mut row = vec![];
        let keep = |columns, rows| {
            if rows > 0 {
                row = columns;
            }
            Ok(())
        };
        let mut batcher =
            Batcher::new(self.schema.fields(), &self.spellings, &self.survey.options, budget, keep);
        for (name, value) in file.partition() {
            let at_fault = |misfit: Misfit| misfit.at(format_args!("'{}'", file.name), name);
            if let Some(column) = batcher.column(name).map_err(at_fault)? {
                batcher.value(column, value).map_err(at_fault)?;
            }
        }
        batcher.end_row().and_then(|()| batcher.flush())?;
        Ok(row)
    }
}

impl Operator for Load {
    const NAME: &'static str = "WeirLoadExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let (meter, limit) = (run.meter("load", &self.survey.location), self.limit);
        let own = meter.clone();
        let rows = produce(move |output| self.run(run.budget, own, output));
        Ok(vec![meter.counting(limited(rows, limit), Meter::add_rows)])
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from={}, files={}", self.survey.location, self.survey.files.count())
    }
}
