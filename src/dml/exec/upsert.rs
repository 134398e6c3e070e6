//! A MERGE that writes each source row the same way, whether or not it has a match.
//!
//! # Algorithm
//!
//! The source streams straight to the writer. Beside that, only its keys are joined with the
//! target's, to mark the rows that it replaces. So its other columns are never hashed, split or
//! read back.
//!
//! A source row that matches several target rows must be written once for each. If the counts show
//! that any did, the keys are joined again, the source's row numbers are sorted, and each repeat
//! is written from the spooled source.
//!
//! # When memory runs out
//!
//! The join, the spooled source and the sort all spill.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{Array, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};

use super::apply::ApplyExecution;
use super::shuffle::FileShuffle;
use crate::dml::expr::When;
use crate::engine::exec::{Batches, Emitter, Operator, Run, estimates_of, is_spooled, run_all};
use crate::engine::memory::{AdaptiveSlicer, Budget, Share, Sorter, Widths, batch, next_batchful};
use crate::pause::pause;
use crate::table::TableSnapshot;

const JOIN_INPUT: usize = 0;
const SOURCE_INPUT: usize = 2;
/// A row's number is its place in its partition, under the partition's in the bits above these.
const PLACE_BITS: usize = 48;
/// About how many of a target's keys can be read and looked up while a worker takes one source row.
const KEYS_PER_SOURCE_ROW: f64 = 100.0;

/// Whether a source is expected to be too large for a join's table, and can be read twice.
pub(crate) fn pays(source: &Arc<dyn ExecutionPlan>, budget: &Budget) -> bool {
    let width: usize =
        source.schema().fields().iter().map(|field| batch::typical_bytes(field.data_type())).sum();
    let bytes = estimated_rows(source).saturating_mul(width);
    is_spooled(source)
        && bytes > budget.share(Share::HashTable)
        && budget.may_spill(bytes.saturating_mul(2))
}

/// Whether a target is so much larger than its source that reading its keys is most of the work.
/// Workers can share that only in the general plan, which sends each of them the whole source.
pub(crate) async fn is_slower_than_workers(
    source: &Arc<dyn ExecutionPlan>,
    target: &TableSnapshot,
    budget: &Budget,
) -> bool {
    let summary = Arc::clone(&target.index).summarize(None, &[], false, budget).await;
    let target_rows = summary.and_then(|summary| summary.live_rows).unwrap_or(0.0);
    target_rows > KEYS_PER_SOURCE_ROW * estimated_rows(source) as f64
}

fn estimated_rows(source: &Arc<dyn ExecutionPlan>) -> usize {
    estimates_of(source).and_then(|own| own.num_rows.get_value().copied()).unwrap_or(0)
}

/// Keeps some columns of its input, and adds each row's number.
pub(crate) struct SourceKeysExec {
    columns: Vec<usize>,
    schema: SchemaRef,
    partitions: usize,
}

impl SourceKeysExec {
    pub(crate) fn field() -> Field {
        Field::new("__weir_source_row", DataType::UInt64, true)
    }

    pub(crate) fn plan(
        source: &Arc<dyn ExecutionPlan>,
        columns: Vec<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut fields = source.schema().project(&columns)?.fields().to_vec();
        fields.push(Arc::new(Self::field()));
        let (schema, partitions) =
            (Arc::new(Schema::new(fields)), source.output_partitioning().partition_count());
        Ok(Self { columns, schema, partitions }.over(vec![Arc::clone(source)]))
    }
}

/// Each batch of a partition, and the number of its first row.
fn with_numbers(
    (partition, rows): (usize, Batches),
) -> stream::BoxStream<'static, Result<(u64, RecordBatch)>> {
    let mut next = (partition as u64) << PLACE_BITS;
    rows.map_ok(move |rows| {
        let after = next + rows.num_rows() as u64;
        (std::mem::replace(&mut next, after), rows)
    })
    .boxed()
}

impl Operator for SourceKeysExec {
    const NAME: &'static str = "WeirSourceKeysExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let number = move |rows: Result<(u64, RecordBatch)>| {
            let (first, rows) = rows?;
            let (_, mut columns, count) = rows.project(&self.columns)?.into_parts();
            columns.push(Arc::new(UInt64Array::from_iter_values(first..first + count as u64)));
            batch::assemble(Arc::clone(&self.schema), columns, count)
        };
        let partitions = run.partitions(0)?.into_iter().enumerate().map(with_numbers);
        Ok(run.wanted(partitions).map(|rows| rows.map(number.clone()).boxed()).collect())
    }

    fn details(&self) -> String {
        let names = self.schema.fields().iter().take(self.columns.len());
        format!("columns=[{}]", Vec::from_iter(names.map(|field| &**field.name())).join(", "))
    }
}

