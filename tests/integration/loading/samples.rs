//! Files that are larger than their samples, and than a block.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use object_store::ObjectStoreExt;

use super::{fails, read};
use crate::support::faults::FaultyStore;
use crate::support::{Lake, NO_MEMORY, cells};

/// So many rows of [`PADDING`] are more than a sample.
const ROWS: usize = 2_400;
const PADDING: usize = 1_000;

/// A file with a wide first column, whose other fields are `usual` in all but its last row.
fn late_csv(header: &str, usual: &str, last: &str) -> String {
    let padding = "x".repeat(PADDING);
    format!("pad,{header}\n{}end,{last}\n", format!("{padding},{usual}\n").repeat(ROWS))
}

#[tokio::test]
async fn a_table_is_as_a_query_shows_it_whatever_comes_after_the_sample() {
    let lake = Lake::new();
    for (usual, last, kind, values) in [
        ("1", "2", "Int64", ["1", "2"]),
        ("1", "1.0", "Float64", ["1.0", "1.0"]),
        ("1", "007", "Utf8", ["1", "007"]),
        ("1", "12E3", "Utf8", ["1", "12E3"]),
        ("12E3", "2.5", "Float64", ["12000.0", "2.5"]),
        (
            "0.5",
            "0.12345678901234567891",
            "Decimal128(38, 20)",
            ["0.50000000000000000000", "0.12345678901234567891"],
        ),
        ("true", "yes", "Utf8", ["true", "yes"]),
        ("", "7", "Int64", ["NULL", "7"]),
        ("2025-01-31", "2025-01-31 00:00", "Timestamp(µs)", ["2025-01-31T00:00:00"; 2]),
        (
            "2025-01-31 10:00:00",
            "2025-01-31 10:00:00Z",
            "Utf8",
            ["2025-01-31 10:00:00", "2025-01-31 10:00:00Z"],
        ),
        ("03/04/2025", "31/01/2025", "Date32", ["2025-04-03", "2025-01-31"]),
        ("1.234", "\"1.234,5\"", "Utf8", ["1.234", "1.234,5"]),
    ] {
        lake.write("a.csv", late_csv("v", usual, last));
        lake.run("CREATE OR REPLACE TABLE t LOCATION '$DIR/t' AS SELECT pad = 'end' AS is_last, v FROM '$DIR/a.csv'").await;
        for relation in ["t", "(SELECT pad = 'end' AS is_last, v FROM '$DIR/a.csv')"] {
            let found =
                read(&lake, &format!("(SELECT DISTINCT * FROM {relation}) ORDER BY 1")).await;
            assert_eq!(
                found[0].replace("Utf8View", "Utf8"),
                format!("is_last Boolean, v {kind}"),
                "{last}"
            );
            assert_eq!(found[1..], [format!("false|{}", values[0]), format!("true|{}", values[1])]);
        }
        assert_eq!(lake.number("SELECT count(*) FROM t").await, ROWS as u64 + 1);
    }
}

