//! Giving a value the type of the column that it is written to.
//!
//! A plain cast would drop a struct's unknown fields, read `20200101` as a count of days, store
//! the binary error of `1.1` in a decimal, and fail without naming the column.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::or_default;
use crate::error::{bail, error, nearest};
use crate::protocol::conform::Matching;
use crate::protocol::definition::Definition;
use crate::protocol::types::{is_unnamed, map_parts};
use crate::protocol::variant::{self, is_variant};

/// `value` with the type of `column`. Fails if that type cannot take it without loss of meaning.
pub(crate) fn assign(value: Expr, scope: &DFSchema, column: &Field) -> Result<Expr> {
    check(&value.get_type(scope)?, column)?;
    Ok(if value.get_type(scope)? == *column.data_type() {
        value
    } else {
        convert_to(value, column)
    })
}

/// Like [`assign`] for a value whose type is not known yet, and so is checked when it is.
pub(crate) fn convert_to(value: Expr, column: &Field) -> Expr {
    let signature = Signature::any(1, Volatility::Immutable);
    ScalarUDF::from(Assign { column: column.clone(), signature }).call(vec![value])
}

/// Gives rows a table's columns, each from the one that has its name, or else its default.
pub(crate) fn by_name(rows: LogicalPlan, table: &Definition) -> Result<LogicalPlan> {
    let (found, columns) = (rows.schema(), table.schema.logical.fields());
    let is_same =
        |(a, b): (&FieldRef, &FieldRef)| a.name() == b.name() && a.data_type() == b.data_type();
    if found.fields().len() == columns.len() && found.fields().iter().zip(columns).all(is_same) {
        return Ok(rows);
    }
    let sources = pair(found.fields(), columns).map_err(|unknown| {
        let own: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
        error!(
            InvalidInput,
            "the rows have columns that the table lacks: {unknown}; its own are {}; leave those \
             out, or add them with lake.merge_schema{}",
            own.join(", "),
            nearest(&unknown, &own)
        )
    })?;
    let value = |(at, source): (usize, Option<usize>)| {
        let value = source.map(|source| Column::from(found.qualified_field(source)).into());
        Ok(assign(or_default(value, table, at)?, found, &columns[at])?.alias(columns[at].name()))
    };
    let values = sources.into_iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(rows).project(values)?.build()
}

/// For each wanted field, the found one that has its name; or else the names that would be lost.
fn pair(found: &Fields, wanted: &Fields) -> Result<Vec<Option<usize>>, String> {
    let sources: Vec<_> = wanted.iter().map(|field| Matching::Name.find(found, field, 0)).collect();
    let lost = (0..found.len()).filter(|at| !sources.contains(&Some(*at)));
    let lost: Vec<_> = lost.map(|at| found[at].name().as_str()).collect();
    match lost.len() {
        0 => Ok(sources),
        all if is_unnamed(found) && all == found.len() && all == wanted.len() => {
            Ok((0..all).map(Some).collect())
        }
        _ => Err(lost.join(", ")),
    }
}

fn check(found: &DataType, column: &Field) -> Result<()> {
    use DataType::{Dictionary, FixedSizeList, LargeList, List, Map, Struct};
    let (name, wanted) = (column.name(), column.data_type());
    let part = |found: &Field, wanted: &Field| {
        check(found.data_type(), &wanted.clone().with_name(format!("{name}.{}", wanted.name())))
    };
    match (found, wanted) {
        (Dictionary(_, values), _) => check(values, column),
        (Struct(found), _) if is_variant(wanted) && found.find("metadata").is_some() => Ok(()),
        _ if is_variant(wanted) && !found.is_null() => {
            bail!(
                InvalidInput,
                "column '{name}' is a variant, and cannot take a value of type {found}; use \
                 parse_json"
            )
        }
        (Struct(found), Struct(wanted)) => {
            let sources = pair(found, wanted).map_err(|lost| {
                error!(
                    InvalidInput,
                    "column '{name}' has no field '{lost}', which its new value has; leave that \
                     out, or add it with lake.merge_schema"
                )
            })?;
            sources
                .into_iter()
                .zip(wanted)
                .try_for_each(|(at, wanted)| at.map_or(Ok(()), |at| part(&found[at], wanted)))
        }
        (List(found) | LargeList(found) | FixedSizeList(found, _), List(wanted)) => {
            part(found, wanted)
        }
        (Map(found, _), Map(wanted, _))
            if let (Some(found), Some(wanted)) = (map_parts(found), map_parts(wanted)) =>
        {
            part(found.0, wanted.0).and_then(|()| part(found.1, wanted.1))
        }
        _ => {
            let changes_meaning = (found.is_numeric() && wanted.is_temporal())
                || (found.is_temporal() && wanted.is_numeric())
                || (wanted.is_nested() && !found.is_null());
            if changes_meaning || !can_cast_types(found, wanted) {
                bail!(
                    InvalidInput,
                    "column '{name}' is {wanted}, and cannot take a value of type {found}; cast it"
                );
            }
            Ok(())
        }
    }
}

