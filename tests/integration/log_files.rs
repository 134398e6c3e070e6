//! V2 checkpoints, struct statistics, log compaction files, checksums and domains.

use std::fs;
use std::path::PathBuf;

use datafusion::arrow::array::AsArray;
use datafusion_weir::ErrorKind;
use delta_kernel::Snapshot;
use serde_json::{Value, json};

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, kernel, read_parquet};

const CHECKPOINT: &str = "SELECT * FROM lake_checkpoint('t')";
const UUID: &str = "80a083e8-7026-4e79-81be-64bd76c43a11";

fn log_file(lake: &Lake, version: u64, end: &str) -> PathBuf {
    lake.path(&format!("t/_delta_log/{version:020}.{end}"))
}

fn write_lines(path: PathBuf, lines: impl IntoIterator<Item = Value>) {
    fs::write(path, lines.into_iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
}

fn remove_up_to(lake: &Lake, version: u64) {
    for end in ["json", "crc"] {
        (0..version).for_each(|version| drop(fs::remove_file(log_file(lake, version, end))));
    }
}

/// Version 2 of a table whose rows are 1, 2 and 10.
async fn table(lake: Lake, properties: &str) -> Lake {
    lake.run(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ({properties}) AS SELECT value AS x FROM range(3);
         INSERT INTO t VALUES (10); DELETE FROM t WHERE x = 0"
    ))
    .await;
    lake
}

#[tokio::test]
async fn a_v2_checkpoint_keeps_every_live_domain() {
    let features = "'delta.checkpointPolicy' = 'v2', 'delta.feature.domainMetadata' = 'supported'";
    let lake = table(Lake::new(), features).await;
    let domain = |name: &str, text: &str, removed: bool| json!({"domainMetadata": {"domain": name, "configuration": text, "removed": removed}});
    lake.commit(3, &[domain("kept", "old", false), domain("gone", "", false)]);
    lake.run(CHECKPOINT).await;
    lake.commit(4, &[domain("other", "new", false), domain("gone", "", true)]);
    lake.run(CHECKPOINT).await;
    remove_up_to(&lake, 4);
    assert_eq!(lake.rows().await, ["1", "10", "2"]);
    let found = kernel::with(&lake.path("t"), |engine, url| {
        let snapshot = Snapshot::builder_for(url).build(&*engine).unwrap();
        ["kept", "other", "gone"].map(|name| snapshot.get_domain_metadata(name, &*engine).unwrap())
    });
    assert_eq!(found.each_ref().map(Option::as_deref), [Some("old"), Some("new"), None]);
    let count = |action: &str| -> usize {
        let batches = read_parquet(&log_file(&lake, 4, "checkpoint.parquet"));
        batches.iter().map(|batch| batch.num_rows() - batch[action].null_count()).sum()
    };
    assert_eq!(["checkpointMetadata", "domainMetadata"].map(count), [1, 2]);
}

#[tokio::test]
async fn a_json_checkpoint_has_its_files_inside_or_in_sidecars() {
    for (budget, has_sidecar) in
        [(AMPLE_MEMORY, true), (AMPLE_MEMORY, false), (NO_MEMORY, true), (NO_MEMORY, false)]
    {
        let lake = table(Lake::with_budget(budget), "'delta.checkpointPolicy' = 'v2'").await;
        lake.run(&format!("{CHECKPOINT}; DELETE FROM t WHERE x = 10")).await;
        let sidecar = lake.path("t/_delta_log/_sidecars/a b.parquet");
        fs::create_dir(sidecar.parent().unwrap()).unwrap();
        fs::rename(log_file(&lake, 2, "checkpoint.parquet"), &sidecar).unwrap();
        let line = |version, kind: &str| json!({kind: lake.actions(version, kind)[0]});
        let files = match has_sidecar {
            true => vec![
                json!({"sidecar": {"path": "a%20b.parquet", "sizeInBytes": 1, "modificationTime": 1}}),
            ],
            false => vec![line(1, "add"), line(2, "add"), line(2, "remove")],
        };
        let head = [
            json!({"checkpointMetadata": {"version": 2}}),
            line(0, "protocol"),
            line(0, "metaData"),
        ];
        write_lines(
            log_file(&lake, 2, &format!("checkpoint.{UUID}.json")),
            head.into_iter().chain(files),
        );
        remove_up_to(&lake, 2);
        let lake = lake.reopened().await;
        assert_eq!(lake.run("SELECT * FROM t").await, ["1", "2"]);
        assert_eq!(lake.run("SELECT * FROM t VERSION AS OF 2").await, ["1", "10", "2"]);
        if has_sidecar {
            fs::remove_file(sidecar).unwrap();
            let lake = lake.reopened().await;
            lake.refuses("SELECT * FROM t", ErrorKind::Damaged, "a b.parquet' is missing").await;
        }
    }
}

