//! `SET s.x = …`: a struct with one field replaced.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::dml::convert_to;
use crate::error::bail;

/// `base`, which has the type of `column`, with the field at `path` set to `value`.
///
/// As in Spark, setting a field of a null struct makes a struct whose other fields are null.
pub(super) fn set_field(base: Expr, column: &Field, path: &[String], value: Expr) -> Result<Expr> {
    let (mut field, mut positions) = (column, vec![]);
    for name in path {
        let children = match field.data_type() {
            DataType::Struct(children) => &children[..],
            _ => &[],
        };
        let Some(at) = children.iter().position(|child| child.name().eq_ignore_ascii_case(name))
        else {
            bail!(InvalidInput, "'{}' has no field '{name}'", field.name());
        };
        positions.push(at);
        field = &children[at];
    }
    let function = SetField { positions, signature: Signature::any(2, Volatility::Immutable) };
    Ok(ScalarUDF::from(function).call(vec![base, convert_to(value, field)]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SetField {
    positions: Vec<usize>,
    signature: Signature,
}

impl ScalarUDFImpl for SetField {
    fn name(&self) -> &str {
        "set_field"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let array = |at: usize| call.args[at].to_array(call.number_rows);
        replace(&array(0)?, &self.positions, array(1)?).map(ColumnarValue::Array)
    }
}

fn replace(base: &ArrayRef, positions: &[usize], value: ArrayRef) -> Result<ArrayRef> {
    let Some((&at, deeper)) = positions.split_first() else { return Ok(value) };
    let (base, was_null) = (base.as_struct(), is_null(base)?);
    let mut children = base
        .columns()
        .iter()
        .map(|child| nullif(child, &was_null))
        .collect::<Result<Vec<_>, _>>()?;
    children[at] = replace(&children[at], deeper, value)?;
    Ok(Arc::new(StructArray::try_new_with_length(
        base.fields().clone(),
        children,
        None,
        base.len(),
    )?))
}