/// Converts an array whose type has passed [`check`].
fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let cast = |array: &dyn Array, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
    };
    let structs = |found: &StructArray, fields: &Fields, sources: Vec<Option<usize>>| {
        let child = |(field, at): (&FieldRef, Option<usize>)| match at {
            Some(at) => convert(found.column(at), field.data_type()),
            None => Ok(new_null_array(field.data_type(), found.len())),
        };
        let children = fields.iter().zip(sources).map(child).collect::<Result<_, _>>()?;
        StructArray::try_new(fields.clone(), children, found.nulls().cloned())
    };
    match (array.data_type(), wanted) {
        (found, wanted) if found == wanted => Ok(Arc::clone(array)),
        (DataType::Null, _) => Ok(new_null_array(wanted, array.len())),
        (DataType::Dictionary(_, values), _) if !values.is_string() => {
            convert(&cast(array, values)?, wanted)
        }
        (DataType::Struct(_), _) if is_variant(wanted) => {
            let variants = variant::unshred(array)?;
            variant::validate(&variants).map(|()| variants)
        }
        (DataType::Struct(found), DataType::Struct(fields)) => {
            let sources = pair(found, fields).map_err(ArrowError::CastError)?;
            Ok(Arc::new(structs(array.as_struct(), fields, sources)?))
        }
        (
            DataType::List(found) | DataType::LargeList(found) | DataType::FixedSizeList(found, _),
            DataType::List(item),
        ) => {
            let (_, offsets, values, nulls) =
                cast(array, &DataType::List(found.clone()))?.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(
                item.clone(),
                offsets,
                convert(&values, item.data_type())?,
                nulls,
            )?))
        }
        (DataType::Map(..), DataType::Map(field, _))
            if let DataType::Struct(parts) = field.data_type() =>
        {
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let entries = structs(&entries, parts, vec![Some(0), Some(1)])?;
            Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, false)?))
        }
        (DataType::Float64, DataType::Decimal128(..)) => {
            // The shortest digits that give the double are the ones that were meant.
            let digits = array
                .as_primitive::<Float64Type>()
                .iter()
                .map(|value| value.map(|v| v.to_string()));
            cast(&digits.collect::<StringArray>(), wanted)
        }
        // Dividing the unscaled value, as a cast does, can miss the nearest double.
        (DataType::Decimal128(..), DataType::Float64) => {
            cast(&cast(array, &DataType::Utf8)?, wanted)
        }
        (DataType::Float64, DataType::Float32) => {
            let narrow = |value: f64| match value as f32 {
                narrow if narrow.is_finite() == value.is_finite() => Ok(narrow),
                _ => Err(ArrowError::CastError(format!("{value:e} is too large"))),
            };
            Ok(Arc::new(
                array.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?,
            ))
        }
        _ => cast(array, wanted),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Assign {
    column: Field,
    signature: Signature,
}

impl ScalarUDFImpl for Assign {
    fn name(&self) -> &str {
        "assign"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        check(&arguments[0], &self.column).map(|()| self.column.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (name, wanted) = (self.column.name(), self.column.data_type());
        let converted = convert(&call.args[0].to_array(call.number_rows)?, wanted);
        let converted = converted.map_err(|cause| {
            error!(InvalidInput, "a value does not fit column '{name}' ({wanted}): {cause}")
        });
        converted.map(ColumnarValue::Array)
    }
}
