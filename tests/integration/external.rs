//! `COPY` and external tables, whose operators Weir replaces, give what DataFusion's own do.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use crate::support::{
    AMPLE_MEMORY, Lake, NO_MEMORY, cells, files_under, open_parquet, read_parquet, sorted_rows,
};

async fn bounded(budget: usize) -> Lake {
    let lake = Lake::with_budget(budget);
    lake.run("SET lake.bound_all_queries = true").await;
    lake
}

/// The rows that a session without Weir gets from the last of some statements.
async fn without_weir(lake: &Lake, statements: &[&str]) -> Vec<String> {
    let (context, mut rows) = (SessionContext::new(), vec![]);
    for statement in statements {
        rows = context.sql(&lake.expand(statement)).await.unwrap().collect().await.unwrap();
    }
    sorted_rows(&rows)
}

/// Asserts that `operator` reads the table `s` as DataFusion does, whole and in ranges.
async fn reads_alike(operator: &str, write: impl Fn(&Lake), attach: &str, rows: usize) {
    for (budget, least_split) in [(AMPLE_MEMORY, 1 << 30), (AMPLE_MEMORY, 1), (NO_MEMORY, 1)] {
        let lake = bounded(budget).await;
        write(&lake);
        lake.run(&format!("SET datafusion.optimizer.repartition_file_min_size = {least_split}"))
            .await;
        lake.batches(attach).await.unwrap();
        for query in ["SELECT * FROM s", "SELECT note, id + 1 FROM s", "SELECT count(*) FROM s"] {
            let (found, metrics) = lake.measure(query).await;
            assert!(found == without_weir(&lake, &[attach, query]).await, "{attach}; {query}");
            assert_eq!(metrics.of(operator, "output_rows"), rows, "{attach}; {query}");
        }
    }
}

/// Text that is now and then longer than a batch.
fn note(row: usize) -> String {
    "}é".repeat(if row % 400 == 7 { 100_000 } else { row % 50 })
}

