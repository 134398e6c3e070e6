//! Spark's arithmetic, where its digits differ from DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::binary;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, Float32Type, Float64Type};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Operator, binary_expr, cast};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use crate::semantics::Kernel;

const MAX_DIGITS: i16 = DECIMAL128_MAX_PRECISION as i16;

/// The decimal places that Spark keeps of a result, however long its whole part is.
const MIN_ROUNDED_SCALE: i16 = 6;

/// Functions of doubles that give Java's results to the last bit.
///
/// Spark's `exp` and `pow` are those of fdlibm, as the `libm` crate's are. The system's differ.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum JavaMath {
    Exp,
    Power,
    /// Narrows a double. One that is too large becomes infinite.
    ToFloat,
}

impl Kernel for JavaMath {
    fn name(&self) -> String {
        format!("java_{self:?}").to_lowercase()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if *self == Self::ToFloat { Float32 } else { Float64 })
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let doubles = |at: usize| arguments[at].as_primitive::<Float64Type>();
        Ok(match self {
            Self::Exp => Arc::new(doubles(0).unary::<_, Float64Type>(libm::exp)),
            Self::Power => Arc::new(binary::<_, _, _, Float64Type>(doubles(0), doubles(1), power)?),
            Self::ToFloat => Arc::new(doubles(0).unary::<_, Float32Type>(|wide| wide as f32)),
        })
    }
}

/// C gives 1 for a base of 1 or -1 and an exponent that is not finite, and Java gives NaN.
fn power(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { libm::pow(base, exponent) }
}

/// The precision and scale that Spark gives an operand of decimal arithmetic.
fn digits(operand: &Expr, columns: &DFSchema) -> Result<Option<(i16, i16)>> {
    let literal = operand.as_literal().filter(|own| own.data_type().is_integer() && !own.is_null());
    if let Some(literal) = literal.map(ScalarValue::to_string) {
        return Ok(Some((literal.trim_start_matches('-').len() as i16, 0)));
    }
    Ok(match operand.get_type(columns)? {
        Int8 => Some((3, 0)),
        Int16 => Some((5, 0)),
        Int32 => Some((10, 0)),
        Int64 => Some((20, 0)),
        Decimal128(precision, scale) => Some((precision.into(), scale.into())),
        _ => None,
    })
}

/// The types in which Spark does arithmetic on a decimal and another exact number.
pub(super) struct DecimalTypes {
    operands: [DataType; 2],
    /// If it may need more than 38 digits, Spark rounds off decimal places to make room.
    pub result: DataType,
}

impl DecimalTypes {
    /// Gives `None` unless `op` is `+`, `-`, `*` or `%`, and the operands are such numbers.
    pub(super) fn of(
        left: &Expr,
        op: Operator,
        right: &Expr,
        columns: &DFSchema,
    ) -> Result<Option<Self>> {
        let has_decimal =
            left.get_type(columns)?.is_decimal() || right.get_type(columns)?.is_decimal();
        let (true, Some((p1, s1)), Some((p2, s2))) =
            (has_decimal, digits(left, columns)?, digits(right, columns)?)
        else {
            return Ok(None);
        };
        let (whole, scale) = match op {
            Operator::Plus | Operator::Minus => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            Operator::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
            Operator::Modulo => ((p1 - s1).min(p2 - s2), s1.max(s2)),
            _ => return Ok(None),
        };
        let fits = whole + scale <= MAX_DIGITS;
        let kind = if fits { Decimal128 } else { Decimal256 };
        let kept =
            if fits { scale } else { (MAX_DIGITS - whole).max(scale.min(MIN_ROUNDED_SCALE)) };
        Ok(Some(Self {
            operands: [kind(p1 as u8, s1 as i8), kind(p2 as u8, s2 as i8)],
            result: Decimal128((whole + scale).min(MAX_DIGITS) as u8, kept as i8),
        }))
    }

    pub(super) fn apply(self, left: Expr, op: Operator, right: Expr) -> Expr {
        let [left_type, right_type] = self.operands;
        cast(binary_expr(cast(left, left_type), op, cast(right, right_type)), self.result)
    }
}
