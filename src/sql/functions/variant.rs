//! `parse_json` and `variant_to_json`, by which variants are made and read.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use parquet_variant_compute::variant_to_json;

use crate::error::error;
use crate::types::{variant, variant_json};

type VariantKernel = fn(&ArrayRef) -> Result<ArrayRef, ArrowError>;

/// Adds each function, unless the host has one of its name.
pub(super) fn register(state: &mut SessionState) -> Result<()> {
    let print: VariantKernel = |values| {
        variant::validate(values)?;
        Ok(Arc::new(variant_to_json(values)?))
    };
    for (name, takes, gives, kernel) in [
        ("parse_json", DataType::Utf8, variant::data_type(), variant_json::parse as VariantKernel),
        ("variant_to_json", variant::data_type(), DataType::Utf8, print),
    ] {
        let call = move |arguments: &[ColumnarValue]| {
            let values = kernel(&ColumnarValue::values_to_arrays(arguments)?[0]);
            let values = values.map_err(|cause| error!(InvalidInput, "{name} failed: {cause}"))?;
            Ok(ColumnarValue::Array(values))
        };
        if state.udf(name).is_err() {
            let udf = create_udf(name, vec![takes], gives, Volatility::Immutable, Arc::new(call));
            state.register_udf(Arc::new(udf))?;
        }
    }
    Ok(())
}
