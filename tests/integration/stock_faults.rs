//! The faults of DataFusion's that `src/semantics` works around.
//!
//! A link is to the report of the fault below it. When a new release of DataFusion mends one,
//! this fails and names the workaround to remove.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use crate::support::{Lake, sorted_rows};

struct Fault {
    /// The file or folder under `src/semantics` that has the workaround.
    workaround: &'static str,
    query: &'static str,
    /// The right rows, or `None` if the query must fail.
    rows: Option<&'static [&'static str]>,
}

const fn fault(workaround: &'static str, query: &'static str, rows: &'static [&str]) -> Fault {
    Fault { workaround, query, rows: Some(rows) }
}

const fn unnoticed(workaround: &'static str, query: &'static str) -> Fault {
    Fault { workaround, query, rows: None }
}

const TABLE: &str = "CREATE TABLE t (id INT, k INT, price DECIMAL(10,2) NOT NULL, n BIGINT, f DOUBLE, s VARCHAR, day DATE)
    AS VALUES (1, NULL, '10.25', 6000000000000000000, 'NaN', 'AB12', '9999-12-31'),
              (2, 5, '129.99', 6000000000000000000, '1', NULL, '2020-01-01'),
              (3, 5, '3', 1, '-0.0', 'x', '2020-01-01')";

