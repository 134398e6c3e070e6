//! Spark's casts: those that an expression spells out, and those that Spark adds around text.

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, cast, try_cast,
};
use itertools::Itertools;

use super::numbers::JavaMath;
use super::text::{ParseText, Syntax};
use super::unsupported;
use crate::semantics::{Kernel, Macro, timestamp_type};

/// The functions that take text for a date, and how many of their first arguments are dates.
const TAKE_DATES: [(&str, usize); 15] = [
    ("add_months", 1),
    ("date", 1),
    ("date_add", 1),
    ("date_sub", 1),
    ("datediff", 2),
    ("day", 1),
    ("dayofmonth", 1),
    ("dayofweek", 1),
    ("dayofyear", 1),
    ("last_day", 1),
    ("month", 1),
    ("quarter", 1),
    ("weekday", 1),
    ("weekofyear", 1),
    ("year", 1),
];

/// Makes Spark's casts of expressions over some columns.
#[derive(Clone, Copy)]
pub(super) struct Casts<'a>(pub &'a DFSchema);

impl Casts<'_> {
    /// Spark's `CAST` as in ANSI mode, or its `TRY_CAST`.
    pub(super) fn cast(self, value: Expr, to: &DataType, is_try: bool) -> Result<Expr> {
        let from = value.get_type(self.0)?;
        let to = if let Timestamp(_, zone) = to { &timestamp_type(zone.is_some()) } else { to };
        let value = match (&from, to) {
            _ if from.is_string() => parse(value, to, is_try),
            _ if to.is_string() && prints_apart(&from)
                || from.is_temporal() && to.is_numeric()
                || from.is_numeric() && to.is_temporal() =>
            {
                return Err(unsupported(&format!("cast to {to} from {from}")));
            }
            (Float64, Float32) => JavaMath::ToFloat.call(vec![value]),
            // Spark makes a decimal from the digits of a double, and so widens a float first.
            (Float32, Decimal128(..)) => cast(value, Float64),
            _ => value,
        };
        Ok(if is_try { try_cast(value, to.clone()) } else { cast(value, to.clone()) })
    }

    /// Casts those of some operands whose types pass a test.
    pub(super) fn cast_each<'e>(
        self,
        operands: impl IntoIterator<Item = &'e mut Expr>,
        needs_cast: fn(&DataType) -> bool,
        to: &DataType,
    ) -> Result<()> {
        for operand in operands {
            if needs_cast(&operand.get_type(self.0)?) {
                *operand = self.cast(std::mem::take(operand), to, false)?;
            }
        }
        Ok(())
    }

    /// Adds the casts from and to text that Spark would add to one node, so that DataFusion adds
    /// none of its own.
    pub(super) fn add_implicit(self, expr: &mut Expr) -> Result<()> {
        use Operator::*;
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                    self.compared(vec![left, right])
                }
                Divide => self.parse_each([&mut **left, right], &Float64),
                StringConcat => self.print_each([&mut **left, right]),
                _ => Ok(()),
            },
            Expr::Between(Between { expr, low, high, .. }) => self.compared(vec![expr, low, high]),
            Expr::InList(InList { expr, list, .. }) => {
                self.compared([&mut **expr].into_iter().chain(list).collect())
            }
            Expr::Case(Case { expr, when_then_expr, else_expr }) => {
                let (mut tests, mut results): (Vec<_>, Vec<_>) = when_then_expr
                    .iter_mut()
                    .map(|(when, then)| (&mut **when, &mut **then))
                    .unzip();
                match expr {
                    Some(operand) => {
                        tests.push(operand);
                        self.compared(tests)?;
                    }
                    None => self.conditions(&tests)?,
                }
                results.extend(else_expr.as_deref_mut());
                self.alternatives(results)
            }
            Expr::ScalarFunction(call) => self.arguments(call),
            _ => Ok(()),
        }
    }

    fn arguments(self, call: &mut ScalarFunction) -> Result<()> {
        let (name, mut arguments) = (call.func.name(), call.args.iter_mut());
        match name {
            "if" => self.alternatives(arguments.skip(1).collect()),
            "coalesce" | "nvl" => self.alternatives(arguments.collect()),
            "mod" | "pmod" => self.compared(arguments.collect()),
            "greatest" | "least" | "nullif" => match self.beside_text(&arguments.collect_vec())? {
                Some(other) => Err(unsupported(&format!("{name} of text and {other}"))),
                None => Ok(()),
            },
            "concat" => self.print_each(arguments),
            "character_length" | "substring" => self.print_each(arguments.take(1)),
            "hour" | "minute" | "second" => self.parse_each(arguments, &timestamp_type(true)),
            "sha2" => self.parse_each(arguments.skip(1), &Int32),
            _ if let Some((_, dates)) = TAKE_DATES.iter().find(|(known, _)| *known == name) => {
                self.parse_each(arguments.by_ref().take(*dates), &Date32)?;
                self.parse_each(arguments, &Int32)
            }
            _ => Ok(()),
        }
    }

    fn parse_each<'e>(
        self,
        all: impl IntoIterator<Item = &'e mut Expr>,
        to: &DataType,
    ) -> Result<()> {
        self.cast_each(all, DataType::is_string, to)
    }

    fn print_each<'e>(self, all: impl IntoIterator<Item = &'e mut Expr>) -> Result<()> {
        self.cast_each(all, |kind| !kind.is_string() && !kind.is_binary(), &Utf8View)
    }

    /// If some operands are text and some are not, the type to which Spark's ANSI mode casts the text.
    fn beside_text(self, operands: &[&mut Expr]) -> Result<Option<DataType>> {
        let kinds: Vec<_> = operands.iter().map(|own| own.get_type(self.0)).try_collect()?;
        let has = |test: fn(&DataType) -> bool| kinds.iter().any(test);
        Ok(match () {
            _ if !has(DataType::is_string) => None,
            _ if has(|kind| matches!(kind, Timestamp(_, Some(_)))) => Some(timestamp_type(true)),
            _ if has(|kind| matches!(kind, Timestamp(..))) => Some(timestamp_type(false)),
            _ if has(|kind| kind.is_floating() || kind.is_decimal()) => Some(Float64),
            _ if has(DataType::is_integer) => Some(Int64),
            _ => kinds.into_iter().find(|kind| matches!(kind, Date32 | Boolean)),
        })
    }

    /// Operands that are compared with each other.
    fn compared(self, operands: Vec<&mut Expr>) -> Result<()> {
        self.beside_text(&operands)?.map_or(Ok(()), |to| self.parse_each(operands, &to))
    }

    /// Operands of which one is the result. Beside a number, Spark's two modes disagree, and the
    /// one that makes the number text is followed, since it cannot fail.
    fn alternatives(self, operands: Vec<&mut Expr>) -> Result<()> {
        match self.beside_text(&operands)? {
            Some(to) if to.is_numeric() => self.print_each(operands),
            Some(to) => self.parse_each(operands, &to),
            None => Ok(()),
        }
    }

    fn conditions(self, tests: &[&mut Expr]) -> Result<()> {
        tests.iter().try_for_each(|test| match test.get_type(self.0)? {
            Boolean | Null => Ok(()),
            other => Err(unsupported(&format!("condition of type {other}"))),
        })
    }
}

