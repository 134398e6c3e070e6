//! Writing a commit, and trying for a version with it.

use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use serde_json::{Map, Value, json};

use super::row_ids::FreshRowIds;
use crate::delta::log::{CommitInfo, Segment, commit_path, version_after};
use crate::delta::protocol::action::{Action, DomainMetadata, Metadata};
use crate::delta::protocol::features;
use crate::delta::protocol::properties::TIMESTAMPS_SINCE;
use crate::delta::transaction::{Actions, Transaction};
use crate::engine::exec::{back_off, joined};
use crate::engine::memory::{Budget, batch};
use crate::error::{Error, error};
use crate::pause::make_way;
use crate::storage::{Claim, Publish, Staged, Store, Upload};
use crate::table::{AppVersions, CommitOptions, FileRows, Footprint, Outcome, Version, now_millis};

/// How many batches of actions may be turned into JSON at once.
const MAX_BATCHES_AT_ONCE: usize = 4;
/// How many failed requests leave a commit in doubt. The store's client has retried each.
const MAX_FAILURES: u32 = 3;
/// How many times a store may say that a version is taken, and then show nothing there.
const MAX_ROUNDS: u32 = 12;

/// The parts of a commit that are settled only as it is written.
pub(super) struct Stamp {
    /// The `txnId` that tells this commit from any other.
    pub id: String,
    /// The in-commit timestamp, which ties the commit to one version.
    pub time: Option<i64>,
    /// The ids of the new rows, which also tie the commit to one version.
    pub row_ids: Option<FreshRowIds>,
    pub metadata: Metadata,
}

impl Stamp {
    pub(crate) async fn try_new(
        transaction: &Transaction,
        outcome: &Outcome,
        id: &str,
        newest: Option<&Segment>,
        budget: &Budget,
    ) -> Result<Self> {
        let version = version_after(newest);
        let Transaction { log, base, definition, .. } = transaction;
        let mut metadata = definition.metadata_with(&outcome.rows.high_water_marks)?;
        let mut time = definition.has_commit_timestamps()?.then(now_millis);
        if let (Some(time), Some(base)) = (&mut time, base) {
            let before =
                CommitInfo::of(&log.store, version - 1).await?.timestamp(&log.store).await?;
            *time = before.map_or(*time, |before| before.saturating_add(1).max(*time));
            if !base.definition.has_commit_timestamps()? {
                let since = [version.to_string(), time.to_string()].map(Some);
                let keys =
                    TIMESTAMPS_SINCE.map(|key| definition.properties().stored_key(key).into());
                metadata.configuration.extend(keys.into_iter().zip(since));
            }
        }
        let row_ids = FreshRowIds::reserve(transaction, newest, &outcome.files, budget).await?;
        Ok(Self { id: id.to_owned(), time, row_ids, metadata })
    }

    /// Whether the commit must be written again to try for another version.
    pub(super) fn is_tied(&self) -> bool {
        self.time.is_some() || self.row_ids.is_some()
    }
}

/// What a commit's non-file actions are made from.
pub(super) struct Preamble<'a> {
    pub transaction: &'a Transaction,
    pub outcome: &'a Outcome,
    pub app_versions: &'a AppVersions,
    pub options: &'a CommitOptions,
    pub message: &'a str,
    pub stamp: &'a Stamp,
}

