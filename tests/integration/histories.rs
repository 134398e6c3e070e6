//! Random statements from several writers, interleaved by a seed, against a serial model.

use std::collections::HashSet;

use datafusion::error::Result;
use datafusion_weir::ConflictReason;
use fastrand::Rng;
use tokio::sync::mpsc;

use crate::support::faults::FaultyStore;
use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, cells, conflict_of, sorted_rows};

const WRITERS: usize = 3;
const STATEMENTS: usize = 4;
const KEYS: i64 = 16;

/// A `k` and a `v`. Its partition is `k / 8`.
type Row = (i64, i64);

/// The ranges are of `k`, and include their start but not their end.
#[derive(Debug, Clone, Copy)]
enum Statement {
    Append(Row),
    Overwrite(Row),
    Delete(i64, i64),
    DeletePartition(i64),
    /// Deletes the rows that have the largest `v` of the range.
    DeleteLargest(i64, i64),
    Update(i64, i64, i64),
    Upsert(Row),
    InsertAbsent(Row),
    /// Inserts a row whose `v` is the sum of the range's.
    InsertSum(i64, i64, i64),
    Maintain(&'static str),
}
use Statement::*;

impl Statement {
    fn random(random: &mut Rng) -> Self {
        let (k, v) = (random.i64(0..KEYS), random.i64(1..100));
        let end = k + random.i64(1..5);
        match random.u8(0..24) {
            0..5 => Append((k, v)),
            5..8 => Delete(k, end),
            8..11 => Update(k, end, v),
            11..14 => Upsert((k, v)),
            14 => InsertAbsent((k, v)),
            15..17 => InsertSum(k, end, v % KEYS),
            17 => DeleteLargest(k, end),
            18 if v % 2 == 0 => Overwrite((k, v)),
            18 => DeletePartition(k / 8),
            19..22 => Maintain("lake_compact"),
            22 => Maintain("lake_rewrite_deletes"),
            _ => Maintain("lake_checkpoint"),
        }
    }

    fn sql(self) -> String {
        let row = |(k, v): Row| format!("SELECT {k} AS k, {v} AS v, {k} / 8 AS p");
        let range = |start, end| format!("k >= {start} AND k < {end}");
        let merge = |source, clause| {
            format!(
                "MERGE INTO t USING ({}) s ON t.k = s.k {clause} WHEN NOT MATCHED THEN INSERT *",
                row(source)
            )
        };
        match self {
            Append(new) => format!("INSERT INTO t {}", row(new)),
            Overwrite(new) => format!("INSERT OVERWRITE t {}", row(new)),
            Delete(start, end) => format!("DELETE FROM t WHERE {}", range(start, end)),
            DeletePartition(p) => format!("DELETE FROM t WHERE p = {p}"),
            DeleteLargest(start, end) => format!(
                "DELETE FROM t WHERE v = (SELECT max(v) FROM t WHERE {})",
                range(start, end)
            ),
            Update(start, end, v) => {
                format!("UPDATE t SET v = 2 * v + {v} WHERE {}", range(start, end))
            }
            Upsert(new) => merge(new, "WHEN MATCHED THEN UPDATE SET v = 3 * t.v + s.v"),
            InsertAbsent(new) => merge(new, ""),
            InsertSum(start, end, k) => format!(
                "INSERT INTO t SELECT {k}, coalesce(sum(v), 0), {k} / 8 FROM t WHERE {}",
                range(start, end)
            ),
            Maintain(function) => format!("SELECT 0 FROM {function}('t')"),
        }
    }

