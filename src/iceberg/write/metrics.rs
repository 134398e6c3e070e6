//! The metrics of a new data file's entry, from its footer.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics;

use crate::error::error;
use crate::iceberg::definition::Definition;
use crate::iceberg::file_row::Metrics;
use crate::iceberg::manifest::FileMetrics;
use crate::iceberg::spec::{Datum, Field, Primitive};
use crate::table::{FileAction, Leaf, StatsEncoder};

const DEFAULT_MODE: &str = "write.metadata.metrics.default";
const COLUMN_MODE_PREFIX: &str = "write.metadata.metrics.column.";

/// Unless [`DEFAULT_MODE`] is set, only so many of the first leaves get metrics.
const MAX_INFERRED: (&str, usize) = ("write.metadata.metrics.max-inferred-column-defaults", 100);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    None,
    Counts,
    /// Also bounds, in which text and bytes are cut to this length.
    Bounds(usize),
}

impl Mode {
    fn parse(key: &str, text: &str) -> Result<Self> {
        let length = |own: &str| own.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
        match &*text.trim().to_ascii_lowercase() {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Bounds(usize::MAX)),
            other => length(other).map(Self::Bounds).ok_or_else(|| {
                error!(
                    InvalidInput,
                    "its property {key} is '{text}'; use none, counts, truncate(16) or full"
                )
            }),
        }
    }
}

/// Makes metrics for the columns, and the fields of structs, that the table's properties choose.
pub(crate) struct MetricsEncoder {
    /// By field id.
    columns: HashMap<i32, (Primitive, Mode)>,
    leaves: Vec<Leaf>,
}

impl MetricsEncoder {
    pub(in crate::iceberg) fn try_new(table: &Definition) -> Result<Self> {
        let mode = |key: &str| {
            table.table.properties.get(key).map(|own| Mode::parse(key, own)).transpose()
        };
        let (default, max_inferred) =
            (mode(DEFAULT_MODE)?, table.table.property(MAX_INFERRED.0, MAX_INFERRED.1)?);
        let mut this = Self { columns: HashMap::new(), leaves: vec![] };
        for (at, leaf) in Leaf::all(table.schema.physical.fields()).into_iter().enumerate() {
            let field = table.columns.field_at(&leaf.path);
            let Some((field, kind)) = field.zip(field.and_then(Field::primitive)) else { continue };
            let inferred = if at < max_inferred { Mode::Bounds(16) } else { Mode::None };
            let own = mode(&format!("{COLUMN_MODE_PREFIX}{}", leaf.path.join(".")))?;
            let mode = own.or(default).unwrap_or(inferred);
            if mode != Mode::None {
                this.columns.insert(field.id, (kind.clone(), mode));
                this.leaves.push(leaf);
            }
        }
        Ok(this)
    }
}

impl StatsEncoder for MetricsEncoder {
    fn leaves(&self) -> Vec<Leaf> {
        self.leaves.clone()
    }

    fn of_new_file(&self, footer: &ParquetMetaData) -> Result<String> {
        let (groups, mut metrics) = (footer.row_groups(), FileMetrics::default());
        let rows = footer.file_metadata().num_rows();
        metrics.split_offsets =
            groups.iter().map(|own| own.column(0).byte_range().0 as i64).collect();
        for (at, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let info = column.self_type().get_basic_info();
            let found = info.has_id().then(|| self.columns.get_key_value(&info.id()));
            let Some((&id, (kind, mode))) = found.flatten() else { continue };
            let chunks = || groups.iter().map(|group| group.column(at));
            metrics
                .column_sizes
                .push((id, chunks().map(ColumnChunkMetaData::compressed_size).sum()));
            metrics.value_counts.push((id, rows));
            let nulls: Option<i64> = chunks().map(null_count).sum();
            metrics.null_counts.extend(nulls.map(|count| (id, count)));

            let with_values = chunks().filter(|own| null_count(own) != Some(own.num_values()));
            let bounds: Option<Vec<_>> =
                with_values.map(|own| bounds_of(own.statistics()?, kind)).collect();
            let (Some(bounds), &Mode::Bounds(length)) = (bounds, mode) else { continue };
            // Weir gives no bounds to a row group that has a NaN.
            if matches!(kind, Primitive::Float | Primitive::Double) {
                metrics.nan_counts.push((id, 0));
            }
            let (lower, upper): (Vec<_>, Vec<_>) = bounds.into_iter().unzip();
            let lower =
                lower.into_iter().min_by(Datum::compare).map(|own| own.prefix(length, kind));
            let upper = upper
                .into_iter()
                .max_by(Datum::compare)
                .and_then(|own| cut_upwards(own, length, kind));
            metrics.lower_bounds.extend(lower.map(|own| (id, own.to_bytes(kind))));
            metrics.upper_bounds.extend(upper.map(|own| (id, own.to_bytes(kind))));
        }
        let metrics = Metrics { rows: Some(rows as u64), columns: vec![], new_file: Some(metrics) };
        Ok(serde_json::to_string(&metrics).map_err(std::io::Error::from)?)
    }

    fn of_patch(
        &self,
        _: &ParquetMetaData,
        _: &Fields,
        _: &[FieldRef],
        _: &FileAction,
    ) -> Result<String> {
        internal_err!("Iceberg's files are not patched")
    }
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.statistics()?.null_count_opt()?.try_into().ok()
}

/// The least and the greatest value of a column chunk.
fn bounds_of(statistics: &Statistics, kind: &Primitive) -> Option<(Datum, Datum)> {
    let bytes = statistics.min_bytes_opt().zip(statistics.max_bytes_opt())?;
    let value = |bytes| match (statistics, kind) {
        (Statistics::Int32(_) | Statistics::Int64(_), Primitive::Decimal(..)) => {
            let Datum::Long(unscaled) = Datum::from_bytes(bytes, &Primitive::Long)? else {
                return None;
            };
            Some(Datum::Decimal(unscaled.into()))
        }
        _ => Datum::from_bytes(bytes, kind).filter(|own| !own.is_nan()),
    };
    value(bytes.0).zip(value(bytes.1))
}

/// A value of at most this length that is no less than `value`, if there is one.
fn cut_upwards(value: Datum, length: usize, kind: &Primitive) -> Option<Datum> {
    match value.clone().prefix(length, kind) {
        whole if whole == value => Some(whole),
        Datum::Bytes(text) if *kind == Primitive::String => {
            let mut text = String::from_utf8(text).ok()?;
            let next =
                std::iter::from_fn(|| text.pop()).find_map(|last| (last..=char::MAX).nth(1))?;
            Some(Datum::Bytes(format!("{text}{next}").into()))
        }
        Datum::Bytes(mut bytes) => {
            let next = std::iter::from_fn(|| bytes.pop()).find_map(|last| last.checked_add(1))?;
            Some(Datum::Bytes([bytes, vec![next]].concat()))
        }
        _ => None,
    }
}
