//! Python objects as the values of a statement's parameters.

use std::collections::HashMap;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::common::ParamValues;
use datafusion::scalar::ScalarValue;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDate, PyDateTime, PyDelta, PyDict, PyFloat, PyInt, PyList, PyString, PyTime,
};

use crate::error::{Kind, failure, raise};

/// Converts a dict or a list, of the types that `_sql.py` leaves.
pub(crate) fn to_parameters(values: &Bound<PyAny>) -> PyResult<ParamValues> {
    let Ok(named) = values.cast::<PyDict>() else { return Ok(to_values(values)?.into()) };
    let entry =
        |(name, value): (Bound<PyAny>, _)| Ok((name.extract::<String>()?, to_value(&value)?));
    Ok(named.iter().map(entry).collect::<PyResult<HashMap<_, _>>>()?.into())
}

fn to_values(values: &Bound<PyAny>) -> PyResult<Vec<ScalarValue>> {
    values.try_iter()?.map(|value| to_value(&value?)).collect()
}

fn to_value(value: &Bound<PyAny>) -> PyResult<ScalarValue> {
    let decimal = value.py().import("decimal")?.getattr("Decimal")?;
    Ok(if value.is_none() {
        ScalarValue::Null
    } else if value.is_instance_of::<PyBool>() {
        value.extract::<bool>()?.into()
    } else if value.is_instance_of::<PyInt>() {
        match value.extract::<i64>() {
            Ok(number) => number.into(),
            Err(_) => to_decimal(&value.to_string())?,
        }
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>()?.into()
    } else if value.is_instance_of::<PyString>() {
        value.extract::<String>()?.into()
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        ScalarValue::Binary(Some(bytes.as_bytes().to_vec()))
    } else if value.is_instance(&decimal)? {
        to_decimal(&value.call_method1("__format__", ("f",))?.to_string())?
    } else if value.is_instance_of::<PyDateTime>() {
        let offset: Option<TimeDelta> = value.call_method0("utcoffset")?.extract()?;
        let (date, time) = (value.call_method0("date")?, value.call_method0("time")?);
        let time =
            NaiveDateTime::new(date.extract()?, time.extract()?) - offset.unwrap_or_default();
        let zone = offset.map(|_| "+00:00".into());
        ScalarValue::TimestampMicrosecond(Some(time.and_utc().timestamp_micros()), zone)
    } else if value.is_instance_of::<PyDate>() {
        ScalarValue::Date32(Some(Date32Type::from_naive_date(value.extract::<NaiveDate>()?)))
    } else if value.is_instance_of::<PyTime>() && value.getattr("tzinfo")?.is_none() {
        ScalarValue::Time64Microsecond(
            (value.extract::<NaiveTime>()? - NaiveTime::MIN).num_microseconds(),
        )
    } else if value.is_instance_of::<PyDelta>() {
        let span: TimeDelta = value.extract()?;
        let nanos = (span - TimeDelta::days(span.num_days())).num_nanoseconds().unwrap_or(0);
        ScalarValue::new_interval_mdn(0, span.num_days() as i32, nanos)
    } else if value.is_instance_of::<PyList>() {
        to_list(to_values(value)?)?
    } else {
        let cause = format!(
            "a parameter cannot be this {}; give text, or its parts",
            value.get_type().name()?
        );
        return Err(raise(Kind::InvalidInput, &cause));
    })
}

/// The decimal with just the digits of a number that is written without an exponent.
fn to_decimal(text: &str) -> PyResult<ScalarValue> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    match format!("{whole}{fraction}").parse() {
        Ok(digits) if precision <= 38 => {
            Ok(ScalarValue::Decimal128(Some(digits), precision as u8, fraction.len() as i8))
        }
        _ => Err(raise(
            Kind::InvalidInput,
            "a parameter's number must be finite, with at most 38 digits",
        )),
    }
}

/// A list whose items have one type. Only numbers may be mixed.
fn to_list(items: Vec<ScalarValue>) -> PyResult<ScalarValue> {
    let mut common = DataType::Null;
    for kind in items.iter().map(ScalarValue::data_type) {
        common = match (common, kind) {
            (common, kind) if common == kind || is_untyped(&kind) && !common.is_null() => common,
            (common, kind) if is_untyped(&common) => kind,
            (one, other) if one.is_numeric() && other.is_numeric() => {
                let scale = |kind: &DataType| {
                    if let DataType::Decimal128(_, scale) = kind { *scale } else { 0 }
                };
                match one.is_floating() || other.is_floating() {
                    true => DataType::Float64,
                    false => DataType::Decimal128(38, scale(&one).max(scale(&other))),
                }
            }
            (one, other) => {
                return Err(raise(
                    Kind::InvalidInput,
                    &format!("a parameter's list mixes {one} and {other}"),
                ));
            }
        };
    }
    let items = items.iter().map(|item| item.cast_to(&common)).collect::<Result<Vec<_>, _>>();
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items.map_err(failure)?, &common)))
}

/// Whether a type is that of `None`, or of a list that has no other item.
fn is_untyped(kind: &DataType) -> bool {
    kind.is_null() || matches!(kind, DataType::List(item) if is_untyped(item.data_type()))
}
