//! Updates of some columns, and large tables that track their rows.

use super::files::{add_absent, commit, copies, pairs};
use super::log::CREATE;
use super::{Found, Shape, Size, list, shuffled};

const TRACK: &str = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableRowTracking' = 'true')";

pub fn shapes(size: Size) -> Vec<Shape> {
    // Small files are patched only on request.
    let method =
        format!("SET lake.update_method = '{}'", if size == Size::Full { "auto" } else { "patch" });
    vec![
        one_column(&method, size.of(8_000_000, 3000)),
        by_id(&method, size.of(8_000_000, 3000)),
        embedding(size.of(500_000, 1000)),
        wide(size.of(32_768, 20), size.of(259, 19)),
        many_files(size.of(524_288, 100)),
        turn_on(size.of(3_000_000, 2000)),
    ]
}

/// Rows of about 256 bytes that do not compress.
fn noisy(rows: usize, score: &str) -> String {
    let noise = list(4, |part| format!("sha512(concat('{part}', value)) AS noise{part}"));
    format!("SELECT value AS id, {score} AS score, {noise} FROM range({rows})")
}

fn one_column(method: &str, rows: usize) -> Shape {
    let shape = Shape::new("Backfill: one BIGINT column of 2 GB")
        .given_table("t", &noisy(rows, "0"))
        .work(method)
        .work("UPDATE t SET score = id * 7 % 1000003")
        .expect(Found::Table("t"), noisy(rows, "value * 7 % 1000003"));
    Shape { max_copies: Some(2.0), ..shape }
}

fn by_id(method: &str, rows: usize) -> Shape {
    let merge = |round| {
        format!(
            "MERGE INTO t USING (SELECT _row_id, repeat(md5(concat({round}, id)), 2) AS label FROM t ORDER BY label) AS s
             ON t._row_id = s._row_id WHEN MATCHED THEN UPDATE SET label = s.label"
        )
    };
    Shape::new("Backfill: a new column of it by `_row_id`, twice, from 600 MB of shuffled rows")
        .given_table("t", &noisy(rows, "0"))
        .given(TRACK)
        .given("ALTER TABLE t ADD COLUMN label STRING")
        .work(method)
        .work(merge(1))
        .work(merge(2))
        .expect(
            Found::Query("SELECT id, label, _row_commit_version FROM t".to_owned()),
            format!("SELECT value, repeat(md5(concat(2, value)), 2), 4 FROM range({rows})"),
        )
}

fn embedding(rows: usize) -> Shape {
    let vector = "range(id, id + 256)";
    Shape::new("Backfill: a patch that adds 1 GB of lists to one row group")
        .given("CREATE TABLE t (id BIGINT, vector ARRAY<BIGINT>) LOCATION '$DIR/t'")
        .given(format!(
            "COPY (SELECT value AS id FROM ({})) TO '$DIR/t/ids.parquet'",
            shuffled(rows)
        ))
        .given_files(|table| commit(table, 1, copies(table, "ids.parquet", 0..1)))
        .work("SET lake.update_method = 'patch'")
        .work(format!("UPDATE t SET vector = {vector}"))
        .expect(
            Found::Query("SELECT id, vector[1], vector[256] FROM t".to_owned()),
            format!("SELECT value, value AS first, value + 255 FROM range({rows})"),
        )
}

/// Each file has the same two rows, which only their ids tell apart.
fn wide(files: usize, columns: usize) -> Shape {
    let changed = list(columns / 2 - 1, |c| format!("c{0} = s.id + {0}", c + 1));
    let (last, rows) = (columns - 1, 2 * files);
    Shape::new("Backfill: a MERGE of 128 of 259 columns in 32,768 files, `LIMIT 20`, and a full read")
        .given(format!("CREATE TABLE t ({}) LOCATION '$DIR/t'", list(columns, |c| format!("c{c} BIGINT"))))
        .given(format!("COPY (SELECT {} FROM range(2)) TO '$DIR/t/two.parquet'", list(columns, |c| format!("value + {c} AS c{c}"))))
        .given_files(move |table| commit(table, 1, copies(table, "two.parquet", 0..files)))
        .given(TRACK)
        .work(format!(
            "MERGE INTO t USING range(0, {rows}, 2) AS s(id) ON t._row_id = s.id WHEN MATCHED THEN UPDATE SET {changed}"
        ))
        .work("SELECT *, _row_id FROM t LIMIT 20")
        .work("COPY (SELECT *, _row_id FROM t) TO '$DIR/all_rows.parquet'")
        .expect(
            Found::Query(format!("SELECT _row_id, c0, c1, c{last} FROM all_rows")),
            format!("SELECT value, value % 2, CASE value % 2 WHEN 0 THEN value + 1 ELSE 2 END, value % 2 + {last} FROM range({rows})"),
        )
}

/// It updates one key of each file, and inserts as many. Old keys keep their ids, and new ones get
/// higher ones of their own.
fn many_files(files: usize) -> Shape {
    let rows = 2 * files;
    Shape::new("Backfill: an upsert into 524,288 files that track their rows")
        .given(CREATE)
        .given_files(move |table| commit(table, 1, pairs(table, files)))
        .given(TRACK)
        .work("COPY (SELECT c0, _row_id AS id FROM t) TO '$DIR/before.parquet'")
        .work(format!(
            "MERGE INTO t USING (SELECT value AS c0, 1 AS c1 FROM range(0, 2 * {rows}, 2)) AS s ON t.c0 = s.c0
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        ))
        .expect(
            Found::Query(
                format!("SELECT count(*) FILTER (WHERE t._row_id = b.id), count(*) FILTER (WHERE b.id IS NULL AND t._row_id >= {rows}),
                   count(DISTINCT t._row_id), sum(c1) FROM t LEFT JOIN before AS b ON t.c0 = b.c0"),
            ),
            format!("SELECT {rows}, {files}, {rows} + {files}, {rows} AS updated"),
        )
}

fn turn_on(files: usize) -> Shape {
    Shape::new("Backfill: turning row tracking on for 3 million files")
        .given(CREATE)
        .given_files(move |table| commit(table, 1, (0..files).map(|file| add_absent(file, 2))))
        .work(TRACK)
        .work("INSERT INTO t VALUES (0, 0)")
        .expect(
            Found::Query("SELECT _row_id FROM t WHERE c0 = 0".to_owned()),
            format!("SELECT 1000 * {files}"),
        )
}
