//! Workers that are killed, stopped or cut off, lists of files that fail, and coordinators that die.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::{Duration, Instant};

use datafusion::arrow::array::Int64Array;
use datafusion_weir::{ErrorKind, Workers};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use object_store::local::LocalFileSystem;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use serde_json::json;

use super::{STATEMENTS, fill, outcome, outcome_alone};
use crate::support::program::command;
use crate::support::workers::{Pool, TOKEN};
use crate::support::{AMPLE_MEMORY, Lake, files_under};

/// A `weir worker`.
struct Process {
    child: Child,
    address: String,
}

impl Process {
    fn start(folder: &Path) -> Self {
        let mut worker =
            command(folder, &["worker", "--listen", "127.0.0.1:0", "--log", "worker.log"]);
        let (mut child, mut line) =
            (worker.env("WEIR_WORKER_TOKEN", TOKEN).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { child, address: line.trim().strip_prefix("Listening on ").unwrap().to_owned() }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Stop,
    /// The network drops all packets, and closes nothing.
    CutOff,
}

/// Relays connections to a worker, and brings a fault on it after so many bytes, in both directions.
/// Returns the relay's address, and how many of those bytes are left.
fn relay(worker: &Process, fault: Fault, bytes: isize) -> (String, Arc<AtomicIsize>) {
    let (listener, left) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicIsize::new(bytes)));
    let result = (listener.local_addr().unwrap().to_string(), Arc::clone(&left));
    let (address, pid) = (worker.address.clone(), worker.pid());
    let copy = move |mut from: TcpStream, mut to: TcpStream| {
        let mut buffer = [0; 256];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let before = left.fetch_sub(count as isize, Ordering::Relaxed);
            match fault {
                Fault::CutOff if before < count as isize => continue,
                _ if !(0..count as isize).contains(&before) => {}
                Fault::Kill => kill(pid, Signal::SIGKILL).unwrap(),
                Fault::Stop | Fault::CutOff => kill(pid, Signal::SIGSTOP).unwrap(),
            }
            _ = to.write_all(&buffer[..count]);
        }
        if fault != Fault::CutOff || left.load(Ordering::Relaxed) >= 0 {
            _ = to.shutdown(Shutdown::Both);
        }
    };
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&address) else { continue };
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (copy, from, to) =
                    (copy.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                std::thread::spawn(move || copy(from, to));
            }
        }
    });
    result
}

/// Runs a statement with one worker that suffers a fault, and another that takes over. Returns
/// whether the fault came before the statement had ended.
async fn survives(statement: &str, fault: Fault, bytes: isize, expected: &[Vec<String>]) -> bool {
    let lake = Lake::new();
    fill(&lake).await;
    let victim = Process::start(&lake.path(""));
    let ((address, left), mut pool) =
        (relay(&victim, fault, bytes), Pool::of(1, AMPLE_MEMORY, None).await);
    pool.addresses.insert(0, address);
    let lake = lake
        .using(pool.workers())
        .in_small_tasks()
        .with_setting("lake.worker_timeout_seconds", "4");
    let case = format!("{statement}, with {fault:?} after {bytes} bytes");
    assert_eq!(outcome(&lake, statement).await, expected, "{case}");

    // A worker that comes back late changes nothing, and vacuum takes whatever it has left.
    _ = kill(victim.pid(), Signal::SIGCONT);
    tokio::time::sleep(Duration::from_millis(200)).await;
    drop(victim);
    lake.run("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)").await;
    let is_data = |path: &std::path::PathBuf| {
        let path = path.to_string_lossy();
        path.ends_with(".parquet") && !path.contains("/_")
    };
    let stored = lake.files().await.into_iter().filter(is_data).count() as u64;
    assert_eq!(stored, lake.number("SELECT count(*) FROM lake_files('t')").await, "{case}");
    assert_eq!(lake.rows().await, expected[2], "{case}");
    left.load(Ordering::Relaxed) < 0
}

