//! Listing the data files of a snapshot.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::catalog::CatalogTable;
use super::definition::Definition;
use super::deletes::Deletes;
use super::file_row::{FileBatcher, RECORDED_PATH, file_row};
use super::manifest::{Content, Entries, Manifest, read_entries, read_manifests};
use super::metadata_file::MetadataFile;
use super::prune::Pruning;
use super::read_set::ReadSet;
use super::spec::{AsOf, Field, Snapshot};
use crate::engine::exec::{Emitter, Run};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::pause::pause;
use crate::table::{
    FileAction, FileFilter, FileIndex, FileSummary, Leaf, ReplayExec, TableDefinition,
    TableSnapshot, Version,
};

/// How many manifests are read at once.
const MANIFESTS_AHEAD: usize = 4;

/// Some entries, and the positions of those that are wanted.
type KeptEntries = (Entries, Vec<usize>);

/// Streams a snapshot's manifests as file rows.
///
/// # Algorithm
///
/// 1. The delete manifests are read, and the delete files that pruning keeps go to [`Deletes`].
/// 2. The data manifests are read and pruned. If no delete file was kept, their files are emitted as
///    they come. Otherwise they pass through [`Deletes`], which gives each its deletion vector.
#[derive(Debug, Clone)]
pub(super) struct ManifestIndex {
    pub definition: Arc<Definition>,
    /// An empty table has none.
    pub snapshot: Option<Snapshot>,
    pub file: Arc<MetadataFile>,
    /// A table that was opened by its path has none.
    pub table: Option<Arc<CatalogTable>>,
}

impl MetadataFile {
    /// One of its snapshots. Those of a `table` of a catalog can be written to.
    pub(crate) fn snapshot(
        self: &Arc<Self>,
        as_of: &AsOf,
        table: Option<&Arc<CatalogTable>>,
    ) -> Result<Arc<TableSnapshot>> {
        let (snapshot, schema) = self.table.resolve(as_of)?;
        let mut definition = Definition::try_new(&self.table, schema.clone())?;
        definition.has_lineage =
            self.table.format_version >= 3 && snapshot.is_none_or(|own| own.first_row_id.is_some());
        let (snapshot, file, table) = (snapshot.cloned(), Arc::clone(self), table.cloned());
        Ok(ManifestIndex { definition: Arc::new(definition), snapshot, file, table }
            .into_snapshot())
    }
}

/// A snapshot for a `delete`, `update` or `merge`, which each have properties of their own.
pub(crate) fn for_statement(base: &TableSnapshot, statement: &str) -> Result<Arc<TableSnapshot>> {
    let index = ManifestIndex::of(base)?;
    index.under(Arc::new(Definition {
        statement: statement.into(),
        ..Definition::clone(&index.definition)
    }))
}

impl ManifestIndex {
    pub(super) fn of(snapshot: &TableSnapshot) -> Result<Arc<Self>> {
        let index: Arc<dyn Any + Send + Sync> = Arc::clone(&snapshot.index) as _;
        index.downcast().map_err(|_| internal_datafusion_err!("a snapshot is not Iceberg's"))
    }

    fn into_snapshot(self) -> Arc<TableSnapshot> {
        Arc::new(TableSnapshot {
            store: Arc::clone(&self.file.paths.store),
            version: self.version(),
            definition: Arc::clone(&self.definition) as _,
            index: Arc::new(self),
        })
    }

    pub(super) fn version(&self) -> Version {
        self.snapshot.as_ref().map_or(0, |own| own.sequence_number)
    }

    /// The number and the bytes of the delete files that are not of one data file.
    pub(super) async fn shared_deletes(&self, budget: &Budget) -> Result<(u64, u64)> {
        let (mut files, mut bytes) = (0, 0_u64);
        let Some(snapshot) = &self.snapshot else { return Ok((files, bytes)) };
        let mut batches = self.entries(snapshot, true, None, budget)?;
        while let Some((entries, rows)) = batches.try_next().await? {
            for row in rows.into_iter().filter(|&row| entries.only_target(row).is_none()) {
                files += 1;
                bytes = bytes.saturating_add_signed(entries.size(row).unwrap_or(0));
            }
            pause().await;
        }
        Ok((files, bytes))
    }

    /// A data file's row. A statement that may change it needs its recorded path, and maintenance
    /// its age.
    fn data_file(
        &self,
        entries: &Entries,
        row: usize,
        fields: &[&Field],
        request: &ReplayExec,
    ) -> Result<FileAction> {
        let Content::Data = entries.content(row)? else {
            bail!(Damaged, "a data manifest has the delete file '{}'", entries.path(row)?);
        };
        let mut file = file_row(entries, row, fields, &self.file.paths)?;
        if request.is_target {
            let path = Some(entries.path(row)?.to_owned());
            file.partition_values.get_or_insert_default().insert(RECORDED_PATH.to_owned(), path);
        }
        let added_by = self.file.table.snapshot(entries.snapshot_id(row).into());
        Ok(FileAction { modification_time: added_by.map(|own| own.timestamp_ms), ..file })
    }

