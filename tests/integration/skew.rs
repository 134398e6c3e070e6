//! Files whose values are far from the mean sizes in their footers are still read in small batches.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, Int64Array, ListArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::support::{Lake, NO_MEMORY, layout};

const ROWS: i64 = 6000;
const MAX_BATCH_BYTES: usize = 5 << 20;

fn ids() -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(0..ROWS))
}

fn is_large(id: i64) -> bool {
    (2000..2200).contains(&id) || id == ROWS - 1
}

/// Asserts that `t` has the rows of `expected`, with and without some deleted.
async fn assert_rows(lake: &Lake, columns: &str, expected: &str) {
    for (change, kept) in [("SELECT 1", "true"), ("DELETE FROM t WHERE id % 7 = 0", "id % 7 <> 0")]
    {
        lake.run(change).await;
        let batches = lake.batches("SELECT * FROM t").await.unwrap();
        let bytes = |batch: &RecordBatch| {
            batch
                .columns()
                .iter()
                .map(|column| column.to_data().get_slice_memory_size().unwrap())
                .sum::<usize>()
        };
        assert!(batches.iter().map(bytes).max().unwrap() < MAX_BATCH_BYTES);
        for filter in [kept.to_owned(), format!("{kept} AND id BETWEEN 2100 AND 4321")] {
            assert_eq!(
                lake.run(&format!("SELECT id, {columns} FROM t WHERE {filter}")).await,
                lake.run(&format!(
                    "SELECT id, {expected} FROM range({ROWS}) AS r(id) WHERE {filter}"
                ))
                .await
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_values_among_short_ones() {
    let without_sizes = || {
        WriterProperties::builder()
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
    };
    for properties in [
        without_sizes().build(),
        without_sizes().set_dictionary_enabled(false).set_write_batch_size(4).build(),
        layout(1 << 20, 100),
    ] {
        let lake = Lake::with_budget(NO_MEMORY);
        lake.run("CREATE TABLE t (id BIGINT, blob BINARY) LOCATION '$DIR/t'").await;
        let blobs = BinaryArray::from_iter_values(
            (0..ROWS).map(|id| vec![b'x'; if is_large(id) { 100_000 } else { 1 }]),
        );
        lake.commit(
            1,
            &[lake.foreign_file(
                "a.parquet",
                vec![("id", ids()), ("blob", Arc::new(blobs))],
                properties,
            )],
        );
        let expected = "CASE WHEN id / 200 = 10 OR id = 5999 THEN 100000 ELSE 1 END";
        assert_rows(&lake, "octet_length(blob::STRING)", expected).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_lists_among_short_ones() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t (id BIGINT, items ARRAY<BIGINT>) LOCATION '$DIR/t'").await;
    let items = (0..ROWS).map(|id| Some(vec![Some(id); if is_large(id) { 5000 } else { 1 }]));
    let items = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(items));
    lake.commit(
        1,
        &[lake.foreign_file(
            "a.parquet",
            vec![("id", ids()), ("items", items)],
            layout(1 << 20, 1000),
        )],
    );
    let expected = "id + 0 AS item, CASE WHEN id / 200 = 10 OR id = 5999 THEN 5000 ELSE 1 END";
    assert_rows(&lake, "items[1], cardinality(items)", expected).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn more_columns_than_a_page_of_each_would_fit() {
    let lake = Lake::with_budget(NO_MEMORY);
    let names: Vec<_> = (0..120).map(|column| format!("c{column}")).collect();
    lake.run(&format!(
        "CREATE TABLE t (id BIGINT, {} BIGINT) LOCATION '$DIR/t'",
        names.join(" BIGINT, ")
    ))
    .await;
    let column = |factor: i64| {
        Arc::new(Int64Array::from_iter_values((0..ROWS).map(|id| id * factor))) as ArrayRef
    };
    let columns = names.iter().zip(1..).map(|(name, factor)| (&**name, column(factor)));
    let columns = [("id", ids())].into_iter().chain(columns).collect();
    lake.commit(1, &[lake.foreign_file("a.parquet", columns, WriterProperties::default())]);
    let (_, metrics) = lake.measure("SELECT * FROM t LIMIT 3000").await;
    assert!(metrics.of("WeirScanExec", "spilled_bytes") > 0);
    assert_rows(&lake, &names.join(" + "), "id * 120 * 121 / 2").await;
}

#[tokio::test]
async fn a_long_string_beside_a_long_list() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT CASE value WHEN 0 THEN [repeat('x', 50000)]
           WHEN 1 THEN array_repeat('a', 10000) ELSE ['a', 'b'] END AS items FROM range(1000)",
    )
    .await;
    assert_eq!(lake.run("SELECT sum(cardinality(items)) FROM t").await, ["11997"]);
    assert!(lake.batches("SELECT * FROM t").await.unwrap().len() < 100);
}
