//! Calling the accessors of `datafusion-functions-json`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::compute::{cast, concat, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};
use datafusion::scalar::ScalarValue;
use datafusion_functions_json::udfs;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::path::{JsonStep, is_json_path, parse_json_path};
use crate::semantics::functions::kernel::Kernel;

/// Reads the value at the end of some keys, indexes and paths, which follow the JSON text among the
/// arguments. The result is null if there is no such value, or if it is of another kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum JsonGet {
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
}

pub(super) const ACCESSORS: [(&str, JsonGet); 11] = [
    ("json_get", JsonGet::Json),
    ("json_get_json", JsonGet::Json),
    ("json_as_text", JsonGet::Text),
    ("json_get_str", JsonGet::Str),
    ("json_get_int", JsonGet::Int),
    ("json_get_float", JsonGet::Float),
    ("json_get_bool", JsonGet::Bool),
    ("json_get_array", JsonGet::Items),
    ("json_object_keys", JsonGet::Keys),
    ("json_length", JsonGet::Length),
    ("json_contains", JsonGet::Contains),
];

static NO_OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

impl JsonGet {
    /// The arguments of an expression that calls this accessor.
    pub(crate) fn arguments_in(self, expr: &Expr) -> Option<&[Expr]> {
        let Expr::ScalarFunction(call) = expr else { return None };
        (Self::behind(&call.func) == Some(&self)).then_some(&call.args[..])
    }

    fn function(self) -> Arc<ScalarUDF> {
        match self {
            Self::Json => udfs::json_get_json_udf(),
            Self::Text => udfs::json_as_text_udf(),
            Self::Str => udfs::json_get_str_udf(),
            Self::Int => udfs::json_get_int_udf(),
            Self::Float => udfs::json_get_float_udf(),
            Self::Bool => udfs::json_get_bool_udf(),
            Self::Items => udfs::json_get_array_udf(),
            Self::Keys => udfs::json_object_keys_udf(),
            Self::Length => udfs::json_length_udf(),
            Self::Contains => udfs::json_contains_udf(),
        }
    }

    /// Reads the same place in each text.
    fn read(self, texts: ArrayRef, place: &[ScalarValue]) -> Result<ArrayRef> {
        let (number_rows, kind) = (texts.len(), self.return_type(&[])?);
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
        let field = |kind| Arc::new(Field::new("", kind, true));
        let found = self.function().inner().invoke_with_args(ScalarFunctionArgs {
            arg_fields: args.iter().map(|own| field(own.data_type())).collect(),
            return_field: field(kind.clone()),
            config_options: Arc::clone(&NO_OPTIONS),
            args,
            number_rows,
        })?;
        // `json_contains` would be false of a null text.
        Ok(nullif(&cast(&found.into_array(number_rows)?, &kind)?, &is_null(&texts)?)?)
    }
}

impl Kernel for JsonGet {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        self.function().name().to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::Json | Self::Text | Self::Str => DataType::Utf8,
            Self::Int | Self::Length => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Bool | Self::Contains => DataType::Boolean,
            Self::Items | Self::Keys => DataType::new_list(DataType::Utf8, true),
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
