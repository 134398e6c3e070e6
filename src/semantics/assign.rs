//! Giving a value the type of the column that it is written to.
//!
//! A plain cast would drop a struct's unknown fields, read `20200101` as a count of days, store
//! 3.9 as 3, and fail without naming the column.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::DFSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable};
use serde::{Deserialize, Serialize};

use super::cast::{Conversion, Mode, pair_by_name};
use super::functions::Kernel;
use crate::error::{bail, error};
use crate::types::arrow_serde;
use crate::types::{is_variant, map_parts};
use crate::zone::Zone;

/// Converts an analyzed `value` to the type of `column`. Fails if the conversion would change its
/// meaning.
pub(crate) fn assign(value: Expr, scope: &DFSchema, column: &Field) -> Result<Expr> {
    let found = value.get_type(scope)?;
    check_assignable(&found, column)?;
    Ok(if found == *column.data_type() { value } else { convert_to(value, column) })
}

/// Converts a file's values to the type that its column is read as, by the same rules.
pub(crate) fn convert_array(values: &ArrayRef, to: &DataType, zone: &Zone) -> Result<ArrayRef> {
    refuse_number_to_time(values.data_type(), to)?;
    Conversion { to: to.clone(), zone: zone.clone(), mode: Mode::Store }.array(values)
}

/// Refuses to convert a number to a date or timestamp, at any depth. Arrow would take the number
/// for a count of days or microseconds.
pub(super) fn refuse_number_to_time(found: &DataType, wanted: &DataType) -> Result<()> {
    use DataType::{Date32, FixedSizeList, LargeList, List, Map, Struct, Timestamp};
    match (found, wanted) {
        (
            List(found) | LargeList(found) | FixedSizeList(found, _) | Map(found, _),
            List(wanted) | Map(wanted, _),
        ) => refuse_number_to_time(found.data_type(), wanted.data_type()),
        (Struct(found), Struct(wanted)) => wanted.iter().try_for_each(|wanted| {
            let found = found.find(wanted.name());
            found.map_or(Ok(()), |(_, found)| {
                refuse_number_to_time(found.data_type(), wanted.data_type())
            })
        }),
        (_, Date32 | Timestamp(..)) if found.is_numeric() => {
            bail!(
                InvalidInput,
                "a number has no unit of time; convert it with to_timestamp or to_date"
            )
        }
        _ => Ok(()),
    }
}

/// Like [`assign`], for a value whose type is not final yet. Analysis checks the type later.
pub(crate) fn convert_to(value: Expr, column: &Field) -> Expr {
    Assign { column: column.clone(), zone: None }.call(vec![value])
}

/// Refuses a type whose values would change their meaning, or lose fields, in `column`.
pub(super) fn check_assignable(found: &DataType, column: &Field) -> Result<()> {
    use DataType::{Dictionary, FixedSizeList, LargeList, List, Map, Struct};
    let (name, wanted) = (column.name(), column.data_type());
    let part = |found: &Field, wanted: &Field| {
        check_assignable(
            found.data_type(),
            &wanted.clone().with_name(format!("{name}.{}", wanted.name())),
        )
    };
    match (found, wanted) {
        (Dictionary(_, values), _) => check_assignable(values, column),
        (Struct(found), _) if is_variant(wanted) && found.find("metadata").is_some() => Ok(()),
        _ if is_variant(wanted) && !found.is_null() => {
            bail!(
                InvalidInput,
                "column '{name}' is a variant, and cannot take a value of type {found}; use \
                 parse_json"
            )
        }
        (Struct(found), Struct(wanted)) => {
            let sources = pair_by_name(found, wanted).map_err(|lost| {
                error!(
                    InvalidInput,
                    "column '{name}' has no field '{lost}', which its new value has; leave that \
                     out, or add it with lake.merge_schema"
                )
            })?;
            let mut fields = sources.into_iter().zip(wanted);
            fields.try_for_each(|(at, wanted)| at.map_or(Ok(()), |at| part(&found[at], wanted)))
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

/// The function that converts a value for a column.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Assign {
    #[serde(with = "arrow_serde")]
    pub column: Field,
    /// The session's zone, once the call has been analyzed.
    pub zone: Option<Zone>,
}

impl Kernel for Assign {
    fn name(&self) -> String {
        "assign".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.column.data_type().clone())
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let (name, to) = (self.column.name(), self.column.data_type());
        let zone = self.zone.clone().unwrap_or_default();
        let conversion = Conversion { to: to.clone(), zone, mode: Mode::Store };
        conversion.evaluate(arguments).map_err(|cause| {
            let cause = match cause {
                DataFusionError::ArrowError(cause, _) => cause.to_string(),
                other => other.strip_backtrace(),
            };
            error!(InvalidInput, "a value does not fit column '{name}' ({to}): {cause}")
        })
    }
}
