//! That nothing in a table's folder holds a deleted value after `lake_erase`.

use std::path::PathBuf;

use datafusion_weir::ErrorKind;

use crate::support::servers::Server;
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, cells, read_parquet};

/// The files of `t` that have some text in their paths, their bytes or their decoded values.
async fn files_with(text: &str, lake: &Lake) -> Vec<PathBuf> {
    let mut files = lake.files().await;
    files.retain(|file| {
        let is_parquet = file.extension().is_some_and(|extension| extension == "parquet");
        file.to_string_lossy().contains(text)
            || String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(text)
            || is_parquet && cells(&read_parquet(file)).concat().concat().contains(text)
    });
    files
}

#[tokio::test]
async fn deleted_updated_and_dropped_values_leave_every_file() {
    let places = Server::and_disk().into_iter().map(|server| (server, AMPLE_MEMORY));
    for (server, budget) in places.chain([(None, NO_MEMORY)]) {
        let lake = Lake::with_budget(budget).on(server.as_ref()).await;
        lake.run(
            "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t'
             TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '2')
             AS SELECT value AS id, 'kept-' || value AS mail, 'secret-code' AS code,
               {a: 1, b: 'secret-field'} AS s, CASE WHEN value < 90 THEN 'p' || (value % 2) ELSE 'secret-part' END AS p
             FROM range(100);
             INSERT INTO t (id, mail, p) VALUES (100, 'secret-mail', 'p0'), (101, 'secret-old', 'p0'), (102, 'kept', 'p0');
             DELETE FROM t WHERE p = 'secret-part';
             UPDATE t SET mail = 'new' WHERE id = 101;
             ALTER TABLE t DROP COLUMN code;
             ALTER TABLE t DROP COLUMN s.b;
             SET lake.commit_message = 'erase secret-mail'; SET lake.app_id = 'job'; SET lake.app_version = 3;
             DELETE FROM t WHERE mail = 'secret-mail'",
        )
        .await;
        let rows = lake.rows().await;
        assert!(files_with("secret", &lake).await.len() > 10);
        lake.refuses("SELECT * FROM lake_erase('t')", ErrorKind::InvalidInput, "force").await;

        lake.run("SELECT * FROM lake_erase('t', force => true)").await;
        assert_eq!(files_with("secret", &lake).await, [] as [PathBuf; 0]);
        assert_eq!((lake.rows().await, rows.len()), (rows, 92));
        let lake = lake.reopened().await;
        assert_eq!(lake.run("SELECT operation FROM lake_history('t')").await, ["ERASE"]);
        assert_eq!(lake.run("SELECT * FROM lake_transactions('t')").await, ["job 3"]);
        assert_eq!(lake.run("DELETE FROM t WHERE id = 102").await, ["1"]);
    }
}

#[tokio::test]
async fn a_purge_rewrites_the_files_that_have_a_dropped_column() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.dataSkippingNumIndexedCols' = '1')
         AS SELECT value AS id, 'secret' AS code FROM range(10);
         ALTER TABLE t DROP COLUMN code; ALTER TABLE t ADD COLUMN code STRING; INSERT INTO t VALUES (10, 'new')",
    )
    .await;
    assert_eq!(lake.run("REORG TABLE t APPLY (PURGE)").await, ["1 0 0"]);
    assert_eq!(lake.run("REORG TABLE t APPLY (PURGE)").await, ["0 0 0"]);
    lake.run("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)").await;
    assert_eq!((files_with("secret", &lake).await.len(), lake.rows().await.len()), (0, 11));
}

#[tokio::test]
async fn an_old_file_that_vacuum_cannot_reach_is_named() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (s STRING) LOCATION '$DIR/t'; COPY (SELECT 'secret' AS s) TO '$DIR/t/_in/a.parquet';
         SELECT * FROM lake_add_files('t', '$DIR/t/_in'); DELETE FROM t",
    )
    .await;
    let erase = "SELECT * FROM lake_erase('t', force => true)";
    lake.refuses(erase, ErrorKind::Unsupported, "_in/a.parquet").await;
    std::fs::remove_file(lake.path("t/_in/a.parquet")).unwrap();
    lake.run(erase).await;
    assert_eq!(files_with("secret", &lake).await.len(), 0);
}
