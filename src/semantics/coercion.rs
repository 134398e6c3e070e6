//! The type in which values of different types are compared or combined.

use std::sync::Arc;

use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit,
};
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::{comparison_coercion, type_union_coercion};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::scalar::ScalarValue;

use super::Semantics;
use super::cast::{WALL_CLOCK, instant_type};
use crate::error::bail;
use crate::protocol::types::map_parts;
use crate::protocol::value::digits_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The values are only compared, so the type may be one that no column can have.
    Compare,
    /// Any of the values may be the result, as in UNION, CASE and VALUES.
    Combine,
}

/// What coercion knows of a value.
#[derive(Debug, Clone)]
pub(super) struct Operand {
    pub kind: DataType,
    /// The digits that hold it exactly, if it is a literal that spells a number.
    literal: Option<Digits>,
    /// The same for each field, if it is a struct that is written out.
    field_literals: Vec<Option<Digits>>,
}

/// How many digits a number has before and after its point.
#[derive(Debug, Clone, Copy, Default)]
struct Digits {
    whole: i64,
    scale: i64,
    /// How many lie between the first and the last that is not zero.
    significant: usize,
}

impl Digits {
    fn of_literal(value: &ScalarValue) -> Option<Self> {
        let text = match value {
            ScalarValue::Float64(Some(double)) => format!("{double:?}"),
            _ if value.data_type().is_integer() => value.to_string(),
            _ => value.try_as_str()??.to_owned(),
        };
        let (digits, power) = digits_of(&text)?;
        let (whole, scale) = ((digits.len() as i64 + power).max(0), (-power).max(0));
        let significant = digits.trim_end_matches('0').len();
        (whole + scale <= DECIMAL128_MAX_PRECISION.into()).then_some(Self {
            whole,
            scale,
            significant,
        })
    }

    fn of_type(kind: &DataType) -> Option<Self> {
        use DataType::*;
        let (precision, scale) = match *kind {
            Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => (p, s),
            Int8 | UInt8 => (3, 0),
            Int16 | UInt16 => (5, 0),
            Int32 | UInt32 => (10, 0),
            Int64 | UInt64 => (20, 0),
            // Text is compared with a decimal at a scale that is finer than any column's.
            Utf8 | LargeUtf8 | Utf8View => (DECIMAL256_MAX_PRECISION, 38),
            _ => return None,
        };
        Some(Self {
            whole: i64::from(precision) - i64::from(scale),
            scale: scale.into(),
            significant: 0,
        })
    }

    fn covering(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            scale: self.scale.max(other.scale),
            significant: self.significant.max(other.significant),
        }
    }

    /// The decimal that holds them. One that is too short fails on a value that it cannot hold.
    fn decimal(self, may_be_wide: bool) -> DataType {
        let precision = (self.whole + self.scale).clamp(1, DECIMAL256_MAX_PRECISION.into()) as u8;
        match may_be_wide && precision > DECIMAL128_MAX_PRECISION {
            true => DataType::Decimal256(precision, self.scale as i8),
            false => {
                DataType::Decimal128(precision.min(DECIMAL128_MAX_PRECISION), self.scale as i8)
            }
        }
    }
}

impl Operand {
    pub(super) fn new(value: &Expr, kind: DataType) -> Self {
        Self { kind, literal: literal_digits(value), field_literals: field_digits(value) }
    }

    pub(super) fn of_type(kind: DataType) -> Self {
        Self { kind, literal: None, field_literals: vec![] }
    }

    /// A column of a query, which counts as a literal if it is one in each branch.
    pub(super) fn of_column(plan: &LogicalPlan, column: usize) -> Self {
        let kind = plan.schema().field(column).data_type().clone();
        let field_literals = match plan {
            LogicalPlan::Projection(projection) => field_digits(&projection.expr[column]),
            _ => vec![],
        };
        Self {
            literal: column_digits(plan, column).filter(|_| kind.is_numeric()),
            field_literals,
            kind,
        }
    }

    /// An item of this list.
    pub(super) fn item(&self) -> Option<Self> {
        use DataType::{FixedSizeList, LargeList, List};
        let (List(item) | LargeList(item) | FixedSizeList(item, _)) = &self.kind else {
            return None;
        };
        Some(Self { literal: self.literal, ..Self::of_type(item.data_type().clone()) })
    }

