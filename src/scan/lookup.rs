//! The values that a scan looks for in a column, in the form in which Bloom filters hash them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, Literal};
use datafusion::scalar::ScalarValue;

/// If a filter passes only the rows in which a column has one of some constants, that column and
/// those constants.
pub(super) fn listed_values(filter: &Arc<dyn PhysicalExpr>) -> Option<(&Column, ArrayRef)> {
    let (mut column, mut values) = (None::<&Column>, vec![]);
    let mut alternatives = vec![filter];
    while let Some(test) = alternatives.pop() {
        let (operand, constants) = match test.downcast_ref::<BinaryExpr>() {
            Some(either) if *either.op() == Operator::Or => {
                alternatives.extend([either.left(), either.right()]);
                continue;
            }
            Some(equal) if *equal.op() == Operator::Eq => {
                (equal.left(), std::slice::from_ref(equal.right()))
            }
            _ => {
                let list = test.downcast_ref::<InListExpr>().filter(|list| !list.negated())?;
                (list.expr(), list.list())
            }
        };
        let operand = operand.downcast_ref::<Column>()?;
        if *column.get_or_insert(operand) != operand {
            return None;
        }
        for constant in constants {
            values.push(constant.downcast_ref::<Literal>()?.value().clone());
        }
    }
    Some((column?, ScalarValue::iter_to_array(values).ok()?))
}

/// Values in the form in which a file's Bloom filters hash them.
pub(super) struct Lookup(ArrayRef);

impl Lookup {
    /// `stored` is the type that the file has. There is no lookup in a column whose values are
    /// converted as they are read, other than to wider integers.
    pub(super) fn try_new(values: &ArrayRef, stored: &DataType) -> Result<Option<Self>> {
        let wanted = values.data_type();
        let hashed = match stored {
            DataType::Int32 | DataType::Int64 if wanted.is_integer() => stored,
            _ if stored.is_string() && wanted.is_string() => &DataType::BinaryView,
            DataType::Binary if wanted.is_binary() => &DataType::BinaryView,
            _ => return Ok(None),
        };
        // An integer that does not fit becomes null, and the file cannot have it.
        Ok(Some(Self(cast(values, hashed)?)))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The values, if they are strings or bytes.
    pub(super) fn byte_arrays(&self) -> Option<&ArrayRef> {
        Some(&self.0).filter(|values| *values.data_type() == DataType::BinaryView)
    }

    pub(super) fn may_be_in(&self, filter: &Sbbf) -> bool {
        if let Some(values) = self.0.as_primitive_opt::<Int32Type>() {
            values.iter().flatten().any(|value| filter.check(&value))
        } else if let Some(values) = self.0.as_primitive_opt::<Int64Type>() {
            values.iter().flatten().any(|value| filter.check(&value))
        } else {
            self.0.as_binary_view().iter().flatten().any(|value| filter.check(value))
        }
    }
}
