//! `lake_transactions`: the newest version of each application.

use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::arguments::Arguments;
use super::open::{Provided, open_target};
use crate::delta::log::{Snapshot, TxnLine, newest};
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::iceberg::app_versions;
use crate::provider::{Deferred, Target};

pub(super) fn transactions(arguments: Arguments, _: &SessionState) -> Provided {
    let plan = |state| async move {
        match open_target(&state, arguments.table()).await? {
            Target::Delta(table) => {
                Ok(TransactionsExec { snapshot: table.last_seen() }.over(vec![]))
            }
            Target::Iceberg(table, _) => {
                let (ids, versions): (Vec<_>, Vec<_>) =
                    app_versions(&table.known).into_iter().unzip();
                let columns = vec![
                    Arc::new(StringArray::from(ids)) as _,
                    Arc::new(Int64Array::from(versions)) as _,
                ];
                let rows = RecordBatch::try_new(schema(), columns)?;
                Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], schema(), None)? as _)
            }
        }
    };
    Ok(Arc::new(Deferred::new(schema(), plan)))
}

fn schema() -> SchemaRef {
    let fields = [("app_id", DataType::Utf8), ("app_version", DataType::Int64)];
    Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, false)).to_vec()))
}

/// Reads the `txn` actions of a snapshot. See [`newest`] for what it holds.
struct TransactionsExec {
    snapshot: Arc<Snapshot>,
}

impl Operator for TransactionsExec {
    const NAME: &'static str = "WeirTransactionsExec";

    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move {
            for actions in newest::<TxnLine>(&self.snapshot, &run.budget).await? {
                let columns = actions?.columns()[..2].to_vec();
                output.emit(RecordBatch::try_new(schema(), columns)?).await?;
            }
            Ok(())
        })])
    }

    fn details(&self) -> String {
        format!("table={}, version={}", self.snapshot.store.name(), self.snapshot.version())
    }
}
