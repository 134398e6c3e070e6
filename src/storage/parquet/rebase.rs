//! Moving decoded dates and timestamps from Spark's legacy calendar to the proleptic one.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate, NaiveTime, Utc};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use datafusion::error::Result;

use super::file::ParquetFile;
use crate::engine::memory::batch;
use crate::types::{FIRST_MODERN_SECOND, LegacyCalendar, days_to_proleptic};
use crate::zone::{MICROS_PER_DAY, MICROS_PER_SECOND, Zone};

/// Rebases a batch that holds these leaves of a file.
pub(super) fn rebase(
    decoded: RecordBatch,
    calendar: &LegacyCalendar,
    file: &ParquetFile,
    leaves: &[usize],
) -> Result<RecordBatch> {
    let mut is_legacy = leaves.iter().map(|&leaf| calendar.covers(&file.schema().column(leaf)));
    let (schema, columns, rows) = decoded.into_parts();
    let columns = columns.iter().map(|column| rebase_leaves(column, calendar, &mut is_legacy));
    batch::assemble(schema, columns.collect::<Result<_>>()?, rows)
}

/// `is_legacy` has an item for each leaf of the array.
fn rebase_leaves(
    array: &ArrayRef,
    calendar: &LegacyCalendar,
    is_legacy: &mut dyn Iterator<Item = bool>,
) -> Result<ArrayRef> {
    if array.data_type().is_nested() {
        let data = array.to_data();
        let children = data.child_data().iter().map(|child| {
            Ok(rebase_leaves(&make_array(child.clone()), calendar, is_legacy)?.to_data())
        });
        let children = children.collect::<Result<_>>()?;
        return Ok(make_array(data.into_builder().child_data(children).build()?));
    }
    match (is_legacy.next(), array.data_type()) {
        (Some(true), DataType::Date32) => {
            let rebase = |day: i32| day.saturating_add(days_to_proleptic(day.into()) as i32);
            Ok(Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase)))
        }
        (Some(true), DataType::Timestamp(unit, _)) => rebase_times(array, *unit, calendar),
        _ => Ok(Arc::clone(array)),
    }
}

/// Spark keeps the wall clock of the writer's zone. Before 1900, the legacy calendar gives that
/// zone its present standard offset, and the proleptic one its local mean time.
fn rebase_times(array: &ArrayRef, unit: TimeUnit, calendar: &LegacyCalendar) -> Result<ArrayRef> {
    let per_second: i64 = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let is_old = |time: i64| time < FIRST_MODERN_SECOND * per_second;
    let times = cast(array, &DataType::Int64)?;
    let times = times.as_primitive::<Int64Type>();
    if !times.iter().flatten().any(is_old) {
        return Ok(Arc::clone(array));
    }
    let name = calendar.zone.as_deref().unwrap_or("UTC");
    // Java writes a fixed offset as GMT+08:00.
    let zone = Zone::parse(name.strip_prefix("GMT").filter(|s| s.contains(':')).unwrap_or(name))?;
    let standard_offset = standard_offset(&zone);
    let shift = |time: i64| {
        let instant = time.div_euclid(per_second).saturating_mul(MICROS_PER_SECOND);
        let clock = instant.saturating_add(standard_offset);
        let clock = clock + days_to_proleptic(clock.div_euclid(MICROS_PER_DAY)) * MICROS_PER_DAY;
        (zone.instant(clock) - instant) / MICROS_PER_SECOND * per_second
    };
    let rebased = times.unary::<_, Int64Type>(|time| match is_old(time) {
        true => time.saturating_add(shift(time)),
        false => time,
    });
    Ok(cast(&rebased, array.data_type())?)
}

/// A zone's present offset in winter, in microseconds.
fn standard_offset(zone: &Zone) -> i64 {
    let days = [1, 7].map(|month| NaiveDate::from_ymd_opt(Utc::now().year(), month, 1));
    let instant = |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp_micros();
    let offsets = days.into_iter().flatten().map(instant).map(|at| zone.wall_clock(at) - at);
    offsets.min().unwrap_or(0)
}
