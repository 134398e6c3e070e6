//! Statements that keep being sent back, and those that wait for them.

use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::sync::mpsc;

use crate::conflicts::{COMPACT, three_files};
use crate::support::faults::FaultyStore;
use crate::support::{Lake, Metrics};

const CREATE: &str = "CREATE TABLE t PARTITIONED BY (p) LOCATION 'memory://bucket/t' AS
    SELECT value AS k, 0 AS v, value / 20 AS p FROM range(40); INSERT INTO t VALUES (2, 0, 0)";
const APPEND: &str = "INSERT INTO t VALUES (1, 0, 0)";

/// Runs a statement in a session of its own, and `between` before each of its steps.
async fn in_steps(store: &FaultyStore, sql: &str, mut between: impl AsyncFnMut()) -> Metrics {
    let (lake, (turns, mut events)) = (Lake::new(), mpsc::unbounded_channel());
    store.share_with(&lake, turns.clone());
    let run = async {
        lake.run("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 'memory://bucket/t'").await;
        let (_, metrics) = lake.measure(sql).await;
        turns.send(None).unwrap();
        metrics
    };
    let grant = async {
        while let Some(turn) = events.recv().await.unwrap() {
            between().await;
            turn.send(()).unwrap();
        }
    };
    tokio::join!(run, grant).0
}

#[tokio::test]
async fn a_slow_statement_asks_those_that_overtake_it_to_wait() {
    for (job, audience, replans) in
        [(COMPACT, "maintenance-", 1), ("UPDATE t SET v = v + 1 WHERE p = 1", "writers-", 3)]
    {
        let lake = Lake::new();
        let store = FaultyStore::install(&lake);
        lake.run(CREATE).await;
        let overtake = async || {
            if !store.notices().await.iter().any(|notice| notice.starts_with(audience)) {
                lake.run(&format!("{APPEND}; {job}")).await;
            }
        };
        let metrics = in_steps(&store, "DELETE FROM t WHERE p = 0 AND k < 3", overtake).await;
        assert_eq!(metrics.of("WeirCommitExec", "replans"), replans);
        assert_eq!(lake.run("SELECT k FROM t WHERE k IN (0, 2, 3)").await, ["3"]);
        assert_eq!(store.notices().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_notice_holds_back_those_that_it_names() {
    let delete = "DELETE FROM t WHERE k = 5";
    for (audience, statement, waits) in [
        ("maintenance", COMPACT, true),
        ("maintenance", delete, false),
        ("writers", COMPACT, true),
        ("writers", delete, true),
        ("writers", APPEND, false),
    ] {
        let lake = Lake::new();
        let store = FaultyStore::install(&lake);
        lake.run(CREATE).await;
        let notice = Path::from(format!("t/_delta_log/.weir/{audience}-1.tmp"));
        store.put(&notice, "".into()).await.unwrap();
        let (mut steps, newest) = (0, "SELECT max(version) FROM lake_history('t')");
        let withdraw_in_the_end = async || {
            steps += 1;
            if steps == 12 {
                assert_eq!(lake.run(newest).await, ["1"]);
                store.delete(&notice).await.unwrap();
            }
        };
        in_steps(&store, statement, withdraw_in_the_end).await;
        assert_eq!(steps > 12, waits, "{statement}, with a notice to {audience}");
        assert_eq!(lake.run(newest).await, ["2"]);
    }
}

#[tokio::test]
async fn a_dead_process_holds_no_one_back_for_good() {
    let lake = three_files(Lake::new(), "").await;
    let notice = lake.path("t/_delta_log/.weir/writers-1.tmp");
    std::fs::create_dir(notice.parent().unwrap()).unwrap();
    std::fs::write(&notice, "").unwrap();
    assert_eq!(lake.rows().await.len(), 9);
    assert_eq!(lake.run(COMPACT).await, ["true"]);
    assert!(!notice.exists());
}
