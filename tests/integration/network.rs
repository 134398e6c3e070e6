//! Slow links, stores that lack a request, and AWS's profiles and regions. All are on loopback.

use std::time::Duration;

use datafusion_weir::ErrorKind;

use crate::support::faults::{Fault, FaultyStore};
use crate::support::proxy::{Proxy, Reply};
use crate::support::servers::Server;
use crate::support::{Lake, assert_error};

fn in_front_of(server: &mut Server) -> Proxy {
    let proxy = Proxy::start(Some(&server.endpoint));
    server.endpoint.clone_from(&proxy.endpoint);
    proxy
}

/// A statement that attaches a table on a mock of S3.
fn attach(mock: &Proxy, options: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 's3://b/t' OPTIONS (endpoint '{}',
         allow_http 'true', access_key_id 'id', secret_access_key 'key', max_retries '0', {options})",
        mock.endpoint
    )
}

#[tokio::test]
async fn an_upload_may_take_longer_than_the_timeout() {
    let Some(mut server) = Server::minio() else { return };
    let proxy = in_front_of(&mut server);
    let lake = Lake::new().on(Some(&server)).await;
    proxy.set(|head| match head.starts_with("PUT") && head.contains("part-") {
        true => Reply::Trickle(Duration::from_secs(4)),
        false => Reply::Forward,
    });
    lake.run(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' OPTIONS ({}, timeout '3s') TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')
         AS SELECT repeat(lpad(value::STRING, 100), 30) AS text FROM range(2000)",
        server.options()
    ))
    .await;
    assert_eq!((proxy.count("PUT", "part-"), lake.rows().await.len()), (1, 2000));
}

#[tokio::test]
async fn a_stall_times_out() {
    let mock = Proxy::start(None);
    mock.set(|_| Reply::Stall);
    let error = Lake::new().batches(&attach(&mock, "timeout '1s'")).await.unwrap_err();
    assert_error(&error, ErrorKind::Storage, "silent");
}

#[tokio::test]
async fn a_store_that_takes_no_batches_has_its_objects_deleted_one_by_one() {
    for mut server in Server::all() {
        let proxy = in_front_of(&mut server);
        let lake = Lake::new().on(Some(&server)).await;
        proxy.set(|head| match head.contains("?delete") || head.contains("comp=batch") {
            true => Reply::Answer(400, String::new()),
            false => Reply::Forward,
        });
        lake.run(
            "CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x; INSERT OVERWRITE t VALUES (2);
             RESTORE t TO VERSION AS OF 0",
        )
        .await;
        // A store's clock counts whole seconds, and may be ahead of this one.
        tokio::time::sleep(Duration::from_secs(2)).await;
        lake.run("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)").await;
        let mut files = lake.files().await;
        files.retain(|file| file.extension().is_some_and(|own| own == "parquet" || own == "tmp"));
        assert_eq!((files.len(), proxy.count("DELETE", "part-")), (1, 1), "{files:?}");
        assert_eq!(lake.rows().await, ["1"]);
    }
}

#[tokio::test]
async fn a_store_that_deletes_nothing_holds_no_statement_up() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    store.set(Some(Fault::NoDeletes));
    lake.run("CREATE TABLE t LOCATION 'memory://bucket/t' AS SELECT 1 AS x; INSERT OVERWRITE t VALUES (2)").await;
    for (version, x) in [(1, "2"), (0, "1")] {
        lake.fails("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)", "injected")
            .await;
        let restore = format!("RESTORE t TO VERSION AS OF {version}; SELECT * FROM t");
        assert_eq!(lake.run(&restore).await, [x]);
    }
}

#[tokio::test]
async fn a_bucket_is_followed_to_its_region() {
    let mock = Proxy::start(None);
    mock.set(|head| match head.contains("/eu-north-1/s3/") {
        true => Reply::Answer(403, "arrived".to_owned()),
        false => Reply::Moved("eu-north-1"),
    });
    Lake::new().fails(&attach(&mock, "region 'us-west-2'"), "arrived").await;
    assert_eq!(mock.count("", "/us-west-2/s3/"), 1);
}

#[cfg(feature = "cli")]
#[test]
fn a_profile_gives_the_keys_and_region_that_the_environment_does_not() {
    let (lake, mock) = (Lake::new(), Proxy::start(None));
    lake.write(
        ".aws/config",
        "[default]\nregion = eu-west-1\n[profile work]\nregion = eu-north-1\n",
    );
    lake.write(
        ".aws/credentials",
        "[default]\naws_access_key_id = home\naws_secret_access_key = a\n\
         [work]\naws_access_key_id = office\naws_secret_access_key = b\n",
    );
    let errors = |variables: &[(&str, &str)]| {
        mock.set(|_| Reply::Answer(403, String::new()));
        let mut shell =
            crate::support::program::command(&lake.path(""), &["-c", "SELECT * FROM 's3://b/t'"]);
        shell.env_clear().env("HOME", lake.path("")).env("AWS_ALLOW_HTTP", "true");
        // Even a search for the machine's own credentials would reach only the mock.
        shell
            .envs(["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"].map(|name| (name, &mock.endpoint)));
        String::from_utf8(shell.envs(variables.iter().copied()).output().unwrap().stderr).unwrap()
    };
    let work = ("AWS_PROFILE", "work");
    for (variables, id, region) in [
        (&[][..], "home", "eu-west-1"),
        (&[work], "office", "eu-north-1"),
        (&[work, ("AWS_REGION", "us-west-2")], "office", "us-west-2"),
        (&[("AWS_ACCESS_KEY_ID", "own"), ("AWS_SECRET_ACCESS_KEY", "c")], "own", "eu-west-1"),
    ] {
        let (errors, request) = (errors(variables), mock.requests.lock().concat());
        let is_signed_so =
            request.contains(&format!("Credential={id}/")) && request.contains(region);
        assert!(is_signed_so, "{variables:?}: {errors} {request}");
    }
    assert!(errors(&[("AWS_PROFILE", "absent")]).contains("no AWS profile 'absent'"));
}
