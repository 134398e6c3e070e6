//! Loading files as people save them.

mod events;
mod places;
mod rejects;
mod samples;
mod typed;

use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion_weir::ErrorKind;
use futures::{StreamExt, TryStreamExt, stream};
use proptest::prelude::*;

use crate::support::faults::{Fault, FaultyStore};
use crate::support::{Lake, NO_MEMORY, cells};

const CLEAN: &str = "id,name,zip,amount,day\n1,Zoë Müller,01234,1234.5,2025-01-31\n2,\"Li, \"\"Jo\"\"\",90210,0.25,2025-04-03\n";
const TABLE: &str = "CREATE OR REPLACE TABLE t (id INT, name STRING, zip STRING, amount DECIMAL(10, 2), day DATE) LOCATION '$DIR/t'";
const ROWS: [&str; 2] =
    ["1 Zoë Müller 01234 1234.50 2025-01-31", "2 Li, \"Jo\" 90210 0.25 2025-04-03"];

/// The names and types of a relation's columns, and then its rows in order.
async fn read(lake: &Lake, relation: &str) -> Vec<String> {
    let query = format!("SELECT * FROM {relation}");
    let batches = lake.batches(&query).await.unwrap_or_else(|error| panic!("{relation}: {error}"));
    let fields = batches[0].schema_ref().fields().iter();
    let columns = Vec::from_iter(
        fields.map(|own| format!("{} {}", own.name().to_lowercase(), own.data_type())),
    );
    [vec![columns.join(", ")], cells(&batches).iter().map(|row| row.join("|")).collect()].concat()
}

async fn fails(lake: &Lake, statement: &str, parts: &[&str]) {
    let error = lake.batches(statement).await.expect_err(statement);
    assert!(ErrorKind::of(&error).is_some(), "{error:?}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{parts:?} in {error}");
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let lake = Lake::new();
    let utf16 =
        |order: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(order).collect();
    let (header, body) = CLEAN.split_once('\n').unwrap();
    let dates =
        |first, second| CLEAN.replace("2025-01-31", first).replace("2025-04-03", second).into();
    let european = "id;name;zip;amount;day\n1;Zoë Müller;01234;1.234,5;31.01.2025\n2;\"Li, \"\"Jo\"\"\";90210;0,25;03.04.2025\n";
    let variants: [Vec<u8>; 24] = [
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replacen('\n', "\r", 2).into(),
        CLEAN.replace('\n', "\r\r\n").into(),
        format!("Orders, of, the, month, January\n\n{CLEAN}").into(),
        CLEAN.trim_end().into(),
        utf16(u16::to_le_bytes, &format!("\u{feff}{CLEAN}")),
        utf16(u16::to_be_bytes, &format!("\u{feff}{CLEAN}")),
        CLEAN.replace(',', ", ").replace("Li, ", "Li,").into(),
        format!("Orders\n{}", CLEAN.replace(',', "; ").replace("Li; ", "Li,")).into(),
        european.into(),
        format!("sep=;\r\n{european}").into(),
        format!("Umsätze, Januar;;;;\n;;;;\n{european}").into(),
        CLEAN.replace(',', "\t").replace("Li\t", "Li,").into(),
        format!("Orders of January\n{CLEAN}").into(),
        format!("Orders\nMade on 1 May, by hand\n\n{CLEAN}").into(),
        format!("\n{header}\n\n,,,,\n{body}  \n,,,,\n").into(),
        format!(" ID , Name,ZIP ,Amount,Day\n{body}").into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replace("1234.5", "\"1,234.5\"").into(),
        dates("31/01/2025", "03/04/2025"),
        dates("1/31/2025", "4/3/2025"),
        dates("31-Jan-2025", "\"April 3, 2025\""),
    ];
    lake.write("clean.csv", CLEAN);
    let clean = read(&lake, "'$DIR/clean.csv'").await;
    assert_eq!(clean[0], "id Int64, name Utf8, zip Utf8, amount Float64, day Date32");
    for (at, variant) in variants.iter().enumerate() {
        let file = format!("'$DIR/{at}.csv'");
        lake.write(&format!("{at}.csv"), variant);
        assert_eq!(read(&lake, &file).await, clean, "{at}");
        lake.run(&format!("{TABLE}; INSERT INTO t BY NAME SELECT * FROM {file}")).await;
        assert_eq!(lake.run("SELECT * FROM t").await, ROWS, "{at}");
    }
}

