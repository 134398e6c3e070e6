//! Joins that keep their unmatched build rows, as a MERGE that inserts does.
//!
//! No one task can tell that a build row has no match. So tasks leave such rows out, and report
//! which rows they did match. The coordinator then runs the fragment once more, with no files and
//! only the rows that no task matched.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use futures::StreamExt;
use parking_lot::Mutex;

use crate::engine::exec::{Batches, Operator, Plan, Run};
use crate::engine::join::{JoinExec, JoinKind, OutputColumns};
use crate::engine::memory::{Budget, InputLimit, Reservation, Spool, batch};
use crate::pause::pause;

/// A bit for each build row, by its position, which is set once the row has a match.
pub(super) struct MatchedRows {
    bits: Mutex<BooleanBufferBuilder>,
    _memory: Reservation,
}

impl MatchedRows {
    pub(super) fn try_new(rows: usize, budget: &Budget) -> Result<Self> {
        budget.admit(InputLimit::MatchedRows, rows / 8, "the source")?;
        let mut bits = BooleanBufferBuilder::new(rows);
        bits.append_n(rows, false);
        Ok(Self { bits: Mutex::new(bits), _memory: budget.hold("Weir matched rows", rows / 8) })
    }

    /// Takes the bits, as batches of one column that each hold about `bytes`.
    pub(super) fn take(&self, bytes: usize) -> Result<impl Iterator<Item = RecordBatch> + use<>> {
        let bits: ArrayRef = Arc::new(BooleanArray::from(self.bits.lock().finish()));
        Ok(batch::in_steps(RecordBatch::try_from_iter([("is_matched", bits)])?, 8 * bytes))
    }

    /// Adds what one task has matched, from the batches of its [`Self::take`].
    pub(super) fn add(&self, task: &Spool) -> Result<()> {
        let (mut bits, mut first) = (self.bits.lock(), 0);
        for theirs in task.batches() {
            let theirs = theirs?;
            let matched = theirs.column(0).as_boolean().values().set_indices();
            matched.for_each(|row| bits.set_bit(first + row, true));
            first += theirs.num_rows();
        }
        Ok(())
    }

    /// Copies the rows of `build` that have no match to `unmatched`.
    pub(super) async fn copy_unmatched(self, build: &Spool, unmatched: &mut Spool) -> Result<()> {
        let (bits, mut first) = (self.bits.lock().finish(), 0);
        for rows in build.batches() {
            let rows = rows?;
            unmatched.push(batch::select(&rows, !&bits.slice(first, rows.num_rows()))?)?;
            first += rows.num_rows();
            pause().await;
        }
        Ok(())
    }
}

/// Plans a task's part of a join that keeps its build rows. It needs a [`MatchedRows`] extension.
pub(super) fn plan_in_task(mut join: JoinExec, keep_probe: bool, probe: Plan, build: Plan) -> Plan {
    let (schema, partitions) = (join.schema(), join.partitions);
    let width = join.probe_schema.fields().len() + join.build_schema.fields().len();
    let mut columns = join.output.map_or_else(|| Vec::from_iter(0..width), |own| own.columns);
    columns.push(width);
    join.output = Some(OutputColumns { columns, schema: with_position(&schema) });
    join.kind = JoinKind::Pairs { keep_probe, keep_build: false };
    join.build_schema = with_position(&join.build_schema);
    let build = NumberRowsExec(Arc::clone(&join.build_schema)).over(vec![build]);
    NoteMatchesExec { schema, partitions }.over(vec![join.over(vec![probe, build])])
}

fn with_position(schema: &Schema) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    fields.push(Arc::new(Field::new("__weir_position", DataType::UInt64, true)));
    Arc::new(Schema::new(fields))
}

/// Adds a last column with each row's position.
struct NumberRowsExec(SchemaRef);

impl Operator for NumberRowsExec {
    const NAME: &'static str = "WeirNumberRowsExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let mut positions = 0..;
        let number = move |rows: Result<RecordBatch>| {
            let (_, mut columns, count) = rows?.into_parts();
            let own = Vec::from_iter(positions.by_ref().take(count));
            columns.push(Arc::new(UInt64Array::from(own)));
            batch::assemble(self.schema(), columns, count)
        };
        Ok(vec![run.input(0)?.map(number).boxed()])
    }

    fn details(&self) -> String {
        String::new()
    }
}

/// Takes the last column off, and sets the bits of the build rows that it names.
///
/// It passes no dynamic filter down: a row that a join above has no use for is still a match.
struct NoteMatchesExec {
    schema: SchemaRef,
    partitions: usize,
}

impl Operator for NoteMatchesExec {
    const NAME: &'static str = "WeirNoteMatchesExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let matched = run.given::<MatchedRows>()?;
        let note = move |rows: Result<RecordBatch>| {
            let (_, mut columns, count) = rows?.into_parts();
            let (positions, mut bits) = (columns.pop(), matched.bits.lock());
            let positions = positions.iter().flat_map(|own| own.as_primitive::<UInt64Type>());
            positions.flatten().for_each(|row| bits.set_bit(row as usize, true));
            batch::assemble(self.schema(), columns, count)
        };
        Ok(run.same_partitions(0)?.into_iter().map(|rows| rows.map(note.clone()).boxed()).collect())
    }

    fn details(&self) -> String {
        String::new()
    }
}
