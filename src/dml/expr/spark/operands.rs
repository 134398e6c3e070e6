//! Where Spark and DataFusion differ by the types of an expression's operands.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, case, cast, lit,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::unsupported;
use crate::semantics::Macro;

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
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Divide if has(DataType::is_decimal) && !has(DataType::is_floating) => {
                refuse("division of")
            }
            Operator::Divide => Ok(to_double(*left) / nullif(to_double(*right), lit(0.0))),
            Operator::StringConcat if has(prints_apart) => refuse("concatenation of"),
            Operator::And | Operator::Or if right.exists(|node| Ok(may_fail(node)))? => {
                guarded(*left, op, *right)
            }
            Operator::Plus | Operator::Minus
                if [&left, &right].iter().any(|side| has_hours(side)) =>
            {
                convert(binary_expr(*left, op, *right), |kind| *kind == DataType::Date32, to_time)
            }
            _ if has(DataType::is_floating) => {
                convert(binary_expr(*left, op, *right), DataType::is_decimal, to_double)
            }
            _ => Ok(binary_expr(*left, op, *right)),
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
            _ if has(DataType::is_floating) => convert(expr, DataType::is_decimal, to_double),
            _ => Ok(expr),
        },
        // Beside a float, Spark makes a decimal a double. DataFusion would do the reverse.
        _ if has(DataType::is_floating) => convert(expr, DataType::is_decimal, to_double),
        _ => Ok(expr),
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
        // A macro casts its arguments.
        Expr::ScalarFunction(call) => Macro::behind(&call.func).is_some(),
        _ => false,
    }
}

/// `AND` or `OR`, whose right side is evaluated only for the rows that the left leaves open.
fn guarded(left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let settles = op == Operator::Or;
    let if_unknown = binary_expr(lit(ScalarValue::Boolean(None)), op, right.clone());
    case(left).when(lit(settles), lit(settles)).when(lit(!settles), right).otherwise(if_unknown)
}
