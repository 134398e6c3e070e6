//! `parse_json`, `variant_to_json` and `variant_get`, by which variants are made and read.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarUDF, Volatility, cast, create_udf, try_cast,
};
use parquet_variant::Variant;
use parquet_variant_compute::VariantArrayBuilder;
use serde::{Deserialize, Serialize};

use super::from_json::{from_json, named_type};
use crate::error::{bail, error};
use crate::semantics::{Call, JsonStep, Kernel, Macro, for_each_text, parse_json_path, to_json};
use crate::types::{is_variant, variant, variant_json};

type VariantKernel = fn(&ArrayRef) -> Result<ArrayRef, ArrowError>;

const PLACE: &str = "a variant, a path such as '$.a[0]', and perhaps a literal such as 'INT'";

pub(super) fn functions() -> [Arc<ScalarUDF>; 4] {
    let print: VariantKernel = |values| Ok(Arc::new(variant_json::print(values)?));
    [
        function("parse_json", DataType::Utf8, variant::data_type(), variant_json::parse),
        function("variant_to_json", variant::data_type(), DataType::Utf8, print),
        Macro::udf("variant_get", PLACE, |call| variant_get(call, false)),
        Macro::udf("try_variant_get", PLACE, |call| variant_get(call, true)),
    ]
}

fn function(
    name: &'static str,
    takes: DataType,
    gives: DataType,
    kernel: VariantKernel,
) -> Arc<ScalarUDF> {
    let call = move |arguments: &[ColumnarValue]| {
        let values = kernel(&ColumnarValue::values_to_arrays(arguments)?[0]);
        let values = values.map_err(|cause| error!(InvalidInput, "{name} failed: {cause}"))?;
        Ok(ColumnarValue::Array(values))
    };
    Arc::new(create_udf(name, vec![takes], gives, Volatility::Immutable, Arc::new(call)))
}

/// If the call `is_lenient`, a value that does not fit its type is null.
fn variant_get(call: &Call, is_lenient: bool) -> Result<Expr> {
    let found = vec![call.argument_as(0, is_variant, variant::data_type())?, call.text(1)?];
    let found = VariantGet.call(found);
    let to = match call.args.len() {
        2 => return Ok(found),
        3 => named_type(call, 2)?,
        _ => return Err(call.misuse()),
    };
    match (is_lenient, to.is_nested()) {
        _ if is_variant(&to) => Ok(found),
        (false, false) if !to.is_binary() => Ok(cast(found, to)),
        (true, false) if !to.is_binary() => Ok(try_cast(found, to)),
        (false, true) => from_json(call, to_json(call, found), to),
        _ => bail!(
            Unsupported,
            "Weir does not implement {} to the type '{}'; get a STRING or a VARIANT",
            call.name(),
            call.literal(2)?
        ),
    }
}

/// The variant at a path in another, or null if there is none.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct VariantGet;

fn step_into<'a>(value: Variant<'a, 'a>, step: &JsonStep) -> Option<Variant<'a, 'a>> {
    match (value, step) {
        (Variant::Object(object), JsonStep::Key(key)) => object.get(key),
        (Variant::List(list), &JsonStep::Index(index)) => {
            let from = if index < 0 { list.len() } else { 0 };
            list.get(from.checked_add_signed(index.try_into().ok()?)?)
        }
        _ => None,
    }
}

impl Kernel for VariantGet {
    fn name(&self) -> String {
        "variant_get".to_owned()
    }

    fn makes_nulls(&self) -> bool {
        true
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let get = |row, steps: &Vec<JsonStep>| {
            let whole = variant::value(&arguments[0], row)?;
            Ok(whole.and_then(|whole| steps.iter().try_fold(whole, step_into)))
        };
        let mut variants = VariantArrayBuilder::new(arguments[0].len());
        for found in for_each_text(&arguments[1], parse_json_path, get)? {
            match found {
                Some(found) => variants.append_variant(found),
                None => variants.append_null(),
            }
        }
        Ok(variant::unshred(variants.build().inner())?)
    }
}
