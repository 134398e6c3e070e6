//! An upsert whose source bypasses the join writes what any other MERGE would.

use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::ErrorKind;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY};

const CLAUSES: &str = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";

async fn lake(budget: usize, properties: &str, keys: &str) -> Lake {
    let lake = Lake::with_budget(budget);
    lake.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' {properties} AS SELECT {keys} AS id, value % 2 AS p, 'old' AS text FROM range(3000);
         DELETE FROM t WHERE id % 11 = 0;
         CREATE TABLE s LOCATION '$DIR/s' AS SELECT nullif(value * 3, 30) AS id, value % 3 AS p, md5(value::STRING) AS text FROM range(700);
         INSERT INTO s SELECT value * 3, value % 3, md5(value::STRING) FROM range(700, 1400)"
    ))
    .await;
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn each_match_and_each_new_row_is_written_once() {
    let no_vectors = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')";
    for (properties, keys, on) in [
        ("", "value", "t.id = s.id"),
        ("", "value * value / 3000", "t.id = s.id"),
        ("", "value / 3", "t.id = s.id AND t.p <> s.p AND t.id > 100"),
        ("", "value", "t.id BETWEEN s.id AND s.id + 1"),
        (no_vectors, "nullif(value / 2, 30)", "t.id IS NOT DISTINCT FROM s.id"),
    ] {
        let (merge, mut outcomes) = (format!("MERGE INTO t USING s ON {on} {CLAUSES}"), vec![]);
        for budget in [AMPLE_MEMORY, 64 << 10] {
            let lake = lake(budget, properties, keys).await;
            let (count, metrics) = lake.measure(&merge).await;
            let plan = displayable(&*metrics.0).indent(false).to_string();
            assert_eq!(plan.contains("WeirSourceKeysExec"), budget != AMPLE_MEMORY, "{plan}");
            let reported = &lake.actions(2, "commitInfo")[0]["operationMetrics"];
            let reported = ["Updated", "Inserted", "Deleted"]
                .map(|kind| reported[format!("numTargetRows{kind}")].as_str().unwrap().to_owned());
            outcomes.push((count, reported, lake.rows().await));
        }
        assert!(outcomes[0] == outcomes[1], "{merge} over {keys}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_source_rows_for_one_target_row_are_refused() {
    let lake = lake(NO_MEMORY, "", "value").await;
    let (files, source) = (lake.files().await, "(VALUES (4, 0, 'a'), (4, 1, 'b')) s(id, p, text)");
    let merge = format!("MERGE INTO t USING {source} ON t.id = s.id {CLAUSES}");
    let plan = displayable(&*lake.plan(&merge).await).indent(false).to_string();
    assert!(plan.contains("WeirSourceKeysExec"), "{plan}");
    lake.refuses(&merge, ErrorKind::InvalidInput, "more than one source row").await;
    assert_eq!(lake.files().await, files);
}

#[tokio::test]
async fn a_source_that_may_not_be_spilled_goes_through_the_join() {
    let disk = DiskManager::builder().with_max_temp_directory_size(1 << 20);
    let runtime =
        RuntimeEnvBuilder::new().with_memory_limit(32 << 20, 1.0).with_disk_manager_builder(disk);
    let lake = Lake::over(SessionContext::new_with_config_rt(
        SessionConfig::new(),
        runtime.build_arc().unwrap(),
    ));
    let texts = Vec::from_iter((0..8).map(|column| format!("'a' AS c{column}"))).join(", ");
    lake.run(&format!(
        "CREATE TABLE s LOCATION '$DIR/s' AS SELECT value AS id, {texts} FROM range(65000);
         CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM s WHERE id < 3"
    ))
    .await;
    assert_eq!(
        lake.run(&format!("MERGE INTO t USING s ON t.id = s.id {CLAUSES}")).await,
        ["65000"]
    );
}
