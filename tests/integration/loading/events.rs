//! Small batches of change events, whose structs are null throughout or lack fields.

use super::{fails, read};
use crate::support::Lake;

#[tokio::test]
async fn one_merge_takes_every_batch() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT, name STRING, tags INT[], home STRUCT<city STRING, zip INT>) LOCATION '$DIR/t'").await;
    let merge = "MERGE INTO t USING '$DIR/a.json' s ON t.id = coalesce(s.after.id, s.before['id'])
        WHEN MATCHED AND op = 'd' THEN DELETE
        WHEN MATCHED THEN UPDATE SET name = s.after.name, tags = after.tags, home = s.after.home
        WHEN NOT MATCHED THEN INSERT VALUES (after.id, upper(after.name), after.tags, after.home)";
    for (events, rows) in [
        (
            r#"{"op": "c", "before": null, "after": {"id": 1, "name": "a", "tags": null}}"#,
            &["1 A NULL NULL"][..],
        ),
        (
            r#"{"op": "u", "before": {"id": 1}, "after": {"id": 1, "tags": [2], "home": {"zip": 3}}}"#,
            &["1 NULL [2] {city: NULL, zip: 3}"],
        ),
        (r#"{"op": "d", "before": {"id": 1}, "after": null}"#, &[]),
    ] {
        lake.write("a.json", events);
        lake.run(merge).await;
        assert_eq!(lake.rows().await, rows, "{events}");
    }
    lake.write("a.json", r#"{"op": "u", "before": null, "after": {"id": 1, "name": "a"}}"#);
    lake.fails(&merge.replace("s.after.name", "s.after.nmae"), "nmae").await;
}

#[tokio::test]
async fn a_struct_with_no_values_takes_the_type_that_it_is_given() {
    let lake = Lake::new();
    lake.write("a.json", r#"{"id": 1, "after": null}"#);
    let query = "SELECT after.a.b, id FROM '$DIR/a.json'";
    assert_eq!(lake.run(query).await, ["NULL 1"]);
    let cast = read(&lake, "(SELECT CAST(after AS STRUCT<x INT>) AS s FROM '$DIR/a.json')").await;
    assert_eq!(cast, ["s Struct(\"x\": Int32)", "NULL"]);
    lake.run("CREATE TABLE t (id INT, after STRUCT<x INT>) LOCATION '$DIR/t'").await;
    lake.run("INSERT INTO t FROM '$DIR/a.json'; SET lake.merge_schema = true; INSERT INTO t FROM '$DIR/a.json'").await;
    assert_eq!(lake.rows().await, ["1 NULL", "1 NULL"]);
}

#[tokio::test]
async fn the_option_types_may_name_only_some_fields() {
    let lake = Lake::new();
    let relation =
        "read_json('$DIR/a.json', types => 'after STRUCT<price DECIMAL(5, 2), day DATE>')";
    lake.write("a.json", r#"{"after": {"id": 1, "price": 1.5}}"#);
    assert_eq!(read(&lake, relation).await[1..], ["{price: 1.50, day: NULL, id: 1}"]);
    lake.write("a.json", "{\"after\": null}\n{\"after\": {\"price\": 1.555}}");
    fails(&lake, &format!("FROM {relation}"), &["line 2, column 'after': in 'price', '1.555'"])
        .await;
}

#[tokio::test]
async fn a_field_is_read_as_the_column_that_it_goes_into() {
    let lake = Lake::new();
    let columns = "id STRING NOT NULL, day STRING, price STRING, amount DECIMAL(5, 2)";
    let event = |id: &str, amount: &str| {
        format!(
            r#"{{"after": {{"id": {id}, "day": "31 Jan 2025", "price": 1.50, "in": {{"amount": {amount}}}}}}}"#
        )
    };
    let values = "after.id, after.day, after['price'], after['in']['amount']";
    for write in [
        format!("INSERT INTO t SELECT {values} FROM '$DIR/a.json' WHERE after.day IS NOT NULL"),
        format!(
            "MERGE INTO t USING (SELECT after FROM '$DIR/a.json') e ON t.id = e.after.id WHEN NOT MATCHED THEN INSERT VALUES ({values})"
        ),
    ] {
        lake.run(&format!("CREATE OR REPLACE TABLE t ({columns}) LOCATION '$DIR/t'")).await;
        for (id, amount, cause) in
            [("2", "1.005", "'1.005' does not fit"), ("null", "1", "NOT NULL")]
        {
            lake.write("a.json", [event("1", "2"), event(id, amount)].join("\n"));
            fails(&lake, &write, &["a.json', line 2", cause]).await;
        }
        lake.write("a.json", event("1.0", "2.5"));
        lake.run(&write).await;
        assert_eq!(lake.rows().await, ["1.0 31 Jan 2025 1.50 2.50"]);
    }
    // The struct is stored whole, and one of its fields is computed with.
    lake.run("CREATE TABLE u (after STRUCT<id INT, day STRING, price STRING, \"in\" STRING>) LOCATION '$DIR/u'").await;
    lake.run("INSERT INTO u SELECT after FROM '$DIR/a.json' WHERE after.id > 0").await;
    assert_eq!(lake.run("SELECT after.day, after.price FROM u").await, ["31 Jan 2025 1.50"]);
}
