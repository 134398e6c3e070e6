//! The files that patching writes, and when it is chosen.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::{
    KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion_weir::ErrorKind;
use serde_json::json;

use crate::support::faults::{Fault, FaultyStore};
use crate::support::servers::Server;
use crate::support::{AMPLE_MEMORY, Lake, Metrics, NO_MEMORY, assert_error, layout};

const PATCH: &str = "SET lake.update_method = 'patch'";

/// How many files got vectors, were rewritten, and were patched.
fn ways(metrics: &Metrics) -> [usize; 3] {
    ["files_with_vectors", "files_rewritten", "files_patched"]
        .map(|way| metrics.of("WeirApplyExec", way))
}

/// A table whose one file, of 300 rows, is another writer's.
async fn foreign(lake: Lake, properties: WriterProperties) -> Lake {
    lake.run(&format!(
        "CREATE TABLE t (k BIGINT, v BIGINT, x DOUBLE, note STRING) LOCATION '$DIR/t'; {PATCH}"
    ))
    .await;
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..300));
    let x = Arc::new(Float64Array::from_iter_values((0..300).map(f64::from)));
    let notes = Arc::new(StringArray::from_iter_values((0..300).map(|k| format!("note {k}"))));
    let columns = vec![
        ("note", notes as _),
        ("unknown", numbers.clone()),
        ("k", numbers.clone()),
        ("v", numbers),
        ("x", x as _),
    ];
    lake.commit(1, &[lake.foreign_file("a.parquet", columns, properties)]);
    lake
}

fn added(lake: &Lake, version: u64) -> PathBuf {
    lake.path("t").join(lake.actions(version, "add")[0]["path"].as_str().unwrap())
}

fn footer(path: &PathBuf) -> ParquetMetaData {
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    reader.parse_and_finish(&File::open(path).unwrap()).unwrap()
}

#[tokio::test]
async fn other_columns_are_copied_with_all_that_describes_them() {
    let indexed = layout(100, 30)
        .into_builder()
        .set_compression(Compression::SNAPPY)
        .set_bloom_filter_enabled(true);
    let bare =
        layout(100, 30).into_builder().set_compression(Compression::GZIP(Default::default()));
    let bare =
        bare.set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true);
    for (properties, is_indexed, budget) in
        [(indexed, true, AMPLE_MEMORY), (bare, false, NO_MEMORY)]
    {
        let lake =
            foreign(Lake::with_budget(budget), properties.set_bloom_filter_max_ndv(100).build())
                .await;
        let (_, metrics) = lake.measure("UPDATE t SET v = -k WHERE k >= 150").await;
        assert_eq!(ways(&metrics), [0, 0, 1]);

        let paths = [1, 2].map(|version| added(&lake, version));
        let [old, new] = paths.each_ref().map(footer);
        assert_eq!(
            (new.num_row_groups(), new.file_metadata().schema_descr().num_columns()),
            (3, 4)
        );
        for (group, (from, to)) in
            (0..3).flat_map(|group| [(2, 0), (4, 2), (0, 3)].map(|leaves| (group, leaves)))
        {
            let chunks = [old.row_group(group).column(from), new.row_group(group).column(to)];
            let [before, after] = [0, 1].map(|side| {
                // The pages as they are stored. Their headers have gained CRCs.
                let stored = chunks[side].clone().into_builder();
                let stored = stored.set_compression(Compression::UNCOMPRESSED).build().unwrap();
                let file = Arc::new(File::open(&paths[side]).unwrap());
                let pages = SerializedPageReader::new(file, &stored, 100, None).unwrap();
                let pages = pages.map(Result::unwrap);
                (
                    Vec::from_iter(pages.map(|own| (own.encoding(), own.buffer().clone()))),
                    chunks[side].compression(),
                    chunks[side].statistics(),
                    chunks[side].column_descr(),
                )
            });
            assert_eq!(before, after);
            let [before, after] = [(&old, from), (&new, to)].map(|(footer, leaf)| {
                footer.offset_index().and(footer.column_index()).map(|index| &index[group][leaf])
            });
            assert_eq!((before, after.is_some()), (after, is_indexed));
        }
        let bloom = Sbbf::read_from_column_chunk(
            new.row_group(1).column(3),
            &File::open(&paths[1]).unwrap(),
        );
        assert!(
            !is_indexed
                || bloom
                    .unwrap()
                    .is_some_and(|bloom| bloom.check("note 150") && !bloom.check("note 5"))
        );

        assert_eq!(lake.rows().await.len(), 300);
        assert_eq!(
            lake.run("SELECT k, note FROM t WHERE v IN (149, -150, 150)").await,
            ["149 note 149", "150 note 150"]
        );
        let stats = lake.stats(2);
        assert_eq!(stats["minValues"], json!({"k": 0, "v": -299, "note": "note 0"}));
    }
}