#[tokio::test(flavor = "multi_thread")]
async fn csv() {
    let cases = [
        (",", "\n", "", ""),
        ("|", "\r\n", "\r\n", ", 'format.delimiter' '|'"),
        (",", "~", "~", ", 'format.terminator' '~'"),
        (",", "\n", "\n", ", 'format.newlines_in_values' 'true'"),
    ];
    for (delimiter, between, end, options) in cases {
        let inside = if options.contains("newlines") { "\n" } else { "" };
        let line = |row| format!("{row}{delimiter}\"{}\"\"{inside}\"", note(row));
        let text = format!("id{delimiter}note{between}{}{end}", (0..3000).map(line).join(between));
        let attach = format!(
            "CREATE EXTERNAL TABLE s (id INT, note TEXT) STORED AS CSV LOCATION '$DIR/s.csv'
             OPTIONS ('format.has_header' 'true'{options})"
        );
        reads_alike("WeirTextScanExec", |lake| lake.write("s.csv", &text), &attach, 3000).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn json() {
    let objects =
        || (0..3000).map(|row| format!(r#"{{"id":{row},"x":{{}},"note":"{}"}}"#, note(row)));
    let attach =
        "CREATE EXTERNAL TABLE s (id INT, note TEXT) STORED AS JSON LOCATION '$DIR/s.json'";
    let lines = objects().join("\n");
    reads_alike("WeirTextScanExec", |lake| lake.write("s.json", &lines), attach, 3000).await;

    let lake = bounded(NO_MEMORY).await;
    lake.write("s.json", &lines);
    let expected = without_weir(&lake, &[attach, "SELECT * FROM s"]).await;
    lake.write("s.json", format!(" [{}]\n", objects().join(",\n ")));
    let array = format!("{attach} OPTIONS ('format.newline_delimited' 'false'); SELECT * FROM s");
    assert!(lake.run(&array).await == expected);
    lake.write("s.json", r#"[{"id":1},{"id":2},"#);
    lake.fails("SELECT * FROM s", "ends before its JSON array does").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn arrow_streams() {
    let write = |lake: &Lake| {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
        let notes: ArrayRef = Arc::new(StringArray::from_iter_values((0..1000).map(note)));
        let rows = RecordBatch::try_from_iter([("id", ids), ("note", notes)]).unwrap();
        for name in ["a.arrow", "b.arrow"] {
            let file = File::create(lake.path(name)).unwrap();
            let mut writer = StreamWriter::try_new(file, rows.schema_ref()).unwrap();
            [&rows, &rows.slice(5, 500)].into_iter().for_each(|rows| writer.write(rows).unwrap());
            writer.finish().unwrap();
        }
    };
    let attach = "CREATE EXTERNAL TABLE s STORED AS ARROW LOCATION '$DIR/'";
    reads_alike("WeirArrowStreamScanExec", write, attach, 3000).await;
}

#[tokio::test]
async fn a_row_that_is_too_large_is_refused() {
    let lake = bounded(NO_MEMORY).await;
    lake.write("s.csv", format!("id,note\n1,{}\n", "x".repeat(9 << 20)));
    lake.run("CREATE EXTERNAL TABLE s (id INT, note TEXT) STORED AS CSV LOCATION '$DIR/s.csv'")
        .await;
    lake.fails("SELECT * FROM s", "the limit on one row").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_copy_writes_one_file_for_each_value() {
    let rows = "SELECT value AS id, (value % 40)::TEXT AS p, 'q' || (value % 2)::TEXT AS q FROM range(20000)";
    for (format, budget) in
        ["parquet", "csv", "json", "arrow"].into_iter().cartesian_product([AMPLE_MEMORY, NO_MEMORY])
    {
        let lake = bounded(budget).await;
        let copy = format!("COPY ({rows}) TO '$DIR/s/' STORED AS {format} PARTITIONED BY (p, q)");
        let (count, metrics) = lake.measure(&copy).await;
        assert_eq!(
            (&*count[0], metrics.of("WeirCopyExec", "output_rows")),
            ("20000", 1),
            "{format}"
        );
        assert_eq!(files_under(&lake.path("s")).len(), 40, "{format}");
        let attach = format!(
            "CREATE EXTERNAL TABLE s (id BIGINT, p TEXT, q TEXT) STORED AS {format} LOCATION '$DIR/s/'
             PARTITIONED BY (p, q)"
        );
        let copied = without_weir(&lake, &[&attach, "SELECT * FROM s"]).await;
        assert!(copied == without_weir(&lake, &[rows]).await, "{format}");
    }
}

#[tokio::test]
async fn a_copy_loses_no_null_partition_no_infinity_and_no_column() {
    let lake = bounded(AMPLE_MEMORY).await;
    let copy = "COPY (VALUES (1, 0, DATE '1970-01-01'), (2, NULL, NULL)) TO '$DIR/s/'
        STORED AS PARQUET PARTITIONED BY (column2, column3)";
    lake.fails(copy, "'column2' has a null").await;
    assert!(files_under(&lake.path("s")).is_empty());
    lake.fails("COPY (SELECT ['inf'::DOUBLE] AS x) TO '$DIR/s.json'", "'x' has a NaN or").await;
    let twice = "COPY (SELECT * FROM range(2) a, range(3) b) TO '$DIR/s.parquet'";
    lake.fails(twice, "two columns named 'value'").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_fails_leaves_the_old_file() {
    let lake = bounded(AMPLE_MEMORY).await;
    for name in ["s.parquet", "s.csv", "s.json", "s.arrow"] {
        lake.run(&format!("COPY (SELECT 7 AS n) TO '$DIR/{name}'")).await;
        let old = std::fs::read(lake.path(name)).unwrap();
        let rows = "SELECT 1 / (value - 200000) AS n FROM range(300000)";
        lake.fails(&format!("COPY ({rows}) TO '$DIR/{name}'"), "zero").await;
        assert!(std::fs::read(lake.path(name)).unwrap() == old, "{name}");
    }
    // These fail as they are encoded.
    let days = "SELECT (value / 20000 * 2000000000)::INT::DATE AS d FROM range(20001)";
    for (name, rows, cause) in [
        ("s.csv", "SELECT [2000000000::INT::DATE]", "outside the calendar"),
        ("s.csv", days, "Date32"),
        ("s.json", "SELECT map([1], [2])", "keys"),
        ("s.json", days, "'d' has a date outside the calendar"),
    ] {
        lake.fails(&format!("COPY ({rows}) TO '$DIR/{name}'"), cause).await;
        assert_eq!(lake.run(&format!("SELECT * FROM '$DIR/{name}'")).await, ["7"], "{rows}");
    }
    // Nor does a folder get the files of the writers that had no error.
    let days = "SELECT ((value = 30000)::INT * 2000000000)::DATE FROM range(500000)";
    lake.fails(&format!("COPY ({days}) TO '$DIR/days/' STORED AS CSV"), "Date32").await;
    assert!(files_under(&lake.path("days")).is_empty());
}

/// Row groups of a megabyte each would soon pass the limit on footers.
#[tokio::test(flavor = "multi_thread")]
async fn a_wide_copy_gets_larger_row_groups() {
    let lake = bounded(NO_MEMORY).await;
    let columns = (0..1000).map(|column| format!("value + {column} AS c{column}")).join(", ");
    lake.run(&format!("COPY (SELECT {columns} FROM range(6000)) TO '$DIR/s.parquet'")).await;
    assert!(open_parquet(&lake.path("s.parquet")).metadata().num_row_groups() < 20);
    let sums = "SELECT count(*), sum(c0), min(c999 - c0), max(c999 - c0) FROM '$DIR/s.parquet'";
    assert_eq!(lake.run(sums).await, ["6000 17997000 999 999"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_keeps_its_order() {
    let rows =
        "SELECT value AS id, value % 3 AS p, {a: [value]} AS s FROM range(60000) ORDER BY id DESC";
    for clause in ["", "PARTITIONED BY (p)"] {
        let lake = bounded(NO_MEMORY).await;
        lake.run(&format!("COPY ({rows}) TO '$DIR/out/s.parquet' {clause}")).await;
        let mut count = 0;
        for file in files_under(&lake.path("out")) {
            let rows = cells(&read_parquet(&file));
            let ids = rows.iter().map(|row| row[0].parse::<i64>().unwrap());
            assert!(ids.rev().is_sorted(), "{clause}");
            assert!(rows.iter().all(|row| row[row.len() - 1] == format!("{{a: [{}]}}", row[0])));
            count += rows.len();
        }
        assert_eq!(count, 60000);
    }
}