/// `WEIR_SEED` chooses other moments.
#[tokio::test(flavor = "multi_thread")]
async fn a_lost_worker_leaves_the_table_as_one_process_would() {
    let seed = std::env::var("WEIR_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut faults) = (fastrand::Rng::with_seed(seed), 0);
    for statement in STATEMENTS {
        let expected = outcome_alone(statement).await;
        let cases = [Fault::Kill, Fault::Stop, Fault::CutOff]
            .map(|fault| survives(statement, fault, random.isize(500..25_000), &expected));
        faults += futures::future::join_all(cases).await.into_iter().filter(|&came| came).count();
    }
    assert!(faults >= STATEMENTS.len(), "only {faults} faults came in time");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_task_of_a_worker_whose_disk_hangs_goes_to_another() {
    let (stuck, mut pool) = (Lake::new(), Pool::default());
    let delays =
        ThrottleConfig { wait_get_per_call: Duration::from_secs(3600), ..Default::default() };
    let disk = Arc::new(ThrottledStore::new(LocalFileSystem::new(), delays));
    stuck.context.register_object_store(&"file://".parse().unwrap(), disk);
    pool.add(&stuck, |worker| worker);
    pool.add(&Lake::new(), |worker| worker);
    let (lake, merge) = (Lake::new(), STATEMENTS[6]);
    fill(&lake).await;
    let lake = lake
        .using(pool.workers())
        .in_small_tasks()
        .with_setting("lake.worker_timeout_seconds", "4");
    let (result, metrics) = lake.measure(merge).await;
    assert!(metrics.of("WeirDistributedExec", "tasks_retried") > 0);
    let expected = outcome_alone(merge).await;
    assert_eq!([&result, &lake.rows().await], [&expected[0], &expected[2]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_of_files_that_fails_part_way_commits_nothing() {
    let (lake, pool) = (Lake::with_budget(16 << 20), Pool::of(2, AMPLE_MEMORY, None).await);
    lake.run("CREATE TABLE t (k BIGINT) LOCATION '$DIR/t'").await;
    for version in 1..=24 {
        let keys = Arc::new(Int64Array::from(vec![1, 2]));
        let mut add =
            lake.foreign_file(&format!("{version}.parquet"), vec![("k", keys)], Default::default());
        // Few such files are read ahead of the tasks.
        add["add"]["tags"] = json!({"note": "x".repeat(200_000)});
        lake.commit(version, &[add]);
    }
    let lake = lake.using(pool.workers()).in_small_tasks();
    let (plan, commit) = (lake.plan("DELETE FROM t WHERE k = 1").await, lake.commit_path(1));
    let (files, text) = (lake.files().await, std::fs::read(&commit).unwrap());
    std::fs::write(&commit, &text[..text.len() / 2]).unwrap();

    let error = lake.execute(&plan).await.unwrap_err();
    assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Damaged), "{error}");
    assert!(pool.steps() > 0);
    std::fs::write(&commit, text).unwrap();
    assert_eq!((lake.version().await, lake.rows().await.len()), (24, 48));
    // A task that was done but unheard of leaves its file for vacuum.
    lake.run("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)").await;
    assert_eq!(lake.files().await, files);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_stops_and_deletes_its_files_when_its_coordinator_dies() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS k FROM range(3000)").await;
    let worker = Process::start(&lake.path(""));
    // It would write 27 billion rows.
    let script = "SET lake.min_distributed_bytes = 0; SET lake.target_file_size = 100000;
        CREATE TABLE u LOCATION 'u' AS SELECT a.k * b.k + c.k AS k FROM 't' a, 't' b, 't' c";
    let mut shell = command(&lake.path(""), &["--workers", &worker.address, "-c", script]);
    let mut shell = shell.env("WEIR_WORKER_TOKEN", TOKEN).spawn().unwrap();
    let has_files = async |wanted: bool| {
        let start = Instant::now();
        while files_under(&lake.path("u")).is_empty() == wanted {
            assert!(start.elapsed() < Duration::from_secs(60), "{wanted}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    has_files(true).await;
    shell.kill().unwrap();
    shell.wait().unwrap();
    has_files(false).await;

    // It has one task at a time, so the first must have ended.
    let lake = lake.using(Workers::new([&worker.address], TOKEN).unwrap());
    assert_eq!(lake.run("SELECT sum(k) FROM t WHERE k < 4").await, ["6"]);
    let log = std::fs::read_to_string(lake.path("worker.log")).unwrap();
    assert!(log.contains("step=\"write\"") && !log.contains(TOKEN), "{log}");
}
