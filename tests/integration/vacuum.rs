//! What vacuum deletes, and all that it must not.

use std::fs;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_weir::{ErrorKind, Table, WriteResult};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::compaction::{rows, table};
use crate::support::faults::{Fault, FaultyStore};
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, assert_error, eventually};

const VACUUM: &str = "SELECT files_removed FROM lake_vacuum('t')";
const LIST: &str = "SELECT path FROM lake_vacuum('t', dry_run => true)";
const FORCE: &str = "SELECT files_removed FROM lake_vacuum('t', retain_hours => 0, force => true)";

fn plant(lake: &Lake, paths: &[&str]) {
    for path in paths.iter().map(|path| lake.path("t").join(path)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "some text").unwrap();
    }
}

fn added(lake: &Lake, version: u64) -> String {
    lake.actions(version, "add")[0]["path"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn retention_counts_from_when_a_file_left_the_table() {
    let lake = table(Lake::new(), "", [0..5, 5..10]).await;
    lake.age(30);
    lake.run("OPTIMIZE t").await;
    plant(&lake, &["uncommitted.parquet"]);
    assert_eq!(lake.number(VACUUM).await, 0);
    assert_eq!(lake.number("SELECT count(DISTINCT id) FROM t VERSION AS OF 2").await, 10);
    lake.age(8);
    assert_eq!(lake.number(VACUUM).await, 3);
    assert_eq!(lake.rows().await.len(), 10);
}

#[tokio::test]
async fn a_lite_vacuum_leaves_files_that_the_log_never_named() {
    let lake = table(Lake::new(), "", [0..5, 5..10]).await;
    lake.run("OPTIMIZE t").await;
    plant(&lake, &["uncommitted.parquet"]);
    lake.age(8);
    assert_eq!(lake.number("SELECT files_removed FROM lake_vacuum('t', lite => true)").await, 2);
    assert_eq!(lake.run(LIST).await, ["uncommitted.parquet"]);
}

#[tokio::test]
async fn each_kind_of_file_goes_and_nothing_else() {
    for budget in [AMPLE_MEMORY, NO_MEMORY] {
        let lake = Lake::with_budget(budget);
        lake.run(
            "CREATE TABLE t PARTITIONED BY (_p) LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')
             AS SELECT value AS k, ['%41', 'x/y', 'é ?'][value % 3 + 1] AS _p FROM range(9);
             UPDATE t SET k = 10 WHERE k = 0; DELETE FROM t WHERE k = 3; DELETE FROM t WHERE _p = 'x/y';
             CREATE TABLE nested LOCATION '$DIR/t/a/nested' AS SELECT 1 AS x; TRUNCATE TABLE nested",
        )
        .await;
        let mut strays = vec![
            ".a.parquet.1.tmp",
            "_delta_log/.0.json.1.tmp",
            "_delta_log/00000000000000000009.json#1",
            "a/b/c.parquet#12",
            "a/nested.parquet",
            "deletion_vector_1.bin",
        ];
        plant(&lake, &strays);
        let kept = [
            "README",
            "notes.txt",
            ".hidden.parquet",
            "_stream/0.parquet",
            "_change_data_2/0.parquet",
            "_delta_log/0.parquet",
            "a/nested/x.tmp",
        ];
        plant(&lake, &kept);
        fs::copy(lake.path("t").join(added(&lake, 1).replace("%25", "%")), lake.path("t/bare"))
            .unwrap();
        strays.push("bare");
        lake.age(8);
        fs::create_dir_all(lake.path("t/empty/old")).unwrap();
        fs::File::open(lake.path("t/empty/old"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        fs::create_dir(lake.path("t/new")).unwrap();

        let (before, files, listed) = (lake.rows().await, lake.files().await, lake.run(LIST).await);
        assert_eq!(lake.files().await, files);
        // With the strays: a change file, the first deletion vector, and a partition's file.
        assert_eq!(listed.len(), strays.len() + 3, "{listed:?}");
        assert!(strays.iter().all(|stray| listed.contains(&stray.to_string())), "{listed:?}");
        let bytes: u64 =
            listed.iter().map(|path| lake.path("t").join(path).metadata().unwrap().len()).sum();
        assert_eq!(lake.run("VACUUM t").await, [format!("{} {bytes}", listed.len())]);
        assert_eq!(lake.files().await.len(), files.len() - listed.len());
        let exists = |path| lake.path("t").join(path).exists();
        assert_eq!(
            ["empty", "a/b", "_change_data", "new", "a/nested"].map(exists),
            [false, false, false, true, true]
        );
        assert_eq!(lake.run("SELECT * FROM nested VERSION AS OF 0").await, ["1"]);
        assert_eq!(lake.rows().await, before);
    }
}

#[tokio::test]
async fn a_pack_of_vectors_lives_while_any_file_uses_it() {
    let lake = table(Lake::new(), "", [0..5, 5..10]).await;
    lake.run("DELETE FROM t WHERE id IN (0, 5); DELETE FROM t WHERE id = 1").await;
    lake.age(8);
    assert_eq!(lake.number(VACUUM).await, 0);
    lake.run("DELETE FROM t WHERE id = 6").await;
    assert_eq!(lake.number(VACUUM).await, 0);
    lake.age(8);
    assert_eq!(lake.number(VACUUM).await, 1);
    assert_eq!(lake.rows().await.len(), 6);
}

#[tokio::test]
async fn the_commits_stand_in_for_what_a_checkpoint_lacks() {
    let lake = table(Lake::new(), ", 'delta.enableChangeDataFeed' = 'true'", Some(0..5)).await;
    lake.age(100);
    lake.run("UPDATE t SET text = 'new'").await;
    let change_file = lake.path("t").join(lake.actions(2, "cdc")[0]["path"].as_str().unwrap());
    fs::File::open(change_file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    lake.age(10);
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
    assert_eq!(lake.run("VACUUM t RETAIN 480 HOURS").await, ["0 0"]);
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 20 days')").await;
    assert_eq!(lake.number(VACUUM).await, 0);
    assert_eq!(
        lake.number("SELECT count(DISTINCT text) FROM lake_changes('t', from_version => 1)").await,
        6
    );
    lake.age(11);
    assert_eq!(lake.number(VACUUM).await, 2);
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_is_kept_however_the_log_reaches_it() {
    use std::os::unix::fs::symlink;

    let lake = table(Lake::new(), "", Some(0..1)).await;
    let (root, template) = (lake.path("t"), lake.actions(1, "add").remove(0));
    let names = [
        "a.parquet",
        "b.parquet",
        "c.parquet",
        "real/d.parquet",
        "real/e.parquet",
        "real/f.parquet",
        "../out/g.parquet",
    ];
    for name in names {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::copy(root.join(added(&lake, 1)), root.join(name)).unwrap();
    }
    symlink(root.join("real"), root.join("link")).unwrap();
    symlink(root.join("real/e.parquet"), root.join("e.parquet")).unwrap();
    symlink(lake.path("out"), root.join("out")).unwrap();
    let spellings = [
        format!("file://{}/a.parquet", root.display()),
        "./real/../%62.parquet".to_owned(),
        "dbfs:/mnt/t/c.parquet".to_owned(),
        "link/d.parquet".to_owned(),
        "e.parquet".to_owned(),
    ];
    let add = |path| {
        let mut add = template.clone();
        add["path"] = json!(path);
        json!({"add": add})
    };
    let remove =
        json!({"remove": {"path": "../out/g.parquet", "deletionTimestamp": 1, "dataChange": true}});
    lake.commit(2, &[&spellings.map(add)[..], &[remove]].concat());
    lake.age(8);
    fs::File::open(lake.path("out/g.parquet"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    assert_eq!(lake.number(VACUUM).await, 1);
    assert_eq!(
        Vec::from_iter(names.into_iter().filter(|name| !root.join(name).exists())),
        ["real/f.parquet"]
    );
}

#[tokio::test]
async fn any_doubt_about_the_log_stops_it_before_the_first_delete() {
    let log = |lake: &Lake, version: u64, end: &str| lake.commit_path(version).with_extension(end);
    type Damage<'a> = &'a dyn Fn(&Lake);
    let damages: [(Damage, _, _); 6] = [
        (&|lake| fs::remove_file(lake.commit_path(2)).unwrap(), ErrorKind::Damaged, "gap"),
        (
            &|lake| fs::remove_file(lake.commit_path(3)).unwrap(),
            ErrorKind::Damaged,
            "its log ends at version 2",
        ),
        (
            &|lake| lake.commit(2, &[json!({"commitInfo": {}})]),
            ErrorKind::Damaged,
            "version 3 has 3 files",
        ),
        (
            &|lake| fs::write(log(lake, 3, "checkpoint.parquet"), "PAR1 and no more").unwrap(),
            ErrorKind::Damaged,
            "checkpoint",
        ),
        (
            &|lake| fs::remove_file(lake.path("t").join(added(lake, 3))).unwrap(),
            ErrorKind::Damaged,
            "is missing",
        ),
        (
            &|lake| {
                lake.commit(4, &[json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["future"]}})])
            },
            ErrorKind::Unsupported,
            "future",
        ),
    ];
    for (damage, kind, cause) in damages {
        let lake = table(Lake::new(), "", [0..1, 1..2, 2..3]).await;
        plant(&lake, &["0.parquet"]);
        lake.age(8);
        damage(&lake);
        let files = lake.files().await;
        lake.refuses("SELECT * FROM lake_vacuum('$DIR/t')", kind, cause).await;
        lake.refuses("SELECT * FROM lake_maintain('$DIR/t')", kind, cause).await;
        assert_eq!(lake.files().await, files);
    }
}

#[tokio::test]
async fn a_failed_request_never_costs_a_needed_file() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(
        "CREATE TABLE t LOCATION 'memory://bucket/t' TBLPROPERTIES ('delta.checkpointInterval' = '2') AS SELECT 1 AS x;
         CREATE TABLE u LOCATION 'memory://bucket/t/u' AS SELECT 1 AS x; CREATE TABLE v LOCATION 'memory://bucket/t2' AS SELECT 1 AS x;
         INSERT INTO t VALUES (2), (3); DELETE FROM t WHERE x < 3",
    )
    .await;
    let (saved, names) = (store.save(), store.names().await);
    for request in 1.. {
        store.restore(&saved).await;
        store.set(Some(Fault::Refuse(request)));
        let result = lake.batches(FORCE).await;
        let requests = store.set(None);
        let gone = names.len() - store.names().await.len();
        match result {
            Ok(_) => assert_eq!(gone, 1),
            Err(error) => assert_error(&error, ErrorKind::Storage, "an injected fault"),
        }
        assert_eq!(
            lake.run("SELECT * FROM t UNION ALL SELECT * FROM u UNION ALL SELECT * FROM v").await,
            ["1", "1", "3"]
        );
        if request > requests {
            break;
        }
    }
}

/// Forces a vacuum in the middle of an append of 300 rows. Returns how many files it removed.
async fn force_during_append(lake: &Lake) -> (u64, Result<WriteResult>) {
    let batches = lake.batches(&rows(0..300)).await.unwrap();
    let (schema, (go_on, held)) = (batches[0].schema(), tokio::sync::oneshot::channel::<()>());
    let rest = stream::once(held).filter_map(|_| async { None });
    let rows = RecordBatchStreamAdapter::new(schema, stream::iter(batches).map(Ok).chain(rest));
    let table = Table::open(&lake.context, lake.path("t").to_str().unwrap()).await.unwrap();
    let append = tokio::spawn(table.append(&lake.context, Box::pin(rows)).into_future());
    eventually(async || has_file(lake, "parquet").await).await;
    let removed = lake.reopened().await.number(FORCE).await;
    drop(go_on);
    (removed, append.await.unwrap())
}

async fn has_file(lake: &Lake, extension: &str) -> bool {
    lake.files().await.iter().any(|file| file.extension().is_some_and(|own| own == extension))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_writer_keeps_its_files_under_any_retention() {
    let lake = table(Lake::with_budget(NO_MEMORY), ", 'delta.targetFileSize' = '1kb'", []).await;
    let (removed, append) = force_during_append(&lake).await;
    assert_eq!((removed, append.unwrap().rows_inserted), (0, 300));
    assert_eq!(lake.rows().await.len(), 300);
    assert!(!has_file(&lake, "tmp").await);
}

#[tokio::test]
async fn a_dead_writer_does_not_keep_its_files() {
    let lake = table(Lake::new(), "", Some(0..1)).await;
    plant(&lake, &["_delta_log/.weir/running-0-1-a.tmp", "part.parquet"]);
    lake.age(1);
    assert_eq!(lake.number(FORCE).await, 2);
}

/// Its notice cannot be posted, so vacuum takes it for dead.
#[tokio::test(flavor = "multi_thread")]
async fn a_writer_whose_files_were_vacuumed_commits_nothing() {
    let lake = table(Lake::with_budget(NO_MEMORY), ", 'delta.targetFileSize' = '1kb'", []).await;
    plant(&lake, &["_delta_log/.weir"]);
    let (removed, append) = force_during_append(&lake).await;
    assert!(removed > 0);
    assert_error(&append.unwrap_err(), ErrorKind::Conflict, "was vacuumed");
    assert_eq!(lake.version().await, 0);
}

/// Each side meets a notice of the other's, and must see all that was done under it.
#[tokio::test(flavor = "multi_thread")]
async fn restoring_and_deleting_take_turns() {
    const RESTORE: &str = "RESTORE TABLE t TO VERSION AS OF 1";
    for (notice, waiter) in [("deleting-a.tmp", RESTORE), ("reviving-a.tmp", VACUUM)] {
        let lake = table(Lake::new(), "", Some(0..3)).await;
        lake.run("TRUNCATE TABLE t").await;
        lake.age(8);
        let notice = format!("_delta_log/.weir/{notice}");
        plant(&lake, &[&notice]);
        let other = lake.clone();
        let waiting = tokio::spawn(async move { other.batches(waiter).await });
        tokio::time::sleep(Duration::from_millis(500)).await;
        match waiter {
            RESTORE => fs::remove_file(lake.path("t").join(added(&lake, 1))).unwrap(),
            _ => lake.commit(3, &[json!({"add": lake.actions(1, "add")[0]})]),
        }
        fs::remove_file(lake.path("t").join(notice)).unwrap();
        let outcome = waiting.await.unwrap();
        assert_eq!(lake.rows().await.len(), if waiter == RESTORE { 0 } else { 3 });
        assert_eq!(outcome.is_err(), waiter == RESTORE);
    }
}

#[tokio::test]
async fn a_checksum_of_hadoop_goes_with_its_file() {
    let lake = table(Lake::new(), "", Some(0..1)).await;
    plant(&lake, &["p=1/a.parquet", "p=1/.a.parquet.crc", "issue#12"]);
    lake.age(8);
    assert_eq!(lake.number(VACUUM).await, 1);
    assert!(!lake.path("t/p=1").exists() && lake.path("t/issue#12").exists());
}
