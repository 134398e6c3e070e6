//! Quicker arithmetic on decimals whose values fit 64 bits, as nearly all do. Their sums and
//! products cannot overflow 128 bits, so no row needs a check of its own.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::scalar::ScalarValue;

enum DecimalOperand<'a> {
    Column(&'a Decimal128Array),
    Constant(i64),
}

impl<'a> DecimalOperand<'a> {
    /// An operand and its scale, if it is a decimal and each of its values fits.
    fn of(value: &'a ColumnarValue) -> Option<(Self, i8)> {
        match value {
            ColumnarValue::Scalar(ScalarValue::Decimal128(Some(value), _, scale)) => {
                Some((Self::Constant(i64::try_from(*value).ok()?), *scale))
            }
            ColumnarValue::Scalar(_) => None,
            ColumnarValue::Array(values) => {
                let values: &Decimal128Array = values.as_primitive_opt()?;
                let fits = |all, &value: &i128| all & (value == i128::from(value as i64));
                let all_fit = values.values().iter().fold(true, fits);
                all_fit.then(|| (Self::Column(values), values.scale()))
            }
        }
    }
}

/// `left op right` as Arrow computes it, or `None` if that is left to Arrow.
pub(super) fn evaluate(
    left: &ColumnarValue,
    op: Operator,
    right: &ColumnarValue,
) -> Option<ArrayRef> {
    if !matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply) {
        return None;
    }
    let (left_type, right_type) = (left.data_type(), right.data_type());
    let ((left, left_scale), (right, right_scale)) =
        (DecimalOperand::of(left)?, DecimalOperand::of(right)?);
    let result_type =
        BinaryTypeCoercer::new(&left_type, &op, &right_type).get_result_type().ok()?;
    let DataType::Decimal128(_, scale) = result_type else { return None };
    let product = |a: i64, b: i64| i128::from(a) * i128::from(b);
    let results = if op == Operator::Multiply {
        (left_scale.checked_add(right_scale)? == scale).then(|| combine(left, right, product))?
    } else {
        let factor = |own: i8| 10_i64.checked_pow(scale.checked_sub(own)?.try_into().ok()?);
        let sign = if op == Operator::Minus { -1 } else { 1 };
        let (left_factor, right_factor) = (factor(left_scale)?, sign * factor(right_scale)?);
        combine(left, right, |a, b| product(a, left_factor) + product(b, right_factor))
    };
    Some(Arc::new(results?.with_data_type(result_type)))
}

fn combine(
    left: DecimalOperand,
    right: DecimalOperand,
    op: impl Fn(i64, i64) -> i128,
) -> Option<Decimal128Array> {
    Some(match (left, right) {
        (DecimalOperand::Column(left), DecimalOperand::Constant(b)) => {
            left.unary(|a| op(a as i64, b))
        }
        (DecimalOperand::Constant(a), DecimalOperand::Column(right)) => {
            right.unary(|b| op(a, b as i64))
        }
        (DecimalOperand::Column(left), DecimalOperand::Column(right))
            if left.len() == right.len() =>
        {
            let pairs = left.values().iter().zip(right.values().iter());
            let values = pairs.map(|(&a, &b)| op(a as i64, b as i64)).collect();
            Decimal128Array::new(values, NullBuffer::union(left.nulls(), right.nulls()))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Datum;
    use datafusion::arrow::compute::kernels::numeric;
    use datafusion::physical_expr_common::datum::apply;
    use itertools::iproduct;

    use super::*;

    #[test]
    fn results_are_arrows() {
        let values = [Some(i64::MIN.into()), Some(i64::MAX.into()), Some(-7), Some(0), None];
        let column = |scale: i8, turn: usize| {
            let values =
                Decimal128Array::from_iter(values.iter().cycle().skip(turn).take(5).copied());
            ColumnarValue::Array(Arc::new(values.with_precision_and_scale(19, scale).unwrap()))
        };
        let constant = |scale| ColumnarValue::Scalar(ScalarValue::Decimal128(Some(-25), 20, scale));
        let kernels = [
            (Operator::Plus, numeric::add as fn(&dyn Datum, &dyn Datum) -> _),
            (Operator::Minus, numeric::sub),
            (Operator::Multiply, numeric::mul),
        ];
        for ((op, kernel), one, other, turn) in iproduct!(kernels, [0, 2, 18], [0, 3, 18], 0..5) {
            for (left, right) in [
                (column(one, 0), column(other, turn)),
                (constant(one), column(other, turn)),
                (column(one, turn), constant(other)),
            ] {
                let expected = apply(&left, &right, kernel).unwrap().into_array(5);
                assert_eq!(&evaluate(&left, op, &right).unwrap(), &expected.unwrap());
            }
        }
        let large = ColumnarValue::Array(Arc::new(Decimal128Array::from(vec![1 << 63; 5])));
        assert!(evaluate(&large, Operator::Plus, &column(0, 0)).is_none());
    }
}
