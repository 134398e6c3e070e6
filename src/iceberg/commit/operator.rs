//! The operator that every change to an Iceberg table's rows ends in.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use serde_json::Value;
use uuid::Uuid;

use super::changes::{Changes, ChangesBuilder};
use super::conflicts::ConflictChecker;
use super::manifests::{Upkeep, carry_over};
use super::output::Output;
use super::snapshot::write_snapshot;
use super::transaction::{Transaction, app_versions, record_app_versions};
use crate::engine::exec::{Batches, Operator, Plan, Run, SpooledSources, back_off, produce};
use crate::error::{ConflictReason, Error};
use crate::iceberg::catalog::{CatalogTable, in_doubt};
use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::read_set::ReadSet;
use crate::iceberg::spec::{NewSnapshot, TableMetadata, Update};
use crate::storage::Uncommitted;
use crate::table::{
    AppVersions, CommitOptions, Committer, Footprint, Outcome, PlannedWrite, Report, TableSnapshot,
    Version, VersionGuard, contention, report_schema,
};

/// The longest back-off, as doublings of the time that a lost attempt took.
const MAX_DOUBLINGS: u32 = 4;

/// Plans a statement again for later metadata, and also gives the snapshot that it is planned against.
pub(crate) type Replan = Box<
    dyn Fn(Arc<MetadataFile>) -> BoxFuture<'static, Result<(PlannedWrite, Arc<TableSnapshot>)>>
        + Send
        + Sync,
>;

/// Commits the file rows of its inputs as the table's next snapshot, or commits nothing.
///
/// # Algorithm
///
/// 1. If the table has the write's application versions, the inputs are never started.
/// 2. The file rows become delete files and manifests, once.
/// 3. Each attempt carries the current snapshot's manifests over, writes a manifest list, and asks
///    the catalog to take it.
/// 4. If another writer was first, its snapshots are [checked](ConflictChecker). The commit then
///    tries again with the same files, or is planned again from its spooled sources. Maintenance
///    gives up its files, and leaves the rest to its caller.
///
/// A statement that is known not to have committed deletes the files that it wrote, even if it is
/// dropped. One whose fate is unknown deletes nothing.
///
/// # When memory runs out
///
/// The rows of old files, the lists of manifests and the spooled sources all spill.
pub(crate) struct CommitExec {
    table: Arc<CatalogTable>,
    transaction: Transaction,
    report: Report,
    replan: Option<Replan>,
    /// With none, the commit records the session's `lake.app_version`.
    options: Option<CommitOptions>,
}

impl CommitExec {
    /// The plan that runs a write and commits it, and returns one row of `report`.
    pub(crate) fn plan(
        table: &Arc<CatalogTable>,
        (write, base): (PlannedWrite, Arc<TableSnapshot>),
        report: Report,
        replan: Option<Replan>,
        options: Option<CommitOptions>,
    ) -> Result<Plan> {
        let (transaction, inputs) = Transaction::of(write, &base)?;
        Ok(Self { table: Arc::clone(table), transaction, report, replan, options }.over(inputs))
    }

    async fn execute(&self, run: Run) -> Result<(Outcome, VersionGuard)> {
        let (settings, store) = (run.settings(), self.transaction.base.file.store());
        store.check_writes(&settings)?;
        let (app_versions, guard) = match self.transaction.takes_app_versions {
            true => {
                AppVersions::take(self.options.as_ref().map(|own| &own.app_versions), &settings)?
            }
            false => Default::default(),
        };
        let mut execution = Execution {
            commit: self,
            options: self.options.clone().unwrap_or_default(),
            files: Uncommitted::new(store, &run),
            // Ids are positive, and few enough for every engine's integers.
            snapshot_id: (Uuid::new_v4().as_u64_pair().0 >> 1).max(1) as i64,
            attempts: 0,
            replans: 0,
            app_versions,
            run,
        };
        let outcome = execution.complete().await;
        execution.files.discard().await;
        Ok((outcome?, guard))
    }
}

