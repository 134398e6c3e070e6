//! Files that are awkward to read, and results that are large.

use std::time::Duration;

use super::files::{add_absent, commit, copies};
use super::{App, Found, Shape, Size, in_order, list, orders};

const WIDE_COLUMNS: usize = 259;
const WIDE_FILE_ROWS: usize = 8;
/// How many of the wide files differ.
const WIDE_KINDS: usize = 4;

pub fn shapes(size: Size) -> Vec<Shape> {
    let wide_files = size.of(32_768, 32);
    vec![
        one_group(
            "Read: one row group of 1 GB",
            &orders(&in_order(size.of(4_000_000, 12_000)), 8, 'a'),
            "false",
        ),
        one_group(
            "Read: a small file whose dictionary expands to 2 GB",
            &repeated_text(size.of(2000, 12)),
            "true",
        ),
        many_groups(
            "Read: a DELETE from 16 files of 8,000 row groups, on 16 threads",
            size.of(16, 4),
            size.of(8000, 20),
        ),
        many_groups("Read: the same from 160 files", size.of(160, 8), size.of(8000, 20)),
        wide("Read: all of 32,768 files of 259 columns", wide_files, ""),
        wide("Read: the same with ORDER BY", wide_files, "ORDER BY c7 DESC"),
        list_files(size.of(5_300_000, 1000)),
        slow_consumer(size.of(4_000_000, 20_000)),
    ]
}

fn repeated_text(rows: usize) -> String {
    format!("SELECT value AS id, repeat('x', 1000000) AS text FROM range({rows})")
}

/// A file that another engine wrote, uncompressed.
fn one_group(name: &'static str, rows: &str, has_dictionary: &str) -> Shape {
    Shape::new(name)
        .given_table("t", &format!("{rows} LIMIT 0"))
        .given(format!(
            "COPY ({rows}) TO '$DIR/t/group.parquet' OPTIONS ('format.max_row_group_size' '1000000000',
             'format.compression' 'uncompressed', 'format.dictionary_enabled' '{has_dictionary}',
             'format.dictionary_page_size_limit' '2000000', 'format.statistics_enabled' 'none')"
        ))
        .given_files(|table| commit(table, 1, copies(table, "group.parquet", 0..1)))
        .work("SELECT * FROM t")
        .expect(Found::Printed, rows)
}

/// Each file's footer takes a fifth of the limit once it is decoded.
fn many_groups(name: &'static str, files: usize, groups: usize) -> Shape {
    const GROUP_ROWS: usize = 4;
    let columns = list(12, |c| format!("value + {c} AS c{c}"));
    let rows = format!("SELECT {columns} FROM range({})", groups * GROUP_ROWS);
    Shape::new(name)
        .given_table("t", &format!("{rows} LIMIT 0"))
        .given(format!(
            "COPY ({rows}) TO '$DIR/t/groups.parquet' OPTIONS ('format.max_row_group_size' '{GROUP_ROWS}')"
        ))
        .given_files(move |table| commit(table, 1, copies(table, "groups.parquet", 0..files)))
        .work("DELETE FROM t WHERE c0 % 2 = 1")
        .hosted_by(App { threads: Some(16), ..App::PLAIN })
        .expect(
            Found::Query("SELECT count(c0), sum(c0 % 2) FROM t".to_owned()),
            format!("SELECT {}, 0", files * groups * GROUP_ROWS / 2),
        )
}

fn wide(name: &'static str, files: usize, order: &str) -> Shape {
    let columns = list(WIDE_COLUMNS, |c| {
        format!("value % {} * 1000 + {c} AS c{c}", WIDE_KINDS * WIDE_FILE_ROWS)
    });
    let rows = |from: usize, to: usize| format!("SELECT {columns} FROM range({from}, {to})");
    let mut shape = Shape::new(name).given_table("t", &rows(0, 0));
    for kind in 0..WIDE_KINDS {
        let (file, each) = (format!("kind{kind}.parquet"), files / WIDE_KINDS);
        shape = shape
            .given(format!(
                "COPY ({}) TO '$DIR/t/{file}'",
                rows(kind * WIDE_FILE_ROWS, (kind + 1) * WIDE_FILE_ROWS)
            ))
            .given_files(move |table| {
                commit(table, kind + 1, copies(table, &file, kind * each..(kind + 1) * each))
            });
    }
    let found = if order.is_empty() { Found::Printed } else { Found::PrintedInOrder };
    shape
        .work(format!("SELECT * FROM t {order}"))
        .expect(found, format!("{} {order}", rows(0, files * WIDE_FILE_ROWS)))
}

fn list_files(files: usize) -> Shape {
    const COLUMNS: usize = 19;
    Shape::new("Read: `lake_files` of 5.3 million files with statistics on 19 columns")
        .given(format!(
            "CREATE TABLE t ({}) LOCATION '$DIR/t'",
            list(COLUMNS, |c| format!("c{c} BIGINT"))
        ))
        .given_files(move |table| {
            commit(table, 1, (0..files).map(|file| add_absent(file, COLUMNS)))
        })
        .given("SELECT * FROM lake_checkpoint('t')")
        .given_files(|table| commit(table, 1, []))
        .work("SELECT path, max['c18'] AS last, * EXCEPT (path) FROM lake_files('t')")
        .expect(
            Found::Printed,
            format!("SELECT concat(value, '.parquet'), value * 1000 + 1999 FROM range({files})"),
        )
}

fn slow_consumer(rows: usize) -> Shape {
    let rows = orders(&in_order(rows), 8, 'a');
    Shape::new("Read: 1 GB, by a consumer that takes 20 ms over each batch")
        .given_table("t", &rows)
        .work("SELECT * FROM t")
        .hosted_by(App { delay: Duration::from_millis(20), ..App::PLAIN })
        .expect(Found::Printed, rows)
}
