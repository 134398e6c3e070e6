//! A folder of tables.

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::{ErrorKind, Options};

use crate::support::faults::{Fault, FaultyStore};
use crate::support::servers::Server;
use crate::support::{Lake, files_under};

/// Another session, which reaches stores as `lake` does and has a warehouse.
fn session(lake: &Lake, location: &str, options: Options) -> Lake {
    let mut config = SessionConfig::new().with_information_schema(true);
    config.options_mut().sql_parser.enable_ident_normalization = false;
    let context = SessionContext::new_with_config_rt(config, lake.context.runtime_env());
    datafusion_weir::register_with(&context, options.with_warehouse(lake.expand(location)))
        .unwrap();
    let mut other = lake.clone();
    other.context = context;
    other
}

async fn names(lake: &Lake) -> Vec<String> {
    lake.run("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'").await
}

#[tokio::test]
async fn tables_are_made_found_described_and_dropped() {
    for server in Server::and_disk() {
        let lake = Lake::new().on(server.as_ref()).await;
        let open = || session(&lake, "$DIR", Options::new());
        let (one, other) = (open(), open());
        assert_eq!(names(&other).await, [""; 0]);
        one.run(r#"CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE "T2 é%" (x INT); CREATE TABLE Orders (Day DATE)"#).await;
        assert_eq!(names(&other).await, ["Orders", "T2 é%", "t"]);
        assert!(
            open()
                .run("SHOW TABLES")
                .await
                .contains(&"datafusion public Orders BASE TABLE".to_owned())
        );
        assert_eq!(open().run("DESCRIBE ORDERS").await, ["Day Date32 YES"]);
        assert_eq!(
            open().run("SELECT column_name FROM information_schema.columns").await,
            ["Day", "id", "x"]
        );
        assert_eq!(open().run("SELECT count(*) FROM lake_history('orders')").await, ["1"]);
        assert_eq!(open().run_plain("INSERT INTO t VALUES (2)").await.unwrap(), ["1"]);
        open().run("MERGE INTO T USING (SELECT 3 AS id) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *").await;
        open().run("CREATE TABLE IF NOT EXISTS t (other INT); CREATE OR REPLACE TABLE orders (Day DATE)").await;
        assert!(open().batches("CREATE TABLE T (other INT)").await.is_err());
        assert_eq!(lake.rows().await, ["1", "2", "3"]);

        open().run(r#"DROP TABLE T; DROP TABLE IF EXISTS t; DROP TABLE "T2 é%""#).await;
        assert_eq!(lake.files().await.len(), 0);
        assert!(one.batches("SELECT * FROM t").await.is_err());
        one.run("CREATE TABLE t AS SELECT 'new' AS s").await;
        assert_eq!(other.run("SELECT * FROM t").await, ["new"]);
        assert_eq!(names(&other).await, ["Orders", "t"]);
    }
}

#[tokio::test]
async fn only_a_table_of_the_warehouse_is_ever_deleted() {
    let lake = Lake::new();
    let own = session(&lake, "$DIR/lake", Options::new());
    lake.write("lake/notes/todo.txt", "keep");
    own.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x; CREATE TABLE kept AS SELECT 2 AS x",
    )
    .await;
    own.run(
        "CREATE TABLE outside (x INT); CREATE TABLE inside (x INT) LOCATION '$DIR/lake/outside/in'",
    )
    .await;
    own.run("CREATE EXTERNAL TABLE IF NOT EXISTS kept STORED AS DELTA LOCATION '$DIR/lake/kept'")
        .await;
    let before = files_under(&lake.path(""));
    own.run("DROP TABLE t; EXPLAIN DROP TABLE kept; DROP TABLE IF EXISTS notes").await;
    own.run(
        "CREATE EXTERNAL TABLE other STORED AS DELTA LOCATION '$DIR/lake/kept'; DROP TABLE other",
    )
    .await;
    for statement in [
        "CREATE TABLE notes (x INT)",
        "CREATE TABLE notes (x INT) LOCATION '$DIR/lake/notes'",
        r#"CREATE TABLE "../up" (x INT)"#,
        r#"CREATE TABLE ".." (x INT)"#,
        r#"DROP TABLE "../t""#,
        "DROP VIEW kept",
        "DROP TEMPORARY TABLE IF EXISTS kept",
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
    let reader = session(&lake, "$DIR/lake", Options::new().with_read_only(true));
    for statement in ["DROP TABLE kept", "CREATE TABLE new (x INT)", "COPY kept TO '$DIR/kept.csv'"]
    {
        let error = reader.batches(statement).await.unwrap_err();
        assert_eq!(ErrorKind::of(&error), Some(ErrorKind::ReadOnly), "{statement}");
    }
    assert_eq!(files_under(&lake.path("")), before);

    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(lake.path("t"), lake.path("lake/linked")).unwrap();
        assert_eq!(own.run("SELECT * FROM linked").await, ["1"]);
        own.run("DROP TABLE linked").await;
        assert_eq!(files_under(&lake.path("")), before);
    }
}

#[tokio::test]
async fn a_damaged_table_is_listed_and_can_be_dropped() {
    let lake = Lake::new();
    lake.write("t/_delta_log/00000000000000000000.json", "{");
    let own = session(&lake, "$DIR", Options::new());
    assert_eq!(names(&own).await, ["t"]);
    own.refuses("SELECT * FROM t", ErrorKind::Damaged, "").await;
    own.run("DROP TABLE t").await;
    assert_eq!(lake.path("").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_drop_that_fails_can_be_run_again() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    let open = || session(&lake, "memory://bucket/lake", Options::new());
    open().run("CREATE TABLE t2 AS SELECT 1 AS x").await;
    let others = store.names().await;
    for request in 1.. {
        open().run("CREATE TABLE t AS SELECT 1 AS x; INSERT INTO t VALUES (2)").await;
        store.set(Some(Fault::Outage(request)));
        let outcome = open().batches("DROP TABLE t").await;
        store.set(None);
        open().run("DROP TABLE IF EXISTS t").await;
        assert_eq!(store.names().await, others, "{request}");
        if outcome.is_ok() {
            break;
        }
    }
}
