//! Leaving out the manifests and files in which a scan's filter can want no row.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use itertools::Itertools;
use uuid::Uuid;

use super::definition::Definition;
use super::file_row::{ColumnMetrics, to_column_stats};
use super::manifest::{Entries, Manifest};
use super::spec::{Datum, Field, PartitionField, Primitive, Transform};
use crate::engine::memory::batch;
use crate::table::{FileFilter, FileStats, Leaf};

/// Tests a filter against three things: a manifest's range of partitions, a file's partition, and a
/// file's column metrics. A partition is first turned into bounds of the column that it is made from.
///
/// A delete file is left out only with its whole partition. By its metrics, it could be left out while
/// its data file is read, and the filter would then be evaluated on deleted rows.
pub(super) struct Pruning<'a> {
    definition: &'a Definition,
    filter: &'a dyn FileFilter,
    /// The filter's leaves, each with its field.
    leaves: Vec<(&'a Leaf, Option<&'a Field>)>,
    buckets: Vec<WantedBuckets>,
}

/// The only buckets in which one field of a spec can have a wanted row.
struct WantedBuckets {
    spec_id: i32,
    field: usize,
    buckets: BTreeSet<i64>,
}

/// The least and the greatest partition value of one field of a spec, and whether rows have nulls.
type PartitionRange = ([Option<Datum>; 2], Option<bool>);

impl<'a> Pruning<'a> {
    /// Gives `None` for a filter on row lineage, which needs more of a file than its entry's metrics.
    pub(super) fn new(definition: &'a Definition, filter: &'a dyn FileFilter) -> Option<Self> {
        let leaves = filter.leaves().unwrap_or_default().iter();
        let leaves =
            leaves.map(|leaf| (leaf, definition.columns.field_at(&leaf.path))).collect_vec();
        if leaves.iter().any(|(_, field)| field.is_some_and(Definition::is_lineage)) {
            return None;
        }
        let mut buckets = vec![];
        for (leaf, values) in filter.wanted_values() {
            let Some(source) = definition.columns.field_at(&leaf.path) else { continue };
            for spec in &definition.table.partition_specs {
                for (at, field) in spec.fields.iter().enumerate() {
                    if field.source_id == Some(source.id)
                        && *values.data_type() == leaf.data_type
                        && let Some(own) = buckets_of(&values, source, &field.transform)
                    {
                        buckets.push(WantedBuckets {
                            spec_id: spec.spec_id,
                            field: at,
                            buckets: own,
                        });
                    }
                }
            }
        }
        Some(Self { definition, filter, leaves, buckets })
    }

    /// Whether a manifest may have a wanted file.
    pub(super) fn keeps_manifest(&self, manifest: &Manifest) -> Result<bool> {
        let Some(spec_id) = manifest.spec_id else { return Ok(true) };
        let range = |_, field: usize, kind: &Primitive| {
            let Some(summary) = manifest.partitions.iter().flatten().nth(field) else {
                return ([None, None], None);
            };
            let kind = Some(kind).filter(|kind| **kind != Primitive::Uuid);
            let bounds =
                summary.bounds.each_ref().map(|own| Datum::from_bytes(own.as_ref()?, kind?));
            (bounds, (!summary.may_have_null).then_some(false))
        };
        let has_bucket = |wanted: &WantedBuckets| match range(0, wanted.field, &Primitive::Int) {
            ([Some(Datum::Long(least)), Some(Datum::Long(most))], Some(false)) => {
                wanted.buckets.range(least..).next().is_some_and(|bucket| *bucket <= most)
            }
            _ => true,
        };
        let has_buckets = self.buckets.iter().filter(|own| own.spec_id == spec_id).all(has_bucket);
        Ok(has_buckets && self.test_ranges(spec_id, 1, range)?.value(0))
    }

    /// The positions of the live entries whose partitions may have a wanted row.
    pub(super) fn by_partition(&self, entries: &Entries) -> Result<Vec<usize>> {
        let value = |at: usize, field: usize| &entries.partitions[field][entries.live[at]];
        let range = |at, field, _: &Primitive| {
            ([value(at, field).clone(), value(at, field).clone()], Some(value(at, field).is_none()))
        };
        let is_in_bucket = |at: &usize| {
            let mut wanted = self.buckets.iter().filter(|own| own.spec_id == entries.spec_id);
            wanted.all(|own| match value(*at, own.field) {
                Some(Datum::Long(bucket)) => own.buckets.contains(bucket),
                _ => true,
            })
        };
        let kept = self.test_ranges(entries.spec_id, entries.live.len(), range)?;
        Ok(kept.set_indices().filter(is_in_bucket).map(|at| entries.live[at]).collect())
    }

