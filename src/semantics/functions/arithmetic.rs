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
use datafusion::logical_expr::{ColumnarValue, Expr, Operator};
use datafusion::physical_expr_common::datum::apply;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::kernel::{Kernel, operators};
use super::small_decimals;

/// The most operators in one `Checked` call. All of a call's operands are in memory at once.
const MAX_CHAIN: usize = 16;

/// Operators on integers or decimals, applied from left to right, for which overflow is an error.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Checked(#[serde(with = "operators")] Vec<Operator>);

impl Checked {
    /// `left op right`. A chain such as `a + b - c` becomes one call, since DataFusion plans nested
    /// calls slowly, and with no guard on its stack.
    pub(crate) fn binary(left: Expr, op: Operator, right: Expr) -> Expr {
        let (mut operators, mut operands) = match left {
            Expr::ScalarFunction(call) => match Self::behind(&call.func) {
                Some(Self(earlier)) if earlier.len() < MAX_CHAIN && are_chained(earlier[0], op) => {
                    (earlier.clone(), call.args)
                }
                _ => (vec![], vec![Expr::ScalarFunction(call)]),
            },
            left => (vec![], vec![left]),
        };
        operators.push(op);
        operands.push(right);
        Self(operators).call(operands)
    }

    pub(crate) fn is_product(&self) -> bool {
        self.0[0] == Operator::Multiply
    }
}

/// A chain is either a sum or a product.
fn are_chained(first: Operator, next: Operator) -> bool {
    use Operator::{Minus, Multiply, Plus};
    matches!((first, next), (Plus | Minus, Plus | Minus) | (Multiply, Multiply))
}

impl Kernel for Checked {
    fn name(&self) -> String {
        format!("checked<{}>", self.0.iter().join(""))
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.iter().zip(&arguments[1..]).try_fold(arguments[0].clone(), |left, (op, right)| {
            BinaryTypeCoercer::new(&left, op, right).get_result_type()
        })
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let mut steps = self.0.iter().zip(&arguments[1..]);
        let result =
            steps.try_fold(arguments[0].clone(), |left, (&op, right)| step(left, op, right));
        result?.into_array(1)
    }
}

fn step(left: ColumnarValue, op: Operator, right: &ColumnarValue) -> Result<ColumnarValue> {
    let kernel = match op {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide => numeric::div,
        Operator::Modulo => numeric::rem,
        op => {
            let both = ColumnarValue::values_to_arrays(&[left, right.clone()])?;
            let (values, counts) = (&*both[0], &*both[1]);
            return downcast_integer_array!(
                (values, counts) => Ok(ColumnarValue::Array(Arc::new(shift(values, op, counts)?))),
                _ => internal_err!("{op} needs integers of one type"),
            );
        }
    };
    let results = match small_decimals::evaluate(&left, op, right) {
        Some(results) => ColumnarValue::Array(results),
        None => apply(&left, right, kernel)?,
    };
    // Arrow checks only that a decimal fits 128 bits, which hold some numbers of 39 digits.
    if let Some(decimals) = results.to_array(1)?.as_primitive_opt::<Decimal128Type>() {
        check_precision(decimals)?;
    }
    Ok(results)
}

pub(super) fn check_precision(decimals: &PrimitiveArray<Decimal128Type>) -> Result<(), ArrowError> {
    let limit = 10_u128.pow(decimals.precision().into());
    // Null slots are tested too, which is quicker, and seldom gives a false alarm.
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