    /// The field of this struct that has a name, if it has `count` fields in all.
    fn field(&self, name: &str, count: usize) -> Option<Self> {
        let DataType::Struct(fields) = &self.kind else { return None };
        let (at, field) = fields.find(name).filter(|_| fields.len() == count)?;
        let literal = self.field_literals.get(at).copied().flatten();
        Some(Self { literal, ..Self::of_type(field.data_type().clone()) })
    }

    /// The decimal that holds this exactly, if it is a literal with a point.
    pub(super) fn exact_type(&self) -> Option<DataType> {
        Some(self.literal.filter(|_| self.kind.is_floating())?.decimal(false))
    }

    /// Whether a FLOAT can hold it.
    fn fits_float(&self) -> bool {
        let digits =
            self.literal.or(Digits::of_type(&self.kind)).filter(|_| self.kind.is_integer());
        self.kind == DataType::Float32 || digits.is_some_and(|own| own.whole <= f32::DIGITS.into())
    }
}

/// The digits that hold a literal, or a value that is made of literals alone.
fn literal_digits(value: &Expr) -> Option<Digits> {
    use Operator::{Minus, Multiply, Plus};
    match value {
        Expr::Literal(value, _) => Digits::of_literal(value),
        Expr::Alias(alias) => literal_digits(&alias.expr),
        Expr::Negative(inner) => literal_digits(inner),
        Expr::ScalarFunction(call) if call.name() == "make_array" => covering_all(&call.args),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            covering_all(results.map(|result| &**result))
        }
        // The double that this gives is near enough to be rounded to its exact value.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Plus | Minus | Multiply), right }) => {
            let (right, left) = (literal_digits(right)?, literal_digits(left)?);
            let (whole, scale) = match op {
                Multiply => (left.whole + right.whole, left.scale + right.scale),
                _ => (left.whole.max(right.whole) + 1, left.scale.max(right.scale)),
            };
            (whole + scale < f64::DIGITS.into()).then_some(Digits { whole, scale, significant: 0 })
        }
        _ => None,
    }
}

/// The digits of each field of a call to `struct` or `named_struct`.
fn field_digits(value: &Expr) -> Vec<Option<Digits>> {
    match value {
        Expr::Alias(alias) => field_digits(&alias.expr),
        Expr::ScalarFunction(call) if call.name() == "struct" => {
            call.args.iter().map(literal_digits).collect()
        }
        Expr::ScalarFunction(call) if call.name() == "named_struct" => {
            call.args.iter().skip(1).step_by(2).map(literal_digits).collect()
        }
        _ => vec![],
    }
}

/// The digits that hold each of some values, if all are literals.
fn covering_all<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Option<Digits> {
    let mut values =
        values.into_iter().filter(|own| !own.as_literal().is_some_and(ScalarValue::is_null));
    values.try_fold(Digits::default(), |all, next| Some(all.covering(literal_digits(next)?)))
}

fn column_digits(plan: &LogicalPlan, column: usize) -> Option<Digits> {
    match plan {
        LogicalPlan::Projection(projection) => match projection.expr[column].clone().unalias() {
            Expr::Column(source) => column_digits(
                &projection.input,
                projection.input.schema().maybe_index_of_column(&source)?,
            ),
            value => literal_digits(&value),
        },
        LogicalPlan::Values(list) => covering_all(list.values.iter().map(|row| &row[column])),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
            let cover = |all: Digits, input| Some(all.covering(column_digits(input, column)?));
            plan.inputs().into_iter().try_fold(Digits::default(), cover)
        }
        _ => None,
    }
}

