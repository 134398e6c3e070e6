//! A table at one version.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::Deserialize;

use super::cache::FileCache;
use super::checkpoint;
use super::commit::CommitReader;
use super::files::Checkpoint;
use super::listing::{check_no_later_checksum, dropped};
use super::segment::{Segment, commit_meta};
use crate::delta::protocol::action::{DomainMetadata, Metadata, Protocol};
use crate::delta::protocol::checksum::Totals;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::features;
use crate::engine::memory::Budget;
use crate::error::{error, in_table};
use crate::storage::{Listed, Store};
use crate::table::Version;
use crate::zone::Zone;

/// A version of a table: its definition, and where to replay its files from.
#[derive(Debug, Clone)]
pub(crate) struct Snapshot {
    pub store: Arc<Store>,
    pub segment: Segment,
    pub definition: Arc<Definition>,
    /// The definition exactly as logged, to check the `.crc`. Unknown after [`Self::advanced_to`].
    pub logged: Option<Arc<Definition>>,
    /// The commit file's object metadata. It tells this version from one of the same number in a
    /// table that has replaced this one.
    last_commit: Option<Listed>,
    pub(super) cache: Arc<FileCache>,
    /// The latest version that is known to agree with its `.crc`, and that version's totals.
    pub(super) last_checked: Arc<Mutex<Option<(Version, Totals)>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DefinitionLine {
    protocol: Option<Protocol>,
    meta_data: Option<Metadata>,
    domain_metadata: Option<DomainMetadata>,
}

/// The parts of a definition found so far, while the log is read from newest to oldest.
#[derive(Default)]
struct FoundDefinition {
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    clustering: Option<Vec<Vec<String>>>,
}

impl FoundDefinition {
    /// Fills in, from older lines, the parts that have not been found yet.
    fn fall_back_on(&mut self, older: Vec<DefinitionLine>) {
        for DefinitionLine { protocol, meta_data, domain_metadata } in older {
            self.protocol = self.protocol.take().or(protocol);
            self.metadata = self.metadata.take().or(meta_data);
            self.clustering =
                self.clustering.take().or_else(|| domain_metadata?.clustering_columns());
        }
    }

    fn has_actions(&self) -> bool {
        self.protocol.is_some() && self.metadata.is_some()
    }

    fn lacks_clustering(&self) -> bool {
        self.clustering.is_none()
            && self.protocol.as_ref().is_some_and(|p| p.supports(features::CLUSTERING))
    }

    async fn read_checkpoint(
        &mut self,
        store: &Store,
        found: Checkpoint,
        kinds: &[checkpoint::ActionKind],
        budget: &Budget,
    ) -> Result<()> {
        let visit = |lines| {
            self.fall_back_on(lines);
            Ok(())
        };
        checkpoint::for_each_line(store, found, kinds, budget, visit).await
    }

    /// Builds the definition, taking from `old` each part that was not found.
    fn finish(self, old: Option<&Arc<Definition>>) -> Result<Arc<Definition>> {
        if let (Some(old), Self { protocol: None, metadata: None, clustering: None }) = (old, &self)
        {
            return Ok(Arc::clone(old));
        }
        let missing = |action| error!(Damaged, "its log has no {action} action");
        let protocol = self.protocol.or_else(|| Some(old?.protocol.clone()));
        let metadata = self.metadata.or_else(|| Some(old?.metadata.clone()));
        let clustering =
            self.clustering.or_else(|| Some(old?.clustering.clone())).unwrap_or_default();
        let definition = Definition::try_new(
            protocol.ok_or_else(|| missing("protocol"))?,
            metadata.ok_or_else(|| missing("metaData"))?,
        )?;
        Ok(Arc::new(Definition { clustering, ..definition }))
    }
}

impl Snapshot {
    pub(crate) fn version(&self) -> Version {
        self.segment.version
    }

    /// Whether this version's commit file is still the one that was read. If the log has been
    /// cleaned past it, or the table replaced, the next version's file name may be free even though
    /// a commit there would not follow this snapshot.
    pub(crate) async fn is_intact(&self) -> Result<bool> {
        if self.last_commit.is_none() {
            let newest = Segment::latest(&self.store, None).await?;
            return Ok(newest.is_some_and(|newest| newest.checkpoint == self.segment.checkpoint));
        }
        Ok(commit_meta(&self.store, self.version()).await? == self.last_commit)
    }