    /// The positions of the live entries whose data files may have a wanted row.
    pub(super) fn by_partition_and_metrics(&self, entries: &Entries) -> Result<Vec<usize>> {
        let rows = self.by_partition(entries)?;
        let metrics = |field: &Field| {
            rows.iter().map(|&row| ColumnMetrics::recorded(entries, row, field)).collect()
        };
        let kept =
            self.test(rows.iter().map(|&row| entries.record_count(row)).collect(), metrics)?;
        Ok(kept.set_indices().map(|at| rows[at]).collect())
    }

    /// Tests `count` ranges of partitions. `range` takes the position of one, the position of a
    /// field in the spec, and that field's type.
    fn test_ranges(
        &self,
        spec_id: i32,
        count: usize,
        range: impl Fn(usize, usize, &Primitive) -> PartitionRange,
    ) -> Result<BooleanBuffer> {
        let mut kept = BooleanBuffer::new_set(count);
        let fields = &self.definition.table.spec(spec_id)?.fields;
        let sources = fields.iter().enumerate().filter_map(|(at, field)| {
            let (_, source) =
                self.leaves.iter().find(|(_, own)| own.map(|own| own.id) == field.source_id)?;
            let kind = (*source)?.primitive()?;
            Some((field.source_id?, (at, field, kind, field.transform.ordered_type(kind)?)))
        });
        // A column may be the source of several fields, so they are taken one at a time.
        let sources = sources.into_group_map();
        for turn in 0..sources.values().map(Vec::len).max().unwrap_or(0) {
            let metrics =
                |source: &Field| match sources.get(&source.id).and_then(|own| own.get(turn)) {
                    Some((position, field, kind, result)) => (0..count)
                        .map(|at| enclosing(field, kind, range(at, *position, result)))
                        .collect(),
                    None => vec![ColumnMetrics::default(); count],
                };
            kept = &kept & &self.test(UInt64Array::from_value(1, count), metrics)?;
        }
        Ok(kept)
    }

    fn test(
        &self,
        rows: UInt64Array,
        metrics: impl Fn(&Field) -> Vec<ColumnMetrics>,
    ) -> Result<BooleanBuffer> {
        let count = rows.len();
        let column = |&(leaf, field): &(&Leaf, Option<&Field>)| {
            let unknown = || vec![ColumnMetrics::default(); count];
            to_column_stats(&field.map_or_else(unknown, &metrics), field, leaf)
        };
        let stats = || {
            Ok(FileStats {
                num_records: rows.clone(),
                columns: self.leaves.iter().map(column).collect(),
            })
        };
        // With no partition columns, the filter reads nothing of the file rows but their number.
        self.filter.keep_by(&batch::assemble(Arc::new(Schema::empty()), vec![], count)?, &stats)
    }
}

/// The metrics of a column of type `source` in a range of partitions, as if that were one row.
fn enclosing(
    field: &PartitionField,
    source: &Primitive,
    (range, is_null): PartitionRange,
) -> ColumnMetrics {
    let (has_wrapped, [lower, upper]) = (field.transform.may_have_wrapped(&range), range);
    let lower = lower.filter(|_| !has_wrapped).map(|own| field.transform.lower_bound(&own, source));
    let upper = upper.map(|own| field.transform.upper_bound(&own, source));
    ColumnMetrics { bounds: [lower.flatten(), upper.flatten()], nulls: is_null.map(u64::from) }
}

/// The buckets of some values of a column, if `transform` makes buckets.
fn buckets_of(values: &ArrayRef, source: &Field, transform: &Transform) -> Option<BTreeSet<i64>> {
    let kind = source.primitive().filter(|_| matches!(transform, Transform::Bucket(_)))?;
    let bucket = |value| match (value, kind) {
        (Datum::Bytes(text), Primitive::Uuid) => {
            transform.bucket(&Datum::Bytes(Uuid::try_parse_ascii(&text).ok()?.into()), kind)
        }
        (value, _) => transform.bucket(&value, kind),
    };
    Datum::all_of(values)?.into_iter().flatten().map(bucket).collect()
}