impl Semantics {
    /// The common type, where Weir's rules have a say: for decimals, floats, times and intervals.
    pub(super) fn own_common_type(
        &self,
        operands: &[Operand],
        purpose: Purpose,
    ) -> Result<Option<DataType>> {
        use DataType::{Date32, Date64, Duration, Interval, List, Timestamp};
        let unpack = |operand: &Operand| match &operand.kind {
            DataType::Dictionary(_, values) => Operand::of_type((**values).clone()),
            _ => operand.clone(),
        };
        let operands =
            Vec::from_iter(operands.iter().filter(|own| !own.kind.is_null()).map(unpack));
        let any = |test: fn(&DataType) -> bool| operands.iter().any(|own| test(&own.kind));
        let all = |test: fn(&DataType) -> bool| operands.iter().all(|own| test(&own.kind));
        let is_compared = purpose == Purpose::Compare;
        let Some(first) = operands.first() else { return Ok(None) };

        if is_compared && all(|kind| matches!(kind, Interval(_) | Duration(_))) {
            return Ok(Some(Duration(TimeUnit::Microsecond)));
        }
        if operands.iter().all(|own| own.kind == first.kind) {
            return Ok(None);
        }
        // DataFusion would take 20240101 for a count of days.
        if let Some(time) = operands.iter().find(|own| own.kind.is_temporal())
            && any(DataType::is_numeric)
        {
            bail!(
                InvalidInput,
                "a {} cannot be compared or combined with a number; write a date in quotes, as in \
                 '2025-01-31', or cast one",
                time.kind
            );
        }
        if any(|kind| matches!(kind, Timestamp(..)))
            && all(|kind| matches!(kind, Timestamp(..) | Date32 | Date64) || kind.is_string())
        {
            let has_instant = any(|kind| matches!(kind, Timestamp(_, Some(_))));
            return Ok(Some(if has_instant { instant_type() } else { WALL_CLOCK }));
        }
        if all(|kind| matches!(kind, List(_))) {
            let items = Vec::from_iter(operands.iter().filter_map(Operand::item));
            let item = self.own_common_type(&items, Purpose::Combine)?;
            return Ok(item.map(|item| DataType::new_list(item, true)));
        }
        if let DataType::Struct(fields) = &first.kind {
            return self.common_struct(fields, &operands);
        }
        if let DataType::Map(entries, _) = &first.kind {
            return self.common_map(entries, &operands);
        }
        if !(all(DataType::is_numeric)
            || is_compared && all(|own| own.is_numeric() || own.is_string()))
        {
            return Ok(None);
        }
        let is_long_integer = |own: &Operand| {
            own.kind.is_integer() && own.literal.is_some_and(|own| own.whole > f64::DIGITS.into())
        };
        if any(DataType::is_decimal)
            || any(DataType::is_floating) && operands.iter().any(is_long_integer)
        {
            return self.common_decimal(&operands, purpose).map(Some);
        }
        Ok(any(DataType::is_floating).then(|| {
            match operands.iter().all(|own| own.fits_float() || own.kind.is_string()) {
                true => DataType::Float32,
                false => DataType::Float64,
            }
        }))
    }

    /// The common type of structs that all have these fields, if Weir's rules have a say in one.
    fn common_struct(&self, fields: &Fields, operands: &[Operand]) -> Result<Option<DataType>> {
        let (mut common, mut has_say) = (vec![], false);
        for field in fields {
            let parts = operands.iter().map(|own| own.field(field.name(), fields.len()));
            let Some(parts) = parts.collect::<Option<Vec<_>>>() else { return Ok(None) };
            let own = self.own_common_type(&parts, Purpose::Combine)?;
            has_say |= own.is_some();
            let kind = own.map_or_else(|| stock_common_type(&parts, Purpose::Combine), Ok)?;
            common.push(Field::new(field.name(), kind, true));
        }
        Ok(has_say.then(|| DataType::Struct(common.into())))
    }

    /// The common type of maps, if Weir's rules have a say in that of their keys or values.
    fn common_map(&self, entries: &FieldRef, operands: &[Operand]) -> Result<Option<DataType>> {
        let as_struct = |own: &Operand| {
            let DataType::Map(entries, _) = &own.kind else { return None };
            let (keys, values) = map_parts(entries)?;
            let parts = [("key", keys), ("value", values)]
                .map(|(name, own)| Field::clone(own).with_name(name));
            Some(Operand::of_type(DataType::Struct(parts.into_iter().collect())))
        };
        let Some(structs) = operands.iter().map(as_struct).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        Ok(match self.own_common_type(&structs, Purpose::Combine)? {
            Some(DataType::Struct(parts)) => {
                Some(map_type(entries, parts[0].data_type().clone(), parts[1].data_type().clone()))
            }
            _ => None,
        })
    }

