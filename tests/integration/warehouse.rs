//! A folder of tables, schemas and views, and what is kept outside one. See `dropping.rs` too.

use datafusion_weir::{ErrorKind, Options};

use crate::support::servers::Server;
use crate::support::{Lake, files_under};

#[tokio::test]
async fn tables_are_made_found_described_and_dropped() {
    for server in Server::and_disk() {
        let lake = Lake::new().on(server.as_ref()).await;
        let open = || lake.warehouse("$DIR", Options::new());
        let (one, other) = (open(), open());
        assert_eq!(other.names().await, [""; 0]);
        one.run(r#"CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE "T2 é%" (x INT); CREATE TABLE Orders (Day DATE)"#).await;
        assert_eq!(other.names().await, ["public.Orders", "public.T2 é%", "public.t"]);
        let shown = open().run("SHOW TABLES").await;
        assert!(shown.contains(&"datafusion public Orders BASE TABLE".to_owned()));
        assert_eq!(open().run("DESCRIBE ORDERS").await, ["Day DATE YES NO"]);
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
        assert_eq!(other.names().await, ["public.Orders", "public.t"]);
    }
}

#[tokio::test]
async fn a_table_with_no_home_is_refused() {
    let lake = Lake::new();
    lake.run("CREATE SCHEMA s").await;
    for statement in [
        "CREATE TABLE t (x INT)",
        "CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS x",
        "CREATE OR REPLACE TABLE s.t AS VALUES (1)",
    ] {
        for remedy in ["LOCATION", "--warehouse", "CREATE TEMP TABLE"] {
            lake.fails(statement, remedy).await;
        }
    }
    lake.fails("SELECT 1 AS x INTO t", "only in memory").await;
}

#[tokio::test]
async fn schemas_are_folders() {
    for server in Server::and_disk() {
        let lake = Lake::new().on(server.as_ref()).await;
        let open = || lake.warehouse("$DIR", Options::new());
        open().fails("CREATE TABLE bronze.t (x INT)", "CREATE SCHEMA").await;
        open().run("CREATE SCHEMA bronze; CREATE TABLE t AS SELECT 1 AS x").await;
        open()
            .run("CREATE SCHEMA IF NOT EXISTS Bronze; CREATE TABLE bronze.t AS SELECT 2 AS x")
            .await;
        open().run("INSERT INTO BRONZE.T SELECT x + 2 FROM t").await;
        assert_eq!(open().run("SELECT * FROM datafusion.bronze.t").await, ["2", "3"]);
        assert_eq!(open().run("SELECT count(*) FROM lake_history('bronze.t')").await, ["2"]);
        assert_eq!(open().names().await, ["bronze.t", "public.t"]);
        lake.check_in_place("bronze/t").await;

        open().fails("CREATE SCHEMA bronze", "exists").await;
        open().fails("CREATE SCHEMA t", "the table t").await;
        open().fails("CREATE TABLE bronze (x INT)", "folder of a schema").await;
        open().fails("DROP SCHEMA bronze", "CASCADE").await;
        open().run("DROP SCHEMA bronze CASCADE").await;
        assert_eq!(open().names().await, ["public.t"]);
        open().run("CREATE SCHEMA bronze; UNDROP TABLE bronze.t").await;
        assert_eq!(open().run("SELECT * FROM bronze.t").await, ["2", "3"]);
    }
}

#[tokio::test]
async fn views_last_and_follow_their_tables() {
    for server in Server::and_disk() {
        let lake = Lake::new().on(server.as_ref()).await;
        let open = || lake.warehouse("$DIR", Options::new());
        let reader = open();
        open()
            .run(
                "CREATE TABLE t AS SELECT value AS id FROM range(3);
                 CREATE VIEW v (n) AS SELECT id FROM t WHERE id > 0 AND 'it''s' <> '';
                 CREATE VIEW total AS SELECT sum(n) FROM V",
            )
            .await;
        assert_eq!(reader.run("SELECT * FROM total").await, ["3"]);
        open().run("INSERT INTO t VALUES (10)").await;
        assert_eq!(reader.run("SELECT * FROM total").await, ["13"]);
        open().run("CREATE OR REPLACE VIEW v AS SELECT -id AS n FROM t").await;
        assert_eq!(reader.run("SELECT * FROM total").await, ["-13"]);
        assert_eq!(reader.run_plain("SELECT * FROM total").await.unwrap(), ["-13"]);
        assert_eq!(open().names().await, ["public.t", "public.total", "public.v"]);

        open().fails("CREATE VIEW v AS SELECT 1", "taken").await;
        open().fails("CREATE TABLE v (x INT)", "of the warehouse").await;
        open().fails("DROP TABLE v", "DROP VIEW").await;
        open().fails("CREATE OR REPLACE VIEW v AS SELECT 1 AS n FROM total", "itself").await;
        open().fails("CREATE VIEW w AS SELECT * FROM lake_vacuum('t')", "writes").await;
        open().run("DROP VIEW v").await;
        reader.fails("SELECT * FROM total", "cannot read the view total").await;
        assert_eq!(reader.names().await, ["public.t", "public.total"]);
    }
}

#[tokio::test]
async fn a_view_never_gives_its_names_to_other_columns_or_tables() {
    let lake = Lake::new();
    let own = lake.warehouse("$DIR", Options::new());
    own.run(
        "CREATE TABLE t AS SELECT 1 AS \"a (x)\", 2 AS b; CREATE VIEW v (p, q) AS SELECT * FROM t;
         CREATE VIEW w AS SELECT * FROM lake_scan('t'); ALTER TABLE t ADD COLUMN c INT",
    )
    .await;
    assert_eq!(own.run("SELECT * FROM v").await, ["1 2"]);
    own.run("ALTER TABLE t DROP COLUMN \"a (x)\"").await;
    own.fails("SELECT * FROM v", "column 1 of its query is no longer a").await;
    own.run("CREATE TEMP TABLE t AS SELECT 5 AS z").await;
    own.fails("SELECT * FROM w", "t is temporary").await;
}

#[tokio::test]
async fn a_view_keeps_the_zone_that_it_was_made_in() {
    let lake = Lake::new();
    let open = || lake.warehouse("$DIR", Options::new());
    open()
        .run(
            "SET TIME ZONE 'Asia/Tokyo'; CREATE VIEW v AS SELECT TIMESTAMPTZ '2025-01-31 12:00:00' AS a,
               to_timestamp('2025-01-31 12:00:00') AS b, current_time AS c",
        )
        .await;
    let query = "SELECT a, b, c = (now() AT TIME ZONE 'Asia/Tokyo')::TIME FROM v";
    assert_eq!(open().run(query).await, ["2025-01-31T03:00:00Z 2025-01-31T03:00:00Z true"]);
}

#[tokio::test]
async fn temporary_names_hide_the_warehouses_and_leave_nothing_in_it() {
    let lake = Lake::new();
    lake.warehouse("$DIR", Options::new()).run("CREATE TABLE t AS SELECT 1 AS x").await;
    let before = files_under(&lake.path(""));
    for options in [Options::new(), Options::new().with_read_only(true)] {
        let own = lake.warehouse("$DIR", options);
        own.run("CREATE TEMP TABLE t AS SELECT x + 1 AS x FROM t; INSERT INTO t VALUES (3)").await;
        own.run("CREATE TEMP VIEW v AS SELECT * FROM t; DELETE FROM t WHERE x = 2").await;
        assert_eq!(own.run("SELECT * FROM v").await, ["3"]);
        own.fails("CREATE VIEW kept AS SELECT * FROM t", "TEMP").await;
        own.fails("DROP TABLE v", "DROP VIEW").await;
        assert_eq!(own.run("DROP VIEW v; DROP TABLE t; SELECT * FROM t").await, ["1"]);
    }
    assert_eq!(files_under(&lake.path("")), before);
}

#[tokio::test]
async fn a_damaged_table_is_listed_and_can_be_dropped() {
    let lake = Lake::new();
    lake.write("t/_delta_log/00000000000000000000.json", "{");
    let own = lake.warehouse("$DIR", Options::new());
    assert_eq!(own.names().await, ["public.t"]);
    own.refuses("SELECT * FROM t", ErrorKind::Damaged, "").await;
    own.run("DROP TABLE t; UNDROP TABLE t; DROP TABLE t PURGE").await;
    assert_eq!(lake.path("").read_dir().unwrap().count(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn a_folder_that_cannot_be_read_does_not_hide_the_others() {
    let lake = Lake::new();
    let own = lake.warehouse("$DIR", Options::new());
    own.run("CREATE TABLE t (x INT)").await;
    // Unlike a lack of permission, a link to itself stops every user.
    lake.write("bad/file", "");
    std::os::unix::fs::symlink("_delta_log", lake.path("bad/_delta_log")).unwrap();
    assert_eq!(own.names().await, ["public.t"]);
    own.fails("SELECT * FROM bad", "_delta_log").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn folders_that_differ_only_in_case_are_two_tables() {
    let lake = Lake::new();
    lake.run("CREATE TABLE a LOCATION '$DIR/T' AS SELECT 1 AS x; CREATE TABLE b LOCATION '$DIR/t' AS SELECT 2 AS x").await;
    for (name, x) in [("T", "1"), ("t", "2")] {
        let own = lake.warehouse("$DIR", Options::new());
        assert_eq!(own.run(&format!(r#"SELECT * FROM "{name}""#)).await, [x]);
    }
}

#[tokio::test]
async fn a_common_table_expression_does_not_hide_the_table_that_is_changed() {
    let lake = Lake::new();
    let session = || lake.warehouse("$DIR", Options::new());
    session().run("CREATE TABLE t AS SELECT value AS id FROM range(4)").await;
    for change in [
        "DELETE FROM t WHERE id IN (SELECT id FROM t)",
        "UPDATE t SET id = 12 WHERE id - 1 IN (SELECT id FROM t)",
        "MERGE INTO t USING t s ON t.id = s.id + 2 WHEN MATCHED THEN UPDATE SET id = 13",
        "INSERT INTO t REPLACE WHERE id < 5 SELECT id + 3 FROM t",
    ] {
        assert_eq!(session().run(&format!("WITH t AS (SELECT 1 AS id) {change}")).await, ["1"]);
    }
    assert_eq!(session().run("SELECT id FROM t").await, ["12", "13", "4"]);
}
