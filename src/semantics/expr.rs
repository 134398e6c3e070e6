//! The analysis of expressions: operators, casts and the types of their operands.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::ExprSchema;
use datafusion::common::tree_node::{
    Transformed, TransformedResult, TreeNode, TreeNodeRecursion, TreeNodeRewriter,
};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, ColumnarValue, Expr, Like, Operator, TryCast, binary_expr,
    cast, lit,
};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::analyzer::{Analyzer, ExprAnalyzer};
use super::assign::refuse_number_to_time;
use super::cast::Mode;
use super::coercion::Purpose;
use super::context::Semantics;
use super::functions::{
    AggregateMacro, Checked, InValues, Kernel, OnceBetween, SimilarToRegex, share_size_limit,
    with_backslash_escape,
};
use super::row_values::are_rows;
use super::timestamps::in_microseconds;
use super::utils::{has_case, is_and_or, subquery_of};
use super::volatile::calls_volatile;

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
        share_size_limit(self.check_repeats(expr.rewrite(&mut &*self).data()?)?).data()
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
                Ok(Checked::binary(lit(zero), Operator::Minus, *value))
            }
            Expr::Negative(value) if self.type_of(&value)?.is_unsigned_integer() => {
                self.node(-self.cast(*value, &DataType::Int64)?)
            }
            Expr::Between(Between { expr, negated, low, high })
                if are_rows(&expr, [&*low, &*high]) =>
            {
                let above = self.compare_rows(&expr, Operator::GtEq, &low)?;
                let is_within = above.and(self.compare_rows(&expr, Operator::LtEq, &high)?);
                Ok(if negated { !is_within } else { is_within })
            }
            Expr::Between(between) => self.between(between),
            Expr::InList(InList { expr, list, negated })
                if !list.is_empty() && are_rows(&expr, &list) =>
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
            _ if AggregateMacro::is_called_by(&expr) => {
                AggregateMacro::expand(expr)?.rewrite(&mut &*self).data()
            }
            Expr::AggregateFunction(call) => self.aggregate_function(call),
            Expr::WindowFunction(call) => self.window_function(*call),
            other => self.coerce(other),
        }
    }

    /// Analyzes a cast in the plan. DataFusion plans `TIMESTAMP` and similar types in nanoseconds.
    fn written_cast(&self, value: Expr, field: &FieldRef, mode: Mode) -> Result<Expr> {
        let (from, to) = (self.type_of(&value)?, field.data_type());
        self.plans.semantics.check_zoned_cast(&from, to)?;
        if from.is_nested() {
            refuse_number_to_time(&from, to)?;
        }
        let value = match to {
            // In SQL the number counts seconds. A DataFrame's Int64 counts the target type's unit.
            DataType::Timestamp(TimeUnit::Nanosecond, _) if from.is_numeric() => {
                match from == DataType::Int64 && !self.plans.semantics.is_sql_type(field) {
                    true => self.convert(value, to, mode)?,
                    false => self.seconds_to_micros(value, mode)?,
                }
            }
            _ => value,
        };
        let converted = self.convert(value, &in_microseconds(to), mode)?;
        // Keep the cast, or a later analysis would take a literal cast to DOUBLE for an exact
        // literal, and a cast AND or OR for one that lacks its brackets.
        let keeps_cast = match &converted {
            Expr::Literal(ScalarValue::Float64(_), _) | Expr::Negative(_) => to.is_floating(),
            other => is_and_or(other),
        };
        Ok(if keeps_cast { cast(converted, to.clone()) } else { converted })
    }

    pub(super) fn binary(&self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
        use Operator::*;
        match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq if are_rows(&left, [&right]) => {
                self.compare_rows(&left, op, &right)
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                self.make_comparable(vec![&mut left, &mut right])?;
                if matches!(op, Lt | LtEq | Gt | GtEq) {
                    self.check_has_order(&left)?;
                }
                if is_and_or(&right) {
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

    fn between(&self, mut between: Between) -> Result<Expr> {
        self.check_has_order(&between.expr)?;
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

/// Replaces an IN list with `InValues` if an item has a CASE, or a column that the optimizer may
/// replace with a CASE. DataFusion evaluates the items on an empty batch, and treats the list as
/// constant if they all give scalars, as a CASE may.
fn with_computed_items(test: Expr) -> Expr {
    let Expr::InList(InList { expr, list, negated }) = test else { return test };
    if !list.iter().any(|item| item.any_column_refs() || has_case(item)) {
        return Expr::InList(InList { expr, list, negated });
    }
    let is_listed = InValues.call([*expr].into_iter().chain(list).collect());
    if negated { !is_listed } else { is_listed }
}

/// Marks an expression that a table stores, whose times are in UTC whatever the session's zone.
pub(crate) fn in_utc(expr: Expr) -> Expr {
    InUtc.call(vec![expr])
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct InUtc;

impl Kernel for InUtc {
    fn name(&self) -> String {
        "in_utc".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        Ok(Arc::clone(&ColumnarValue::values_to_arrays(arguments)?[0]))
    }
}
