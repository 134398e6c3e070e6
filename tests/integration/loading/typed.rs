//! Parquet and Arrow as other programs write them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, IntervalYearMonthArray, RecordBatch,
    StructArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};

use super::{fails, read};
use crate::support::{Lake, NO_MEMORY, write_parquet};

#[tokio::test]
async fn every_layout_makes_a_table_and_is_appended_to_it() {
    let lake = Lake::new();
    let columns = [
        "arrow_cast(s, 'Utf8View')",
        "arrow_cast(s, 'LargeUtf8')",
        "arrow_cast(s, 'Dictionary(Int8, Utf8)')",
        "arrow_cast(s, 'BinaryView')",
        "NULL",
        "[NULL]",
    ];
    let columns =
        Vec::from_iter(columns.iter().enumerate().map(|(at, own)| format!("{own} AS c{at}")));
    let query = format!(
        "SELECT {}, s, l FROM (VALUES ('a', [1, 2]), ('a', NULL), (NULL, [3, 4])) v(s, l)",
        columns.join(", ")
    );
    let rows = &lake.batches(&query).await.unwrap()[0];
    let item = Arc::new(Field::new("item", DataType::Int64, true));
    let runs = DataType::RunEndEncoded(
        Field::new("run_ends", DataType::Int32, false).into(),
        Field::new("values", DataType::Utf8, true).into(),
    );
    let layouts = [
        (6, runs),
        (7, DataType::ListView(item.clone())),
        (7, DataType::LargeListView(item.clone())),
        (7, DataType::LargeList(item.clone())),
        (7, DataType::FixedSizeList(item, 2)),
    ];
    let others =
        layouts.map(|(at, kind)| datafusion::arrow::compute::cast(rows.column(at), &kind).unwrap());
    let arrays = rows.columns()[..6].iter().cloned().chain(others).enumerate();
    let rows = RecordBatch::try_from_iter(arrays.map(|(at, own)| (format!("c{at}"), own))).unwrap();
    let mut file = FileWriter::try_new(vec![], &rows.schema()).unwrap();
    file.write(&rows).and_then(|()| file.finish()).unwrap();
    lake.write("a.arrow", file.into_inner().unwrap());

    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS FROM '$DIR/a.arrow'; INSERT INTO t FROM '$DIR/a.arrow'").await;
    assert_eq!(lake.rows().await.len(), 6);
    assert_eq!(
        lake.run("SELECT DISTINCT * FROM t").await,
        [
            "NULL NULL NULL NULL NULL [NULL] NULL [3, 4] [3, 4] [3, 4] [3, 4]",
            "a a a 61 NULL [NULL] a NULL NULL NULL NULL",
            "a a a 61 NULL [NULL] a [1, 2] [1, 2] [1, 2] [1, 2]"
        ]
    );
    lake.run("CREATE TABLE u (c4 STRUCT<x INT>, c5 INT[]) LOCATION '$DIR/u'").await;
    assert_eq!(lake.run("INSERT INTO u SELECT c4, c5 FROM '$DIR/a.arrow'").await, ["3"]);
}

#[tokio::test]
async fn files_that_differ_are_read_as_the_union_of_their_types() {
    let lake = Lake::new();
    let time =
        |unit| format!("arrow_cast('2025-01-31 10:00:00.123456', 'Timestamp({unit}, None)')");
    for (name, row) in [
        ("a", format!("{{a: 1}} AS v, {} AS at, NULL AS n, [{{x: 1}}] AS l", time("Millisecond"))),
        (
            "b",
            format!(
                "{{b: 'x', a: 2.0::INT}} AS v, {} AS at, 5 AS n, [{{y: true}}] AS l",
                time("Nanosecond")
            ),
        ),
    ] {
        lake.run(&format!("COPY (SELECT {row}) TO '$DIR/in/{name}.parquet'")).await;
    }
    assert_eq!(
        read(&lake, "'$DIR/in'").await[1..],
        [
            "{a: 1, b: NULL}|2025-01-31T10:00:00.123|NULL|[{x: 1, y: NULL}]",
            "{a: 2, b: x}|2025-01-31T10:00:00.123456|5|[{x: NULL, y: true}]"
        ]
    );
    lake.run("COPY (SELECT 1 AS at) TO '$DIR/in/c.parquet'").await;
    fails(&lake, "FROM '$DIR/in'", &["c.parquet', column 'at'", "load them apart"]).await;

    for (name, value) in [("a", "1"), ("b", "2.5")] {
        lake.run(&format!("COPY (SELECT {value} AS v) TO '$DIR/numbers/{name}.parquet'")).await;
    }
    fails(&lake, "FROM '$DIR/numbers'", &["b.parquet', column 'v'", "types"]).await;
    assert_eq!(
        lake.run("FROM read_parquet('$DIR/numbers', types => 'v DOUBLE')").await,
        ["1.0", "2.5"]
    );
}

