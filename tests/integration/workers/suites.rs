//! The SQL files and the model test, through three workers, on disk and on MinIO.

use tokio::runtime::Runtime;

use crate::model::run_cases;
use crate::slt::run_files;
use crate::support::servers::Server;
use crate::support::workers::Pool;
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY};

/// Tasks keep their usual size, since the files count the files that statements write.
async fn sql_files(server: Option<&Server>) {
    let pool = Pool::of(3, AMPLE_MEMORY, server).await;
    run_files(server, &[AMPLE_MEMORY], |lake| lake.using(pool.workers())).await;
    assert!(pool.steps() > 400, "{}", pool.steps());
}

fn model(server: Option<&Server>, budget: usize, seed: u8) {
    let runtime = Runtime::new().unwrap();
    let pool = runtime.block_on(Pool::of(3, budget, server));
    run_cases(&runtime, seed, async || {
        Lake::with_budget(budget).on(server).await.using(pool.workers()).in_small_tasks()
    });
    assert!(pool.steps() > 200, "{}", pool.steps());
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_files_on_disk() {
    sql_files(None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_files_on_minio() {
    let Some(server) = Server::minio() else { return };
    sql_files(Some(&server)).await;
}

#[test]
fn the_model_on_disk_with_every_operator_spilling() {
    model(None, NO_MEMORY, 3);
}

#[test]
fn the_model_on_minio() {
    let Some(server) = Server::minio() else { return };
    model(Some(&server), AMPLE_MEMORY, 4);
}