#[tokio::test]
async fn copied_dates_keep_sparks_word_on_their_calendar() {
    let keys = ["org.apache.spark.legacyDateTime", "org.apache.spark.sql.parquet.row.metadata"];
    let notes = keys.map(|key| KeyValue::new(key.to_owned(), String::new())).to_vec();
    let lake = foreign(
        Lake::new(),
        WriterProperties::builder().set_key_value_metadata(Some(notes.clone())).build(),
    )
    .await;
    lake.run(
        "UPDATE t SET v = 0; ALTER TABLE t ADD COLUMN day DATE; UPDATE t SET day = '1500-01-01'",
    )
    .await;
    let kept = [2, 4].map(|version| {
        footer(&added(&lake, version)).file_metadata().key_value_metadata().cloned()
    });
    assert_eq!(kept, [Some(notes[..1].to_vec()), None]);
}

#[tokio::test]
async fn deleted_rows_stay_deleted_and_are_never_evaluated() {
    let lake = foreign(Lake::new(), layout(100, 30)).await;
    lake.run(
        "UPDATE t SET note = NULL WHERE k = 0; DELETE FROM t WHERE k = 0;
         ALTER TABLE t ADD CONSTRAINT c CHECK (v > 0); ALTER TABLE t ALTER COLUMN note SET NOT NULL;
         UPDATE t SET v = 1000 / k, note = 'new' WHERE k <> 7",
    )
    .await;
    assert_eq!(
        lake.actions(6, "add")[0]["deletionVector"],
        lake.actions(3, "add")[0]["deletionVector"]
    );
    assert_eq!(
        (lake.stats(2)["tightBounds"].clone(), lake.stats(6)["tightBounds"].clone()),
        (json!(false), json!(false))
    );
    assert_eq!(lake.run("SELECT count(note), min(v), max(v) FROM t").await, ["299 3 1000"]);
    lake.refuses("UPDATE t SET v = v - 3", ErrorKind::InvalidInput, "the constraint c").await;
    lake.refuses("UPDATE t SET note = NULL WHERE k = 9", ErrorKind::InvalidInput, "NOT NULL").await;
    assert_eq!(lake.run("SELECT files, deleted_rows FROM lake_health('t')").await, ["1 1"]);
    lake.run("SELECT * FROM lake_vacuum('t', retain_hours => 0, force => true)").await;
    assert_eq!(lake.run("SELECT count(note) FROM t").await, ["299"]);
}

#[tokio::test]
async fn the_logs_bounds_are_carried_over_or_made_anew() {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS k, 0.5 + value AS x, 0.5 AS y FROM range(3);
         {PATCH}; UPDATE t SET y = CASE k WHEN 1 THEN 'NaN'::DOUBLE ELSE 7 END; UPDATE t SET k = 9 WHERE k = 2"
    ))
    .await;
    assert_eq!(lake.stats(1)["tightBounds"], true);
    assert_eq!(lake.stats(2)["maxValues"], json!({"k": 9, "x": 2.5}));
    assert_eq!(lake.run("SELECT k FROM t WHERE y > 50").await, ["1"]);
}

#[tokio::test]
async fn a_patch_keeps_its_place_in_an_order_unless_it_changes_the_key() {
    let lake = foreign(Lake::new(), layout(100, 30)).await;
    lake.run("SELECT * FROM lake_compact('t', sort_by => 'v')").await;
    for (column, files) in [("k", 0), ("v", 1)] {
        lake.run(&format!("UPDATE t SET {column} = -{column}")).await;
        assert_eq!(
            lake.number("SELECT files_in FROM lake_compact('t', sort_by => 'v')").await,
            files
        );
    }
}

/// Rows with 128 bytes of noise in `a`, and as many more as it takes to fill `bytes`.
fn noisy(bytes: usize) -> String {
    format!(
        "SELECT value AS k, 0 AS v, sha512(concat(value)) || sha512(concat(-value)) AS a FROM range({})",
        bytes / 128
    )
}