#[tokio::test]
async fn every_format_loads_compressed_or_not_in_every_statement() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.write("a.csv", CLEAN);
    lake.write("a.tsv", CLEAN.replace(',', "\t").replace("Li\t", "Li,"));
    for format in ["json", "parquet", "arrow"] {
        lake.run(&format!("COPY '$DIR/a.csv' TO '$DIR/a.{format}'")).await;
    }
    let lines = std::fs::read_to_string(lake.path("a.json")).unwrap();
    lake.write(
        "array.json",
        format!("[\n{}\n]", lines.trim().replace('\n', ",\n").replace(",\"", ",\n  \"")),
    );
    let rows = lake.batches("SELECT * FROM '$DIR/a.csv'").await.unwrap();
    let mut arrows = StreamWriter::try_new(vec![], &rows[0].schema()).unwrap();
    arrows.write(&rows[0]).unwrap();
    lake.write("a.arrows", arrows.into_inner().unwrap());

    use FileCompressionType as Codec;
    let codecs = [
        ("", Codec::UNCOMPRESSED),
        (".gz", Codec::GZIP),
        (".zst", Codec::ZSTD),
        (".bz2", Codec::BZIP2),
        (".xz", Codec::XZ),
    ];
    let statements = [
        format!("{TABLE} AS SELECT * FROM FILE"),
        format!("{TABLE}; INSERT INTO t SELECT * FROM FILE"),
        format!(
            "{TABLE}; INSERT INTO t (id) VALUES (1); MERGE INTO t USING FILE s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        ),
    ];
    let mut statements = statements.iter().cycle();
    for name in ["a.csv", "a.tsv", "a.json", "array.json", "a.parquet", "a.arrow", "a.arrows"] {
        for (ending, codec) in codecs {
            let plain = stream::iter([Ok(std::fs::read(lake.path(name)).unwrap().into())]);
            let packed: Vec<_> = codec
                .convert_to_compress_stream(plain.boxed())
                .unwrap()
                .try_collect()
                .await
                .unwrap();
            lake.write(&format!("{name}{ending}"), packed.concat());
            lake.run(
                &statements.next().unwrap().replace("FILE", &format!("'$DIR/{name}{ending}'")),
            )
            .await;
            assert_eq!(lake.run("SELECT * FROM t").await, ROWS, "{name}{ending}");
        }
    }
    assert_eq!(lake.rows().await, ROWS);
}

#[tokio::test]
async fn globs_and_folders_are_joined_by_name() {
    let lake = Lake::with_budget(NO_MEMORY);
    lake.write("in/year=2024/a.csv", "id,note\n1,x\n");
    lake.write("in/year=2025/b.csv", "Note;ID;extra\ny;2,5;true\n");
    lake.write("in/year=2025/empty.csv", "");
    lake.write("in/year=2025/.hidden.csv", "id\n9\n");
    lake.write("in/README.md", "Not data");
    let all =
        ["id Float64, note Utf8, year Int64, extra Boolean", "1.0|x|2024|NULL", "2.5|y|2025|true"];
    for location in ["in", "in/", "in/*/*.csv", "in/**/*.csv", "in/year=*", "**/?.csv"] {
        assert_eq!(read(&lake, &format!("'$DIR/{location}'")).await, all, "{location}");
    }
    assert_eq!(lake.run("SELECT a.id FROM '$DIR/in/year=2024/a.csv'").await, ["1"]);
    for location in ["in/*.csv", "absent.csv", "absent/*.csv"] {
        fails(&lake, &format!("SELECT * FROM '$DIR/{location}'"), &["there is no file", location])
            .await;
    }

    // A Delta table's folder is the table, and never its files.
    lake.run("CREATE TABLE t LOCATION '$DIR/in/t' AS SELECT * FROM range(100); DELETE FROM t WHERE value > 0").await;
    assert_eq!(lake.run("SELECT * FROM '$DIR/in/t'").await, ["0"]);
    for relation in ["'$DIR/in'", "'$DIR/in/t*'", "'$DIR/*'", "read_parquet('$DIR/in/t')"] {
        fails(&lake, &format!("SELECT * FROM {relation}"), &["holds the Delta table"]).await;
    }
}

#[tokio::test]
async fn files_that_disagree_or_would_be_missed_are_refused() {
    let lake = Lake::new();
    lake.write("marks/a.csv", "id,x\n1,2\n");
    lake.write("marks/b.csv", "id;x\n2;1.234\n3;2,5\n");
    fails(&lake, "SELECT * FROM '$DIR/marks'", &["b.csv', line 2", "decimal =>"]).await;
    lake.write("days/a.csv", "id,day\n1,13/01/2025\n");
    lake.write("days/b.csv", "id;day\n2;03/04/2025\n");
    fails(&lake, "SELECT * FROM '$DIR/days'", &["b.csv', line 2", "date_order"]).await;
    for (name, value) in [("a", "1"), ("b", "'01'")] {
        let row = format!("SELECT [named_struct('x', {value})] AS s");
        lake.run(&format!("COPY ({row}) TO '$DIR/nested/{name}.parquet'")).await;
    }
    fails(&lake, "SELECT * FROM '$DIR/nested'", &["b.parquet", "load them apart"]).await;
    lake.write("bare/a.csv", "name,city\nAnn,Rome\n");
    lake.write("bare/b.csv", "Bo,Oslo\nCy,Bern\n");
    fails(&lake, "SELECT * FROM '$DIR/bare'", &["b.csv' may be its header or a row"]).await;
    lake.write("linked/a.csv", "id\n1\n");
    std::os::unix::fs::symlink(lake.path("marks"), lake.path("linked/more")).unwrap();
    for location in ["linked", "linked/*/a.csv"] {
        fails(&lake, &format!("SELECT * FROM '$DIR/{location}'"), &["'more', a link"]).await;
    }
    assert_eq!(lake.run("SELECT * FROM '$DIR/linked/*.csv'").await, ["1"]);
    let signed = lake.batches("SELECT * FROM 'memory://b/a.csv?X-Sig=secret'").await.unwrap_err();
    assert!(signed.to_string().contains("signed") && !signed.to_string().contains("secret"));
}