/// One execution of a commit, over all of its attempts.
struct Execution<'a> {
    commit: &'a CommitExec,
    run: Run,
    options: CommitOptions,
    app_versions: AppVersions,
    /// The data files, delete files and manifests of the present plan.
    files: Uncommitted,
    snapshot_id: i64,
    attempts: u32,
    replans: u32,
}

/// How the attempts with one plan's files ended, if not with an error.
enum RaceResult {
    Done(Outcome),
    /// The plan no longer holds for this metadata.
    Stale(Arc<MetadataFile>),
}

fn version_of(table: &MetadataFile) -> Version {
    table.table.current_snapshot().map_or(0, |own| own.sequence_number)
}

fn cannot_replan(version: Version, cause: &str) -> DataFusionError {
    let message = format!(
        "other writers changed rows that this statement needs, up to version {version}, and {cause}; \
         nothing was changed, so run it again"
    );
    Error::lost_to(version, ConflictReason::RowsChanged, message).into()
}

impl Execution<'_> {
    /// Runs the inputs and races to commit them, planning the statement again while it is stale.
    async fn complete(&mut self) -> Result<Outcome> {
        let (mut transaction, mut run) = (self.commit.transaction.clone(), self.run.clone());
        let (first_version, spooled) =
            (transaction.base.version(), Arc::<SpooledSources>::default());
        if !self.options.allows_repeats
            && let Some(skipped) = self.skip(&transaction.base.file)?
        {
            return Ok(skipped);
        }
        loop {
            let reads = Arc::new(ReadSet::new(transaction.base.file.store()));
            let changes = self.run_inputs(&transaction, run, &reads, &spooled).await?;
            // The planner cannot see a read of the table through a host's own provider.
            let is_unforeseen = reads.has_query() && transaction.footprint != Footprint::Query;
            if is_unforeseen {
                transaction.footprint = Footprint::Query;
            }
            let meter = self.run.meter("commit", transaction.base.file.store().name());
            let current = match self.race(&transaction, &changes, &reads).await {
                Ok(RaceResult::Done(outcome)) => return Ok(outcome),
                Ok(RaceResult::Stale(current)) => current,
                Err(cause) if self.files.may_be_committed => return Err(in_doubt(cause)),
                Err(cause) => return Err(cause),
            };
            drop((meter, changes));
            let version = version_of(&current);
            if transaction.footprint == Footprint::Rearrangement {
                return Ok(Outcome {
                    version,
                    is_overtaken: true,
                    is_cut_short: true,
                    ..Outcome::default()
                });
            } else if is_unforeseen || spooled.reads_target_since(first_version) {
                return Err(cannot_replan(
                    version,
                    "its source reads the table in a way that cannot be repeated",
                ));
            }
            let Some(replan) = self.commit.replan.as_ref().filter(|_| spooled.is_whole()) else {
                return Err(cannot_replan(version, "there was no room on disk to keep its source"));
            };
            self.run.counter("replans").add(1);
            self.replans += 1;
            if self.replans >= self.run.settings().max_commit_attempts.0 {
                return Err(contention(version, self.attempts, self.replans));
            }
            self.files.discard().await;
            self.files = Uncommitted::new(current.store(), &self.run);
            let (write, base) = replan(current).await?;
            let (next, inputs) = Transaction::of(write, &base)?;
            (transaction, run) = (next, self.run.with_inputs(inputs));
        }
    }

    /// The outcome of a write whose application versions the table already has.
    fn skip(&self, table: &MetadataFile) -> Result<Option<Outcome>> {
        if !self.app_versions.are_repeated(&app_versions(table))? {
            return Ok(None);
        }
        self.app_versions.warn_of_skip(table.store().name());
        Ok(Some(Outcome { version: version_of(table), is_skipped: true, ..Outcome::default() }))
    }

    async fn run_inputs(
        &self,
        transaction: &Transaction,
        run: Run,
        reads: &Arc<ReadSet>,
        spooled: &Arc<SpooledSources>,
    ) -> Result<Changes> {
        let (table, files) = (&*transaction.base.file, &self.files.files);
        let meter = run.meter("write", table.store().name());
        let run = run.giving(|config| {
            config.set_extension(Arc::new(meter.clone()));
            config.set_extension(Arc::clone(reads));
            config.set_extension(Arc::clone(files));
            config.set_extension(Arc::new(Arc::downgrade(spooled)));
        });
        let (schema, snapshot_id) = (&transaction.definition.columns, self.snapshot_id);
        let mut changes = ChangesBuilder::try_new(Output {
            table,
            schema,
            snapshot_id,
            files,
            budget: &run.budget,
        })?;
        // Equality deletes that are committed meanwhile must still apply to rows that were only moved.
        let is_moved = transaction.footprint == Footprint::Rearrangement;
        changes.data_sequence = is_moved.then(|| transaction.base.version() as i64);
        for input in 0..run.input_count() {
            let mut input = run.input(input)?;
            while let Some(rows) = input.try_next().await? {
                meter.add_files(changes.push(rows).await?);
            }
        }
        spooled.end_attempt();
        let changes = changes.finish().await?;
        files.sync().await?;
        meter.end("ended");
        Ok(changes)
    }

    /// Tries to follow the base, and then any winners that are no conflict.
    async fn race(
        &mut self,
        transaction: &Transaction,
        changes: &Changes,
        reads: &ReadSet,
    ) -> Result<RaceResult> {
        let (budget, mut current) = (self.run.budget.clone(), Arc::clone(&transaction.base.file));
        let mut checker = ConflictChecker::try_new(transaction, &changes.touched, reads, &budget)?;
        let Upkeep { removes_all, merges_all, .. } = transaction.upkeep;
        let has_snapshot = !changes.is_empty()
            || removes_all
            || merges_all
            || !self.app_versions.0.is_empty()
            || self.options.commits_if_empty;
        let (races_lost, recorded) = (self.run.counter("races_lost"), app_versions(&current));
        loop {
            // A request that was given up on may have landed since.
            if let Some(own) = current.table.snapshot(self.snapshot_id.into()) {
                let (version, outcome) = (own.sequence_number, changes.outcome.clone());
                return Ok(RaceResult::Done(Outcome { version, is_overtaken: true, ..outcome }));
            } else if app_versions(&current) != recorded
                && let Some(skipped) = self.skip(&current)?
            {
                return Ok(RaceResult::Done(skipped));
            } else if checker.is_stale(&current).await? {
                return Ok(RaceResult::Stale(current));
            }
            let done = |version| Outcome {
                version,
                is_overtaken: checker.is_overtaken,
                ..changes.outcome.clone()
            };
            if !has_snapshot && !transaction.evolves_schema() && current.identity.is_some() {
                return Ok(RaceResult::Done(done(version_of(&current))));
            }
            let started = Instant::now();
            match self.attempt(transaction, has_snapshot.then_some(changes), &current).await? {
                Tried::Committed(version) => return Ok(RaceResult::Done(done(version))),
                Tried::LacksFile => return Ok(RaceResult::Stale(current)),
                Tried::Lost(winner) => current = winner,
            }
            races_lost.add(1);
            if self.attempts >= self.run.settings().max_commit_attempts.0 {
                return Err(contention(version_of(&current), self.attempts, self.replans));
            }
            back_off(started.elapsed(), (self.attempts - 1).min(MAX_DOUBLINGS)).await;
            current = self.commit.table.same_as(&current).await?;
        }
    }

    /// Tries once to follow `current`, with a snapshot if there are `changes`.
    async fn attempt(
        &mut self,
        transaction: &Transaction,
        changes: Option<&Changes>,
        current: &Arc<MetadataFile>,
    ) -> Result<Tried> {
        let mut files = Uncommitted::new(current.store(), &self.run);
        let (mut updates, mut version) = (vec![], version_of(current));
        let schema = match transaction.evolves_schema() {
            true => &transaction.definition.columns,
            false => current.table.schema(None)?,
        };
        if transaction.evolves_schema() {
            updates.extend(Update::new_schema(schema.clone(), &current.table)?);
        }
        if let Some(changes) = changes {
            let (snapshot_id, budget) = (self.snapshot_id, &self.run.budget);
            let output =
                Output { table: current, schema, snapshot_id, files: &files.files, budget };
            let Some(old) = carry_over(output, changes, transaction.upkeep).await? else {
                files.discard().await;
                return Ok(Tried::LacksFile);
            };
            let moves_rows_only = transaction.footprint == Footprint::Rearrangement;
            let mut snapshot = write_snapshot(output, changes, &old, moves_rows_only).await?;
            self.describe(&mut snapshot, transaction);
            version = snapshot.sequence_number;
            updates.extend(Update::new_snapshot(snapshot, &current.table));
            files.files.sync().await?;
        }
        updates.extend(record_app_versions(&self.app_versions));
        let id = self.snapshot_id.into();
        let has_commit = |table: &TableMetadata| match changes {
            Some(_) => table.snapshot(id).is_some(),
            None => table.schema(None).is_ok_and(|own| own.fields == schema.fields),
        };

        self.attempts += 1;
        let was_in_doubt = std::mem::replace(&mut self.files.may_be_committed, true);
        files.may_be_committed = true;
        let published = self.commit.table.publish(current, &updates, &has_commit).await;
        files.may_be_committed = match &published {
            Ok(published) => published.is_committed || published.was_in_doubt,
            Err(error) => Error::find(error).is_some_and(Error::may_have_committed),
        };
        self.files.may_be_committed = was_in_doubt || files.may_be_committed;
        files.discard().await;
        let published = published?;
        Ok(if published.is_committed {
            Tried::Committed(version)
        } else {
            Tried::Lost(published.current)
        })
    }

    /// Adds to a snapshot's summary who made it, and what the caller has asked to record.
    fn describe(&self, snapshot: &mut NewSnapshot, transaction: &Transaction) {
        let own = [
            ("engine-name", "Weir"),
            ("engine-version", env!("CARGO_PKG_VERSION")),
            ("weir.operation", self.options.operation.unwrap_or(transaction.operation.name)),
            ("weir.message", &self.run.settings().commit_message),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let given = self.options.info.iter().map(|(key, value)| (key.clone(), text(value)));
        for (key, value) in own.into_iter().filter(|(_, value)| !value.is_empty()).chain(given) {
            snapshot.summary.entry(key).or_insert(value);
        }
    }
}

