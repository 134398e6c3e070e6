//! `DROP TABLE`, `UNDROP TABLE` and `PURGE`.

use std::time::Duration;

use datafusion_weir::{ErrorKind, Options};
use object_store::ObjectStoreExt;

use crate::support::faults::{Fault, FaultyStore};
use crate::support::servers::Server;
use crate::support::{Lake, assert_error, files_under};

const CREATE: &str = "CREATE TABLE t AS SELECT value AS x FROM range(3); DELETE FROM t WHERE x = 0";

#[tokio::test]
async fn a_dropped_table_comes_back_with_its_history_until_it_is_purged() {
    for server in Server::and_disk() {
        let lake = Lake::new().on(server.as_ref()).await;
        let open = || lake.warehouse("$DIR", Options::new());
        open().run(CREATE).await;
        let before = lake.files().await;
        open().run("DROP TABLE t; CREATE TABLE t AS SELECT 'second' AS s").await;
        open().fails("UNDROP TABLE t", "is in use").await;
        assert_eq!(open().run("DROP TABLE t; UNDROP TABLE T; SELECT * FROM t").await, ["second"]);
        open().run("DROP TABLE t PURGE; UNDROP TABLE t").await;
        open().fails("UNDROP TABLE t", "no dropped table").await;
        assert_eq!((lake.rows().await, lake.files().await), (vec!["1".into(), "2".into()], before));

        open().run("DROP TABLE t; DROP TABLE t PURGE").await;
        open().fails("UNDROP TABLE t", "no dropped table").await;
        lake.mirror().await;
        assert_eq!(files_under(&lake.path("")).len(), 0);
    }
}

#[tokio::test]
async fn a_dropped_table_is_kept_only_for_its_retention() {
    let lake = Lake::new();
    let own = lake.warehouse("$DIR", Options::new());
    own.run(
        "CREATE TABLE t TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 hours') AS SELECT 1 AS x;
         DROP TABLE t",
    )
    .await;
    own.fails("UNDROP TABLE t", "delta.deletedFileRetentionDuration").await;
    assert_eq!(files_under(&lake.path("")).len(), 0);
}

#[tokio::test]
async fn a_purge_leaves_files_that_are_not_the_tables() {
    let lake = Lake::new();
    let own = lake.warehouse("$DIR/lake", Options::new());
    own.run(CREATE).await;
    own.run(
        "COPY (SELECT 7 AS x) TO '$DIR/in/a.parquet'; SELECT * FROM lake_add_files('t', '$DIR/in')",
    )
    .await;
    own.run("COPY (SELECT 8 AS x) TO '$DIR/lake/t/export.parquet'").await;
    lake.write("lake/t/notes.txt", "keep");
    own.run("DROP TABLE t PURGE").await;
    let kept = ["in/a.parquet", "lake/t/export.parquet", "lake/t/notes.txt"];
    assert_eq!(files_under(&lake.path("")), kept.map(|file| lake.path(file)));
}

#[tokio::test]
async fn only_a_table_of_the_warehouse_is_ever_moved_or_deleted() {
    let lake = Lake::new();
    let own = lake.warehouse("$DIR/lake", Options::new());
    lake.write("lake/notes/todo.txt", "keep");
    own.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x; CREATE TABLE kept AS SELECT 2 AS x;
         CREATE TABLE outside (x INT); CREATE TABLE inside (x INT) LOCATION '$DIR/lake/outside/in';
         CREATE TABLE placed (x INT) LOCATION '$DIR/lake/placed'",
    )
    .await;
    let before = files_under(&lake.path(""));
    own.fails("DROP TABLE t PURGE", "attached").await;
    own.run("DROP TABLE t; DROP TABLE placed; DROP TABLE IF EXISTS notes PURGE").await;
    for name in ["kept", "other"] {
        let attach =
            format!("CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION '$DIR/lake/kept'");
        own.run(&format!("{attach}; DROP TABLE {name}")).await;
    }
    let _ = own.batches("EXPLAIN DROP TABLE kept").await;
    for statement in [
        "CREATE TABLE notes (x INT)",
        "EXPLAIN ANALYZE CREATE TABLE notes AS SELECT 1 AS x",
        "CREATE TABLE notes (x INT) LOCATION '$DIR/lake/notes'",
        r#"CREATE TABLE "../up" (x INT)"#,
        r#"CREATE TABLE ".." (x INT)"#,
        r#"CREATE VIEW "../up" AS SELECT 1"#,
        r#"CREATE SCHEMA "../up""#,
        r#"DROP TABLE "../t""#,
        "DROP VIEW kept",
        "DROP TEMPORARY TABLE kept",
        "DROP TABLE outside",
        "SELECT * INTO copy FROM kept",
        "CREATE TABLE IF NOT EXISTS kept LOCATION '$DIR/t' AS SELECT 1 AS x",
        "CREATE EXTERNAL TABLE IF NOT EXISTS kept STORED AS DELTA LOCATION '$DIR/t'",
        "CREATE OR REPLACE VIEW kept AS SELECT 1",
        "CREATE OR REPLACE TABLE kept LOCATION '$DIR/elsewhere' AS SELECT 1 AS x",
    ] {
        own.batches(statement).await.expect_err(statement);
    }
    own.run_plain("DROP TABLE kept").await.unwrap_err();
    let reader = lake.warehouse("$DIR/lake", Options::new().with_read_only(true));
    for statement in [
        "DROP TABLE kept",
        "DROP TABLE kept PURGE",
        "UNDROP TABLE gone",
        "CREATE TABLE new (x INT)",
        "CREATE SCHEMA new",
        "CREATE VIEW new AS SELECT 1",
        "COPY kept TO '$DIR/kept.csv'",
    ] {
        let error = reader.batches(statement).await.unwrap_err();
        assert_eq!(ErrorKind::of(&error), Some(ErrorKind::ReadOnly), "{statement}");
    }
    assert_eq!(files_under(&lake.path("")), before);

    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(lake.path("t"), lake.path("lake/linked")).unwrap();
        let back = "DROP TABLE linked; UNDROP TABLE linked; SELECT * FROM linked";
        assert_eq!(own.run(back).await, ["1"]);
        own.run("DROP TABLE linked PURGE").await;
        assert_eq!(files_under(&lake.path("")), before);
    }
}

