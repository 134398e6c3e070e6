//! Updating a file's columns without decoding its others.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::error::Result;
use itertools::Itertools;

use super::edits::{Edits, Overlay, PART_COLUMNS};
use crate::engine::memory::{Budget, InputLimit, Share, SpoolGroup};
use crate::pause::pause;
use crate::scan::{FileReader, RowGroup, open_parquet};
use crate::storage::{NewFiles, ParquetFile, encode_path};
use crate::table::{
    ActionPurpose, FileAction, ParquetFormat, StatsEncoder, StringMap, TableSchema, TableSnapshot,
    now_millis, tags,
};
use crate::types::{LegacyCalendar, has_times};
use crate::write::{BloomColumns, EncodedChunk, Origin, Splice, StreamedColumn};

/// What patching a file holds for each column that it is encoding: pages, a dictionary and a codec.
const COLUMN_BYTES: usize = 4 << 20;
/// What patching a file holds apart from its columns, and in addition for an object store.
const FILE_BYTES: usize = 4 << 20;
const REMOTE_BYTES: usize = 16 << 20;

/// Writes copies of files, with the same row groups and positions, in which some columns differ.
///
/// # Algorithm
///
/// For each row group, the changed columns are encoded a few at a time, from the edits and the old
/// values of the other rows. Deleted rows keep theirs. Those chunks are then written among the old
/// file's others, which are copied byte for byte.
///
/// # When memory runs out
///
/// Encoded pages spill until their row group is written. [`Self::workers`] says how many files fit
/// in a quarter of the limit.
pub(super) struct Patcher {
    base: Arc<TableSnapshot>,
    changed: Arc<[usize]>,
    passes: Vec<PatchPass>,
    /// Reads no column, for a row group in which no old value is needed.
    positions: FileReader,
    stats: Arc<dyn StatsEncoder>,
    format: ParquetFormat,
    bloom_columns: BloomColumns,
    files: Arc<NewFiles>,
    budget: Budget,
}

/// One pass over a row group, which encodes the stored columns of one part of the [`Edits`].
struct PatchPass {
    part: usize,
    columns: Vec<usize>,
    reader: FileReader,
}

/// A file that can be patched.
pub(super) struct Patch {
    old: ParquetFile,
    fields: Fields,
    columns: Vec<Origin>,
    edits: Arc<Edits>,
    /// The share of a row's bytes that will be in the changed columns.
    pub changed_share: f64,
}

impl Patcher {
    pub(crate) fn try_new(
        base: &Arc<TableSnapshot>,
        changed: &Arc<[usize]>,
        files: Arc<NewFiles>,
        budget: &Budget,
    ) -> Result<Self> {
        let (table, stored) = (&base.definition, base.definition.schema().stored_columns());
        let reader = |columns| {
            FileReader::try_new(base, columns)?.unchecked().map(FileReader::with_positions)
        };
        let mut passes = vec![];
        for (part, columns) in changed.chunks(PART_COLUMNS).enumerate() {
            let columns: Vec<_> = columns.iter().copied().filter(|c| stored.contains(c)).collect();
            if !columns.is_empty() {
                passes.push(PatchPass { part, reader: reader(columns.clone())?, columns });
            }
        }
        Ok(Self {
            base: Arc::clone(base),
            changed: Arc::clone(changed),
            passes,
            positions: reader(vec![])?,
            stats: table.stats_encoder()?,
            format: table.parquet_format()?,
            bloom_columns: BloomColumns::of(&**table)?,
            files,
            budget: budget.clone(),
        })
    }

    fn table(&self) -> &TableSchema {
        self.base.definition.schema()
    }

    fn bytes_for_a_file(&self) -> usize {
        let remote = if self.base.store.is_local() { 0 } else { REMOTE_BYTES };
        FILE_BYTES + remote + COLUMN_BYTES * self.changed.len().min(PART_COLUMNS)
    }

    /// How many files to patch at once. Each spends much of its time waiting for storage.
    fn workers(&self) -> usize {
        (self.budget.share(Share::Patches) / self.bytes_for_a_file())
            .clamp(1, 2 * self.budget.threads())
    }

