//! Refusing a call such as `repeat('x', 2000000000)` before it allocates its result.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};
use datafusion::scalar::ScalarValue;

use super::arithmetic::Checked;
use super::kernel::Kernel;
use crate::engine::memory::{Budget, InputLimit, Widths, batch};

/// The bytes of an item of a list, at least.
const ITEM_BYTES: usize = 8;

/// How the size of a function's result follows from its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
    /// The first argument, as many times as the second says.
    Repeats,
    /// As many pieces of this size as the second argument says.
    Length(usize),
    /// The integers up to an end, or from a start to an end by a step.
    Series,
    /// At most the texts of the arguments from this one on, for each byte of the first.
    Substitutes(usize),
}

const FUNCTIONS: [(&str, Growth); 13] = [
    ("repeat", Growth::Repeats),
    ("array_repeat", Growth::Repeats),
    ("lpad", Growth::Length(1)),
    ("rpad", Growth::Length(1)),
    ("array_resize", Growth::Length(ITEM_BYTES)),
    ("range", Growth::Series),
    ("generate_series", Growth::Series),
    ("replace", Growth::Substitutes(2)),
    ("regexp_replace", Growth::Substitutes(2)),
    ("regexp_match", Growth::Substitutes(1)),
    ("array_replace_all", Growth::Substitutes(2)),
    ("array_replace_n", Growth::Substitutes(2)),
    ("array_to_string", Growth::Substitutes(1)),
];

/// A function whose result can be far larger than its arguments, with a check of that size.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Expanding {
    function: Arc<ScalarUDF>,
    growth: Growth,
    /// How many such calls, with this one, have results that one expression holds at once.
    calls_at_once: usize,
    memory_limit: usize,
}

pub(super) fn register_size_checks(state: &mut SessionState) -> Result<()> {
    let memory_limit = Budget::of_session(state.config(), state.runtime_env()).limit();
    for (name, _) in FUNCTIONS {
        if let Some(function) = state.scalar_functions().get(name).cloned() {
            state.register_udf(Expanding::around(function, 1, memory_limit))?;
        }
    }
    Ok(())
}

/// Has the expanding calls whose results an expression holds at once share one limit.
pub(crate) fn share_size_limit(expr: Expr) -> Result<Transformed<Expr>> {
    let count = calls_at_once(&expr)?;
    if count < 2 {
        return Ok(Transformed::no(expr));
    }
    expr.transform_up(|mut expr| {
        if let Expr::ScalarFunction(call) = &mut expr
            && let Some(own) = call.func.inner().downcast_ref::<Expanding>()
            && own.calls_at_once < count
        {
            call.func = Expanding::around(Arc::clone(&own.function), count, own.memory_limit);
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    })
}

/// The most results of expanding calls that an expression may hold at once. Of the operators, only
/// `||` keeps the values of its operands.
fn calls_at_once(expr: &Expr) -> Result<usize> {
    let (mut sum, mut most) = (0, 0);
    expr.apply_children(|operand| {
        // Starting a walk at each operand lets DataFusion grow the stack for a deep expression.
        operand.apply(|operand| {
            let count = calls_at_once(operand)?;
            (sum, most) = (sum + count, count.max(most));
            Ok(TreeNodeRecursion::Jump)
        })
    })?;
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { op, .. }) if *op != Operator::StringConcat => most,
        _ if Checked::called_by(expr).is_some() => most,
        Expr::ScalarFunction(call) if call.func.inner().is::<Expanding>() => sum.max(1),
        _ => sum,
    })
}

/// An argument's values. A constant has only one.
pub(super) fn as_array(argument: &ColumnarValue) -> Result<ArrayRef> {
    match argument {
        ColumnarValue::Array(values) => Ok(Arc::clone(values)),
        ColumnarValue::Scalar(value) => value.to_array(),
    }
}

/// An argument's integer in each row, which is zero if it is null.
fn integers(argument: &ColumnarValue) -> Result<impl Fn(usize) -> i64 + use<>> {
    let values = as_array(&argument.cast_to(&DataType::Int64, None)?)?;
    let (last, values) = (values.len() - 1, values.as_primitive::<Int64Type>().clone());
    let at = move |row: usize| row.min(last);
    Ok(move |row| if values.is_valid(at(row)) { values.value(at(row)) } else { 0 })
}

