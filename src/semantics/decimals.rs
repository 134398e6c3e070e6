//! Arithmetic and conversion between a decimal and a literal with a point.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::scalar::ScalarValue;

use super::Zone;
use super::cast::{Conversion, Mode};
use super::expr::ExprAnalyzer;

/// The scale that a dividend is given, if there is room. Arrow adds four for the quotient.
const DIVIDEND_SCALE: i8 = 8;

/// The scale to which a product is rounded, if it would leave too few digits before its point.
const MAX_PRODUCT_SCALE: i8 = 24;

impl ExprAnalyzer<'_> {
    /// Makes a sum or product of such literals exact, if it is about to be rounded to a decimal.
    /// As a double, `3 * 1.255` is just under 3.765.
    pub(super) fn exact_for(&self, value: Expr, to: &DataType) -> Result<Expr> {
        if !to.is_decimal() || value.as_literal().is_some() {
            return Ok(value);
        }
        match self.operand(&value)?.exact_type() {
            Some(exact) => Conversion { to: exact, zone: Zone::utc(), mode: Mode::Cast }
                .apply(value, &DataType::Float64),
            None => Ok(value),
        }
    }

    /// `left op right`, where both are decimals and one was such a literal.
    pub(super) fn exact_arithmetic(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        use DataType::{Decimal128, Decimal256};
        let (Decimal128(p1, s1), Decimal128(p2, s2)) =
            (self.type_of(&left)?, self.type_of(&right)?)
        else {
            return self.arithmetic(left, op, right);
        };
        match op {
            Operator::Divide if let Some(factor) = right.as_literal().and_then(reciprocal) => {
                self.exact_arithmetic(left, Operator::Multiply, lit(factor))
            }
            Operator::Divide => {
                let room = (DECIMAL128_MAX_PRECISION - p1) as i8 - 4 - s2;
                let added = room.min(DIVIDEND_SCALE - s1).max(0);
                let finer = self.cast(left, &Decimal128(p1 + added as u8, s1 + added))?;
                self.arithmetic(finer, op, right)
            }
            Operator::Multiply
                if p1 + p2 >= DECIMAL128_MAX_PRECISION && s1 + s2 > MAX_PRODUCT_SCALE =>
            {
                let left = self.cast(left, &Decimal256(p1, s1))?;
                let product = self.arithmetic(left, op, self.cast(right, &Decimal256(p2, s2))?)?;
                let scale = MAX_PRODUCT_SCALE.max(s1).max(s2);
                self.cast(product, &Decimal128(DECIMAL128_MAX_PRECISION, scale))
            }
            _ => self.arithmetic(left, op, right),
        }
    }
}

/// One over a decimal, if that has a few digits and no more, as for 100 or 0.25.
fn reciprocal(divisor: &ScalarValue) -> Option<ScalarValue> {
    let &ScalarValue::Decimal128(Some(unscaled), _, scale @ 0..) = divisor else { return None };
    (0..=DIVIDEND_SCALE).find_map(|places| {
        let one = 10_i128.checked_pow((scale + places) as u32)?;
        let value = one.checked_rem(unscaled).filter(|&rest| rest == 0).map(|_| one / unscaled)?;
        let precision = (value.unsigned_abs().ilog10() as u8 + 1).max(places as u8);
        (precision <= DECIMAL128_MAX_PRECISION).then_some(ScalarValue::Decimal128(
            Some(value),
            precision,
            places,
        ))
    })
}
