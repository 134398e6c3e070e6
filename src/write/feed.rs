//! Writing a statement's change files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::data_files::WriteKind;
use super::writer::Writer;
use crate::engine::exec::{Emitter, Run};
use crate::engine::memory::{Budget, Share, Spool};
use crate::table::{ChangeType, Partitioner, TableDefinition};

/// Buffers change-feed rows, and writes them once the data files are done, so that only one writer
/// holds memory at a time. The buffer holds at most a thirty-second of the limit, and spills.
pub(crate) struct ChangeFileBuffer {
    definition: Arc<dyn TableDefinition>,
    schema: SchemaRef,
    rows: Mutex<Option<Spool>>,
}

impl ChangeFileBuffer {
    pub(crate) fn try_new(table: &dyn TableDefinition, budget: &Budget) -> Result<Arc<Self>> {
        let definition = table.of_changes()?;
        let rows =
            Mutex::new(Some(Spool::new(budget, "Weir change feed", budget.share(Share::List))));
        Ok(Arc::new(Self { schema: definition.schema().unchecked(), definition, rows }))
    }

    /// Adds rows of one change type. Their leading columns must be the table's.
    pub(crate) fn push(&self, rows: &RecordBatch, change: ChangeType) -> Result<()> {
        let own = &rows.columns()[..self.schema.fields().len() - 1];
        let columns = [own, &[change.repeated(rows.num_rows())]].concat();
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        self.rows.lock().as_mut().map_or(Ok(()), |spool| spool.push(rows))
    }

    /// Writes the files, and emits their `cdc` actions.
    pub(crate) async fn write(
        &self,
        run: &Run,
        partitioner: Arc<dyn Partitioner>,
        actions: Emitter,
    ) -> Result<()> {
        let Some(rows) = self.rows.lock().take() else { return Ok(()) };
        let mut writer = Writer::try_new(&self.definition, WriteKind::Feed, run, actions)?;
        writer.partitioner = partitioner;
        writer.write_all(stream::iter(rows.into_batches()).boxed()).await.map(drop)
    }
}
