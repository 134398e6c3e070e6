//! `lake_maintain`, upkeep after writes, progress, and sessions that are read-only.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_weir::{Error, ErrorKind, Options, Progress};
use parking_lot::Mutex;

use crate::compaction::{assert_only_rearranged, rows, table};
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, files_under};

const PLAN: &str =
    "SELECT step, files, bytes, deleted_rows_before, deleted_rows_after FROM lake_maintain";

async fn random_table(random: &mut fastrand::Rng) -> Lake {
    let lake = Lake::with_budget([AMPLE_MEMORY, NO_MEMORY][random.usize(..2)]);
    let layout =
        ["", "PARTITIONED BY (p)", "CLUSTER BY (p, id)", "CLUSTER BY (text)"][random.usize(..4)];
    lake.run(&format!(
        "CREATE TABLE t (id BIGINT, p BIGINT, text STRING) {layout} LOCATION '$DIR/t' TBLPROPERTIES (
         'delta.targetFileSize' = '{}', 'delta.enableDeletionVectors' = '{}', 'delta.enableChangeDataFeed' = '{}',
         'delta.checkpointInterval' = '{}', 'delta.parquet.compression.codec' = '{}')",
        ["8kb", "30kb", "1gb"][random.usize(..3)],
        random.u8(..5) > 0,
        random.bool(),
        random.u8(2..30),
        ["none", "zstd"][random.usize(..2)],
    ))
    .await;
    let mut next = 0;
    for _ in 0..random.usize(1..14) {
        let (every, low) = (random.u64(1..30), random.u64(0..=next));
        let chosen =
            format!("id % {every} = 0 AND id BETWEEN {low} AND {}", low + random.u64(..4000));
        let statement = match random.u8(..12) {
            ..6 => {
                let ids = next..next + (1 << random.u8(..12));
                next = ids.end;
                format!("INSERT INTO t SELECT id, id % 3, text FROM ({})", rows(ids))
            }
            6..8 => format!("DELETE FROM t WHERE {chosen}"),
            8 => format!("UPDATE t SET text = 'new' WHERE {chosen}"),
            9 => "SELECT * FROM lake_compact('t', max_files => 3)".to_owned(),
            10 => "SELECT * FROM lake_rewrite_deletes('t', threshold => 0.3)".to_owned(),
            _ => "ALTER TABLE t SET TBLPROPERTIES ('delta.parquet.compression.codec' = 'zstd')"
                .to_owned(),
        };
        lake.run(&statement).await;
    }
    if random.u8(..3) == 0 {
        lake.run(&format!(
            "ALTER TABLE t SET TBLPROPERTIES ('lake.maxPendingDeletes' = '{}')",
            random.u8(..)
        ))
        .await;
    }
    lake.age([0, 10, 40][random.usize(..3)]);
    lake.run(&format!("SET lake.maintenance_commit_seconds = {}", 30 * random.u8(..2))).await;
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn one_call_reaches_a_fixed_point() {
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap()) {
        let lake = random_table(&mut fastrand::Rng::with_seed(seed)).await;
        let (before, version, files) =
            (lake.rows().await, lake.version().await, lake.files().await);
        let rewriting = "WHERE step IN ('rewrite', 'compact')";
        let planned = lake.run(&format!("{PLAN}('t', dry_run => true) {rewriting}")).await;
        assert_eq!(lake.files().await, files, "seed {seed}");
        assert_eq!(lake.run(&format!("{PLAN}('t') {rewriting}")).await, planned, "seed {seed}");
        assert_only_rearranged(&lake, version).await;
        assert_eq!(
            lake.run(&format!("SELECT * FROM t VERSION AS OF {version}")).await,
            before,
            "seed {seed}"
        );

        assert_eq!(lake.run("SELECT advice FROM lake_health('t')").await, ["NULL"], "seed {seed}");
        let files = lake.files().await;
        assert_eq!(
            lake.run("SELECT note FROM lake_maintain('t')").await,
            ["nothing to do"; 5],
            "seed {seed}"
        );
        assert_eq!(lake.files().await, files, "seed {seed}");
        assert_eq!(lake.rows().await, before, "seed {seed}");
    }
}

