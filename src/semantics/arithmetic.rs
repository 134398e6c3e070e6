//! The analysis of arithmetic on numbers and times.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use datafusion::scalar::ScalarValue;

use super::analyzer::ExprAnalyzer;
use super::coercion::{Purpose, widened};
use super::decimals::check_product;
use super::functions::{AddDays, AddInterval, Checked, Kernel};
use super::timestamps::{WALL_CLOCK, instant_type};

impl ExprAnalyzer<'_> {
    pub(super) fn arithmetic(&self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
        let (ours, theirs) = (self.operand(&left)?, self.operand(&right)?);
        let (decimal, other) =
            if ours.kind.is_decimal() { (&ours, &theirs) } else { (&theirs, &ours) };
        let (mut left_type, mut right_type) = (widened(&ours.kind), widened(&theirs.kind));
        if decimal.kind.is_decimal() && other.kind.is_floating() {
            self.plans.semantics.check_digits(other, &decimal.kind)?;
            let Some(exact) = other.exact_type() else {
                let [left, right] = [left, right].map(|own| self.cast(own, &DataType::Float64));
                return Ok(binary_expr(left?, op, right?));
            };
            *(if ours.kind.is_decimal() { &mut right_type } else { &mut left_type }) = exact;
            let (left, right) = (self.cast(left, &left_type)?, self.cast(right, &right_type)?);
            return self.exact_arithmetic(left, op, right);
        }
        // The difference of two unsigned integers, such as ranks or lengths, may be negative.
        if op == Operator::Minus
            && left_type.is_unsigned_integer()
            && right_type.is_unsigned_integer()
        {
            (left_type, right_type) = (DataType::Int64, DataType::Int64);
        }
        // DataFusion coerces a `UInt64`, such as a rank, and a signed integer to a decimal, which
        // would keep a fraction.
        let is_count = |value: &Expr, kind: &DataType| {
            *kind == DataType::UInt64 && value.as_literal().is_none()
        };
        if is_count(&left, &left_type) && right_type.is_signed_integer()
            || is_count(&right, &right_type) && left_type.is_signed_integer()
        {
            let exact = self.coerce(binary_expr(left, op, right))?;
            return self.cast(self.node(exact)?, &DataType::Int64);
        }
        if (&left_type, &right_type) != (&ours.kind, &theirs.kind) {
            (left, right) = (self.cast(left, &left_type)?, self.cast(right, &right_type)?);
        }
        if op == Operator::Divide && left_type.is_decimal() && right_type.is_decimal() {
            return self.divide_decimals(left, right);
        }
        if op == Operator::Multiply {
            check_product(&left_type, &right_type)?;
        }
        self.checked(left, op, right)
    }

    /// Coerces arithmetic, and makes an overflow of its result an error.
    pub(super) fn checked(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let mut coerced = self.coerce(binary_expr(left, op, right))?;
        if let (Operator::Plus | Operator::Minus, Expr::BinaryExpr(both)) = (op, &mut coerced) {
            self.rescale_constant(&mut both.left, &both.right)?;
            self.rescale_constant(&mut both.right, &both.left)?;
        }
        let may_wrap = match self.type_of(&coerced)? {
            // A result type of lower precision has room for every result.
            DataType::Decimal128(precision, _) => precision == DECIMAL128_MAX_PRECISION,
            kind => kind.is_integer() && !matches!(op, Operator::Divide | Operator::Modulo),
        };
        Ok(match coerced {
            Expr::BinaryExpr(both) if may_wrap => Checked::binary(*both.left, op, *both.right),
            other => other,
        })
    }

    /// Gives a decimal constant the scale of the term that it is added to. The sum keeps its type,
    /// and Arrow need not rescale both terms in each row.
    fn rescale_constant(&self, term: &mut Expr, other: &Expr) -> Result<()> {
        let uncast = if let Expr::Cast(cast) = &*term { &cast.expr } else { &*term };
        if uncast.as_literal().is_some()
            && let DataType::Decimal128(precision, scale) = self.type_of(term)?
            && let DataType::Decimal128(_, wanted) = self.type_of(other)?
            && let Ok(added @ 1..) = u8::try_from(i16::from(wanted) - i16::from(scale))
            && precision.saturating_add(added) <= DECIMAL128_MAX_PRECISION
        {
            self.cast_in_place(term, &DataType::Decimal128(precision + added, wanted))?;
        }
        Ok(())
    }

    pub(super) fn time_arithmetic(
        &self,
        mut left: Expr,
        op: Operator,
        mut right: Expr,
    ) -> Result<Expr> {
        use DataType::{Date32, Duration, Int64, Interval, Time32, Time64, Timestamp};
        let is_point = |kind: &DataType| matches!(kind, Date32 | Timestamp(..));
        if op == Operator::Plus && is_point(&self.type_of(&right)?) {
            std::mem::swap(&mut left, &mut right);
        }
        let is_negated = op == Operator::Minus;
        match (self.type_of(&left)?, self.type_of(&right)?) {
            (Date32, days) if days.is_integer() => {
                return Ok(AddDays { is_negated }.call(vec![left, self.cast(right, &Int64)?]));
            }
            // The result is a count of days, which DataFusion's estimates take for a duration, and
            // fail.
            (Date32, Date32) if is_negated => {
                return Ok(self.cast(left, &Int64)? - self.cast(right, &Int64)?);
            }
            (Date32, Time32(_) | Time64(_)) => {
                let micros =
                    self.cast(self.cast(right, &Time64(TimeUnit::Microsecond))?, &Int64)?;
                right = self.cast(micros, &Duration(TimeUnit::Microsecond))?;
                left = self.cast(left, &WALL_CLOCK)?;
            }
            (Date32, Interval(_) | Duration(_)) if !is_whole_days(&right) => {
                left = self.cast(left, &WALL_CLOCK)?;
            }
            (
                Timestamp(TimeUnit::Second | TimeUnit::Millisecond, None),
                Interval(_) | Duration(_),
            ) => {
                left = self.cast(left, &WALL_CLOCK)?;
            }
            (Timestamp(_, Some(_)), length @ (Interval(_) | Duration(_))) => {
                left = self.cast(left, &instant_type())?;
                if matches!(length, Interval(_)) && !self.zone().is_utc() {
                    let add = AddInterval { zone: self.zone().clone(), is_negated };
                    return Ok(add.call(vec![left, right]));
                }
            }
            (ours, theirs) if is_point(&ours) && is_point(&theirs) => {
                self.unify(&mut [&mut left, &mut right], Purpose::Combine)?;
            }
            _ => {}
        }
        self.coerce(binary_expr(left, op, right))
    }
}

/// Whether an interval is known to have no time part, so that a date plus it is still a date.
fn is_whole_days(interval: &Expr) -> bool {
    match interval {
        Expr::Negative(inner) => return is_whole_days(inner),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            return is_whole_days(left) && is_whole_days(right);
        }
        _ => {}
    }
    match interval.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(length)) => {
            length.is_none_or(|own| own.nanoseconds == 0)
        }
        Some(ScalarValue::IntervalDayTime(length)) => {
            length.is_none_or(|own| own.milliseconds == 0)
        }
        other => matches!(other, Some(ScalarValue::IntervalYearMonth(_))),
    }
}
