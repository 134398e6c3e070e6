//! Large statements that use table features.

use super::files::{add_absent, commit, copies, duplicate};
use super::log::{CREATE, FOUR_ROWS, rows_by_value};
use super::{Found, Shape, Size, in_order, orders};

pub fn shapes(size: Size) -> Vec<Shape> {
    vec![
        feed(size.of(2_000_000, 4000)),
        replace(size.of(2_000_000, 4000)),
        restore(size.of(300_000, 200)),
        adopt(size.of(300_000, 200)),
        struct_stats(size.of(500_000, 3000)),
    ]
}

fn feed(rows: usize) -> Shape {
    Shape::new("Features: an UPDATE of 650 MB writes change files, which are then read")
        .given_table("t", &orders(&in_order(rows), 10, 'a'))
        .given("ALTER TABLE t SET TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')")
        .work("UPDATE t SET customer = -1")
        .work("COPY (SELECT * FROM lake_changes('t', from_version => 2)) TO '$DIR/changes.parquet'")
        .expect(
            Found::Query(
                "SELECT id, customer, note FROM changes WHERE _change_type = 'update_preimage'"
                    .to_owned(),
            ),
            orders(&in_order(rows), 10, 'a'),
        )
}

fn replace(rows: usize) -> Shape {
    Shape::new("Features: REPLACE WHERE with a subquery, 650 MB of rows and a constraint")
        .given_table("t", &orders(&in_order(rows / 2), 1, 'a'))
        .given_source(&orders(&in_order(rows), 10, 'b'))
        .work("ALTER TABLE t ADD CONSTRAINT c CHECK (length(note) > customer / 100)")
        .work("INSERT INTO t REPLACE WHERE id IN (SELECT id FROM s) SELECT * FROM s")
        .expect(Found::Table("t"), orders(&in_order(rows), 10, 'b'))
}

fn restore(files: usize) -> Shape {
    Shape::new("Features: RESTORE of 300,000 files, and the changes that it makes")
        .given(CREATE)
        .given(FOUR_ROWS)
        .given_files(move |table| commit(table, 1, copies(table, "four.parquet", 0..files)))
        .given("INSERT OVERWRITE t VALUES (9, 9)")
        .work("RESTORE t TO VERSION AS OF 1")
        .work("SELECT count(*) FROM lake_changes('t', from_version => 3)")
        .expect(rows_by_value(), format!("SELECT value, 0 AS c1, {files} FROM range(4)"))
}

fn adopt(files: usize) -> Shape {
    let add_files = "SELECT * FROM lake_add_files('t', '$DIR/t')";
    Shape::new("Features: `lake_add_files` of 300,000 files, twice")
        .given(CREATE)
        .given(FOUR_ROWS)
        .given_files(move |table| {
            duplicate(
                &table.join("four.parquet"),
                (1..files).map(|n| table.join(format!("{n}.parquet"))),
            );
        })
        .work(add_files)
        .work(add_files)
        .expect(rows_by_value(), format!("SELECT value, 0 AS c1, {files} FROM range(4)"))
}

fn struct_stats(files: usize) -> Shape {
    Shape::new("Features: a checkpoint of 500,000 files with struct statistics alone, then queried")
        .given(
            "CREATE TABLE t (c0 BIGINT, c1 BIGINT) LOCATION '$DIR/t' TBLPROPERTIES (
             'delta.checkpoint.writeStatsAsStruct' = 'true', 'delta.checkpoint.writeStatsAsJson' = 'false')",
        )
        .given_files(move |table| commit(table, 1, (0..files).map(|file| add_absent(file, 2))))
        .work("SELECT * FROM lake_checkpoint('t')")
        .work("SELECT * FROM t WHERE c0 < 0")
        .expect(Found::Query("SELECT min.c1 FROM lake_files('t')".to_owned()), format!("SELECT 1000 * value + 1000 FROM range({files})"))
}