#[tokio::test]
async fn statistics_as_structs_alone_prune_and_survive() {
    let lake = Lake::new();
    let row = |n: i32| {
        format!(
            "INSERT INTO t VALUES ({n}, named_struct('d', {n}.25, 'b', true), 'text {n}', '2024-01-0{n}T00:00:00.0005Z', '2024-01-0{n}'), (NULL, NULL, NULL, NULL, '2024-01-0{n}')"
        )
    };
    lake.run(&format!(
        "CREATE TABLE t (x INT, s STRUCT<d DECIMAL(5, 2), b BOOLEAN>, text STRING, at TIMESTAMPTZ, day DATE)
         PARTITIONED BY (day) LOCATION '$DIR/t' TBLPROPERTIES ('delta.columnMapping.mode' = 'name',
         'delta.checkpoint.writeStatsAsStruct' = 'true', 'delta.checkpoint.writeStatsAsJson' = 'false');
         {}; {}; DELETE FROM t WHERE x IS NULL AND day = '2024-01-01'",
        row(1), row(2)
    ))
    .await;
    let (files, rows) = (lake.run("SELECT * FROM lake_files('t')").await, lake.rows().await);
    lake.run(&format!("{CHECKPOINT}; ALTER TABLE t SET TBLPROPERTIES ('a' = 'b'); {CHECKPOINT}"))
        .await;
    remove_up_to(&lake, 4);
    let add = read_parquet(&log_file(&lake, 4, "checkpoint.parquet"))[0]["add"].as_struct().clone();
    let has = ["stats", "stats_parsed", "partitionValues_parsed"]
        .map(|name| add.column_by_name(name).is_some());
    assert_eq!(has, [false, true, true]);
    assert_eq!((lake.run("SELECT * FROM lake_files('t')").await, lake.rows().await), (files, rows));
    for filter in ["x = 2", "s.d > 2", "text = 'text 2'", "at = '2024-01-02T00:00:00.0005Z'"] {
        let (found, metrics) = lake.measure(&format!("SELECT x FROM t WHERE {filter}")).await;
        assert_eq!(
            (found, metrics.of("WeirReplayExec", "files_pruned")),
            (vec!["2".to_owned()], 1),
            "{filter}"
        );
    }
}

#[tokio::test]
async fn a_compaction_file_stands_in_for_its_commits_unless_it_is_empty() {
    let lake = table(Lake::new(), "'a' = 'b'").await;
    lake.run("INSERT INTO t VALUES (20)").await;
    let compacted = log_file(&lake, 1, &format!("{:020}.compacted.json", 2));
    fs::write(&compacted, "").unwrap();
    assert_eq!(lake.run("SELECT sum(x) FROM t").await, ["33"]);

    let line = |version, kind: &str| json!({kind: lake.actions(version, kind)[0]});
    write_lines(compacted, [line(1, "add"), line(2, "add"), line(2, "remove")]);
    assert_eq!(lake.run("SELECT * FROM t VERSION AS OF 1").await, ["0", "1", "10", "2"]);
    fs::write(lake.commit_path(1), "not read").unwrap();
    assert_eq!(lake.reopened().await.run("SELECT * FROM t").await, ["1", "10", "2", "20"]);
}

