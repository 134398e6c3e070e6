//! Repairs to the queries and expressions of a syntax tree, where DataFusion would misread them.

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, ExactNumberInfo, Expr, SelectFlavor, SelectItem, SetExpr,
    TableFactor, UnaryOperator, Value, WildcardAdditionalOptions,
};

use super::row_subqueries::rewrite_row_subqueries;
use super::statements::repair_statement;
use super::unnest::drop_lateral;
use crate::dml::reassociate;
use crate::semantics::{
    AT_TIME_ZONE, DEFAULT_ZONE, LABELLED, any_function, register_sql_functions,
};
use crate::sql::syntax::{Node, call, cast, default_parser, string, unwrap_delta_path};

const DECIMAL_DIGITS: usize = 38;

/// Gives a copy of a session what it needs to plan a repaired syntax tree.
pub(crate) fn prepare_for_sql(state: &mut SessionState) -> Result<()> {
    // With no zone, DataFusion would plan TIMESTAMPTZ as TIMESTAMP.
    let zone = &mut state.config_mut().options_mut().execution.time_zone;
    zone.get_or_insert_with(|| DEFAULT_ZONE.to_owned());
    register_sql_functions(state)
}

/// The visitor that makes the repairs.
pub(crate) fn repair(mut node: Node, state: &SessionState) -> Result<()> {
    rewrite_row_subqueries(&mut node, state)?;
    match node {
        Node::Relation(relation) => drop_lateral(relation),
        Node::TableName(name) => unwrap_delta_path(name),
        Node::Statement(statement) => repair_statement(statement)?,
        Node::QueryEnd(query) => {
            read_counts(query);
            select_from_values(&mut query.body)?
        }
        Node::Select(select) if select.flavor == SelectFlavor::FromFirstNoSelect => {
            select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
            select.flavor = SelectFlavor::Standard;
        }
        Node::Expr(Expr::Function(call)) => lift_null_treatment(call, state),
        Node::ExprEnd(expr) => {
            keep_digits(expr);
            *expr = repair_expr(reassociate(std::mem::replace(expr, Expr::value(Value::Null))));
        }
        _ => {}
    }
    Ok(())
}

/// Takes text of digits in `LIMIT` or `OFFSET` for a number, since the shell's parameters are text.
fn read_counts(query: &mut ast::Query) {
    let Some(ast::LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause else {
        return;
    };
    for count in limit.iter_mut().chain(offset.iter_mut().map(|own| &mut own.value)) {
        if let Expr::Value(own) = count
            && let Value::SingleQuotedString(text) = &own.value
            && let Ok(number) = text.parse::<u64>()
        {
            own.value = Value::Number(number.to_string(), false);
        }
    }
}

/// In `last_value(upper(s) IGNORE NULLS)`, sqlparser gives the clause to the inner call.
fn lift_null_treatment(call: &mut ast::Function, state: &SessionState) {
    use ast::{FunctionArg::Unnamed, FunctionArgExpr, FunctionArguments};
    if let FunctionArguments::List(list) = &mut call.args
        && let Some(Unnamed(FunctionArgExpr::Expr(Expr::Function(inner)))) = list.args.last_mut()
        && inner.null_treatment.is_some()
        && call.null_treatment.is_none()
        && let [false, true] = [&call.name, &inner.name]
            .map(|name| state.scalar_functions().contains_key(&name.to_string().to_lowercase()))
    {
        call.null_treatment = inner.null_treatment.take();
    }
}

fn repair_expr(expr: Expr) -> Expr {
    match expr {
        Expr::AtTimeZone { timestamp, time_zone } => call(AT_TIME_ZONE, [*time_zone, *timestamp]),
        Expr::IsDistinctFrom(left, right) => Expr::IsDistinctFrom(left, bracketed(right)),
        Expr::IsNotDistinctFrom(left, right) => Expr::IsNotDistinctFrom(left, bracketed(right)),
        Expr::BinaryOp { left, op: op @ BinaryOperator::Spaceship, right } => {
            Expr::BinaryOp { left, op, right: bracketed(right) }
        }
        Expr::BinaryOp {
            left,
            op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow),
            right,
        } => Expr::BinaryOp { left: marked_brackets(left), op, right: marked_brackets(right) },
        Expr::CompoundFieldAccess { root, mut access_chain } => {
            quote_fields(&root, &mut access_chain);
            Expr::CompoundFieldAccess { root, access_chain }
        }
        Expr::RLike { negated, expr: left, pattern: right, .. } => {
            let op = if negated {
                BinaryOperator::PGRegexNotMatch
            } else {
                BinaryOperator::PGRegexMatch
            };
            Expr::BinaryOp { left, op, right }
        }
        // An IN list can prune files, and `= ANY` of an array cannot.
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, ref right, .. }
            if let Expr::Array(array) = &**right
                && !array.elem.is_empty() =>
        {
            Expr::InList { expr: left, list: array.elem.clone(), negated: false }
        }
        Expr::AnyOp { left, compare_op, right, .. }
            if let Some(op) = over_array(&compare_op, &right) =>
        {
            call(&any_function(op), [*left, *right])
        }
        Expr::AllOp { left, compare_op, right }
            if let Some(opposite) = over_array(&compare_op, &right).and_then(|op| op.negate()) =>
        {
            let any_fails = call(&any_function(opposite), [*left, *right]);
            Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(any_fails) }
        }
        other => other,
    }
}