#[tokio::test]
async fn no_header_is_taken_for_a_title() {
    let lake = Lake::new();
    lake.write("a.csv", "name,\"age\n(years)\"\nAnn,n/a\nBob,31\nCy,40\n");
    assert_eq!(read(&lake, "'$DIR/a.csv'").await[1..], ["Ann|n/a", "Bob|31", "Cy|40"]);
    lake.write("a.csv", "name,age\n\nAnn,n/a\nBob,31\nCy,40\n");
    assert_eq!(read(&lake, "'$DIR/a.csv'").await[1..], ["Ann|n/a", "Bob|31", "Cy|40"]);
    lake.write("a.csv", "name,age\n\nAnn,ask\nBob,31\nCy,40\n");
    fails(&lake, "SELECT * FROM '$DIR/a.csv'", &["skip => 0 or skip => 2"]).await;
    for contents in
        ["name,city\n\nann,rome,\nbob,oslo,\n", "name,city\r\r\nann,rome,\r\r\nbob,oslo,\r\r\n"]
    {
        lake.write("a.csv", contents);
        assert_eq!(read(&lake, "'$DIR/a.csv'").await[1..], ["ann|rome", "bob|oslo"]);
    }
    for row_with_nulls in ["Ann,\nBo,absent\nCy,3\n", "Ann Li,,\nBo,x,absent\nCy,y,3\nDi Lu,z,\n"] {
        lake.write("a.csv", row_with_nulls);
        fails(&lake, "SELECT * FROM '$DIR/a.csv'", &["skip => 0 or skip => 1"]).await;
    }
    lake.write("a.csv", "Sales report,,\nregion,qty,price\nNorth,3,1.5\nTotal,,\n");
    assert_eq!(read(&lake, "'$DIR/a.csv'").await.len(), 3);
    lake.write("a.csv", "ann,,\nbob,,\n\ncy,bern,x\ndi,rome,y\n");
    fails(&lake, "SELECT * FROM '$DIR/a.csv'", &["skip => 0 or skip => 3"]).await;
    lake.write("a.csv", ",\n".repeat(70_000) + "a,b\n1,2\n");
    fails(&lake, "SELECT * FROM '$DIR/a.csv'", &["empty lines", "skip"]).await;
    assert_eq!(lake.run("SELECT * FROM read_csv('$DIR/a.csv', skip => 70000)").await, ["1 2"]);
}

#[tokio::test]
async fn keys_without_end_are_refused_unless_they_stay_text() {
    let lake = Lake::with_budget(NO_MEMORY);
    let object = |value: &str| {
        format!("{{{}}}", Vec::from_iter((0..400).map(|n| format!("\"k{n}\":{value}"))).join(","))
    };
    lake.write("a.json", format!("{{\"m\": {}}}", object(&object("1"))));
    fails(&lake, "SELECT * FROM '$DIR/a.json'", &["too many columns", "all_text"]).await;
    for option in ["all_text => true", "types => 'M STRING'"] {
        let query = format!("SELECT left(m, 5) FROM read_json('$DIR/a.json', {option})");
        assert_eq!(lake.run(&query).await, ["{\"k0\""]);
    }
}

