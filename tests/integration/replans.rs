//! What is done again after a race with maintenance, and what is not.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::ConflictReason;
use parking_lot::Mutex;

use crate::conflicts::{COMPACT, three_files};
use crate::support::{AMPLE_MEMORY, Lake, Metrics, NO_MEMORY, conflict_of};

/// Gives its rows to the first reader, and none to any other, as a queue does.
#[derive(Debug)]
struct Queue(SchemaRef, Mutex<Vec<RecordBatch>>);

impl PartitionStream for Queue {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = futures::stream::iter(std::mem::take(&mut *self.1.lock()).into_iter().map(Ok));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), rows))
    }
}

async fn fill_queue(lake: &Lake, query: &str) {
    let rows = lake.batches(query).await.unwrap();
    let queue = Queue(rows[0].schema(), Mutex::new(rows));
    let table = StreamingTable::try_new(Arc::clone(&queue.0), vec![Arc::new(queue)]).unwrap();
    lake.context.register_table("queue", Arc::new(table)).unwrap();
}

#[tokio::test]
async fn a_source_is_read_once_and_the_table_afresh() {
    let upsert = "s ON t.k = s.k WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
    let winner = format!("INSERT INTO t VALUES (7, 7, 0); {COMPACT}");
    for statement in [
        format!("MERGE INTO t USING queue {upsert} WHEN NOT MATCHED BY SOURCE THEN DELETE"),
        format!(
            "MERGE INTO t USING (SELECT q.k, q.v + (SELECT sum(v) FROM t) AS v, q.p FROM queue q) {upsert}"
        ),
        "DELETE FROM t WHERE k NOT IN (SELECT k FROM queue UNION ALL SELECT k FROM t WHERE v > 0)"
            .to_owned(),
        "INSERT OVERWRITE t SELECT * FROM queue".to_owned(),
        "INSERT OVERWRITE t SELECT * FROM queue UNION ALL SELECT * FROM t".to_owned(),
    ] {
        for budget in [AMPLE_MEMORY, NO_MEMORY] {
            let lake = three_files(Lake::with_budget(budget), "").await;
            let serial = three_files(Lake::new(), "").await;
            for lake in [&lake, &serial] {
                fill_queue(lake, "SELECT value AS k, 1 AS v, 0 AS p FROM range(1, 5)").await;
            }
            let plan = lake.plan(&statement).await;
            lake.run(&winner).await;
            let count = serial.run(&format!("{winner}; {statement}")).await;
            assert_eq!(lake.execute(&plan).await.unwrap(), count, "{statement}");
            assert_eq!(lake.rows().await, serial.rows().await, "{statement}");
            assert_eq!(Metrics(plan).of("WeirCommitExec", "replans"), 1);
        }
    }
}

#[tokio::test]
async fn a_source_that_cannot_be_kept_matters_only_if_it_is_needed() {
    let disk = DiskManager::builder().with_mode(DiskManagerMode::Disabled);
    let runtime =
        RuntimeEnvBuilder::new().with_memory_limit(16 << 20, 1.0).with_disk_manager_builder(disk);
    let context =
        SessionContext::new_with_config_rt(SessionConfig::new(), runtime.build_arc().unwrap());
    let lake = three_files(Lake::over(context), "").await;
    let update = "UPDATE t SET v = v + 1 WHERE k IN (SELECT value FROM range(150000))";
    assert_eq!(lake.run(update).await, ["9"]);
    lake.run("INSERT INTO t VALUES (7, 7, 0)").await;
    let plan = lake.plan(update).await;
    lake.run(COMPACT).await;
    assert_eq!(
        conflict_of(&lake.execute(&plan).await.unwrap_err()),
        (5, ConflictReason::RowsChanged)
    );
}

#[tokio::test]
async fn a_compaction_does_not_bring_deleted_rows_back() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM range(5); INSERT INTO t SELECT * FROM range(5, 10)").await;
    let compact = lake.plan("SELECT files_in, files_out FROM lake_compact('t')").await;
    lake.run("DELETE FROM t WHERE value IN (1, 2, 7)").await;
    assert_eq!(lake.execute(&compact).await.unwrap(), ["2 1"]);
    assert_eq!(lake.rows().await, ["0", "3", "4", "5", "6", "8", "9"]);
}

#[tokio::test]
async fn maintenance_commits_the_partitions_that_it_did_not_lose() {
    let lake = three_files(Lake::new(), "").await;
    lake.run("DELETE FROM t WHERE k IN (0, 10, 20)").await;
    let rewrite = lake.plan("SELECT * FROM lake_rewrite_deletes('t')").await;
    lake.run("DELETE FROM t WHERE k = 1").await;
    assert_eq!(lake.execute(&rewrite).await.unwrap(), ["3 4 0"]);
    let partitions = |version| {
        lake.actions(version, "add")
            .iter()
            .map(|add| add["partitionValues"]["p"].to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!([5, 6].map(partitions), [["\"1\""], ["\"0\""]]);
    let files = lake.files().await;
    assert_eq!(files.iter().filter(|file| file.extension().unwrap() == "parquet").count(), 5);
    assert_eq!(lake.rows().await.len(), 5);
}

#[tokio::test]
async fn an_overwrite_that_keeps_its_files_keeps_the_columns_that_it_added() {
    let lake = three_files(Lake::new(), ", 'delta.columnMapping.mode' = 'name'").await;
    lake.run("SET lake.merge_schema = true").await;
    let overwrite = lake.plan("INSERT OVERWRITE t BY NAME SELECT 1 AS k, 'new' AS added").await;
    lake.run(COMPACT).await;
    lake.execute(&overwrite).await.unwrap();
    assert_eq!(Metrics(overwrite).of("WeirCommitExec", "replans"), 1);
    assert_eq!(lake.rows().await, ["1 NULL NULL new"]);
}
