//! A write that reads its own table through a host's provider is checked like any other that reads it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_weir::ConflictReason::{RowsAdded, RowsChanged};

use crate::conflicts::{COMPACT, three_files};
use crate::support::{Lake, conflict_of};

/// Passes scans on, as a provider for access control or tracing does.
#[derive(Debug)]
struct Wrapper(Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for Wrapper {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.scan(session, projection, filters, limit).await
    }
}

/// The table `t`, and `wrapped` over it.
async fn wrapped(properties: &str) -> Lake {
    let lake = three_files(Lake::new(), properties).await;
    let table = Wrapper(lake.context.table_provider("t").await.unwrap());
    lake.context.register_table("wrapped", Arc::new(table)).unwrap();
    lake
}

#[tokio::test]
async fn a_racing_append_is_a_conflict_and_is_not_lost() {
    for write in [
        "INSERT OVERWRITE t SELECT * FROM wrapped",
        "INSERT INTO t SELECT max(k) + 1, 0, 0 FROM wrapped",
        "DELETE FROM t WHERE p = 1 AND k = (SELECT max(k) FROM wrapped)",
    ] {
        let lake = wrapped(", 'delta.isolationLevel' = 'Serializable'").await;
        let plan = lake.plan(write).await;
        lake.run("INSERT INTO t VALUES (23, 7, 0)").await;
        let rows = lake.rows().await;
        assert_eq!(conflict_of(&lake.execute(&plan).await.unwrap_err()), (3, RowsAdded), "{write}");
        assert_eq!(lake.rows().await, rows, "{write}");
    }
}

#[tokio::test]
async fn an_overwrite_keeps_a_racing_append_under_the_default_isolation() {
    let lake = wrapped("").await;
    let plan = lake.plan("INSERT OVERWRITE t SELECT * FROM wrapped").await;
    lake.run("INSERT INTO t VALUES (23, 7, 0)").await;
    let rows = lake.rows().await;
    assert_eq!(lake.execute(&plan).await.unwrap(), ["9"]);
    assert_eq!(lake.rows().await, rows);
}

#[tokio::test]
async fn an_append_that_read_the_table_is_not_logged_as_blind() {
    let lake = wrapped("").await;
    lake.run("INSERT INTO t SELECT * FROM wrapped; INSERT INTO t VALUES (1, 1, 1)").await;
    let is_blind = |version| lake.actions(version, "commitInfo")[0]["isBlindAppend"].clone();
    assert_eq!([3, 4].map(is_blind), [false, true]);
}

#[tokio::test]
async fn rows_of_an_older_version_are_not_used_again() {
    for write in [
        "INSERT OVERWRITE t SELECT * FROM wrapped",
        "MERGE INTO t USING (SELECT * FROM wrapped WHERE k IN (SELECT k FROM t)) s ON t.k = s.k
         WHEN MATCHED THEN UPDATE SET v = s.v + 1",
    ] {
        let lake = wrapped("").await;
        let plan = lake.plan(write).await;
        lake.run(&format!("{COMPACT}; UPDATE t SET v = 50 WHERE k = 1")).await;
        let rows = lake.rows().await;
        assert_eq!(conflict_of(&lake.execute(&plan).await.unwrap_err()).1, RowsChanged, "{write}");
        assert_eq!(lake.rows().await, rows, "{write}");
    }
}

/// No row has `v = 1` at first, so the first run's join never reads `wrapped`.
#[tokio::test]
async fn a_second_run_does_not_read_the_version_of_the_first() {
    let lake = wrapped("").await;
    let merge = "MERGE INTO t USING (
          SELECT w.k, w.v + 7 AS v FROM wrapped w WHERE w.k IN (SELECT k FROM t WHERE v = 1)
          UNION ALL SELECT 2, 5) s
        ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v";
    let plan = lake.plan(merge).await;
    lake.run(&format!("{COMPACT}; UPDATE t SET v = 1 WHERE k = 1")).await;
    assert_eq!(conflict_of(&lake.execute(&plan).await.unwrap_err()).1, RowsChanged);
    assert_eq!(lake.run("SELECT v FROM t WHERE k IN (1, 2)").await, ["0", "1"]);
}
