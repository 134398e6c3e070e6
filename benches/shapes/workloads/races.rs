//! Large statements that lose a race to large commits.

use super::files::{add_absent, commit, copies};
use super::log::{CREATE, FOUR_ROWS, rows_by_value};
use super::{App, Found, Shape, Size, in_order, orders, shuffled};

pub fn shapes(size: Size) -> Vec<Shape> {
    let racing = App { plans_last_first: true, ..App::PLAIN };
    let shapes = [
        append(size.of(1_000_000, 3000)),
        deletes(size.of(500_000, 200)),
        compaction(size.of(200_000, 200)),
        merge(size.of(3_000_000, 5000)),
    ];
    shapes.into_iter().map(|shape| shape.hosted_by(racing)).collect()
}

fn append(files: usize) -> Shape {
    Shape::new("Race: an append follows an overwrite of a million files")
        .given(CREATE)
        .given_files(move |table| commit(table, 1, (0..files).map(|file| add_absent(file, 2))))
        .work("INSERT OVERWRITE t VALUES (1, 2)")
        .work("INSERT INTO t VALUES (3, 4)")
        .expect(Found::Table("t"), "VALUES (1, 2), (3, 4)")
}

fn small_files(name: &'static str, files: usize) -> Shape {
    Shape::new(name)
        .given(CREATE)
        .given(FOUR_ROWS)
        .given_files(move |table| commit(table, 1, copies(table, "four.parquet", 0..files)))
        .work("DELETE FROM t WHERE c0 = 0")
}

fn deletes(files: usize) -> Shape {
    small_files("Race: two DELETEs of different rows in each of 500,000 files", files)
        .work("DELETE FROM t WHERE c0 = 1")
        .expect(rows_by_value(), format!("SELECT value, 0 AS c1, {files} FROM range(2, 4)"))
}

fn compaction(files: usize) -> Shape {
    small_files("Race: a compaction loses each of 200,000 files to a DELETE", files)
        .work("SELECT * FROM lake_compact('t')")
        .expect(rows_by_value(), format!("SELECT value, 0 AS c1, {files} FROM range(1, 4)"))
        .expect(Found::Query("SELECT count(*) FROM lake_files('t')".to_owned()), "SELECT 1")
}

fn merge(rows: usize) -> Shape {
    Shape::new("Race: a MERGE of 1 GB loses to a compaction, and runs again from its spool")
        .given_table("t", &orders(&in_order(rows / 10), 1, 'a'))
        .given("DELETE FROM t WHERE id % 2 = 0")
        .given_source(&orders(&shuffled(rows), 10, 'b'))
        .work("SELECT * FROM lake_compact('t')")
        .work("MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *")
        .expect(Found::Table("t"), orders(&in_order(rows), 10, 'b'))
}
