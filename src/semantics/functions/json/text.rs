//! `to_json` and `json_valid`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::make_encoder;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::engine::memory::InputLimit;
use crate::semantics::functions::expanding::as_array;
use crate::semantics::functions::kernel::Kernel;
use crate::types::json_encoding::json_options_for_variants;

/// Any value as JSON text.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ToJson {
    pub memory_limit: usize,
}

impl Kernel for ToJson {
    fn name(&self) -> String {
        "to_json".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let (values, options) = (as_array(&arguments[0])?, json_options_for_variants());
        let field = Arc::new(Field::new("value", values.data_type().clone(), true));
        let (mut encoder, nulls) =
            (make_encoder(&field, &values, &options)?, values.logical_nulls());
        let (mut texts, mut text) = (BinaryBuilder::with_capacity(values.len(), 0), vec![]);
        for row in 0..values.len() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                texts.append_null();
                continue;
            }
            text.clear();
            encoder.encode(row, &mut text);
            let bytes = texts.values_slice().len() + text.len();
            InputLimit::Result.admit(bytes, self.memory_limit, "the result of to_json")?;
            texts.append_value(&text);
        }
        Ok(cast(&texts.finish(), &DataType::Utf8)?)
    }
}

/// Whether text is one whole JSON value.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct JsonValid;

impl Kernel for JsonValid {
    fn name(&self) -> String {
        "json_valid".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let texts = cast(&as_array(&arguments[0])?, &DataType::Utf8View)?;
        let is_valid = |text| serde_json::from_str::<IgnoredAny>(text).is_ok();
        Ok(Arc::new(BooleanArray::from_unary(texts.as_string_view(), is_valid)))
    }
}
