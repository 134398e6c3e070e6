//! Killing the shell, and what it has synced by the time that it reports success.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::servers::Server;
use crate::support::{Lake, skip};

/// How many kills must land while the statement is at work, and the most that are tried.
const KILLS: u32 = 6;
const MAX_TRIES: u32 = 60;
const ATTACH: &str = "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/t'";

fn shell(lake: &Lake, server: Option<&Server>, statements: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.env_clear().envs(server.iter().flat_map(|server| server.variables()));
    command.arg("--spill-dir").arg(lake.path("spill")).arg("-c").arg(lake.expand(statements));
    command.stdout(Stdio::null());
    command
}

/// Kills a statement at random moments, each time after a change that gives it work to do. The
/// statement adds `step` to the `v` of each of the first 2,000 rows, whole or not at all.
async fn kill_at_random(statement: &str, step: u64) {
    for server in [None].into_iter().chain(Server::minio().map(Some)) {
        let (lake, mut random) =
            (Lake::new().on(server.as_ref()).await, fastrand::Rng::with_seed(step));
        lake.run(
            "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' TBLPROPERTIES ('delta.checkpointInterval' = '3')
             AS SELECT value AS k, 0 AS v, value % 8 AS p FROM range(4000); SET lake.auto_checkpoint = false",
        )
        .await;
        let (mut v, mut work_time, mut landed) = (0, None, 0);
        for round in 0.. {
            assert!(round <= MAX_TRIES, "only {landed} kills came while {statement} was at work");
            lake.run("UPDATE t SET v = 0 WHERE k >= 3000").await;
            let mut shell = shell(&lake, server.as_ref(), &format!("{ATTACH}; {statement}"));
            let shell = shell.arg("--verbose").stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = shell.spawn().unwrap();
            let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
            assert!(log.any(|line| line.unwrap().contains("started")));
            let started = Instant::now();
            // The first round measures the work, and the last shows that it can still be done.
            let time_to_kill = work_time.filter(|_| landed < KILLS);
            if let Some(time) = time_to_kill {
                tokio::time::sleep(Duration::mul_f64(time, random.f64())).await;
                child.kill().unwrap();
            }
            let has_result = child.stdout.as_mut().unwrap().read(&mut [0]).unwrap() > 0;
            work_time.get_or_insert(started.elapsed());
            let status = child.wait().unwrap();
            assert!(status.success() || status.code().is_none() && time_to_kill.is_some());
            landed += u32::from(!has_result);

            let found =
                lake.run("SELECT count(DISTINCT k), min(v), max(v) FROM t WHERE k < 2000").await;
            if has_result || found != [format!("2000 {v} {v}")] {
                v += step;
            }
            assert_eq!(found, [format!("2000 {v} {v}")]);
            if round > 0 && time_to_kill.is_none() {
                break;
            }
        }
        assert_eq!(lake.rows().await.len(), 4000);
    }
}

#[tokio::test]
async fn killed_in_a_merge() {
    kill_at_random(
        "MERGE INTO t USING range(2000) s ON t.k = s.value WHEN MATCHED THEN UPDATE SET v = v + 1",
        1,
    )
    .await;
}

#[tokio::test]
async fn killed_in_a_compaction() {
    kill_at_random("SELECT * FROM lake_compact('t')", 0).await;
}

#[tokio::test]
async fn killed_in_a_checkpoint() {
    kill_at_random("SELECT * FROM lake_checkpoint('t')", 0).await;
}

/// Runs statements under strace, and returns what it saw and what the shell said went wrong.
fn trace(lake: &Lake, options: &[&str], statements: &str) -> Option<(String, String)> {
    if !Command::new("strace").args(["-o", "/dev/null", "true"]).status().is_ok_and(|s| s.success())
    {
        skip("what needs strace");
        return None;
    }
    let (shell, mut strace) = (shell(lake, None, statements), Command::new("strace"));
    strace.args(["-f", "-y", "-o"]).arg(lake.path("trace")).args(options);
    let output = strace.arg(shell.get_program()).args(shell.get_args()).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.success(), errors.is_empty(), "{errors}");
    Some((std::fs::read_to_string(lake.path("trace")).unwrap(), errors))
}

#[tokio::test]
async fn files_and_folders_are_synced_before_the_commit_and_the_commit_before_success() {
    let lake = Lake::new();
    for statements in [
        "CREATE TABLE t PARTITIONED BY (a, b) LOCATION '$DIR/t' AS SELECT 1 AS a, 1 AS b, value AS x FROM range(3); SELECT 1",
        &format!("{ATTACH}; UPDATE t SET a = 2 WHERE x = 0"),
    ] {
        let before = lake.files().await;
        let Some((calls, _)) = trace(&lake, &["-e", "trace=fsync,link,linkat,write"], statements)
        else {
            return;
        };
        let (early, late) = calls.split_once(" link").unwrap();
        let late = late.split_once("write(1<").unwrap().0;
        let is_synced = |calls: &str, name: &str| {
            calls.lines().any(|call| call.contains("fsync(") && call.contains(name))
        };
        let table = lake.path("t").canonicalize().unwrap();
        let mut new = lake.files().await;
        new.retain(|file| {
            !before.contains(file) && !file.parent().unwrap().ends_with("_delta_log")
        });
        for file in new.iter().map(|file| file.canonicalize().unwrap()) {
            for path in file.ancestors().take_while(|path| path.starts_with(&table)) {
                assert!(is_synced(early, &format!("<{}>", path.display())), "{path:?} in {calls}");
            }
        }
        let parent = table.parent().unwrap();
        assert!(!before.is_empty() || is_synced(early, &format!("<{}>", parent.display())));
        assert!(is_synced(early, ".tmp>") && is_synced(late, "_delta_log>"), "{calls}");
    }
}

#[tokio::test]
async fn a_failed_sync_or_link_is_never_success() {
    for (path, call, error, cause, rows) in [
        ("t", "fsync", "EIO", "cannot write", 1),
        ("t/_delta_log", "fsync", "EIO", "may or may not be version 1", 2),
        ("t/_delta_log/00000000000000000001.json", "linkat", "ENOSPC", "cannot write", 1),
        ("t/_delta_log/00000000000000000001.json", "linkat", "EPERM", "hard link", 1),
    ] {
        let lake = Lake::new();
        lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x").await;
        let (path, fault) = (lake.path(path), format!("inject={call}:error={error}"));
        let options = ["-P", path.to_str().unwrap(), "-e", &fault];
        let Some((_, errors)) =
            trace(&lake, &options, &format!("{ATTACH}; INSERT INTO t VALUES (2)"))
        else {
            return;
        };
        assert!(errors.contains(cause), "{errors}");
        let mut files = lake.files().await;
        files.retain(|file| file.extension().unwrap() != "crc");
        assert_eq!((lake.rows().await.len(), files.len()), (rows, 2 * rows));
    }
}