    /// The entries of the delete manifests, or of the data manifests.
    fn entries<'a>(
        &'a self,
        snapshot: &Snapshot,
        are_deletes: bool,
        pruning: Option<&'a Pruning>,
        budget: &'a Budget,
    ) -> Result<BoxStream<'a, Result<KeptEntries>>> {
        let open = move |manifest: Manifest| {
            let is_wanted = manifest.has_deletes == are_deletes
                && manifest.live_files() != Some(0)
                && pruning.map_or(Ok(true), |own| own.keeps_manifest(&manifest))?;
            is_wanted
                .then(|| read_entries(manifest, &self.definition.table, &self.file.paths, budget))
                .transpose()
        };
        let prune = move |entries: Entries| {
            let rows = pruning.map_or_else(
                || Ok(entries.live.clone()),
                |own| {
                    if are_deletes {
                        own.by_partition(&entries)
                    } else {
                        own.by_partition_and_metrics(&entries)
                    }
                },
            );
            future::ready(rows.map(|rows| (entries, rows)))
        };
        let manifests = read_manifests(snapshot, &self.file.paths, budget)?;
        let opened = manifests.try_filter_map(move |own| future::ready(open(own))).boxed();
        // A manifest's reader starts when it is opened, so those of a chunk run together.
        let ahead = opened.ready_chunks(MANIFESTS_AHEAD).flat_map(stream::iter).boxed();
        Ok(ahead.try_flatten().and_then(prune).boxed())
    }
}

#[async_trait]
impl FileIndex for ManifestIndex {
    async fn list(
        self: Arc<Self>,
        request: Arc<ReplayExec>,
        run: Run,
        output: Emitter,
    ) -> Result<()> {
        if self.table.is_some() {
            ReadSet::note(&request, &run);
        }
        let Some(snapshot) = &self.snapshot else { return Ok(()) };
        let pruning = request.filter.as_deref().and_then(|own| Pruning::new(&self.definition, own));
        let mut deletes = Deletes::new(&self.definition, &self.file.paths, &run);
        let mut batches = self.entries(snapshot, true, pruning.as_ref(), &run.budget)?;
        while let Some((entries, rows)) = batches.try_next().await? {
            rows.into_iter().try_for_each(|row| deletes.add_delete_file(&entries, row))?;
            pause().await;
        }

        let leaves = request.summary.iter().flatten();
        let fields =
            Vec::from_iter(leaves.filter_map(|leaf| self.definition.columns.field_at(&leaf.path)));
        let mut batcher = FileBatcher::new(&run.budget);
        let mut batches = self.entries(snapshot, false, pruning.as_ref(), &run.budget)?;
        while let Some((entries, rows)) = batches.try_next().await? {
            for row in rows {
                let file = self.data_file(&entries, row, &fields, &request)?;
                match deletes.is_empty() {
                    true => output.emit_some(batcher.push(file)?).await?,
                    false => deletes.add_data_file(file)?,
                }
            }
            output.emit_some(batcher.flush()?).await?;
            pause().await;
        }
        for batch in deletes.apply().await?.into_batches() {
            output.emit(batch?).await?;
        }
        Ok(())
    }

    async fn summarize(
        self: Arc<Self>,
        _: Option<&dyn FileFilter>,
        _: &[Leaf],
        _: bool,
        _: &Budget,
    ) -> Option<FileSummary> {
        let rows = self.snapshot.as_ref().map_or(Some(0), Snapshot::stored_rows);
        Some(FileSummary { live_rows: rows.map(|rows| rows as f64), bounds: None })
    }

    fn under(&self, definition: Arc<dyn TableDefinition>) -> Result<Arc<TableSnapshot>> {
        Ok(Self { definition: Definition::of(definition)?, ..self.clone() }.into_snapshot())
    }

    async fn later(&self, version: Version) -> Result<Arc<TableSnapshot>> {
        let table =
            self.table.as_ref().ok_or_else(|| internal_datafusion_err!("it has no catalog"))?;
        let file = table.latest().await?;
        let mut line = file.table.ancestors(file.table.current_snapshot_id);
        let snapshot = line.find(|own| own.sequence_number == version).cloned();
        if snapshot.is_none() || *file.table.schema(None)? != self.definition.columns {
            bail!(Conflict, "it was altered or rolled back during maintenance; call that again");
        }
        drop(line);
        let has_lineage = snapshot.as_ref().is_some_and(|own| own.first_row_id.is_some());
        let definition = Definition::try_new(&file.table, self.definition.columns.clone())?;
        let definition = Arc::new(Definition { has_lineage, ..definition });
        Ok(Self { definition, snapshot, file, table: Some(Arc::clone(table)) }.into_snapshot())
    }

    /// Iceberg has no checkpoints: each snapshot lists all of its manifests.
    async fn checkpoint_need(&self, budget: &Budget) -> Result<(u64, Option<String>)> {
        let (files, _) = self.shared_deletes(budget).await?;
        let reason =
            || format!("{files} of its delete files must be matched to rows by every scan");
        Ok((0, (files > 0).then(reason)))
    }

    #[cfg(feature = "distributed")]
    fn landmark(&self) -> Option<String> {
        let list = self.file.paths.logged(self.snapshot.as_ref()?.manifest_list.as_ref()?).ok()?;
        match self.file.store().whereabouts(&list) {
            crate::storage::CandidatePaths::At(path) => Some(path),
            crate::storage::CandidatePaths::AnyOf(_) => None,
        }
    }
}
