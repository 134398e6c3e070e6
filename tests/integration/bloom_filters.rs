//! Bloom filters find the row groups of a random key, and never lose a row.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, StringArray, StructArray};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion_weir::ErrorKind::InvalidInput;

use crate::support::{Lake, open_parquet};

const FILES: usize = 4;
const FILE_ROWS: usize = 6000;

/// `k` and `n` are random keys. The others are in order, repeat, or are prose.
fn rows(file: usize) -> String {
    format!(
        "SELECT value AS id, value % 7 AS kind, 'a note about ' || encode(sha256(value::STRING), 'hex') AS note,
           md5(value::STRING) AS k, value * 2654435761 % 4294967291 AS n FROM range({}, {})",
        file * FILE_ROWS,
        (file + 1) * FILE_ROWS
    )
}

async fn table(properties: &str) -> Lake {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' {properties} AS {}", rows(0))).await;
    for file in 1..FILES {
        lake.run(&format!("INSERT INTO t {}", rows(file))).await;
    }
    lake
}

/// The positions of the columns that have filters, which must be the same in all live files.
async fn filtered_columns(lake: &Lake) -> Vec<usize> {
    let mut found = vec![];
    for path in lake.run("SELECT path FROM lake_files('t')").await {
        for group in open_parquet(&lake.path("t").join(path)).metadata().row_groups() {
            let has_filter = |&at: &usize| group.column(at).bloom_filter_offset().is_some();
            found.push(Vec::from_iter((0..group.num_columns()).filter(has_filter)));
        }
    }
    found.dedup();
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

/// A statement's rows, and how many row groups it read.
async fn read(lake: &Lake, sql: &str) -> (String, usize) {
    let (rows, metrics) = lake.measure(sql).await;
    (rows.join(", "), metrics.of("WeirScanExec", "row_groups_read"))
}

#[tokio::test]
async fn random_keys_get_filters_that_lookups_use() {
    let lake = table("").await;
    assert_eq!(filtered_columns(&lake).await, [3]);
    let source = "(VALUES (md5('7')), (md5('8'))) s(k)";
    for (sql, rows, groups) in [
        ("SELECT id FROM t WHERE k = md5('7')", "7", 1),
        ("SELECT id FROM t WHERE k = md5('none')", "", 0),
        ("SELECT id FROM t WHERE k IN (md5('7'), md5('7000'), NULL)", "7, 7000", 2),
        ("SELECT id FROM t WHERE k = md5('7') OR id = 7000", "7, 7000", FILES),
        ("SELECT count(*) FROM t WHERE k <> md5('7')", "23999", FILES),
        ("SELECT id FROM t WHERE upper(k) = upper(md5('7'))", "7", FILES),
        (&format!("SELECT id FROM t JOIN {source} USING (k)"), "7, 8", 1),
        (&format!("MERGE INTO t USING {source} ON t.k = s.k WHEN MATCHED THEN DELETE"), "2", 1),
    ] {
        assert_eq!(read(&lake, sql).await, (rows.to_owned(), groups), "{sql}");
    }
    assert_eq!(lake.rows().await.len(), FILES * FILE_ROWS - 2);
}

/// From the second on, these search by cached hashes, across deleted rows, nulls and short keys.
#[tokio::test(flavor = "multi_thread")]
async fn repeated_upserts_find_every_key() {
    let key =
        "CASE value % 50 WHEN 0 THEN NULL WHEN 1 THEN value::STRING ELSE md5(value::STRING) END";
    let lake = Lake::new();
    let named = "TBLPROPERTIES ('lake.bloomFilterColumns' = 'k')";
    lake.run(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' {named} AS SELECT {key} AS k, 0 AS n FROM range(30000)"
    ))
    .await;
    let mut counts = vec![0; 30000];
    for step in [7001, 997, 101, 997, 51] {
        let source = format!("SELECT {key} AS k FROM range(1, 30000, {step})");
        lake.run(&format!(
            "MERGE INTO t USING ({source}) s ON t.k = s.k WHEN MATCHED THEN UPDATE SET n = n + 1"
        ))
        .await;
        (1..30000).step_by(step).filter(|row| row % 50 != 0).for_each(|row| counts[row] += 1);
        let (changed, total) =
            (counts.iter().filter(|&&n| n > 0).count(), counts.iter().sum::<usize>());
        let found = lake.run("SELECT count(*), count(nullif(n, 0)), sum(n) FROM t").await;
        assert_eq!(found, [format!("30000 {changed} {total}")]);
    }
    assert_eq!(
        lake.run("SELECT n FROM t WHERE k IN ('151', md5('29999'), 'none')").await,
        ["0", "0"]
    );

    // With the page of the first keys damaged, only a search that does not decode it succeeds.
    let path = lake.path("t").join(lake.actions(0, "add")[0]["path"].as_str().unwrap());
    let mut bytes = fs::read(&path).unwrap();
    bytes[200] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_eq!(lake.run("SELECT k = md5('29999') FROM t WHERE k = md5('29999')").await, ["true"]);
    lake.reopened().await.fails("SELECT k FROM t WHERE k = md5('29999')", "checksum").await;
}