/// The bytes of an argument in each row.
fn widths(argument: &ColumnarValue) -> Result<Box<dyn Fn(usize) -> usize>> {
    let values = as_array(argument)?;
    let last = values.len() - 1;
    if values.data_type().is_string() {
        let lengths = integers(&ColumnarValue::Array(length(&values)?))?;
        return Ok(Box::new(move |row| lengths(row) as usize));
    }
    let widths = Widths::of(&RecordBatch::try_from_iter([("value", values)])?);
    Ok(Box::new(move |row| widths.get(row.min(last)).max(1)))
}

/// How many items of an argument's first list are null.
fn null_items(lists: &ColumnarValue) -> Result<usize> {
    let list = ScalarValue::try_from_array(&as_array(lists)?, 0)?.compacted().to_array()?.to_data();
    Ok(list.child_data().first().map_or(0, |items| items.null_count()))
}

/// How deeply the groups of a regular expression are nested.
fn group_depth(pattern: &str) -> usize {
    let depths = pattern.chars().scan(0_usize, |depth, next| {
        *depth = (*depth + usize::from(next == '(')).saturating_sub(usize::from(next == ')'));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

impl Growth {
    /// The bytes of the result in each of `rows`. For a substitution, they are the most it could be.
    fn sizes(self, arguments: &[ColumnarValue], rows: usize) -> Result<Vec<usize>> {
        let count = |count: i64| usize::try_from(count).unwrap_or(0);
        let each = |size: &dyn Fn(usize) -> usize| (0..rows).map(size).collect();
        Ok(match (self, arguments) {
            (Self::Repeats, [value, times]) => {
                let (width, times) = (widths(value)?, integers(times)?);
                each(&|row| width(row).saturating_mul(count(times(row))))
            }
            (Self::Length(bytes), [_, length, ..]) => {
                let length = integers(length)?;
                each(&|row| bytes.saturating_mul(count(length(row))))
            }
            (Self::Series, _) if arguments.iter().all(|own| own.data_type().is_integer()) => {
                let numbers = arguments.iter().map(integers).collect::<Result<Vec<_>>>()?;
                let items = |row| match &numbers[..] {
                    [end] => end(row),
                    [start, end] => end(row).saturating_sub(start(row)),
                    [start, end, step] => {
                        end(row).saturating_sub(start(row)).checked_div(step(row)).unwrap_or(0)
                    }
                    _ => 0,
                };
                each(&|row| ITEM_BYTES.saturating_mul(count(items(row))))
            }
            (Self::Substitutes(at), [value, ..]) if at < arguments.len() => {
                let texts = arguments[at..].iter().map(widths).collect::<Result<Vec<_>>>()?;
                let text = |row| texts.iter().map(|text| text(row)).sum::<usize>();
                let width = widths(value)?;
                each(&|row| (width(row) + 1).saturating_mul(text(row).max(1)))
            }
            _ => vec![],
        })
    }
}

impl Expanding {
    /// `function`, with the check that it needs, if any.
    pub(crate) fn around(
        function: Arc<ScalarUDF>,
        calls_at_once: usize,
        memory_limit: usize,
    ) -> Arc<ScalarUDF> {
        match FUNCTIONS.into_iter().find(|(name, _)| *name == function.name()) {
            Some((_, growth)) if !function.inner().is::<Self>() => {
                Arc::new(Self { function, growth, calls_at_once, memory_limit }.into())
            }
            _ => function,
        }
    }

    /// Undoes [`Self::around`], if there was a check.
    pub(crate) fn inside(function: &ScalarUDF) -> Option<(&ScalarUDF, usize)> {
        let own = function.inner().downcast_ref::<Self>()?;
        Some((&own.function, own.calls_at_once))
    }

    /// Checks a result of `bytes`, as if each call that is held with it added as much to its input.
    fn admit(&self, bytes: usize, input_bytes: usize) -> Result<()> {
        let (name, others) = (self.name(), self.calls_at_once - 1);
        InputLimit::Result.admit(bytes, self.memory_limit, format_args!("the result of {name}"))?;
        let joined = bytes.saturating_sub(input_bytes).saturating_mul(others).saturating_add(bytes);
        let subject =
            format_args!("the result of {name}, with {others} like it in one expression,");
        InputLimit::Result.admit(joined, self.memory_limit, subject)
    }

    /// The bytes that a call on one row puts into its result, found without making it. The places of a
    /// substitute are counted by calling the function with a tiny one.
    fn substituted_bytes(&self, call: &ScalarFunctionArgs, first: usize) -> Result<usize> {
        let width_of = |value: &ColumnarValue| widths(value).map(|width| width(0));
        let text = ScalarValue::try_from_array(&as_array(&call.args[first])?, 0)?;
        let (text, width) =
            (text.try_as_str().flatten().unwrap_or_default(), width_of(&call.args[0])?);
        // Only `array_to_string` has a second substitute, for nulls. Others have flags or a count.
        let substitutes =
            first..if self.name() == "array_to_string" { call.args.len() } else { first + 1 };
        let call_with = |tiny: &dyn Fn(usize) -> ScalarValue| {
            let mut call = call.clone();
            for at in substitutes.clone() {
                call.args[at] = tiny(at).cast_to(&call.args[at].data_type())?.into();
            }
            self.function.invoke_with_args(call)
        };
        if self.name() == "regexp_match" {
            return Ok(group_depth(text).saturating_mul(width));
        } else if self.name().starts_with("array_replace") {
            let places = null_items(&call_with(&|_| ScalarValue::Null)?)?
                .saturating_sub(null_items(&call.args[0])?);
            return Ok(places.saturating_mul(width_of(&call.args[first])?));
        }
        let kept = width_of(&call_with(&|_| "".into())?)?;
        // Each reference to a group may repeat all that was matched.
        let references =
            if self.name() == "regexp_replace" { text.matches(['\\', '$']).count() } else { 0 };
        let mut bytes = references.saturating_mul(width.saturating_sub(kept));
        for at in substitutes.clone() {
            let marked = call_with(&|own| if own == at { "x" } else { "" }.into())?;
            let places = width_of(&marked)?.saturating_sub(kept);
            bytes = bytes.saturating_add(places.saturating_mul(width_of(&call.args[at])?));
        }
        Ok(bytes)
    }

    /// Calls the function on as many rows at a time as are sure to fit, or on one, and checks the
    /// size of the results so far. `most` is what each row could give.
    fn invoke_in_slices(
        &self,
        call: &ScalarFunctionArgs,
        first_substitute: usize,
        most: &[usize],
        admit: impl Fn(usize) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (mut results, mut start, mut bytes) = (vec![], 0, 0);
        while start < most.len() {
            let fits = |total: &mut usize, row: &usize| {
                *total = total.saturating_add(*row);
                admit(*total).ok()
            };
            let number_rows = most[start..].iter().scan(bytes, fits).count().max(1);
            let slice = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(values) => values.slice(start, number_rows).into(),
                constant => constant.clone(),
            };
            let args = Vec::from_iter(call.args.iter().map(slice));
            let call = ScalarFunctionArgs { args, number_rows, ..call.clone() };
            if number_rows == 1 && admit(most[start]).is_err() {
                admit(self.substituted_bytes(&call, first_substitute)?)?;
            }
            let result = self.function.invoke_with_args(call)?.into_array(number_rows)?;
            (start, bytes) = (start + number_rows, bytes + batch::array_bytes(&result));
            admit(bytes)?;
            results.push(result);
        }
        Ok(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?)
    }
}

impl ScalarUDFImpl for Expanding {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|own| matches!(own, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        let sizes = if rows > 0 { self.growth.sizes(&call.args, rows)? } else { vec![] };
        let bytes = sizes.iter().copied().fold(0, usize::saturating_add);
        let input_bytes = match call.args.first() {
            Some(ColumnarValue::Array(values)) => batch::array_bytes(values),
            _ => 0,
        };
        let admit = |bytes| self.admit(bytes, input_bytes);
        match (admit(bytes), self.growth) {
            (Ok(()), _) => self.function.invoke_with_args(call),
            (Err(_), Growth::Substitutes(first)) => {
                let values = self.invoke_in_slices(&call, first, &sizes, admit)?;
                Ok(match is_constant {
                    true => ScalarValue::try_from_array(&values, 0)?.into(),
                    false => values.into(),
                })
            }
            (Err(refusal), _) => Err(refusal),
        }
    }
}