    /// If some of the values are text and the others are numbers, booleans or dates: the type of
    /// the text, and the common type of the others.
    pub(super) fn beside_text(&self, operands: &[Operand]) -> Option<(DataType, DataType)> {
        let (texts, others): (Vec<_>, Vec<_>) =
            operands.iter().cloned().partition(|own| own.kind.is_string());
        let other = self.common_type(&others, Purpose::Combine).ok()?;
        let is_plain = other.is_numeric() || matches!(other, DataType::Boolean | DataType::Date32);
        Some((texts.first().filter(|_| is_plain)?.kind.clone(), other))
    }

    /// The decimal that holds each number, or DOUBLE if one is a float and not a literal.
    fn common_decimal(&self, operands: &[Operand], purpose: Purpose) -> Result<DataType> {
        let mut decimals =
            Vec::from_iter(operands.iter().map(|own| &own.kind).filter(|own| own.is_decimal()));
        decimals.dedup();
        let mut all = Digits::default();
        for operand in operands {
            let own = match (operand.literal, Digits::of_type(&operand.kind)) {
                // The type of a result does not depend on the size of an integer literal.
                (_, Some(digits)) if purpose == Purpose::Combine => digits,
                (Some(digits), _) | (_, Some(digits)) => digits,
                (None, None) => return Ok(DataType::Float64),
            };
            decimals.iter().try_for_each(|decimal| self.check_digits(operand, decimal))?;
            all = all.covering(own);
        }
        let is_wide = operands.iter().any(|own| matches!(own.kind, DataType::Decimal256(..)));
        Ok(all.decimal(is_wide || purpose == Purpose::Compare))
    }

    /// Refuses a literal that DataFusion's parser may have rounded, beside a decimal that could
    /// tell.
    pub(super) fn check_digits(&self, operand: &Operand, other: &DataType) -> Result<()> {
        let is_long = |digits: usize| digits > f64::DIGITS as usize;
        if !self.is_parsed_by_weir
            && operand.kind.is_floating()
            && operand.literal.is_some_and(|digits| is_long(digits.significant))
            && matches!(other, DataType::Decimal128(precision, _) if is_long((*precision).into()))
        {
            bail!(
                Unsupported,
                "a literal of more than 15 digits has been read as a double, and cannot be exact \
                 beside a {other}; write it as CAST('…' AS DECIMAL(p, s)), or use \
                 datafusion_weir::sql"
            );
        }
        Ok(())
    }

    /// The common type by Weir's rules, or else by DataFusion's.
    pub(super) fn common_type(&self, operands: &[Operand], purpose: Purpose) -> Result<DataType> {
        let own = self.own_common_type(operands, purpose)?;
        own.map_or_else(|| stock_common_type(operands, purpose), Ok)
    }
}

/// The common type by DataFusion's rules.
fn stock_common_type(operands: &[Operand], purpose: Purpose) -> Result<DataType> {
    let pair = if purpose == Purpose::Compare { comparison_coercion } else { type_union_coercion };
    operands.iter().try_fold(DataType::Null, |common, Operand { kind, .. }| {
        match if common.is_null() { Some(kind.clone()) } else { pair(&common, kind) } {
            Some(common) => Ok(common),
            None => bail!(InvalidInput, "{common} and {kind} have no type in common; cast one"),
        }
    })
}

/// A map like the one that has these entries, with other types of keys and values.
pub(super) fn map_type(entries: &Field, keys: DataType, values: DataType) -> DataType {
    let names =
        map_parts(entries).map_or(("key", "value"), |(key, value)| (key.name(), value.name()));
    let parts = vec![Field::new(names.0, keys, false), Field::new(names.1, values, true)];
    DataType::Map(Arc::new(entries.clone().with_data_type(DataType::Struct(parts.into()))), false)
}

/// A type with 128 bits if it is a shorter decimal, whose arithmetic DataFusion does not check.
pub(super) fn widened(kind: &DataType) -> DataType {
    match *kind {
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(precision, scale)
        }
        _ => kind.clone(),
    }
}

/// A type with microseconds wherever it has nanoseconds, which end in the year 2262.
pub(crate) fn in_microseconds(kind: &DataType) -> DataType {
    match kind {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => WALL_CLOCK,
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => instant_type(),
        DataType::List(item) => DataType::List(field_in_microseconds(item)),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(field_in_microseconds).collect())
        }
        other => other.clone(),
    }
}

pub(crate) fn field_in_microseconds(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_data_type(in_microseconds(field.data_type())))
}
