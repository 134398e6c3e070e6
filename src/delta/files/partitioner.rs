//! Spelling the partition values of new files.
//!
//! A timestamp that was logged without a zone is in its writer's zone, which the log does not
//! record. Weir reads it in the session's. If it wrote that instant back, a wrong guess would move
//! the rows for every engine. So rows that go to a new file of the same partition keep the text
//! that was logged.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::error::Result;
use parking_lot::Mutex;

use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::partition;
use crate::engine::exec::Run;
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::error::bail;
use crate::table::{FileRows, Partitioner, StringMap, TableSchema};
use crate::types::value;
use crate::zone::Zone;

/// The memory of one entry of `TextPartitioner::texts`, with its text.
const ENTRY_BYTES: usize = 96;

/// Keeps the zoneless partition values of the files that a statement is rewriting.
pub(super) struct TextPartitioner {
    schema: TableSchema,
    zone: Zone,
    /// The logged text of each partition value, keyed by its column's position and by the instant
    /// that it is read as. `None` for a value that was logged with a zone.
    texts: Mutex<HashMap<(usize, i64), Option<String>>>,
    /// Whether the session has no zone, so that UTC is only a guess.
    is_guess: bool,
    memory: Reservation,
    budget: Budget,
}

impl TextPartitioner {
    pub(super) fn new(table: &Definition, run: &Run) -> Self {
        Self {
            schema: table.schema.clone(),
            zone: table.partition_zone.clone(),
            texts: Mutex::default(),
            is_guess: run.task.session_config().options().execution.time_zone.is_none(),
            memory: run.budget.hold("Weir partition values", 0),
            budget: run.budget.clone(),
        }
    }

    /// The logged text of a partition column's first value, if it had no zone.
    fn text_of(&self, column: usize, values: &ArrayRef) -> Option<String> {
        let instant = values.as_primitive_opt::<TimestampMicrosecondType>()?.iter().next()??;
        self.texts.lock().get(&(column, instant)).cloned()?
    }
}

impl Partitioner for TextPartitioner {
    fn note_rewritten(&self, files: &RecordBatch) -> Result<()> {
        let (table, mut texts) = (&self.schema, self.texts.lock());
        for column in table.instant_partition_columns() {
            let values = FileRows(files).partition_values(table.physical.field(column).name());
            for text in values.flatten() {
                let Some(instant) = partition::parse_instant(text, &self.zone) else { continue };
                let zoneless = || (!value::has_offset(text)).then(|| text.to_owned());
                let known = texts.entry((column, instant)).or_insert_with(zoneless);
                if self.is_guess && known.is_some() == value::has_offset(text) {
                    bail!(
                        InvalidInput,
                        "the partition '{text}' is logged both with a zone and without, so it may \
                         be two; SET TIME ZONE to its writers', even if that is 'UTC'"
                    );
                }
            }
        }
        let bytes = ENTRY_BYTES * texts.len();
        self.memory.resize(bytes);
        self.budget.admit(InputLimit::ZonelessValues, bytes, "the statement")
    }

    fn partition_of(&self, rows: &RecordBatch) -> Result<StringMap> {
        let entry = |&column: &usize| {
            let (field, values) = (self.schema.logical.field(column), rows.column(column));
            let (name, logged) = (field.name(), self.text_of(column, values));
            let value = if logged.is_some() { logged } else { partition::format(values, 0, name)? };
            if value.is_none() && !field.is_nullable() {
                bail!(
                    InvalidInput,
                    "partition column '{name}' is NOT NULL, and Delta reads '' as NULL"
                );
            }
            Ok((self.schema.physical.field(column).name().clone(), value))
        };
        self.schema.partition_columns.iter().map(entry).collect()
    }
}