#[tokio::test]
async fn a_write_that_starts_again_commits_once_with_its_application_version() {
    let lake = Lake::new();
    let row = format!("{{\"id\": 1, \"pad\": \"{}\"}}\n", "x".repeat(PADDING));
    lake.write("a.json", row.repeat(ROWS) + r#"{"id": 2.5, "note": "late", "pad": ""}"#);
    let create = "CREATE OR REPLACE TABLE t (id DOUBLE, pad STRING, note STRING) LOCATION '$DIR/t'";
    for (version, write) in (1..).zip([
        "INSERT INTO t BY NAME SELECT * FROM '$DIR/a.json'",
        "INSERT INTO t (id, note) SELECT id / 1, note FROM '$DIR/a.json'",
        "MERGE INTO t USING '$DIR/a.json' s ON t.id = s.id WHEN NOT MATCHED THEN INSERT (id, note) VALUES (id + 0, CASE WHEN id > 2 THEN 'late' END)",
    ]) {
        lake.run(create).await;
        let before = lake.version().await;
        let set = format!("SET lake.app_id = 'feed'; SET lake.app_version = {version}");
        assert_eq!(lake.run(&format!("{set}; {write}")).await, [(ROWS + 1).to_string()]);
        lake.run(&format!("{set}; {write}")).await;
        assert_eq!(lake.version().await, before + 1);
        assert_eq!(lake.run("SELECT count(*), max(id), max(note) FROM t").await, [format!("{} 2.5 late", ROWS + 1)]);
    }
}

#[tokio::test]
async fn a_write_is_never_left_with_what_only_the_sample_says() {
    let lake = Lake::new();
    let create = "CREATE OR REPLACE TABLE t LOCATION '$DIR/t' AS";
    lake.write("a.csv", late_csv("v", "1", "01234"));
    for nothing in ["LIMIT 0", "LIMIT 1", "WHERE 1 = 0"] {
        lake.run(&format!(
            "{create} SELECT * FROM '$DIR/a.csv' {nothing}; INSERT INTO t FROM '$DIR/a.csv'"
        ))
        .await;
        assert_eq!(lake.run("SELECT min(v) FROM t").await, ["01234"], "{nothing}");
    }

    lake.write("a.csv", late_csv("v", "1", "2.5"));
    lake.run("INSERT OVERWRITE t SELECT '', v / 2 FROM '$DIR/a.csv' LIMIT 1").await;
    assert_eq!(lake.run("SELECT v FROM t").await, ["0.5"]);

    // The column is empty in the sample, where only the table says what it is.
    lake.write("a.csv", late_csv("v", "", "007"));
    lake.run("CREATE TABLE u (v INT, tag STRING) LOCATION '$DIR/u'").await;
    lake.run("INSERT INTO u SELECT v, concat('X', v) FROM '$DIR/a.csv'").await;
    assert_eq!(lake.run("SELECT * FROM u WHERE v > 0").await, ["7 X007"]);

    // Only a column that is not loaded shows what the comma is.
    lake.write(
        "a.csv",
        late_csv("n,x", "1|234,1", "1|234,1|002.5").replace(',', ";").replace('|', ","),
    );
    lake.run(&format!("{create} SELECT n FROM '$DIR/a.csv'")).await;
    assert_eq!(lake.run("SELECT DISTINCT n FROM t").await, ["1234"]);
}

#[tokio::test]
async fn a_write_that_stops_reading_early_has_the_types_of_every_value() {
    let lake = Lake::new();
    lake.write("a.csv", late_csv("v", "1", "1.5"));
    // As integers, the first row would do. As doubles, none does.
    let exists = "EXISTS (SELECT 1 FROM '$DIR/a.csv' WHERE v / 2 = 0)";
    let merge = "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED AND";
    for (write, rows) in [
        (format!("DELETE FROM t WHERE {exists}"), &["1"][..]),
        (format!("DELETE FROM t WHERE NOT {exists}"), &[]),
        (format!("UPDATE t SET id = 2 WHERE {exists}"), &["1"]),
        (format!("UPDATE t SET id = CASE WHEN {exists} THEN 2 ELSE 3 END"), &["3"]),
        (format!("INSERT INTO t SELECT 2 WHERE {exists}"), &["1"]),
        (format!("INSERT OVERWRITE t SELECT CASE WHEN {exists} THEN 2 ELSE 3 END"), &["3"]),
        (format!("CREATE OR REPLACE TABLE t LOCATION '$DIR/t' AS SELECT 2 WHERE {exists}"), &[]),
        (format!("{merge} {exists} THEN DELETE"), &["1"]),
    ] {
        lake.run("CREATE OR REPLACE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS id").await;
        lake.run(&write).await;
        assert_eq!(lake.rows().await, rows, "{write}");
    }

    // As integers, the two lists cancel out, and the optimizer drops the scan.
    lake.write("a.csv", late_csv("v", "1", "01"));
    let lists = "v IN ('01', '2', '3', '4') AND v NOT IN ('1', '2', '3', '4')";
    lake.run(&format!("INSERT OVERWRITE t SELECT 7 FROM '$DIR/a.csv' WHERE {lists}")).await;
    assert_eq!(lake.rows().await, ["7"]);
}

#[tokio::test]
async fn one_decimal_comma_among_commas_does_not_make_a_point_a_thousands_mark() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (pad STRING, v DOUBLE) LOCATION '$DIR/t'").await;
    for text in ["pad,v\na,1.234\nb,\"1,5\"\n".to_owned(), late_csv("v", "1.234", "\"1,5\"")] {
        lake.write("a.csv", text);
        fails(&lake, "INSERT INTO t FROM '$DIR/a.csv'", &["line 2", "1.234", "decimal"]).await;
        lake.run("INSERT OVERWRITE t FROM read_csv('$DIR/a.csv', decimal => ',')").await;
        assert_eq!(lake.run("SELECT DISTINCT v FROM t ORDER BY v").await, ["1.5", "1234.0"]);
    }
}