#[rustfmt::skip]
const FAULTS: &[Fault] = &[
    // https://github.com/apache/datafusion/issues/4072
    fault("coercion", "SELECT id FROM t WHERE price = 129.99", &["2"]),
    // https://github.com/apache/datafusion/issues/8336
    fault("coercion", "SELECT id FROM t WHERE day > TIMESTAMP '2025-01-01 00:00:00'", &["1"]),
    // https://github.com/apache/datafusion/issues/14380
    fault("expr.rs", "SELECT arrow_typeof(max(x)) FROM (SELECT id AS x FROM t EXCEPT SELECT n FROM t)", &["Int64"]),
    fault("expr.rs", "SELECT id FROM t WHERE id IN (7, CASE true WHEN true THEN id END, 8, 9)", &["1", "2", "3"]),
    fault("cast.rs", "SELECT CAST(s || 'E-18' AS DECIMAL(3,1)) FROM (VALUES ('0')) v(s)", &["0.0"]),
    // https://github.com/apache/datafusion/issues/12956
    fault("sets.rs", "SELECT k FROM t EXCEPT ALL SELECT k FROM t WHERE id < 3", &["5"]),
    fault("dependencies.rs", "SELECT count(*) FROM (SELECT k, unnest(ids) AS id FROM (SELECT k, array_agg(id) AS ids FROM t GROUP BY k)) GROUP BY k, id", &["1", "1", "1"]),
    // https://github.com/apache/datafusion/pull/24686
    fault("optimizer/equal_projections.rs", "SELECT k + 1 AS k FROM (SELECT k + 1 AS k FROM (SELECT max(k)::BIGINT AS k FROM t))", &["7"]),
    // https://github.com/apache/datafusion/pull/25408
    fault("optimizer/physical.rs", "SELECT id FROM (SELECT id FROM t ORDER BY id DESC OFFSET 2) ORDER BY id", &["1"]),
    // https://github.com/apache/datafusion/pull/24958
    fault("optimizer/physical.rs", "SELECT id FROM (SELECT id, k FROM t ORDER BY id LIMIT 1 OFFSET 1) ORDER BY id, k", &["2"]),
    fault("optimizer/physical.rs", "SELECT count(DISTINCT c), count(DISTINCT e) FROM (SELECT 'eu' AS c, 1 AS e FROM t WHERE id > 9)", &["0 0"]),
    fault("optimizer/filters.rs", "SELECT max(r) < 0.5 FROM (SELECT random() AS r FROM range(1000) GROUP BY 1) WHERE r < 0.5", &["true"]),
    fault("optimizer/orders.rs", "SELECT x FROM (SELECT id > 2 OR NULL AS x FROM (SELECT id FROM t ORDER BY id LIMIT 8)) ORDER BY x LIMIT 1", &["true"]),
    fault("functions/aggregate.rs", "SELECT count(id * 2 ORDER BY k) FROM t", &["3"]),
    fault("functions/aggregate.rs", "SELECT round(corr(id + 1000000000, id), 6) FROM t GROUP BY id / 9", &["1.0"]),
    fault("functions/counted.rs", "SELECT bit_xor(k) OVER (ORDER BY id DESC ROWS CURRENT ROW) FROM t", &["5", "5", "NULL"]),
    fault("functions/calls.rs", "SELECT max(nvl2(s, id * 4, 0)) FROM t", &["12"]),
    fault("functions/null_lists.rs", "SELECT array_append(nullif([id], [2::INT]), 0) FROM t", &["[0]", "[1, 0]", "[3, 0]"]),
    fault("functions/null_lists.rs", "SELECT array_has_all(nullif([id], [2::INT]), []::INT[]) FROM t", &["NULL", "true", "true"]),
    unnoticed("functions/calls.rs", "SELECT regexp_instr('ab ab', '(a)(b)', 1, 2, '', 2)"),
    fault("optimizer/physical.rs", "SELECT sum(b) FILTER (WHERE b = 99) FROM (SELECT max(x) AS b FROM (SELECT 5::BIGINT AS x))", &["NULL"]),
    fault("../engine/exec/operator.rs", "SELECT y, rank() OVER (ORDER BY y) FROM (SELECT 1 AS y) GROUP BY ROLLUP (y)", &["1 1", "NULL 2"]),
    fault("../sql/repair/shadowed.rs", "SELECT id AS old, -id AS id FROM (SELECT id * 2 AS id FROM t) ORDER BY id LIMIT 1", &["6 -6"]),
    fault("../sql/repair/shadowed.rs", "SELECT -id AS id FROM (SELECT id * 2 AS id FROM t) GROUP BY id HAVING max(id) > 4", &["-6"]),
    fault("row_values.rs", "SELECT id FROM t WHERE (id, k) = (1, NULL)", &[]),
    fault("recursive.rs", "WITH RECURSIVE r(x) AS (SELECT 1 UNION ALL SELECT x * 2.5 FROM r WHERE x < 2) SELECT x FROM r", &["1.0", "2.5"]),
    unnoticed("volatile.rs", "WITH r AS (SELECT random() AS x) SELECT a.x = b.x FROM r a, r b"),
    // https://github.com/apache/datafusion/pull/17520
    fault("plan.rs", "FROM (SELECT max(id) FROM t)", &["3"]),
    // https://github.com/apache/datafusion/issues/10368
    fault("plain_sql/mod.rs", "SELECT TIMESTAMPTZ '2025-01-15T12:00:00Z' AT TIME ZONE 'America/Chicago'", &["2025-01-15T06:00:00"]),
    fault("plain_sql/quantified.rs", "SELECT id > ANY ([2, NULL]) FROM t WHERE id = 1", &["NULL"]),
    unnoticed("functions/interval.rs", "SELECT sum(CASE WHEN id < 3 THEN INTERVAL '2000000 hours' END) FROM t"),
    // https://github.com/apache/datafusion/issues/17539
    unnoticed("functions/arithmetic.rs", "SELECT n + n FROM t"),
    // https://github.com/apache/datafusion/issues/17539
    unnoticed("functions/sum.rs", "SELECT sum(n) FROM t"),
    // https://github.com/apache/datafusion/issues/13415
    fault("functions/float.rs", "SELECT id FROM t WHERE f IN (0.0, 7.0, 8.0, 9.0)", &["3"]),
    fault("functions/float.rs", "SELECT id FROM t WHERE f / f > 100", &["1", "3"]),
    fault("functions/aggregate.rs", "SELECT max(f) FROM t GROUP BY n", &["0.0", "NaN"]),
    fault("functions/aggregate.rs", "SELECT max(k) OVER (ORDER BY id) AS y FROM t ORDER BY y LIMIT 1", &["5"]),
    fault("functions/sliding.rs", "SELECT sum(f) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t", &["1.0", "NaN", "NaN"]),
    fault("functions/pattern.rs", "SELECT date_format(min(day), 'yyyy') FROM t", &["2020"]),
    // https://github.com/apache/datafusion/issues/22263
    fault("functions/similar.rs", "SELECT id FROM t WHERE s SIMILAR TO 'AB%'", &["1"]),
    fault("functions/time.rs", "SELECT date_trunc('year', max(day)) FROM t", &["9999-01-01T00:00:00"]),
    // https://github.com/apache/datafusion/issues/25457
    fault("functions/values.rs", "SELECT count(*) FROM range(1000) WHERE random() BETWEEN 0.5 AND 0.500000000001", &["0"]),
    // https://github.com/apache/datafusion/issues/25120
    fault("functions/values.rs", "SELECT nullif(named_struct('n', id), named_struct('n', 1::INT))['n'] FROM t", &["2", "3", "NULL"]),
    // https://github.com/apache/datafusion/issues/25340
    fault("subquery", "SELECT id FROM t WHERE 7 NOT IN (SELECT k FROM t)", &[]),
    // https://github.com/apache/datafusion/issues/24960
    fault("subquery", "SELECT id FROM t o WHERE EXISTS (SELECT count(*) FROM t WHERE t.k = o.k HAVING count(*) = 0)", &["1"]),
    // https://github.com/apache/datafusion/issues/25283
    fault("subquery", "SELECT id FROM t o WHERE EXISTS (SELECT 1 FROM t WHERE t.id = o.id OFFSET 1)", &[]),
    // https://github.com/apache/datafusion/issues/23095
    fault("optimizer/unwrap_cast.rs", "SELECT id FROM t WHERE CAST(price AS INT) > 10", &["2"]),
    // https://github.com/apache/datafusion/issues/24246
    fault("optimizer/simplify.rs", "SELECT id FROM t WHERE k NOT IN (1, 2) OR k NOT IN (3, 4)", &["2", "3"]),
    fault("optimizer/simplify.rs", "SELECT id FROM t WHERE price % 1 = 0", &["3"]),
    fault("optimizer/distinct.rs", "SELECT count(DISTINCT k) FROM t HAVING sum(price) > CAST(2.5 AS DECIMAL(3,1))", &["1"]),
    fault("optimizer/join_keys.rs", "SELECT count(*) FROM t a JOIN t b ON a.k IS NOT DISTINCT FROM b.k JOIN t c ON c.id = b.id", &["5"]),
    // https://github.com/apache/datafusion/issues/25414
    fault("optimizer/mod.rs", "SELECT s, info['a'] FROM (SELECT lower(s) AS s, info FROM structs WHERE s <> 'x')", &["ab12 1"]),
];

