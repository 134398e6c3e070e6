//! Where Spark and DataFusion differ by the types of an expression's operands.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::regex::expr_fn::regexp_replace;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, case, cast, lit,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::unsupported;
use crate::semantics::Macro;

/// The functions for which Spark casts text to a date.
const TAKE_DATES: [&str; 15] = [
    "add_months",
    "date",
    "date_add",
    "date_sub",
    "datediff",
    "day",
    "dayofmonth",
    "dayofweek",
    "dayofyear",
    "last_day",
    "month",
    "quarter",
    "weekday",
    "weekofyear",
    "year",
];

/// The macros that cast none of their arguments, and so cannot fail.
const NEVER_FAIL: [&str; 5] = ["endswith", "if", "isnotnull", "isnull", "startswith"];

/// Cuts the time off some text. Spark reads a date as it is written, whatever offset follows it.
fn day_as_written(text: Expr) -> Expr {
    regexp_replace(text, lit(r"^\s*([^\sT]+)[\sT].*$"), lit(r"\1"), None)
}

fn is_time(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(..))
}

fn to_time(value: Expr) -> Expr {
    cast(value, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
}

/// Whether Spark and DataFusion print values of this type differently.
fn prints_apart(kind: &DataType) -> bool {
    kind.is_floating() || kind.is_nested() || is_time(kind)
}

/// Corrects or refuses one node, whose operands have been corrected.
pub(super) fn adapt(expr: Expr, columns: &DFSchema) -> Result<Expr> {
    let mut kinds = vec![];
    expr.apply_children(|operand| {
        kinds.push(operand.get_type(columns)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let has = |test: fn(&DataType) -> bool| kinds.iter().any(test);
    let refuse = |what: &str| Err(unsupported(&format!("{what} {}", kinds.iter().join(" and "))));
    let convert = |expr: Expr, test: fn(&DataType) -> bool, to: fn(Expr) -> Expr| {
        let convert = |operand: Expr| match test(&operand.get_type(columns)?) {
            true => Ok(Transformed::yes(to(operand))),
            false => Ok(Transformed::no(operand)),
        };
        expr.map_children(convert).data()
    };
    let to_double = |value| cast(value, DataType::Float64);
    // Beside a float, Spark makes a decimal a double. DataFusion would do the reverse.
    let adapt_numbers = |expr| match has(DataType::is_floating) {
        true => convert(expr, DataType::is_decimal, to_double),
        false => Ok(expr),
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Divide if has(DataType::is_decimal) && !has(DataType::is_floating) => {
                refuse("division of")
            }
            Operator::Divide => Ok(to_double(*left) / nullif(to_double(*right), lit(0.0))),
            Operator::Modulo => adapt_numbers(*left % nullif(*right, lit(0_i8))),
            Operator::StringConcat if has(prints_apart) => refuse("concatenation of"),
            Operator::And | Operator::Or if right.exists(|node| Ok(may_fail(node)))? => {
                guarded(*left, op, *right)
            }
            Operator::Plus | Operator::Minus
                if [&left, &right].iter().any(|side| has_hours(side)) =>
            {
                convert(binary_expr(*left, op, *right), |kind| *kind == DataType::Date32, to_time)
            }
            _ => adapt_numbers(binary_expr(*left, op, *right)),
        },
        Expr::Cast(Cast { ref field, .. }) | Expr::TryCast(TryCast { ref field, .. })
            if let to = field.data_type()
                && (to.is_string() && has(prints_apart)
                    || has(is_time) && to.is_numeric()
                    || has(DataType::is_numeric) && is_time(to)) =>
        {
            refuse(&format!("cast to {to} from"))
        }
        Expr::Cast(Cast { expr, field }) if is_time(field.data_type()) => Ok(to_time(*expr)),
        Expr::Cast(Cast { ref field, .. }) | Expr::TryCast(TryCast { ref field, .. })
            if *field.data_type() == DataType::Date32 =>
        {
            convert(expr, DataType::is_string, day_as_written)
        }
        // Spark makes a decimal from the digits of a double, and so widens a float first.
        Expr::Cast(Cast { ref field, .. }) | Expr::TryCast(TryCast { ref field, .. })
            if field.data_type().is_decimal() =>
        {
            convert(expr, |kind| *kind == DataType::Float32, to_double)
        }
        Expr::ScalarFunction(ref call) => match call.name() {
            "concat" if has(prints_apart) => refuse("concatenation of"),
            name @ ("date_add" | "date_sub")
                if has(|kind| matches!(kind, DataType::Interval(_))) =>
            {
                refuse(&format!("{name} of"))
            }
            name if TAKE_DATES.contains(&name) => {
                convert(expr, DataType::is_string, day_as_written)
            }
            "substring" if prints_apart(&kinds[0]) => refuse("substring of"),
            "substring" if !kinds[0].is_string() && !kinds[0].is_binary() => {
                let text = cast(call.args[0].clone(), DataType::Utf8View);
                Ok(call.func.call([&[text], &call.args[1..]].concat()))
            }
            "round" if has(DataType::is_floating) => refuse("rounding of"),
            "ceil" | "floor" if kinds == [DataType::Null] || has(DataType::is_integer) => {
                Ok(call.args[0].clone())
            }
            "ceil" | "floor" if has(DataType::is_floating) => Ok(cast(expr, DataType::Int64)),
            name @ ("coalesce" | "greatest" | "least" | "nullif" | "nvl")
                if has(DataType::is_string) && has(DataType::is_numeric) =>
            {
                refuse(&format!("{name} of"))
            }
            _ => adapt_numbers(expr),
        },
        _ => adapt_numbers(expr),
    }
}

/// Whether an interval is of less than whole days, which turns a date into a timestamp.
fn has_hours(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) if length.nanoseconds != 0)
}

fn may_fail(node: &Expr) -> bool {
    match node {
        Expr::Cast(Cast { expr, .. }) => !matches!(**expr, Expr::Literal(..)),
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        Expr::ScalarFunction(call) => {
            Macro::behind(&call.func).is_some() && !NEVER_FAIL.contains(&call.name())
        }
        _ => false,
    }
}

/// `AND` or `OR`, whose right side is evaluated only for the rows that the left leaves open.
fn guarded(left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let settles = op == Operator::Or;
    let if_unknown = binary_expr(lit(ScalarValue::Boolean(None)), op, right.clone());
    case(left).when(lit(settles), lit(settles)).when(lit(!settles), right).otherwise(if_unknown)
}
