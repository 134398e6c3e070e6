//! `UPDATE SET *` of a struct whose source lacks some of its fields.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr};
use serde::{Deserialize, Serialize};

use crate::semantics::{Kernel, convert_to};
use crate::types::{Matching, arrow_serde, is_unnamed, is_variant};

/// `new`, which has the type `given`, with the fields that it lacks as they are in `old`.
pub(super) fn overlay(new: Expr, given: &DataType, old: Expr, column: &Field) -> Expr {
    if !lacks_fields(given, column.data_type()) {
        return new;
    }
    Overlay { given: given.clone() }.call(vec![convert_to(new, column), old])
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Overlay {
    #[serde(with = "arrow_serde")]
    given: DataType,
}

impl Kernel for Overlay {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        String::from("overlay_fields")
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        merge(&arrays[0], &self.given, &arrays[1])
    }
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
