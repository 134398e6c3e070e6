//! `x op ANY (array)` in three-valued logic. DataFusion returns false where the result is unknown.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply_cmp;
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::kernel::{Kernel, operator};

/// The operators that have an `AnyItem` function.
pub(super) const COMPARISONS: [Operator; 6] =
    [Operator::Eq, Operator::NotEq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq];

/// The name of the function for an operator. Its arguments are the value and the array.
pub(crate) fn any_function(op: Operator) -> String {
    format!("weir_any<{op}>")
}

/// The three-valued OR of a value's comparisons with the items of a list of its type.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AnyItem(#[serde(with = "operator")] pub Operator);

impl Kernel for AnyItem {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        any_function(self.0)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn makes_nulls(&self) -> bool {
        true
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let compare = |value, items| -> Result<BooleanArray> {
            let passed = apply_cmp(self.0, &value, &ColumnarValue::Array(items))?;
            Ok(passed.into_array(1)?.as_boolean().clone())
        };
        let any = |passed: BooleanArray| {
            Some(passed.true_count() > 0).filter(|&found| found || passed.null_count() == 0)
        };
        let (values, lists) = (&arguments[0], arguments[1].to_array(1)?);
        let lists = lists.as_list::<i32>();
        // A constant list is not repeated for each row.
        if let (ColumnarValue::Array(values), ColumnarValue::Scalar(_)) = (values, &arguments[1]) {
            let row = |row| {
                let value = ColumnarValue::Scalar(ScalarValue::try_from_array(values, row)?);
                Ok(any(compare(value, lists.value(0))?).filter(|_| lists.is_valid(0)))
            };
            return Ok(Arc::new((0..values.len()).map(row).collect::<Result<BooleanArray>>()?));
        }
        let (offsets, first) = (lists.value_offsets(), lists.value_offsets()[0]);
        let owners = (0..)
            .zip(lists.offsets().lengths())
            .flat_map(|(row, length)| std::iter::repeat_n(row, length));
        let repeated =
            take(&values.to_array(lists.len())?, &UInt32Array::from_iter_values(owners), None)?;
        let items = lists.values().slice(first as usize, repeated.len());
        let passed = compare(ColumnarValue::Array(repeated), items)?;
        let row = |row: usize| {
            let own =
                passed.slice((offsets[row] - first) as usize, lists.value_length(row) as usize);
            any(own).filter(|_| lists.is_valid(row))
        };
        Ok(Arc::new((0..lists.len()).map(row).collect::<BooleanArray>()))
    }
}
