//! `parse_json` and `variant_to_json`, by which variants are made and read.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use parquet_variant_compute::variant_to_json;

use crate::error::error;
use crate::types::{variant, variant_json};

type VariantKernel = fn(&ArrayRef) -> Result<ArrayRef, ArrowError>;

pub(super) fn functions() -> [Arc<ScalarUDF>; 2] {
    let print: VariantKernel = |values| {
        variant::validate(values)?;
        Ok(Arc::new(variant_to_json(values)?))
    };
    [
        function("parse_json", DataType::Utf8, variant::data_type(), variant_json::parse),
        function("variant_to_json", variant::data_type(), DataType::Utf8, print),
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