#[tokio::test]
async fn a_type_is_that_of_all_the_values() {
    let lake = Lake::new();
    let start = "1,1,1,1,2025-01-31,\n".repeat(30_000);
    lake.write(
        "a.csv",
        format!("a,b,c,d,e,f\n{start}1.5,n/a,007,12345678901234567890,2025-01-31 10:00,é\n"),
    );
    assert_eq!(
        read(&lake, "'$DIR/a.csv' OFFSET 29999").await,
        [
            "a Float64, b Utf8, c Utf8, d Decimal128(38, 0), e Timestamp(µs), f Utf8",
            "1.0|1|1|1|2025-01-31T00:00:00|NULL",
            "1.5|n/a|007|12345678901234567890|2025-01-31T10:00:00|é"
        ]
    );
    lake.write("a.json", r#"{"a": 1, "s": {"x": [1]}, "code": "12"} {"s": {"y": "é", "x": [2.5]}, "a": "two", "new": true}"#);
    assert_eq!(
        read(&lake, "'$DIR/a.json'").await[1..],
        ["1|{x: [1.0], y: NULL}|12|NULL", "two|{x: [2.5], y: é}|NULL|true"]
    );
}

#[tokio::test]
async fn the_table_says_what_text_means() {
    let lake = Lake::new();
    lake.write("a.csv", "k,price,day,ok,n\n7,1.50,20250131,yes,10\n8,2.00,20250201,N,9\n");
    let create = "CREATE OR REPLACE TABLE t (k STRING, price STRING, day DATE, ok BOOLEAN, n STRING) LOCATION '$DIR/t'";
    for statement in [
        "INSERT INTO t SELECT * FROM '$DIR/a.csv' WHERE n > 9",
        "INSERT INTO t SELECT DISTINCT * FROM '$DIR/a.csv' a WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.k = '0') ORDER BY n DESC LIMIT 1",
        "WITH s AS (SELECT n, ok, day, price, k FROM '$DIR/a.csv') INSERT INTO t BY NAME SELECT * FROM s WHERE n = 10",
        "MERGE INTO t USING '$DIR/a.csv' ON t.k = a.k WHEN NOT MATCHED AND n > 9 THEN INSERT *",
        "MERGE INTO t USING '$DIR/a.csv' s ON t.k = s.k WHEN NOT MATCHED AND n > 9 THEN INSERT VALUES (k, price, day, ok, n)",
    ] {
        lake.run(&format!("{create}; {statement}")).await;
        assert_eq!(lake.rows().await, ["7 1.50 2025-01-31 true 10"], "{statement}");
    }
    lake.run("INSERT INTO t (k) VALUES ('08'), ('x'); MERGE INTO t USING '$DIR/a.csv' s ON s.k = t.k WHEN MATCHED THEN DELETE").await;
    assert_eq!(lake.run("SELECT k FROM t").await, ["08", "x"]);
}

#[tokio::test]
async fn computing_with_a_column_changes_none_of_its_values() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (s STRING, n INT, x DECIMAL(5, 2), day DATE) LOCATION '$DIR/t'").await;
    let load = "INSERT INTO t SELECT * FROM '$DIR/a.csv'";
    for (row, clause, part) in [
        ("1.10,1,1,", "WHERE s > 1", "STRING for it"),
        ("a,1.7,1,", "ORDER BY n", "line 2"),
        ("a,1,1.555,", "WHERE x > 0", "line 2"),
        ("a,1,1,2025-01-31T19:00:00-05:00", "", "line 2"),
        ("a,1,1,2025-01-31 10:00", "ORDER BY day", "line 2"),
    ] {
        lake.write("a.csv", format!("s,n,x,day\n{row}\n"));
        fails(&lake, &format!("{load} {clause}"), &[part]).await;
    }
    lake.write("a.csv", "s,n,x,day\n1.10,1.0,1.5,2025-01-31T00:00:00+02:00\n,2,2,\n");
    lake.run(&format!("{load} WHERE s IS NOT NULL AND x > n ORDER BY day")).await;
    assert_eq!(lake.rows().await, ["1.10 1 1.50 2025-01-31"]);
}

#[tokio::test]
async fn each_spelling_of_a_value_is_read_exactly_or_refused() {
    let lake = Lake::new();
    let (day, time) = (Some("2025-01-31"), Some("2025-01-31T14:30:00Z"));
    let cases = [
        ("DOUBLE", "-1234.5|-1,234.5|-1.234,5|-1 234,5|-1'234.5|-1.2345e3", Some("-1234.5")),
        ("DOUBLE", "1,23,4|1.2.3|1x234|-|.|1e|1,234", None),
        ("DECIMAL(6, 1)", "1500|1500.00|1.5e3|1.500,0", Some("1500.0")),
        ("DECIMAL(6, 1)", "1.55|1e39|100000", None),
        ("TINYINT", "128|1.5", None),
        ("DATE", "2025-01-31|2025/1/31|31/01/2025|1/31/2025|31.1.2025|20250131", day),
        ("DATE", "31 Jan 2025|31-JAN-2025|January 31, 2025", day),
        ("DATE", "03/04/25|03/04/2025|2025-02-30|2025-01-31x|2025-01-3:", None),
        (
            "TIMESTAMPTZ",
            "2025-01-31T14:30:00Z|2025-01-31 14:30|1/31/2025 2:30 PM|2025-01-31 14:30:00",
            time,
        ),
        (
            "TIMESTAMPTZ",
            "2025-01-31 16:30:00.000+02|2025-01-31T09:00:00-05:30|2025-01-31 14:30:00 UTC",
            time,
        ),
        ("TIMESTAMPTZ", "2025-01-31 14:30 EST|2025-01-31 25:00:00", None),
    ];
    for (kind, spellings, expected) in cases {
        for text in spellings.split('|') {
            lake.write("a.csv", format!("id,v\n1,\"{text}\"\n"));
            let query = format!("SELECT v FROM read_csv('$DIR/a.csv', types => 'v {kind}')");
            match expected {
                Some(value) => assert_eq!(lake.run(&query).await, [value], "{text}"),
                None => fails(&lake, &query, &["line 2, column 'v'", text]).await,
            }
        }
    }
}