#[tokio::test]
async fn a_checksum_is_right_or_absent() {
    let lake = table(Lake::new(), "'a' = 'b'").await;
    let checksum = |version| {
        fs::read(log_file(&lake, version, "crc"))
            .ok()
            .map(|text| serde_json::from_slice::<Value>(&text).unwrap())
    };
    let check = async |sql: &str, version| {
        lake.run(sql).await;
        let found = checksum(version).expect(sql);
        let totals = lake.run("SELECT count(*), sum(size_bytes) FROM lake_files('t')").await;
        assert_eq!(
            [format!("{} {}", found["numFiles"], found["tableSizeBytes"])],
            totals[..],
            "{sql}"
        );
        lake.rows().await;
    };
    check("UPDATE t SET x = 3 WHERE x = 2", 3).await;
    check("SELECT * FROM lake_compact('t')", 4).await;
    check("ALTER TABLE t ADD COLUMN y INT", 5).await;
    assert_eq!(checksum(5).unwrap()["metadata"], lake.actions(5, "metaData")[0]);
    check("RESTORE t TO VERSION AS OF 2", 6).await;

    // An illegible one is neither believed nor built on.
    fs::write(log_file(&lake, 6, "crc"), "{").unwrap();
    let reopened = lake.reopened().await;
    assert_eq!(reopened.run("SELECT count(*) FROM t WHERE x < 20").await, ["3"]);
    reopened.run("INSERT INTO t VALUES (20)").await;
    assert_eq!(checksum(7), None);
    check(CHECKPOINT, 7).await;
    check("INSERT OVERWRITE t VALUES (1)", 8).await;
}

#[tokio::test]
async fn without_json_statistics_a_deletion_vector_still_has_its_count_of_rows() {
    let no_json = "'delta.checkpoint.writeStatsAsJson' = 'false'";
    for (more, bound) in [("", "2"), (", 'delta.checkpoint.writeStatsAsStruct' = 'false'", "NULL")]
    {
        let lake = table(Lake::new(), &format!("{no_json}{more}")).await;
        let file =
            format!("{CHECKPOINT}; SELECT rows, max.x FROM lake_files('t') WHERE deleted_rows = 1");
        assert_eq!(lake.run(&file).await, [format!("3 {bound}")]);
    }
}

#[tokio::test]
async fn an_empty_checkpoint_is_replaced_and_a_damaged_one_has_a_remedy() {
    let lake = table(Lake::new(), "'a' = 'b'").await;
    let path = log_file(&lake, 2, "checkpoint.parquet");
    fs::write(&path, "").unwrap();
    assert_ne!(lake.run(CHECKPOINT).await, ["2 0"]);
    remove_up_to(&lake, 2);
    assert_eq!(lake.run("SELECT x, _change_type FROM lake_changes('t')").await, ["0 delete"]);
    fs::write(&path, "not Parquet").unwrap();
    lake.refuses("SELECT * FROM t", ErrorKind::Damaged, "delete the checkpoint").await;
}

#[tokio::test]
async fn a_commit_is_never_older_than_the_one_before() {
    let lake = table(Lake::new(), "'a' = 'b'").await;
    lake.run("INSERT INTO t VALUES (20); INSERT INTO t VALUES (30)").await;
    for (version, seconds) in (0..).zip([1, 40, 3, 41, 42]) {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        fs::File::open(lake.commit_path(version)).unwrap().set_modified(time).unwrap();
    }
    assert_eq!(lake.run("SELECT max(x) FROM t TIMESTAMP AS OF '1970-01-01 00:00:20'").await, ["2"]);
}
