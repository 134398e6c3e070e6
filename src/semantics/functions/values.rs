//! Functions that choose among values, or test them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{and_kleene, is_not_null, is_null, max, nullif, or_kleene};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Int64Type};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply_cmp;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use crate::error::bail;

/// `BETWEEN` for a volatile value, which DataFusion would evaluate once for each bound.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OnceBetween;

impl Kernel for OnceBetween {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        "between".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let above = apply_cmp(Operator::GtEq, &arguments[0], &arguments[1])?;
        let below = apply_cmp(Operator::LtEq, &arguments[0], &arguments[2])?;
        let tests = ColumnarValue::values_to_arrays(&[above, below])?;
        Ok(Arc::new(and_kleene(tests[0].as_boolean(), tests[1].as_boolean())?))
    }
}

/// Whether the first argument is `IN` the list of the others.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct InValues;

impl Kernel for InValues {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        "in_values".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let equals = |item| apply_cmp(Operator::Eq, &arguments[0], item);
        let tests = arguments[1..].iter().map(equals).collect::<Result<Vec<_>>>()?;
        let mut tests = ColumnarValue::values_to_arrays(&tests)?;
        let first = tests.remove(0).as_boolean().clone();
        Ok(Arc::new(tests.iter().try_fold(first, |any, next| or_kleene(&any, next.as_boolean()))?))
    }
}

/// `coalesce` for volatile values, which DataFusion would evaluate once to test and once to return.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct OnceCoalesce;

impl Kernel for OnceCoalesce {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        "first_not_null".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let mut values = ColumnarValue::values_to_arrays(arguments)?;
        let first = values.remove(0);
        values.iter().try_fold(first, |found, next| Ok(zip(&is_not_null(&found)?, &found, next)?))
    }
}

/// A field of a struct, which is null where the struct is null. DataFusion's `get_field` ignores
/// the struct's own nulls.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct StructField {
    pub position: usize,
}

impl Kernel for StructField {
    /// Pruning recognises a field access by this function name, and by the field name in the second
    /// argument.
    fn name(&self) -> String {
        "get_field".to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match &arguments[0] {
            DataType::Struct(fields) if let Some(field) = fields.get(self.position) => {
                Ok(field.data_type().clone())
            }
            other => internal_err!("{other} has no field at position {}", self.position),
        }
    }

    fn makes_nulls(&self) -> bool {
        true
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let structs = &ColumnarValue::values_to_arrays(&arguments[..1])?[0];
        let field = structs.as_struct().column(self.position);
        match structs.null_count() {
            0 => Ok(Arc::clone(field)),
            _ => Ok(nullif(field, &is_null(structs)?)?),
        }
    }
}

/// Pushes a struct's nulls down into its fields, before `unnest` takes the struct apart.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SpreadNulls;

impl SpreadNulls {
    fn nullable(fields: &Fields) -> Fields {
        fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect()
    }
}

impl Kernel for SpreadNulls {
    fn name(&self) -> String {
        "spread_nulls".to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match &arguments[0] {
            DataType::Struct(fields) => Ok(DataType::Struct(Self::nullable(fields))),
            other => internal_err!("{other} has no fields"),
        }
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let structs = ColumnarValue::values_to_arrays(arguments)?[0].as_struct().clone();
        let is_missing = is_null(&structs)?;
        let (fields, columns, nulls) = structs.into_parts();
        let columns =
            columns.iter().map(|own| nullif(own, &is_missing)).collect::<Result<_, _>>()?;
        Ok(Arc::new(StructArray::try_new(Self::nullable(&fields), columns, nulls)?))
    }
}

/// The value of a scalar subquery, given its first value and its number of rows.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OnlyRow;

impl Kernel for OnlyRow {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        "only_row".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let mut arguments = ColumnarValue::values_to_arrays(arguments)?;
        if max(arguments[1].as_primitive::<Int64Type>()) > Some(1) {
            bail!(InvalidInput, "a subquery used as a value returned more than one row");
        }
        Ok(arguments.remove(0))
    }
}
