//! The functions that analysis puts in the place of DataFusion's operators and functions.

mod aggregate;
mod arithmetic;
mod calls;
mod float;
mod interval;
mod pattern;
mod quantified;
mod series;
mod similar;
mod sliding;
mod stand_in;
mod sum;
mod time;
mod time_calls;
mod values;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::core::{coalesce, greatest, least, nvl};
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::scalar::ScalarValue;

pub(super) use self::arithmetic::Checked;
pub(super) use self::float::canonical;
pub(crate) use self::float::strip_canonical;
pub(super) use self::interval::orderable;
use self::pattern::FormatTime;
pub(crate) use self::pattern::java_to_chrono;
pub(super) use self::quantified::AnyItem;
use self::quantified::COMPARISONS;
pub(crate) use self::quantified::any_function;
pub(crate) use self::series::exact_series;
pub(super) use self::similar::{SimilarToRegex, with_backslash_escape};
pub(crate) use self::stand_in::{LABELLED, SIGNED};
use self::stand_in::{Labelled, OneOf, Signed};
pub(crate) use self::time::AT_TIME_ZONE;
pub(super) use self::time::{AddDays, AddInterval, AtTimeZone};
pub(super) use self::time_calls::named_zone;
pub(super) use self::values::{InValues, OnceBetween, OnlyRow, SpreadNulls};

/// An immutable scalar function. Analysis gives its arguments the types that it needs.
pub(super) trait Kernel: Debug + Eq + Hash + Send + Sync + Sized + 'static {
    /// Whether any null argument makes the result null.
    const IS_STRICT: bool = true;

    fn name(&self) -> String;

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType>;

    /// Whether the result can be null when no argument is.
    fn makes_nulls(&self) -> bool {
        false
    }

    /// Returns a value for each row, or one value if every argument is a scalar.
    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef>;

    fn into_udf(self) -> ScalarUDF {
        let signature = Signature::variadic_any(Volatility::Immutable);
        KernelUdf { name: self.name(), kernel: self, signature }.into()
    }

    fn call(self, arguments: Vec<Expr>) -> Expr {
        self.into_udf().call(arguments)
    }

    /// The kernel of a function, if it is of this type.
    fn behind(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref::<KernelUdf<Self>>().map(|udf| &udf.kernel)
    }

    /// The arguments of an expression that calls a kernel of this type.
    fn called_by(expr: &Expr) -> Option<&[Expr]> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Self::behind(&call.func).map(|_| &call.args[..])
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct KernelUdf<K> {
    kernel: K,
    name: String,
    signature: Signature,
}

impl<K: Kernel> ScalarUDFImpl for KernelUdf<K> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.kernel.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types = Vec::from_iter(call.arg_fields.iter().map(|field| field.data_type().clone()));
        let is_nullable =
            self.kernel.makes_nulls() || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(&self.name, self.return_type(&types)?, is_nullable)))
    }

    fn is_strict(&self) -> bool {
        K::IS_STRICT
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = self.kernel.evaluate(&call.args)?;
        Ok(match call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    }
}

/// Gives the session that plans Weir's SQL the functions that DataFusion's would not tell apart.
pub(crate) fn register_sql_functions(state: &mut SessionState) -> Result<()> {
    state.register_udf(Arc::new(AtTimeZone.into_udf()))?;
    state.register_udf(Arc::new(Labelled.into_udf()))?;
    state.register_udf(Arc::new(Signed.into_udf()))?;
    for op in COMPARISONS {
        state.register_udf(Arc::new(AnyItem(op).into_udf()))?;
    }
    let choosers = [("coalesce", coalesce()), ("greatest", greatest()), ("least", least())];
    for (name, function) in choosers.into_iter().chain([("ifnull", nvl()), ("nvl", nvl())]) {
        if state.udf(name).is_ok_and(|known| known == function) {
            let function = if function == nvl() { coalesce() } else { function };
            state.register_udf(Arc::new(OneOf { name, function }.into()))?;
        }
    }
    for takes_java in [true, false] {
        let function = FormatTime { takes_java, zone: None }.into_udf();
        if state.udf(function.name()).is_ok_and(|known| known.inner().is::<ToCharFunc>()) {
            state.register_udf(Arc::new(function))?;
        }
    }
    Ok(())
}

/// Applies `prepare` to each text of a column, but only once for a run of the same text.
fn for_each_text<T, R>(
    texts: &ArrayRef,
    prepare: impl Fn(&str) -> Result<T>,
    mut apply: impl FnMut(usize, &T) -> Result<Option<R>>,
) -> Result<Vec<Option<R>>> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let mut last: Option<(&str, T)> = None;
    let each = |(row, text)| {
        let Some(text) = text else { return Ok(None) };
        let prepared = match last.take() {
            Some((known, prepared)) if known == text => prepared,
            _ => prepare(text)?,
        };
        apply(row, &last.insert((text, prepared)).1)
    };
    texts.as_string_view().iter().enumerate().map(each).collect()
}