#[tokio::test]
async fn a_parquet_interval_is_refused_since_it_would_lose_its_months() {
    let lake = Lake::new();
    let months: ArrayRef = Arc::new(IntervalYearMonthArray::from(vec![14]));
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let rows = RecordBatch::try_from_iter([("id", ids), ("term", months)]).unwrap();
    write_parquet(&lake.path("a.parquet"), &rows, Default::default());
    lake.run("CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '$DIR/a.parquet'").await;
    for relation in ["'$DIR/a.parquet'", "e"] {
        let load =
            format!("CREATE TABLE t LOCATION '$DIR/t' AS SELECT term::STRING AS a FROM {relation}");
        fails(&lake, &load, &["a.parquet', column 'term'", "INTERVAL"]).await;
        assert_eq!(lake.run(&format!("SELECT id FROM {relation}")).await, ["1"]);
    }
}

#[tokio::test]
async fn a_duration_or_a_period_is_never_a_bare_number() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (wait BIGINT) LOCATION '$DIR/t'").await;
    lake.run(
        "COPY (SELECT arrow_cast(90000, 'Duration(Millisecond)') AS wait) TO '$DIR/a.parquet'",
    )
    .await;
    for write in ["CREATE TABLE u LOCATION '$DIR/u' AS", "INSERT INTO t"] {
        fails(&lake, &format!("{write} FROM '$DIR/a.parquet'"), &["'wait'", "Duration"]).await;
    }
    lake.run("INSERT INTO t SELECT date_part('epoch', wait) FROM '$DIR/a.parquet'").await;
    assert_eq!(lake.rows().await, ["90"]);

    let note = HashMap::from([("ARROW:extension:name".to_owned(), "pandas.period".to_owned())]);
    let fields = vec![
        Field::new("id", DataType::Int64, true),
        Field::new("month", DataType::Int64, true).with_metadata(note),
    ];
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![660]));
    let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), vec![numbers; 2]).unwrap();
    write_parquet(&lake.path("b.parquet"), &rows, Default::default());
    fails(&lake, "FROM '$DIR/b.parquet'", &["'month'", "period", "to_timestamp"]).await;
    assert_eq!(lake.run("SELECT id FROM '$DIR/b.parquet'").await, ["660"]);

    let nested = [("sale", Arc::new(StructArray::from(rows)) as ArrayRef)];
    write_parquet(
        &lake.path("c.parquet"),
        &RecordBatch::try_from_iter(nested).unwrap(),
        Default::default(),
    );
    fails(&lake, "FROM '$DIR/c.parquet'", &["'sale'", "period"]).await;
}

#[tokio::test]
async fn an_arrow_batch_or_dictionary_is_measured_before_it_is_read() {
    let lake = Lake::with_budget(NO_MEMORY);
    let zeros: ArrayRef = Arc::new(Int64Array::from(vec![0; 9 << 20]));
    let dictionary = Arc::new(DictionaryArray::new(Int32Array::from(vec![0]), Arc::clone(&zeros)));
    let mut files = vec![b"\xff\xff\xff\xff\xff\xff\xff\x7fabcdefgh".to_vec()];
    for column in [zeros, dictionary] {
        let rows = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let options =
            IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap();
        let mut file =
            FileWriter::try_new_with_options(vec![], &rows.schema(), options.clone()).unwrap();
        let mut stream =
            StreamWriter::try_new_with_options(vec![], &rows.schema(), options).unwrap();
        file.write(&rows).and(stream.write(&rows)).and(file.finish()).unwrap();
        files.extend([file.into_inner().unwrap(), stream.into_inner().unwrap()]);
    }
    for contents in files {
        lake.write("a.arrow", contents);
        fails(&lake, "SELECT sum(n) FROM '$DIR/a.arrow'", &["a.arrow'", "raise the memory limit"])
            .await;
    }
}

#[tokio::test]
async fn an_arrow_stream_is_read_whole_or_refused() {
    let lake = Lake::new();
    let rows = lake
        .batches("SELECT arrow_cast(concat(value), 'Dictionary(Int8, Utf8)') AS s FROM range(2)")
        .await
        .unwrap();
    let other = lake
        .batches("SELECT arrow_cast(concat(value), 'Dictionary(Int8, Utf8)') AS s FROM range(7, 8)")
        .await
        .unwrap();
    let mut stream = StreamWriter::try_new(vec![], &rows[0].schema()).unwrap();
    rows.iter().chain(&other).for_each(|batch| stream.write(batch).unwrap());
    let whole = stream.into_inner().unwrap();
    lake.write("a.arrows", &whole);
    assert_eq!(lake.run("FROM '$DIR/a.arrows'").await, ["0", "1", "7"]);
    for contents in [whole[..whole.len() - 12].to_vec(), whole.repeat(2)] {
        lake.write("a.arrows", contents);
        fails(&lake, "FROM '$DIR/a.arrows'", &["a.arrows' is cut short"]).await;
    }
}

/// Polars wrote the file: `a` is an `Int128`, `d` a duration of a second, and `n` the number 1.
#[tokio::test]
async fn a_duration_is_no_bare_number_when_the_footers_arrow_schema_cannot_be_read() {
    let lake = Lake::new();
    lake.write("a.parquet", include_bytes!("polars_int128.parquet"));
    fails(&lake, "SELECT a FROM '$DIR/a.parquet'", &["'a'", "128 bits"]).await;
    fails(&lake, "SELECT d FROM '$DIR/a.parquet'", &["'d'", "durations"]).await;
    assert_eq!(lake.run("SELECT n FROM '$DIR/a.parquet'").await, ["1"]);
}
