//! The checkpoint and the commits that make up a version.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use super::files::{Checkpoint, JsonFile, LOG_FOLDER, checksum_path, commit_path};
use crate::storage::{Listed, Store, file_name};
use crate::table::Version;

/// The files of one version: perhaps a checkpoint, and every commit after it.
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub checkpoint: Option<Checkpoint>,
    pub version: Version,
    /// The last and the first version of each log compaction file.
    pub(super) compactions: Arc<BTreeSet<(Version, Version)>>,
    pub(super) commit_metas: CommitFileMetas,
    /// The last version that was seen to have a `.crc`.
    pub(super) last_checksum: Option<Version>,
    /// Whether the log has a `DROP_MARKER`.
    pub(super) is_dropped: bool,
}

/// The object metadata of up to two commit files, from a listing. It shows if one is replaced.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CommitFileMetas(pub [Option<(Version, Listed)>; 2]);

impl CommitFileMetas {
    pub(super) fn of(self, version: Version) -> Option<Listed> {
        self.0.into_iter().flatten().find(|(own, _)| *own == version).map(|(_, info)| info)
    }
}

/// The object metadata of a commit file, if it exists. A remote store is asked by a listing, whose
/// modification times may be more precise than those of a HEAD request.
pub(super) async fn commit_meta(store: &Store, version: Version) -> Result<Option<Listed>> {
    let (path, mut found) = (commit_path(version), None);
    if store.is_local() {
        return Ok(store.object(&path)?.head().await?.map(|info| Listed { info, tag: 0 }));
    }
    let visit = |name: &str, info| {
        found = info;
        if name == file_name(&path) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let is_listed = store.list(LOG_FOLDER, &format!("{version:020}"), visit).await?.is_break();
    Ok(found.filter(|_| is_listed))
}

impl Segment {
    pub(crate) fn commits(&self) -> RangeInclusive<Version> {
        self.checkpoint.map_or(0, |checkpoint| checkpoint.version + 1)..=self.version
    }

    /// A commit file's object metadata: from this segment's listing if known, or else fetched now.
    pub(super) async fn commit_meta(
        &self,
        store: &Store,
        version: Version,
    ) -> Result<Option<Listed>> {
        match self.commit_metas.of(version) {
            Some(info) => Ok(Some(info)),
            None => commit_meta(store, version).await,
        }
    }

    /// The segment of another version that has the same checkpoint.
    pub(crate) fn up_to(&self, version: Version) -> Self {
        Self { version, ..self.clone() }
    }

    /// The commit files and log compaction files that cover the segment's commits, newest first.
    pub(crate) fn json_files(&self) -> impl Iterator<Item = JsonFile> + Send + use<> {
        self.json_files_from(*self.commits().start())
    }

    /// Like `json_files`, but only for the commits from `first` on.
    pub(super) fn json_files_from(
        &self,
        first: Version,
    ) -> impl Iterator<Item = JsonFile> + Send + use<> {
        let (compactions, mut next) = (Arc::clone(&self.compactions), Some(self.version));
        std::iter::from_fn(move || {
            let last = next.filter(|&last| last >= first)?;
            let longest = compactions.range((last, first)..=(last, last)).next().map(|own| own.1);
            next = longest.unwrap_or(last).checked_sub(1);
            Some(longest.map_or(JsonFile::Commit(last), |start| JsonFile::Compacted(start, last)))
        })
    }

    /// The paths of the JSON files from `first` on, of the version's `.crc` if it has one, and then
    /// of the checkpoint if `has_checkpoint`.
    pub(super) fn paths_from(
        &self,
        first: Version,
        has_checkpoint: bool,
    ) -> BoxStream<'static, String> {
        let checkpoint =
            self.checkpoint.filter(|_| has_checkpoint).into_iter().flat_map(Checkpoint::paths);
        let checksum = self.last_checksum.filter(|&last| last == self.version).map(checksum_path);
        let commits = self.json_files_from(first).map(JsonFile::path);
        stream::iter(commits.chain(checksum).chain(checkpoint)).boxed()
    }
}

/// The version of the next commit: 0 if the table does not exist yet.
pub(crate) fn version_after(newest: Option<&Segment>) -> Version {
    newest.map_or(0, |newest| newest.version + 1)
}
