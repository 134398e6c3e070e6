//! Ordinary SQL for which DataFusion holds a whole input. Each shape runs under a quarter of the
//! limit, at a usual size and at ten times that.

use std::fs;
use std::path::Path;

use super::{Found, Shape, Size, list, shuffled};

const WIDE_COLUMNS: usize = 502;
const TABLES_IN_A_QUERY: usize = 10;

pub fn shapes(size: Size) -> Vec<Shape> {
    let scales: &[usize] = if size == Size::Full { &[1, 10] } else { &[1] };
    let at_scale = |&scale: &usize| {
        let count = move |full, small| scale * size.of(full, small);
        let all = [aggregates(count), windows(count), other_queries(count), wide(count)];
        all.into_iter().flatten().map(move |shape| Shape {
            name: format!("SQL: {}{}", shape.name, if scale > 1 { ", times ten" } else { "" }),
            limit_divisor: 4,
            ..shape
        })
    };
    scales.iter().flat_map(at_scale).collect()
}

/// Rows in no order. Each user has ten: five names, twice each.
fn events(rows: usize) -> String {
    format!(
        "SELECT value AS id, value / 10 AS u, 'user-name-' || (value / 2)::STRING AS name FROM ({})",
        shuffled(rows)
    )
}

/// A query of `rows` [`events`] in the table `t`, and one that gives its answer.
fn query(name: &str, rows: usize, sql: &str, answer: String) -> Shape {
    Shape::new(name).given_table("t", &events(rows)).work(sql).expect(Found::Printed, answer)
}

fn aggregates(count: impl Fn(usize, usize) -> usize) -> Vec<Shape> {
    let (many, fewer) = (count(5_000_000, 20_000), count(500_000, 5_000));
    let names = list(10, |row| format!("'user-name-' || (value * 5 + {})::STRING", row / 2));
    vec![
        query(
            "count(DISTINCT) beside count(*), for each of 500,000 groups",
            many,
            "SELECT u, count(DISTINCT name), count(*) FROM t GROUP BY u",
            format!("SELECT value, 5, 10 FROM range({})", many / 10),
        ),
        query(
            "two count(DISTINCT) beside count(*), of all 5 million rows",
            many,
            "SELECT count(DISTINCT name), count(DISTINCT u), count(*) FROM t",
            format!("SELECT {}, {}, {many}", many / 2, many / 10),
        ),
        query(
            "an ordered string_agg of 500,000 rows",
            fewer,
            "SELECT u, string_agg(name, ' ' ORDER BY id) FROM t GROUP BY u",
            format!("SELECT value, concat_ws(' ', {names}) FROM range({})", fewer / 10),
        ),
        query(
            "an exact median and percentile of 5 million rows",
            many,
            "SELECT (2 * median(id::DOUBLE))::BIGINT, percentile_cont(id, 1)::BIGINT FROM t",
            format!("SELECT {0} AS a, {0} AS b", many - 1),
        ),
    ]
}

fn windows(count: impl Fn(usize, usize) -> usize) -> Vec<Shape> {
    let rows = count(5_000_000, 20_000);
    vec![
        query(
            "a total and ntile over all 5 million rows",
            rows,
            "SELECT id, sum(u) OVER (), ntile(4) OVER (ORDER BY id) FROM t",
            format!(
                "SELECT value, {}, value / {} + 1 FROM range({rows})",
                rows * (rows / 10 - 1) / 2,
                rows / 4
            ),
        ),
        query(
            "a median and count(DISTINCT) over all 5 million rows",
            rows,
            "SELECT id, (2 * median(id::DOUBLE) OVER ())::BIGINT, count(DISTINCT name) OVER () FROM t",
            format!("SELECT value, {}, {} FROM range({rows})", rows - 1, rows / 2),
        ),
        query(
            "the last of 5 million rows for each key",
            rows,
            "SELECT id, u FROM (SELECT *, row_number() OVER (PARTITION BY u ORDER BY id DESC) AS n FROM t) WHERE n = 1",
            format!("SELECT value * 10 + 9, value FROM range({})", rows / 10),
        ),
    ]
}

