//! `error(message)`, by which a script asserts something of its data.

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use crate::error::bail;

/// Fails with its message for the first row that reaches it. Its type is that of `NULL`, so it may
/// be a branch of any `CASE`.
///
/// It is immutable, as `1 / 0` is. A volatile call would be evaluated ahead for every row, wherever a
/// plan uses its value twice.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Raise(Signature);

impl Default for Raise {
    fn default() -> Self {
        Self(Signature::any(1, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Raise {
    fn name(&self) -> &str {
        "error"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let message = match &call.args[0] {
            _ if call.number_rows == 0 => return Ok(new_empty_array(&DataType::Null).into()),
            ColumnarValue::Array(values) => ScalarValue::try_from_array(values, 0)?,
            ColumnarValue::Scalar(value) => value.clone(),
        };
        bail!(InvalidInput, "{message}")
    }
}