#[tokio::test]
async fn the_lines_of_a_long_field_are_not_rows() {
    let lake = Lake::new();
    lake.write(
        "a.csv",
        format!("id,body\n1,\"Intro\n\n{}\"\n", "alpha, beta, gamma\n".repeat(20_000)),
    );
    assert_eq!(lake.run("SELECT id, length(body) FROM '$DIR/a.csv'").await, ["1 380007"]);
}

#[tokio::test]
async fn only_the_sample_is_read_for_a_limit_or_a_description() {
    let lake = Lake::new();
    lake.write("a.csv", late_csv("v", "1", "\"never closed"));
    assert_eq!(lake.run("SELECT v + 1 FROM '$DIR/a.csv' LIMIT 2 OFFSET 5").await, ["2", "2"]);
    assert_eq!(lake.run("DESCRIBE '$DIR/a.csv'").await, ["pad STRING YES NO", "v BIGINT YES NO"]);
    for clause in ["", "LIMIT 2000", "WHERE v > 1 LIMIT 1", "ORDER BY v LIMIT 1"] {
        fails(&lake, &format!("SELECT * FROM '$DIR/a.csv' {clause}"), &["line 2402", "quote"])
            .await;
    }
    // Only the last row shows the order of the day and the month.
    lake.write("a.csv", late_csv("v", "03/04/2025", "1/31/2025"));
    assert_eq!(lake.run("SELECT v FROM '$DIR/a.csv' LIMIT 1").await, ["2025-03-04"]);
}

#[tokio::test]
async fn a_write_reads_a_file_once_beside_its_sample() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run("CREATE TABLE t (pad STRING, v DECIMAL(5, 2)) LOCATION '$DIR/t'").await;
    let mut requests = vec![];
    for last in ["1", "1.5"] {
        store.put(&"a.csv".into(), late_csv("v", "1", last).into()).await.unwrap();
        for write in ["INSERT INTO t", "CREATE OR REPLACE TABLE u LOCATION '$DIR/u' AS"] {
            store.set(None);
            lake.run(&format!("{write} SELECT * FROM 'memory://bucket/a.csv'")).await;
            requests.push(store.set(None));
        }
    }
    // Only the new table, whose type changes, needs a survey of every value and a second load.
    assert_eq!(requests, [requests[0], requests[0], requests[0], requests[0] + 2]);
}

#[tokio::test]
async fn a_stream_beside_a_file_is_not_read_twice() {
    let lake = Lake::new();
    lake.write("a.csv", late_csv("v", "1", "x"));
    let rows = lake.batches("SELECT 'x' AS k").await.unwrap();
    let source = Once(rows[0].schema(), parking_lot::Mutex::new(rows));
    let table = StreamingTable::try_new(source.0.clone(), vec![Arc::new(source)]);
    lake.context.register_table("once", Arc::new(table.unwrap())).unwrap();
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT v FROM once JOIN '$DIR/a.csv' ON k = concat(v)",
    )
    .await;
    assert_eq!(lake.rows().await, ["x"]);
}

/// Gives its rows to the first that asks.
#[derive(Debug)]
struct Once(SchemaRef, parking_lot::Mutex<Vec<RecordBatch>>);

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = std::mem::take(&mut *self.1.lock()).into_iter().map(Ok);
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), futures::stream::iter(rows)))
    }
}