    /// Runs it on the model, and returns its count.
    fn apply(self, rows: &mut Vec<Row>) -> usize {
        let values = |start, end| {
            rows.iter().filter(move |(k, _)| (start..end).contains(k)).map(|row| row.1)
        };
        let delete = |rows: &mut Vec<Row>, is_chosen: &dyn Fn(Row) -> bool| {
            rows.extract_if(.., |row| is_chosen(*row)).count()
        };
        let update = |rows: &mut Vec<Row>, start, end, change: &dyn Fn(i64) -> i64| {
            let chosen = rows.iter_mut().filter(|(k, _)| (start..end).contains(k));
            chosen.map(|(_, v)| *v = change(*v)).count()
        };
        let new = match self {
            Delete(start, end) => return delete(rows, &|(k, _)| (start..end).contains(&k)),
            DeletePartition(p) => return delete(rows, &|(k, _)| k / 8 == p),
            DeleteLargest(start, end) => {
                let largest = values(start, end).max();
                return delete(rows, &|(_, v)| Some(v) == largest);
            }
            Update(start, end, added) => return update(rows, start, end, &|v| 2 * v + added),
            Upsert((k, added)) if values(k, k + 1).count() > 0 => {
                return update(rows, k, k + 1, &|v| 3 * v + added);
            }
            InsertAbsent((k, _)) if values(k, k + 1).count() > 0 => return 0,
            Maintain(_) => return 0,
            InsertSum(start, end, k) => (k, values(start, end).sum()),
            Append(new) | Upsert(new) | InsertAbsent(new) => new,
            Overwrite(new) => {
                rows.clear();
                new
            }
        };
        rows.push(new);
        1
    }
}

/// Whether some order of the commits gives their counts, and ends in `end`. The order is that of
/// the log, but a blind append may be `put_off` for any time if the isolation level allows it.
fn is_serial(
    rows: &[Row],
    log: &[(Statement, usize)],
    put_off: &[Row],
    may_put_off: bool,
    end: &[Row],
) -> bool {
    let land = |at: usize| {
        let mut put_off = put_off.to_vec();
        is_serial(&[rows, &[put_off.remove(at)]].concat(), log, &put_off, may_put_off, end)
    };
    let mut next = rows.to_vec();
    match log {
        [] => {
            next.extend(put_off);
            next.sort();
            next == end
        }
        [(Append(new), 1), rest @ ..] if may_put_off => {
            is_serial(rows, rest, &[put_off, &[*new]].concat(), true, end)
        }
        [(statement, count), rest @ ..] => {
            statement.apply(&mut next) == *count
                && is_serial(&next, rest, put_off, may_put_off, end)
                || (0..put_off.len()).any(land)
        }
    }
}

async fn read(lake: &Lake, table: &str) -> Vec<Row> {
    let parse =
        |row: &String| row.split_once(' ').map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap()));
    let mut rows: Vec<_> =
        lake.run(&format!("SELECT k, v FROM {table}")).await.iter().filter_map(parse).collect();
    rows.sort();
    rows
}

/// Runs each writer's statements, one writer at a time. The seed picks who goes on whenever one is
/// about to list the log or commit. Each commit's message is its statement's place in the result.
async fn interleave(
    store: &FaultyStore,
    budget: usize,
    random: &mut Rng,
) -> Vec<(Statement, Result<Vec<String>>)> {
    let (turns, mut events) = mpsc::unbounded_channel();
    let (mut writers, mut waiting) = (vec![], vec![]);
    for writer in 0..WRITERS {
        let (lake, turns) = (Lake::with_budget(budget), turns.clone());
        store.share_with(&lake, turns.clone());
        let statements = [(); STATEMENTS].map(|()| Statement::random(random));
        writers.push(tokio::spawn(async move {
            lake.run("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 'memory://bucket/t'").await;
            let mut outcomes = vec![];
            for (statement, place) in statements.into_iter().zip(writer * STATEMENTS..) {
                lake.run(&format!("SET lake.commit_message = '{place}'")).await;
                let outcome = lake.batches(&statement.sql()).await;
                outcomes.push((statement, outcome.map(|rows| sorted_rows(&rows))));
            }
            turns.send(None).unwrap();
            outcomes
        }));
        waiting.extend(events.recv().await.unwrap());
    }
    while !waiting.is_empty() {
        waiting.swap_remove(random.usize(..waiting.len())).send(()).unwrap();
        waiting.extend(events.recv().await.unwrap());
    }
    futures::future::try_join_all(writers).await.unwrap().into_iter().flatten().collect()
}

