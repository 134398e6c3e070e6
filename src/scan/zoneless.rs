//! Timestamp partition values that were logged without a zone.
//!
//! Such a value is in the zone of whoever wrote it, which the log does not record. Weir reads it in
//! the session's. If it wrote that instant back, a wrong guess would move the rows for every
//! engine. So rows that go to a new file of the same partition keep the text that was logged.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::error::Result;
use parking_lot::Mutex;

use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::file_rows::FileRows;
use crate::delta::protocol::partition;
use crate::engine::exec::Run;
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::error::bail;
use crate::types::value;

/// What an entry of the map takes, with its text.
const ENTRY_BYTES: usize = 96;

/// The zoneless partition values of the files that a statement is rewriting.
pub(crate) struct ZonelessValues {
    definition: Arc<Definition>,
    /// By the position of the column, and the instant that the text is read as. One that was logged
    /// with a zone has none.
    texts: Mutex<HashMap<(usize, i64), Option<String>>>,
    /// Whether the session has no zone, so that UTC is only a guess.
    is_guess: bool,
    memory: Reservation,
    budget: Budget,
}

impl ZonelessValues {
    pub(crate) fn new(definition: &Arc<Definition>, run: &Run) -> Arc<Self> {
        let budget = &run.budget;
        Arc::new(Self {
            definition: Arc::clone(definition),
            texts: Mutex::default(),
            is_guess: run.task.session_config().options().execution.time_zone.is_none(),
            memory: budget.hold("Weir partition values", 0),
            budget: budget.clone(),
        })
    }

    /// Takes note of the values of some file rows.
    pub(crate) fn note(&self, files: &RecordBatch) -> Result<()> {
        let (table, mut texts) = (&self.definition.schema, self.texts.lock());
        for column in table.instant_partition_columns() {
            let values = FileRows(files).partition_values(table.physical.field(column).name());
            for text in values.flatten() {
                let Some(instant) = partition::parse_instant(text, &table.partition_zone) else {
                    continue;
                };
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

    /// The logged text of a partition column's first value, if it had no zone.
    pub(crate) fn text_of(&self, column: usize, values: &ArrayRef) -> Option<String> {
        let instant = values.as_primitive_opt::<TimestampMicrosecondType>()?.iter().next()??;
        self.texts.lock().get(&(column, instant)).cloned()?
    }
}
