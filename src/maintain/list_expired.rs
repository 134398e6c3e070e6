//! The dry run of `lake_vacuum`.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;

use super::context::Retention;
use super::housekeeper::Housekeeper;
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::engine::memory::batch;

/// Returns a row for each file that vacuum would delete.
pub(crate) struct ListExpiredExec {
    pub keeper: Arc<dyn Housekeeper>,
    pub table: String,
    pub retention: Retention,
}

impl ListExpiredExec {
    pub(crate) fn report_schema() -> SchemaRef {
        let columns = [("path", DataType::Utf8), ("size_bytes", DataType::UInt64)];
        Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, false)).to_vec()))
    }
}

impl Operator for ListExpiredExec {
    const NAME: &'static str = "WeirListExpiredExec";

    fn schema(&self) -> SchemaRef {
        Self::report_schema()
    }

    fn table(&self) -> Option<&str> {
        Some(&self.table)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move {
            let found = self.keeper.expired_files(self.retention, &run).await?;
            for records in found.into_batches()? {
                let records = records?.project(&[0, 1])?;
                let paths = records.column(0).as_string::<i32>().iter().flatten();
                let is_file = paths.map(|path| !path.ends_with('/')).collect();
                output.emit(batch::select(&records, is_file)?).await?;
            }
            Ok(())
        })])
    }

    fn details(&self) -> String {
        format!("table={}", self.table)
    }
}