fn other_queries(count: impl Fn(usize, usize) -> usize) -> Vec<Shape> {
    let (rows, texts) = (count(500_000, 5_000), count(20_000, 100));
    let union = |branches: usize, branch: fn(usize) -> String| {
        (0..branches).map(branch).collect::<Vec<_>>().join(" UNION ALL ")
    };
    let scans = union(365, |day| format!("SELECT * FROM t WHERE id % 365 = {day}"));
    // Each aggregate differs, so that none is reused.
    let groups =
        union(40, |n| format!("SELECT name, count(*) + max({n}) AS n FROM t GROUP BY name"));
    let partitions = 2_000.min(rows / 100);
    vec![
        Shape::new("DISTINCT with a LIMIT, of 400 MB of long strings")
            .given_table("t", &format!("SELECT repeat(md5(value::STRING), 600) AS body FROM range({texts})"))
            .work(format!("SELECT count(body) FROM (SELECT DISTINCT body FROM t LIMIT {})", texts / 2))
            .expect(Found::Printed, format!("SELECT {}", texts / 2)),
        query(
            "a recursive UNION of a million rows",
            rows,
            &format!(
                "WITH RECURSIVE r AS (SELECT id, name FROM t UNION SELECT (id + {rows}) % {}, name FROM r) SELECT id FROM r",
                2 * rows
            ),
            format!("SELECT * FROM range({})", 2 * rows),
        ),
        query(
            "a correlated NOT IN of 5 million rows",
            10 * rows,
            "SELECT id FROM t WHERE id NOT IN (SELECT o.id + 1 FROM t AS o WHERE o.name = t.name)",
            format!("SELECT value * 2 FROM range({})", 5 * rows),
        ),
        query("a UNION ALL of 365 scans", rows, &scans, events(rows)),
        query(
            "a UNION ALL of 40 GROUP BYs",
            rows,
            &format!("SELECT count(name), sum(n) FROM ({groups})"),
            format!("SELECT {}, {}", 20 * rows, (2..42).sum::<usize>() * rows / 2),
        ),
        Shape::new("COPY of 2 million rows to 2,000 partitions")
            .given_table("t", &events(4 * rows))
            .work(format!(
                "COPY (SELECT *, id % {partitions} AS p FROM t) TO '$DIR/copied.parquet/' STORED AS PARQUET PARTITIONED BY (p)"
            ))
            .expect(Found::Query("SELECT id, u, name FROM copied".to_owned()), events(4 * rows)),
    ]
}

fn wide(count: impl Fn(usize, usize) -> usize) -> Vec<Shape> {
    let (rows, tables) = (count(50_000, 200), count(1_800, 20));
    let columns = list(WIDE_COLUMNS, |column| format!("value * {} AS c{column}", column + 1));
    let table = |values: &str| format!("SELECT {columns} FROM ({values})");
    let twice = format!("SELECT value % {} AS value FROM range({rows})", rows / 2);
    let session = Shape::new("a session reads 1,800 tables of 502 columns")
        .given_table("t", &table("SELECT 1 AS value"))
        .given_files(move |table| {
            (0..tables).for_each(|n| link(table, &table.with_file_name(format!("lake/w{n}"))));
        })
        .given("CREATE TABLE sums (total BIGINT) LOCATION '$DIR/sums'");
    let read = |n: usize| format!("SELECT sum(c1) FROM w{n}");
    vec![
        Shape::new("COPY of 50,000 rows of 502 columns")
            .given_table("t", &table(&twice))
            .work("COPY t TO '$DIR/copied.parquet'")
            .expect(Found::Query("SELECT * FROM copied".to_owned()), table(&twice)),
        Shape::new("DISTINCT of 50,000 rows of 502 columns")
            .given_table("t", &table(&twice))
            .work("SELECT DISTINCT * FROM t")
            .expect(Found::Printed, table(&shuffled(rows / 2))),
        (0..tables)
            .step_by(TABLES_IN_A_QUERY)
            .map(|first| Vec::from_iter((first..first + TABLES_IN_A_QUERY).map(read)))
            .fold(session, |session, reads| session.work(reads.join(" UNION ALL ")))
            .work(format!("INSERT INTO sums {} UNION ALL {}", read(0), read(tables - 1)))
            .expect(Found::Table("sums"), "SELECT 2 FROM range(2)"),
    ]
}

/// Copies a folder by hard links.
fn link(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => link(&entry.path(), &to.join(entry.file_name())),
            false => fs::hard_link(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}
