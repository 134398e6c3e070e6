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
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::string::expr_fn::{ends_with, starts_with};
use datafusion::logical_expr::{Case, Expr, ScalarUDF, lit};
use datafusion::scalar::ScalarValue;
use datafusion_spark::function::{hash, math};

pub(crate) use self::aggregates::AggregateMacro;
pub(super) use self::patterns::{Extract, Split};
use super::macros::{Call, Macro};

const BYTES: &str = "text or bytes";

pub(crate) static EVERYDAY_FUNCTIONS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let others = vec![
        Macro::udf("if", "a condition and two values", |call| {
            let [_, if_true, otherwise] = call.exactly()?;
            let is_boolean = |kind: &DataType| *kind == DataType::Boolean;
            let condition = call.argument_as(0, is_boolean, DataType::Boolean)?;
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
        Macro::udf("mod", "two numbers", |call| {
            call.of_spark(&math::modulus(), dividend_and_divisor(call)?)
        }),
        Macro::udf("pmod", "two numbers", |call| {
            call.of_spark(&math::pmod(), dividend_and_divisor(call)?)
        }),
        Macro::udf("crc32", BYTES, |call| call.of_spark(&hash::crc32(), vec![only_bytes(call)?])),
        Macro::udf("sha1", BYTES, |call| call.of_spark(&hash::sha1(), vec![only_bytes(call)?])),
        Macro::udf("sha2", "text or bytes, and a number of bits", |call| {
            call.exactly::<2>()?;
            call.of_spark(&hash::sha2(), vec![bytes(call)?, call.integer(1, DataType::Int32)?])
        }),
    ];
    [dates::functions(), patterns::functions(), others].concat()
});

/// A divisor of zero becomes null, so the result is null whatever `enable_ansi_mode` says.
fn dividend_and_divisor(call: &Call) -> Result<Vec<Expr>> {
    call.exactly::<2>()?;
    let common = call.common_number_type()?;
    let number =
        |at| call.argument_as(at, |own| own.is_numeric() || own.is_string(), common.clone());
    Ok(vec![number(0)?, nullif(number(1)?, lit(ScalarValue::new_zero(&common)?))])
}

fn bytes(call: &Call) -> Result<Expr> {
    call.argument_as(0, |kind| kind.is_string() || kind.is_binary(), DataType::Binary)
}

fn only_bytes(call: &Call) -> Result<Expr> {
    call.exactly::<1>().and_then(|_| bytes(call))
}
