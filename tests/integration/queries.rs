//! The operators that stand in for DataFusion's give the rows that DataFusion's do.

use datafusion::physical_plan::displayable;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, cells, sorted_rows};

/// Keys that repeat, are missing from the other table, and are null.
const TABLES: [(&str, &str); 3] = [
    (
        "a",
        "SELECT value AS id, nullif(value % 97, 5) AS k, nullif(md5((value % 61)::STRING), md5('3')) AS text,
           (value % 7 - 3) / 2.0::DOUBLE * (value % 3 - 1) AS x, {n: value % 4} AS s FROM range(700)",
    ),
    (
        "b",
        "SELECT value AS id, nullif(value % 53 * 3, 9) AS k, md5((value % 83)::STRING) AS text FROM range(200)",
    ),
    ("big", "SELECT value AS id, md5((value % 20000)::STRING) AS text FROM range(30000)"),
];

/// Asserts that each query is planned with `operator`, and gives the same rows with and without
/// Weir.
async fn agree(operator: &str, queries: impl IntoIterator<Item = impl AsRef<str>>) {
    let (plain, lakes) = (SessionContext::new(), [AMPLE_MEMORY, NO_MEMORY].map(Lake::with_budget));
    for (name, rows) in TABLES {
        plain.sql(&format!("CREATE TABLE {name} AS {rows}")).await.unwrap();
        for lake in &lakes {
            lake.run(&format!(
                "CREATE TABLE {name} LOCATION '$DIR/{name}' AS SELECT * FROM ({rows}) WHERE id % 2 = 0;
                 INSERT INTO {name} SELECT * FROM ({rows}) WHERE id % 2 = 1"
            ))
            .await;
        }
    }
    for query in queries {
        let query = query.as_ref();
        let is_ordered = query.rsplit(')').next().unwrap().contains("ORDER BY");
        let text = |batches: &[_]| match is_ordered {
            true => cells(batches).iter().map(|row| row.join(" ")).collect(),
            false => sorted_rows(batches),
        };
        let expected = text(&plain.sql(query).await.unwrap().collect().await.unwrap());
        for lake in &lakes {
            let plan = displayable(&*lake.plan(query).await).indent(false).to_string();
            assert!(plan.contains(operator), "{query}\n{plan}");
            let rows = lake.batches(query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
            assert!(text(&rows) == expected, "{query}\n{plan}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn joins() {
    let conditions = [
        "a.k = b.k",
        "a.text = b.text AND a.k % 5 = b.k % 5 AND a.id > b.id",
        "a.k IS NOT DISTINCT FROM b.k",
        "a.id BETWEEN b.id * 3 AND b.k * 4",
    ];
    let kinds = [
        ("INNER", "b.text, a.id, b.id"),
        ("LEFT", "*"),
        ("RIGHT", "a.s, b.id"),
        ("FULL", "a.id, b.id"),
        ("FULL", "count(*)"),
        ("LEFT SEMI", "a.*"),
        ("LEFT ANTI", "a.id"),
        ("RIGHT SEMI", "b.id"),
        ("RIGHT ANTI", "b.*"),
    ];
    let join = |(kind, columns)| {
        conditions.map(|on| format!("SELECT {columns} FROM a {kind} JOIN b ON {on}"))
    };
    agree("WeirJoinExec", kinds.into_iter().flat_map(join)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn subqueries_and_other_joins() {
    agree(
        "WeirJoinExec",
        [
            "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)",
            "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b WHERE k > 0)",
            "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b WHERE id < 0)",
            "SELECT id FROM a WHERE id < 9 OR EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.id < a.id)",
            "SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k) FROM a",
            "SELECT k FROM a INTERSECT SELECT k FROM b",
            "SELECT k, text FROM a EXCEPT SELECT k, text FROM b",
            "SELECT a.id, b.id FROM a, b WHERE a.id < 30",
            "SELECT a.id, e.id FROM a LEFT JOIN (SELECT * FROM b WHERE id % 2 = 3) e ON a.k = e.k",
            "SELECT count(*) FROM a JOIN a AS c ON a.x = c.x",
            "SELECT count(*) FROM a JOIN a AS c ON a.s = c.s",
            "SELECT a.id, b.id FROM a JOIN b ON arrow_cast(a.text, 'Dictionary(Int32, Utf8)') = arrow_cast(b.text, 'Dictionary(Int32, Utf8)')",
            "SELECT a.id, big.id FROM a JOIN b ON a.id = b.id JOIN big ON big.text = b.text ORDER BY 2, 1",
            "SELECT string_agg(a.text, ',' ORDER BY a.id), string_agg(b.text, ',' ORDER BY b.id) FROM a JOIN b ON a.id = b.id",
            "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT a.id * 2 FROM r JOIN a ON a.id = r.n) SELECT * FROM r",
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates() {
    agree(
        "WeirAggregateExec",
        [
            "SELECT k, count(*), sum(id), avg(id), min(text), count(DISTINCT text) FROM a GROUP BY k",
            "SELECT x, s, count(*) FILTER (WHERE id > 300), first_value(id ORDER BY text, id) FROM a GROUP BY x, s",
            "SELECT k % 3, text, count(*), grouping(text) FROM a GROUP BY CUBE (k % 3, text)",
            "SELECT k, count(*) FROM a WHERE id % 2 = 3 GROUP BY ROLLUP (k)",
            "SELECT k, x, grouping(k, x), avg(id) FILTER (WHERE id > 99), first_value(id ORDER BY text, id),
               array_sort(array_agg(id)) FROM a GROUP BY GROUPING SETS ((k, x), (k), (x, k), ())",
            "SELECT k, count(*) FROM a WHERE id % 2 = 3 GROUP BY k",
            "SELECT arrow_cast(text, 'Dictionary(Int32, Utf8)') AS d, max(id) FROM big GROUP BY d",
            "SELECT text, sum(id), array_sort(array_agg(id)), count(DISTINCT id % 3) FROM big GROUP BY text",
            "SELECT text, id % 2, min(id) FROM big GROUP BY GROUPING SETS ((text), (id % 2), ())",
            // Few rows share a group, so under a small limit most become states without a table.
            "SELECT text, count(nullif(id % 3, 0)), sum(id) FILTER (WHERE id % 5 > 0), avg(nullif(id % 7, 1)), min(id::DOUBLE),
               max(text || id) FILTER (WHERE id % 4 > 0), bool_and(id % 3 = 0), var_pop(id), array_sort(array_agg(id) FILTER (WHERE id % 9 > 0)),
               first_value(nullif(id % 3, 0) ORDER BY id) IGNORE NULLS, last_value(id ORDER BY id) FILTER (WHERE id % 11 > 0)
             FROM big GROUP BY text",
            "SELECT count(DISTINCT text) FROM big",
            "SELECT DISTINCT text FROM big ORDER BY text",
            "SELECT text FROM a UNION SELECT text FROM big",
            "SELECT count(DISTINCT text), count(DISTINCT id % 7), sum(id), count(*) FROM big",
            "SELECT count(DISTINCT k), count(*), max(text) FROM a WHERE id % 2 = 3",
            "SELECT k, count(DISTINCT text) FILTER (WHERE id > 300), sum(DISTINCT id % 9), count(DISTINCT text),
               avg(id) FILTER (WHERE id < 90) FROM a GROUP BY k",
            "SELECT count(*) FROM (SELECT DISTINCT text FROM big LIMIT 15000)",
            &format!("SELECT DISTINCT text, x, {} FROM a", (2..22).map(|n| format!("k % {n}")).join(", ")),
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_that_need_an_order() {
    agree(
        "WeirSortAggregateExec",
        [
            "SELECT k, string_agg(text, ',' ORDER BY id DESC), array_agg(id ORDER BY text NULLS FIRST, id), count(*) FROM a GROUP BY k",
            "SELECT text, array_agg(id ORDER BY id) FILTER (WHERE id % 3 > 0), count(DISTINCT id % 2) FROM big GROUP BY text",
            "SELECT k % 4, array_agg(DISTINCT text ORDER BY text), nth_value(id, 2 ORDER BY x, id) FROM a GROUP BY k % 4",
            "SELECT k, median(id::DOUBLE), median(DISTINCT abs(x)), percentile_cont(0.25) WITHIN GROUP (ORDER BY id DESC) FROM a GROUP BY k",
            "SELECT string_agg(text, ',' ORDER BY id), string_agg(text, ',' ORDER BY id DESC) FROM b",
            "SELECT k, nth_value(id, 1 ORDER BY id), nth_value(id, 1 ORDER BY id DESC) FROM a GROUP BY k",
            "SELECT array_agg(text ORDER BY id DESC) FROM (SELECT * FROM a ORDER BY id LIMIT 40)",
            "SELECT first_value(DISTINCT k ORDER BY id DESC), last_value(DISTINCT id ORDER BY -id), count(*) FROM a",
            "SELECT median(id::DOUBLE), percentile_cont(0.75) WITHIN GROUP (ORDER BY id), min(text) FROM big",
            "SELECT id % 2, median(id::DOUBLE) FILTER (WHERE text < '8') FROM big GROUP BY ROLLUP (id % 2)",
            "SELECT k % 3, count(DISTINCT text), sum(id) FROM a GROUP BY CUBE (k % 3)",
            "SELECT median(x), string_agg(text, ',' ORDER BY id), count(*) FROM a WHERE id % 2 = 3",
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_row_of_each_key() {
    let first = |(table, window, test)| {
        format!(
            "SELECT * FROM (SELECT *, row_number() OVER ({window}) AS n FROM {table}) WHERE {test}"
        )
    };
    let queries = [
        ("a", "PARTITION BY k ORDER BY text DESC NULLS LAST, id", "n = 1"),
        ("a", "PARTITION BY k % 5, text, s ORDER BY id DESC", "n <= 1 AND id > 100"),
        ("big", "PARTITION BY text ORDER BY id % 7, id", "n < 2"),
        ("big", "PARTITION BY id % 3 ORDER BY text, id", "n = 1"),
    ];
    agree("first row by", queries.map(first)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unions_and_recursion() {
    let many = (0..30).map(|n| format!("SELECT id, {n} FROM a WHERE k = {n}")).join(" UNION ALL ");
    agree("WeirUnionExec", [&many, "SELECT k, text FROM a UNION ALL SELECT NULL, text FROM big"])
        .await;
    agree(
        "WeirRecursiveExec",
        [
            "WITH RECURSIVE r AS (SELECT id % 9000 AS id, text FROM big UNION SELECT (id + 3000) % 9000, text FROM r) SELECT * FROM r",
            "WITH RECURSIVE r AS (SELECT k FROM a UNION SELECT b.k FROM r JOIN b ON b.id = r.k) SELECT * FROM r",
            "WITH RECURSIVE r AS (SELECT id, 0 AS depth FROM big UNION ALL SELECT id / 2, depth + 1 FROM r WHERE depth < 3)
             SELECT depth, sum(id) FROM r GROUP BY depth",
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_that_are_repeated() {
    let with = "WITH c AS (SELECT a.k, count(*) AS n, max(b.text) AS text FROM a JOIN b ON a.k = b.k AND a.id > b.id GROUP BY a.k),
      d AS (SELECT n, sum(k) AS k, max(text) AS text FROM c GROUP BY n), wide AS (SELECT text, min(id) AS id FROM big GROUP BY text)";
    let queries = [
        "SELECT * FROM c x JOIN c y ON x.k = y.k + 3",
        "SELECT * FROM c WHERE n = (SELECT max(n + length(text)) - 32 FROM c)",
        "SELECT * FROM d UNION ALL SELECT * FROM d UNION ALL SELECT n, k, text FROM c",
        "SELECT count(*) FROM (SELECT * FROM wide x JOIN wide y ON x.id = y.id + 1 LIMIT 5)",
        "SELECT x.text, y.text FROM wide x LEFT JOIN wide y ON x.id = y.id + 7 ORDER BY x.id",
        "SELECT (SELECT sum(id) FROM b), total FROM (SELECT sum(id) AS total FROM b)",
    ];
    agree("WeirReuseExec", queries.map(|query| format!("{with} {query}"))).await;

    // Each pair differs in one detail, which the names of its columns do not show.
    let pairs = [
        ("count(k) AS n FROM a", "count(DISTINCT k) AS n FROM a"),
        ("count(k) AS n FROM a", "count(k) AS n FROM b"),
        ("count(k) AS n FROM a WHERE id > 5", "count(k) AS n FROM a WHERE id > 50"),
        (
            "count(*) FILTER (WHERE id > 5) AS n FROM a",
            "count(*) FILTER (WHERE id > 9) AS n FROM a",
        ),
        ("first_value(id ORDER BY id) AS n FROM a", "first_value(id ORDER BY id DESC) AS n FROM a"),
        ("count(*) AS n FROM a JOIN b USING (k)", "count(*) AS n FROM a LEFT JOIN b USING (k)"),
        (
            "count(*) AS n FROM a JOIN b ON a.k = b.k",
            "count(*) AS n FROM a JOIN b ON a.k IS NOT DISTINCT FROM b.k",
        ),
        (
            "count(*) AS n FROM a JOIN b ON a.k = b.k AND a.id > b.id",
            "count(*) AS n FROM a JOIN b ON a.k = b.k AND a.id < b.id",
        ),
    ];
    agree("WeirUnionExec", pairs.map(|(x, y)| format!("SELECT {x} UNION ALL SELECT {y}"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_aggregate_is_computed_once_unless_its_copies_may_differ() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t LOCATION '$DIR/t' AS SELECT value AS id FROM range(10); INSERT INTO t VALUES (10)").await;
    for (first, second, distinct, files) in [
        ("sum(id) FROM t", "sum(id) FROM t", "1", 2),
        ("sum(id) FROM t", "sum(id) FROM t VERSION AS OF 0", "2", 3),
        ("sum(id + random()) FROM t", "sum(id + random()) FROM t", "2", 4),
    ] {
        let query = format!(
            "SELECT count(DISTINCT n) FROM (SELECT {first} UNION ALL SELECT {second}) u(n)"
        );
        let (rows, metrics) = lake.measure(&query).await;
        assert_eq!(
            (&*rows[0], metrics.of("WeirScanExec", "files_read")),
            (distinct, files),
            "{query}"
        );
    }
    // A plan that is executed again computes it again.
    let plan = lake.plan("SELECT sum(id) FROM t UNION ALL SELECT sum(id) FROM t").await;
    for _ in 0..2 {
        assert_eq!(lake.execute(&plan).await.unwrap(), ["55", "55"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_in_another_order() {
    agree(
        "WeirJoinExec",
        [
            "SELECT a.id, b.id, big.id FROM big, a, b WHERE big.text = b.text AND a.k = b.k AND a.id < big.id",
            "SELECT count(*) FROM big x JOIN big y ON x.text = y.text JOIN b ON b.id = y.id JOIN a ON a.id = x.id AND a.k > b.k",
            "SELECT a.text, c.id FROM a JOIN b ON a.k = b.k, b AS c WHERE c.id < 3 AND c.id <= b.id",
            "SELECT a.id, big.id FROM big JOIN (a LEFT JOIN b ON a.id = b.k) ON big.id = a.id JOIN b AS c ON c.text = big.text",
        ],
    )
    .await;
}

/// In the order written, the first join would make 30 million rows.
#[tokio::test(flavor = "multi_thread")]
async fn the_most_selective_join_goes_first() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE sales LOCATION '$DIR/sales' AS SELECT value % 10 AS item, value % 1000 AS day FROM range(30000);
         CREATE TABLE stock LOCATION '$DIR/stock' AS SELECT value % 10 AS item, value AS n FROM range(10000);
         CREATE TABLE days LOCATION '$DIR/days' AS SELECT value AS day, value + 7 AS label FROM range(1000)",
    )
    .await;
    let query =
        "SELECT count(*) FROM sales JOIN stock USING (item) JOIN days USING (day) WHERE label = 9";
    let (rows, metrics) = lake.measure(query).await;
    assert_eq!(rows, ["30000"]);
    assert_eq!(metrics.of("WeirJoinExec", "output_rows"), 30 + 30000);
}

/// A condition that can fail is not tested on rows that the joins below it would have removed.
#[tokio::test]
async fn a_condition_that_can_fail_waits_for_its_joins() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE x LOCATION '$DIR/x' AS SELECT value AS id FROM range(5);
         CREATE TABLE y LOCATION '$DIR/y' AS SELECT value AS id, value - 1 AS other FROM range(5);
         CREATE TABLE z LOCATION '$DIR/z' AS SELECT value % 4 + 1 AS id FROM range(4000)",
    )
    .await;
    let query = "SELECT count(*) FROM z JOIN x ON z.id = x.id JOIN y ON y.id = x.id AND 8 / (x.id + y.id) > 1";
    assert_eq!(lake.run(query).await, ["2000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts() {
    agree(
        "WeirSortExec",
        [
            "SELECT * FROM a ORDER BY k DESC NULLS LAST, text NULLS FIRST, id",
            "SELECT * FROM big ORDER BY text, id LIMIT 7",
            "SELECT id FROM big ORDER BY text DESC, id LIMIT 9000 OFFSET 11000",
            "SELECT id FROM a ORDER BY s, id % 9, id LIMIT 5000",
            "SELECT id FROM a UNION ALL SELECT id FROM b ORDER BY id DESC LIMIT 600",
        ],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows() {
    let whole = [
        "SELECT id, sum(id) OVER (PARTITION BY k), count(*) OVER (PARTITION BY k) FROM a",
        "SELECT id, max(text) OVER () FROM a",
        "SELECT id, ntile(3) OVER (PARTITION BY k % 2, text ORDER BY id) FROM a",
        "SELECT id, sum(id) OVER (PARTITION BY text) FROM big",
        "SELECT id, percent_rank() OVER (PARTITION BY id % 2 ORDER BY text) FROM big",
        "SELECT id, id * 1000 / sum(id) OVER (), count(*) OVER (), min(text) OVER () FROM big",
        "SELECT id, ntile(7) OVER w, cume_dist() OVER w, rank() OVER w, lag(id) OVER w FROM big WINDOW w AS (ORDER BY text, id)",
        "SELECT id, cume_dist() OVER (ORDER BY id / 9000 DESC), percent_rank() OVER (ORDER BY id / 9000 DESC) FROM big",
        "SELECT id, sum(id) OVER w, count(*) FILTER (WHERE id % 3 = 0) OVER w, lag(id) OVER (ORDER BY id), last_value(text) OVER w FROM big
         WINDOW w AS (ORDER BY id ROWS BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING)",
        "SELECT id, sum(id) OVER (ORDER BY id / 7 RANGE BETWEEN 3 PRECEDING AND UNBOUNDED FOLLOWING) FROM big",
        "SELECT id, count(DISTINCT id % 9) OVER (), median(id::DOUBLE) OVER () FROM big",
        "SELECT id, count(DISTINCT text) OVER w, sum(DISTINCT id / 3) FILTER (WHERE id % 7 < 2) OVER w,
           count(DISTINCT id) FILTER (WHERE id < 0) OVER w, percentile_cont(id::DOUBLE, 0.25) FILTER (WHERE id > 8) OVER w
         FROM big WINDOW w AS (PARTITION BY id % 2)",
        "SELECT id, nth_value(text, 3) OVER w, nth_value(nullif(id, 1), 2) IGNORE NULLS OVER w, nth_value(id, -5) OVER w FROM big
         WINDOW w AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
        "SELECT id, array_sort(array_agg(id) OVER (PARTITION BY id / 600)) FROM a",
        "SELECT id, first_value(nullif(id, 0)) IGNORE NULLS OVER w, last_value(text) OVER w FROM big
         WINDOW w AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
    ];
    let running = [
        "SELECT *, row_number() OVER (ORDER BY text, id), lead(text, 2500) OVER (ORDER BY text, id) FROM big",
        "SELECT id, rank() OVER w, sum(id) OVER w, last_value(k) OVER w FROM a WINDOW w AS (PARTITION BY text ORDER BY k)",
        "SELECT id, lag(text) OVER w, lead(id) OVER w FROM big WINDOW w AS (PARTITION BY id % 5 ORDER BY id)",
        "SELECT id, lead(id) OVER (PARTITION BY text ORDER BY id) FROM big",
        "SELECT id, min(text) OVER (ORDER BY id ROWS BETWEEN 3000 PRECEDING AND 7 FOLLOWING) FROM big",
        "SELECT id, count(*) OVER (ORDER BY id / 9 GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING) FROM big",
        "SELECT id, sum(id) OVER (PARTITION BY s ORDER BY k RANGE BETWEEN 9 PRECEDING AND 2 PRECEDING) FROM a",
        "SELECT id, lead(k) IGNORE NULLS OVER (ORDER BY id) FROM a",
        "SELECT id, array_agg(id) OVER (ORDER BY id), string_agg(text, '') OVER (ORDER BY id) FROM b",
        "SELECT max(n) FROM (SELECT row_number() OVER () AS n FROM big)",
    ];
    agree("WeirWindowExec", whole.iter().chain(&running)).await;
    agree("WeirShuffleExec", ["SELECT id, lag(id) OVER (PARTITION BY k ORDER BY id) FROM a"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_and_projections() {
    agree("WeirFilterExec", ["SELECT text FROM big GROUP BY text HAVING sum(id) % 3 = 1"]).await;
    agree("WeirProjectExec", ["SELECT repeat(text, id % 50), [id, k] FROM a"]).await;
    agree(
        "WeirSplitForUnnestExec",
        ["SELECT unnest(range(id % 90)), unnest([k, id]), repeat(text, 9) FROM a"],
    )
    .await;
}

#[tokio::test]
async fn a_preference_for_merge_joins_gets_the_join_that_spills() {
    let (lake, query) = (Lake::new(), "SELECT x, value FROM t FULL JOIN range(2) ON x = value");
    lake.run("SET datafusion.optimizer.prefer_hash_join = false; CREATE TABLE t (x BIGINT) LOCATION '$DIR/t' AS VALUES (1), (2)").await;
    let (rows, metrics) = lake.measure(query).await;
    assert_eq!(rows, ["1 1", "2 NULL", "NULL 0"]);
    assert_eq!(metrics.of("WeirJoinExec", "output_rows"), 3);
}

#[tokio::test]
async fn a_query_of_no_delta_table_is_left_alone_unless_asked() {
    let (lake, query) = (Lake::new(), "SELECT value % 3 AS k, count(*) FROM range(9) GROUP BY k");
    for is_bound in [false, true] {
        lake.run(&format!("SET lake.bound_all_queries = {is_bound}")).await;
        let plan = displayable(&*lake.plan(query).await).indent(false).to_string();
        assert_eq!(plan.contains("Weir"), is_bound, "{plan}");
        assert_eq!(lake.run(query).await, ["0 3", "1 3", "2 3"]);
    }
}