#[tokio::test]
async fn filters_last_through_patches_and_compaction() {
    let lake = table("").await;
    lake.run("SET lake.update_method = 'patch'; UPDATE t SET kind = kind + 1").await;
    assert_eq!(read(&lake, "SELECT kind FROM t WHERE k = md5('7')").await, ("1".to_owned(), 1));
    lake.run("UPDATE t SET k = md5(k)").await;
    assert_eq!(read(&lake, "SELECT id FROM t WHERE k = md5(md5('7'))").await, ("7".to_owned(), 1));
    assert_eq!(read(&lake, "SELECT id FROM t WHERE k = md5('7')").await, (String::new(), 0));
    lake.run("OPTIMIZE t").await;
    assert!(filtered_columns(&lake).await.contains(&3));
    assert_eq!(lake.run("SELECT id FROM t WHERE k = md5(md5('7'))").await, ["7"]);
}

#[tokio::test]
async fn a_property_names_or_forbids_filters() {
    let none = table("TBLPROPERTIES ('lake.bloomFilterColumns' = '')").await;
    assert_eq!(filtered_columns(&none).await, [0; 0]);

    let lake = table(
        "TBLPROPERTIES ('lake.bloomFilterColumns' = 'N, kind', 'delta.columnMapping.mode' = 'name')",
    )
    .await;
    assert_eq!(filtered_columns(&lake).await, [1, 4]);
    assert_eq!(read(&lake, "SELECT id FROM t WHERE n = 2654435761").await, ("1".to_owned(), 1));
    lake.run("ALTER TABLE t RENAME COLUMN n TO m; ALTER TABLE t DROP COLUMN kind; OPTIMIZE t")
        .await;
    assert_eq!(filtered_columns(&lake).await, [3]);

    lake.run("ALTER TABLE t ADD COLUMN x DOUBLE").await;
    for column in ["x", "absent"] {
        let sql =
            format!("ALTER TABLE t SET TBLPROPERTIES ('lake.bloomFilterColumns' = '{column}')");
        lake.refuses(&sql, InvalidInput, &format!("a Bloom filter on '{column}'")).await;
    }
}

#[tokio::test]
async fn another_writers_filters_are_used_after_a_column_is_widened() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (n INT, k STRING) LOCATION '$DIR/t' TBLPROPERTIES ('delta.enableTypeWidening' = 'true')").await;
    let numbers = || (0..4000).map(|row| row * 1009 % 4000 - 2000);
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("n", Arc::new(Int32Array::from_iter_values(numbers()))),
        ("k", Arc::new(StringArray::from_iter_values(numbers().map(|n| format!("é{n}"))))),
    ];
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(1000))
        .set_bloom_filter_enabled(true)
        .set_bloom_filter_fpp(0.001);
    lake.commit(1, &[lake.foreign_file("other.parquet", columns, properties.build())]);
    assert_eq!(read(&lake, "SELECT n FROM t WHERE k = 'é-5'").await, ("-5".to_owned(), 1));
    lake.run("ALTER TABLE t ALTER COLUMN n TYPE BIGINT").await;
    let sql = "SELECT k FROM t WHERE n IN (-5, 4294967291)";
    assert_eq!(read(&lake, sql).await, ("é-5".to_owned(), 1));
}

#[tokio::test]
async fn another_writers_filter_on_a_field_is_used_again_and_again() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (s STRUCT<k STRING>) LOCATION '$DIR/t'").await;
    let keys = StringArray::from_iter_values((0..4000).map(|row| (row * 1009 % 4000).to_string()));
    let structs = StructArray::try_from(vec![("k", Arc::new(keys) as ArrayRef)]).unwrap();
    let properties = WriterProperties::builder().set_bloom_filter_enabled(true).build();
    let columns: Vec<(&str, ArrayRef)> = vec![("s", Arc::new(structs))];
    lake.commit(1, &[lake.foreign_file("other.parquet", columns, properties)]);
    for key in ["5", "3000", "77"] {
        assert_eq!(lake.run(&format!("SELECT s.k FROM t WHERE s.k = '{key}'")).await, [key]);
    }
}

#[tokio::test]
async fn a_damaged_filter_is_not_believed() {
    let lake = table("").await;
    for path in lake.run("SELECT path FROM lake_files('t')").await {
        let path = lake.path("t").join(path);
        let chunk = open_parquet(&path).metadata().row_group(0).column(3).clone();
        let start = chunk.bloom_filter_offset().unwrap() as usize;
        let mut bytes = fs::read(&path).unwrap();
        bytes[start + 32..start + chunk.bloom_filter_length().unwrap() as usize].fill(0);
        fs::write(path, bytes).unwrap();
    }
    let found = read(&lake.reopened().await, "SELECT id FROM t WHERE k = md5('7')").await;
    assert_eq!(found, ("7".to_owned(), FILES));
}