/// Has the store stop at each request of a statement in turn. The table must then be whole or
/// dropped. A dropped one must come back whole, unless the statement `is_purge`.
async fn cut_short(setup: &str, statement: &str, is_purge: bool) {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    let open = || lake.warehouse("memory://bucket/lake", Options::new());
    open().run(setup).await;
    let saved = store.save();
    for request in 1.. {
        store.restore(&saved).await;
        store.set(Some(Fault::Outage(request)));
        let outcome = open().batches(statement).await;
        let requests = store.set(None);
        store.expire_notices().await;
        let is_listed = !open().names().await.is_empty();
        if !is_listed {
            lake.batches("SELECT * FROM 'memory://bucket/lake/t'").await.unwrap_err();
        }
        if !is_listed && !is_purge {
            open().run("UNDROP TABLE t").await;
        }
        if is_listed || !is_purge {
            assert_eq!(open().run("SELECT * FROM t").await, ["1", "2"], "{request}");
        }
        open().run("DROP TABLE IF EXISTS t PURGE; DROP TABLE IF EXISTS t PURGE").await;
        assert_eq!(store.names().await, [""; 0], "{request}");
        if requests < request {
            return drop(outcome.unwrap());
        }
    }
}

#[tokio::test]
async fn a_drop_that_is_cut_short_leaves_the_table_whole_or_dropped() {
    cut_short(CREATE, "DROP TABLE t", false).await;
}

#[tokio::test]
async fn so_does_an_undrop() {
    cut_short(&format!("{CREATE}; DROP TABLE t"), "UNDROP TABLE t", false).await;
}

#[tokio::test]
async fn a_purge_that_is_cut_short_can_be_run_again() {
    cut_short(CREATE, "DROP TABLE t PURGE", true).await;
}

#[tokio::test]
async fn a_purge_that_is_finished_later_spares_the_earlier_tables_of_its_name() {
    let lake = Lake::new();
    let open = || lake.warehouse("$DIR", Options::new());
    open().run(&format!("{CREATE}; DROP TABLE t; CREATE TABLE t (other INT)")).await;
    lake.write("t/_delta_log/_weir_dropped", "purging");
    let script = "DROP TABLE t PURGE; UNDROP TABLE t; SELECT * FROM t";
    assert_eq!(open().run(script).await, ["1", "2"]);
}

