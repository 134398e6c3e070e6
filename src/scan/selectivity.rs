//! Estimating the share of a table's rows that pass a scan's filters.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ColumnStatistics;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::scalar::ScalarValue;

/// The guesses for a test that picks out one kind of value, and for any other test.
const RARE: f64 = 0.1;
const COMMON: f64 = 1.0 / 3.0;

/// The bounds of each of a table's columns. Values are taken to be spread evenly between them, and
/// columns to be independent.
pub(super) struct Selectivity<'a>(pub &'a [ColumnStatistics]);

/// A column's least value, and the first past its greatest.
struct Span {
    start: f64,
    end: f64,
    /// The distance between neighbouring values: one, or zero if they are not whole numbers.
    step: f64,
}

/// How many integers or dates lie within a column's bounds.
pub(super) fn possible_values(column: &ColumnStatistics) -> Option<f64> {
    Span::of(column).filter(|span| span.step > 0.0).map(|span| span.end - span.start)
}

impl Span {
    fn of(column: &ColumnStatistics) -> Option<Self> {
        let (min, max) = (column.min_value.get_value()?, column.max_value.get_value()?);
        let is_whole = min.data_type().is_integer() || min.data_type() == DataType::Date32;
        let step = f64::from(u8::from(is_whole));
        Some(Self { start: number(min)?, end: number(max)? + step, step })
            .filter(|span| span.start < span.end && (span.end - span.start).is_finite())
    }

    /// The share of the values that are less than `value`.
    fn share_below(&self, value: f64) -> f64 {
        ((value - self.start) / (self.end - self.start)).clamp(0.0, 1.0)
    }
}

fn number(value: &ScalarValue) -> Option<f64> {
    let count = value.data_type().is_temporal().then(|| value.cast_to(&DataType::Int64).ok());
    match count.flatten().as_ref().unwrap_or(value).cast_to(&DataType::Float64) {
        Ok(ScalarValue::Float64(number)) => number.filter(|number| !number.is_nan()),
        _ => None,
    }
}

impl Selectivity<'_> {
    pub(super) fn of(&self, filter: &Arc<dyn PhysicalExpr>) -> f64 {
        // The two ends of a range are not independent, so each column's are taken together.
        let (mut ranges, mut others) = (HashMap::<usize, (f64, f64)>::new(), 1.0);
        for conjunct in split_conjunction(filter) {
            match self.range(conjunct) {
                Some((column, start, end)) => {
                    let range = ranges.entry(column).or_insert((0.0, 1.0));
                    *range = (range.0.max(start), range.1.min(end));
                }
                None => others *= self.of_conjunct(conjunct),
            }
        }
        ranges.values().fold(others, |share, (start, end)| share * (end - start).max(0.0))
    }

    fn of_conjunct(&self, test: &Arc<dyn PhysicalExpr>) -> f64 {
        let negated_if = |is_negated, share: f64| if is_negated { 1.0 - share } else { share };
        if let Some(binary) = test.downcast_ref::<BinaryExpr>() {
            match binary.op() {
                Operator::Or => {
                    1.0 - (1.0 - self.of(binary.left())) * (1.0 - self.of(binary.right()))
                }
                Operator::Eq | Operator::IsNotDistinctFrom => self.of_one_value(binary.left()),
                Operator::NotEq | Operator::IsDistinctFrom => {
                    1.0 - self.of_one_value(binary.left())
                }
                _ => COMMON,
            }
        } else if let Some(list) = test.downcast_ref::<InListExpr>() {
            let share = self.of_one_value(list.expr()) * list.list().len() as f64;
            negated_if(list.negated(), share.min(1.0 - RARE))
        } else if let Some(like) = test.downcast_ref::<LikeExpr>() {
            negated_if(like.negated(), RARE)
        } else if let Some(not) = test.downcast_ref::<NotExpr>() {
            1.0 - self.of(not.arg())
        } else if test.is::<IsNullExpr>() || test.is::<IsNotNullExpr>() {
            negated_if(test.is::<IsNotNullExpr>(), RARE)
        } else {
            COMMON
        }
    }

    fn of_one_value(&self, operand: &Arc<dyn PhysicalExpr>) -> f64 {
        let values = column_of(operand).and_then(|column| possible_values(&self.0[column]));
        values.map_or(RARE, f64::recip)
    }

    /// For a comparison of a column with a constant, the column, and the shares of its values that
    /// are below the start and below the end of the range that passes.
    fn range(&self, test: &Arc<dyn PhysicalExpr>) -> Option<(usize, f64, f64)> {
        let binary = test.downcast_ref::<BinaryExpr>()?;
        let (column, bound) =
            (column_of(binary.left())?, binary.right().downcast_ref::<Literal>()?);
        let statistics = &self.0[column];
        let bound = bound.value().cast_to(&statistics.min_value.get_value()?.data_type()).ok()?;
        let (span, bound) = (Span::of(statistics)?, number(&bound)?);
        match binary.op() {
            Operator::Lt => Some((column, 0.0, span.share_below(bound))),
            Operator::LtEq => Some((column, 0.0, span.share_below(bound + span.step))),
            Operator::Gt => Some((column, span.share_below(bound + span.step), 1.0)),
            Operator::GtEq => Some((column, span.share_below(bound), 1.0)),
            _ => None,
        }
    }
}

fn column_of(operand: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    let uncast = operand.downcast_ref::<CastExpr>().map_or(operand, CastExpr::expr);
    Some(uncast.downcast_ref::<Column>()?.index())
}
