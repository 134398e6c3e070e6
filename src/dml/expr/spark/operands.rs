//! Where Spark and DataFusion differ by the types of an expression's operands.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, case, cast, lit,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::casts::Casts;
use super::numbers::{DecimalTypes, JavaMath};
use super::text::ParseText;
use super::unsupported;
use crate::semantics::{Kernel, Macro, timestamp_type};

/// The macros that cast none of their arguments, and so cannot fail.
const NEVER_FAIL: [&str; 5] = ["endswith", "if", "isnotnull", "isnull", "startswith"];

/// Corrects or refuses one node, whose operands have been corrected.
pub(super) fn adapt(mut expr: Expr, columns: &DFSchema) -> Result<Expr> {
    let casts = Casts(columns);
    casts.add_implicit(&mut expr)?;
    let mut kinds = vec![];
    expr.apply_children(|operand| {
        kinds.push(operand.get_type(columns)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let has = |test: fn(&DataType) -> bool| kinds.iter().any(test);
    let refuse = |what: &str| Err(unsupported(&format!("{what} {}", kinds.iter().join(" and "))));
    let convert = |expr: Expr, test: fn(&DataType) -> bool, to: DataType| {
        let convert = |mut operand: Expr| {
            casts.cast_each([&mut operand], test, &to).map(|()| Transformed::yes(operand))
        };
        expr.map_children(convert).data()
    };
    let to_double = |value| casts.cast(value, &DataType::Float64, false);
    // Beside a float, Spark makes a decimal a double. DataFusion would do the reverse.
    let adapt_numbers = |expr| match has(DataType::is_floating) {
        true => convert(expr, DataType::is_decimal, DataType::Float64),
        false => Ok(expr),
    };
    match expr {
        // Spark's literal is an `INT` if it fits, so `n * 1000` overflows where an `INT` does.
        Expr::Literal(ScalarValue::Int64(Some(n)), _) if let Ok(n) = i32::try_from(n) => Ok(lit(n)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Divide if has(DataType::is_decimal) && !has(DataType::is_floating) => {
                refuse("division of")
            }
            Operator::Divide => Ok(to_double(*left)? / nullif(to_double(*right)?, lit(0.0))),
            _ if let Some(types) = DecimalTypes::of(&left, op, &right, columns)? => {
                let right = if op == Operator::Modulo { unless_zero(*right) } else { *right };
                Ok(types.apply(*left, op, right))
            }
            Operator::Modulo => adapt_numbers(*left % unless_zero(*right)),
            Operator::And | Operator::Or if right.exists(|node| Ok(may_fail(node)))? => {
                guarded(*left, op, *right)
            }
            Operator::Plus | Operator::Minus
                if [&left, &right].iter().any(|side| has_hours(side)) =>
            {
                let is_date = |kind: &DataType| *kind == DataType::Date32;
                convert(binary_expr(*left, op, *right), is_date, timestamp_type(true))
            }
            _ => adapt_numbers(binary_expr(*left, op, *right)),
        },
        Expr::Cast(Cast { expr, field }) => casts.cast(*expr, field.data_type(), false),
        Expr::TryCast(TryCast { expr, field }) => casts.cast(*expr, field.data_type(), true),
        Expr::ScalarFunction(ref call) => match (call.name(), &kinds[..]) {
            (name @ ("date_add" | "date_sub"), [_, DataType::Interval(_)]) => {
                refuse(&format!("{name} of"))
            }
            ("exp", [_]) => Ok(JavaMath::Exp.call(vec![to_double(call.args[0].clone())?])),
            ("power", _) => Ok(JavaMath::Power.call(call.args.clone())),
            ("mod" | "pmod", [_, _])
                if let Some(types) =
                    DecimalTypes::of(&call.args[0], Operator::Modulo, &call.args[1], columns)? =>
            {
                Ok(cast(expr, types.result))
            }
            ("round", _) if has(DataType::is_floating) => refuse("rounding of"),
            ("ceil" | "floor", [kind]) if kind.is_null() || kind.is_integer() => {
                Ok(cast(call.args[0].clone(), DataType::Int64))
            }
            ("ceil" | "floor", [kind]) if kind.is_floating() => Ok(cast(expr, DataType::Int64)),
            // The result has no decimal places, and may have one more digit before them.
            ("ceil" | "floor", &[DataType::Decimal128(precision, scale @ 1..)]) => {
                let wide = DataType::Decimal128(DECIMAL128_MAX_PRECISION.min(precision + 1), scale);
                let whole = call.func.call(vec![cast(call.args[0].clone(), wide)]);
                Ok(cast(whole, DataType::Decimal128(precision - scale as u8 + 1, 0)))
            }
            _ => adapt_numbers(expr),
        },
        _ => adapt_numbers(expr),
    }
}

fn unless_zero(divisor: Expr) -> Expr {
    nullif(divisor, lit(0_i8))
}

/// Whether an interval is of less than whole days, which turns a date into a timestamp.
fn has_hours(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) if length.nanoseconds != 0)
}

fn may_fail(node: &Expr) -> bool {
    match node {
        Expr::Cast(Cast { expr, .. }) => expr.any_column_refs(),
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        Expr::ScalarFunction(call) => {
            let is_macro =
                Macro::behind(&call.func).is_some() && !NEVER_FAIL.contains(&call.name());
            (is_macro || ParseText::behind(&call.func).is_some()) && node.any_column_refs()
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