#[tokio::test]
async fn the_advice_is_a_statement_that_settles_it() {
    let lake = table(Lake::new(), ", 'delta.checkpointInterval' = '4'", Some(0..100)).await;
    lake.run("SET lake.auto_checkpoint = false").await;
    for (change, function) in [
        ("DELETE FROM t WHERE id < 20", "lake_rewrite_deletes"),
        ("ALTER TABLE t SET TBLPROPERTIES ('a' = 'b')", "lake_checkpoint"),
        ("INSERT INTO t VALUES (1, 'a')", "lake_compact"),
        ("UPDATE t SET text = 'b' WHERE id < 50", "lake_maintain"),
        (
            "DELETE FROM t WHERE id = 60; ALTER TABLE t SET TBLPROPERTIES ('lake.maxPendingDeletes' = '0')",
            "lake_maintain",
        ),
    ] {
        lake.run(change).await;
        let advice = lake.run("SELECT advice FROM lake_health('t')").await.concat();
        let (_, statement) = advice.split_once("; run ").unwrap();
        assert_eq!(statement, format!("SELECT * FROM {function}('t')"));
        lake.run(statement).await;
        assert_eq!(lake.run("SELECT advice FROM lake_health('t')").await, ["NULL"], "{change}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_load_needs_no_outside_help() {
    let properties = ", 'delta.autoOptimize.autoCompact' = 'true', 'lake.autoCompactMinFiles' = '5', 'lake.maxPendingDeletes' = '100'";
    let lake = table(Lake::new(), properties, Some(0..3000)).await;
    lake.run("SET lake.app_id = 'load'").await;
    for round in 0..30 {
        let merge = format!(
            "SET lake.app_version = {round};
             MERGE INTO t USING (SELECT value * 100 + {round} AS id, 'new' AS text FROM range(31)) s ON t.id = s.id
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        );
        assert_eq!(lake.run(&merge).await, ["31"]);
        assert_eq!(
            lake.run("SELECT files < 5, deleted_rows <= 100 FROM lake_health('t')").await,
            ["true true"]
        );
    }
    assert_eq!(
        lake.run("SELECT count(*), count(*) FILTER (WHERE text = 'new') FROM t").await,
        ["3030 930"]
    );
    assert!(
        lake.number("SELECT count(*) FROM lake_history('t') WHERE operation = 'OPTIMIZE'").await
            < 15
    );
}

#[tokio::test]
async fn a_write_stands_when_its_upkeep_fails() {
    let lake = table(
        Lake::new(),
        ", 'delta.autoOptimize.autoCompact' = 'true', 'lake.autoCompactMinFiles' = '2'",
        Some(0..5),
    )
    .await;
    std::fs::write(lake.path("t").join(lake.actions(1, "add")[0]["path"].as_str().unwrap()), "")
        .unwrap();
    assert_eq!(lake.run("INSERT INTO t VALUES (9, 'a')").await, ["1"]);
    assert_eq!(lake.run("SELECT text FROM t WHERE id = 9").await, ["a"]);
    assert_eq!(lake.version().await, 2);
}

fn lake_with(options: Options) -> Lake {
    let context = SessionContext::new();
    datafusion_weir::register_with(&context, options).unwrap();
    Lake::over(context)
}

#[tokio::test]
async fn each_step_reports_its_start_its_progress_and_its_end() {
    let seen = Arc::new(Mutex::new(Vec::<Progress>::new()));
    let sink = Arc::clone(&seen);
    let lake =
        lake_with(Options::new().with_progress(move |progress| sink.lock().push(progress.clone())));
    let lake = table(lake, "", [0..10, 10..20, 20..30]).await;
    let bytes = lake.number("SELECT size_bytes FROM lake_health('t')").await;
    lake.run("SELECT * FROM lake_maintain('t', sort_by => 'text')").await;

    let seen = seen.lock().clone();
    let steps: Vec<_> = seen.split_inclusive(|progress| progress.is_finished).collect();
    let names = Vec::from_iter(steps.iter().map(|step| step[0].step));
    assert_eq!(names, ["rewrite", "compact", "checkpoint", "clean_log", "vacuum"]);
    for step in &steps {
        assert!(
            step.len() > 1
                && step.is_sorted_by_key(|progress| (progress.files_done, progress.bytes_done))
        );
        assert!(
            step.iter()
                .all(|p| p.files_done <= p.files_total
                    && p.table == lake.path("t").to_str().unwrap())
        );
    }
    assert!(steps[1].iter().any(|progress| progress.bytes_done > 0 && progress.bytes_done < bytes));
    let last = steps[1].last().unwrap();
    assert_eq!(
        (last.files_done, last.files_total, last.bytes_done, last.bytes_total),
        (3, 3, bytes, bytes)
    );
}

#[tokio::test]
async fn a_session_that_is_read_only_writes_nothing() {
    let lake = table(Lake::new(), "", [0..10, 10..20]).await;
    lake.run("DELETE FROM t WHERE id < 5").await;
    let (reader, files) =
        (lake_with(Options::new().with_read_only(true)), files_under(&lake.path("")));
    let run = async |sql: &str| reader.batches(&lake.expand(sql)).await;
    run("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/t'").await.unwrap();
    run("CREATE EXTERNAL TABLE s (x INT) STORED AS CSV LOCATION '$DIR/s/'").await.unwrap();
    for sql in [
        "OPTIMIZE t",
        "REORG TABLE t APPLY (PURGE)",
        "VACUUM t",
        "SELECT 1 FROM lake_maintain('t') LIMIT 0",
        "SELECT * FROM lake_clean_log('t')",
        "SELECT * FROM lake_checkpoint('t')",
        "SELECT * FROM lake_merge('t', 't', 'id')",
        "EXPLAIN ANALYZE DELETE FROM t",
        "INSERT INTO t VALUES (1, 'a')",
        "INSERT INTO s VALUES (1)",
        "RESTORE t TO VERSION AS OF 1",
        "ALTER TABLE t ADD COLUMN c INT",
        "CREATE TABLE u LOCATION '$DIR/u' AS SELECT 1",
        "COPY t TO '$DIR/t.csv'",
        "EXPLAIN ANALYZE COPY t TO '$DIR/t.csv'",
        "SET lake.read_only = false",
    ] {
        let error = run(sql).await.expect_err(sql);
        assert_eq!(
            Error::find(&error).map(Error::kind),
            Some(ErrorKind::ReadOnly),
            "{sql}: {error}"
        );
    }
    drop(run("RESET lake.read_only").await);
    run("TRUNCATE TABLE t").await.unwrap_err();
    for sql in [
        "SELECT * FROM t",
        "SELECT * FROM lake_health('t')",
        "VACUUM t DRY RUN",
        "SELECT * FROM lake_maintain('t', dry_run => true)",
    ] {
        run(sql).await.unwrap();
    }
    assert_eq!(files_under(&lake.path("")), files);
}

#[tokio::test]
async fn upkeep_does_not_copy_a_heavy_file_for_the_sake_of_light_ones() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t'
         TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'true', 'lake.autoCompactMinFiles' = '2')
         AS SELECT sha512(concat(value)) AS noise FROM range(2000)",
    )
    .await;
    for (rows, files) in [(1, vec!["1", "2000"]), (2, vec!["2000", "3"]), (1999, vec!["4002"])] {
        lake.run(&format!("INSERT INTO t SELECT sha512(concat(-value)) FROM range({rows})")).await;
        assert_eq!(lake.run("SELECT rows FROM lake_files('t')").await, files);
    }
}
