//! Writing a commit, and trying for a version with it.

use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use serde_json::{Map, Value, json};

use super::actions::Actions;
use super::{AppVersions, Footprint, Outcome, Transaction};
use crate::error::{Error, error};
use crate::log::history::CommitInfo;
use crate::log::segment::commit_path;
use crate::memory::Budget;
use crate::pause::pause;
use crate::protocol::action::Action;
use crate::protocol::file_rows::FileRows;
use crate::protocol::{Version, now_millis};
use crate::storage::{Claim, Publish, Staged, Store, Upload};

/// How many failed requests leave a commit in doubt. The store's client has retried each.
const MAX_FAILURES: u32 = 3;
/// How many times a store may say that a version is taken, and then show nothing there.
const MAX_ROUNDS: u32 = 12;
const MIN_PAUSE: Duration = Duration::from_micros(500);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Waits for a random time, up to `unit` at first and twice as long after each failure.
pub(super) async fn back_off(unit: Duration, failures: u32) {
    let longest = unit.max(MIN_PAUSE).saturating_mul(1 << failures.min(16)).min(MAX_PAUSE);
    tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
}

/// What a commit says besides its files.
pub(super) struct Preamble<'a> {
    pub transaction: &'a Transaction,
    pub outcome: &'a Outcome,
    pub app_versions: &'a AppVersions,
    pub message: &'a str,
    /// Tells this commit from any other.
    pub id: &'a str,
}

impl Preamble<'_> {
    fn info(&self) -> Value {
        let Transaction { base, operation, footprint, .. } = self.transaction;
        let text = |(key, value): (&str, String)| (key.to_owned(), Value::from(value));
        let metrics =
            self.outcome.metrics(operation.name).into_iter().map(|(k, v)| text((k, v.to_string())));
        let mut info = json!({
            "timestamp": now_millis(),
            "operation": operation.name,
            "operationParameters": operation.parameters.iter().cloned().map(text).collect::<Map<_, _>>(),
            "operationMetrics": metrics.collect::<Map<_, _>>(),
            "isBlindAppend": *footprint == Footprint::BlindAppend,
            "engineInfo": concat!("Weir/", env!("CARGO_PKG_VERSION")),
            "txnId": self.id,
        });
        if let Some(base) = base {
            info["readVersion"] = base.version().into();
        }
        if !self.message.is_empty() {
            info["userMetadata"] = self.message.into();
        }
        info
    }

    /// Writes the commit, short of publishing it. Nothing in it depends on its version, so it can
    /// try for later ones as it is.
    pub(super) async fn stage(
        &self,
        version: Version,
        actions: &Actions,
        budget: &Budget,
    ) -> Result<Staged> {
        let Transaction { log, definition, .. } = self.transaction;
        let mut upload =
            Upload::start(log.store.object(&commit_path(version))?, Publish::IfAbsent, budget)?;
        let mut lines = vec![];
        Action::CommitInfo(&self.info()).write_line(&mut lines)?;
        if self.transaction.redefines() {
            Action::Protocol(&definition.protocol).write_line(&mut lines)?;
            Action::MetaData(&definition.metadata).write_line(&mut lines)?;
        }
        self.app_versions.actions().try_for_each(|txn| Action::Txn(&txn).write_line(&mut lines))?;
        upload.send(&lines).await?;
        for batch in actions.batches() {
            lines.clear();
            FileRows(&batch?)
                .actions()
                .try_for_each(|file| file.as_action().write_line(&mut lines))?;
            upload.send(&lines).await?;
            pause().await;
        }
        upload.stage().await
    }
}

/// Makes a staged commit this version, durably. False means that another writer's is.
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
        Ok(Some(info.fields.get("txnId").is_some_and(|theirs| theirs == id)))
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
