//! Taking bounds straight from a checkpoint's `stats_parsed`.

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, StructArray, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{cast, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Fields};

use super::read::SECTIONS;
use crate::table::{ColumnStats, FileRows, FileStats, Leaf};
use crate::types::{Matching, conform};

impl Leaf {
    /// Whether a `stats_parsed` with these fields has every statistic that JSON could for the leaf.
    pub(crate) fn is_among(&self, parsed: &Fields) -> bool {
        let has = |section: &str| {
            let section = parsed.find(section).map(|(_, field)| field.data_type());
            let found = self.path.iter().fold(section, |kind, name| match kind? {
                DataType::Struct(fields) => Some(fields.find(name)?.1.data_type()),
                _ => None,
            });
            found.is_some_and(|kind| !kind.is_nested())
        };
        let [min, max, nulls] = SECTIONS.map(has);
        nulls && (min && max || self.data_type.is_binary())
    }
}

impl FileStats {
    /// Like [`Self::parse`], but from `stats_parsed`. A bound is unknown if it cannot be cast to
    /// the type of its leaf column.
    pub(crate) fn of_typed(parsed: &StructArray, leaves: &[Leaf]) -> Self {
        let counts = |section: &str, path: &[String]| -> UInt64Array {
            let found =
                member(parsed, section, path).filter(|found| found.data_type().is_integer());
            let counts = found.and_then(|found| cast(&found, &DataType::UInt64).ok());
            counts.map_or_else(|| UInt64Array::new_null(parsed.len()), |c| c.as_primitive().clone())
        };
        let bounds = |section: &str, leaf: &Leaf| {
            let field = Field::new("", leaf.data_type.clone(), true);
            let found = member(parsed, section, &leaf.path).filter(|_| !leaf.data_type.is_binary());
            let typed = found.and_then(|found| conform(&found, &field, Matching::Name).ok());
            typed.unwrap_or_else(|| new_null_array(&leaf.data_type, parsed.len()))
        };
        let [min, max, nulls] = SECTIONS;
        let column = |leaf: &Leaf| ColumnStats {
            min: bounds(min, leaf),
            max: bounds(max, leaf),
            null_count: counts(nulls, &leaf.path),
        };
        let columns = leaves.iter().map(column).collect();
        Self { num_records: counts("numRecords", &[]), columns }
    }
}

/// A nested field, which is null wherever a struct around it is.
fn member(parent: &StructArray, name: &str, path: &[String]) -> Option<ArrayRef> {
    let mut values = parent.column_by_name(name)?.clone();
    if let Some((name, path)) = path.split_first() {
        values = member(values.as_struct_opt()?, name, path)?;
    }
    match parent.null_count() {
        0 => Some(values),
        _ => nullif(&values, &is_null(parent).ok()?).ok(),
    }
}

/// The field of a checkpoint's `add` that has its statistics as a struct.
pub(crate) const PARSED_STATS: &str = "stats_parsed";

impl<'a> FileRows<'a> {
    /// The `stats_parsed` of every row, if the batch has that extra column.
    pub(crate) fn typed_stats(self) -> Option<&'a StructArray> {
        self.0.column_by_name(PARSED_STATS)?.as_struct_opt()
    }

    /// Each row's statistics for `leaves`: from `stats_parsed` if present, or else from the JSON.
    pub(crate) fn stats_of(self, leaves: &[Leaf]) -> FileStats {
        match self.typed_stats() {
            Some(typed) => FileStats::of_typed(typed, leaves),
            None => FileStats::parse(self.stats(), leaves),
        }
    }
}
