//! The analysis of expressions: operators, casts and the types of their operands.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::{
    Transformed, TransformedResult, TreeNode, TreeNodeRecursion, TreeNodeRewriter,
};
use datafusion::common::{DFSchema, ExprSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, ColumnarValue, Expr, ExprSchemable, Like, Operator, TryCast,
    binary_expr, cast, lit,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::scalar::ScalarValue;

use super::assign::check_not_counts;
use super::cast::{Conversion, Mode, WALL_CLOCK, instant_type};
use super::coercion::{Operand, Purpose, in_microseconds, widened};
use super::functions::{
    AddDays, AddInterval, Checked, InValues, Kernel, OnceBetween, SimilarToRegex, canonical,
    named_zone, orderable, with_backslash_escape,
};
use super::plan::Analyzer;
use super::row_values::are_rows;
use super::volatile::calls_volatile;
use super::{Semantics, Zone, plain_sql, subquery_of};

/// Analyzes expressions over one schema, from their leaves up.
pub(super) struct ExprAnalyzer<'a> {
    pub plans: Analyzer<'a>,
    pub schema: &'a DFSchema,
}

impl TreeNodeRewriter for &ExprAnalyzer<'_> {
    type Node = Expr;

    fn f_down(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        if InUtc::called_by(&expr).is_none() {
            return Ok(Transformed::no(expr));
        }
        let utc = Analyzer { semantics: &Semantics::utc(), ..self.plans };
        let expr =
            expr.map_children(|inner| utc.over(self.schema).expr(inner).map(Transformed::yes))?;
        Ok(Transformed::new(expr.data, true, TreeNodeRecursion::Jump))
    }

    fn f_up(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        self.node(expr).map(Transformed::yes)
    }
}

