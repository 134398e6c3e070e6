//! The expressions that a table holds, which are in Spark's SQL.
//!
//! Only what is known to mean the same is passed to DataFusion, or put as it says the same. The
//! rest is refused, since a guess could store rows that Spark would not. Times are in UTC.

mod casts;
mod numbers;
mod operands;
mod regex;
mod text;

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DateTimeField, Expr as Sql, ExprWithAlias, FunctionArg,
    FunctionArgExpr, FunctionArguments, Ident, UnaryOperator, Value, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion_spark::function::string;

pub(crate) use self::numbers::JavaMath;
pub(crate) use self::text::ParseText;
use super::reassociate::reassociate;
use crate::error::{Error, bail, error};
use crate::semantics::{EVERYDAY_FUNCTIONS, java_to_chrono};
use crate::table::{Rule, Spark};
use crate::types::field_named;

/// A longer expression could be nested too deep for the stack.
const MAX_TOKENS: usize = 4096;

/// Functions that mean in [`SESSION`] what they do in Spark, and the most arguments with which they do.
const SAME_FUNCTIONS: [(&str, usize); 54] = [
    ("abs", 1),
    ("add_months", 2),
    ("char_length", 1),
    ("character_length", 1),
    ("coalesce", usize::MAX),
    ("concat", usize::MAX),
    ("contains", 2),
    ("crc32", 1),
    ("current_date", 0),
    ("current_timestamp", 0),
    ("date", 1),
    ("date_add", 2),
    ("date_sub", 2),
    ("datediff", 2),
    ("day", 1),
    ("dayofmonth", 1),
    ("dayofweek", 1),
    ("dayofyear", 1),
    ("endswith", 2),
    ("exp", 1),
    ("greatest", usize::MAX),
    ("hour", 1),
    ("if", 3),
    ("ifnull", 2),
    ("instr", 2),
    ("isnotnull", 1),
    ("isnull", 1),
    ("last_day", 1),
    ("least", usize::MAX),
    ("length", 1),
    ("lower", 1),
    ("ltrim", 1),
    ("md5", 1),
    ("minute", 1),
    ("mod", 2),
    ("month", 1),
    ("now", 0),
    ("nullif", 2),
    ("nvl", 2),
    ("octet_length", 1),
    ("pmod", 2),
    ("quarter", 1),
    ("replace", 3),
    ("round", 2),
    ("rtrim", 1),
    ("second", 1),
    ("sha1", 1),
    ("sha2", 2),
    ("startswith", 2),
    ("upper", 1),
    ("uuid", 0),
    ("weekday", 1),
    ("weekofyear", 1),
    ("year", 1),
];

/// Functions, how many arguments they take, and how DataFusion says them.
const TRANSLATED_FUNCTIONS: [(&str, usize, &str); 4] = [
    ("isnan", 1, "coalesce(isnan($1), false)"),
    ("pow", 2, "power(CAST($1 AS DOUBLE), CAST($2 AS DOUBLE))"),
    ("power", 2, "power(CAST($1 AS DOUBLE), CAST($2 AS DOUBLE))"),
    ("to_date", 1, "date($1)"),
];

/// The spellings of each unit of `date_trunc`, of which the first is DataFusion's.
const TRUNCATIONS: [&[&str]; 8] = [
    &["year", "yyyy", "yy"],
    &["quarter"],
    &["month", "mm", "mon"],
    &["week"],
    &["day", "dd"],
    &["hour"],
    &["minute"],
    &["second"],
];

/// How many of the first [`TRUNCATIONS`] `trunc` takes.
const DATE_TRUNCATIONS: usize = 4;

const SAME_TYPES: [&str; 10] = [
    "BIGINT", "BOOLEAN", "DATE", "DOUBLE", "FLOAT", "INT", "INTEGER", "SMALLINT", "STRING",
    "TINYINT",
];

