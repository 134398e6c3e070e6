//! Listing the data files of a snapshot.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::definition::Definition;
use super::deletes::Deletes;
use super::file_row::{FileBatcher, file_row};
use super::manifest::{Content, Entries, Manifest, read_entries, read_manifests};
use super::paths::Paths;
use super::prune::Pruning;
use super::spec::Snapshot;
use crate::engine::exec::{Emitter, Run};
use crate::engine::memory::{Budget, Reservation};
use crate::error::bail;
use crate::pause::pause;
use crate::table::{FileFilter, FileIndex, FileSummary, Leaf, ReplayExec};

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
#[derive(Debug)]
pub(super) struct ManifestIndex {
    pub definition: Arc<Definition>,
    /// An empty table has none.
    pub snapshot: Option<Snapshot>,
    pub paths: Paths,
    /// That of the table's metadata.
    pub _memory: Arc<Reservation>,
}

impl ManifestIndex {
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
                && manifest.live_files != Some(0)
                && pruning.map_or(Ok(true), |own| own.keeps_manifest(&manifest))?;
            is_wanted
                .then(|| read_entries(manifest, &self.definition.table, &self.paths, budget))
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
        let manifests = read_manifests(snapshot, &self.paths, budget)?;
        let manifests = manifests.map_ok(|some| stream::iter(some).map(Ok)).try_flatten().boxed();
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
        let Some(snapshot) = &self.snapshot else { return Ok(()) };
        let pruning = request.filter.as_deref().map(|own| Pruning::new(&self.definition, own));
        let mut deletes = Deletes::new(&self.definition, &self.paths, &run);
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
                let Content::Data = entries.content(row)? else {
                    bail!(Damaged, "a data manifest has the delete file '{}'", entries.path(row)?);
                };
                let file = file_row(&entries, row, &fields, &self.paths)?;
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
}
