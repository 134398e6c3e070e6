//! `SET s.x = …`: a struct with one field replaced.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::bail;
use crate::semantics::{Kernel, convert_to};

/// `base`, the value of `column`, with the field at `path` set to `value`. If the last field is not
/// there, and it `may_add` one, the result has it.
///
/// As in Spark, setting a field of a null struct makes a struct whose other fields are null.
pub(super) fn set_field(
    mut base: Expr,
    column: &str,
    path: &[String],
    value: Expr,
    scope: &DFSchema,
    may_add: bool,
) -> Result<Expr> {
    let mut column = Field::new(column, base.get_type(scope)?, true);
    if may_add && let Some(wider) = with_field(&column, path, value.get_type(scope)?) {
        (base, column) = (convert_to(base, &wider), wider);
    }
    let (mut field, mut positions) = (&column, vec![]);
    for name in path {
        let Some((at, child)) = member(field, name) else {
            bail!(InvalidInput, "'{}' has no field '{name}'", field.name());
        };
        positions.push(at);
        field = child;
    }
    Ok(SetField { positions }.call(vec![base, convert_to(value, field)]))
}

fn member<'a>(parent: &'a Field, name: &str) -> Option<(usize, &'a Field)> {
    let DataType::Struct(children) = parent.data_type() else { return None };
    let at = children.iter().position(|child| child.name().eq_ignore_ascii_case(name))?;
    Some((at, &children[at]))
}

/// A struct with a new field at `path`, if only that is missing.
fn with_field(parent: &Field, path: &[String], kind: DataType) -> Option<Field> {
    let DataType::Struct(children) = parent.data_type() else { return None };
    let (mut children, (name, deeper)) = (children.to_vec(), path.split_first()?);
    match member(parent, name) {
        Some((at, child)) => children[at] = Arc::new(with_field(child, deeper, kind)?),
        None if deeper.is_empty() => children.push(Arc::new(Field::new(name, kind, true))),
        None => return None,
    }
    Some(parent.clone().with_data_type(DataType::Struct(children.into())))
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SetField {
    positions: Vec<usize>,
}

impl Kernel for SetField {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        String::from("set_field")
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        replace(&arrays[0], &self.positions, Arc::clone(&arrays[1]))
    }
}

fn replace(base: &ArrayRef, positions: &[usize], value: ArrayRef) -> Result<ArrayRef> {
    let Some((&at, deeper)) = positions.split_first() else { return Ok(value) };
    let (base, was_null) = (base.as_struct(), is_null(base)?);
    let mut children: Vec<_> =
        base.columns().iter().map(|child| nullif(child, &was_null)).try_collect()?;
    children[at] = replace(&children[at], deeper, value)?;
    let fields = base.fields().clone();
    Ok(Arc::new(StructArray::try_new_with_length(fields, children, None, base.len())?))
}
