//! The operator that writes new rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::StreamExt;

use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::table::{ChangeType, RowCounter, TableDefinition, file_rows};
use crate::write::{ChangeFileBuffer, WriteKind, Writer};

/// Writes its input to new data files, and produces their `add` actions. See [`Writer`] for what
/// it holds. An input with one partition keeps its order in each file.
pub(crate) struct WriteExec {
    pub definition: Arc<dyn TableDefinition>,
    /// Whether the commit has change files, which must then have these rows too.
    pub has_feed: bool,
}

impl Operator for WriteExec {
    const NAME: &'static str = "WeirWriteExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|actions| async move {
            let (definition, counter) = (&self.definition, Arc::new(RowCounter::default()));
            // The rules below it note the identity values that they give out.
            let run = run.giving(|config| config.set_extension(Arc::clone(&counter)));
            let writer = Writer::try_new(definition, WriteKind::Changes, &run, actions.clone())?;
            let feed = self
                .has_feed
                .then(|| ChangeFileBuffer::try_new(&**definition, &run.budget))
                .transpose()?;
            let note = {
                let feed = feed.clone();
                move |rows: Result<RecordBatch>| {
                    let rows = rows?;
                    feed.iter()
                        .try_for_each(|feed| feed.push(&rows, ChangeType::Insert))
                        .map(|()| rows)
                }
            };
            let rows = run.serial(writer.write_all(run.input(0)?.map(note).boxed())).await?;
            counter.counts().inserted = rows;
            counter.emit(&actions).await?;
            match feed {
                Some(feed) => feed.write(&run, definition.partitioner(&run)?, actions).await,
                None => Ok(()),
            }
        })])
    }

    fn details(&self) -> String {
        format!("partition_by=[{}]", self.definition.schema().partition_names().join(", "))
    }
}
