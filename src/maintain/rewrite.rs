//! Writing the live rows of some files to new ones.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::{Batches, Emitter, Operator, Run, produce};
use crate::log::Snapshot;
use crate::protocol::file_rows::{self, FileRows};
use crate::scan::{FileReader, FileTask, read_in_order};
use crate::write::{Arrival, Writer};

/// Produces a `remove` for each file of its input, and an `add` for each file that their live
/// rows fill. The input must come a partition at a time, and the rows keep its order.
///
/// It holds the pages and deletion vectors of the few files being read, and what a [`Writer`] does.
pub(crate) struct Rewrite {
    pub base: Arc<Snapshot>,
    pub target_size: u64,
}

impl Rewrite {
    async fn run(self: Arc<Self>, run: Run, actions: Emitter) -> Result<()> {
        let arrival = Arrival::Rearranged { target_size: self.target_size };
        let writer = Writer::try_new(&self.base.definition, arrival, &run, actions.clone())?;
        let remove = move |files: RecordBatch| {
            let actions = actions.clone();
            async move {
                let files: Vec<_> = FileRows(&files).actions().collect();
                let removals: Vec<_> = files.iter().map(|file| file.removal(false)).collect();
                actions.emit(file_rows::encode(&removals)?).await?;
                Ok(stream::iter(files).map(|file| Ok(FileTask::from(file))))
            }
        };
        let files = run.input(0)?.and_then(remove).try_flatten().boxed();
        let rows =
            read_in_order(FileReader::of_all_columns(&self.base)?, files, run.budget.clone());
        writer.write_all(rows).await.map(drop)
    }
}

impl Operator for Rewrite {
    const NAME: &'static str = "WeirRewriteExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|actions| self.run(run, actions))])
    }
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "target_size={}", self.target_size)
    }
}
