//! `UPDATE SET *` of a struct whose source lacks some of its fields.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};

use crate::semantics::convert_to;
use crate::types::{Matching, is_unnamed, is_variant};

/// `new`, which has the type `given`, with the fields that it lacks as they are in `old`.
pub(super) fn overlay(new: Expr, given: &DataType, old: Expr, column: &Field) -> Expr {
    let (kind, given) = (column.data_type(), given.clone());
    if !lacks_fields(&given, kind) {
        return new;
    }
    let call = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        merge(&arrays[0], &given, &arrays[1]).map(ColumnarValue::Array)
    };
    let inputs = vec![kind.clone(); 2];
    let function =
        create_udf("overlay", inputs, kind.clone(), Volatility::Immutable, Arc::new(call));
    function.call(vec![convert_to(new, column), old])
}

/// The type that a struct gives to one of a column's fields, if it has that field.
fn part<'a>(given: &'a DataType, field: &Field) -> Option<&'a DataType> {
    let DataType::Struct(given) = given else { return None };
    Some(given[Matching::Name.find(given, field, 0)?].data_type())
}

fn lacks_fields(given: &DataType, kind: &DataType) -> bool {
    let is_lacking = |field: &FieldRef| {
        part(given, field).is_none_or(|given| lacks_fields(given, field.data_type()))
    };
    matches!((given, kind), (DataType::Struct(own), DataType::Struct(fields))
        if !is_unnamed(own) && !is_variant(kind) && fields.iter().any(is_lacking))
}

fn merge(new: &ArrayRef, given: &DataType, old: &ArrayRef) -> Result<ArrayRef> {
    if !lacks_fields(given, new.data_type()) {
        return Ok(Arc::clone(new));
    }
    let (fields, child) = (new.as_struct().fields(), |parent: &ArrayRef, at: usize| {
        nullif(parent.as_struct().column(at), &is_null(parent)?)
    });
    let merged = |(at, field): (usize, &FieldRef)| match part(given, field) {
        Some(given) => merge(&child(new, at)?, given, &child(old, at)?),
        None => Ok(child(old, at)?),
    };
    let columns = fields.iter().enumerate().map(merged).collect::<Result<Vec<_>>>()?;
    // A null struct stays so, unless it has old values to hold.
    let is_present = |row| new.is_valid(row) || columns.iter().any(|column| column.is_valid(row));
    let present: NullBuffer = (0..new.len()).map(is_present).collect();
    Ok(Arc::new(StructArray::try_new(fields.clone(), columns, Some(present))?))
}
