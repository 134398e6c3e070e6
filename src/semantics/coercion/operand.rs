//! A value's type, and the digits that hold it exactly if it is made of literals.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::scalar::ScalarValue;

use crate::types::digits_of;

/// What coercion knows of a value.
#[derive(Debug, Clone)]
pub(crate) struct Operand {
    pub kind: DataType,
    /// The digits that hold the value exactly, if it is a literal that spells a number.
    pub(super) literal: Option<Digits>,
    /// The `literal` of each field, if the value is a call to `struct` or `named_struct`.
    field_literals: Vec<Option<Digits>>,
}

/// How many digits a number has before and after its point.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Digits {
    pub(super) whole: i64,
    scale: i64,
    /// The count of significant digits, from the first non-zero digit to the last.
    pub(super) significant: usize,
}

impl Digits {
    fn of_literal(value: &ScalarValue) -> Option<Self> {
        let text = match value {
            ScalarValue::Float64(Some(double)) => format!("{double:?}"),
            _ if value.data_type().is_integer() => value.to_string(),
            _ => value.try_as_str()??.to_owned(),
        };
        let (digits, power) = digits_of(&text)?;
        let (whole, scale) = ((digits.len() as i64 + power).max(0), (-power).max(0));
        let significant = digits.trim_end_matches('0').len();
        let fits = whole + scale <= DECIMAL128_MAX_PRECISION.into();
        fits.then_some(Self { whole, scale, significant })
    }

    pub(super) fn of_type(kind: &DataType) -> Option<Self> {
        use DataType::*;
        let (precision, scale) = match *kind {
            Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => (p, s),
            Int8 | UInt8 => (3, 0),
            Int16 | UInt16 => (5, 0),
            Int32 | UInt32 => (10, 0),
            Int64 | UInt64 => (20, 0),
            // Text is compared with a decimal at a scale that is finer than any column's.
            Utf8 | LargeUtf8 | Utf8View => (DECIMAL256_MAX_PRECISION, 38),
            _ => return None,
        };
        let scale = i64::from(scale);
        Some(Self { whole: i64::from(precision) - scale, scale, significant: 0 })
    }

    /// The digits that hold both numbers.
    pub(super) fn covering(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            scale: self.scale.max(other.scale),
            significant: self.significant.max(other.significant),
        }
    }

    /// The decimal type with these digits, capped at 38, or at 76 if it `may_be_wide`. A value that
    /// exceeds the cap fails when it is cast.
    pub(super) fn decimal(self, may_be_wide: bool) -> DataType {
        let precision = (self.whole + self.scale).clamp(1, DECIMAL256_MAX_PRECISION.into()) as u8;
        match may_be_wide && precision > DECIMAL128_MAX_PRECISION {
            true => DataType::Decimal256(precision, self.scale as i8),
            false => {
                DataType::Decimal128(precision.min(DECIMAL128_MAX_PRECISION), self.scale as i8)
            }
        }
    }
}

impl Operand {
    pub(crate) fn new(value: &Expr, kind: DataType) -> Self {
        Self { kind, literal: literal_digits(value), field_literals: field_digits(value) }
    }

    pub(crate) fn of_type(kind: DataType) -> Self {
        Self { kind, literal: None, field_literals: vec![] }
    }

    /// A column of a query. It counts as a literal if it is one in every UNION branch or VALUES
    /// row.
    pub(crate) fn of_column(plan: &LogicalPlan, column: usize) -> Self {
        let kind = plan.schema().field(column).data_type().clone();
        let field_literals = match plan {
            LogicalPlan::Projection(projection) => field_digits(&projection.expr[column]),
            _ => vec![],
        };
        let literal = column_digits(plan, column).filter(|_| kind.is_numeric());
        Self { kind, literal, field_literals }
    }

