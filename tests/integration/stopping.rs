//! A statement that is dropped, or runs out of disk, leaves nothing behind.

use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::Error;
use tempfile::TempDir;

use crate::support::{Lake, eventually, files_under};

/// Statements over a source `$S`, each of which spills a different operator.
const SPILLING: [&str; 6] = [
    "MERGE INTO t USING $S s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    "DELETE FROM t WHERE id NOT IN (SELECT id FROM $S)",
    "INSERT INTO t SELECT id, id % 500 FROM $S",
    "INSERT INTO t SELECT id, 0 FROM $S ORDER BY id % 7",
    "INSERT INTO t SELECT id, count(*) FROM $S GROUP BY id",
    "SELECT count(s.p) FROM t JOIN $S s ON t.id = s.p RIGHT JOIN $S r ON s.id = r.id",
];

fn with_source(statement: &str, rows: u64) -> String {
    statement.replace("$S", &format!("(SELECT value * 2 AS id, value % 2 AS p FROM range({rows}))"))
}

async fn small_lake(spill: &TempDir, max_spill: u64) -> Lake {
    let disk = DiskManager::builder()
        .with_mode(DiskManagerMode::Directories(vec![spill.path().into()]))
        .with_max_temp_directory_size(max_spill);
    let runtime =
        RuntimeEnvBuilder::new().with_memory_limit(1 << 20, 1.0).with_disk_manager_builder(disk);
    let config = SessionConfig::new().with_target_partitions(3);
    let lake = Lake::over(SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap()));
    lake.run("SET lake.cache_percent = 0; CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS SELECT value AS id, 0 AS p FROM range(9)").await;
    lake
}

async fn assert_nothing_is_left(lake: &Lake, spill: &TempDir) {
    let runtime = lake.context.runtime_env();
    eventually(async || {
        runtime.memory_pool.reserved() == 0 && runtime.disk_manager.used_disk_space() == 0
    })
    .await;
    eventually(async || files_under(spill.path()).is_empty()).await;
    eventually(async || lake.files().await.len() == 3).await;
    assert_eq!(lake.rows().await.len(), 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn past_the_spill_limit() {
    let spill = TempDir::new().unwrap();
    let lake = small_lake(&spill, 100_000).await;
    for statement in SPILLING {
        let error = lake.batches(&with_source(statement, 300_000)).await.expect_err(statement);
        assert!(Error::find(&error).unwrap().to_string().contains("raise --max-spill"), "{error}");
        assert_nothing_is_left(&lake, &spill).await;
    }
}

/// The runtime has one thread, so this also shows that no operator keeps it.
#[tokio::test]
async fn dropped_while_spilling() {
    let spill = TempDir::new().unwrap();
    let lake = small_lake(&spill, u64::MAX).await;
    let disk = Arc::clone(&lake.context.runtime_env().disk_manager);
    for statement in SPILLING {
        let endless = with_source(statement, 1 << 50);
        tokio::select! {
            outcome = lake.batches(&endless) => panic!("{statement} ended: {outcome:?}"),
            () = eventually(async || disk.used_disk_space() > 0) => {}
        }
        assert_nothing_is_left(&lake, &spill).await;
    }
}
