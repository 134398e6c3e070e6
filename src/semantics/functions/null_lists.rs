//! Repairs to the functions of lists that overlook a null list.

use std::sync::Arc;

use datafusion::arrow::array::{Array, UInt32Array};
use datafusion::arrow::compute::{is_null, nullif, take};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::scalar::ScalarValue;

/// One of DataFusion's functions of lists, with its handling of a null list repaired.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct NullLists {
    function: Arc<ScalarUDF>,
    repair: Repair,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Repair {
    /// A null list may still span items, as after `nullif`, and the function would copy them.
    DropHiddenItems,
    /// The function answers for a null list if no row's other list has any items.
    PassNullsOn,
}

impl NullLists {
    /// `function`, with the repair that it needs, if any.
    pub(crate) fn repair(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
        let repair = match function.name() {
            _ if function.inner().is::<Self>() => return function,
            "array_append" | "array_prepend" | "array_repeat" => Repair::DropHiddenItems,
            "array_has_all" | "array_has_any" => Repair::PassNullsOn,
            _ => return function,
        };
        Arc::new(Self { function, repair }.into())
    }

    /// Undoes [`Self::repair`], if there was one.
    pub(crate) fn inside(function: &ScalarUDF) -> Option<&ScalarUDF> {
        Some(&function.inner().downcast_ref::<Self>()?.function)
    }
}

fn drop_hidden_items(argument: &mut ColumnarValue) -> Result<()> {
    let lists = match argument {
        ColumnarValue::Array(lists) => Arc::clone(lists),
        ColumnarValue::Scalar(value) if value.is_null() => {
            *value = value.data_type().try_into()?;
            return Ok(());
        }
        ColumnarValue::Scalar(_) => return Ok(()),
    };
    if lists.data_type().is_nested() && lists.null_count() > 0 {
        let rows = UInt32Array::new((0..lists.len() as u32).collect(), lists.nulls().cloned());
        *argument = take(&lists, &rows, None)?.into();
    }
    Ok(())
}

impl ScalarUDFImpl for NullLists {
    fn name(&self) -> &str {
        self.function.name()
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

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if self.repair == Repair::DropHiddenItems {
            call.args.iter_mut().try_for_each(drop_hidden_items)?;
            return self.function.invoke_with_args(call);
        }
        let (lists, rows) = (call.args.clone(), call.number_rows);
        let mut answers = self.function.invoke_with_args(call)?;
        for list in lists {
            match list {
                ColumnarValue::Scalar(list) if list.is_null() => {
                    return Ok(ScalarValue::Boolean(None).into());
                }
                ColumnarValue::Array(lists) if lists.null_count() > 0 => {
                    answers = nullif(&answers.into_array(rows)?, &is_null(&lists)?)?.into();
                }
                _ => {}
            }
        }
        Ok(answers)
    }
}
