//! The user's own queries, each larger than the limit.

use super::merge::UPSERT;
use super::{App, Found, Shape, Size, in_order, orders, shuffled};

pub fn shapes(size: Size) -> Vec<Shape> {
    let rows = size.of(4_000_000, 12_000);
    let (left, right) = (orders(&shuffled(rows), 4, 'a'), orders(&in_order(rows), 4, 'b'));
    let sorted = orders(&in_order(rows), 4, 'a');
    let given = |name| Shape::new(name).given_source(&left);
    let joined = format!("SELECT id, note, repeat(md5(concat('b', id)), 4) FROM ({sorted})");
    let join = "SELECT s.id, s.note, u.note AS other FROM s JOIN u ON s.id = u.id";
    vec![
        given("Query: a join feeds INSERT")
            .given_table("u", &right)
            .given("CREATE TABLE t (id BIGINT, note STRING, other STRING) LOCATION '$DIR/t'")
            .work(format!("INSERT INTO t {join}"))
            .hosted_by(App::PLAIN)
            .expect(Found::Table("t"), &joined),
        given("Query: a GROUP BY feeds MERGE")
            .given_table("t", &orders(&in_order(rows / 4), 1, 'b'))
            .work(format!(
                "MERGE INTO t USING (SELECT max(id) AS id, min(customer) AS customer, note FROM s GROUP BY note) g
                 ON t.id = g.id {UPSERT}"
            ))
            .hosted_by(App::PLAIN)
            .expect(Found::Table("t"), &sorted),
        given("Query: an ORDER BY feeds INSERT")
            .given_table("t", &format!("{left} LIMIT 0"))
            .work("INSERT INTO t SELECT * FROM s ORDER BY note")
            .hosted_by(App::PLAIN)
            .expect(Found::Table("t"), &sorted),
        given("Query: a plain join of two tables of 600 MB")
            .given_table("u", &right)
            .work(join)
            .expect(Found::Printed, &joined),
        given("Query: a window over 1,000 partitions")
            .work("SELECT id, note, rank() OVER (PARTITION BY customer ORDER BY id), count(*) OVER (PARTITION BY customer) FROM s")
            .expect(Found::Printed, format!("SELECT id, note, id / 1000 + 1, {} FROM ({sorted})", rows / 1000)),
        given("Query: a running window over all rows")
            .work("SELECT note, row_number() OVER (ORDER BY id), lag(id, 1, -1) OVER (ORDER BY id) FROM s")
            .expect(Found::Printed, format!("SELECT note, id + 1, id - 1 FROM ({sorted})")),
        given("Query: ORDER BY with a LIMIT larger than the memory limit")
            .work(format!("SELECT * FROM s ORDER BY id LIMIT {}", rows / 2))
            .expect(Found::PrintedInOrder, format!("{} ORDER BY id", orders(&in_order(rows / 2), 4, 'a'))),
        Shape::new("Query: COPY to a Parquet file")
            .given_table("t", &left)
            .work("COPY t TO '$DIR/copied.parquet'")
            .expect(Found::Query("SELECT * FROM copied".to_owned()), &sorted),
    ]
}
