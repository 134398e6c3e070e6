//! The Arrow types of SQL's timestamps: instants (`TIMESTAMPTZ`) and wall clocks (`TIMESTAMP`).

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;

use crate::zone::Zone;

/// `TIMESTAMP`.
pub(super) const WALL_CLOCK: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// `TIMESTAMPTZ`.
pub(super) fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn timestamp_type(is_instant: bool) -> DataType {
    if is_instant { instant_type() } else { WALL_CLOCK }
}

pub(super) fn is_instant(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(_, Some(_)))
}

/// Whether a type can stand for a timestamp.
pub(super) fn is_time_like(kind: &DataType) -> bool {
    use DataType::{Date32, Date64, Null, Timestamp};
    matches!(kind, Timestamp(..) | Date32 | Date64 | Null) || kind.is_string()
}

/// The zone that a timestamp type names, unless it is UTC.
pub(super) fn non_utc_zone(kind: &DataType) -> Result<Option<Zone>> {
    let DataType::Timestamp(_, Some(label)) = kind else { return Ok(None) };
    Ok(Some(Zone::parse(label)?).filter(|zone| !zone.is_utc()))
}

/// The zone that `from_unixtime(seconds, zone)` puts in its result type, and in which the result is
/// then read. A table's instants have a finer unit, and those from analysis are labelled `UTC`.
pub(super) fn named_zone(kind: &DataType) -> Result<Option<Zone>> {
    match kind {
        DataType::Timestamp(TimeUnit::Second, Some(name)) if **name != *"UTC" => {
            Zone::parse(name).map(Some)
        }
        _ => Ok(None),
    }
}

/// Changes nanosecond timestamps, whose range ends in 2262, to microseconds throughout a type.
pub(super) fn in_microseconds(kind: &DataType) -> DataType {
    match kind {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => WALL_CLOCK,
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => instant_type(),
        DataType::List(item) => DataType::List(field_in_microseconds(item)),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(field_in_microseconds).collect())
        }
        other => other.clone(),
    }
}

pub(crate) fn field_in_microseconds(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_data_type(in_microseconds(field.data_type())))
}