/// Returns the reasons for which statements failed.
async fn check_history(seed: u64) -> Vec<ConflictReason> {
    let (mut random, lake) = (Rng::with_seed(seed), Lake::new());
    let store = FaultyStore::install(&lake);
    let (is_serializable, has_vectors) = (random.u8(..3) == 0, random.u8(..4) > 0);
    let isolation = if is_serializable { "Serializable" } else { "WriteSerializable" };
    let partitioning = if random.bool() { "PARTITIONED BY (p)" } else { "" };
    lake.run(&format!(
        "CREATE TABLE t (k BIGINT, v BIGINT, p BIGINT) {partitioning} LOCATION 'memory://bucket/t' TBLPROPERTIES (
         'delta.isolationLevel' = '{isolation}', 'delta.enableDeletionVectors' = '{has_vectors}', 'delta.checkpointInterval' = '5')"
    ))
    .await;
    for start in (0..KEYS).step_by(4) {
        lake.run(&format!(
            "INSERT INTO t SELECT value, value, value / 8 FROM range({start}, {start} + 3)"
        ))
        .await;
    }
    let start = read(&lake, "t").await;
    let budget = if random.u8(..4) == 0 { NO_MEMORY } else { AMPLE_MEMORY };
    let outcomes = interleave(&store, budget, &mut random).await;

    let history =
        lake.batches("SELECT message FROM lake_history('t') ORDER BY version").await.unwrap();
    let places: Vec<Option<usize>> =
        cells(&history).iter().map(|row| row[0].parse().ok()).collect();
    let case = format!("seed {seed}: {places:?} of {outcomes:#?}");
    let (mut log, mut reasons) = (vec![], vec![]);
    for &place in places.iter().flatten() {
        let (statement, count) = &outcomes[place];
        log.push((*statement, count.as_ref().expect(&case)[0].parse().unwrap()));
    }
    assert!(is_serial(&start, &log, &[], !is_serializable, &read(&lake, "t").await), "{case}");

    for (place, (statement, outcome)) in outcomes.iter().enumerate() {
        let commits = places.iter().filter(|found| **found == Some(place)).count();
        match (statement, outcome) {
            (Maintain(_), outcome) => assert!(outcome.is_ok(), "{case}"),
            (_, Err(error)) => {
                let (version, reason) = conflict_of(error);
                let winner = outcomes[places[version as usize].unwrap()].0;
                assert!(
                    !matches!(statement, Append(_)) && !matches!(winner, Maintain(_)),
                    "{case}"
                );
                assert!(is_serializable || !matches!(winner, Append(_)), "{case}");
                reasons.push(reason);
            }
            (_, Ok(count)) if commits == 0 => {
                let mut found_nothing = false;
                for version in KEYS as usize / 4..places.len() {
                    let table = format!("lake_scan('t', version => {version})");
                    found_nothing =
                        found_nothing || statement.apply(&mut read(&lake, &table).await) == 0;
                }
                assert!(found_nothing && *count == ["0"], "{case}");
            }
            _ => assert_eq!(commits, 1, "{case}"),
        }
    }

    store.copy_to(&lake.path("")).await;
    lake.rows().await;
    let adds = (0..places.len() as u64).flat_map(|version| lake.actions(version, "add"));
    let added: HashSet<_> =
        adds.map(|add| format!("t/{}", add["path"].as_str().unwrap())).collect();
    let stored = store.names().await.into_iter().filter(|name| name.contains("part-"));
    assert_eq!(stored.collect::<HashSet<_>>(), added, "{case}");
    reasons
}

#[tokio::test]
async fn every_history_is_a_serial_order() {
    let cases = std::env::var("PROPTEST_CASES").map_or(30, |cases| cases.parse().unwrap());
    let mut reasons = vec![];
    for seed in 0..cases {
        reasons.extend(check_history(seed).await);
    }
    assert!(
        reasons.contains(&ConflictReason::RowsAdded)
            && reasons.contains(&ConflictReason::RowsChanged)
    );
}
