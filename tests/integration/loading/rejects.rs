//! The options `rejects` and `filename`.

use crate::support::{Lake, NO_MEMORY};

/// Files of many blocks, in which each line is good or has one of some faults.
#[tokio::test]
async fn every_line_is_loaded_or_listed() {
    let csv: [fn(usize) -> String; 5] = [
        |n| format!("{n},\"a, b\""),
        |n| format!("x{n},a"),
        |n| format!("{n}"),
        |n| format!("{n},a,b"),
        |n| format!("{n},\"a\"b"),
    ];
    let json: [fn(usize) -> String; 5] = [
        |n| format!(r#"{{"n": {n}, "s": "a"}}"#),
        |n| format!(r#"{{"n": "x{n}"}}"#),
        |n| format!(r#"{{"n": {n}, "s":"#),
        |n| format!("[WARN] {n}"),
        |n| format!(r#"{{"n": {n}, "s": "open}}"#),
    ];
    for (reader, header, kinds, ending, one_in) in [
        ("read_csv('$DIR/in', header => true", Some("n,s"), csv, "\n", 500),
        ("read_csv('$DIR/in', header => true, delimiter => ','", Some("n,s"), csv, "\r\n", 3),
        ("read_json('$DIR/in'", None, json, "\n", 500),
        ("read_json('$DIR/in'", None, json, "\r\n", 3),
    ] {
        let (lake, mut random) = (Lake::with_budget(NO_MEMORY), fastrand::Rng::with_seed(7));
        let (mut lines, mut sum, mut bad) = (Vec::from_iter(header.map(String::from)), 0, vec![]);
        for n in 0..20_000 {
            let kind = if n > 300 && random.u32(..one_in) == 0 { random.usize(1..5) } else { 0 };
            lines.push(kinds[kind](n));
            match kind {
                0 => sum += n as u64,
                _ => bad.push(format!("{} {}", lines.len(), kinds[kind](n))),
            }
        }
        lake.write("in", lines.join(ending));
        lake.run(&format!(
            "CREATE TABLE t (n BIGINT, s STRING) LOCATION '$DIR/t';
             INSERT INTO t BY NAME FROM {reader}, rejects => '$DIR/bad.csv')"
        ))
        .await;
        bad.sort();
        assert_eq!(lake.run("SELECT line, text FROM '$DIR/bad.csv'").await, bad, "{reader}");
        assert_eq!(lake.number("SELECT sum(n) FROM t").await, sum);
    }
}

#[tokio::test]
async fn rejects_do_not_depend_on_the_columns_that_are_used() {
    let lake = Lake::new();
    lake.write("in/a.csv", "n,s\n1,a\nx,b\n");
    let rows =
        |rejects| format!("read_csv('$DIR/in', types => 'n INT', rejects => '$DIR/{rejects}')");
    assert_eq!(lake.run(&format!("SELECT s FROM {}", rows("bad.csv"))).await, ["a"]);
    assert_eq!(lake.run("SELECT \"column\" FROM '$DIR/bad.csv'").await, ["n"]);
    lake.fails(&format!("FROM {}", rows("in/a.csv")), "among those to load").await;
    lake.write("in/a.csv", "n,s\n1,a\n");
    assert_eq!(lake.number(&format!("SELECT count(*) FROM {}", rows("bad.csv"))).await, 1);
    assert_eq!(lake.number("SELECT count(*) FROM '$DIR/bad.csv'").await, 0);
}

#[tokio::test]
async fn a_bad_row_ends_where_it_seems_to() {
    let lake = Lake::new();
    for (reader, text, good) in [
        (
            "read_csv('$DIR/in', header => true, delimiter => ','",
            "n,s,t\n1,\"a\n2,b,c\nd\",\"x\"y\n3,e,f\n",
            vec!["3"],
        ),
        ("read_json('$DIR/in'", " {\"n\": 1}\n {n}\n {\"n\": 3}\n", vec!["1", "3"]),
        ("read_json('$DIR/in'", "{\n  n: [\n    {\"n\": 2}\n  ]\n}\n{\n  \"n\": 3\n}\n", vec!["3"]),
    ] {
        lake.write("in", text);
        let rows = format!("SELECT n FROM {reader}, rejects => '$DIR/bad.csv')");
        assert_eq!(lake.run(&rows).await, good, "{text}");
        lake.write("bad.csv", "");
        lake.run(&format!("{rows} LIMIT 1")).await;
        assert_eq!(lake.number("SELECT count(*) FROM '$DIR/bad.csv'").await, 1, "{text}");
    }
}

#[tokio::test]
async fn each_row_has_the_name_of_its_file() {
    let lake = Lake::new();
    lake.write("a.json", r#"{"n": 1}"#);
    lake.write("b.json", r#"{"n": 2, "FileName": "own"}"#);
    lake.run("COPY '$DIR/a.json' TO '$DIR/a.parquet'").await;
    for format in ["json", "parquet"] {
        let rows =
            lake.run(&format!("FROM read_{format}('$DIR/a.{format}', filename => true)")).await;
        assert_eq!(rows, [lake.expand(&format!("1 $DIR/a.{format}"))]);
    }
    let clash = "FROM read_json('$DIR/*.json', filename => true)";
    lake.fails(clash, "has a column named filename").await;
}
