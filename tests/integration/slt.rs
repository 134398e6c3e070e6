//! The sqllogictest files in `sql/`. Each runs with ample memory and with none, and delta_kernel
//! must then read every table that it made. Each also runs on the object stores that are up.

use std::path::Path;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::servers::Server;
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
    run_files(None, &[AMPLE_MEMORY, NO_MEMORY], |lake| lake).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_files_on_servers() {
    for server in Server::all() {
        run_files(Some(&server), &[AMPLE_MEMORY], |lake| lake).await;
    }
}

/// Each file's session passes through `prepare`.
pub async fn run_files(server: Option<&Server>, budgets: &[usize], prepare: impl Fn(Lake) -> Lake) {
    let mut files = files_under(Path::new("sql"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    assert!(!files.is_empty());
    let mut failures = vec![];
    for file in files {
        for &budget in budgets {
            let lake = prepare(Lake::with_budget(budget).on(server).await);
            let mut runner = Runner::new(|| async { Ok(lake.clone()) });
            if let Err(error) = runner.run_file_async(&file).await {
                failures.push(format!(
                    "on {server:?} with a budget of {budget}: {}",
                    error.display(false)
                ));
                break;
            }
            lake.mirror().await;
            for table in std::fs::read_dir(lake.path("")).unwrap().collect::<Vec<_>>() {
                let table = table.unwrap().path();
                if table.join("_delta_log").exists() {
                    assert!(
                        table.join("_delta_log/00000000000000000000.json").exists(),
                        "{:?}",
                        files_under(&table)
                    );
                    lake.check_in_place(table.file_name().unwrap().to_str().unwrap()).await;
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
