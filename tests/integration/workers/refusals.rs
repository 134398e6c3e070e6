//! Tokens, TLS, allowed locations, and workers that cannot do what they are asked.

use std::sync::Arc;

use datafusion_weir::datafusion_distributed::{self, WorkerQueryContext};
use datafusion_weir::{ErrorKind, Options, Worker, Workers};
use object_store::memory::InMemory;
use serde_json::json;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

use super::fill;
use crate::support::workers::{Pool, TOKEN};
use crate::support::{AMPLE_MEMORY, Lake};

const QUERY: &str = "SELECT sum(v) FROM t WHERE k < 4";
const DELETE: &str = "DELETE FROM t WHERE k < 4";

async fn filled(workers: Workers) -> Lake {
    let lake = Lake::new();
    fill(&lake).await;
    lake.using(workers)
}

/// A host's own worker, to which Weir is added after `meddle` has seen each query.
fn host_worker(meddle: fn(&mut WorkerQueryContext)) -> String {
    let weir = Worker::new(&Lake::new().context, TOKEN).unwrap();
    let host = datafusion_distributed::Worker::from_session_builder(move |mut query| {
        meddle(&mut query);
        std::future::ready(weir.add_to(query).map(|builder| builder.build()))
    });
    let connections = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = connections.local_addr().unwrap().to_string();
    tokio::spawn(
        Server::builder().add_service(host.into_worker_server()).serve_with_incoming(connections),
    );
    address
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_token_is_refused_and_never_shown() {
    let pool = Pool::of(1, AMPLE_MEMORY, None).await;
    for address in [&pool.addresses[0], &host_worker(|_| {})] {
        let workers = Workers::new([address], "another-secret").unwrap();
        assert!(!format!("{:?}", Options::new().with_workers(workers.clone())).contains("secret"));
        let lake = filled(workers).await;
        let error = lake.batches(DELETE).await.unwrap_err().to_string();
        assert!(error.contains(address) && error.contains("token"), "{error}");
        assert!(!error.contains("secret") && !error.contains(TOKEN), "{error}");
        assert_eq!((lake.version().await, pool.steps()), (3, 0));
    }
    assert!(Worker::new(&Lake::new().context, "").is_err());
    assert!(Workers::new(&pool.addresses, "").is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_adds_weir_to_its_own_worker() {
    let lake = filled(Workers::new([host_worker(|_| {})], TOKEN).unwrap()).await;
    let (rows, metrics) = lake.measure(DELETE).await;
    assert_eq!((&*rows[0], metrics.of("WeirDistributedExec", "tasks")), ("3", 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_of_another_version_or_without_weir_is_named() {
    let other =
        host_worker(|query| _ = query.headers.insert("weir-version", "9.9.9".parse().unwrap()));
    let lake = filled(Workers::new([&other], TOKEN).unwrap()).await;
    lake.refuses(DELETE, ErrorKind::Unsupported, &format!("the worker {other} refused")).await;
    lake.fails(QUERY, "the coordinator 9.9.9; run the same version").await;

    let stock = host_worker(|query| _ = query.headers.remove("weir-version"));
    let lake = lake.using(Workers::new([&stock], TOKEN).unwrap());
    lake.fails(QUERY, &format!("{stock}: it ended a task with no result")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_worker_to_reach_a_statement_fails_and_with_one_it_does_not() {
    let lake = filled(Workers::new(["127.0.0.1:1"], TOKEN).unwrap()).await;
    lake.refuses(DELETE, ErrorKind::Storage, "no worker is left (127.0.0.1:1: ").await;
    let by_name =
        Pool::of(1, AMPLE_MEMORY, None).await.addresses[0].replace("127.0.0.1", "localhost");
    let lake = lake.using(Workers::new(["127.0.0.1:1", &by_name], TOKEN).unwrap());
    assert_eq!(lake.run(DELETE).await, ["3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_that_a_worker_does_not_share_is_neither_read_nor_written() {
    let (worker, mut pool) = (Lake::new(), Pool::default());
    pool.add(&worker, |worker| worker);
    let lake = filled(pool.workers()).await;
    // Each side has a bucket of its own under the same name.
    for side in [&lake, &worker] {
        side.context
            .register_object_store(&Url::parse("memory://b").unwrap(), Arc::new(InMemory::new()));
    }
    let cause = format!("the worker {} wrote its files to a", pool.addresses[0]);
    lake.fails("CREATE TABLE u LOCATION 'memory://b/u' AS SELECT * FROM t", &cause).await;
    lake.fails("SELECT * FROM lake_scan('memory://b/u')", "does not exist").await;

    lake.run("CREATE TABLE u LOCATION 'memory://b/u' AS SELECT * FROM changes").await;
    for statement in ["SELECT sum(v) FROM u", "DELETE FROM u WHERE k = 7"] {
        lake.fails(statement, "the worker does not see the coordinator's 'memory://b/u/").await;
        lake.fails(statement, &pool.addresses[0]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_keeps_to_its_locations_and_to_being_read_only() {
    let (lake, mut pool) = (Lake::new(), Pool::default());
    fill(&lake).await;
    let only = lake.expand("$DIR/t");
    pool.add(&Lake::new(), |worker| worker.with_locations([only]).unwrap());
    let lake = lake.using(pool.workers());
    let outside = "outside the locations that the worker may use";
    assert_eq!(lake.run(DELETE).await, ["3"]);
    lake.fails("CREATE TABLE t2 LOCATION '$DIR/t2' AS SELECT * FROM t", outside).await;
    lake.fails("INSERT INTO t SELECT * FROM '$DIR/files/*.csv'", outside).await;
    assert!(crate::support::files_under(&lake.path("t2")).is_empty());

    // The log of an allowed table leads to a file that is not.
    lake.run("CREATE TABLE t2 LOCATION '$DIR/t2' AS SELECT k, v, s FROM changes").await;
    let file = lake.run("SELECT path FROM lake_files('t2')").await.remove(0);
    let size = lake.path("t2").join(&file).metadata().unwrap().len();
    for (version, path) in
        [(5, format!("../t2/{file}")), (6, lake.expand(&format!("file://$DIR/t2/{file}")))]
    {
        let partition = json!({"p": version.to_string() + "0"});
        let add = json!({"path": path, "partitionValues": partition, "size": size, "modificationTime": 1, "dataChange": true});
        lake.commit(version, &[json!({"add": add})]);
        lake.fails(&format!("SELECT sum(v) FROM t WHERE p = {version}0"), outside).await;
    }

    let (reader, mut pool) = (Lake::new(), Pool::default());
    pool.add(&reader.with_setting("lake.read_only", "true"), |worker| worker);
    let lake = lake.using(pool.workers());
    assert_eq!(lake.run("SELECT sum(v) FROM t WHERE k = 5").await, ["5"]);
    lake.refuses("DELETE FROM t WHERE k = 5", ErrorKind::ReadOnly, &pool.addresses[0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_used_if_given_and_needed_off_loopback() {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let mut pool = Pool::default();
    pool.add(&Lake::new(), |worker| {
        worker.with_tls(own.cert.pem(), own.signing_key.serialize_pem())
    });
    let lake = filled(pool.workers().with_tls(own.cert.pem())).await;
    assert_eq!(lake.run(QUERY).await, ["5"]);
    lake.clone().using(pool.workers().with_tls(other.cert.pem())).fails(QUERY, "certificate").await;
    lake.clone().using(pool.workers()).fails(QUERY, "agree on TLS").await;

    // It is refused before anything is bound.
    let open = Worker::new(&lake.context, TOKEN).unwrap().serve(([0, 0, 0, 0], 0).into());
    assert!(open.err().unwrap().to_string().contains("needs TLS"));
}
