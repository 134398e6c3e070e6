//! The clients for S3, Azure and Google Cloud Storage, against servers on loopback.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::prelude::SessionContext;
use datafusion_weir::{ErrorKind, Table};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use serde_json::json;

use crate::support::proxy::{Proxy, Reply};
use crate::support::servers::Server;
use crate::support::{Lake, assert_error};

const CREATE: &str = "CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x";

/// A table on MinIO, behind a proxy.
async fn behind_proxy() -> Option<(Lake, Proxy)> {
    let mut server = Server::minio()?;
    let proxy = Proxy::start(Some(&server.endpoint));
    server.endpoint.clone_from(&proxy.endpoint);
    let lake = Lake::with_budget(64 << 20).on(Some(&server)).await;
    lake.run(CREATE).await;
    Some((lake, proxy))
}

fn s3_error(status: u16, code: &str) -> Reply {
    Reply::Answer(status, format!("<Error><Code>{code}</Code><Message>No.</Message></Error>"))
}

#[tokio::test]
async fn a_commit_appears_once_through_throttling_and_lost_replies() {
    let Some((lake, proxy)) = behind_proxy().await else { return };
    let answers: [fn() -> Reply; 4] = [
        || s3_error(503, "SlowDown"),
        || s3_error(409, "ConditionalRequestConflict"),
        || Reply::ForwardThen(500),
        || Reply::ForwardThen(409),
    ];
    for (answer, x) in answers.into_iter().zip(2..) {
        let mut answers = vec![answer(), answer()];
        proxy.set(move |head| match head.starts_with("PUT") && head.contains(".json") {
            true => answers.pop().unwrap_or(Reply::Forward),
            false => Reply::Forward,
        });
        lake.run(&format!("INSERT INTO t VALUES ({x})")).await;
        assert_eq!(proxy.count("PUT", "part-"), 1);
    }
    let mut requests = 0;
    proxy.set(move |_| {
        requests += 1;
        if requests % 5 == 0 { s3_error(429, "SlowDown") } else { Reply::Forward }
    });
    lake.run("DELETE FROM t WHERE x = 1").await;
    proxy.set(|_| Reply::Forward);
    assert_eq!(lake.rows().await, ["2", "3", "4", "5"]);
}

#[tokio::test]
async fn a_forbidden_commit_takes_its_files_back() {
    let Some((lake, proxy)) = behind_proxy().await else { return };
    let before = lake.files().await;
    proxy.set(|head| match head.starts_with("PUT") && head.contains(".json") {
        true => s3_error(403, "AccessDenied"),
        false => Reply::Forward,
    });
    let error = lake.batches("INSERT INTO t VALUES (2)").await.unwrap_err();
    assert_error(&error, ErrorKind::Storage, "AccessDenied: No.");
    assert_eq!(lake.files().await, before);
}

#[tokio::test]
async fn a_commit_that_is_forbidden_only_when_repeated_may_yet_land() {
    let Some((lake, proxy)) = behind_proxy().await else { return };
    let (before, mut first) = (lake.files().await, Some(s3_error(504, "Timeout")));
    proxy.set(move |head| match head.starts_with("PUT") && head.contains(".json") {
        true => first.take().unwrap_or(s3_error(403, "AccessDenied")),
        false => Reply::Forward,
    });
    let error = lake.batches("INSERT INTO t VALUES (2)").await.unwrap_err();
    assert!(datafusion_weir::Error::find(&error).unwrap().may_have_committed());
    assert_eq!(lake.files().await.len(), before.len() + 1);
}

#[tokio::test]
async fn a_checkpoint_whose_reply_is_lost_is_pointed_to() {
    let Some((lake, proxy)) = behind_proxy().await else { return };
    let mut first = Some(Reply::ForwardThen(500));
    proxy.set(move |head| {
        let is_checkpoint = head.starts_with("PUT") && head.contains(".checkpoint.parquet");
        first.take_if(|_| is_checkpoint).unwrap_or(Reply::Forward)
    });
    lake.run("SELECT * FROM lake_checkpoint('t')").await;
    assert_eq!(proxy.count("PUT", "_last_checkpoint"), 1);
}

