//! The macros of the JSON functions.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::get::{Accessor, JsonGet};
use super::text::ToJson;
use crate::semantics::functions::kernel::Kernel;
use crate::semantics::functions::macros::{Call, Macro};

const ACCESSORS: [(&str, Accessor); 14] = [
    ("get_json_object", Accessor::Text),
    ("json_as_text", Accessor::Text),
    ("json_contains", Accessor::Contains),
    ("json_extract_string", Accessor::Text),
    ("json_get", Accessor::Text),
    ("json_get_array", Accessor::Items),
    ("json_get_bool", Accessor::Bool),
    ("json_get_float", Accessor::Float),
    ("json_get_int", Accessor::Int),
    ("json_get_json", Accessor::Json),
    ("json_get_str", Accessor::Str),
    ("json_length", Accessor::Length),
    ("json_object_keys", Accessor::Keys),
    ("json_valid", Accessor::Valid),
];

pub(crate) fn json_functions() -> Vec<Arc<ScalarUDF>> {
    let mut functions = Vec::from_iter(ACCESSORS.map(|(name, kind)| accessor(name, kind)));
    functions.push(Macro::udf("to_json", "one value", |call| {
        call.exactly().map(|[value]| to_json(call, value))
    }));
    functions
}

pub(super) fn accessor(name: &'static str, accessor: Accessor) -> Arc<ScalarUDF> {
    let takes = match accessor {
        Accessor::Valid => "text",
        _ => "JSON text, and then keys, indexes or a path such as '$.a[0]'",
    };
    Macro::udf(name, takes, move |call| {
        let mut args = vec![json_text(call)?];
        for (at, kind) in call.types.iter().enumerate().skip(1) {
            args.push(match kind {
                _ if accessor == Accessor::Valid => return Err(call.misuse()),
                _ if kind.is_integer() => call.integer(at, DataType::Int64)?,
                _ => call.text(at)?,
            });
        }
        Ok(JsonGet { accessor, memory_limit: call.memory_limit() }.call(args))
    })
}

pub(crate) fn to_json(call: &Call, value: Expr) -> Expr {
    ToJson { memory_limit: call.memory_limit() }.call(vec![value])
}

/// A call's first argument as JSON text, or as its bytes, as a message's payload is. A variant,
/// struct, array or map is first written as JSON.
pub(crate) fn json_text(call: &Call) -> Result<Expr> {
    match call.args.first().zip(call.types.first()).ok_or_else(|| call.misuse())? {
        (text, kind) if kind.is_string() || kind.is_binary() => Ok(text.clone()),
        (value, kind) if kind.is_nested() => Ok(to_json(call, value.clone())),
        _ => call.text(0),
    }
}