/// Whether Spark and DataFusion print values of this type differently.
fn prints_apart(kind: &DataType) -> bool {
    kind.is_floating()
        || kind.is_nested()
        || matches!(kind, Timestamp(..) | Interval(_) | Duration(_))
}

/// Reads text for a cast to `to`, which has still to narrow an integer or a decimal.
fn parse(text: Expr, to: &DataType, is_try: bool) -> Expr {
    let syntax = match to {
        Boolean => Syntax::Boolean,
        Float32 => Syntax::Float,
        Float64 => Syntax::Double,
        Date32 => Syntax::Date,
        Timestamp(_, None) => Syntax::WallClock,
        // The zone is known only in analysis: it is the session's for a default, and otherwise UTC.
        Timestamp(_, Some(_)) => {
            let name = if is_try { "try_parse_instant" } else { "parse_instant" };
            let function = Macro::udf(name, "text", move |call| {
                let syntax = Syntax::Instant(call.zone());
                Ok(ParseText { syntax, is_try }.call(call.args.clone()))
            });
            return function.call(vec![text]);
        }
        _ if to.is_integer() => Syntax::Integer,
        _ if to.is_decimal() => Syntax::Decimal,
        _ => return text,
    };
    ParseText { syntax, is_try }.call(vec![text])
}