impl ExprAnalyzer<'_> {
    pub(super) fn expr(&self, expr: Expr) -> Result<Expr> {
        expr.rewrite(&mut &*self).data()
    }

    pub(super) fn zone(&self) -> &Zone {
        &self.plans.semantics.zone
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(self.schema)
    }

    pub(super) fn operand(&self, expr: &Expr) -> Result<Operand> {
        Ok(Operand::new(expr, self.type_of(expr)?))
    }

    /// Analyzes one node, whose operands have been analyzed.
    pub(super) fn node(&self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) => Ok(expr),
            Expr::OuterReferenceColumn(planned, column) => {
                let scopes = self.plans.outer.iter().rev();
                let field = scopes.filter_map(|scope| scope.field_from_column(&column).ok()).next();
                Ok(Expr::OuterReferenceColumn(field.cloned().unwrap_or(planned), column))
            }
            _ if InUtc::called_by(&expr).is_some() => Ok(expr),
            _ if subquery_of(&expr).is_some() => self.subquery(expr),
            Expr::Cast(Cast { ref field, .. }) | Expr::TryCast(TryCast { ref field, .. })
                if !field.metadata().is_empty() =>
            {
                Ok(expr)
            }
            Expr::Cast(Cast { expr, field }) => self.written_cast(*expr, &field, Mode::Cast),
            Expr::TryCast(TryCast { expr: ref value, ref field })
                if self.type_of(value)? == *field.data_type() =>
            {
                Ok(expr)
            }
            Expr::TryCast(TryCast { expr, field }) => {
                self.written_cast(*expr, &field, Mode::TryCast)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.binary(*left, op, *right),
            Expr::Negative(value) if self.type_of(&value)?.is_signed_integer() => {
                let zero = ScalarValue::new_zero(&self.type_of(&value)?)?;
                Ok(Checked(Operator::Minus).call(vec![lit(zero), *value]))
            }
            Expr::Negative(value) if self.type_of(&value)?.is_unsigned_integer() => {
                self.node(-self.cast(*value, &DataType::Int64)?)
            }
            Expr::Between(Between { expr, negated, low, high })
                if are_rows(&expr, [&*low, &*high].into_iter()) =>
            {
                let above = self.compare_rows(&expr, Operator::GtEq, &low)?;
                let is_within = above.and(self.compare_rows(&expr, Operator::LtEq, &high)?);
                Ok(if negated { !is_within } else { is_within })
            }
            Expr::Between(between) => self.between(between),
            Expr::InList(InList { expr, list, negated })
                if !list.is_empty() && are_rows(&expr, list.iter()) =>
            {
                let is_listed = self.row_in(&expr, &list)?;
                Ok(if negated { !is_listed } else { is_listed })
            }
            Expr::InList(InList { mut expr, mut list, negated }) => {
                self.make_comparable([&mut *expr].into_iter().chain(&mut list).collect())?;
                self.coerce(Expr::InList(InList { expr, list, negated })).map(with_computed_items)
            }
            Expr::Case(case) => self.case(case),
            Expr::SimilarTo(Like { negated, expr, pattern, escape_char, case_insensitive }) => {
                let escape = escape_char.unwrap_or('\\');
                let regex = SimilarToRegex { escape, case_insensitive }.call(vec![*pattern]);
                let op = if negated { Operator::RegexNotMatch } else { Operator::RegexMatch };
                self.coerce(binary_expr(*expr, op, regex))
            }
            Expr::Like(like) => self.coerce(Expr::Like(with_backslash_escape(like)?)),
            Expr::ScalarFunction(call) => self.scalar_function(call),
            Expr::AggregateFunction(call) => self.aggregate_function(call),
            Expr::WindowFunction(call) => self.window_function(*call),
            other => self.coerce(other),
        }
    }

    /// Applies DataFusion's coercion to one node, with Weir's casts in place of those that it adds.
    pub(super) fn coerce(&self, expr: Expr) -> Result<Expr> {
        let exact = |operand| match operand {
            Expr::Cast(Cast { expr, field })
                if field.metadata().is_empty() && self.type_of(&expr)? != *field.data_type() =>
            {
                self.cast(*expr, &in_microseconds(field.data_type())).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        };
        TypeCoercionRewriter::new(self.schema).f_up(expr)?.data.map_children(exact).data()
    }

    /// An implicit conversion.
    pub(super) fn cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        self.convert_in(self.zone().clone(), value, to, Mode::Cast)
    }

    fn convert_in(&self, zone: Zone, value: Expr, to: &DataType, mode: Mode) -> Result<Expr> {
        let value = self.exact_for(value, to)?;
        let (from, to) = (self.type_of(&value)?, to.clone());
        match named_zone(&from)?.filter(|_| from != to) {
            Some(zone) => Conversion { to, zone, mode }.apply_in_own_zone(value),
            None => Conversion { to, zone, mode }.apply(value, &from),
        }
    }

    /// A conversion to exactly this type. If the type names a zone, wall clocks are in that zone.
    pub(super) fn convert(&self, value: Expr, to: &DataType, mode: Mode) -> Result<Expr> {
        let zone = match to {
            DataType::Timestamp(_, Some(label)) => {
                Some(Zone::parse(label)?).filter(|own| !own.is_utc())
            }
            _ => None,
        };
        self.convert_in(zone.unwrap_or_else(|| self.zone().clone()), value, to, mode)
    }

    /// A cast that is in the plan. DataFusion plans `TIMESTAMP` and its like in nanoseconds.
    fn written_cast(&self, value: Expr, field: &FieldRef, mode: Mode) -> Result<Expr> {
        let (from, to) = (self.type_of(&value)?, field.data_type());
        self.plans.semantics.check_zoned_cast(&from, to)?;
        if from.is_nested() {
            check_not_counts(&from, to)?;
        }
        let value = match to {
            // SQL's number is of seconds. A DataFrame's Int64 is in the unit that it asks for.
            DataType::Timestamp(TimeUnit::Nanosecond, _) if from.is_numeric() => {
                match from == DataType::Int64 && !self.plans.semantics.is_sql_type(field) {
                    true => self.convert(value, to, mode)?,
                    false => self.seconds_to_micros(value, mode)?,
                }
            }
            _ => value,
        };
        let converted = self.convert(value, &in_microseconds(to), mode)?;
        // A literal that is cast to DOUBLE must not be taken for an exact one, nor a condition
        // that is cast for one that lacks its brackets.
        let keeps_cast = match &converted {
            Expr::Literal(ScalarValue::Float64(_), _) | Expr::Negative(_) => to.is_floating(),
            other => plain_sql::is_and_or(other),
        };
        Ok(if keeps_cast { cast(converted, to.clone()) } else { converted })
    }

    /// Gives values their common type, if Weir's rules have one for them.
    pub(super) fn unify(&self, values: &mut [&mut Expr], purpose: Purpose) -> Result<()> {
        let operands =
            values.iter().map(|value| self.operand(value)).collect::<Result<Vec<_>>>()?;
        if let Some(common) = self.plans.semantics.own_common_type(&operands, purpose)? {
            for value in values {
                **value = self.cast(std::mem::take(value), &common)?;
            }
        }
        Ok(())
    }

    pub(super) fn make_comparable(&self, mut values: Vec<&mut Expr>) -> Result<()> {
        self.unify(&mut values, Purpose::Compare)?;
        values.into_iter().try_for_each(|value| self.make_key(value))
    }

    /// Prepares a value to be compared, hashed or sorted.
    pub(super) fn make_key(&self, value: &mut Expr) -> Result<()> {
        *value = orderable(canonical(std::mem::take(value), self.schema)?, self.schema)?;
        Ok(())
    }

    pub(super) fn binary(&self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
        use Operator::*;
        match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq if are_rows(&left, [&right].into_iter()) => {
                self.compare_rows(&left, op, &right)
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                self.make_comparable(vec![&mut left, &mut right])?;
                if plain_sql::is_and_or(&right) {
                    right = cast(right, DataType::Boolean);
                }
                self.coerce(binary_expr(left, op, right))
            }
            Plus | Minus
                if self.type_of(&left)?.is_temporal() || self.type_of(&right)?.is_temporal() =>
            {
                self.time_arithmetic(left, op, right)
            }
            Plus | Minus | Multiply | Divide | Modulo | BitwiseShiftLeft | BitwiseShiftRight => {
                self.arithmetic(left, op, right)
            }
            _ => self.coerce(binary_expr(left, op, right)),
        }
    }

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
        // The difference of two ranks or lengths may be negative.
        if op == Operator::Minus
            && left_type.is_unsigned_integer()
            && right_type.is_unsigned_integer()
        {
            (left_type, right_type) = (DataType::Int64, DataType::Int64);
        }
        // DataFusion makes a decimal of a rank and a signed integer, which would keep a fraction.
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
        self.checked(left, op, right)
    }

    /// Coerces arithmetic, and makes an overflow of its result an error.
    pub(super) fn checked(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let coerced = self.coerce(binary_expr(left, op, right))?;
        let may_wrap = match self.type_of(&coerced)? {
            // Any shorter type has room for every result.
            DataType::Decimal128(precision, _) => precision == DECIMAL128_MAX_PRECISION,
            kind => kind.is_integer() && !matches!(op, Operator::Divide | Operator::Modulo),
        };
        Ok(match coerced {
            Expr::BinaryExpr(both) if may_wrap => Checked(op).call(vec![*both.left, *both.right]),
            other => other,
        })
    }

    fn time_arithmetic(&self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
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
            // DataFusion's estimates take this count of days for a duration, and fail.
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

    fn between(&self, mut between: Between) -> Result<Expr> {
        self.make_comparable(vec![&mut between.expr, &mut between.low, &mut between.high])?;
        Ok(match self.coerce(Expr::Between(between))? {
            Expr::Between(Between { expr, negated, low, high }) if calls_volatile(&expr)? => {
                let is_within = OnceBetween.call(vec![*expr, *low, *high]);
                if negated { !is_within } else { is_within }
            }
            other => other,
        })
    }

    fn case(&self, mut case: Case) -> Result<Expr> {
        let (tests, mut results): (Vec<_>, Vec<_>) =
            case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
        if let Some(operand) = case.expr.as_deref_mut() {
            self.make_comparable([operand].into_iter().chain(tests).collect())?;
        }
        results.extend(case.else_expr.as_deref_mut());
        self.unify(&mut results, Purpose::Combine)?;
        self.coerce(Expr::Case(case))
    }
}

/// Replaces an IN list that has a CASE among its items. DataFusion evaluates the items for no rows,
/// and takes the list for constant if that gives scalars, as a CASE may.
fn with_computed_items(test: Expr) -> Expr {
    let Expr::InList(InList { expr, list, negated }) = test else { return test };
    let has_case =
        |item: &Expr| item.exists(|own| Ok(matches!(own, Expr::Case(_)))).unwrap_or(true);
    if !list.iter().any(has_case) {
        return Expr::InList(InList { expr, list, negated });
    }
    let is_listed = InValues.call([*expr].into_iter().chain(list).collect());
    if negated { !is_listed } else { is_listed }
}

/// Whether an interval is known to keep a date a date.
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

/// Marks an expression that a table stores, whose times are in UTC whatever the session's zone.
pub(crate) fn in_utc(expr: Expr) -> Expr {
    InUtc.call(vec![expr])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InUtc;

impl Kernel for InUtc {
    fn name(&self) -> String {
        "in_utc".to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        Ok(Arc::clone(&ColumnarValue::values_to_arrays(arguments)?[0]))
    }
}