    /// The snapshot of a later version with the same definition, bar identity high-water marks.
    pub(crate) async fn advanced_to(&self, segment: Segment) -> Result<Arc<Self>> {
        let last_commit = segment.commit_meta(&self.store, segment.version).await?;
        Ok(Arc::new(Self { segment, logged: None, last_commit, ..self.clone() }))
    }

    /// This snapshot, with its files read under another definition.
    pub(crate) fn with_definition(&self, definition: Arc<Definition>) -> Arc<Self> {
        Arc::new(Self { definition, ..self.clone() })
    }

    /// This snapshot, reading timestamp partition values with no offset in the session's time zone.
    pub(crate) fn in_zone(self: &Arc<Self>, session: &ConfigOptions) -> Result<Arc<Self>> {
        if self.definition.schema.instant_partition_columns().next().is_none() {
            return Ok(Arc::clone(self));
        }
        let mut definition = Definition::clone(&self.definition);
        definition.partition_zone = Zone::of(session)?;
        Ok(self.with_definition(Arc::new(definition)))
    }

    /// This snapshot with the row id and row commit version columns, if the table tracks rows.
    pub(crate) fn with_row_ids(&self) -> Arc<Self> {
        let tracked = self.definition.with_row_ids();
        self.with_definition(tracked.unwrap_or_else(|| Arc::clone(&self.definition)))
    }

    /// Whether `segment` continues this snapshot: this version's commit file is unchanged, and the
    /// segment is of the same version or has every commit since.
    async fn is_continued_by(&self, segment: &Segment) -> Result<bool> {
        let version = self.version();
        Ok(self.last_commit.is_some()
            && (version == segment.version || segment.commits().contains(&(version + 1)))
            && self.last_commit == segment.commit_meta(&self.store, version).await?)
    }

    /// Reads the protocol and metadata of `segment`. Given an `earlier` snapshot that leads to the
    /// segment, reads only the commits after that snapshot.
    pub(super) async fn load(
        store: &Arc<Store>,
        segment: Segment,
        earlier: Option<&Self>,
        budget: &Budget,
    ) -> Result<Self> {
        let last_commit = match earlier.filter(|earlier| earlier.version() == segment.version) {
            Some(same) => same.last_commit,
            None => segment.commit_meta(store, segment.version).await?,
        };
        let mut found = FoundDefinition::default();
        let first = earlier.map_or(*segment.commits().start(), |earlier| earlier.version() + 1);
        let mut commits = CommitReader::open_each(store, segment.json_files_from(first));
        while (!found.has_actions() || found.lacks_clustering())
            && let Some(mut commit) = commits.try_next().await?
        {
            while let Some(lines) = commit.next().await? {
                found.fall_back_on(lines);
            }
        }
        if let Some(older) = segment.checkpoint.filter(|_| earlier.is_none()) {
            if !found.has_actions() {
                let kinds = [checkpoint::PROTOCOL, checkpoint::METADATA];
                found.read_checkpoint(store, older, &kinds, budget).await?;
            }
            if found.lacks_clustering() {
                found.read_checkpoint(store, older, &[checkpoint::DOMAIN], budget).await?;
            }
        }
        let definition = found.finish(earlier.map(|earlier| &earlier.definition))?;
        let cache = earlier.map(|earlier| Arc::clone(&earlier.cache)).unwrap_or_default();
        let last_checked = earlier.map(|old| Arc::clone(&old.last_checked)).unwrap_or_default();
        let (store, logged) = (Arc::clone(store), Some(Arc::clone(&definition)));
        Ok(Self { store, segment, definition, logged, last_commit, cache, last_checked })
    }
}

/// A table's log. It remembers the newest snapshot seen, so that the next is quick to find.
#[derive(Debug)]
pub(crate) struct Log {
    pub store: Arc<Store>,
    newest: Mutex<Option<Arc<Snapshot>>>,
    /// How long the latest listing of the log took.
    listing_time: Mutex<Duration>,
    /// Whether to read the table even if it is marked as dropped.
    reads_dropped: bool,
    /// Whether a statement has committed through this `Log`.
    pub has_committed: AtomicBool,
    /// Whether a statement has already warned that the table's files hold too many deleted rows.
    pub has_warned: AtomicBool,
    /// Held while a checkpoint is written through this `Log`.
    pub checkpointing: Arc<tokio::sync::Mutex<()>>,
}

impl Log {
    pub(crate) fn new(store: Store) -> Arc<Self> {
        Self::open(store, false)
    }

