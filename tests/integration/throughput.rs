//! The paths that only large writes take.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::arrow::ipc::writer::FileWriter;
use datafusion::parquet::basic::Compression;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::Options;

use crate::support::faults::FaultyStore;
use crate::support::{Lake, NO_MEMORY, cells, eventually, open_parquet, sorted_rows};

const UNCOMPRESSED: &str = "TBLPROPERTIES ('delta.parquet.compression.codec' = 'none')";

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_whole_on_either_side_of_the_size_at_which_it_passes_the_page_cache() {
    for (rows, budget) in [(4000, 1 << 30), (4200, 1 << 30), (9000, 1 << 30), (9000, 8 << 20)] {
        let lake = Lake::with_budget(budget);
        let query = format!(
            "SELECT value AS id, repeat(md5(value::STRING), 32) AS text FROM range({rows})"
        );
        lake.run(&format!(
            "CREATE TABLE t LOCATION '$DIR/t' {UNCOMPRESSED} AS {query}; UPDATE t SET id = id + 1"
        ))
        .await;
        assert!(lake.rows().await == lake.run(&query.replace("value AS id", "value + 1")).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn snappy_is_left_off_a_column_that_it_cannot_shrink() {
    let lake = Lake::new();
    let query = "SELECT md5(value::STRING) AS hash, 'the row whose number is ' || value AS text FROM range(20000)";
    let snappy = "TBLPROPERTIES ('delta.parquet.compression.codec' = 'snappy')";
    lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' {snappy} AS {query}")).await;
    let file =
        open_parquet(&lake.path("t").join(lake.actions(0, "add")[0]["path"].as_str().unwrap()));
    let codecs =
        Vec::from_iter(file.metadata().row_group(0).columns().iter().map(|c| c.compression()));
    assert_eq!(codecs, [Compression::UNCOMPRESSED, Compression::SNAPPY]);
    assert!(lake.rows().await == lake.run(query).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_stream_keeps_many_parts_on_their_way_to_a_slow_store() {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(64));
    datafusion_weir::register_with(&context, Options::new().with_memory_budget(8 << 30)).unwrap();
    let lake = Lake::over(context);
    let store = FaultyStore::install(&lake);
    lake.run(&format!("CREATE TABLE t (text STRING) LOCATION 'memory://bucket/t' {UNCOMPRESSED}"))
        .await;
    let gate = store.part_gate.lock().await;
    let wait_for_parts = async {
        // The store and the upload hold a clone too.
        eventually(async || Arc::strong_count(&store.part_gate) - 1 > 8).await;
        drop(gate);
    };
    let insert = "INSERT INTO t SELECT repeat(md5(value::STRING), 320) FROM range(8000)";
    tokio::join!(lake.run(insert), wait_for_parts);
    assert_eq!(
        lake.run("SELECT count(DISTINCT md5(text)), sum(length(text)) FROM t").await,
        ["8000 81920000"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn arrow_files_are_read_in_order_whole_or_in_ranges() {
    let lake = Lake::new();
    let batch = |first: i64| {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 50));
        let kinds = DictionaryArray::<Int32Type>::from_iter((0..50).map(|row| ["a", "b"][row % 2]));
        RecordBatch::try_from_iter([("kind", Arc::new(kinds) as ArrayRef), ("id", ids)]).unwrap()
    };
    let path = lake.path("s.arrow");
    let mut writer =
        FileWriter::try_new(std::fs::File::create(&path).unwrap(), &batch(0).schema()).unwrap();
    (0..40).for_each(|at| writer.write(&batch(50 * at)).unwrap());
    writer.finish().unwrap();

    let attach = lake.expand("CREATE EXTERNAL TABLE s STORED AS ARROW LOCATION '$DIR/s.arrow'");
    let plain = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    plain.sql(&attach).await.unwrap();
    for (lake, least) in [(Lake::new(), 1 << 30), (Lake::with_budget(NO_MEMORY), 1)] {
        let splits = format!("SET datafusion.optimizer.repartition_file_min_size = {least}");
        let deals = "SET datafusion.optimizer.enable_round_robin_repartition = false";
        lake.run(&format!("{attach}; {splits}; {deals}; SET lake.bound_all_queries = true")).await;
        for query in [
            "SELECT * FROM s",
            "SELECT id + 1, kind FROM s",
            "SELECT id FROM s",
            "SELECT count(*) FROM s",
        ] {
            let expected = plain.sql(query).await.unwrap().collect().await.unwrap();
            let (rows, metrics) = lake.measure(query).await;
            assert!(rows == sorted_rows(&expected), "{query}");
            assert_eq!(metrics.of("WeirArrowScanExec", "output_rows"), 2000, "{query}");
            assert!(least == 1 || cells(&lake.batches(query).await.unwrap()) == cells(&expected));
        }
    }

    lake.run(&format!("{attach}; SET lake.bound_all_queries = true")).await;
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, [&bytes[..8], &bytes[bytes.len() / 2..]].concat()).unwrap();
    assert!(lake.batches("SELECT * FROM s").await.is_err());
}

#[tokio::test]
async fn the_columns_of_arrow_files_in_one_folder_are_found_by_name() {
    let lake = Lake::new();
    lake.run(
        "SET lake.bound_all_queries = true;
         COPY (SELECT 1 AS a, 10 AS b) TO '$DIR/s/1.arrow';
         COPY (SELECT 20 AS b, 2 AS a) TO '$DIR/s/2.arrow';
         CREATE EXTERNAL TABLE s STORED AS ARROW LOCATION '$DIR/s/';
         CREATE EXTERNAL TABLE renamed (a BIGINT, c BIGINT) STORED AS ARROW LOCATION '$DIR/s/1.arrow'",
    )
    .await;
    assert_eq!(lake.run("SELECT a, b FROM s").await, ["1 10", "2 20"]);
    assert_eq!(lake.run("SELECT * FROM renamed").await, ["1 10"]);
}
