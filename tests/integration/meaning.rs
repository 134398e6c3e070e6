//! What a statement means, by each way in. The files in `sql/meaning` cover `datafusion_weir::sql`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::functions_aggregate::expr_fn::{array_agg, sum};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionContext, cast, col, lit};
use datafusion_weir::ErrorKind;

use crate::support::{Lake, assert_error, sorted_rows, write_parquet};

async fn prices() -> Lake {
    let lake = Lake::over(SessionContext::new());
    lake.run(
        "CREATE TABLE t (id INT, price DECIMAL(10,2), n BIGINT, at TIMESTAMP) LOCATION '$DIR/t';
         INSERT INTO t VALUES (1, 4.40, 6000000000000000000, '9999-12-31 00:00:00'),
           (2, 129.99, 6000000000000000000, '2025-06-01 09:00:00'), (3, NULL, NULL, NULL)",
    )
    .await;
    lake
}

/// Statements, and the rows or the error of each. None changes the table.
const STATEMENTS: [(&str, Result<&[&str], &str>); 21] = [
    ("SELECT id FROM t WHERE price = 129.99", Ok(&["2"])),
    ("SELECT id FROM t WHERE CAST(price AS INT) > 4", Ok(&["2"])),
    ("SELECT id FROM t WHERE at = '9999-12-31 00:00:00'", Ok(&["1"])),
    ("SELECT at AT TIME ZONE 'Asia/Tokyo' FROM t WHERE id = 2", Ok(&["2025-06-01T00:00:00Z"])),
    ("SELECT date_format(at, 'yyyy-MM') FROM t WHERE id = 2", Ok(&["2025-06"])),
    ("SELECT sum(CASE WHEN id = 1 THEN 0 ELSE price END) FROM t", Ok(&["129.99"])),
    ("SELECT n FROM t EXCEPT ALL SELECT n FROM t WHERE id <> 1", Ok(&["6000000000000000000"])),
    ("SELECT id FROM t WHERE 5 NOT IN (SELECT n FROM t)", Ok(&[])),
    (
        "SELECT x FROM (VALUES (CAST(10.25 AS DECIMAL(4,2)))) v(x) WHERE CAST(x AS INT) > 10
         UNION ALL SELECT price FROM t WHERE false",
        Ok(&[]),
    ),
    ("SELECT nvl(price, 0) FROM t WHERE id = 1", Ok(&["4.40"])),
    ("SELECT id > ANY ([2, NULL]) FROM t", Ok(&["NULL", "NULL", "true"])),
    ("SELECT array_has([2, NULL], id), id = ANY ([2]) FROM t WHERE id = 1", Ok(&["false false"])),
    (
        "SELECT count(*) FROM (SELECT n, unnest(ids) AS id, 0 AS other FROM
           (SELECT n, array_agg(id) AS ids FROM t GROUP BY n)) GROUP BY n",
        Ok(&["1", "2"]),
    ),
    ("DELETE FROM t WHERE id = ANY ([7, NULL])", Ok(&["0"])),
    ("DELETE FROM t WHERE price NOT IN (4.40, 129.99)", Ok(&["0"])),
    ("DELETE FROM t WHERE id = 3 AND (n NOT IN (1, 2) OR n NOT IN (3, 4))", Ok(&["0"])),
    ("SELECT sum(n) FROM t", Err("verflow")),
    ("INSERT INTO t (price) SELECT n + n FROM t", Err("verflow")),
    ("INSERT INTO t (id) VALUES (1.5)", Err("has a fraction")),
    ("INSERT INTO t (id) SELECT price FROM t", Err("has a fraction")),
    ("UPDATE t SET id = price", Err("has a fraction")),
];

#[tokio::test]
async fn plain_and_prepared_statements_follow_the_rules() {
    let lake = prices().await;
    for (number, (statement, expected)) in STATEMENTS.into_iter().enumerate() {
        let prepared = async {
            lake.run_plain(&format!("PREPARE p{number} AS {statement}")).await?;
            lake.run_plain(&format!("EXECUTE p{number}")).await
        };
        for found in [lake.run_plain(statement).await, prepared.await] {
            match expected {
                Ok(rows) => assert_eq!(found.unwrap(), rows, "{statement}"),
                Err(cause) => {
                    let error = found.expect_err(statement).to_string();
                    assert!(error.contains(cause), "{statement}: {error}");
                }
            }
        }
    }
    assert_eq!(lake.version().await, 1);
}

#[tokio::test]
async fn plain_sql_keeps_written_casts_and_every_column() {
    let lake = prices().await;
    lake.run_plain("INSERT INTO t (id, n) VALUES (CAST(4.9 AS INT), CAST(5.9 AS BIGINT))")
        .await
        .unwrap();
    lake.run_plain("UPDATE t SET n = CAST(price AS BIGINT) WHERE id < 3").await.unwrap();
    lake.run_plain("INSERT INTO t (id) SELECT length(a) FROM (VALUES ('+0123')) v(a)")
        .await
        .unwrap();
    assert_eq!(lake.run("SELECT id, n FROM t").await, ["1 4", "2 129", "3 NULL", "4 5", "5 NULL"]);
    assert_eq!(lake.run_plain("FROM t").await.unwrap(), lake.run("SELECT * FROM t").await);
}