/// A session with a table in memory, which is no Delta table.
async fn session(prepare: impl FnOnce(&SessionContext) -> Result<()>) -> SessionContext {
    let context = SessionContext::new();
    prepare(&context).unwrap();
    for statement in
        [TABLE, "CREATE TABLE structs AS SELECT s, named_struct('a', id) AS info FROM t"]
    {
        context.sql(statement).await.unwrap().collect().await.unwrap();
    }
    context
}

async fn answer(context: &SessionContext, query: &str) -> Option<Vec<String>> {
    Some(sorted_rows(&context.sql(query).await.ok()?.collect().await.ok()?))
}

#[tokio::test]
async fn each_workaround_is_still_needed() {
    let (stock, strict) = (session(|_| Ok(())).await, session(datafusion_weir::register).await);
    Lake::over(strict.clone()).run("SET lake.strict_all_queries = true").await;
    let mut findings = vec![];
    for Fault { workaround, query, rows } in FAULTS {
        let right = rows.map(|rows| Vec::from_iter(rows.iter().map(ToString::to_string)));
        let ours = answer(&strict, query).await;
        if ours != right {
            findings.push(format!("{workaround} gives {ours:?} for {query}"));
        }
        if answer(&stock, query).await == right {
            findings.push(format!("{workaround} is no longer needed for {query}"));
        }
    }
    assert!(findings.is_empty(), "{}", findings.join("\n"));
}

#[tokio::test]
async fn a_hosts_other_queries_stay_as_they_are() {
    let (stock, host) = (session(|_| Ok(())).await, session(datafusion_weir::register).await);
    for Fault { query, .. } in FAULTS.iter().filter(|fault| !fault.query.contains("random")) {
        for query in [query.to_string(), format!("EXPLAIN {query}")] {
            assert_eq!(answer(&host, &query).await, answer(&stock, &query).await, "{query}");
        }
    }
}
