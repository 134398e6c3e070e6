//! Applications that embed Weir in different ways.

use super::app::Pool;
use super::merge::UPSERT;
use super::{App, Found, Shape, Size, in_order, orders, shuffled};

pub fn shapes(size: Size) -> Vec<Shape> {
    let rows = size.of(3_000_000, 10_000);
    let upsert = |name, app| upsert(Shape::new(name), rows, &["t"]).hosted_by(app);
    vec![
        upsert("Hosts: a MERGE of 450 MB on a greedy pool", App::PLAIN),
        upsert("Hosts: the same on a fair pool", App { pool: Pool::Fair, ..App::PLAIN }),
        upsert("Hosts: the same on an unbounded pool", App { pool: Pool::Unbounded, ..App::PLAIN }),
        upsert(
            "Hosts: the same on a runtime of one thread",
            App { threads: Some(1), ..App::PLAIN },
        ),
        upsert(
            "Hosts: the same with 64 partitions and threads",
            App { threads: Some(64), ..App::PLAIN },
        ),
        Shape {
            limit_divisor: 4,
            ..upsert(
                "Hosts: 64 partitions on a quarter of the limit",
                App { threads: Some(64), ..App::PLAIN },
            )
        },
        self::upsert(
            Shape::new("Hosts: four of them at once on one pool"),
            rows,
            &["t", "u", "v", "w"],
        )
        .hosted_by(App { runs_all_at_once: true, ..App::PLAIN }),
        long_life(size.of(10_000, 40), size.of(100, 10)),
    ]
}

fn upsert(shape: Shape, rows: usize, tables: &[&'static str]) -> Shape {
    let shape = shape.given_source(&orders(&shuffled(rows), 4, 'b'));
    tables.iter().fold(shape, |shape, table| {
        shape
            .given_table(table, &orders(&in_order(rows / 2), 4, 'a'))
            .work(format!("MERGE INTO {table} USING s ON {table}.id = s.id {UPSERT}"))
            .expect(Found::Table(table), orders(&in_order(rows), 4, 'b'))
    })
}

fn long_life(appends: usize, checkpoint_interval: usize) -> Shape {
    let shape = Shape::new("Long life: 10,000 small appends from one process")
        .given(format!(
            "CREATE TABLE t (id BIGINT, note STRING) LOCATION '$DIR/t'
             TBLPROPERTIES ('delta.checkpointInterval' = '{checkpoint_interval}')"
        ))
        .hosted_by(App::PLAIN)
        .expect(Found::Table("t"), format!("SELECT value, 'new' FROM range({appends})"));
    (0..appends).fold(shape, |shape, id| shape.work(format!("INSERT INTO t VALUES ({id}, 'new')")))
}