/// The operator of `ANY` or `ALL`, unless that is over a subquery.
fn over_array(op: &BinaryOperator, right: &Expr) -> Option<Operator> {
    let op = match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    };
    (!matches!(right, Expr::Subquery(_))).then_some(op)
}

/// Casts an AND or OR that is in brackets, which a plan would not show. Analysis refuses one that
/// is bare on the right of `IS DISTINCT FROM`, since DataFusion's parser puts one there by mistake.
fn bracketed(operand: Box<Expr>) -> Box<Expr> {
    let mut inner = &*operand;
    while let Expr::Nested(nested) = inner {
        inner = nested;
    }
    match inner {
        Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => {
            Box::new(cast(*operand, DataType::Boolean))
        }
        _ => operand,
    }
}

/// Respells `items[1].id` as `items[1].'id'`. DataFusion takes a bare field only straight after a name.
fn quote_fields(root: &Expr, chain: &mut [AccessExpr]) {
    let mut follows_name = matches!(root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    for access in chain {
        match access {
            AccessExpr::Dot(Expr::Identifier(_)) if follows_name => {}
            AccessExpr::Dot(Expr::Identifier(field)) => {
                *access = AccessExpr::Dot(string(field.value.clone()))
            }
            _ => follows_name = false,
        }
    }
}

/// Wraps an operand that is in brackets, which a plan would not show, in a call of [`LABELLED`],
/// which returns it as it is. The planner of `->` refuses an operation that is bare.
fn marked_brackets(operand: Box<Expr>) -> Box<Expr> {
    match *operand {
        Expr::Nested(inner) => Box::new(call(LABELLED, [*inner, string(String::new())])),
        _ => operand,
    }
}

/// Puts each VALUES list in a FROM clause, where [`ValuesLists`](super::values::ValuesLists) can
/// plan it.
fn select_from_values(body: &mut SetExpr) -> Result<()> {
    let mut pending = vec![body];
    while let Some(body) = pending.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                pending.extend([&mut **left, &mut **right])
            }
            SetExpr::Values(_) => {
                let mut select = default_parser("SELECT * FROM (VALUES (1))")?.parse_select()?;
                if let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation {
                    std::mem::swap(&mut *subquery.body, body);
                }
                *body = SetExpr::Select(Box::new(select));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Makes a number a decimal if the double that DataFusion would read has other digits.
fn keep_digits(expr: &mut Expr) {
    let Expr::Value(ast::ValueWithSpan { value: Value::Number(text, _), .. }) = expr else {
        return;
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let precision = whole.trim_start_matches('0').len() + fraction.len();
    let as_double = text.parse::<f64>().map(|double| double.to_string().replace('.', ""));
    if as_double.is_ok_and(|kept| kept.trim_matches('0') != digits.trim_matches('0'))
        && precision <= DECIMAL_DIGITS
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<u64>().is_err()
    {
        let size = ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64);
        *expr = cast(string(text.clone()), DataType::Decimal(size));
    }
}
