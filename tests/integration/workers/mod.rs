//! Statements on workers: the same rows as in one process, whatever becomes of the workers.

#[cfg(all(feature = "cli", unix))]
mod failures;
mod plans;
mod refusals;
mod suites;

use crate::support::Lake;

/// A statement of each kind that workers run, on the tables of [`fill`].
const STATEMENTS: [&str; 8] = [
    "SELECT p, count(*), sum(v), count(DISTINCT s) FROM t WHERE k % 3 > 0 GROUP BY p",
    "SELECT t.k, c.v FROM changes c LEFT JOIN t ON t.k = c.k AND t.v < 900",
    "INSERT INTO t SELECT k + 10000, p, v, upper(s) FROM t WHERE v % 2 = 0",
    "INSERT INTO t SELECT * FROM '$DIR/files/*.csv'",
    "DELETE FROM t WHERE k IN (SELECT k FROM changes)",
    "UPDATE t SET v = v + 1 WHERE k % 2 = 0",
    "MERGE INTO t USING changes c ON t.k = c.k WHEN MATCHED AND c.v % 2 = 0 THEN DELETE
     WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    "SELECT files_in FROM lake_compact('t')",
];

/// Makes `t`, of twelve files and some deleted rows, a view `changes`, and six CSV files.
async fn fill(lake: &Lake) {
    lake.run(
        "CREATE TABLE t (k BIGINT, p BIGINT, v BIGINT CHECK (v >= 0), s STRING) PARTITIONED BY (p)
         LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');
         CREATE VIEW changes AS SELECT value AS k, value % 6 AS p, value * 2 + value % 3 AS v, 'new' AS s
         FROM range(0, 1400, 7)",
    )
    .await;
    for first in [0, 600] {
        let rows = format!("range({first}, {first} + 600)");
        lake.run(&format!(
            "INSERT INTO t SELECT value, value % 6, value, 's' || (value % 9) FROM {rows}"
        ))
        .await;
    }
    lake.run("DELETE FROM t WHERE k % 50 = 1").await;
    for file in 0..6 {
        let rows =
            String::from_iter((0..20).map(|row| format!("{file}{row:04},{file},{row},loaded\n")));
        lake.write(&format!("files/{file}.csv"), format!("k,p,v,s\n{rows}"));
    }
}

/// What a statement gives, and what it leaves: the version, the rows and the latest changes of `t`.
async fn outcome(lake: &Lake, statement: &str) -> Vec<Vec<String>> {
    let result = lake.run(statement).await;
    lake.run("SET lake.use_workers = false").await;
    let changes =
        lake.run("SELECT k, v, s, _change_type FROM lake_changes('t', from_version => 3)").await;
    let left = vec![result, vec![lake.version().await.to_string()], lake.rows().await, changes];
    lake.run("SET lake.use_workers = true").await;
    left
}

/// The [`outcome`] of a statement in one process.
async fn outcome_alone(statement: &str) -> Vec<Vec<String>> {
    let lake = Lake::new();
    fill(&lake).await;
    outcome(&lake, statement).await
}
