//! Input that cannot be held is refused by the name of its limit, and lengths are not trusted.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::{BinaryArray, Int64Array};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion_weir::ErrorKind::{Damaged, TooLarge, Unsupported};
use datafusion_weir::{Error, ErrorKind};
use serde_json::json;

use crate::support::{Lake, NO_MEMORY};

/// Asserts that a statement fails for its size, whether or not it names a table.
async fn is_too_large(lake: &Lake, sql: &str, limit: &str) {
    let error = lake.batches(sql).await.map(drop).expect_err(sql);
    assert_eq!(Error::find(&error).map(Error::kind), Some(TooLarge), "{error}");
    assert!(error.to_string().contains(limit), "{error}");
}

#[tokio::test]
async fn one_row() {
    let insert = |bytes: usize| format!("INSERT INTO t SELECT 1, repeat('x', {bytes})");
    let create = "CREATE TABLE t (id BIGINT, text STRING) LOCATION '$DIR/t'";
    let (small, ample) = (Lake::with_budget(NO_MEMORY), Lake::new());
    small.run(&format!("{create}; {}", insert(4 << 20))).await;
    small.refuses(&insert(9 << 20), TooLarge, "the limit on one row").await;
    small
        .refuses(
            "CREATE TABLE u LOCATION '$DIR/u' AS SELECT array_repeat(true, 1100000) AS items",
            TooLarge,
            "one row",
        )
        .await;
    small.refuses("UPDATE t SET text = text || text", TooLarge, "--memory-limit").await;
    assert_eq!(
        small.run("UPDATE t SET id = 2; SELECT id, length(text) FROM t").await,
        ["2 4194304"]
    );
    assert_eq!(ample.run(&format!("{create}; {}", insert(9 << 20))).await, ["1"]);
}

#[tokio::test]
async fn one_log_line() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (x INT) LOCATION '$DIR/t'").await;
    let long = "x".repeat(17 << 20);
    let state = lake.context.state_ref();
    state.write().config_mut().options_mut().set("lake.commit_message", &long).unwrap();
    lake.refuses("INSERT INTO t VALUES (1)", TooLarge, "the limit on one log line").await;

    lake.commit(1, &[json!({"commitInfo": {"note": long}})]);
    lake.refuses("SELECT * FROM t", Unsupported, "the limit on one log line").await;
}

#[tokio::test]
async fn one_deletion_vector() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS x FROM range(9); DELETE FROM t WHERE x = 1").await;
    let (mut add, remove) = (lake.actions(1, "add").remove(0), lake.actions(1, "remove").remove(0));
    for (size, kind, cause) in [
        (i32::MAX, TooLarge, "the limit on one deletion vector"),
        (1 << 20, Damaged, "shorter"),
        (-1, Damaged, ""),
    ] {
        add["deletionVector"]["sizeInBytes"] = json!(size);
        lake.commit(1, &[json!({"remove": remove}), json!({"add": add})]);
        lake.refuses("SELECT * FROM t", kind, cause).await;
    }
}

#[test]
fn nesting() {
    let work = async {
        let create = |name: &str, depth: usize| {
            let value = (0..depth).fold("1".to_owned(), |inner, _| format!("{{a: {inner}}}"));
            format!("CREATE TABLE {name} LOCATION '$DIR/{name}' AS SELECT 1 AS id, {value} AS deep")
        };
        let lake = Lake::with_budget(NO_MEMORY);
        lake.run("SET datafusion.sql_parser.recursion_limit = 200").await;
        lake.refuses(&create("t", 42), TooLarge, "the limit on nesting").await;
        lake.run(&create("t", 41)).await;
        let merge = "MERGE INTO t USING t AS s ON t.id = s.id WHEN MATCHED THEN UPDATE SET *";
        assert_eq!(lake.run(merge).await, ["1"]);
    };
    // Unoptimized code needs more stack than a test has.
    let run = || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
    };
    std::thread::Builder::new().stack_size(64 << 20).spawn(run).unwrap().join().unwrap();
}

