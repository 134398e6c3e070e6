//! Validating rows and converting them to the stored schema, in parallel but keeping their order.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;

use super::constraints::check_not_null;
use super::encode::{Encoder, RowBuffer};
use crate::engine::exec::joined;
use crate::engine::memory::{Budget, InputLimit, Widths, batch};
use crate::table::TableDefinition;
use crate::types::{Matching, conform};

/// A slice of a batch that has passed validation.
pub(super) enum IntakePiece {
    /// Rows of a partitioned table, not yet split by partition or converted.
    Unsplit(RecordBatch),
    /// Rows of a table with no partition columns, in the stored schema.
    Stored(RowBuffer),
}

/// Validates and converts each batch in a task, and returns the pieces in input order.
///
/// The intake is full once its batches exceed a quarter of the size of the encoder's pending row
/// groups, or outnumber the threads. A single batch may be larger.
pub(super) struct Intake {
    rules: Arc<IntakeRules>,
    /// Each task, and the memory that its batch keeps alive.
    tasks: VecDeque<(SpawnedTask<Result<Vec<IntakePiece>>>, usize)>,
    max_bytes: usize,
}

struct IntakeRules {
    definition: Arc<dyn TableDefinition>,
    /// The positions of the partition columns. Derived ones come after the table's columns.
    key_columns: Vec<usize>,
    stored_columns: Vec<usize>,
    stored_schema: SchemaRef,
    piece_bytes: usize,
    budget: Budget,
}

impl Intake {
    pub(super) fn new(
        definition: &Arc<dyn TableDefinition>,
        key_columns: Vec<usize>,
        encoder: &Encoder,
        budget: &Budget,
    ) -> Self {
        let rules = IntakeRules {
            definition: Arc::clone(definition),
            key_columns,
            stored_columns: definition.schema().stored_columns(),
            stored_schema: Arc::clone(&encoder.schema),
            piece_bytes: encoder.group_bytes / 4,
            budget: budget.clone(),
        };
        let max_bytes = encoder.group_bytes * encoder.max_pending / 4;
        Self { rules: Arc::new(rules), tasks: VecDeque::new(), max_bytes }
    }

    pub(super) fn push(&mut self, batch: RecordBatch) {
        let (rules, bytes) = (Arc::clone(&self.rules), batch::held_bytes(&batch));
        self.tasks.push_back((SpawnedTask::spawn(async move { rules.prepare(batch) }), bytes));
    }

    pub(super) fn is_full(&self) -> bool {
        self.tasks.len() > self.rules.budget.threads()
            || self.tasks.iter().map(|(_, bytes)| bytes).sum::<usize>() > self.max_bytes
    }

    /// The pieces of the oldest batch.
    pub(super) async fn pop(&mut self) -> Result<Option<Vec<IntakePiece>>> {
        let Some((task, _)) = self.tasks.pop_front() else { return Ok(None) };
        joined(task.await).map(Some)
    }

    /// Converts rows of one partition to the stored schema.
    pub(super) fn convert(&self, batch: &RecordBatch) -> Result<RowBuffer> {
        self.rules.convert(batch)
    }
}

impl IntakeRules {
    fn prepare(&self, batch: RecordBatch) -> Result<Vec<IntakePiece>> {
        let schema = &self.definition.schema();
        check_not_null(&batch, 0.., schema)?;
        let prepare = |piece: RecordBatch| {
            let widest = Widths::of(&piece).widest();
            self.budget.admit(InputLimit::Row, widest, "a row to be written")?;
            match self.key_columns.is_empty() {
                true => self.convert(&piece).map(IntakePiece::Stored),
                false => self.definition.with_derived_partitions(piece).map(IntakePiece::Unsplit),
            }
        };
        batch::split(batch, self.piece_bytes).map(prepare).collect()
    }

    fn convert(&self, batch: &RecordBatch) -> Result<RowBuffer> {
        let pairs = self.stored_columns.iter().zip(self.stored_schema.fields());
        let columns = pairs.map(|(&c, field)| conform(batch.column(c), field, Matching::Position));
        let (columns, mut rows) = (columns.collect::<Result<_>>()?, RowBuffer::default());
        rows.push(RecordBatch::try_new(Arc::clone(&self.stored_schema), columns)?).map(|()| rows)
    }
}