    /// Like [`Self::workers`], for files such as this. A patch holds the old footer, and the new one
    /// twice while it is written.
    pub(super) fn workers_for(&self, patch: &Patch) -> usize {
        let footers = self.budget.share(Share::Patches) / (3 * patch.old.footer_bytes()).max(1);
        footers.clamp(1, self.workers())
    }

    /// Reads a file's footer, unless its rows move to another partition. It cannot be patched
    /// either if that footer is huge, if a column that would be copied still has a type that the table
    /// has widened, or if new dates would stand beside some in Spark's legacy calendar, since a file
    /// has one calendar.
    pub(super) async fn prepare(
        &self,
        file: &FileAction,
        edits: &Arc<Edits>,
    ) -> Result<Option<Patch>> {
        let table = self.table();
        for (&column, value) in
            table.partition_columns.iter().zip(self.positions.partition_values(file)?)
        {
            for values in edits.values(column) {
                if distinct(&values?, &value.to_scalar()?)?.true_count() > 0 {
                    return Ok(None);
                }
                pause().await;
            }
        }
        let old = open_parquet(&self.base.store, file, &self.budget).await?;
        if old.footer_bytes() > self.budget.allowance(InputLimit::Footer) * 3 / 2 {
            return Ok(None);
        }
        let is_legacy = LegacyCalendar::of(old.metadata()).is_some();
        let (fields, mut columns, mut replaced) =
            (old.fields(|path| path.len() == 1)?, vec![], vec![]);
        for column in table.stored_columns() {
            let wanted = &table.physical.fields()[column];
            let found = table.matching.find(&fields, wanted, column);
            if self.changed.binary_search(&column).is_ok() {
                if is_legacy && has_times(wanted) {
                    return Ok(None);
                }
                replaced.extend(found.map(Origin::Copied));
                columns.push(Origin::Encoded(table.stored_field(column)));
            } else if let Some(at) = found {
                let is_same = fields[at].data_type().equals_datatype(wanted.data_type());
                if !is_same && self.base.definition.was_widened(column) {
                    return Ok(None);
                }
                columns.push(Origin::Copied(at));
            }
        }
        let changed_share = changed_share(&old, &fields, &columns, &replaced, edits);
        let patch = Patch { old, fields, columns, edits: Arc::clone(edits), changed_share };
        Ok(Some(patch).filter(|patch| !patch.columns.is_empty()))
    }

    /// Writes the copy, and returns its `add`, which has the old file's deletion vector.
    pub(crate) async fn write(&self, file: FileAction, patch: Patch) -> Result<FileAction> {
        let (Patch { old, fields, columns, edits, .. }, budget) = (patch, &self.budget);
        let _memory =
            budget.hold("Weir patch", COLUMN_BYTES * self.changed.len().min(PART_COLUMNS));
        let old = Arc::new(old.with_page_index(budget).await?);
        let folder =
            self.base.definition.folder(&file.partition_values.clone().unwrap_or_default());
        let (path, mut splice) =
            Splice::start(&old, &fields, &columns, &folder, &self.files, budget)?;

        let mut overlays: Vec<_> =
            self.passes.iter().map(|pass| Overlay::of_part(&edits, pass.part)).collect();
        for (index, first) in old.first_rows().into_iter().enumerate() {
            let rows = old.group_rows(index) as u64;
            if rows == 0 {
                continue;
            }
            let is_all_new = edits.rows.range_cardinality(first..first + rows) == rows;
            let cap = budget.share(Share::PatchPages) / self.workers();
            let pages = SpoolGroup::new(budget, "Weir encoded pages", cap);
            let mut chunks = vec![];
            for (pass, overlay) in self.passes.iter().zip(&mut overlays) {
                let reader = if is_all_new { &self.positions } else { &pass.reader };
                let group = reader.whole_group(&old, &file, index, first, budget)?;
                chunks.extend(self.encode(&group, reader, overlay, &pass.columns, &pages).await?);
            }
            splice = splice.append(index, chunks).await?;
        }

        let written = splice.finish().await?;
        let field = |column: &Origin| match column {
            Origin::Copied(at) => Arc::clone(&fields[*at]),
            Origin::Encoded(field) => Arc::clone(field),
        };
        let (fields, changed): (Fields, Vec<_>) =
            (columns.iter().map(field).collect(), self.changed_fields().collect());
        let keeps_order = self.keeps_order(file.tags.as_ref());
        let mut tags = file.tags.clone().unwrap_or_default();
        tags.retain(|tag, _| tag == tags::FULL || keeps_order && tags::is_about_order(tag));
        Ok(FileAction {
            path: encode_path(&path),
            size: Some(written.size as i64),
            modification_time: Some(now_millis()),
            data_change: true,
            stats: Some(self.stats.of_patch(&written.footer, &fields, &changed, &file)?),
            tags: Some(tags).filter(|tags| !tags.is_empty()),
            clustering_provider: file.clustering_provider.filter(|_| keeps_order),
            partition_values: Some(file.partition_values.unwrap_or_default()),
            deletion_vector: file.deletion_vector,
            purpose: ActionPurpose::Patch,
            ..FileAction::default()
        })
    }

