//! Carrying the current snapshot's manifests over to the next: without the files that it removes,
//! and merged if they have piled up.

use std::collections::BTreeMap;

use datafusion::error::Result;
use futures::TryStreamExt;

use super::changes::{Changes, Totals, repeated_file};
use super::output::{ManifestSink, Manifests, Output, manifest_size};
use super::touched::{Fate, TouchedSet};
use crate::engine::memory::Budget;
use crate::iceberg::manifest::{
    Entries, Entry, FileKind, Manifest, Status, read_entries, read_manifests,
};
use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::spec::TableMetadata;
use crate::pause::pause;

const MERGES: &str = "commit.manifest-merge.enabled";
const MIN_COUNT_TO_MERGE: (&str, u64) = ("commit.manifest.min-count-to-merge", 100);

/// What a commit does to the old entries, besides its [`Changes`].
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Upkeep {
    /// Whether every old file goes, whichever snapshot has them by then.
    pub removes_all: bool,
    /// Whether any two small manifests are merged.
    pub merges_all: bool,
    /// The delete files that are not of one data file go, up to this sequence number.
    pub drops_shared_deletes: Option<i64>,
}

/// The manifests that the next snapshot keeps or has rewritten, and the files that have gone.
pub(super) struct CarriedOver {
    pub manifests: Manifests,
    pub removed: Totals,
}

/// Gives `None` if a file that the changes touch is no longer in the table.
///
/// Each set of touched files takes one pass, which reads every manifest and rewrites those that
/// lose a file. An append reads none, unless it merges them.
pub(super) async fn carry_over(
    output: Output<'_>,
    changes: &Changes,
    upkeep: Upkeep,
) -> Result<Option<CarriedOver>> {
    let mut manifests = current_manifests(output.table, output.budget).await?;
    let mut piles = Piles::find(&manifests, &output.table.table, upkeep.merges_all)?;
    let mut removed = Totals::default();
    for touched in changes.touched.sets(output.budget) {
        let pass = Pass { output, touched: touched?, upkeep };
        let (mut sink, mut found) = (ManifestSink::try_new(output)?, 0);
        for manifest in manifests.iter() {
            let manifest = manifest?;
            let loses_file = pass.search(&manifest, &mut found).await?;
            match loses_file || piles.has(&manifest) || !manifest.is_described() {
                true => pass.rewrite(manifest, &mut sink, &mut removed).await?,
                false => sink.done.push(&manifest)?,
            }
            pause().await;
        }
        if found > pass.touched.len() {
            return Err(repeated_file());
        } else if found < pass.touched.len() {
            return Ok(None);
        }
        manifests = sink.finish().await?;
        piles.small.clear();
    }
    Ok(Some(CarriedOver { manifests, removed }))
}

/// The manifests of a table's current snapshot that have a live file.
async fn current_manifests(table: &MetadataFile, budget: &Budget) -> Result<Manifests> {
    let mut manifests = Manifests::new(budget);
    if let Some(snapshot) = table.table.current_snapshot() {
        let mut listed = read_manifests(snapshot, &table.paths, budget)?;
        while let Some(manifest) = listed.try_next().await? {
            if manifest.live_files() != Some(0) {
                manifests.push(&manifest)?;
            }
        }
    }
    Ok(manifests)
}

/// How many manifests [`Upkeep::merges_all`] would merge.
pub(crate) async fn count_mergeable(table: &MetadataFile, budget: &Budget) -> Result<u64> {
    let manifests = current_manifests(table, budget).await?;
    Ok(Piles::find(&manifests, &table.table, true)?.small.values().sum())
}

/// The kinds of manifest, by spec and content, that have enough small ones to merge.
struct Piles {
    small: BTreeMap<(Option<i32>, bool), u64>,
    small_below: i64,
}

impl Piles {
    fn find(manifests: &Manifests, table: &TableMetadata, merges_all: bool) -> Result<Self> {
        let min_count = match merges_all {
            true => 2,
            false if table.property(MERGES, true)? => {
                table.property(MIN_COUNT_TO_MERGE.0, MIN_COUNT_TO_MERGE.1)?.max(2)
            }
            false => u64::MAX,
        };
        let mut this =
            Self { small: BTreeMap::new(), small_below: (manifest_size(table)? / 2) as i64 };
        for manifest in manifests.iter() {
            let Manifest { spec_id, has_deletes, length, .. } = manifest?;
            *this.small.entry((spec_id, has_deletes)).or_default() +=
                u64::from(length < this.small_below);
        }
        this.small.retain(|_, count| *count >= min_count);
        Ok(this)
    }

    fn has(&self, manifest: &Manifest) -> bool {
        manifest.length < self.small_below
            && self.small.contains_key(&(manifest.spec_id, manifest.has_deletes))
    }
}

struct Pass<'a> {
    output: Output<'a>,
    touched: TouchedSet,
    upkeep: Upkeep,
}

impl Pass<'_> {
    fn fate(&self, recorded_path: &str) -> Option<Fate> {
        self.touched.fate(&self.output.table.paths.logged(recorded_path).ok()?)
    }

    /// Whether the file of a live entry leaves the table.
    fn removes(&self, entries: &Entries, row: usize) -> Result<bool> {
        Ok(match (entries.kind(row)?, entries.only_target(row)) {
            _ if self.upkeep.removes_all => true,
            (FileKind::Data, _) => self.fate(entries.path(row)?) == Some(Fate::Removed),
            (_, Some(target)) => self.fate(target).is_some(),
            (_, None) => self.upkeep.drops_shared_deletes >= Some(entries.sequence(row)),
        })
    }

    /// Says whether a manifest loses a file, and counts the touched data files that it has.
    async fn search(&self, manifest: &Manifest, found: &mut usize) -> Result<bool> {
        let drops_deletes = manifest.has_deletes && self.upkeep.drops_shared_deletes.is_some();
        if self.touched.len() == 0 && !drops_deletes {
            return Ok(self.upkeep.removes_all);
        }
        let Output { table, budget, .. } = self.output;
        let (mut batches, mut loses_file) =
            (read_entries(manifest.clone(), &table.table, &table.paths, budget)?, false);
        while let Some(entries) = batches.try_next().await? {
            for &row in &entries.live {
                *found +=
                    usize::from(!manifest.has_deletes && self.fate(entries.path(row)?).is_some());
                loses_file = loses_file || self.removes(&entries, row)?;
            }
            pause().await;
        }
        Ok(loses_file)
    }

    async fn rewrite(
        &self,
        manifest: Manifest,
        sink: &mut ManifestSink<'_>,
        removed: &mut Totals,
    ) -> Result<()> {
        let Output { table, budget, snapshot_id, .. } = self.output;
        let mut batches = read_entries(manifest, &table.table, &table.paths, budget)?;
        while let Some(entries) = batches.try_next().await? {
            for row in 0..entries.len() {
                let entry = entries.entry(row)?;
                let entry = match entry.status {
                    // An earlier pass of this commit has deleted it.
                    Status::Deleted if entry.snapshot_id == snapshot_id => entry,
                    Status::Deleted => continue,
                    _ if self.removes(&entries, row)? => {
                        removed.add(&entry.file);
                        Entry { status: Status::Deleted, snapshot_id, ..entry }
                    }
                    _ => Entry { status: Status::Existing, ..entry },
                };
                sink.push(&entry).await?;
            }
            pause().await;
        }
        Ok(())
    }
}
