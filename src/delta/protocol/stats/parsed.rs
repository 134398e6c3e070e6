//! Statistics as the typed structs that a checkpoint may hold, to and from their JSON.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, StringViewArray, StringViewBuilder, StructArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Fields};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::error::Result;
use itertools::Itertools;

use super::json::{Next, StatsScanner};
use crate::table::{ColumnStats, FileStats, Leaf};
use crate::types::{Matching, conform, is_variant};

/// The JSON of each row of `stats_parsed`. Bounds are cast to the types of the table's `physical`
/// columns, and a bound that cannot be cast is left out.
pub(crate) fn parsed_to_json(parsed: &StructArray, physical: &Fields) -> Result<StringViewArray> {
    let member = |(field, values): (&Arc<Field>, &ArrayRef)| {
        let values = match field.name().as_str() {
            "minValues" | "maxValues" => typed_bounds(values, physical)?,
            "numRecords" | "nullCount" | "tightBounds" => Arc::clone(values),
            _ => return None,
        };
        Some((field.name().clone(), values))
    };
    let members = parsed.fields().iter().zip(parsed.columns()).filter_map(member);
    let Some(stats) = to_struct(members, parsed.nulls()) else {
        return Ok(StringViewArray::new_null(parsed.len()));
    };
    let field = Arc::new(Field::new("", stats.data_type().clone(), true));
    let options = EncoderOptions::default();
    let mut encoder = make_encoder(&field, &stats, &options)?;
    let (mut texts, mut text) = (StringViewBuilder::new(), vec![]);
    for row in 0..stats.len() {
        text.clear();
        if stats.is_valid(row) {
            encoder.encode(row, &mut text);
        }
        texts.append_option(str::from_utf8(&text).ok().filter(|text| !text.is_empty()));
    }
    Ok(texts.finish())
}

fn typed_bounds(bounds: &ArrayRef, columns: &Fields) -> Option<ArrayRef> {
    let bounds = bounds.as_struct_opt()?;
    let member = |column: &Arc<Field>| {
        let values = bounds.column_by_name(column.name())?;
        let values = match column.data_type() {
            kind if is_variant(kind) || kind.is_binary() || kind.is_null() => None,
            DataType::Struct(fields) => typed_bounds(values, fields),
            kind if kind.is_nested() => None,
            _ => conform(values, column, Matching::Name).ok(),
        };
        Some((column.name().clone(), values?))
    };
    to_struct(columns.iter().filter_map(member), bounds.nulls())
}

/// A struct of these members, if there are any.
fn to_struct(
    members: impl Iterator<Item = (String, ArrayRef)>,
    nulls: Option<&NullBuffer>,
) -> Option<ArrayRef> {
    let member = |(name, values): (String, ArrayRef)| {
        (Field::new(name, values.data_type().clone(), true), values)
    };
    let (fields, columns): (Vec<_>, Vec<_>) = members.map(member).unzip();
    Some(Arc::new(StructArray::try_new(fields.into(), columns, nulls.cloned()).ok()?))
}

/// Makes a checkpoint's `stats_parsed`, for these leaves in the order of the schema.
pub(crate) struct ParsedStats(pub Vec<Leaf>);

impl ParsedStats {
    pub(crate) fn of(&self, texts: &StringViewArray) -> Result<ArrayRef> {
        let is_tight = texts.iter().map(|text| is_tight(text?)).collect();
        self.assemble(FileStats::parse(texts, &self.0), is_tight, texts.nulls())
    }

    /// The JSON of `stats`, which must have exactly these leaves.
    pub(crate) fn to_json(&self, stats: FileStats, physical: &Fields) -> Result<StringViewArray> {
        let known = stats.num_records.nulls().cloned();
        let is_tight = BooleanArray::new_null(stats.num_records.len());
        parsed_to_json(self.assemble(stats, is_tight, known.as_ref())?.as_struct(), physical)
    }

    fn assemble(
        &self,
        FileStats { num_records, columns }: FileStats,
        is_tight: BooleanArray,
        known: Option<&NullBuffer>,
    ) -> Result<ArrayRef> {
        let section = |part: fn(&ColumnStats) -> Option<ArrayRef>| {
            let leaves = self.0.iter().zip(&columns);
            let parts = leaves.filter_map(|(leaf, stats)| Some((&leaf.path[..], part(stats)?)));
            nest(&parts.collect_vec())
        };
        let members = [
            ("numRecords", Some(cast(&num_records, &DataType::Int64)?)),
            ("minValues", section(|stats| storable(&stats.min))),
            ("maxValues", section(|stats| storable(&stats.max))),
            ("nullCount", section(|stats| cast(&stats.null_count, &DataType::Int64).ok())),
            ("tightBounds", Some(Arc::new(is_tight))),
        ];
        let members =
            members.into_iter().filter_map(|(name, values)| Some((name.to_owned(), values?)));
        Ok(to_struct(members, known)
            .unwrap_or_else(|| Arc::new(StructArray::new_empty_fields(num_records.len(), None))))
    }
}

/// Bounds for `stats_parsed`: `None` for a type that Spark keeps none of, and null for a decimal
/// that overflows its precision.
fn storable(bounds: &ArrayRef) -> Option<ArrayRef> {
    match bounds.data_type() {
        DataType::Boolean | DataType::Binary | DataType::Null => None,
        kind @ DataType::Decimal128(precision, _) => {
            let fitting =
                bounds.as_primitive::<Decimal128Type>().null_if_overflow_precision(*precision);
            Some(Arc::new(fitting.with_data_type(kind.clone())))
        }
        _ => Some(Arc::clone(bounds)),
    }
}

/// Nests the values of leaves in structs, by their paths. The leaves of a struct must be adjacent.
fn nest(leaves: &[(&[String], ArrayRef)]) -> Option<ArrayRef> {
    let member = |group: &[(&[String], ArrayRef)]| {
        let tails = group.iter().map(|(path, values)| (&path[1..], Arc::clone(values)));
        let values = match group {
            [([_], values)] => Arc::clone(values),
            _ => nest(&tails.collect_vec())?,
        };
        Some((group[0].0[0].clone(), values))
    };
    let groups = leaves.chunk_by(|a, b| a.0[0] == b.0[0] && a.0.len() > 1 && b.0.len() > 1);
    to_struct(groups.filter_map(member), None)
}

/// The `tightBounds` member of a file's JSON statistics.
fn is_tight(stats: &str) -> Option<bool> {
    let mut found = None;
    StatsScanner::new(stats).object(|scanner, key| {
        let value = scanner.value()?;
        if key == "tightBounds" {
            found = value.parse().ok();
        }
        Some(Next::Member)
    })?;
    found
}
