//! Finding the column that a table's files are laid out by, so that compaction keeps the layout.

use datafusion::arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;

use super::candidate::groups;
use crate::table::{Leaf, TableDefinition, file_rows};

/// How many columns are considered.
const MAX_LEAVES: usize = 32;

/// A column whose min/max ranges seldom overlap between the files of a partition.
pub(super) struct LayoutKey {
    leaf: Leaf,
    converter: RowConverter,
}

impl LayoutKey {
    /// The column whose ranges overlap least in a sample of candidates, if any overlaps seldom
    /// enough. Ties go to the column that best follows modification time, and then to the first.
    pub(crate) fn find(sample: &RecordBatch, table: &dyn TableDefinition) -> Result<Option<Self>> {
        let mut leaves = table.stats_encoder()?.leaves();
        leaves.truncate(MAX_LEAVES);
        let stats = table.statistics(sample, &leaves);
        let groups = groups(sample);
        let times = sample.column(file_rows::MODIFICATION_TIME).as_primitive::<Int64Type>();
        let mut best = None;
        for (leaf, bounds) in leaves.into_iter().zip(stats.columns) {
            let converter = RowConverter::new(vec![SortField::new(leaf.data_type.clone())])?;
            let is_known = |file| bounds.min.is_valid(file) && bounds.max.is_valid(file);
            let min = converter.convert_columns(std::slice::from_ref(&bounds.min))?;
            let max = converter.convert_columns(std::slice::from_ref(&bounds.max))?;
            let mut files: Vec<_> = (0..sample.num_rows()).collect();
            files.sort_by_key(|&file| (groups.value(file), min.row(file), times.value(file)));

            let (mut pairs, mut apart, mut in_turn) = (0, 0, 0);
            for (&a, &b) in files.iter().zip(files.iter().skip(1)) {
                if groups.value(a) == groups.value(b) {
                    pairs += 1;
                    apart += usize::from(
                        is_known(a) && max.row(a) <= min.row(b) && min.row(a) < max.row(b),
                    );
                    in_turn += usize::from(times.value(a) <= times.value(b));
                }
            }
            let score = [apart, in_turn].map(|count| (10 * count + pairs / 2) / pairs.max(1));
            if score[0] >= 5 && best.as_ref().is_none_or(|(best, _)| score > *best) {
                best = Some((score, Self { leaf, converter }));
            }
        }
        Ok(best.map(|(_, key)| key))
    }

    /// Each file's minimum in the column, as comparable bytes.
    pub(super) fn places(
        &self,
        files: &RecordBatch,
        table: &dyn TableDefinition,
    ) -> Result<BinaryArray> {
        let stats = table.statistics(files, std::slice::from_ref(&self.leaf));
        let least: Vec<_> = stats.columns.into_iter().map(|bounds| bounds.min).collect();
        Ok(self.converter.convert_columns(&least)?.try_into_binary()?)
    }
}
