//! Bounds and null counts of columns, in files or in parts of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::FilterBuilder;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Float32Type, Float64Type};
use datafusion::error::Result;
use datafusion::parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use datafusion::parquet::file::metadata::ParquetMetaData;

use crate::types::{LegacyCalendar, is_variant};

/// A column, or a field nested in structs, that can have bounds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Leaf {
    /// Physical names, from the column down.
    pub path: Vec<String>,
    pub data_type: DataType,
}

impl Leaf {
    /// Every leaf of some physical columns.
    pub(crate) fn all(fields: &Fields) -> Vec<Self> {
        let of_field = |field: &FieldRef| {
            let mut leaves = match field.data_type() {
                DataType::Struct(children) if !is_variant(field.data_type()) => Self::all(children),
                kind if kind.is_nested() => vec![],
                kind => vec![Self { path: vec![], data_type: kind.clone() }],
            };
            leaves.iter_mut().for_each(|leaf| leaf.path.insert(0, field.name().clone()));
            leaves
        };
        fields.iter().flat_map(of_field).collect()
    }
}

/// The statistics of one leaf column, with a row for each file. Null means unknown.
#[derive(Debug)]
pub(crate) struct ColumnStats {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub null_count: UInt64Array,
}

/// The statistics of a batch of files.
#[derive(Debug)]
pub(crate) struct FileStats {
    pub num_records: UInt64Array,
    /// In the order of the leaves asked for.
    pub columns: Vec<ColumnStats>,
}

impl FileStats {
    /// The statistics of the files whose bits are set in `keep`.
    pub(crate) fn select(&self, keep: BooleanBuffer) -> Result<Self> {
        let keep = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
        let counts = |counts: &UInt64Array| keep.filter(counts).map(|c| c.as_primitive().clone());
        let column = |ColumnStats { min, max, null_count }: &ColumnStats| {
            let (min, max) = (keep.filter(min)?, keep.filter(max)?);
            Ok(ColumnStats { min, max, null_count: counts(null_count)? })
        };
        let columns = self.columns.iter().map(column).collect::<Result<_>>()?;
        Ok(Self { num_records: counts(&self.num_records)?, columns })
    }
}

/// Gives a floating-point bound of zero the sign of `zero`, and makes a NaN bound unknown.
pub(crate) fn widen_zero(bounds: ArrayRef, zero: f32) -> ArrayRef {
    macro_rules! widen {
        ($kind:ty) => {{
            let widen = |v| if v == 0.0 { zero.into() } else { v };
            let floats = bounds.as_primitive::<$kind>();
            Arc::new(floats.unary_opt::<_, $kind>(|v| (!v.is_nan()).then(|| widen(v))))
        }};
    }
    match bounds.data_type() {
        DataType::Float32 => widen!(Float32Type),
        DataType::Float64 => widen!(Float64Type),
        _ => bounds,
    }
}

/// Whether a footer's bounds for a leaf column can be trusted: they must describe the values as
/// Weir reads them, in the order that SQL compares by.
pub(crate) fn has_usable_bounds(footer: &ParquetMetaData, leaf: usize, field: &Field) -> bool {
    let file = footer.file_metadata();
    match file.column_order(leaf) {
        _ if file.schema_descr().column(leaf).physical_type() == PhysicalType::INT96 => false,
        _ if LegacyCalendar::of(footer).is_some_and(|own| own.may_need_rebase(footer, leaf)) => {
            false
        }
        ColumnOrder::TYPE_DEFINED_ORDER(order) => order != SortOrder::UNDEFINED,
        // Before files declared an order, bytes were compared as if they were signed.
        _ => field.data_type().is_signed_integer(),
    }
}
