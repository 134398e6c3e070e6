//! Damage to a table's files gives an error, and never a wrong row.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;
use datafusion_weir::ErrorKind;
use serde_json::{Value, json};

use crate::support::{Lake, layout, sorted_rows};

const FLIPS: usize = 200;

/// Flips one bit at a time, in files whose names end so. Returns how many flips gave an error.
async fn flip_bits(codec: &str, ending: &str, flips: usize) -> usize {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' TBLPROPERTIES ('delta.parquet.compression.codec' = '{codec}')
         AS SELECT value AS id, substr(md5(value::STRING), 1, 6) AS s, [value % 7] AS l, value % 3 AS p FROM range(300);
         DELETE FROM t WHERE id % 10 = 0; SELECT * FROM lake_checkpoint('t')"
    ))
    .await;
    // The filter uses bounds at every level.
    let query = "SELECT * FROM '$DIR/t' WHERE id BETWEEN 5 AND 295 AND s >= '1' AND p < 3";
    flip_bits_in(&lake, query, ending, flips).await
}

/// The same in any table. `query` names it by its path, so that it is opened afresh.
async fn flip_bits_in(lake: &Lake, query: &str, ending: &str, flips: usize) -> usize {
    let read = async || {
        Lake::new().batches(&lake.expand(query)).await.map(|batches| sorted_rows(&batches))
    };
    let (right, mut files) = (read().await.unwrap(), lake.files().await);
    files.retain(|file| {
        file.to_string_lossy().ends_with(ending)
            && file.to_string_lossy().contains("_delta_log") == ending.contains("checkpoint")
    });
    let (mut random, mut noticed) = (fastrand::Rng::with_seed(flips as u64), 0);
    for _ in 0..flips {
        let file = random.choice(&files).unwrap();
        let sound = fs::read(file).unwrap();
        let (mut damaged, bit) = (sound.clone(), random.usize(..8 * sound.len()));
        damaged[bit / 8] ^= 1 << (bit % 8);
        fs::write(file, damaged).unwrap();
        match read().await {
            Ok(rows) => assert!(rows == right, "bit {bit} of {file:?} gives wrong rows"),
            Err(error) => {
                assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Damaged), "bit {bit}: {error}");
                noticed += 1;
            }
        }
        fs::write(file, sound).unwrap();
    }
    noticed
}

#[tokio::test]
async fn a_flipped_bit_in_a_data_file() {
    for codec in ["zstd", "none"] {
        assert!(flip_bits(codec, ".parquet", FLIPS / 2).await > FLIPS / 4);
    }
}

#[tokio::test]
async fn a_flipped_bit_in_a_checkpoint() {
    assert!(flip_bits("zstd", ".checkpoint.parquet", FLIPS).await > FLIPS / 4);
}

#[tokio::test]
async fn a_patch_does_not_vouch_for_a_damaged_column_that_it_copies() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')
         AS SELECT 'sound' || value AS s, 0 AS v FROM range(100); SET lake.update_method = 'patch'",
    )
    .await;
    let file = lake.path("t").join(lake.actions(0, "add")[0]["path"].as_str().unwrap());
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(7).position(|window| window == b"sound50").unwrap();
    bytes[at] = b'w';
    fs::write(file, bytes).unwrap();
    lake.run("UPDATE t SET v = 1").await;
    lake.refuses("SELECT s FROM t", ErrorKind::Damaged, "").await;
}

#[tokio::test]
async fn a_patch_gives_checksums_to_the_columns_that_it_copies_from_another_writer() {
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    for (version, codec) in
        versions.into_iter().zip([Compression::UNCOMPRESSED, Compression::SNAPPY])
    {
        let lake = Lake::new();
        lake.run("CREATE TABLE t (v BIGINT, id BIGINT, kind BIGINT) LOCATION '$DIR/t'").await;
        let column = |value: fn(i64) -> Option<i64>| {
            Arc::new(Int64Array::from_iter((0..300).map(value))) as _
        };
        let kind = column(|row| (row % 5 > 0).then_some(row % 7));
        let columns = vec![("v", column(|_| Some(0))), ("id", column(Some)), ("kind", kind)];
        let properties = (layout(200, 50).into_builder())
            .set_writer_version(version)
            .set_compression(codec)
            .set_column_dictionary_enabled("id".into(), false)
            .set_write_page_header_statistics(true);
        lake.commit(1, &[lake.foreign_file("a.parquet", columns, properties.build())]);
        lake.run("SET lake.update_method = 'patch'; UPDATE t SET v = 1").await;
        fs::remove_file(lake.path("t/a.parquet")).unwrap();

        let query = "SELECT sum(v), sum(id), sum(kind) FROM '$DIR/t' WHERE id BETWEEN 60 AND 259";
        let kinds: i64 = (60..260).filter(|row| row % 5 > 0).map(|row| row % 7).sum();
        assert_eq!(lake.run(query).await, [format!("200 31900 {kinds}")]);
        assert!(flip_bits_in(&lake, query, ".parquet", FLIPS / 2).await > FLIPS / 4);
    }
}

