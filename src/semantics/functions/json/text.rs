//! `to_json`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::make_encoder;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use serde::{Deserialize, Serialize};

use crate::engine::memory::InputLimit;
use crate::semantics::functions::expanding::as_array;
use crate::semantics::functions::kernel::Kernel;
use crate::types::json_encoding::json_options_for_variants;

/// Any value as JSON text.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ToJson {
    pub(super) memory_limit: usize,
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
        let admit =
            |bytes| InputLimit::Result.admit(bytes, self.memory_limit, "the result of to_json");
        admit(name_bytes(&values))?;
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
            admit(texts.values_slice().len() + text.len())?;
            texts.append_value(&text);
        }
        Ok(cast(&texts.finish(), &DataType::Utf8)?)
    }
}

/// The bytes of the names of fields, which JSON repeats for each struct.
fn name_bytes(values: &dyn Array) -> usize {
    let inside = |items: &dyn Array, offsets: &[i32]| {
        let (first, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        name_bytes(&items.slice(first, end - first))
    };
    match values.data_type() {
        DataType::Struct(fields) => {
            let names: usize = fields.iter().map(|field| field.name().len()).sum();
            let columns = values.as_struct().columns().iter().map(|own| name_bytes(own));
            names * values.len() + columns.sum::<usize>()
        }
        DataType::List(_) => inside(values.as_list::<i32>().values(), values.as_list().offsets()),
        DataType::Map(..) => inside(values.as_map().values(), values.as_map().offsets()),
        _ => 0,
    }
}