    /// The log of a table that is being deleted.
    pub(crate) fn of_dropped(store: Store) -> Arc<Self> {
        Self::open(store, true)
    }

    fn open(store: Store, reads_dropped: bool) -> Arc<Self> {
        Arc::new(Self {
            reads_dropped,
            store: Arc::new(store),
            newest: Mutex::default(),
            listing_time: Mutex::default(),
            has_committed: AtomicBool::default(),
            has_warned: AtomicBool::default(),
            checkpointing: Arc::default(),
        })
    }

    pub(crate) fn name(&self) -> &str {
        self.store.name()
    }

    /// The newest snapshot that has been loaded.
    pub(crate) fn last_seen(&self) -> Option<Arc<Snapshot>> {
        self.newest.lock().clone()
    }

    /// Frees the newest snapshot, which the next statement then loads from the start.
    pub(crate) fn forget_snapshot(&self) {
        self.newest.lock().take();
    }

    /// How long the latest listing of the log took.
    pub(crate) fn listing_time(&self) -> Duration {
        *self.listing_time.lock()
    }

    /// Finds the newest segment, and the last snapshot seen if the segment continues it. If not,
    /// the file cache and the cached log files are cleared.
    async fn list(&self) -> Result<(Option<Segment>, Option<Arc<Snapshot>>)> {
        let (earlier, started) = (self.last_seen(), Instant::now());
        let segment =
            Segment::latest(&self.store, earlier.as_ref().map(|old| &old.segment)).await?;
        *self.listing_time.lock() = started.elapsed();
        if segment.as_ref().is_some_and(|found| found.is_dropped) && !self.reads_dropped {
            return Err(dropped());
        }
        if let (Some(old), Some(new)) = (&earlier, &segment)
            && old.is_continued_by(new).await?
        {
            return Ok((segment, earlier));
        }
        earlier.iter().for_each(|old| old.cache.clear());
        self.store.forget();
        Ok((segment, None))
    }

    /// The newest version, if the table exists.
    pub(crate) async fn try_latest(&self, budget: &Budget) -> Result<Option<Arc<Snapshot>>> {
        let load = async {
            let (Some(segment), earlier) = self.list().await? else { return Ok(None) };
            check_no_later_checksum(Some(segment.version), segment.last_checksum, &self.store)
                .await?;
            // The replay that is likely to follow will read the same files.
            let first =
                earlier.as_ref().map_or(*segment.commits().start(), |old| old.version() + 1);
            if earlier.is_none() || first <= segment.version {
                self.store.hold(segment.paths_from(first, earlier.is_none()), budget).await;
            }
            let snapshot = Snapshot::load(&self.store, segment, earlier.as_deref(), budget).await?;
            Ok(Some(Arc::clone(self.newest.lock().insert(Arc::new(snapshot)))))
        };
        load.await.map_err(|error| in_table(error, self.name()))
    }

    /// The newest version.
    pub(crate) async fn latest(&self, budget: &Budget) -> Result<Arc<Snapshot>> {
        self.try_latest(budget).await?.ok_or_else(|| {
            let cause = "it does not exist: there is no commit in a _delta_log folder there";
            in_table(error!(NotFound, "{cause}; check the location, or create it"), self.name())
        })
    }

    /// A given version.
    pub(crate) async fn at(&self, version: Version, budget: &Budget) -> Result<Arc<Snapshot>> {
        let load = async {
            // An older version may be readable when the newest is not.
            let newest = match self.try_latest(budget).await {
                Ok(newest) => newest.map(|newest| newest.segment.clone()),
                Err(_) => self.list().await?.0,
            };
            let Some(newest) = newest else { return self.latest(budget).await };
            let segment = Segment::at(&self.store, version, &newest).await?;
            Ok(Arc::new(Snapshot::load(&self.store, segment, None, budget).await?))
        };
        load.await.map_err(|error| in_table(error, self.name()))
    }
}