#[tokio::test]
async fn the_length_of_sql() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t (x BIGINT) LOCATION '$DIR/t'").await;
    let insert = |rows: usize| format!("INSERT INTO t VALUES (0){}", ", (1)".repeat(rows - 1));
    assert_eq!(lake.run(&insert(2000)).await, ["2000"]);
    is_too_large(&lake, &insert(200_000), "the limit on the length of SQL").await;
    assert_eq!(lake.run(&format!("SELECT length('{}')", "( ".repeat(200_000))).await, ["400000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_group() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value % 1 AS k, repeat('x', 100000) AS text FROM range(400)").await;
    for query in [
        "SELECT array_agg(text || k) FROM t GROUP BY k",
        "SELECT array_agg(text || k) OVER (PARTITION BY k) FROM t",
    ] {
        is_too_large(&lake, query, "the limit on one group").await;
    }
    let running = "SELECT count(DISTINCT text || n) OVER (ORDER BY n) FROM (SELECT text, row_number() OVER () AS n FROM t)";
    is_too_large(&lake, running, "the limit on one group").await;

    // Rows that a function does not keep do not count.
    let greatest = "SELECT max({text: text || n}) OVER (ORDER BY n) AS s FROM (SELECT text, row_number() OVER () AS n FROM t)";
    assert_eq!(lake.run(&format!("SELECT count(s) FROM ({greatest})")).await, ["400"]);
    for call in ["DISTINCT text ORDER BY text)", "text ORDER BY text) FILTER (WHERE n = 1)"] {
        let rows = "SELECT text, row_number() OVER () AS n FROM t";
        let query = format!("SELECT cardinality(array_agg({call}) FROM ({rows})");
        assert_eq!(lake.run(&query).await, ["1"], "{call}");
    }
}

#[tokio::test]
async fn one_call_of_a_function() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 2000000000 AS n").await;
    for call in ["repeat('x', n)", "lpad('x', n)", "array_repeat(1, n)", "unnest(range(n))"] {
        is_too_large(&lake, &format!("SELECT {call} FROM t"), "the limit on one call").await;
    }
    assert_eq!(lake.run("SELECT length(repeat('xy', n / 1000)) FROM t").await, ["4000000"]);

    let calls = Vec::from_iter((0..99).map(|at| format!("repeat('x', n / 100 + {at})"))).join(", ");
    is_too_large(&lake, &format!("SELECT {calls} FROM t"), "the computed columns of one batch")
        .await;

    // A substitution is refused for the size that it has, and not for the size that it could have.
    lake.run("CREATE TABLE u LOCATION '$DIR/u' AS SELECT repeat('x', 2000) || value AS a, repeat('y', 10000) AS b FROM range(20)").await;
    let growth = |call: &str| format!("SELECT sum(length({call}) - length(a)) FROM u");
    for call in [
        "replace(a, 'x', b)",
        "regexp_replace(a, 'x', b, 'g')",
        "array_to_string(string_to_array(a, 'x'), b)",
        "array_to_string(array_repeat(nullif(a, a), 2000), '', b)",
        "replace(repeat('x', 100000), 'x', repeat('y', 100000))",
        "regexp_replace(repeat('x', 100000), '.', repeat('y', 100000), 'g')",
        r"regexp_replace(repeat('x', 1000000), '(.*)', repeat('\1', 10000))",
        "array_to_string(range(100000), repeat('y', 100000))",
        "regexp_match(repeat('x', 1000000), repeat('(', 99) || '.*' || repeat(')', 99))[1]",
        "array_replace_all(array_repeat('x', 100000), 'x', repeat('y', 100000))[1]",
        "array_replace_n(array_repeat('x', 100000), 'x', repeat('y', 100000), 99999)[1]",
    ] {
        is_too_large(&lake, &growth(call), "the limit on one call").await;
    }
    for call in ["replace(a, 'x19', b)", "regexp_replace(a, 'x19', b, 'g')"] {
        assert_eq!(lake.run(&growth(call)).await, ["9997"], "{call}");
    }
    for call in [
        "regexp_replace(repeat('x', 100000), 'x+', repeat('y', 100000), 'g')",
        "regexp_match(repeat('x', 100000), '(x*)' || repeat('y?', 500))[1]",
        r"left(regexp_replace(repeat('abc ', 2000000), '(a)(b)(c) $', '\1\2\3\1\2\3'), 100000)",
        "array_to_string(array_repeat('x', 100000), '', repeat('y', 1000))",
        "array_replace_all(['a'] || array_repeat(NULL::STRING, 100000), 'a', repeat('y', 100000))[1]",
        "array_to_string([repeat('x', 50000), ''], repeat('y', 50000))",
        "array_replace_all(range(100000)::STRING[], '0', repeat('y', 100000))[1]",
        "array_replace_n(array_repeat('x', 100000), 'x', repeat('y', 100000), 1)[1]",
    ] {
        assert_eq!(lake.run(&format!("SELECT length({call}) FROM t")).await, ["100000"], "{call}");
    }
}