impl ApplyExecution {
    /// Its inputs are the join, the target's file rows and the source. Its clauses' values are
    /// over the source.
    pub(crate) async fn upsert(
        self: &Arc<Self>,
        run: &Run,
        shuffle: &Arc<FileShuffle>,
        output: &Emitter,
    ) -> Result<()> {
        let (written, joined) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
        let write = |mut source: Batches| {
            let (this, written, output) = (Arc::clone(self), Arc::clone(&written), output.clone());
            let (mut slicer, run) = (AdaptiveSlicer::new(&run.budget), run.clone());
            run.serial(async move {
                while let Some(rows) = source.try_next().await? {
                    written.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
                    this.write_source(rows, &mut slicer, &output).await?;
                }
                Ok(())
            })
        };
        let mark = |mut pairs: Batches| {
            let (this, joined) = (Arc::clone(self), Arc::clone(&joined));
            let shuffle = Arc::clone(shuffle);
            async move {
                while let Some(pairs) = pairs.try_next().await? {
                    joined.fetch_add(pairs.num_rows() as u64, Ordering::Relaxed);
                    let matched = this.matched(&pairs)?;
                    let numbers = |column: usize| {
                        matched.column(column).as_primitive::<UInt64Type>().values()
                    };
                    shuffle.mark(numbers(0), numbers(1), false)?;
                    this.counter.counts().updated += matched.num_rows() as u64;
                    this.counter.counts().inserted +=
                        (pairs.num_rows() - matched.num_rows()) as u64;
                    pause().await;
                }
                Ok(())
            }
        };
        // The source is started here first, so that the join finds it kept.
        let writes = Vec::from_iter(run.lanes(SOURCE_INPUT)?.into_iter().map(write));
        let markings = Vec::from_iter(run.lanes(JOIN_INPUT)?.into_iter().map(mark));
        try_join(run_all(writes), run_all(markings)).await?;
        match joined.load(Ordering::Relaxed) > written.load(Ordering::Relaxed) {
            true => self.write_repeats(run, output).await,
            false => Ok(()),
        }
    }

    /// The file, position and source row number of each pair that has a target row.
    fn matched(&self, pairs: &RecordBatch) -> Result<RecordBatch> {
        let places = pairs.project(&[
            self.apply.file_column,
            self.apply.file_column + 1,
            pairs.num_columns() - 1,
        ])?;
        match places.column(0).nulls() {
            Some(valid) => batch::select(&places, valid.inner().clone()),
            None => Ok(places),
        }
    }

    async fn write_source(
        &self,
        mut rows: RecordBatch,
        slicer: &mut AdaptiveSlicer,
        output: &Emitter,
    ) -> Result<()> {
        let (values, schema) = (
            self.apply.clauses[0].values.as_deref(),
            self.apply.base.definition.schema().unchecked(),
        );
        let evaluate = |rows: &RecordBatch| {
            let values = batch::evaluate_all(values.unwrap_or_default(), rows)?;
            self.admit(RecordBatch::try_new(Arc::clone(&schema), values)?, When::NotMatched, None)
        };
        while let Some(rows) = slicer.next(&mut rows, evaluate)? {
            output.emit(rows).await?;
        }
        Ok(())
    }

    /// Writes a source row again for each of its matches but the first.
    async fn write_repeats(&self, run: &Run, output: &Emitter) -> Result<()> {
        let (budget, schema) = (&run.budget, Schema::new(vec![SourceKeysExec::field()]));
        let mut sorter = Sorter::try_new(budget, budget.share(Share::KeySort), &schema, vec![0])?;
        let mut pairs = run.input(JOIN_INPUT)?;
        while let Some(pairs) = pairs.try_next().await? {
            sorter.push(self.matched(&pairs)?.project(&[2])?)?;
            pause().await;
        }
        drop(pairs);

        let partitions = run.partitions(SOURCE_INPUT)?.into_iter().enumerate().map(with_numbers);
        let mut source = stream::iter(Vec::from_iter(partitions)).flatten();
        let (mut first, mut rows) =
            (0, RecordBatch::new_empty(run.input_plan(SOURCE_INPUT).schema()));
        let (mut slicer, mut last) = (AdaptiveSlicer::new(budget), None);
        for numbers in sorter.finish().await? {
            let mut repeats = numbers?.column(0).as_primitive::<UInt64Type>().values().to_vec();
            repeats.retain(|&number| last.replace(number) == Some(number));
            let mut repeats = &repeats[..];
            while !repeats.is_empty() {
                let end = first + rows.num_rows() as u64;
                let here = repeats.split_off(..repeats.partition_point(|&number| number < end));
                let here =
                    Vec::from_iter(here.unwrap_or_default().iter().map(|number| number - first));
                let mut here = here.into_iter().peekable();
                let widths = Widths::of(&rows);
                while here.peek().is_some() {
                    let some = next_batchful(&mut here, budget.batch_bytes(), |&row| {
                        widths.get(row as usize)
                    });
                    let some = take_record_batch(&rows, &UInt64Array::from_iter_values(some))?;
                    self.write_source(some, &mut slicer, output).await?;
                }
                if !repeats.is_empty() {
                    let next = source.try_next().await?;
                    (first, rows) = next
                        .ok_or_else(|| internal_datafusion_err!("a kept source has lost rows"))?;
                }
            }
            pause().await;
        }
        Ok(())
    }
}