/// A session of its own, so that no host's functions or settings change what a table means.
static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.parse_float_as_decimal = true;
    // Without a zone, DataFusion would plan `TIMESTAMPTZ` as a wall clock.
    config.options_mut().execution.time_zone = Some("UTC".to_owned());
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    let functions = builder.scalar_functions().get_or_insert_default();
    functions.extend(EVERYDAY_FUNCTIONS.iter().cloned());
    // These take the place of DataFusion's, which pass over a null and count only from the start.
    functions.extend([string::concat(), string::substring()]);
    builder.build()
});

/// The text to store for an expression of a statement.
pub(crate) fn to_spark_sql(mut expr: Sql) -> String {
    let requote = |name: &mut Ident| name.quote_style = name.quote_style.map(|_| '`');
    // Spark's TIMESTAMP has a zone.
    let drop_zone = |kind: &mut ast::DataType| {
        if let ast::DataType::Timestamp(_, zone) = kind {
            *zone = ast::TimezoneInfo::None;
        }
    };
    let _ = visit_expressions_mut(&mut expr, |expr| {
        match expr {
            Sql::Identifier(name) => requote(name),
            Sql::CompoundIdentifier(path) => path.iter_mut().for_each(requote),
            Sql::Cast { kind, data_type, .. } => {
                *kind = if *kind == CastKind::DoubleColon { CastKind::Cast } else { kind.clone() };
                drop_zone(data_type);
            }
            Sql::TypedString(literal) => drop_zone(&mut literal.data_type),
            // Two minus signs together would start a comment.
            Sql::UnaryOp { expr: operand, .. } if matches!(**operand, Sql::UnaryOp { .. }) => {
                **operand = Sql::Nested(operand.clone());
            }
            Sql::Value(literal)
                if let Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) =
                    &literal.value =>
            {
                // A placeholder is printed as it is.
                let escaped = text.replace('\\', r"\\").replace('\'', r"\'");
                literal.value = Value::Placeholder(format!("'{escaped}'"));
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    expr.to_string()
}

/// Plans a rule's expression over these columns.
pub(crate) fn compile(rule: &Rule, columns: &DFSchema) -> Result<Expr> {
    let compile = || {
        let mut expr = parse(&rule.sql)?;
        let failure = visit_expressions_mut(&mut expr, |expr| {
            let taken = reassociate(std::mem::replace(expr, Sql::value(Value::Null)));
            match translate(taken, columns.fields()) {
                Ok(translated) => *expr = translated,
                Err(error) => return ControlFlow::Break(error),
            }
            ControlFlow::Continue(())
        });
        failure.break_value().map_or(Ok(()), Err)?;
        let expr = SESSION
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, columns)?;
        expr.transform_up(|expr| operands::adapt(expr, columns).map(Transformed::yes)).data()
    };
    compile().map_err(|cause| blame(rule, &cause))
}

/// The error of a rule that cannot be planned.
pub(crate) fn blame(rule: &Rule, cause: &DataFusionError) -> DataFusionError {
    match Error::find(cause) {
        Some(ours) => Error::new(ours.kind(), format!("cannot evaluate {rule}: {ours}")).into(),
        None => error!(InvalidInput, "cannot evaluate {rule}: {}", cause.strip_backtrace()),
    }
}

pub(crate) fn parse(text: &str) -> Result<Sql> {
    if text
        .replace(r"\\", "")
        .split('\\')
        .skip(1)
        .any(|rest| rest.starts_with(|c: char| "aufU".contains(c) || c.is_ascii_digit()))
    {
        return Err(unsupported(&"that escape in a string"));
    }
    let mut parser = Parser::new(&Spark).try_with_sql(text)?;
    if parser.token_at(MAX_TOKENS).token != Token::EOF {
        bail!(TooLarge, "it is too long");
    }
    let expr = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    Ok(expr)
}

fn unsupported(what: &dyn std::fmt::Display) -> DataFusionError {
    error!(
        Unsupported,
        "Weir does not implement Spark's {what}; docs/features.md lists what it does"
    )
}

/// An expression of DataFusion's, with `$1` and so on replaced.
fn fill(template: &str, arguments: &[Sql]) -> Result<Sql> {
    let mut expr = Parser::new(&GenericDialect).try_with_sql(template)?.parse_expr()?;
    let _ = visit_expressions_mut(&mut expr, |expr| {
        if let Sql::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = expr
            && let Ok(number) = name[1..].parse::<usize>()
        {
            *expr = arguments[number - 1].clone();
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(expr)
}

fn text(value: &str) -> Sql {
    Sql::value(Value::SingleQuotedString(value.to_owned()))
}

fn string(literal: &Sql) -> Option<String> {
    if let Sql::Value(literal) = literal { literal.value.clone().into_string() } else { None }
}

/// Translates one node, whose operands have been translated.
fn translate(expr: Sql, columns: &Fields) -> Result<Sql> {
    use BinaryOperator::*;
    use DateTimeField::{Day, Hour, Minute, Month, Quarter, Year};
    match expr {
        Sql::Identifier(name) => column(&[name], columns),
        Sql::CompoundIdentifier(path) => column(&path, columns),
        Sql::Function(call) => function(call),
        Sql::RLike { negated, expr, pattern, .. } if let Some(pattern) = string(&pattern) => fill(
            if negated { "$1 !~ $2" } else { "$1 ~ $2" },
            &[*expr, text(&regex::from_java(&pattern)?)],
        ),
        Sql::Cast { kind, expr, data_type, format: None, .. } => {
            let verb = if kind == CastKind::TryCast { "TRY_CAST" } else { "CAST" };
            fill(&format!("{verb}($1 AS {})", cast_target(&data_type)?), &[*expr])
        }
        Sql::TypedString(ref literal)
            if ["DATE", "TIMESTAMP"].contains(&&*literal.data_type.to_string()) =>
        {
            let target = cast_target(&literal.data_type)?;
            fill(&format!("CAST($1 AS {target})"), &[Sql::Value(literal.value.clone())])
        }
        // Each of these fields is also a function.
        Sql::Extract {
            field: field @ (Year | Quarter | Month | Day | Hour | Minute),
            expr,
            ..
        } => fill(&format!("{field}($1)"), &[*expr]),
        // In quotes, the name is that of a function, and no keyword.
        Sql::Substring { expr, substring_from: Some(start), substring_for, .. } => {
            match substring_for {
                None => fill(r#""substring"($1, CAST($2 AS BIGINT))"#, &[*expr, *start]),
                Some(length) => fill(
                    r#""substring"($1, CAST($2 AS BIGINT), CAST($3 AS BIGINT))"#,
                    &[*expr, *start, *length],
                ),
            }
        }
        Sql::BinaryOp {
            op:
                Plus | Minus | Multiply | Divide | Modulo | StringConcat | And | Or | Gt | Lt | GtEq
                | LtEq | Eq | NotEq | Spaceship,
            ..
        }
        | Sql::UnaryOp {
            op: UnaryOperator::Plus | UnaryOperator::Minus | UnaryOperator::Not,
            ..
        }
        | Sql::Trim { trim_what: None, trim_characters: None, .. }
        | Sql::Like { any: false, .. }
        | Sql::ILike { any: false, .. }
        | Sql::Between { .. }
        | Sql::Case { .. }
        | Sql::Ceil { .. }
        | Sql::Floor { .. }
        | Sql::InList { .. }
        | Sql::Interval(_)
        | Sql::IsDistinctFrom(..)
        | Sql::IsNotDistinctFrom(..)
        | Sql::IsFalse(_)
        | Sql::IsNotFalse(_)
        | Sql::IsNotNull(_)
        | Sql::IsNotTrue(_)
        | Sql::IsNull(_)
        | Sql::IsTrue(_)
        | Sql::Nested(_) => Ok(expr),
        Sql::Value(ref literal)
            if let Value::Number(digits, _) = &literal.value
                && digits.contains(['e', 'E']) =>
        {
            fill("CAST($1 AS DOUBLE)", &[text(digits)])
        }
        Sql::Value(ref literal) if !matches!(literal.value, Value::Placeholder(_)) => Ok(expr),
        Sql::UnaryOp { op: UnaryOperator::BangNot, expr } => fill("NOT $1", &[*expr]),
        other => Err(unsupported(&other)),
    }
}

/// DataFusion's name for the type of a cast.
fn cast_target(kind: &ast::DataType) -> Result<String> {
    match kind.to_string() {
        name if name == "TIMESTAMP" => Ok("TIMESTAMPTZ".to_owned()),
        name if name == "TIMESTAMP_NTZ" => Ok("TIMESTAMP".to_owned()),
        name if SAME_TYPES.contains(&&*name) || name.starts_with("DECIMAL(") => Ok(name),
        name => Err(unsupported(&format!("cast to {name}"))),
    }
}

fn column(path: &[Ident], columns: &Fields) -> Result<Sql> {
    let (mut fields, mut expr) = (columns.clone(), None);
    for name in path {
        let Some(field) = field_named(&fields, &name.value).cloned() else {
            bail!(InvalidInput, "there is no column or field '{}' for it to use", name.value);
        };
        expr = Some(match expr {
            None => Sql::Identifier(Ident::with_quote('"', field.name())),
            Some(parent) => fill("get_field($1, $2)", &[parent, text(field.name())])?,
        });
        fields = if let DataType::Struct(inner) = field.data_type() {
            inner.clone()
        } else {
            Fields::empty()
        };
    }
    expr.ok_or_else(|| unsupported(&"empty name"))
}

fn function(call: ast::Function) -> Result<Sql> {
    let name = call.name.to_string().to_ascii_lowercase();
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    };
    let arguments: Option<Vec<_>> = match &call.args {
        FunctionArguments::None => Some(vec![]),
        FunctionArguments::List(list) => list.args.iter().map(plain).collect(),
        FunctionArguments::Subquery(_) => None,
    };
    let refused = || unsupported(&format!("{name}(), with these arguments"));
    let arguments = arguments.filter(|_| call.over.is_none()).ok_or_else(refused)?;
    let numbered: Vec<_> = (1..=arguments.len()).map(|number| format!("${number}")).collect();
    let is_other =
        |(known, count, _): &&(&str, usize, &str)| *known == name && *count == arguments.len();
    match (&*name, &arguments[..]) {
        _ if SAME_FUNCTIONS
            .iter()
            .any(|(known, most)| *known == name && arguments.len() <= *most) =>
        {
            fill(&format!("{name}({})", numbered.join(", ")), &arguments)
        }
        _ if let Some((_, _, template)) = TRANSLATED_FUNCTIONS.iter().find(is_other) => {
            fill(template, &arguments)
        }
        // Weir's own would take a pattern with a % for one of `strftime`'s.
        ("date_format", [_, pattern])
            if string(pattern)
                .is_some_and(|own| !own.contains('%') && java_to_chrono(&own).is_ok()) =>
        {
            fill("date_format(CAST($1 AS TIMESTAMPTZ), $2)", &arguments)
        }
        ("date_trunc", [unit, time])
            if let Some(unit) = string(unit).map(|unit| unit.to_lowercase()) =>
        {
            let spellings =
                TRUNCATIONS.iter().find(|own| own.contains(&&*unit)).ok_or_else(refused)?;
            fill("date_trunc($1, CAST($2 AS TIMESTAMPTZ))", &[text(spellings[0]), time.clone()])
        }
        ("trunc", [day, unit]) if let Some(unit) = string(unit).map(|unit| unit.to_lowercase()) => {
            let spellings =
                TRUNCATIONS[..DATE_TRUNCATIONS].iter().find(|own| own.contains(&&*unit));
            let unit = text(spellings.ok_or_else(refused)?[0]);
            fill(
                "CAST(date_trunc($1, CAST(CAST($2 AS DATE) AS TIMESTAMP)) AS DATE)",
                &[unit, day.clone()],
            )
        }
        _ => Err(refused()),
    }
}