#[tokio::test]
async fn one_value_that_is_joined_to_itself() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT repeat('x', 1000000) AS a, range(200000) AS l",
    )
    .await;
    let copies = |name: &str, separator| vec![name; 20].join(separator);
    let doubled =
        (0..5).fold("t".to_owned(), |from, _| format!("(SELECT a || a AS a FROM {from})"));
    for query in [
        format!("SELECT length({}) FROM t", copies("a", " || ")),
        format!("SELECT length(concat({})) FROM t", copies("upper(a)", ", ")),
        format!("SELECT 1 FROM t WHERE concat_ws('', {}) LIKE '%y%'", copies("a || 'z'", ", ")),
        format!("SELECT [{}] FROM t", copies("a", ", ")),
        format!("SELECT [{}] FROM t", copies("{'text': a}", ", ")),
        format!("SELECT concat_ws(a, {}) FROM t", copies("'z'", ", ")),
        format!(
            "SELECT concat({}'') FROM t",
            String::from_iter((1..20).map(|at| format!("substr(a, {at}), ")))
        ),
        format!("SELECT array_concat({}) FROM t", copies("l", ", ")),
        format!("UPDATE t SET a = left({}, 1)", copies("a", " || ")),
        format!("SELECT length(a) FROM {doubled}"),
    ] {
        is_too_large(&lake, &query, "joined to itself").await;
    }
    assert_eq!(
        lake.run("SELECT length(a || '-' || a), cardinality(l || l) FROM t").await,
        ["2000001 400000"]
    );
}

#[tokio::test]
async fn splitting_text_and_making_json() {
    let lake = Lake::with_budget(NO_MEMORY);
    let nulls = "'[' || repeat('null,', 2000000) || '1]'";
    for (call, name) in [
        ("split(repeat(',', 9000000 + value), ',')".to_owned(), "split"),
        ("to_json(repeat(chr(1), 6000000 + value))".to_owned(), "to_json"),
        (format!("from_json({nulls} || repeat(' ', value), 'ARRAY<STRUCT<a: INT>>')"), "from_json"),
        (format!("json_get_array({nulls} || repeat(' ', value))"), "json_get"),
        (format!("to_json(array_repeat({{{}: 1}}, 200000 + value))", "k".repeat(2000)), "to_json"),
    ] {
        is_too_large(&lake, &format!("SELECT {call} FROM range(1)"), name).await;
    }
}

#[tokio::test]
async fn large_calls_on_many_columns_share_a_limit() {
    let lake = Lake::with_budget(NO_MEMORY);
    let each =
        |part: &dyn Fn(u32) -> String, separator| Vec::from_iter((0..20).map(part)).join(separator);
    let columns = each(&|at| format!("'x' AS c{at}"), ", ");
    lake.run(&format!("CREATE TABLE t LOCATION '$DIR/t' AS SELECT {columns}")).await;
    let calls = |times, separator| each(&|at| format!("repeat(c{at}, {times})"), separator);
    let (named, names) = (
        each(&|at| format!("repeat(c{at}, 9000000) AS c{at}"), ", "),
        each(&|at| format!("c{at}"), " || "),
    );
    for query in [
        format!("SELECT length({}) FROM t", calls(9_000_000, " || ")),
        format!("SELECT 1 FROM t WHERE greatest({}) = ''", calls(9_000_000, ", ")),
        format!("SELECT length({names}) FROM (SELECT {named} FROM t)"),
        format!("UPDATE t SET c0 = left(concat({}), 1)", calls(9_000_000, ", ")),
    ] {
        is_too_large(&lake, &query, "with 19 like it").await;
    }
    assert_eq!(
        lake.run(&format!("SELECT length({}) FROM t", calls(1000, " || "))).await,
        ["20000"]
    );
    let apart = each(&|at| format!("length(repeat(c{at}, 2000000))"), " + ");
    assert_eq!(lake.run(&format!("SELECT {apart} FROM t")).await, ["40000000"]);
}

