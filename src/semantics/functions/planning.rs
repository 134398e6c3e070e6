//! Functions that only get a statement through DataFusion's planner, and that analysis removes.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use crate::semantics::coercion::{Operand, Purpose};
use crate::semantics::context::Semantics;

/// Wraps a function such as `coalesce`, so that its arguments are planned in Weir's common type.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct CommonTypeCall {
    pub name: &'static str,
    pub function: Arc<ScalarUDF>,
}

impl ScalarUDFImpl for CommonTypeCall {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        // The first argument of `nvl2` is only tested for null.
        if self.name == "nvl2" {
            let [tested, results @ ..] = take_function_args::<3, _>(self.name, arguments.to_vec())?;
            let results = Self { name: "coalesce", function: coalesce() }.coerce_types(&results)?;
            return Ok([vec![tested], results].concat());
        }
        let operands = Vec::from_iter(arguments.iter().cloned().map(Operand::of_type));
        let semantics = Semantics::utc();
        let mixed_with_text = semantics.mixed_with_text(&operands).map(|(_, other)| other);
        match semantics.own_common_type(&operands, Purpose::Combine)?.or(mixed_with_text) {
            Some(common) => Ok(vec![common; arguments.len()]),
            None => self.function.coerce_types(arguments),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(call)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.function.simplify(args, context)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.function.invoke_with_args(call)
    }
}

/// The function that returns its first argument. The second is a label, which tells apart
/// expressions that would have the same name.
pub(crate) const LABELLED: &str = "weir_labelled";

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Labelled;

impl Kernel for Labelled {
    fn name(&self) -> String {
        LABELLED.to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        Ok(ColumnarValue::values_to_arrays(arguments)?.swap_remove(0))
    }
}

/// The function that makes an unsigned integer a `BIGINT`, and leaves any other value as it is.
pub(crate) const SIGNED: &str = "weir_signed";

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Signed;

impl Kernel for Signed {
    fn name(&self) -> String {
        SIGNED.to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(if arguments[0].is_unsigned_integer() { DataType::Int64 } else { arguments[0].clone() })
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        arguments[0].cast_to(&self.return_type(&[arguments[0].data_type()])?, None)?.into_array(1)
    }
}