#[tokio::test]
async fn odd_values_are_kept() {
    let lake = Lake::new();
    for (contents, options, rows) in [
        ("id,v\n1,a\0b\n2,xy\n\x1a", "null => '?'", ["1|a\0b", "2|xy"]),
        ("id,v\n1,9007199254740993\n2,1e-7\n", "null => '?'", ["1|9007199254740993", "2|1e-7"]),
        ("id,v\n1,12E3\n2,451\n", "null => '?'", ["1|12E3", "2|451"]),
        ("id,v\n1,12E3\n2,1e-1\n", "null => '?'", ["1|12000.0", "2|0.1"]),
        ("id,v\n1, a\n2, b\n", "null => '?'", ["1| a", "2| b"]),
        ("id,v\n1,03/04/25\n2,\n", "date_format => '%d/%m/%Y'", ["1|03/04/25", "2|NULL"]),
        ("id,v\n1,\\xdead\n2,beef\n", "types => 'v BINARY'", ["1|dead", "2|beef"]),
    ] {
        lake.write("a.csv", contents);
        assert_eq!(read(&lake, &format!("read_csv('$DIR/a.csv', {options})")).await[1..], rows);
    }
    lake.write("a.json", r#"{"x": NaN, "l": [-Infinity, 1], "s": "\u00e9 NaN"} {"x": 1.5}"#);
    assert_eq!(read(&lake, "'$DIR/a.json'").await[1..], ["NaN|[-inf, 1.0]|é NaN", "1.5|NULL|NULL"]);
    for name in ["a.parquet", "a.arrow"] {
        let row = "SELECT NULL AS n, arrow_cast(X'beef', 'FixedSizeBinary(2)') AS id";
        lake.run(&format!("COPY ({row}) TO '$DIR/{name}'")).await;
        assert_eq!(
            lake.run(&format!("SELECT n IS NULL, id FROM '$DIR/{name}'")).await,
            ["true beef"]
        );
    }
}

#[tokio::test]
async fn doubt_and_misfits_name_their_place_and_option_and_load_nothing() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT, x DECIMAL(6, 2), day DATE) LOCATION '$DIR/t'").await;
    let (before, many) = (lake.files().await, "1,1,2025-01-01\n".repeat(20_000));
    let cases: [(&str, &[&str], &str, &str); 8] = [
        (
            "1,2,03/04/2025",
            &["line 20002", "'day'", "date_order"],
            "date_order => 'dmy'",
            "1|2.00|2025-04-03",
        ),
        (
            "1,2,31/1/25",
            &["line 20002", "'day'", "date_format"],
            "date_format => '%d/%m/%y'",
            "1|2.00|2025-01-31",
        ),
        ("1,\"1,230\",", &["line 20002", "'x'", "decimal"], "decimal => ','", "1|1.23|NULL"),
        ("n/a,2,", &["line 20002", "'id'", "'n/a'", "null"], "null => 'n/a'", "NULL|2.00|NULL"),
        ("1,2.004,", &["line 20002", "'x'", "types"], "types => 'X DOUBLE'", "1|2.00|NULL"),
        ("1,2", &["line 20002", "2 fields", "pad_rows"], "pad_rows => true", "1|2.00|NULL"),
        ("3000000000,2,", &["line 20002", "'id'", "Int32"], "", ""),
        ("1,\"2,", &["line 20002", "quote"], "", ""),
    ];
    for (last, parts, ..) in cases {
        lake.write("a.csv", format!("id,x,day\n{many}{last}\n"));
        fails(&lake, "INSERT INTO t SELECT * FROM '$DIR/a.csv'", &[parts, &["a.csv'"]].concat())
            .await;
        assert_eq!(lake.files().await, before, "{last}");
    }
    for (last, _, option, row) in cases.into_iter().filter(|case| !case.2.is_empty()) {
        lake.write("a.csv", format!("id,x,day\n{last}\n"));
        lake.run(&format!("INSERT OVERWRITE t SELECT * FROM read_csv('$DIR/a.csv', {option})"))
            .await;
        assert_eq!(read(&lake, "t").await[1..], [row]);
    }
}

