//! Long logs and large commits.

use super::files::{add_absent, commit, commit_path, copies, duplicate, remove};
use super::{Found, Shape, Size};

pub(super) const CREATE: &str = "CREATE TABLE t (c0 BIGINT, c1 BIGINT) LOCATION '$DIR/t'";
pub(super) const FOUR_ROWS: &str =
    "COPY (SELECT value AS c0, 0 AS c1 FROM range(4)) TO '$DIR/t/four.parquet'";
const CHECKPOINT: &str = "SELECT * FROM lake_checkpoint('t')";

pub fn shapes(size: Size) -> Vec<Shape> {
    vec![
        no_checkpoint(size.of(20_000, 150)),
        retained(size.of(400_000, 1100)),
        one_commit(size.of(2_000_000, 3000)),
        tombstones(size.of(1_000_000, 3000)),
        overwrite(size.of(1_000_000, 3000)),
        merge(size.of(500_000, 200)),
    ]
}

fn live_files() -> Found {
    Found::Query("SELECT path FROM lake_files('t')".to_owned())
}

pub(super) fn rows_by_value() -> Found {
    Found::Query("SELECT c0, c1, count(*) FROM t GROUP BY c0, c1".to_owned())
}

fn no_checkpoint(commits: usize) -> Shape {
    Shape::new("Log: 20,000 commits and no checkpoint, queried and appended to")
        .given(CREATE)
        .given(FOUR_ROWS)
        .given_files(move |table| {
            let adds = copies(table, "four.parquet", 0..commits);
            adds.zip(1..).for_each(|(add, version)| commit(table, version, [add]));
        })
        .work("INSERT INTO t SELECT sum(c0), count(*) FROM t")
        .work(CHECKPOINT)
        .expect(
            rows_by_value(),
            format!("SELECT value, 0 AS c1, {commits} AS n FROM range(4) UNION ALL SELECT 6 * {commits}, 4 * {commits}, 1"),
        )
}

fn retained(commits: usize) -> Shape {
    Shape::new("Log: 400,000 commits behind a checkpoint, opened and appended to")
        .given(CREATE)
        .given_files(move |table| {
            commit(table, 1, [r#"{"commitInfo":{"timestamp":1}}"#.to_owned()]);
            duplicate(
                &commit_path(table, 1),
                (2..=commits).map(|version| commit_path(table, version)),
            );
        })
        .given(CHECKPOINT)
        .work("INSERT INTO t VALUES (1, 2)")
        .expect(Found::Table("t"), "SELECT 1, 2")
}

fn one_commit(files: usize) -> Shape {
    Shape::new("Log: one commit of 2 million actions, queried and checkpointed")
        .given(CREATE)
        .given_files(move |table| commit(table, 1, (0..files).map(|file| add_absent(file, 2))))
        .work("SELECT * FROM t WHERE c0 < 0")
        .work(CHECKPOINT)
        .expect(live_files(), format!("SELECT concat(value, '.parquet') FROM range({files})"))
}

fn tombstones(removed: usize) -> Shape {
    let files = removed + removed / 10;
    Shape::new("Log: a million tombstones, checkpointed")
        .given(CREATE)
        .given_files(move |table| commit(table, 1, (0..files).map(|file| add_absent(file, 2))))
        .given(CHECKPOINT)
        .given_files(move |table| commit(table, 2, (0..removed).map(remove)))
        .work(CHECKPOINT)
        .expect(Found::Printed, format!("SELECT 2, {files} + 2"))
        .expect(
            live_files(),
            format!("SELECT concat(value, '.parquet') FROM range({removed}, {files})"),
        )
}

fn overwrite(files: usize) -> Shape {
    Shape::new("Log: an overwrite that commits a million actions")
        .given(CREATE)
        .given_files(move |table| commit(table, 1, (0..files).map(|file| add_absent(file, 2))))
        .work("INSERT OVERWRITE t VALUES (1, 2)")
        .expect(Found::Table("t"), "SELECT 1, 2")
}

fn merge(files: usize) -> Shape {
    Shape::new("Log: a MERGE that commits a million actions")
        .given(CREATE)
        .given(FOUR_ROWS)
        .given_files(move |table| commit(table, 1, copies(table, "four.parquet", 0..files)))
        .work("MERGE INTO t USING (SELECT 3 AS c0, 1 AS c1) s ON t.c0 = s.c0 WHEN MATCHED THEN UPDATE SET *")
        .expect(rows_by_value(), format!("SELECT value, value / 3, {files} FROM range(4)"))
        .expect(
            Found::Query("SELECT count(*) FROM lake_files('t') WHERE deleted_rows = 1".to_owned()),
            format!("SELECT {files}"),
        )
}