enum Tried {
    Committed(Version),
    /// With the winner's metadata.
    Lost(Arc<MetadataFile>),
    /// A file that the statement touches has left the table.
    LacksFile,
}

impl CatalogTable {
    /// Runs a write and commits it from inside another operator, with no replanning.
    pub(in crate::iceberg) async fn commit_with(
        self: Arc<Self>,
        base: &TableSnapshot,
        write: PlannedWrite,
        upkeep: Upkeep,
        run: &Run,
    ) -> Result<Outcome> {
        let (transaction, inputs) = Transaction::of(write, base)?;
        let transaction = Transaction { upkeep, ..transaction };
        let commit =
            CommitExec { table: self, transaction, report: &[], replan: None, options: None };
        Ok(commit.execute(run.with_inputs(inputs)).await?.0)
    }
}

#[async_trait]
impl Committer for CatalogTable {
    async fn commit(
        self: Arc<Self>,
        base: &TableSnapshot,
        write: PlannedWrite,
        run: &Run,
    ) -> Result<Outcome> {
        self.commit_with(base, write, Upkeep::default(), run).await
    }
}

impl Operator for CommitExec {
    const NAME: &'static str = "WeirCommitExec";

    fn schema(&self) -> SchemaRef {
        report_schema(self.report)
    }

    fn table(&self) -> Option<&str> {
        Some(self.transaction.base.file.store().name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move {
            let (outcome, guard) = run.serial(self.execute(run.clone())).await?;
            let row = outcome.to_batch(self.report)?;
            guard.consume();
            output.emit(row).await
        })])
    }

    fn details(&self) -> String {
        format!("table={}, operation={}", self.table.name(), self.transaction.operation.name)
    }
}
