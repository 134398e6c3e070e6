//! `Kernel`, a small trait from which Weir's scalar functions get their `ScalarUDFImpl`.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::scalar::ScalarValue;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// An immutable scalar function. Analysis gives its arguments the types that it needs.
pub(crate) trait Kernel: Debug + Eq + Hash + Send + Sync + Sized + 'static {
    /// Whether any null argument makes the result null.
    const IS_STRICT: bool = true;

    fn name(&self) -> String;

    /// By default, the type of the first argument.
    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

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

/// Turns the functions of one type of kernel into JSON, and back.
#[derive(Clone, Copy)]
pub(crate) struct KernelCodec {
    pub kind: fn() -> &'static str,
    /// Gives `None` for any other function.
    pub encode: fn(&ScalarUDF) -> Option<Value>,
    pub decode: fn(Value) -> Option<ScalarUDF>,
}

impl KernelCodec {
    pub(crate) const fn of<K: Kernel + Serialize + DeserializeOwned>() -> Self {
        Self {
            kind: std::any::type_name::<K>,
            encode: |function| serde_json::to_value(K::behind(function)?).ok(),
            decode: |state| K::deserialize(state).ok().map(K::into_udf),
        }
    }
}

/// Serde for an operator of arithmetic or comparison, by its symbol.
pub(super) mod operator {
    use datafusion::logical_expr::Operator::{self, *};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(op: &Operator, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(op)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Operator, D::Error> {
        parse(&String::deserialize(from)?)
    }

    pub(super) fn parse<E: de::Error>(symbol: &str) -> Result<Operator, E> {
        let known = [Plus, Minus, Multiply, Divide, Modulo, Eq, NotEq, Lt, LtEq, Gt, GtEq];
        let found = known.into_iter().find(|op| op.to_string() == symbol);
        found.ok_or_else(|| E::custom(format_args!("unknown operator {symbol}")))
    }
}

/// Like [`operator`], for several.
pub(super) mod operators {
    use datafusion::logical_expr::Operator;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(all: &[Operator], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(all.iter().map(Operator::to_string))
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Operator>, D::Error> {
        Vec::<String>::deserialize(from)?.iter().map(|own| super::operator::parse(own)).collect()
    }
}

/// The `ScalarUDFImpl` of a kernel.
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

/// Calls `apply` on each non-null row with its text as parsed by `prepare`, which is called only
/// once for a run of equal texts.
pub(crate) fn for_each_text<T, R>(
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
