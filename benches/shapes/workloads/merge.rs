//! Awkward changes.

use super::{App, Found, SHUFFLE, Shape, Size, in_order, orders, shuffled};

pub const UPSERT: &str = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";

pub fn shapes(size: Size) -> Vec<Shape> {
    vec![
        large_source(size.of(2_700_000, 3000)),
        all_matched(size.of(8_000_000, 20_000)),
        one_key(size.of(10_000_000, 40_000)),
        long_keys(size.of(600_000, 3000)),
        long_rows(size.of(10_000_000, 1_500_000), size.of(40, 6)),
        no_equality(size.of(300_000, 3000), size.of(2000, 50)),
        not_matched_by_source(size.of(8_000_000, 20_000)),
        delete_by_strings(size.of(900_000, 3000)),
        delete_not_in(size.of(40_000_000, 200_000)),
    ]
}

fn large_source(rows: usize) -> Shape {
    Shape::new("MERGE: a source of 5.4 GB, 20 times the limit")
        .given_table("t", &orders(&format!("SELECT value FROM range(-1000, {rows}, 10)"), 1, 'a'))
        .given_source(&orders(&shuffled(rows), 62, 'b'))
        .work(format!("MERGE INTO t USING s ON t.id = s.id {UPSERT}"))
        .expect(
            Found::Table("t"),
            format!(
                "{} UNION ALL {}",
                orders("SELECT value FROM range(-1000, 0, 10)", 1, 'a'),
                orders(&in_order(rows), 62, 'b')
            ),
        )
}

fn all_matched(rows: usize) -> Shape {
    Shape::new("MERGE: every one of 8 million rows matched")
        .given_table("t", &orders(&in_order(rows), 2, 'a'))
        .given_source(&orders(&shuffled(rows), 2, 'b'))
        .work(format!("MERGE INTO t USING s ON t.id = s.id {UPSERT}"))
        .expect(Found::Table("t"), orders(&in_order(rows), 2, 'b'))
}

fn one_key(rows: usize) -> Shape {
    let table =
        |note: &str| format!("SELECT value AS id, 7 AS k, {note} AS note FROM range({rows})");
    Shape::new("MERGE: one key matches 10 million rows, beside a source that spills")
        .given_table("t", &table("'old'"))
        .given_source(&format!(
            "SELECT value AS k, repeat('new', 40) AS note FROM range({})",
            rows / 3
        ))
        .work("MERGE INTO t USING s ON t.k = s.k WHEN MATCHED THEN UPDATE SET note = s.note")
        .expect(Found::Table("t"), table("repeat('new', 40)"))
}

fn long_keys(rows: usize) -> Shape {
    let table = |ids: &str, amount: &str| {
        format!(
            "SELECT concat(repeat('k', 1000), id / 10) AS a, md5((id % 10)::STRING) AS b, id % 7 AS c, {amount} AS amount
             FROM ({ids}) AS ids(id)"
        )
    };
    let half = rows / 2;
    Shape::new("MERGE: on three keys, one of them 1 KB long")
        .given_table("t", &table(&in_order(rows), "0"))
        .given_source(&table(&format!("SELECT value + {half} FROM ({})", shuffled(rows)), "1"))
        .work(format!("MERGE INTO t USING s ON t.a = s.a AND t.b = s.b AND t.c = s.c {UPSERT}"))
        .expect(
            Found::Table("t"),
            table(&in_order(rows + half), &format!("(id >= {half})::BIGINT")),
        )
}

fn long_rows(bytes: usize, rows: usize) -> Shape {
    let table = |id: &str| {
        format!(
            "SELECT {id} AS id, repeat(md5(value::STRING), {}) AS text FROM range({rows})",
            bytes / 32
        )
    };
    Shape::new("MERGE: rows of 10 MB, on 16 threads")
        .given_table("t", &table("value"))
        .work("MERGE INTO t USING t AS s ON t.id = s.id WHEN MATCHED AND t.text >= s.text THEN UPDATE SET id = -s.id")
        .hosted_by(App { threads: Some(16), ..App::PLAIN })
        .expect(Found::Table("t"), table("-value"))
}

fn no_equality(ranges: usize, rows: usize) -> Shape {
    let ids = format!("SELECT value * {SHUFFLE} % {} AS id FROM range({rows})", 10 * ranges);
    let note = |range: &str| format!("repeat(md5(({range})::STRING), 32)");
    Shape::new("MERGE: no equality, and a source larger than the limit")
        .given_table("t", &format!("SELECT id, '' AS note FROM ({ids})"))
        .given_source(&format!("SELECT value * 10 AS low, value * 10 + 9 AS high, {} AS note FROM range({ranges})", note("value")))
        .work("MERGE INTO t USING s ON t.id BETWEEN s.low AND s.high WHEN MATCHED THEN UPDATE SET note = s.note")
        .expect(Found::Table("t"), format!("SELECT id, {} FROM ({ids})", note("id / 10")))
}

fn not_matched_by_source(rows: usize) -> Shape {
    let table = orders(&in_order(rows), 2, 'a');
    Shape::new("MERGE: NOT MATCHED BY SOURCE changes nearly all of 8 million rows")
        .given_table("t", &table)
        .given_source(&format!("SELECT value AS id FROM range(0, {rows}, 1000)"))
        .work(
            "MERGE INTO t USING s ON t.id = s.id WHEN NOT MATCHED BY SOURCE AND t.id % 2 = 1 THEN DELETE
             WHEN NOT MATCHED BY SOURCE THEN UPDATE SET customer = 0",
        )
        .expect(Found::Table("t"), format!("SELECT id, 0, note FROM ({table}) WHERE id % 2 = 0"))
}

fn delete_by_strings(keys: usize) -> Shape {
    let table =
        format!("SELECT value AS id, md5((value % {keys})::STRING) AS k FROM range({})", 20 * keys);
    Shape::new(
        "DELETE: 300,000 unordered string keys of 20 rows each, under 2.6 million deleted rows",
    )
    .given_table("t", &table)
    .given("DELETE FROM t WHERE id % 7 = 0")
    .given_source(&format!("SELECT md5(value::STRING) AS k FROM range(0, {keys}, 3)"))
    .work("DELETE FROM t WHERE k IN (SELECT k FROM s)")
    .expect(Found::Table("t"), format!("SELECT * FROM ({table}) WHERE id % 7 <> 0 AND id % 3 <> 0"))
}

fn delete_not_in(values: usize) -> Shape {
    let rows = values / 8;
    Shape::new("DELETE: NOT IN 40 million values")
        .given_table("t", &format!("SELECT value * 3 AS id FROM range({rows})"))
        .given_source(&format!("SELECT value * 2 AS id FROM ({})", shuffled(values)))
        .work("DELETE FROM t WHERE id NOT IN (SELECT id FROM s)")
        .expect(Found::Table("t"), format!("SELECT value * 3 FROM range(0, {rows}, 2)"))
}