#[tokio::test]
async fn a_clone_reads_another_container_once_a_table_there_is_attached() {
    let Some(server) = Server::all().into_iter().find(|server| server.bucket() == "az://weir")
    else {
        return;
    };
    let (lake, options) = (Lake::new(), server.options());
    let url = format!("abfss://weir@weir.dfs.core.windows.net/source{}", fastrand::u64(..));
    let source = format!("source LOCATION '{url}' OPTIONS ({options})");
    let writer = Lake::new();
    let file = format!(
        "CREATE TABLE {source} AS SELECT 7 AS x; SELECT path, size_bytes FROM lake_files('source')"
    );
    let file = writer.run(&file).await.remove(0);
    let (path, size) = file.split_once(' ').unwrap();
    lake.run("CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'").await;
    lake.commit(
        1,
        &[json!({"add": {"path": format!("{url}/{path}"), "size": size.parse::<u64>().unwrap()}})],
    );
    lake.refuses("SELECT x FROM t", ErrorKind::Unsupported, "first attach").await;
    assert_eq!(lake.run(&format!("CREATE TABLE {source}; SELECT x FROM t")).await, ["7"]);
}

#[tokio::test]
async fn secrets_are_not_in_other_statements_plans_or_errors() {
    let (lake, mock) = (Lake::new(), Proxy::start(None));
    mock.set(|_| Reply::Answer(403, String::new()));
    let reach = format!(
        "'aws.endpoint' '{}', 'aws.allow_http' 'true', 'aws.access_key_id' 'id', 'aws.secret_access_key' 'hunter2'",
        mock.endpoint
    );
    let copy = "EXPLAIN COPY (SELECT 1 AS x) TO";
    for statement in [
        format!("{copy} 's3://b/x.csv' OPTIONS ({reach}, 'aws.sesion_token' 'hunter2')"),
        format!("{copy} '$DIR/x.csv' OPTIONS ({reach})"),
        format!("{copy} 's3://a:hunter2@b/x.csv' OPTIONS ({reach})"),
        format!("{copy} 's3://b/x.csv?sig=hunter2' OPTIONS ({reach})"),
        "CREATE TEMPORARY TABLE t (x INT) OPTIONS (secret_access_key = 'hunter2')".to_owned(),
        "EXPLAIN FORMAT indent CREATE TABLE t (x INT) OPTIONS (token = 'hunter2')".to_owned(),
    ] {
        let shown = lake.batches(&statement).await.map(|plan| crate::support::cells(&plan));
        assert!(!format!("{shown:?}").contains("hunter2"), "{statement}: {shown:?}");
    }
    let bucket = ListingTableUrl::parse("s3://b/").unwrap();
    assert!(lake.context.runtime_env().object_store(bucket).is_err());
}

#[tokio::test]
async fn a_failed_upload_is_aborted() {
    let Some((lake, proxy)) = behind_proxy().await else { return };
    // So that the last row fails only after the others have been written.
    lake.run("SET datafusion.execution.target_partitions = 1").await;
    let create = |text| {
        format!(
        "CREATE TABLE big LOCATION '$DIR/big' TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')
         AS SELECT repeat(lpad({text}::STRING, 100), 30) AS text FROM range(12000)"
    )
    };
    for (text, failing) in
        [("value", "partNumber=2"), ("(value / (11999 - value) + value)", "nothing")]
    {
        proxy.set(
            move |head| if head.contains(failing) { s3_error(400, "Bad") } else { Reply::Forward },
        );
        lake.batches(&create(text)).await.unwrap_err();
        assert_eq!((proxy.count("POST", "?uploads"), proxy.count("DELETE", "uploadId")), (1, 1));
    }
}

