//! Rows that are awkward to write.

use super::{Found, Shape, Size, list, orders, shuffled};

pub fn shapes(size: Size) -> Vec<Shape> {
    vec![
        partitions(size.of(10_000, 100), size.of(8_000_000, 20_000)),
        columns(size.of(2000, 120), size.of(50_000, 2000)),
        long_strings(size.of(1500, 10)),
        nested(size.of(2_000_000, 2000)),
    ]
}

fn partitions(partitions: usize, rows: usize) -> Shape {
    let rows =
        format!("SELECT *, id % {partitions} AS p FROM ({})", orders(&shuffled(rows), 2, 'a'));
    Shape::new("Write: 10,000 partitions, shuffled")
        .given_source(&rows)
        .work("CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS SELECT * FROM s")
        .expect(Found::Table("t"), rows)
        .expect(
            Found::Query(
                "SELECT count(*) < 2 * count(DISTINCT partition['p']) FROM lake_files('t')"
                    .to_owned(),
            ),
            "SELECT true",
        )
}

fn columns(columns: usize, rows: usize) -> Shape {
    let table = |first: &str| {
        let rest = list(columns - 1, |c| format!("value * {} % 99991 AS c{}", 7919 + c, c + 1));
        format!("SELECT {first} AS c0, {rest} FROM range({rows})")
    };
    Shape::new("Write: 2,000 columns, inserted and updated")
        .given_source(&table("value"))
        .work("CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM s")
        .work("UPDATE t SET c0 = -c0")
        .expect(Found::Table("t"), table("-value"))
}

fn long_strings(rows: usize) -> Shape {
    let table = |id: &str| {
        format!("SELECT {id} AS id, repeat(md5(value::STRING), 32768) AS text FROM range({rows})")
    };
    Shape::new("Write: 1 MB strings, inserted and updated")
        .work(format!("CREATE TABLE t LOCATION '$DIR/t' AS {}", table("value")))
        .work("UPDATE t SET id = -id")
        .expect(Found::Table("t"), table("-value"))
}

fn nested(rows: usize) -> Shape {
    // Each pair of levels is a list of structs, and the deepest lists are the long ones.
    let leaves = "array_repeat(md5(value::STRING), value % 16)".to_owned();
    let value =
        (0..8).fold(leaves, |inner, level| format!("[{{n: value + {level}, inner: {inner}}}]"));
    let table = |id: &str| format!("SELECT {id} AS id, {value} AS deep FROM range({rows})");
    Shape::new("Write: values nested 17 deep, inserted and updated")
        .work(format!("CREATE TABLE t LOCATION '$DIR/t' AS {}", table("value")))
        .work("UPDATE t SET id = -id")
        .expect(Found::Table("t"), table("-value"))
}
