//! Joins and top-k sorts make scans skip files, and never rows that they need.

use datafusion::prelude::SessionContext;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, sorted_rows};

const FILES: u64 = 24;
const FILE_ROWS: u64 = 600;

/// `maybe` is null in part of one file, and `x` is NaN in a row of another.
fn rows(ids: std::ops::Range<u64>) -> String {
    format!(
        "SELECT value AS id, value::INT AS small, -value AS down, value / {FILE_ROWS} AS p, lpad(value::STRING, 40, '0') AS text,
           CASE WHEN value NOT BETWEEN 1300 AND 1302 THEN value END AS maybe,
           CASE WHEN value = 2000 THEN 'NaN'::DOUBLE ELSE value END AS x,
           to_timestamp_micros(value * 700000) AS time FROM range({}, {})",
        ids.start, ids.end
    )
}

/// Runs each query with and without Weir, and checks how many of the files of `t` it may read.
async fn check(queries: &[(&str, u64)]) {
    const KEYS: &str =
        "SELECT * FROM (VALUES (5, 9000), (1301, 20), (99999, NULL), (NULL, 7)) v(id, other)";
    let plain = SessionContext::new();
    plain.sql(&format!("CREATE TABLE t AS {}", rows(0..FILES * FILE_ROWS))).await.unwrap();
    plain.sql("SET datafusion.optimizer.enable_dynamic_filter_pushdown = false").await.unwrap();
    plain.sql(&format!("CREATE TABLE s AS {KEYS}")).await.unwrap();
    let lake = Lake::with_budget(AMPLE_MEMORY);
    lake.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS {}",
        rows(0..FILE_ROWS)
    ))
    .await;
    for file in 1..FILES {
        lake.run(&format!("INSERT INTO t {}", rows(file * FILE_ROWS..(file + 1) * FILE_ROWS)))
            .await;
    }
    let small = Lake::with_budget(NO_MEMORY);
    small.run(&lake.expand("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '$DIR/t'")).await;
    for lake in [&lake, &small] {
        lake.run_plain(&format!("CREATE TABLE s AS {KEYS}")).await.unwrap();
    }
    lake.run("SET datafusion.execution.target_partitions = 1").await;
    for (query, most) in queries {
        let expected = sorted_rows(&plain.sql(query).await.unwrap().collect().await.unwrap());
        let (rows, metrics) = lake.measure(query).await;
        assert!(rows == expected, "{query}");
        let read = metrics.of("WeirScanExec", "files_read") as u64;
        assert!(read <= *most, "{query} read {read} files");
        assert!(lake.execute(&metrics.0).await.unwrap() == expected, "{query}, again");
        assert!(small.run(query).await == expected, "{query}, with no memory");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_joins_keys_choose_files() {
    check(&[
        ("SELECT t.id FROM t JOIN s ON t.id = s.id", 2),
        ("SELECT t.id, s.id FROM s LEFT JOIN t ON t.small = s.id", 2),
        ("SELECT t.id FROM t JOIN s ON t.p = s.other", 2),
        ("SELECT id FROM t WHERE maybe IN (SELECT id FROM s)", 2),
        ("SELECT id FROM s WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.id = s.id AND t.id < s.other)", 2),
        ("SELECT id FROM s WHERE other = 7 OR EXISTS (SELECT 1 FROM t WHERE t.id = s.id)", 2),
        ("SELECT * FROM s JOIN (SELECT id, count(*) FROM t GROUP BY id) g ON g.id = s.id", FILES),
        // A group that lost the rows of one of its two files would divide by zero.
        ("SELECT g.* FROM s JOIN (SELECT id, 1 / (count(*) - 1) FROM (SELECT id FROM t UNION ALL SELECT -down FROM t) GROUP BY id) g ON g.id = s.id", 2 * FILES),
        ("SELECT * FROM s JOIN (SELECT id FROM t UNION ALL SELECT small FROM t) u ON u.id = s.id", 4),
        ("SELECT t.id FROM t JOIN s ON t.id = s.id JOIN s AS r ON t.id = r.id", 2),
        // Both sides of the lower join have a column of the key's name.
        ("SELECT a.id, b.id FROM t a JOIN t b ON a.id = b.id + 5000 JOIN s ON b.id = s.id", 2 * FILES),
        ("SELECT a.id, b.id FROM t a LEFT JOIN t b ON a.id = b.id + 5000 RIGHT JOIN s ON b.id IS NOT DISTINCT FROM s.id", 2 * FILES),
        ("SELECT count(*), count(s.id) FROM t LEFT JOIN s ON t.id = s.id", FILES),
        ("SELECT count(*) FROM t FULL JOIN s ON t.id = s.id", FILES),
        ("SELECT count(*) FROM t LEFT ANTI JOIN s ON t.id = s.id", FILES),
        ("SELECT t.id FROM t JOIN s ON t.maybe IS NOT DISTINCT FROM s.id", FILES),
        ("SELECT * FROM s JOIN (SELECT id FROM t ORDER BY id DESC LIMIT 14000) l ON l.id = s.id", FILES),
        ("SELECT * FROM s JOIN (SELECT id, row_number() OVER (ORDER BY id) FROM t) w ON w.id = s.id", FILES),
        ("SELECT * FROM s JOIN (SELECT id, count(*) FROM t GROUP BY ROLLUP (id)) g ON g.id = s.id", FILES),
        ("SELECT t.id FROM t JOIN s ON CAST(t.time AS TIMESTAMP(0)) = to_timestamp_seconds(s.id - 1)", FILES),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_row_of_a_top_k_chooses_files() {
    // The newest files come first, and a few are read before the sort has seen any.
    const SOME: u64 = FILES / 2;
    check(&[
        ("SELECT id FROM t ORDER BY id DESC LIMIT 3", SOME),
        ("SELECT id FROM t ORDER BY down LIMIT 3", SOME),
        ("SELECT id FROM t ORDER BY time DESC LIMIT 3", SOME),
        ("SELECT id FROM t ORDER BY p DESC, id LIMIT 3 OFFSET 599", FILES),
        ("SELECT id FROM t ORDER BY maybe DESC, id LIMIT 5", FILES),
        ("SELECT id FROM t ORDER BY maybe DESC, id LIMIT 1", FILES),
        ("SELECT id FROM t ORDER BY maybe DESC NULLS LAST LIMIT 5", SOME),
        ("SELECT id FROM t ORDER BY x DESC LIMIT 2", FILES),
        ("SELECT id FROM t ORDER BY x LIMIT 2", FILES),
        ("SELECT id FROM t ORDER BY text DESC LIMIT 2", FILES),
        ("SELECT id FROM t ORDER BY id LIMIT 2", FILES),
        (
            "SELECT t.id, s.other FROM t LEFT JOIN s ON t.id = s.id ORDER BY t.id DESC LIMIT 4",
            FILES,
        ),
        (
            "SELECT s.id, t.id FROM s LEFT JOIN t ON t.id = s.id ORDER BY t.id DESC, s.id LIMIT 3",
            FILES,
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_merge_on_a_timestamp_that_is_cut_to_seconds_finds_its_row() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT to_timestamp_micros(1500000) AS time;
         MERGE INTO t USING (SELECT to_timestamp_seconds(1) AS time) s ON CAST(t.time AS TIMESTAMP(0)) = s.time WHEN MATCHED THEN DELETE",
    )
    .await;
    assert!(lake.rows().await.is_empty());
}
