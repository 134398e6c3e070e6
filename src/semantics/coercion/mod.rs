//! The type in which values of different types are compared or combined.

mod operand;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::{comparison_coercion, type_union_coercion};

use self::operand::Digits;
pub(crate) use self::operand::Operand;
use super::context::Semantics;
use super::timestamps::{is_instant, timestamp_type};
use crate::error::bail;
use crate::types::map_parts;

/// Why values need a common type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The values are only compared, so the type may be one that no column can have.
    Compare,
    /// Any of the values may be the result, as in UNION, CASE and VALUES.
    Combine,
}

impl Semantics {
    /// The common type by Weir's own rules, which cover decimals, floats, times and intervals.
    /// `None` leaves the choice to DataFusion.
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
            return Ok(Some(timestamp_type(any(is_instant))));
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

    /// The common type of structs that all have these fields, if Weir's rules apply to any field.
    fn common_struct(&self, fields: &Fields, operands: &[Operand]) -> Result<Option<DataType>> {
        let (mut common, mut has_own_rule) = (vec![], false);
        for field in fields {
            let parts = operands.iter().map(|own| own.field(field.name(), fields.len()));
            let Some(parts) = parts.collect::<Option<Vec<_>>>() else { return Ok(None) };
            let own = self.own_common_type(&parts, Purpose::Combine)?;
            has_own_rule |= own.is_some();
            let kind = own.map_or_else(|| stock_common_type(&parts, Purpose::Combine), Ok)?;
            common.push(Field::new(field.name(), kind, true));
        }
        Ok(has_own_rule.then(|| DataType::Struct(common.into())))
    }

    /// The common type of maps, if Weir's rules apply to their keys or values.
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
    pub(super) fn mixed_with_text(&self, operands: &[Operand]) -> Option<(DataType, DataType)> {
        let (texts, others): (Vec<_>, Vec<_>) =
            operands.iter().cloned().partition(|own| own.kind.is_string());
        let other = self.common_type(&others, Purpose::Combine).ok()?;
        let is_plain = other.is_numeric() || matches!(other, DataType::Boolean | DataType::Date32);
        Some((texts.first().filter(|_| is_plain)?.kind.clone(), other))
    }

    /// The decimal type that holds every operand, or DOUBLE if any is a float and not a literal.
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

    /// Refuses a literal that DataFusion's parser may have rounded to a double, if the decimal type
    /// `other` has enough digits to show the difference.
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

/// The map type with the field names of `entries`, and these key and value types.
pub(super) fn map_type(entries: &Field, keys: DataType, values: DataType) -> DataType {
    let names =
        map_parts(entries).map_or(("key", "value"), |(key, value)| (key.name(), value.name()));
    let parts = vec![Field::new(names.0, keys, false), Field::new(names.1, values, true)];
    DataType::Map(Arc::new(entries.clone().with_data_type(DataType::Struct(parts.into()))), false)
}

/// Widens `Decimal32` and `Decimal64`, whose arithmetic DataFusion does not check, to 128 bits.
pub(super) fn widened(kind: &DataType) -> DataType {
    match *kind {
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(precision, scale)
        }
        _ => kind.clone(),
    }
}