    /// The operand for an item, if this operand is a list.
    pub(crate) fn item(&self) -> Option<Self> {
        use DataType::{FixedSizeList, LargeList, List};
        let (List(item) | LargeList(item) | FixedSizeList(item, _)) = &self.kind else {
            return None;
        };
        Some(Self { literal: self.literal, ..Self::of_type(item.data_type().clone()) })
    }

    /// The operand for the field `name`, if this operand is a struct of exactly `count` fields.
    pub(super) fn field(&self, name: &str, count: usize) -> Option<Self> {
        let DataType::Struct(fields) = &self.kind else { return None };
        let (at, field) = fields.find(name).filter(|_| fields.len() == count)?;
        let literal = self.field_literals.get(at).copied().flatten();
        Some(Self { literal, ..Self::of_type(field.data_type().clone()) })
    }

    /// The decimal type that holds this operand exactly, if it is a float literal.
    pub(crate) fn exact_type(&self) -> Option<DataType> {
        Some(self.literal.filter(|_| self.kind.is_floating())?.decimal(false))
    }

    /// Whether a FLOAT can hold the operand exactly.
    pub(super) fn fits_float(&self) -> bool {
        let digits =
            self.literal.or(Digits::of_type(&self.kind)).filter(|_| self.kind.is_integer());
        self.kind == DataType::Float32 || digits.is_some_and(|own| own.whole <= f32::DIGITS.into())
    }
}

/// The digits that hold a literal, or a value that is made of literals alone.
fn literal_digits(value: &Expr) -> Option<Digits> {
    use Operator::{Minus, Multiply, Plus};
    match value {
        Expr::Literal(value, _) => Digits::of_literal(value),
        Expr::Alias(alias) => literal_digits(&alias.expr),
        Expr::Negative(inner) => literal_digits(inner),
        Expr::ScalarFunction(call) if call.name() == "make_array" => covering_all(&call.args),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            covering_all(results.map(|result| &**result))
        }
        // With so few digits, the result as a double is near enough to round to the exact value.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Plus | Minus | Multiply), right }) => {
            let (right, left) = (literal_digits(right)?, literal_digits(left)?);
            let (whole, scale) = match op {
                Multiply => (left.whole + right.whole, left.scale + right.scale),
                _ => (left.whole.max(right.whole) + 1, left.scale.max(right.scale)),
            };
            (whole + scale < f64::DIGITS.into()).then_some(Digits { whole, scale, significant: 0 })
        }
        _ => None,
    }
}

/// The digits of each field of a call to `struct` or `named_struct`.
fn field_digits(value: &Expr) -> Vec<Option<Digits>> {
    match value {
        Expr::Alias(alias) => field_digits(&alias.expr),
        Expr::ScalarFunction(call) if call.name() == "struct" => {
            call.args.iter().map(literal_digits).collect()
        }
        Expr::ScalarFunction(call) if call.name() == "named_struct" => {
            call.args.iter().skip(1).step_by(2).map(literal_digits).collect()
        }
        _ => vec![],
    }
}

/// The digits that hold every one of `values`, if all are literals.
fn covering_all<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Option<Digits> {
    let mut values =
        values.into_iter().filter(|own| !own.as_literal().is_some_and(ScalarValue::is_null));
    values.try_fold(Digits::default(), |all, next| Some(all.covering(literal_digits(next)?)))
}

fn column_digits(plan: &LogicalPlan, column: usize) -> Option<Digits> {
    match plan {
        LogicalPlan::Projection(projection) => match projection.expr[column].clone().unalias() {
            Expr::Column(source) => column_digits(
                &projection.input,
                projection.input.schema().maybe_index_of_column(&source)?,
            ),
            value => literal_digits(&value),
        },
        LogicalPlan::Values(list) => covering_all(list.values.iter().map(|row| &row[column])),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
            let cover = |all: Digits, input| Some(all.covering(column_digits(input, column)?));
            plan.inputs().into_iter().try_fold(Digits::default(), cover)
        }
        _ => None,
    }
}