impl Preamble<'_> {
    fn info(&self) -> Value {
        let Transaction { base, definition, operation, footprint, .. } = self.transaction;
        let name = self.options.operation.unwrap_or(operation.name);
        let text = |(key, value): (&str, String)| (key.to_owned(), Value::from(value));
        let metrics = self.outcome.metrics(name).into_iter().map(|(k, v)| text((k, v.to_string())));
        let parameters = operation.parameters.iter().cloned().map(text);
        let mut info = json!({
            "timestamp": self.stamp.time.unwrap_or_else(now_millis),
            "operation": name,
            "operationParameters": parameters.collect::<Map<_, _>>(),
            "operationMetrics": metrics.collect::<Map<_, _>>(),
            "isBlindAppend": *footprint == Footprint::BlindAppend,
            "engineInfo": concat!("Weir/", env!("CARGO_PKG_VERSION")),
            "txnId": self.stamp.id,
        });
        if let Some(base) = base {
            info["readVersion"] = base.version().into();
        }
        if let Some(time) = self.stamp.time {
            info["inCommitTimestamp"] = time.into();
        }
        if definition.protocol.supports(features::ROW_TRACKING) {
            let is_kept = definition.tracks_rows()
                || self.outcome.files.removed() + self.outcome.rows.updated == 0;
            info["tags"] = json!({"delta.rowTracking.preserved": is_kept.to_string()});
        }
        if !self.message.is_empty() {
            info["userMetadata"] = self.message.into();
        }
        self.options.info.iter().for_each(|(key, value)| info[key] = value.clone());
        info
    }

    /// Writes the commit without publishing it. Unless its stamp is tied to `version`, the result
    /// can be published as any later version too.
    pub(super) async fn stage(
        &self,
        version: Version,
        actions: &Actions,
        budget: &Budget,
    ) -> Result<Staged> {
        let Transaction { log, base, definition, .. } = self.transaction;
        let mut upload =
            Upload::start(log.store.object(&commit_path(version))?, Publish::IfAbsent, budget)?;
        let mut lines = vec![];
        Action::CommitInfo(&self.info()).write_line(&mut lines)?;
        let old = base.as_ref().map(|base| &base.definition);
        if old.is_none_or(|old| old.protocol != definition.protocol) {
            Action::Protocol(&definition.protocol).write_line(&mut lines)?;
        }
        if old.is_none_or(|old| old.metadata != self.stamp.metadata) {
            Action::MetaData(&self.stamp.metadata).write_line(&mut lines)?;
        }
        if old.map_or(&[][..], |old| &old.clustering) != definition.clustering {
            let domain = DomainMetadata::clustering(&definition.clustering);
            Action::DomainMetadata(&domain).write_line(&mut lines)?;
        }
        let mut row_ids = self.stamp.row_ids;
        if let Some(row_ids) = row_ids {
            Action::DomainMetadata(&row_ids.domain()).write_line(&mut lines)?;
        }
        self.app_versions.actions().try_for_each(|txn| Action::Txn(&txn).write_line(&mut lines))?;
        upload.send(&lines).await?;
        let now = now_millis();
        let mut tasks = FuturesOrdered::new();
        for files in actions.batches() {
            let (files, first_ids) = (files?, row_ids);
            // The next batch's ids follow those of this one.
            if let Some(row_ids) = &mut row_ids {
                FileRows(&files).actions().try_for_each(|mut file| row_ids.assign(&mut file))?;
            }
            tasks.push_back(SpawnedTask::spawn(async move { json_lines(&files, first_ids, now) }));
            make_way().await;
            if tasks.len() >= budget.threads().min(MAX_BATCHES_AT_ONCE)
                && let Some(lines) = tasks.next().await
            {
                upload.send(&joined(lines)?).await?;
            }
        }
        while let Some(lines) = tasks.next().await {
            upload.send(&joined(lines)?).await?;
        }
        upload.stage().await
    }
}

/// A line of the commit for each file row.
fn json_lines(files: &RecordBatch, mut row_ids: Option<FreshRowIds>, now: i64) -> Result<Vec<u8>> {
    let mut lines = Vec::with_capacity(2 * batch::value_bytes(files));
    for mut file in FileRows(files).actions() {
        // Retention counts from when a file leaves the table, however long the work took.
        file.deletion_timestamp = file.removed.then_some(now);
        row_ids.iter_mut().try_for_each(|row_ids| row_ids.assign(&mut file))?;
        file.as_action().write_line(&mut lines)?;
    }
    Ok(lines)
}

/// Durably publishes a staged commit as `version`. Returns false if another writer has taken it.
///
/// A store may keep the commit and lose its reply, or take it in after the client has given up.
/// So any answer but success is settled by reading back whose `id` is there. While none is, the
/// same version is tried again: moving on could commit twice. If that never settles it, the error
/// says that it [may have committed](Error::may_have_committed).
pub(super) async fn publish(
    store: &Store,
    commit: &Staged,
    version: Version,
    id: &str,
) -> Result<bool> {
    let name = store.object(&commit_path(version))?;
    let in_doubt = |cause: DataFusionError| -> DataFusionError {
        let consequence = format!(
            "the statement may or may not be version {version}, so see lake_history before you \
             run it again without an application version"
        );
        Error::after_commit(&cause, &consequence).into()
    };
    let is_ours = async || -> Result<Option<bool>> {
        if name.head().await?.is_none() {
            return Ok(None);
        }
        let info = CommitInfo::of(store, version).await?;
        Ok(Some(info.id().is_some_and(|theirs| theirs == id)))
    };

    let mut failures = 0;
    for round in 0..MAX_ROUNDS {
        let claim = commit.claim(&name).await;
        let found = if matches!(claim, Claim::Made) { Ok(Some(true)) } else { is_ours().await };
        let cause = match (found, claim) {
            (Ok(Some(true)), _) => return name.sync_name().await.map(|()| true).map_err(in_doubt),
            (Ok(Some(false)), _) => return Ok(false),
            (Ok(None), Claim::Refused(error)) if round == 0 => return Err(error),
            (_, Claim::Refused(error) | Claim::InDoubt(error)) | (Err(error), _) => Some(error),
            // A 409: another request for the name is under way.
            (Ok(None), Claim::Taken | Claim::Made) => None,
        };
        failures += u32::from(cause.is_some());
        if let Some(cause) = cause.filter(|_| failures == MAX_FAILURES) {
            return Err(in_doubt(cause));
        }
        back_off(Duration::from_millis(5), round).await;
    }
    Err(in_doubt(error!(Storage, "the store says that '{name}' is taken, but does not show it")))
}