#[tokio::test]
async fn large_rows_that_are_held_together() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS k FROM range(1, 5)").await;
    let row = |k| format!("SELECT k, repeat(k::STRING, 12000000) AS a FROM t WHERE k = {k}");
    lake.run(&format!("CREATE VIEW v AS {}", [1, 2, 3, 4].map(row).join(" UNION ALL "))).await;
    for query in [
        "SELECT * FROM v ORDER BY k DESC",
        "SELECT DISTINCT a FROM v",
        "SELECT lag(a) OVER (ORDER BY k) FROM v",
        "SELECT count(*) FROM v JOIN v w USING (a)",
    ] {
        is_too_large(&lake, query, "the limit on one row of a query").await;
    }
    assert_eq!(lake.run("SELECT sum(length(a)) FROM v GROUP BY k / 9").await, ["48000000"]);
    assert_eq!(
        lake.run("SELECT length(a) FROM (SELECT * FROM v WHERE k < 3 ORDER BY a LIMIT 1)").await,
        ["12000000"]
    );
}

#[tokio::test]
async fn one_page() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t (id BIGINT, blob BINARY) LOCATION '$DIR/t'").await;
    let columns = vec![
        ("id", Arc::new(Int64Array::from(vec![1])) as _),
        ("blob", Arc::new(BinaryArray::from_iter_values([vec![0; 40 << 20]])) as _),
    ];
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    lake.commit(1, &[lake.foreign_file("a.parquet", columns, properties)]);
    lake.refuses("SELECT * FROM t", TooLarge, "the limit on one Parquet page").await;
    assert_eq!(lake.run("SELECT id FROM t").await, ["1"]);
}

/// A length may be in any byte of a file. Each in turn becomes the largest that could start there.
#[tokio::test(flavor = "multi_thread")]
async fn no_length_in_a_data_file_is_trusted() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t (blob BINARY) LOCATION '$DIR/t'").await;
    let columns =
        vec![("blob", Arc::new(BinaryArray::from_iter_values([b"ab", b"cd", b"ab"])) as _)];
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_created_by(String::new());
    let mut add = lake.foreign_file("a.parquet", columns, properties.build());
    let sound = fs::read(lake.path("t/a.parquet")).unwrap();
    let (body, tail) = sound.split_at(sound.len() - 8);
    let footer_bytes = u32::from_le_bytes(tail[..4].try_into().unwrap());

    let mut refusals: Vec<ErrorKind> = vec![];
    let mut read = async |bytes: Vec<u8>| {
        add["add"]["size"] = json!(bytes.len());
        lake.commit(1, std::slice::from_ref(&add));
        fs::write(lake.path("t/a.parquet"), bytes).unwrap();
        match lake.batches("SELECT * FROM t").await {
            Ok(batches) => assert!(
                batches.iter().map(|batch| batch.get_array_memory_size()).sum::<usize>() < 1 << 20
            ),
            Err(error) => {
                refusals.push(Error::find(&error).unwrap_or_else(|| panic!("{error}")).kind())
            }
        }
    };
    read([body, &u32::MAX.to_le_bytes(), b"PAR1"].concat()).await;
    for at in 4..body.len() {
        // A variable-length integer takes the place of one byte.
        let huge = [0xfe, 0xff, 0xff, 0xff, 0x07];
        let footer_bytes =
            footer_bytes + if at >= body.len() - footer_bytes as usize { 4 } else { 0 };
        read([&body[..at], &huge, &body[at + 1..], &footer_bytes.to_le_bytes(), b"PAR1"].concat())
            .await;
    }
    assert!(refusals.contains(&Damaged) && refusals.contains(&TooLarge));
}

#[tokio::test]
async fn a_large_constant_that_would_be_kept_for_each_row_is_refused() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS k FROM range(9000)").await;
    let text = "repeat('y', 700000)";
    let lag = format!("SELECT lag(k::STRING, 1, {text}) OVER (PARTITION BY k) FROM t");
    lake.fails(&lag, "window function lag is given a constant").await;
    let join = format!(
        "MERGE INTO t USING range(9000) s ON t.k::STRING = s.value || {text} WHEN MATCHED THEN DELETE"
    );
    is_too_large(&lake, &join, "the key of a join").await;
}