#[tokio::test]
async fn plain_sql_is_refused_where_its_plan_has_lost_the_meaning() {
    let lake = prices().await;
    lake.run("ALTER TABLE t ADD COLUMNS wide DECIMAL(38,18), s STRUCT<n INT>, tz TIMESTAMPTZ; FROM t; SET TIME ZONE 'Asia/Tokyo'").await;
    for (statement, cause) in [
        ("SELECT * FROM t FULL JOIN (SELECT 9 AS id) u USING (id)", "USING"),
        ("DELETE FROM t WHERE n IS DISTINCT FROM 1 AND id = 1", "brackets"),
        ("DELETE FROM t WHERE wide = 1000.123456789012345678", "15 digits"),
        ("SELECT tz AT TIME ZONE 'Asia/Tokyo' FROM t", "AT TIME ZONE"),
        ("DELETE FROM t WHERE NOT id = ANY ([1, NULL])", "array_has"),
        ("UPDATE t SET s.n = 1", "field of that name"),
    ] {
        let error = lake.run_plain(statement).await.expect_err(statement);
        assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Unsupported), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn plain_sql_keeps_its_zones_apart_from_the_sessions() {
    let lake = prices().await;
    lake.run("SET TIME ZONE 'Asia/Tokyo'").await;
    lake.run_plain("PREPARE p AS SELECT CAST(at AS TIMESTAMPTZ) FROM t").await.unwrap();
    lake.run("SET TIME ZONE 'Europe/Oslo'").await;
    let refusal = lake.run_plain("EXECUTE p").await.unwrap_err().to_string();
    assert!(refusal.contains("prepare it again"), "{refusal}");

    let since_winter = "SELECT extract(epoch FROM at AT TIME ZONE 'UTC' \
                        - TIMESTAMP '2025-01-01 09:00:00' AT TIME ZONE 'UTC') / 86400 FROM t WHERE id = 2";
    assert_eq!(lake.run_plain(since_winter).await.unwrap(), ["151.0"]);
}

#[tokio::test]
async fn frames_follow_the_rules() {
    let lake = prices().await;
    let t = lake.context.table("t").await.unwrap();
    let priced = t.clone().filter(col("price").eq(lit(129.99))).unwrap().select_columns(&["id"]);
    assert_eq!(sorted_rows(&priced.unwrap().collect().await.unwrap()), ["2"]);

    let total = t.clone().aggregate(vec![], vec![sum(col("n"))]).unwrap().collect().await;
    assert!(total.unwrap_err().to_string().contains("verflow"));

    let lists =
        t.clone().aggregate(vec![col("n")], vec![array_agg(col("id")).alias("id")]).unwrap();
    let regrouped =
        lists.unnest_columns(&["id"]).unwrap().aggregate(vec![col("n")], vec![sum(col("id"))]);
    let refusal = regrouped.unwrap().collect().await.unwrap_err().to_string();
    assert!(refusal.contains("key for unique"), "{refusal}");

    let write = async |id| {
        let rows = t.clone().with_column("id", id).unwrap();
        rows.write_table("t", DataFrameWriteOptions::new()).await
    };
    assert_error(&write(col("price")).await.unwrap_err(), ErrorKind::InvalidInput, "fraction");
    write(cast(col("price"), DataType::Int32)).await.unwrap();
    assert_eq!(lake.run("SELECT id FROM t WHERE id > 3").await, ["129", "4"]);

    lake.run("CREATE TABLE u (price DOUBLE) LOCATION '$DIR/u'").await;
    let prices = t.filter(col("id").eq(lit(1))).unwrap().select_columns(&["price"]).unwrap();
    let whole = prices.select([cast(col("price"), DataType::Int32).alias("price")]).unwrap();
    whole.write_table("u", DataFrameWriteOptions::new()).await.unwrap();
    assert_eq!(lake.run("FROM u").await, ["4.0"]);
}

#[tokio::test]
async fn a_required_field_of_a_null_struct_is_null() {
    let lake = prices().await;
    let numbers = Arc::new(Int32Array::from(vec![7, 0])) as ArrayRef;
    let fields = vec![Field::new("n", DataType::Int32, false)].into();
    let structs = StructArray::new(fields, vec![numbers], Some(vec![true, false].into()));
    let batch = RecordBatch::try_from_iter([("s", Arc::new(structs) as ArrayRef)]).unwrap();
    write_parquet(&lake.path("in.parquet"), &batch, WriterProperties::default());
    lake.run(
        "INSERT OVERWRITE t (id) SELECT s['n'] FROM '$DIR/in.parquet';
         INSERT INTO t (id) SELECT unnest(s) FROM '$DIR/in.parquet'",
    )
    .await;
    assert_eq!(lake.run("SELECT id FROM t").await, ["7", "7", "NULL", "NULL"]);
}

/// DataFusion's own accumulator takes more than the limit for so many groups.
#[tokio::test(flavor = "multi_thread")]
async fn a_percentile_is_found_for_each_of_many_groups() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS u, value + 0.0 AS x FROM range(400000)").await;
    let percentiles =
        "SELECT u, percentile_cont(0.5) WITHIN GROUP (ORDER BY x) AS p FROM t GROUP BY u";
    assert_eq!(
        lake.run(&format!("SELECT count(*) FROM ({percentiles}) WHERE p = u")).await,
        ["400000"]
    );
}