/// Without Weir's own block of checksums, a file is as another writer's that has page CRCs.
#[tokio::test]
async fn a_page_crc_is_checked_by_itself() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')
         AS SELECT 'sound' || value AS s FROM range(100)",
    )
    .await;
    let file = lake.path("t").join(lake.actions(0, "add")[0]["path"].as_str().unwrap());
    let mut bytes = fs::read(&file).unwrap();
    for (text, outcome) in [(&b"WCRC"[..], Some(100)), (b"sound50", None)] {
        let at = bytes.windows(text.len()).position(|window| window == text).unwrap();
        bytes[at] = b'w';
        fs::write(&file, &bytes).unwrap();
        let rows = lake.reopened().await.batches("SELECT s FROM t").await;
        assert_eq!(rows.ok().map(|rows| sorted_rows(&rows).len()), outcome);
    }
}

#[tokio::test]
async fn a_commit_that_has_lost_lines_stops_reads_and_writes_until_its_crc_is_deleted() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (id BIGINT, p BIGINT) PARTITIONED BY (p) LOCATION '$DIR/t';
         INSERT INTO t SELECT value, value FROM range(4)",
    )
    .await;
    let text = fs::read_to_string(lake.commit_path(1)).unwrap();
    fs::write(lake.commit_path(1), text.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    for statement in [
        "SELECT count(*) FROM t",
        "SELECT * FROM t WHERE p > 1",
        "INSERT INTO t VALUES (9, 9)",
        "DELETE FROM t WHERE p = 1",
        "ALTER TABLE t ADD COLUMN x INT",
        "SELECT * FROM lake_checkpoint('t')",
        "SELECT * FROM lake_changes('t')",
        "VACUUM t",
    ] {
        lake.reopened().await.refuses(statement, ErrorKind::Damaged, "delete that file").await;
    }
    // Another writer's commit, which has no `.crc`, does not hide it.
    lake.commit(2, &[json!({"commitInfo": {}})]);
    for statement in ["SELECT count(*) FROM t", "INSERT INTO t VALUES (9, 9)"] {
        lake.reopened().await.refuses(statement, ErrorKind::Damaged, "version 1").await;
    }
    fs::remove_file(lake.commit_path(1).with_extension("crc")).unwrap();
    lake.reopened().await.run("INSERT INTO t VALUES (9, 9)").await;
    assert_eq!(lake.rows().await.len(), 4);
}

#[tokio::test]
async fn the_version_of_a_lost_commit_is_not_taken_again() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS x; INSERT INTO t VALUES (2)").await;
    fs::remove_file(lake.commit_path(1)).unwrap();
    let other = lake.warehouse("$DIR", Default::default());
    for statement in ["INSERT INTO t VALUES (3)", "SELECT * FROM t"] {
        other.refuses(statement, ErrorKind::Damaged, "delete their .crc files").await;
    }
    fs::remove_file(lake.commit_path(1).with_extension("crc")).unwrap();
    assert_eq!(other.run("INSERT INTO t VALUES (3); SELECT * FROM t").await, ["1", "3"]);

    (0..=1).for_each(|version| fs::remove_file(lake.commit_path(version)).unwrap());
    other
        .refuses("CREATE TABLE u (x INT) LOCATION '$DIR/t'", ErrorKind::Damaged, "no commit")
        .await;
    assert!(!lake.commit_path(0).exists());
}

#[tokio::test]
async fn a_damaged_deletion_vector_is_named() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS x FROM range(100); DELETE FROM t WHERE x = 1").await;
    let mut files = lake.files().await.into_iter();
    let file = files.find(|file| file.extension().is_some_and(|own| own == "bin")).unwrap();
    let mut bytes = fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&file, bytes).unwrap();
    lake.refuses("SELECT * FROM t", ErrorKind::Damaged, file.to_str().unwrap()).await;
}

#[tokio::test]
async fn a_file_that_another_writer_logs_twice_is_no_damage() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'").await;
    let column = ("x", Arc::new(Int64Array::from(vec![1])) as _);
    let add = [lake.foreign_file("a.parquet", vec![column], layout(10, 10))];
    (1..=2).for_each(|version| lake.commit(version, &add));
    lake.run("SELECT * FROM lake_checkpoint('t'); INSERT INTO t VALUES (2)").await;
    lake.reopened().await.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(lake.rows().await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_crc_that_lists_files_counts_only_if_one_of_them_exists() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'").await;
    let column = ("x", Arc::new(Int64Array::from(vec![1])) as _);
    let add = lake.foreign_file("a.parquet", vec![column], layout(10, 10));
    let path = lake.commit_path(0).with_extension("crc");
    let mut checksum: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    (checksum["numFiles"], checksum["allFiles"]) = (1.into(), json!([add["add"]]));
    fs::write(path, checksum.to_string()).unwrap();
    lake.reopened().await.refuses("SELECT * FROM t", ErrorKind::Damaged, "1 files").await;
    fs::remove_file(lake.path("t/a.parquet")).unwrap();
    assert_eq!(lake.reopened().await.run("SELECT count(*) FROM t").await, ["0"]);
}
