//! The file and line of a row that a table refuses.

use super::fails;
use crate::support::Lake;

const TABLE: &str =
    "CREATE TABLE t (id INT, name STRING NOT NULL, qty INT CHECK (qty > 0)) LOCATION '$DIR/t'";

#[tokio::test]
async fn not_null_and_constraints_name_the_row_that_reached_the_table() {
    let lake = Lake::new();
    lake.run(&format!("{TABLE}; INSERT INTO t VALUES (2, 'b', 1), (3, 'c', 1)")).await;
    lake.write("in/a.csv", "id,name,qty,op\n1,\"two\nlines\",1,u\n2,,-1,d\n");
    let rows = "SELECT id, name, qty FROM '$DIR/in' WHERE op = 'u'";
    let merge =
        "MERGE INTO t USING '$DIR/in' s ON t.id = s.id WHEN MATCHED AND op = 'd' THEN DELETE
        WHEN MATCHED THEN UPDATE SET id = s.id, name = s.name, qty = s.qty
        WHEN NOT MATCHED THEN INSERT VALUES (id, name, qty)";
    let create = format!("{} AS {rows}", TABLE.replace("TABLE t", "TABLE u").replace("/t", "/u"));
    for (row, rule) in [("3,,1,u", "NOT NULL"), ("9,,1,u", "NOT NULL"), ("3,c,-1,u", "qty > 0")] {
        lake.write("in/b.csv", format!("id,name,qty,op\n4,d,1,u\n\n{row}\n"));
        for write in [&format!("INSERT INTO t {rows}"), merge, &create] {
            fails(&lake, write, &["b.csv', line 4: ", rule]).await;
        }
    }
    lake.write("c.csv", "id,name\n1,a\n2,\n3,\n");
    let alike = "INSERT INTO t (name, qty) SELECT name, 1 FROM '$DIR/c.csv' WHERE id > 2";
    fails(&lake, alike, &["line 3, or a later row like it"]).await;
    let computed = "INSERT INTO t SELECT id, 'x', 2 - qty * 3 FROM '$DIR/in/a.csv' WHERE id > 0";
    fails(&lake, computed, &["a.csv', line 2: a row to be written (qty = -1)"]).await;
    lake.write("d.csv", "id,n\n2,9\n3,4\n7,1\n");
    let computed = "MERGE INTO t USING (SELECT id, n - 2 AS m FROM '$DIR/d.csv') s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET qty = m - 3 WHEN NOT MATCHED THEN INSERT VALUES (id, 'x', m + 9)";
    fails(&lake, computed, &["d.csv', line 3: ", "qty > 0"]).await;
    // No one line has a sum.
    let summed = "INSERT INTO t SELECT 1, 'x', -sum(n) FROM '$DIR/d.csv'";
    fails(&lake, summed, &["d.csv': a row to be written (qty = -14)"]).await;
    assert_eq!(lake.version().await, 1);
}

#[tokio::test]
async fn a_cast_names_the_row_that_it_fails_on() {
    let lake = Lake::new();
    lake.run(TABLE).await;
    lake.write(
        "a.json",
        "{\"id\": \"1\", \"name\": \"two\"}\n\n{\"id\": \"two\", \"name\": \"b\"}",
    );
    for write in ["INSERT INTO t", "CREATE TABLE u LOCATION '$DIR/u' AS"] {
        let write = format!("{write} SELECT id::INT, name, 1 FROM '$DIR/a.json'");
        fails(&lake, &write, &["a.json', line 3", "'two'"]).await;
    }
    for query in [
        "SELECT id::INT FROM '$DIR/a.json'",
        "SELECT arrow_cast(id, 'Int32') FROM '$DIR/a.json'",
        "SELECT name FROM '$DIR/a.json' WHERE id > 0",
        "SELECT name FROM '$DIR/a.json' WHERE CAST(id AS INT) > 0",
        "SELECT sum(trim(n)::INT) FROM (SELECT id || ' ' AS n FROM '$DIR/a.json')",
        "SELECT a.id, b.value FROM '$DIR/a.json' a JOIN range(3) b ON a.id::INT = b.value",
    ] {
        fails(&lake, query, &["a.json', line 3", "'two'"]).await;
    }
    lake.write("d.csv", "id,day\n1,31|01|2025\n2,soon\n");
    for function in ["to_date", "to_timestamp"] {
        let query = format!("SELECT {function}(day, '%d|%m|%Y') FROM '$DIR/d.csv'");
        fails(&lake, &query, &["d.csv', line 3", "soon"]).await;
    }
    lake.write("l.json", "{\"l\": [\"1\"]}\n{\"l\": [\"2\", \"x\"]}\n{\"l\": [\"3\"]}");
    fails(&lake, "SELECT l::INT[] FROM '$DIR/l.json'", &["l.json', line 2: "]).await;
    lake.run("CREATE TEMP VIEW v AS FROM '$DIR/a.json'").await;
    fails(&lake, "INSERT INTO t SELECT id, name, 1 FROM v", &["a.json', line 3: "]).await;
    let guarded = "SELECT id::INT FROM '$DIR/a.json' WHERE name = 'two'";
    assert_eq!(lake.run(guarded).await, ["1"]);
    lake.run("COPY (VALUES (1.0, 'a', 1), (2.0, NULL, 1), (3.5, 'c', 1)) TO '$DIR/a.parquet'")
        .await;
    let load = "INSERT INTO t SELECT column1, column2, 1 FROM '$DIR/a.parquet'";
    fails(&lake, load, &["a.parquet', row 3: ", "3.5 has a fraction"]).await;
    fails(&lake, &format!("{load} LIMIT 2"), &["a.parquet', row 2: ", "NOT NULL"]).await;
}