#[tokio::test]
async fn what_cannot_be_guessed_is_asked_for() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (first STRING, last STRING) LOCATION '$DIR/t'").await;
    let polish =
        b"first,last\nZa\xbf\xf3\xb3\xe6 g\xea\x9cl\xb9,ja\x9f\xf1 \xa3\xf3d\x9f \x9cwi\xeato\n";
    let cases: [(&str, &[u8], &[&str]); 30] = [
        ("a.csv", b"Ann,n/a\nBo,3\nCy,4\n", &["header => false"]),
        ("a.csv", b"first,\nAnn,Lee\nBo,Wu\n", &["skip => 0 or skip => 1"]),
        ("a.csv", b"full name\nLee, Ann\nWu, Bo\nDoe, Jo\n", &["skip => 0 or skip => 1"]),
        ("a.csv", b"first,last\nRen\x8ee,Caf\x8e\n", &["line 2", "encoding"]),
        ("a.csv", b"first,last\nJo,M\x81ller\n", &["line 2", "encoding"]),
        ("a.csv", b"first,last\nJo,Caf\x82\n", &["line 2", "encoding"]),
        ("a.csv", b"Ann,Lee\nBo,Wu\n", &["header => false"]),
        ("a.csv", b"Ann,,Paris\nBo,3,Rome\n", &["line 1", "header => false"]),
        ("a.csv", b"first\nAnn\n\nBo\n", &["line 3", "keep_empty_rows => true"]),
        ("a.csv", b"last,first\nLee,Ann\n", &["BY NAME"]),
        ("a.csv", polish, &["line 2", "encoding =>"]),
        ("a.csv", b"f\0,\0l\0\n\0a\0,\0b\0", &["line 1", "utf-16le"]),
        ("a.csv", b"list of tags\nred|blue\ngreen|black\n", &["skip => 0 or skip => 1"]),
        ("a.csv", b"size,10,20\nsmall,1,2\nlarge,3,4\n", &["line 1", "header => true"]),
        ("a.csv", b"Who,,Values,\nid,name,units,amount\n1,Ana,3,9.5\n", &["line 2", "second row"]),
        ("a.csv", b"first,last\nperson,kg\nAnn,61\nBo,72\n", &["line 2", "second row"]),
        ("a.csv", b"first,last\n,kg\nAnn,61\n", &["line 2", "second row"]),
        ("a.csv", b"first,last\nAnn,Lee\nfirst,last\nBo,Wu\n", &["line 3", "repeats the header"]),
        ("a.csv", b"first,last\nAnn,Lee\n\"First\", last\n", &["line 3", "repeats the header"]),
        ("a.csv", b"\"first\",\"last\"\nAnn,Lee\nlast,first\n", &["line 3", "repeats the header"]),
        ("a.csv", b"first,last\nAnn,Lee\n\xef\xbb\xbf\"first\",last,\n", &["line 3", "repeats"]),
        (
            "a.csv",
            "prénom,nom\nAnn,Lee\nPRÉNOM,NOM\n".as_bytes(),
            &["line 3", "repeats the header"],
        ),
        ("a.tsv", b"first\tlast\n1\t\"Big Al\n2\tplain\n3\tsize 5\"\n", &["line 2", "quote => ''"]),
        ("a.json", b"{\"first\": \"a\n\"}", &["line 1", "closing quote"]),
        ("a.json", b"[{\"first\": 1}\n{\"first\": 2}]", &["not valid JSON"]),
        ("a.csv", b"PK\x03\x04", &["workbook"]),
        ("a.csv", b"\x1f\x8b\x08\0\0\0\0\0\0\x03abc", &["cut short"]),
        ("a.json", b"[{\"first\": \"a\"},\n{\"first\": \"b\"}", &["line 2", "cut short"]),
        ("a.json", b"{\"first\": \"a\"}\n{\"first\": b}\n", &["line 2", "not valid JSON"]),
        ("a.parquet", b"PAR1 and no more", &["a.parquet"]),
    ];
    for (name, contents, parts) in cases {
        lake.write(name, contents);
        fails(&lake, &format!("INSERT INTO t SELECT * FROM '$DIR/{name}'"), parts).await;
    }
    assert_eq!(lake.version().await, 0);
    let cases: [(&[u8], &str, &str); 8] = [
        (b"f\0,\0l\0\n\0a\0,\0b\0", "encoding => 'utf-16le'", "a|b"),
        (b"size,10,20\nsmall,1,2\n", "header => true", "small|1|2"),
        (b"Who,,\nid,name,n\n1,Ana,3\n", "skip => 1", "1|Ana|3"),
        (b"id,note\n1,\"a\n2,b\"\n", "quote => '\"'", "1|a\n2,b"),
        (polish, "encoding => 'windows-1250'", "Zażółć gęślą|jaźń Łódź święto"),
        (
            b"x,y\nAnn \"Lee\n",
            "header => false, skip => 1, delimiter => ' ', quote => ''",
            "Ann|\"Lee",
        ),
        (
            b"a\tb\n'x\\'\ty'\t1.0\n",
            r"delimiter => '\t', quote => '''', escape => '\', all_text => true",
            "x'\ty|1.0",
        ),
        (b"a,b\n,\n", "keep_empty_rows => true", "NULL|NULL"),
    ];
    for (contents, options, row) in cases {
        lake.write("a.txt", contents);
        assert_eq!(read(&lake, &format!("read_csv('$DIR/a.txt', {options})")).await[1..], [row]);
    }
}

