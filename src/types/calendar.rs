//! Spark's legacy calendar, which is Julian before 15 October 1582.
//!
//! Spark 2 wrote dates and timestamps in it, and later releases do on request. They say so in the
//! file's footer. Delta's own calendar, and that of the log's statistics, is proleptic Gregorian.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::schema::types::ColumnDescriptor;

const SPARK_VERSION: &str = "org.apache.spark.version";
const LEGACY_DATE_TIME: &str = "org.apache.spark.legacyDateTime";
const LEGACY_INT96: &str = "org.apache.spark.legacyINT96";
const TIME_ZONE: &str = "org.apache.spark.timeZone";

/// 1582-10-15, in days since 1970. The two calendars agree on the days from then on.
pub(crate) const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1 March of the Julian year 0. Counted from March, a year ends with its leap day.
const JULIAN_ORIGIN: i64 = -719_470;
/// 1900-01-01, in seconds since 1970. The legacy calendar has no time zone history before then.
pub(crate) const FIRST_MODERN_SECOND: i64 = -2_208_988_800;

/// What a file's footer says of its dates and timestamps, if some are in the legacy calendar.
#[derive(Debug, Clone)]
pub(crate) struct LegacyCalendar {
    has_date_times: bool,
    has_int96: bool,
    /// The writer's zone, which Spark has recorded since 3.2.
    pub zone: Option<String>,
}

impl LegacyCalendar {
    pub(crate) fn of(footer: &ParquetMetaData) -> Option<Self> {
        let entries = footer.file_metadata().key_value_metadata()?;
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key);
        let version = entry(SPARK_VERSION).and_then(|entry| entry.value.as_deref());
        let is_legacy = |marker, corrected_since| {
            entry(marker).is_some() || version.is_some_and(|version| version < corrected_since)
        };
        let calendar = Self {
            has_date_times: is_legacy(LEGACY_DATE_TIME, "3.0.0"),
            has_int96: is_legacy(LEGACY_INT96, "3.1.0"),
            zone: entry(TIME_ZONE).and_then(|entry| entry.value.clone()),
        };
        (calendar.has_date_times || calendar.has_int96).then_some(calendar)
    }

    /// Whether a footer's key-value entry is one of those that determine the file's calendar.
    pub(crate) fn is_calendar_key(entry: &KeyValue) -> bool {
        [SPARK_VERSION, LEGACY_DATE_TIME, LEGACY_INT96, TIME_ZONE].contains(&&*entry.key)
    }

    /// Whether a leaf column is in this calendar. A timestamp with no zone never is.
    pub(crate) fn covers(&self, leaf: &ColumnDescriptor) -> bool {
        use ConvertedType::{DATE, TIMESTAMP_MICROS, TIMESTAMP_MILLIS};
        match leaf.logical_type_ref() {
            _ if leaf.physical_type() == PhysicalType::INT96 => self.has_int96,
            Some(LogicalType::Timestamp(kind)) if !kind.is_adjusted_to_u_t_c => false,
            _ => {
                self.has_date_times
                    && matches!(leaf.converted_type(), DATE | TIMESTAMP_MICROS | TIMESTAMP_MILLIS)
            }
        }
    }

    /// Whether a leaf column may hold a value that changes when rebased to the proleptic calendar.
    pub(crate) fn may_need_rebase(&self, footer: &ParquetMetaData, leaf: usize) -> bool {
        let column = footer.file_metadata().schema_descr().column(leaf);
        let is_millis = column.converted_type() == ConvertedType::TIMESTAMP_MILLIS;
        let first_modern = FIRST_MODERN_SECOND * if is_millis { 1_000 } else { 1_000_000 };
        let is_modern = |group: &RowGroupMetaData| match group.column(leaf).statistics() {
            Some(Statistics::Int32(days)) => {
                days.min_opt().is_some_and(|&min| i64::from(min) >= FIRST_GREGORIAN_DAY)
            }
            Some(Statistics::Int64(times)) => times.min_opt() >= Some(&first_modern),
            _ => false,
        };
        self.covers(&column) && !footer.row_groups().iter().all(is_modern)
    }
}

/// Whether a column has a date or timestamp, at any depth.
pub(crate) fn has_times(field: &FieldRef) -> bool {
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().any(has_times),
        DataType::List(inner) | DataType::Map(inner, _) => has_times(inner),
        kind => kind.is_temporal(),
    }
}

/// The days to add to a legacy day number, to get the proleptic Gregorian day of the same date.
/// A leap day that only the Julian calendar has becomes 1 March.
pub(crate) fn days_to_proleptic(day: i64) -> i64 {
    let year = (4 * (day - JULIAN_ORIGIN) + 3).div_euclid(4 * 365 + 1);
    if day < FIRST_GREGORIAN_DAY { 2 - year.div_euclid(100) + year.div_euclid(400) } else { 0 }
}
