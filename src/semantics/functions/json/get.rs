//! Calling the accessors of `datafusion-functions-json`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, new_empty_array};
use datafusion::arrow::compute::{cast, concat, is_null, nullif, sum};
use datafusion::arrow::datatypes::{DataType, Field, UInt64Type};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use datafusion::scalar::ScalarValue;
use datafusion_functions_json::udfs;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::path::{JsonStep, is_json_path, parse_json_path};
use crate::engine::memory::InputLimit;
use crate::semantics::functions::kernel::Kernel;
use crate::types::digits_of;

/// The bytes that the crate takes for each item of a list, apart from its text.
const ITEM_BYTES: usize = 64;

static NO_OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

/// Reads the value at the end of some keys, indexes and paths, which follow the JSON text among the
/// arguments. The result is null if there is no such value, or if it is of another kind.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct JsonGet {
    pub(super) accessor: Accessor,
    pub(super) memory_limit: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Accessor {
    /// Any value, as JSON text.
    Json,
    /// Like `Json`, but a string has no quotes, and `null` is null.
    Text,
    Str,
    Int,
    Float,
    Bool,
    /// An array's items, as JSON text.
    Items,
    Keys,
    Length,
    Contains,
    /// Whether the other accessors can read all of the text.
    Valid,
}

impl Accessor {
    fn function(self) -> Arc<ScalarUDF> {
        match self {
            Self::Json | Self::Valid => udfs::json_get_json_udf(),
            // The crate's `json_get_int` reads `9007199254740993.0` through a double.
            Self::Text | Self::Int => udfs::json_as_text_udf(),
            Self::Str => udfs::json_get_str_udf(),
            Self::Float => udfs::json_get_float_udf(),
            Self::Bool => udfs::json_get_bool_udf(),
            Self::Items => udfs::json_get_array_udf(),
            Self::Keys => udfs::json_object_keys_udf(),
            Self::Length => udfs::json_length_udf(),
            Self::Contains => udfs::json_contains_udf(),
        }
    }

    /// Calls the crate's function.
    fn invoke(self, args: &[ColumnarValue], number_rows: usize) -> Result<ArrayRef> {
        let (function, types) = (self.function(), args.iter().map(ColumnarValue::data_type));
        let field = |kind| Arc::new(Field::new("", kind, true));
        let call = ScalarFunctionArgs {
            args: args.to_vec(),
            arg_fields: types.clone().map(field).collect(),
            return_field: field(function.return_type(&types.collect_vec())?),
            config_options: Arc::clone(&NO_OPTIONS),
            number_rows,
        };
        function.invoke_with_args(call)?.into_array(number_rows)
    }
}

/// The integer that a number's text spells, as `7`, `7.0` and `0.7e1` do.
fn exact_integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        let (digits, power) = digits_of(text)?;
        let significant = digits.trim_end_matches('0');
        let zeros = power + (digits.len() - significant.len()) as i64;
        let sign = if text.trim_start().starts_with('-') { "-" } else { "" };
        match significant {
            "" => Some(0),
            _ => format!("{sign}{significant}")
                .parse::<i64>()
                .ok()?
                .checked_mul(10_i64.checked_pow(zeros.try_into().ok()?)?),
        }
    })
}

impl JsonGet {
    /// Reads the same place in each text.
    fn read(&self, given: ArrayRef, place: &[ScalarValue]) -> Result<ArrayRef> {
        // Bytes that are not UTF-8 become null.
        let (texts, rows) = (cast(&given, &DataType::Utf8View)?, given.len());
        let mut args = vec![ColumnarValue::Array(Arc::clone(&texts))];
        for step in place {
            match step.try_as_str().flatten().filter(|text| is_json_path(text)) {
                Some(path) => {
                    args.extend(parse_json_path(path)?.into_iter().map(|own| match own {
                        JsonStep::Key(key) => ColumnarValue::Scalar(key.into()),
                        JsonStep::Index(index) => ColumnarValue::Scalar(index.into()),
                    }))
                }
                None => args.push(step.clone().into()),
            }
        }
        if matches!(self.accessor, Accessor::Items | Accessor::Keys) {
            let lengths = Accessor::Length.invoke(&args, rows)?;
            let bytes =
                ITEM_BYTES * sum(lengths.as_primitive::<UInt64Type>()).unwrap_or(0) as usize;
            let subject = format_args!("the result of {}", self.name());
            InputLimit::Result.admit(bytes, self.memory_limit, subject)?;
        }
        let found = self.accessor.invoke(&args, rows)?;
        let found: ArrayRef = match self.accessor {
            Accessor::Int => {
                let integers = found.as_string::<i32>().iter().map(|own| exact_integer(own?));
                Arc::new(Int64Array::from_iter(integers))
            }
            Accessor::Valid => {
                let is_whole = |(first, text): (Option<&str>, Option<&str>)| {
                    Some(first.is_some() && first == text.map(str::trim_ascii))
                };
                let pairs = found.as_string::<i32>().iter().zip(texts.as_string_view());
                Arc::new(BooleanArray::from_iter(pairs.map(is_whole)))
            }
            _ => cast(&found, &self.return_type(&[])?)?,
        };
        Ok(nullif(&found, &is_null(&given)?)?)
    }
}

impl Kernel for JsonGet {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        format!("json_get<{:?}>", self.accessor)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        use Accessor::*;
        Ok(match self.accessor {
            Json | Text | Str => DataType::Utf8,
            Int | Length => DataType::Int64,
            Float => DataType::Float64,
            Bool | Contains | Valid => DataType::Boolean,
            Items | Keys => DataType::new_list(DataType::Utf8, true),
        })
    }

    fn makes_nulls(&self) -> bool {
        true
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let place_in = |row| {
            let step = |step: &ColumnarValue| match step {
                ColumnarValue::Array(steps) => ScalarValue::try_from_array(steps, row),
                ColumnarValue::Scalar(step) => Ok(step.clone()),
            };
            arguments[1..].iter().map(step).collect::<Result<Vec<_>>>()
        };
        let texts = ColumnarValue::values_to_arrays(&arguments[..1])?.swap_remove(0);
        let varying = arguments[1..].iter().find_map(|step| match step {
            ColumnarValue::Array(steps) => Some(steps.len()),
            ColumnarValue::Scalar(_) => None,
        });
        let Some(rows) = varying else { return self.read(texts, &place_in(0)?) };
        let read_row = |row: usize| self.read(texts.slice(row % texts.len(), 1), &place_in(row)?);
        let mut found: Vec<_> = (0..rows).map(read_row).try_collect()?;
        found.push(new_empty_array(&self.return_type(&[])?));
        Ok(concat(&Vec::from_iter(found.iter().map(AsRef::as_ref)))?)
    }
}