#[tokio::test]
async fn a_line_of_text_that_looks_like_the_rows_is_not_taken_for_their_header() {
    let lake = Lake::new();
    for rows in [
        "Ann,Paris\nBo,Rome\nCy,Paris\n",
        "SKU-9,bolt\nSKU-10,nut\n",
        "ann@example.com\nn/a\nbo@example.org\n",
        "Ann,ann@example.com\n",
        "cus_Nf3kA9\ncus_Qx81Lm\n",
        "example.com\nexample.org\n",
        "Ann,12 Main St\nBo,4 High Rd\n",
        "home,https://example.com\nhelp,https://example.org/help\n",
        "Ann;0b9e6d52-8c1f-4e0a-9d3b-7a5f1c2e4b68\nBo;f3a1c7e9-2d4b-4c6a-8e0f-1b3d5a7c9e2f\n",
    ] {
        lake.write("a.csv", rows);
        for start in ["SELECT count(*)", "CREATE TABLE t LOCATION '$DIR/t' AS SELECT *"] {
            let statement = format!("{start} FROM '$DIR/a.csv'");
            fails(&lake, &statement, &["a.csv', line 1", "header => false"]).await;
        }
        let count = "SELECT count(*) FROM read_csv('$DIR/a.csv', header => false)";
        assert_eq!(lake.run(count).await, [rows.lines().count().to_string()]);
    }
    lake.write("a.csv", "name,type\nid,int\nname,text\n");
    lake.run("CREATE TABLE t (name STRING, type STRING) LOCATION '$DIR/t'").await;
    assert_eq!(lake.run("INSERT INTO t SELECT * FROM '$DIR/a.csv'").await, ["2"]);
    for file in [
        "path,sha256\n/a,9f86d0\n",
        "key,value\nkey1,value1\n",
        "c1,c2\nv1,v2\n",
        "@id,mail\na,ann@example.com\n",
    ] {
        lake.write("a.csv", file);
        assert_eq!(lake.run("SELECT count(*) FROM '$DIR/a.csv'").await, ["1"]);
    }
}