/// Blocks are as small as they can be, so many end beside a quote or inside a line's ending.
#[tokio::test(flavor = "multi_thread")]
async fn rows_keep_their_text_and_order_across_blocks_and_files() {
    let (lake, mut random) = (Lake::with_budget(NO_MEMORY), fastrand::Rng::with_seed(19));
    let pieces =
        ["a", "é", "\"", ",", "\n", "\r\n", "\\", "}\n{", " ", "long enough to fill a block"];
    let mut text =
        || String::from_iter((0..random.usize(1..12)).map(|_| *random.choice(&pieces).unwrap()));
    let rows = Vec::from_iter((0..24_000).map(|id| vec![id.to_string(), text()]));
    let json =
        |row: &Vec<String>| serde_json::json!({"id": row[0].parse::<u64>().unwrap(), "s": row[1]});
    let csv = |rows: &[Vec<String>], delimiter: &str, ending: &str| {
        let line = |row: &Vec<String>| {
            format!("{}{delimiter}\"{}\"{ending}", row[0], row[1].replace('"', "\"\""))
        };
        format!("id{delimiter}s{ending}{}", String::from_iter(rows.iter().map(line)))
    };
    let parts = Vec::from_iter(rows.chunks(4_000).enumerate());
    for (at, rows) in parts {
        let objects = Vec::from_iter(rows.iter().map(json));
        let (extension, contents) = match at {
            0 => ("csv", csv(rows, ",", "\r\n")),
            1 => ("csv", csv(rows, ", ", "\r")),
            2 => ("json", String::from_iter(objects.iter().map(|own| format!("{own}\r\n")))),
            3 => ("json", String::from_iter(objects.iter().map(|own| format!("{own:#}")))),
            4 => ("json", serde_json::to_string(&objects).unwrap()),
            _ => ("json", serde_json::to_string_pretty(&objects).unwrap()),
        };
        lake.write(&format!("in/{at}.{extension}"), contents);
    }
    assert!(cells(&lake.batches("SELECT * FROM '$DIR/in'").await.unwrap()) == rows);
}

#[tokio::test]
async fn a_sample_or_a_block_may_end_anywhere_in_a_row_of_json() {
    let lake = Lake::with_budget(NO_MEMORY);
    for (length, rows) in [(100, 20_000), (300_000, 8)] {
        let row = format!("{{\"s\": \"{}\"}}", "p".repeat(length));
        for contents in [vec![&*row; rows].join("\n"), format!("[{}]", vec![&*row; rows].join(","))]
        {
            lake.write("a.json", contents);
            lake.run("CREATE OR REPLACE TABLE t LOCATION '$DIR/t' AS FROM '$DIR/a.json'").await;
            assert_eq!(lake.number("SELECT sum(length(s)) FROM t").await, (length * rows) as u64);
        }
    }
}

#[tokio::test]
async fn an_array_that_is_cut_short_after_the_sample_is_refused() {
    let lake = Lake::new();
    // The file ends where a chunk of its bytes does.
    let row = format!(",{{\"s\":\"{}\"}}", "x".repeat(1024 - 9));
    lake.write("a.json", format!("[{{\"s\":\"a\"}}{}", row.repeat(3072)));
    fails(&lake, "CREATE TABLE t LOCATION '$DIR/t' AS FROM '$DIR/a.json'", &["cut short"]).await;
}

#[tokio::test]
async fn sparse_objects_come_in_batches_that_fit() {
    let lake = Lake::with_budget(NO_MEMORY);
    let row = |n| format!("{{\"l\": [{{\"k{}\": {n}}}, {{}}, {{}}]}}\n", n % 400);
    lake.write("a.json", String::from_iter((0..2_000).map(row)));
    let batches = lake.batches("SELECT * FROM '$DIR/a.json'").await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 2_000);
    assert!(batches.iter().all(|own| own.get_array_memory_size() < 1 << 20));
    assert_eq!(lake.run("SELECT sum(l[1]['k399']) FROM '$DIR/a.json'").await, ["5995"]);
}
