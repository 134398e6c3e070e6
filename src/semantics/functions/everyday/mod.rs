//! The everyday functions of Spark and DuckDB that DataFusion lacks. Where the two engines differ,
//! each has Spark's meaning, which is also that of a table's constraints.
//!
//! Most are those of `datafusion-spark`, behind a [`Macro`] that converts their arguments by Weir's
//! rules: the crate's own would ignore the session's zone, and refuse a `BIGINT` such as `1`.

mod aggregates;
mod dates;
mod patterns;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::string::expr_fn::{ends_with, starts_with};
use datafusion::logical_expr::{Case, Expr, ScalarUDF};
use datafusion_spark::function::{hash, math, url};

pub(crate) use self::aggregates::AggregateMacro;
pub(super) use self::patterns::{Extract, Split};
use super::macros::{Call, Macro};

const BYTES: &str = "text or bytes";

pub(crate) static EVERYDAY_FUNCTIONS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let others = vec![
        Macro::udf("if", "a condition and two values", |call| {
            let [_, if_true, otherwise] = call.exactly()?;
            let is_boolean = |kind: &DataType| *kind == DataType::Boolean;
            let condition = call.converted(0, is_boolean, DataType::Boolean)?;
            // The crate's `if` refuses literals of two types, as in `if(c, 1, 2.5)`.
            let branch = (condition.into(), if_true.into());
            Ok(Expr::Case(Case::new(None, vec![branch], Some(otherwise.into()))))
        }),
        Macro::udf("isnull", "one value", |call| call.exactly().map(|[own]| own.is_null())),
        Macro::udf("isnotnull", "one value", |call| call.exactly().map(|[own]| own.is_not_null())),
        Macro::udf("startswith", "two texts", |call| {
            call.exactly().map(|[a, b]| starts_with(a, b))
        }),
        Macro::udf("endswith", "two texts", |call| call.exactly().map(|[a, b]| ends_with(a, b))),
        Macro::udf("mod", "two numbers", |call| call.spark(&math::modulus(), call.numbers()?)),
        Macro::udf("pmod", "two numbers", |call| call.spark(&math::pmod(), call.numbers()?)),
        Macro::udf("crc32", BYTES, |call| call.spark(&hash::crc32(), vec![only_bytes(call)?])),
        Macro::udf("sha1", BYTES, |call| call.spark(&hash::sha1(), vec![only_bytes(call)?])),
        Macro::udf("sha2", "text or bytes, and a number of bits", |call| {
            call.exactly::<2>()?;
            call.spark(&hash::sha2(), vec![bytes(call)?, call.integer(1, DataType::Int32)?])
        }),
        Macro::udf("url_decode", "text", |call| call.spark(&url::url_decode(), only_text(call)?)),
        Macro::udf("url_encode", "text", |call| call.spark(&url::url_encode(), only_text(call)?)),
    ];
    [dates::functions(), patterns::functions(), others].concat()
});

fn bytes(call: &Call) -> Result<Expr> {
    call.converted(0, |kind| kind.is_string() || kind.is_binary(), DataType::Binary)
}

fn only_bytes(call: &Call) -> Result<Expr> {
    call.exactly::<1>().and_then(|_| bytes(call))
}

fn only_text(call: &Call) -> Result<Vec<Expr>> {
    call.exactly::<1>().and_then(|_| Ok(vec![call.text(0)?]))
}