#[tokio::test]
async fn what_would_be_misread_without_a_sign_is_refused() {
    let lake = Lake::new();
    let cases = [
        ("id,name\n1,a\n2,b\n\nid,name,n\n3,c,5\n4,d,6\n5,e,7\n", "", "skip => 0 or skip => 4"),
        ("id\n1\n2\n\nid,n\n3,5\n4,6\n5,7\n", "", "skip => 0 or skip => 4"),
        ("Sales report\namount\n1\n2\n", "", "skip => 1"),
        ("a\n1\n \n\n2\n", "", "keep_empty_rows"),
        ("id;lat;amount\n1;48.137;1,5\n2;52.520;2,5\n", "", "decimal =>"),
        ("id;amount;lat\n1;1,234;48.1\n2;2,345;52.5\n", "", "decimal =>"),
        ("id,name,n\n1,\"Big bolt,5\n2,nut,NA\n3,pipe 12\",7\n4,x,8\n", "", "quote => ''"),
        ("id,size\n1,\"12\n2,14\n3,16\"\n", "", "quote => ''"),
        ("d\n01/13/2025\n", ", date_format => '%d/%m/%Y', types => 'd DATE'", "does not fit"),
        ("d\n2025-01-13\n", ", date_format => '%Y-%d-%m', types => 'd DATE'", "does not fit"),
        ("t\n0930\n", ", types => 't TIME'", "does not fit"),
        ("t\n90\n", ", types => 't INTERVAL'", "does not fit"),
        ("t\n1738317600000\n", ", types => 't TIMESTAMP'", "to_timestamp_millis"),
        ("n\n1.239\n", ", types => 'n DECIMAL(50, 2)'", "does not fit"),
        (r#"m|n\n{"a":1,"a":2}|1"#, ", types => 'm MAP(STRING, INT)', delimiter => '|'", "twice"),
    ];
    for (contents, options, cause) in cases {
        lake.write("a.csv", contents.replace(r"\n", "\n"));
        fails(&lake, &format!("FROM read_csv('$DIR/a.csv'{options})"), &["a.csv'", cause]).await;
    }
    lake.write("a.json", "{\"a\": 1}\nnull\n");
    fails(&lake, "FROM '$DIR/a.json'", &["line 2", "must be a JSON object"]).await;
    lake.write("split/a.csv", "id,v\n1,a\n");
    lake.write("split/b.csv", "7,b\n3,c\n");
    fails(&lake, "FROM '$DIR/split'", &["a.csv' has a header", "b.csv' has none"]).await;
}

#[tokio::test]
async fn values_that_resemble_others_keep_their_meaning() {
    let lake = Lake::new();
    let cases = [
        ("ip;x\n192.168.100.200;0.250\n", "", "192.168.100.200|0.25"),
        ("n;amount\n48.137;1.001,5\n", "", "48137|1001.5"),
        ("id,address\n1,\"12 Main St\nSpringfield, IL\"\n", "", "1|12 Main St\nSpringfield, IL"),
        ("id,path\n1,\"C:\\new \\\"a\\\" \\\\\"\n", r", escape => '\'", r#"1|C:\new "a" \"#),
        ("a,b\n31/01/25,2025-02-03\n", ", date_format => '%d/%m/%y'", "2025-01-31|2025-02-03"),
        ("m;n\n{\"a\":1,\"b\":2};1\n", ", types => 'm MAP(STRING, INT)'", "{a: 1, b: 2}|1"),
    ];
    for (contents, options, row) in cases {
        lake.write("a.csv", contents);
        assert_eq!(read(&lake, &format!("read_csv('$DIR/a.csv'{options})")).await[1..], [row]);
    }
}

#[tokio::test]
async fn a_malformed_json_number_is_refused() {
    let lake = Lake::new();
    for number in ["1.2.3", "1.", "1e", "1e+", "2025-01-31", "1+1", "-", "007", "-01"] {
        for value in [number.to_owned(), format!("[{number}]"), format!("{{\"b\": {number}}}")] {
            lake.write("a.json", format!("{{\"a\": null}}\n{{\"a\": {value}}}\n"));
            fails(&lake, "FROM '$DIR/a.json'", &["a.json', line 2", "not valid JSON"]).await;
        }
    }
    lake.write("a.json", r#"{"a": -1.5e+2} {"a": 1E2} {"a": 25e-1} {"a": 7}"#);
    assert_eq!(lake.run("SELECT sum(a) FROM '$DIR/a.json'").await, ["-40.5"]);
}

#[tokio::test]
async fn a_blank_line_in_one_column_is_a_null_if_the_option_says_so() {
    let lake = Lake::new();
    for ending in ["\n", "\r\n", "\r"] {
        lake.write("a.csv", ["a", "", "1", "", "3", "", ""].join(ending));
        let rows = async |keeps| {
            read(&lake, &format!("read_csv('$DIR/a.csv', keep_empty_rows => {keeps})")).await
        };
        assert_eq!(rows(true).await[1..], ["NULL", "1", "NULL", "3", "NULL"]);
        assert_eq!(rows(false).await[1..], ["1", "3"]);
        lake.write("a.csv", ["", "a", "1", "3", "", ""].join(ending));
        assert_eq!(read(&lake, "'$DIR/a.csv'").await[1..], ["1", "3"]);
    }
}

#[tokio::test]
async fn a_store_that_fails_never_shortens_a_load() {
    let lake = Lake::new();
    let store = FaultyStore::install(&lake);
    lake.run("CREATE TABLE t (value BIGINT) LOCATION '$DIR/t'").await;
    for name in ["a.csv", "b.json", "c.parquet", "d.arrow"] {
        lake.run(&format!("COPY (SELECT * FROM range(3)) TO 'memory://bucket/in/{name}'")).await;
    }
    let load = "INSERT INTO t SELECT * FROM 'memory://bucket/in/*'";
    store.set(None);
    assert_eq!(lake.run(load).await, ["12"]);
    for request in 1..=store.set(None) {
        // The readers of a failed load may still send requests, which must not take the next fault.
        let fresh = FaultyStore::install(&lake);
        fresh.add(&store.save()).await;
        fresh.set(Some(Fault::Refuse(request)));
        let error = lake.batches(load).await.unwrap_err();
        assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Storage), "{request}: {error}");
    }
    assert_eq!(lake.version().await, 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::with_cases(60) })]

    #[test]
    fn any_text_survives_any_dialect(
        texts in prop::collection::vec(["[a-cé0-1,;|\t\"' \r\n]{0,6}", "[a-c,;\" ]{0,3}"], 1..8),
        delimiter in prop::sample::select(vec![",", ";", "|", "\t"]),
        newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        quotes_all in any::<bool>(),
    ) {
        let field = |text: &String| match quotes_all || text.is_empty() || text.contains(['"', '\r', '\n']) || text.contains(delimiter) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.clone(),
        };
        let rows = texts.iter().enumerate().map(|(id, [a, b])| [id.to_string(), field(a), field(b)].join(delimiter));
        let lake = Lake::new();
        lake.write("a.csv", [["id", "a", "b"].join(delimiter)].into_iter().chain(rows).collect::<Vec<_>>().join(newline));
        let query = lake.batches("SELECT * FROM read_csv('$DIR/a.csv', all_text => true)");
        let found = cells(&tokio::runtime::Runtime::new().unwrap().block_on(query).unwrap());
        let expected = texts.into_iter().enumerate().map(|(id, [a, b])| vec![id.to_string(), a, b]);
        prop_assert_eq!(found, Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn each_path_of_a_statement_is_a_relation_of_its_own() {
    let lake = Lake::new();
    lake.write("Up.csv", "Id,v\n1,a\n2,b\n");
    lake.write("b.csv", "id,v\n2,B\n3,C\n");
    let both = "SELECT v FROM '$DIR/Up.csv' UNION ALL SELECT v FROM '$DIR/b.csv' ORDER BY v";
    assert_eq!(lake.run(both).await, ["B", "C", "a", "b"]);
    let others = "SELECT v FROM '$DIR/Up.csv' WHERE id NOT IN (SELECT id FROM '$DIR/b.csv')";
    assert_eq!(lake.run(others).await, ["a"]);
    let joined = "SELECT up.id, B.ID, b.v FROM '$DIR/Up.csv' RIGHT JOIN '$DIR/b.csv' USING (id)";
    assert_eq!(lake.run(&format!("{joined} WHERE up.id = 2")).await, ["2 2 B"]);
    for (name, value) in [("one", 1), ("two", 2)] {
        lake.run(&format!("CREATE TABLE {name} LOCATION '$DIR/{name}' AS SELECT {value} AS n"))
            .await;
    }
    assert_eq!(lake.run("SELECT one.n, two.n FROM '$DIR/one', '$DIR/two'").await, ["1 2"]);
}
