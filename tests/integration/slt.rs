//! The sqllogictest files in `sql/`. Each runs with ample memory and with none, and delta_kernel
//! must then read every table that it made.

use std::path::Path;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, cells, files_under};

#[async_trait]
impl AsyncDB for Lake {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let batches = self.batches(sql).await?;
        let columns = batches.first().map_or(0, |batch| batch.num_columns());
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; columns], rows: cells(&batches) })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_files() {
    let mut files = files_under(Path::new("sql"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    assert!(!files.is_empty());
    let mut failures = vec![];
    for file in files {
        for budget in [AMPLE_MEMORY, NO_MEMORY] {
            let lake = Lake::with_budget(budget);
            let mut runner = Runner::new(|| async { Ok(lake.clone()) });
            if let Err(error) = runner.run_file_async(&file).await {
                failures.push(format!("with a budget of {budget}: {}", error.display(false)));
                break;
            }
            for table in std::fs::read_dir(lake.path("")).unwrap() {
                let table = table.unwrap().path();
                if table.join("_delta_log").exists() {
                    lake.rows_at(&table).await;
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
