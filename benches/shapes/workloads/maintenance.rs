//! Maintenance of large tables, and of one under a long load.

use super::files::{commit, copies, remove};
use super::log::{CREATE, FOUR_ROWS, rows_by_value};
use super::{App, Found, Shape, Size, list};

pub fn shapes(size: Size) -> Vec<Shape> {
    vec![
        long_load(size.of(20_000_000, 20_000), size.of(300, 18)),
        zorder(size.of(20_000_000, 20_000), size.of(32 << 20, 32 << 10)),
        vacuum(size.of(1_000_000, 400)),
    ]
}

/// Each MERGE changes ids from all over the table: it upserts one in 2,000, of which some are new,
/// and deletes one in 10,000. A table of its own has the backlog that each one leaves. The cap is
/// reached by the 17th, so the first sixth has its share of rewriting too.
fn long_load(rows: usize, merges: usize) -> Shape {
    let (cap, ids) = (rows / 100, rows + rows / 10);
    let shape = Shape::new("Maintenance: 300 upserts and deletes on 20 million rows, with upkeep")
        .given(format!(
            "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES (
               'delta.autoOptimize.autoCompact' = 'true', 'lake.maxPendingDeletes' = '{cap}')
             AS SELECT value AS id, -1 AS round, md5(concat(value)) AS note FROM range({rows})"
        ))
        .given("CREATE TABLE backlog (deleted_rows BIGINT) LOCATION '$DIR/backlog'")
        .hosted_by(App::PLAIN)
        .expect(
            Found::Table("t"),
            format!(
                "SELECT value, CASE WHEN value % 2000 < {merges} THEN value % 2000 ELSE -1 END,
                   md5(concat(value))
                 FROM range({ids}) WHERE value % 2000 < {merges}
                   OR value < {rows} AND value % 10000 NOT BETWEEN 1000 AND 999 + {merges}"
            ),
        )
        .expect(
            Found::Query(format!("SELECT count(*) FROM backlog WHERE deleted_rows <= {cap}")),
            format!("SELECT {merges}"),
        );
    let round = |shape: Shape, round| {
        let merge = format!(
            "MERGE INTO t USING (
               SELECT value AS id, {round} AS round, md5(concat(value)) AS note
               FROM range({round}, {ids}, 2000)
               UNION ALL SELECT value, NULL, NULL FROM range(1000 + {round}, {rows}, 10000)
             ) AS s ON t.id = s.id
             WHEN MATCHED AND s.note IS NULL THEN DELETE
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        );
        shape.work(merge).work("INSERT INTO backlog SELECT deleted_rows FROM lake_health('t')")
    };
    Shape { max_slowdown: Some(1.5), ..(0..merges).fold(shape, round) }
}

/// Every range of a thousandth of either column must meet at most a quarter of the files.
fn zorder(rows: usize, file_size: usize) -> Shape {
    let noise = list(4, |part| format!("sha512(concat('{part}', value)) AS noise{part}"));
    let points = format!(
        "SELECT value AS x, value * 7654321 % 20000003 % {rows} AS y, {noise} FROM range({rows})"
    );
    let step = rows / 1000;
    let is_pruned = |column| {
        Found::Query(format!(
            "SELECT 4 * max(files) <= (SELECT count(*) FROM lake_files('t')) FROM (
               SELECT count(*) AS files FROM lake_files('t'), range(0, {rows}, {step})
               WHERE min.{column} < value + {step} AND max.{column} >= value GROUP BY value)"
        ))
    };
    Shape::new("Maintenance: a Z-order of 5 GB")
        .given_table("t", &points)
        .work(format!(
            "SELECT * FROM lake_compact('t', zorder_by => 'x, y', target_size => {file_size})"
        ))
        .expect(is_pruned("x"), "SELECT true")
        .expect(is_pruned("y"), "SELECT true")
        .expect(Found::Table("t"), points)
}

/// Half of the files are live, a quarter removed, and a quarter unknown to the log.
fn vacuum(files: usize) -> Shape {
    let (live, logged) = (files / 2, 3 * files / 4);
    Shape::new("Maintenance: a vacuum of a million files")
        .given(CREATE)
        .given(FOUR_ROWS)
        .given_files(move |table| {
            commit(table, 1, copies(table, "four.parquet", 0..files).take(logged));
            commit(table, 2, (live..logged).map(remove));
            std::fs::remove_file(table.join("four.parquet")).unwrap();
        })
        .work("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)")
        .expect(Found::Printed, format!("SELECT {}", files - live))
        .expect(rows_by_value(), format!("SELECT value, 0 AS c1, {live} FROM range(4)"))
}