#[tokio::test]
async fn each_file_goes_the_cheapest_way() {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' AS {}; INSERT INTO t {}",
        noisy(1200 << 10),
        noisy(8 << 10)
    ))
    .await;
    for (change, expected) in [
        ("v = 1 WHERE k % 10 = 0", [2, 0, 0]),
        ("v = 1 WHERE k % 2 = 0", [1, 0, 1]),
        ("v = 1", [0, 1, 1]),
        ("a = a || a WHERE k % 2 = 0", [2, 0, 0]),
        ("a = NULL WHERE k % 2 = 0", [2, 0, 0]),
        ("a = a || a WHERE k % 10 > 0", [1, 1, 0]),
    ] {
        let (_, metrics) = lake.measure(&format!("UPDATE t SET {change}")).await;
        assert_eq!(ways(&metrics), expected, "{change}");
        let logged = &lake.actions(lake.version().await, "commitInfo")[0]["operationMetrics"];
        let logged = ["numDeletionVectorsAdded", "numRewrittenFiles", "numPatchedFiles"]
            .map(|key| logged[key].clone());
        assert_eq!(logged, expected.map(|count| json!(count.to_string())));
        lake.run("RESTORE TABLE t TO VERSION AS OF 1").await;
    }
}

#[tokio::test]
async fn a_shuffled_source_is_sorted_on_disk_wherever_the_table_is() {
    for server in Server::and_disk() {
        let lake = Lake::with_budget(1 << 20).on(server.as_ref()).await;
        lake.run(&format!(
            "CREATE TABLE t LOCATION '$DIR/t' AS {}; {PATCH}; SET lake.merge_schema = true",
            noisy(2 << 20)
        ))
        .await;
        let (_, metrics) = lake
            .measure(
                "MERGE INTO t USING (SELECT value * 1009 % 16384 AS k FROM range(16384)) s ON t.k = s.k AND s.k % 9 > 0
                 WHEN MATCHED THEN UPDATE SET b = repeat(md5(concat(s.k)), 4)",
            )
            .await;
        assert!(metrics.of("WeirApplyExec", "spilled_bytes") > 0 && ways(&metrics)[..2] == [0, 0]);
        let right = "SELECT count(*) FROM t WHERE CASE k % 9 WHEN 0 THEN b IS NULL ELSE b = repeat(md5(concat(k)), 4) END";
        assert_eq!((lake.number(right).await, lake.rows().await.len()), (16384, 16384));
    }
}

/// The copied column is larger than a part of an upload.
#[tokio::test(flavor = "multi_thread")]
async fn a_fault_in_a_copy_leaves_nothing_behind() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run(
        "CREATE TABLE t LOCATION 'memory://bucket/t' TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')
         AS SELECT 0 AS v, repeat(md5(concat(value)), 3000) AS a FROM range(100)",
    )
    .await;
    let names = store.names().await;
    for request in 1.. {
        store.set(Some(Fault::Refuse(request)));
        let plan = lake.batches("UPDATE t SET v = 1").await;
        store.set(None);
        let Err(error) = plan else { if lake.version().await == 1 { break } else { continue } };
        assert_error(&error, ErrorKind::Storage, "an injected fault");
        assert_eq!(store.names().await, names);
    }
    assert_eq!(
        lake.run("SELECT metrics LIKE '%numPatchedFiles\":\"1%' FROM lake_history('t') LIMIT 1")
            .await,
        ["true"]
    );
    assert_eq!(lake.run("SELECT sum(v), count(DISTINCT md5(a)) FROM t").await, ["100 100"]);
}

/// With deletion vectors on both sides, these would have been united.
#[tokio::test]
async fn a_race_over_other_rows_of_the_file_is_no_conflict() {
    let (update, delete) = ("UPDATE t SET v = -1 WHERE k < 100", "DELETE FROM t WHERE k = 200");
    for method in ["patch", "rewrite"] {
        for (loser, winner) in [(update, delete), (delete, update)] {
            let lake = foreign(Lake::new(), layout(100, 30)).await;
            lake.run(&format!("SET lake.update_method = '{method}'")).await;
            let plan = lake.plan(loser).await;
            lake.run(winner).await;
            lake.execute(&plan).await.unwrap();
            assert_eq!(
                lake.run("SELECT count(*), count(*) FILTER (WHERE v = -1) FROM t").await,
                ["299 100"]
            );
            assert_eq!(Metrics(plan).of("WeirCommitExec", "replans"), 1);
        }
    }
}