#[tokio::test]
async fn a_commit_in_parts_follows_the_winner_of_its_race() {
    for server in Server::all() {
        let lake = Lake::new().on(Some(&server)).await;
        lake.run(CREATE).await;
        let (other, message) = (lake.reopened().await, "m".repeat(9 << 20));
        lake.context
            .state_ref()
            .write()
            .config_mut()
            .options_mut()
            .set("lake.commit_message", &message)
            .unwrap();
        let large = lake.plan("INSERT INTO t VALUES (3)").await;
        other.run("INSERT INTO t VALUES (2)").await;
        lake.execute(&large).await.unwrap();
        assert_eq!(
            other.run("SELECT version, length(message) FROM lake_history('t')").await,
            ["0 NULL", "1 NULL", "2 9437184"]
        );
        assert_eq!((lake.rows().await.len(), lake.files().await.len()), (3, 9));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_of_more_than_one_page() {
    let Some((lake, proxy)) = behind_proxy().await else { return };
    let log = ListingTableUrl::parse(lake.expand("$DIR/t/_delta_log")).unwrap();
    let store = lake.context.runtime_env().object_store(&log).unwrap();
    let put = async |version: u64| {
        store
            .put(
                &log.prefix().clone().join(format!("{version:020}.json")),
                r#"{"commitInfo":{}}"#.into(),
            )
            .await
    };
    let stale = lake.plan("DELETE FROM t WHERE x = 1").await;
    futures::stream::iter(1..1050)
        .map(put)
        .buffer_unordered(16)
        .try_collect::<Vec<_>>()
        .await
        .unwrap();
    assert_eq!(lake.execute(&stale).await.unwrap(), ["1"]);
    assert!(proxy.count("GET", "continuation-token") > 0);
    assert_eq!(lake.run("SELECT version FROM lake_history('t') LIMIT 1").await, ["1050"]);
}

/// The runtime has one thread, which `lake_scan` blocks while it opens its table.
#[tokio::test]
async fn plain_sql_takes_options_and_other_formats_do_in_weirs() {
    for server in Server::all() {
        let lake = Lake::new().on(Some(&server)).await;
        lake.run(CREATE).await;
        let (plain, options) = (Lake::over(SessionContext::new()), server.options());
        let attach = format!(
            "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/t' OPTIONS ({options})"
        );
        plain.run_plain(&lake.expand(&attach)).await.unwrap();
        assert_eq!(
            plain.run_plain("SELECT * FROM lake_scan('t', 'version=0')").await.unwrap(),
            ["1"]
        );

        let copy = format!(
            "COPY (SELECT 2 AS x) TO '$DIR/s.csv' OPTIONS ({options}, 'format.delimiter' '|')"
        );
        Lake::new().run(&lake.expand(&copy)).await;
        let load = format!(
            "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '$DIR/s.csv' OPTIONS ({options}); {attach};
             INSERT INTO t SELECT * FROM s"
        );
        Lake::new().run(&lake.expand(&load)).await;
        assert_eq!(lake.rows().await, ["1", "2"]);
    }
}

#[tokio::test]
async fn secrets_are_not_in_plans_the_history_or_the_table() {
    for server in Server::all() {
        let (lake, options) = (Lake::new().on(Some(&server)).await, server.options());
        let create =
            format!("CREATE TABLE t LOCATION '$DIR/t' OPTIONS ({options}) AS SELECT 1 AS x");
        let mut shown = lake.run(&format!("EXPLAIN VERBOSE {create}")).await;
        lake.run(&create).await;
        for statement in [
            &format!(
                "EXPLAIN VERBOSE CREATE EXTERNAL TABLE u STORED AS DELTA LOCATION '$DIR/t' OPTIONS ({options})"
            ),
            "EXPLAIN ANALYZE VERBOSE UPDATE t SET x = 2",
            "SELECT * FROM lake_history('t')",
        ] {
            shown.extend(lake.run(statement).await);
        }
        let table = Table::open(&lake.context, &lake.expand("$DIR/t")).await.unwrap();
        shown.push(format!("{table:?}"));
        lake.mirror().await;
        shown.push(std::fs::read_to_string(lake.commit_path(0)).unwrap());
        assert!(!shown.concat().contains(&server.key));
    }
}

/// `hunter2` is in every secret.
#[tokio::test]
async fn secrets_are_not_in_errors() {
    let (lake, echo) = (Lake::new(), Proxy::start(None));
    echo.set(|head| Reply::Answer(403, format!("Denied: hunter2secret {head}")));
    let at = format!("endpoint '{}', allow_http 'true'", echo.endpoint);
    let keys = "'aws.access_key_id' 'hunter2id', 'aws.secret_access_key' 'hunter2secret'";
    let google = json!({
        "private_key": "hunter2", "private_key_id": "", "client_email": "", "disable_oauth": true, "gcs_base_url": echo.endpoint
    });
    for (location, options, cause) in [
        ("s3://b/t", format!("{at}, {keys}, session_token 'hunter2token'"), "Denied"),
        ("az://b/t", format!("{at}, account_name 'a', sas_key 'sv=1&sig=hunter2secret'"), "Denied"),
        (
            "abfss://b@a.dfs.core.windows.net/t",
            format!("{at}, token 'hunter2secret'"),
            "'abfss://b@a.dfs.core.windows.net/t'",
        ),
        ("gs://b/t", format!("'gcp.service_account' '{google}'"), "make no client"),
        ("az://b/t", format!("{at}, account_name 'a', account_key 'hunter2!'"), "make no client"),
        ("s3://b/t", format!("{at}, {keys}, session_token 'hunter2\n'"), "line break"),
        ("s3://b/t", format!("{at}, {keys}, session_token 'hunter2…'"), "not ASCII"),
        ("s3://b`/t", format!("{at}, {keys}"), "a bucket's name"),
        (
            "s3://b/t",
            format!("{keys}, endpoint '{}', allow_http 'false'", echo.endpoint),
            "allow_http",
        ),
        ("s3://b/t", format!("{at}, {keys}, region 'hunter2 /'"), "aws_region"),
        ("s3://b/t", format!("{at}, {keys}, 'aws.secret' 'hunter2'"), "no option 'aws.secret'"),
        ("s3://b/t", format!("{at}, {keys}, max_retries 'hunter2'"), "must be a number"),
        ("s3://b/t", format!("{at}, {keys}, token 'x' 'hunter2'"), "Expected"),
        ("s3://b/t", format!("{keys}, endpoint '{}'", echo.endpoint), "allow_http"),
        ("s3://b/t", format!("{keys}, endpoint '127.0.0.1:1'"), "must be a URL"),
        ("s3://b/t", format!("{keys}, endpoint 'https://a:hunter2@127.0.0.1:1'"), "must be a URL"),
        ("s3://a:hunter2@b/t", format!("{at}, {keys}"), "not the URL"),
        ("s3://a:hunter2/x@b/t", format!("{at}, {keys}"), "not a table's path or URL"),
        ("$DIR/t", keys.to_owned(), "takes no options"),
    ] {
        for create in ["CREATE EXTERNAL TABLE t STORED AS DELTA", "CREATE TABLE t (x INT)"] {
            let statement = format!("{create} LOCATION '{location}' OPTIONS ({options})");
            let error = lake.batches(&statement).await.expect_err(&statement);
            assert!(error.to_string().contains(cause), "{statement}: {error}");
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{statement}: {error}");
        }
    }
}

/// There is no server to test against, so this shows only that the right request is made.
#[tokio::test]
async fn google_is_asked_to_create_only_if_absent() {
    let (lake, google) = (Lake::new(), Proxy::start(None));
    google.set(|head| match head.contains("prefix=") {
        true => Reply::Answer(200, "<ListBucketResult></ListBucketResult>".to_owned()),
        false => Reply::Answer(if head.starts_with("GET") { 404 } else { 403 }, String::new()),
    });
    let key = json!({
        "private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true, "gcs_base_url": google.endpoint
    });
    let create = format!(
        "CREATE TABLE t (x INT) LOCATION 'gs://b/t' OPTIONS ('gcp.service_account_key' '{key}')"
    );
    assert_error(&lake.batches(&create).await.unwrap_err(), ErrorKind::Storage, "403");
    assert_eq!(google.count("PUT /b/t", "x-goog-if-generation-match: 0"), 1);
}

#[tokio::test]
async fn tables_at_one_url_on_two_servers_are_two_tables() {
    let Some(server) = Server::minio() else { return };
    let lake = Lake::new();
    let other_server = std::sync::Arc::new(object_store::memory::InMemory::new());
    lake.context.register_object_store(&server.bucket().parse().unwrap(), other_server);
    let (url, options) =
        (format!("{}/twin{}", server.bucket(), fastrand::u64(..)), server.options());
    lake.run(&format!(
        "CREATE TABLE a LOCATION '{url}' AS SELECT 1 AS x;
         CREATE TABLE b LOCATION '{url}' OPTIONS ({options}) AS SELECT 2 AS x;
         INSERT INTO b SELECT * FROM a"
    ))
    .await;
    assert_eq!(lake.run("SELECT * FROM a UNION ALL SELECT * FROM b").await, ["1", "1", "2"]);
}