/// Starts a second statement at one moment after another of a first.
#[tokio::test]
async fn a_statement_that_is_running_is_not_taken_for_one_that_was_cut_short() {
    const STEP: Duration = Duration::from_millis(2);
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    let open = || lake.warehouse("memory://bucket/lake", Options::new());
    open().run(CREATE).await;
    let saved = store.save();
    for (first, steps) in ["DROP TABLE t", "DROP TABLE t PURGE", "UNDROP TABLE t"]
        .into_iter()
        .flat_map(|first| (0..8).map(move |moment| (first, 10 * moment)))
    {
        store.restore(&saved).await;
        if first.starts_with("UNDROP") {
            open().run("DROP TABLE t").await;
        }
        let (one, other) = (open(), open());
        let create = async {
            tokio::time::sleep(STEP * steps).await;
            other.batches("CREATE TABLE t AS SELECT 7 AS x").await.is_ok()
        };
        store.delay(STEP);
        let (_, is_created) = tokio::join!(one.batches(first), create);
        store.delay(Duration::ZERO);
        if is_created {
            assert_eq!(open().run("SELECT * FROM t").await, ["7"], "{first} {steps}");
            open().run("DROP TABLE t PURGE").await;
        }
        if !first.ends_with("PURGE") {
            let _ = open().batches("UNDROP TABLE t").await;
            assert_eq!(open().run("SELECT * FROM t").await, ["1", "2"], "{first} {steps}");
        }
    }
}

#[tokio::test]
async fn an_undrop_clears_empty_folders_and_names_a_file_that_is_in_its_way() {
    let lake = Lake::new();
    let own = lake.warehouse("$DIR", Options::new());
    own.run(&format!("{CREATE}; DROP TABLE t")).await;
    lake.write("t/p=1/notes.txt", "keep");
    own.fails("UNDROP TABLE t", "p=1/notes.txt").await;
    std::fs::remove_file(lake.path("t/p=1/notes.txt")).unwrap();
    assert_eq!(own.run("UNDROP TABLE t; SELECT * FROM t").await, ["1", "2"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_purge_of_a_dropped_name_spares_a_live_table_in_another_case() {
    let lake = Lake::new();
    lake.run("CREATE TABLE a LOCATION '$DIR/T' AS SELECT 1 AS x; CREATE TABLE b (x INT) LOCATION '$DIR/t'").await;
    let open = || lake.warehouse("$DIR", Options::new());
    open().run("DROP TABLE t").await;
    open().fails("DROP TABLE t PURGE", "the live table T").await;
    assert_eq!(open().run("SELECT * FROM T").await, ["1"]);
    assert_eq!(
        open().run(r#"DROP TABLE "T" PURGE; UNDROP TABLE t; SELECT count(*) FROM t"#).await,
        ["0"]
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_purge_frees_the_name_and_leaves_a_linked_log_and_notes_in_a_log() {
    let lake = Lake::new();
    let open = || lake.warehouse("$DIR", Options::new());
    open().run("CREATE TABLE t AS SELECT 1 AS x; CREATE TABLE u AS SELECT 1 AS x").await;
    let (log, moved) = (lake.path("t/_delta_log"), lake.path("_moved"));
    let in_log = |name| lake.path(&format!("u/_delta_log/{name}"));
    let notes = [".gitignore", ".notes/today.txt", "2024-notes.txt"].map(in_log);
    let hadoop_checksum = in_log(".00000000000000000000.json.crc");
    std::fs::rename(&log, &moved).unwrap();
    std::os::unix::fs::symlink(&moved, &log).unwrap();
    std::fs::create_dir(in_log(".notes")).unwrap();
    notes.iter().chain([&hadoop_checksum]).for_each(|file| std::fs::write(file, "text").unwrap());
    open().run("DROP TABLE t PURGE; DROP TABLE u PURGE; CREATE TABLE t AS SELECT 2 AS x").await;
    assert_eq!(
        open()
            .run("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")
            .await,
        ["t"]
    );
    let left = files_under(&lake.path("u"));
    assert_eq!((files_under(&moved).len(), left), (2, notes.to_vec()));
}

#[tokio::test]
async fn an_empty_object_that_stands_for_a_folder_does_not_take_its_name() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    let own = lake.warehouse("memory://bucket/lake", Options::new());
    let mark = async || store.put(&"lake/t/p=1".into(), "".into()).await.unwrap();
    mark().await;
    own.run(&format!("{CREATE}; DROP TABLE t")).await;
    mark().await;
    assert_eq!(own.run("UNDROP TABLE t; SELECT * FROM t").await, ["1", "2"]);
}

#[tokio::test]
async fn a_slow_create_does_not_commit_into_a_log_that_has_come_back_without_its_start() {
    let lake = Lake::new();
    let open = || lake.warehouse("$DIR", Options::new());
    open()
        .run(&format!("{CREATE}; SELECT * FROM lake_erase('t', force => true); DROP TABLE t"))
        .await;
    let create =
        lake.plan("EXPLAIN ANALYZE CREATE TABLE u LOCATION '$DIR/t' AS SELECT 7 AS x").await;
    open().run("UNDROP TABLE t").await;
    assert_error(
        &lake.execute(&create).await.unwrap_err(),
        ErrorKind::AlreadyExists,
        "created it first",
    );
    assert_eq!(open().run("SELECT * FROM t").await, ["1", "2"]);
}
