//! Arithmetic that fails where DataFusion's wraps around.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, downcast_integer_array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply;

use super::Kernel;

/// An operator on integers or decimals, for which overflow is an error.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Checked(pub Operator);

impl Kernel for Checked {
    fn name(&self) -> String {
        format!("checked<{}>", self.0)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        BinaryTypeCoercer::new(&arguments[0], &self.0, &arguments[1]).get_result_type()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let kernel = match self.0 {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            Operator::Divide => numeric::div,
            Operator::Modulo => numeric::rem,
            op => {
                let both = ColumnarValue::values_to_arrays(arguments)?;
                let (values, counts) = (&*both[0], &*both[1]);
                return downcast_integer_array!(
                    (values, counts) => Ok(Arc::new(shift(values, op, counts)?)),
                    _ => internal_err!("{op} needs integers of one type"),
                );
            }
        };
        let results = apply(&arguments[0], &arguments[1], kernel)?.into_array(1)?;
        // Arrow checks only that a decimal fits 128 bits, which hold some numbers of 39 digits.
        if let Some(decimals) = results.as_primitive_opt::<Decimal128Type>() {
            check_precision(decimals)?;
        }
        Ok(results)
    }
}

pub(super) fn check_precision(decimals: &PrimitiveArray<Decimal128Type>) -> Result<(), ArrowError> {
    let limit = 10_u128.pow(decimals.precision().into());
    // The values under nulls are tested too, which is quicker, and seldom a false alarm.
    if decimals.values().iter().fold(true, |fits, value| fits & (value.unsigned_abs() < limit)) {
        return Ok(());
    }
    decimals.validate_decimal_precision(decimals.precision()).map_err(|_| {
        ArrowError::ArithmeticOverflow(format!("a result does not fit {}", decimals.data_type()))
    })
}

/// Multiplies or divides by a power of two. DataFusion takes the count modulo the type's width.
fn shift<T>(
    values: &PrimitiveArray<T>,
    op: Operator,
    counts: &PrimitiveArray<T>,
) -> Result<PrimitiveArray<T>, ArrowError>
where
    T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
{
    let shifted = |value: i128, count: i128| {
        let count = u32::try_from(count.min(64)).ok()?;
        match op {
            Operator::BitwiseShiftLeft => value.checked_mul(1 << count)?.try_into().ok(),
            _ => (value >> count).try_into().ok(),
        }
    };
    try_binary(values, counts, |value, count| {
        shifted(value.into(), count.into()).ok_or_else(|| {
            ArrowError::ArithmeticOverflow(format!(
                "Overflow happened on: {value:?} {op} {count:?}"
            ))
        })
    })
}
