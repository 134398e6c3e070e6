//! Decimal division, and exact arithmetic between decimals and float literals such as `1.5`.

use datafusion::arrow::datatypes::DataType::{Decimal128, Decimal256};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL128_MAX_SCALE, DataType};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use datafusion::scalar::ScalarValue;

use super::analyzer::ExprAnalyzer;
use super::functions::{Checked, Kernel};
use crate::error::bail;

/// The scale that a dividend is given, if there is room.
const DIVIDEND_SCALE: i8 = 8;

/// How many more places Arrow gives a quotient than its dividend.
const ADDED_PLACES: i8 = 4;

/// Arrow first rescales a dividend by `ADDED_PLACES` plus the divisor's scale. Past this scale,
/// Weir divides in 256 bits, since 128 would overflow for ordinary numbers.
const MAX_SHIFTED_SCALE: i8 = 20;

/// The scale to which a product is rounded, if it would leave too few digits before its point.
const MAX_PRODUCT_SCALE: i8 = 24;

impl ExprAnalyzer<'_> {
    /// `left op right`, where both are decimals and one was a float literal.
    pub(super) fn exact_arithmetic(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let (Decimal128(p1, s1), Decimal128(p2, s2)) =
            (self.type_of(&left)?, self.type_of(&right)?)
        else {
            return self.arithmetic(left, op, right);
        };
        match op {
            Operator::Divide if let Some(factor) = right.as_literal().and_then(reciprocal) => {
                self.exact_arithmetic(left, Operator::Multiply, lit(factor))
            }
            Operator::Divide => self.arithmetic(self.finer_dividend(left, &right)?, op, right),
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

    /// Raises a dividend's scale, so that the quotient has more decimal places.
    fn finer_dividend(&self, dividend: Expr, divisor: &Expr) -> Result<Expr> {
        let (Decimal128(p1, s1), Decimal128(_, s2)) =
            (self.type_of(&dividend)?, self.type_of(divisor)?)
        else {
            return Ok(dividend);
        };
        let room = (DECIMAL128_MAX_PRECISION - p1) as i8 - ADDED_PLACES - s2;
        let added = room.min(DIVIDEND_SCALE - s1).max(0);
        self.cast(dividend, &Decimal128(p1 + added as u8, s1 + added))
    }

    /// `left / right`, where both are decimals.
    pub(super) fn divide_decimals(&self, mut left: Expr, right: Expr) -> Result<Expr> {
        // `1.0 * x / y` is how people ask for a fraction.
        if has_point_factor(&left) || has_point_factor(&right) {
            left = self.finer_dividend(left, &right)?;
        }
        match (self.type_of(&left)?, self.type_of(&right)?) {
            (Decimal128(p1, s1), Decimal128(p2, s2))
                if s1 + s2 > MAX_SHIFTED_SCALE - ADDED_PLACES =>
            {
                let quotient = self.type_of(&(left.clone() / right.clone()))?;
                let wide = self.cast(left, &Decimal256(p1, s1))?
                    / self.cast(right, &Decimal256(p2, s2))?;
                self.cast(wide, &quotient)
            }
            _ => self.checked(left, Operator::Divide, right),
        }
    }
}

/// Refuses a product of decimals that has more places than a decimal can.
pub(super) fn check_product(left: &DataType, right: &DataType) -> Result<()> {
    if let (Decimal128(p1, s1), Decimal128(p2, s2)) = (left, right)
        && s1 + s2 > DECIMAL128_MAX_SCALE
    {
        bail!(
            InvalidInput,
            "the product of DECIMAL({p1},{s1}) and DECIMAL({p2},{s2}) would overflow, since it has \
             more than {DECIMAL128_MAX_SCALE} places; cast a factor to fewer places, or to DOUBLE"
        );
    }
    Ok(())
}

/// Whether an analyzed value is a product with a literal that has a point.
fn has_point_factor(value: &Expr) -> bool {
    let is_literal =
        |factor: &Expr| matches!(factor.as_literal(), Some(ScalarValue::Decimal128(_, _, 1..)));
    match value {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) => {
            [left, right].into_iter().any(|factor| is_literal(factor) || has_point_factor(factor))
        }
        Expr::ScalarFunction(call)
            if Checked::behind(&call.func).is_some_and(Checked::is_product) =>
        {
            call.args.iter().any(|factor| is_literal(factor) || has_point_factor(factor))
        }
        _ => false,
    }
}

/// The reciprocal of a decimal, if it is exact in a few places, as for 100 or 0.25.
fn reciprocal(divisor: &ScalarValue) -> Option<ScalarValue> {
    let &ScalarValue::Decimal128(Some(unscaled), _, scale @ 0..) = divisor else { return None };
    (0..=DIVIDEND_SCALE).find_map(|places| {
        let one = 10_i128.checked_pow((scale + places) as u32)?;
        let value = one.checked_rem(unscaled).filter(|&rest| rest == 0).map(|_| one / unscaled)?;
        let precision = (value.unsigned_abs().ilog10() as u8 + 1).max(places as u8);
        let reciprocal = ScalarValue::Decimal128(Some(value), precision, places);
        (precision <= DECIMAL128_MAX_PRECISION).then_some(reciprocal)
    })
}
