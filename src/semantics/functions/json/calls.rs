//! The macros of the JSON functions.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF, cast};

use super::get::{ACCESSORS, JsonGet};
use super::text::{JsonValid, ToJson};
use crate::semantics::functions::kernel::Kernel;
use crate::semantics::functions::macros::{Call, Macro};

pub(crate) fn json_functions() -> Vec<Arc<ScalarUDF>> {
    let mut functions = Vec::from_iter(ACCESSORS.map(|(name, _)| accessor(name)));
    functions.push(Macro::udf("to_json", "one value", |call| {
        call.exactly().map(|[value]| to_json(call, value))
    }));
    functions.push(Macro::udf("json_valid", "text", |call| {
        call.exactly::<1>().and_then(|_| Ok(JsonValid.call(vec![json_text(call)?])))
    }));
    functions
}

/// The function of one of the [`ACCESSORS`].
pub(super) fn accessor(name: &'static str) -> Arc<ScalarUDF> {
    Macro::udf(name, "JSON text, and then keys, indexes or a path such as '$.a[0]'", access)
}

fn to_json(call: &Call, value: Expr) -> Expr {
    ToJson { memory_limit: call.memory_limit() }.call(vec![value])
}

/// A call's first argument as JSON text. It may be bytes, as a message's payload is, or a variant,
/// struct, array or map.
pub(crate) fn json_text(call: &Call) -> Result<Expr> {
    match (&call.args[0], &call.types[0]) {
        (text, kind) if kind.is_string() => Ok(text.clone()),
        (value, kind) if kind.is_nested() => Ok(to_json(call, value.clone())),
        _ => call.converted(0, |kind| kind.is_string() || kind.is_binary(), DataType::Utf8View),
    }
}

fn access(call: &Call) -> Result<Expr> {
    let known = ACCESSORS.into_iter().find(|(name, _)| *name == call.name());
    let (_, accessor) = known.ok_or_else(|| call.misuse())?;
    let document = json_text(call)?;
    // `body -> 'a' ->> 'b'` reads its text once. `json_contains` must see that `a` is missing.
    let inner = JsonGet::Json.arguments_in(&document).filter(|_| accessor != JsonGet::Contains);
    let mut args = inner.map_or(vec![document.clone()], Vec::from);
    for (step, kind) in call.args.iter().zip(&call.types).skip(1) {
        args.push(match kind {
            DataType::Dictionary(_, values) if values.is_string() => {
                cast(step.clone(), DataType::Utf8)
            }
            _ if kind.is_integer() => cast(step.clone(), DataType::Int64),
            _ if kind.is_string() || kind.is_null() => step.clone(),
            _ => return Err(call.misuse()),
        });
    }
    Ok(accessor.call(args))
}
