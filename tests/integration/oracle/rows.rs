//! Results, compared by value and in any order.

use std::fmt;

use chrono::DateTime;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, TimeUnit, TimestampMicrosecondType};
use datafusion::arrow::util::display::array_value_to_string;
use serde::Deserialize;

use super::{DIFFERENT_ROWS, Failure, Stop};

const RELATIVE_TOLERANCE: f64 = 1e-12;
const MAX_ROWS_SHOWN: usize = 6;

pub type Row = Vec<Value>;

/// A value, as `duckdb_server.py` sends it too. Times are microseconds since 1970.
#[derive(Clone, PartialEq, Deserialize)]
pub enum Value {
    Null,
    Boolean(bool),
    /// The digits of an integer or a decimal.
    Exact(String),
    /// The digits of a float, since JSON has no NaN.
    Float(String),
    Text(String),
    Date(i64),
    Timestamp(i64),
    Instant(i64),
    /// An array's elements, or a struct's fields.
    List(Vec<Value>),
}

impl Value {
    fn at(array: &dyn Array, row: usize) -> Self {
        let text = || array_value_to_string(array, row).unwrap();
        let cast_to = |to| cast(&array.slice(row, 1), &to).unwrap();
        let micros = |zone| {
            let times = cast_to(DataType::Timestamp(TimeUnit::Microsecond, zone));
            times.as_primitive::<TimestampMicrosecondType>().value(0)
        };
        match array.data_type() {
            DataType::Null => Self::Null,
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            other if other.is_floating() => {
                let number = cast_to(DataType::Float64).as_primitive::<Float64Type>().value(0);
                Self::Float(format!("{number:?}"))
            }
            other if other.is_numeric() => Self::Exact(text()),
            DataType::Date32 => Self::Date(micros(None)),
            DataType::Timestamp(_, None) => Self::Timestamp(micros(None)),
            DataType::Timestamp(_, zone) => Self::Instant(micros(zone.clone())),
            DataType::List(_) => {
                let elements = array.as_list::<i32>().value(row);
                Self::List((0..elements.len()).map(|index| Self::at(&elements, index)).collect())
            }
            DataType::Struct(_) => {
                Self::List(array.as_struct().columns().iter().map(|f| Self::at(f, row)).collect())
            }
            _ => Self::Text(text()),
        }
    }

    fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) => trim_zeros(a) == trim_zeros(b),
            (Self::Exact(a) | Self::Float(a), Self::Exact(b) | Self::Float(b)) => {
                let (a, b) = (a.parse::<f64>().unwrap(), b.parse::<f64>().unwrap());
                a == b || (a.is_nan() && b.is_nan()) || (a / b - 1.0).abs() <= RELATIVE_TOLERANCE
            }
            (Self::List(a), Self::List(b)) => all_match(a, b),
            _ => self == other,
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |micros: &i64| DateTime::from_timestamp_micros(*micros).unwrap_or_default();
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(value) => value.fmt(f),
            Self::Exact(digits) => f.write_str(trim_zeros(digits)),
            Self::Float(digits) => f.write_str(digits),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::Date(micros) => time(micros).date_naive().fmt(f),
            Self::Timestamp(micros) => time(micros).naive_utc().fmt(f),
            Self::Instant(micros) => time(micros).fmt(f),
            Self::List(values) => values.fmt(f),
        }
    }
}

/// A decimal without the zeros that only its scale gives it.
fn trim_zeros(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}

fn all_match(a: &[Value], b: &[Value]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.matches(b))
}

/// The rows of a statement, and how they were got.
pub struct Rows {
    pub source: String,
    pub rows: Vec<Row>,
}

impl Rows {
    pub fn new(sql: &str, batches: &[RecordBatch]) -> Self {
        let mut rows = vec![];
        for batch in batches {
            let row = |row| batch.columns().iter().map(|column| Value::at(column, row)).collect();
            rows.extend((0..batch.num_rows()).map(row));
        }
        Self { source: sql.to_owned(), rows }
    }

    /// Adds what a reader of a failure needs to know besides the statement.
    pub fn with_note(self, note: &str) -> Self {
        Self { source: format!("{} -- {note}", self.source), ..self }
    }

    /// Fails unless both have the same rows, each as many times.
    pub fn expect_same(&self, other: &Self) -> Result<(), Stop> {
        let (mut only_ours, mut only_theirs) = (vec![], Vec::from_iter(&other.rows));
        for row in &self.rows {
            match only_theirs.iter().position(|theirs| all_match(row, theirs)) {
                Some(index) => _ = only_theirs.swap_remove(index),
                None => only_ours.push(row),
            }
        }
        if only_ours.is_empty() && only_theirs.is_empty() {
            return Ok(());
        }
        let details = format!("{}\n{}", self.describe(&only_ours), other.describe(&only_theirs));
        Err(Stop::Fail(Failure { symptom: DIFFERENT_ROWS.to_owned(), details }))
    }

    fn describe(&self, unmatched: &[&Row]) -> String {
        let shown = &unmatched[..unmatched.len().min(MAX_ROWS_SHOWN)];
        let (source, all, unmatched) = (&self.source, self.rows.len(), unmatched.len());
        format!("  {source}\n    {all} rows, of which {unmatched} only here: {shown:?}")
    }
}