    async fn encode(
        &self,
        group: &RowGroup,
        reader: &FileReader,
        overlay: &mut Overlay,
        columns: &[usize],
        pages: &SpoolGroup,
    ) -> Result<Vec<EncodedChunk>> {
        let start = |&column: &usize| {
            let field = self.table().stored_field(column);
            let old_bytes = group.bloom_filter_size(field.name());
            let filter = self.bloom_columns.for_patch(&field, group.rows(), old_bytes);
            let mut encoder = StreamedColumn::new(field, self.format, pages);
            encoder.bloom_filter = filter;
            encoder
        };
        let mut encoders: Vec<_> = columns.iter().map(start).collect();
        let mut rows = group.read(reader, &self.budget).await?;
        while let Some(mut old) = rows.next().await? {
            while let Some(values) = overlay.next(&mut old, reader.projection(), columns)? {
                for (encoder, values) in encoders.iter_mut().zip(&values) {
                    encoder.write(values)?;
                }
                pause().await;
            }
        }
        encoders.into_iter().map(StreamedColumn::finish).flatten_ok().collect()
    }

    fn changed_fields(&self) -> impl Iterator<Item = FieldRef> {
        self.changed.iter().map(|&column| Arc::clone(&self.table().physical.fields()[column]))
    }

    /// Whether no column changes that the table is clustered by, or that a file's tags name.
    fn keeps_order(&self, tags: Option<&StringMap>) -> bool {
        let (table, clustering) = (self.table(), &self.base.definition.clustering());
        let is_named = |name: &String| {
            let quoted = serde_json::json!(name).to_string();
            tags.into_iter()
                .flat_map(|tags| tags.values().flatten())
                .any(|text| text.contains(&quoted))
        };
        !self.changed.iter().any(|&column| {
            let [logical, physical] =
                [&table.logical, &table.physical].map(|s| s.field(column).name());
            is_named(logical)
                || is_named(physical)
                || clustering.iter().any(|path| path.first() == Some(physical))
        })
    }
}

/// Estimates the share of a patched row's bytes that is in the changed columns. A row that is not
/// edited has the values of the old columns that are `replaced`.
fn changed_share(
    old: &ParquetFile,
    fields: &Fields,
    columns: &[Origin],
    replaced: &[Origin],
    edits: &Edits,
) -> f64 {
    let largest = (0..old.metadata().num_row_groups()).max_by_key(|&group| old.group_rows(group));
    let [copied, replaced] = [columns, replaced].map(|columns| {
        let leaves: Vec<_> = Origin::leaves(columns, fields).into_iter().flatten().collect();
        largest.map_or(0, |group| old.row_bytes(group, &leaves)) as f64
    });
    let edited = edits.rows.len() as f64 / old.rows().max(1) as f64;
    let changed = edited * edits.row_bytes() as f64 + (1.0 - edited) * replaced;
    changed / (changed + copied).max(1.0)
}
