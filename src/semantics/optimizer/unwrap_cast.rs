//! Comparing a column itself with a literal, in place of a cast or the year of that column.
//!
//! The column's statistics can then prune, and no row needs converting.

use chrono::NaiveDate;
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit};
use datafusion::scalar::ScalarValue;

use crate::semantics::timestamps::WALL_CLOCK;
use crate::semantics::utils::literal_text;

/// Whether a cast that analysis has kept maps different values to different values, in order.
fn is_injective(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Decimal256, Float32, Float64, Timestamp};
    match (from, to) {
        (Float32, Float64) | (Date32, Timestamp(_, None)) => true,
        (Timestamp(from, _), Timestamp(to, label)) => {
            from == to && label.as_deref().is_none_or(|own| own == "UTC")
        }
        _ if from.is_integer() => to.is_integer() || to.is_decimal(),
        (Decimal128(_, from), Decimal128(_, to) | Decimal256(_, to)) => from <= to,
        _ => from.is_string() && to.is_string(),
    }
}

/// Removes the casts from a value that is compared with literals, if each literal survives a round
/// trip through the value's own type.
pub(super) fn compare_uncast(
    value: &mut Expr,
    literals: &mut [Expr],
    schema: &DFSchema,
) -> Result<()> {
    while let Expr::Cast(cast) = value {
        let (from, to) = (cast.expr.get_type(schema)?, cast.field.data_type());
        let uncast = |literal: &Expr| {
            let original = literal.as_literal()?.cast_to(&from).ok()?;
            (original.cast_to(to).ok()? == *literal.as_literal()?).then(|| lit(original))
        };
        match literals.iter().map(uncast).collect::<Option<Vec<_>>>() {
            Some(originals) if is_injective(&from, to) => literals.clone_from_slice(&originals),
            _ => break,
        }
        *value = std::mem::take(&mut cast.expr);
    }
    Ok(())
}

/// `date_part('year', column) op literal`, as a range of the column.
pub(super) fn year_as_range(
    left: &Expr,
    op: Operator,
    right: &Expr,
    schema: &DFSchema,
) -> Result<Option<Expr>> {
    let (Expr::ScalarFunction(call), Some(&ScalarValue::Int32(Some(year @ 1..=9999)))) =
        (left, right.as_literal())
    else {
        return Ok(None);
    };
    let [unit, time] = &call.args[..] else { return Ok(None) };
    let is_year = literal_text(unit).is_some_and(|unit| unit.eq_ignore_ascii_case("year"));
    if !call.func.inner().is::<DatePartFunc>() || !is_year || time.is_volatile() {
        return Ok(None);
    }
    let kind = time.get_type(schema)?;
    if ![DataType::Date32, WALL_CLOCK].contains(&kind) {
        return Ok(None);
    }
    let start_of = |year| {
        let day = NaiveDate::from_yo_opt(year, 1).map(Date32Type::from_naive_date);
        ScalarValue::Date32(day).cast_to(&kind).map(lit)
    };
    let (start, end, time) = (start_of(year)?, start_of(year + 1)?, time.clone());
    Ok(match op {
        Operator::Eq => Some(time.clone().gt_eq(start).and(time.lt(end))),
        Operator::Lt => Some(time.lt(start)),
        Operator::LtEq => Some(time.lt(end)),
        Operator::Gt => Some(time.gt_eq(end)),
        Operator::GtEq => Some(time.gt_eq(start)),
        _ => None,
    })
}
