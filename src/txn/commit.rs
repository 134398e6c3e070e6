//! The operator that every change to a table ends in.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Outcome, Report, Transaction, auto_checkpoint, report_schema};
use crate::error::{bail, error};
use crate::exec::{Batches, Emitter, Operator, Run, produce};
use crate::log::history::CommitInfo;
use crate::log::segment::commit_path;
use crate::memory::batch::Coalescer;
use crate::memory::{Budget, Spool};
use crate::pause::pause;
use crate::protocol::action::Action;
use crate::protocol::file_rows::FileRows;
use crate::protocol::{Version, now_millis};
use crate::settings::Settings;
use crate::storage::{Publish, Upload};

/// How many versions a blind append tries for.
const MAX_ATTEMPTS: u32 = 100;

/// Commits the file rows of its inputs as the table's next version, or commits nothing.
///
/// # Algorithm
///
/// The actions are spooled, and then streamed as JSON into an object that takes the version's
/// name only if no other has it. A blind append that finds the name taken tries again after the
/// newest version, from the spool. Any other statement fails with a conflict. A statement that
/// is known not to have committed deletes the files that it wrote.
///
/// # When memory runs out
///
/// The spool holds at most a sixteenth of the limit, and puts the rest on disk.
pub(crate) struct Commit {
    pub transaction: Arc<Transaction>,
    pub report: Report,
}

/// Why a commit did not succeed.
enum Failure {
    NotCommitted(DataFusionError),
    /// The store failed while it was being published, so its files may be part of the table.
    Unknown(DataFusionError),
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::NotCommitted(error)
    }
}

impl Commit {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (transaction, budget) = (&*self.transaction, &run.budget);
        let settings = Settings::of(run.task.session_config().options());
        let mut actions = Spool::new(budget, "Weir commit", budget.share(16));
        transaction.count(|outcome| *outcome = Outcome::default());

        let collected = self.collect(&run, &mut actions).await;
        let mut outcome = transaction.outcome.lock().clone();
        let published = match (collected, &transaction.base) {
            (Err(error), _) => Err(error.into()),
            (Ok(()), Some(base)) if actions.rows() == 0 && !transaction.redefines() => {
                outcome.version = base.version();
                return output.emit(outcome.to_batch(self.report)?).await;
            }
            (Ok(()), _) => self.publish(&actions, &outcome, &settings, budget).await,
        };
        outcome.version = match published {
            Ok(version) => version,
            Err(Failure::Unknown(error)) => return Err(error),
            Err(Failure::NotCommitted(error)) => {
                if let Err(error) = self.delete_new_files(&actions).await {
                    tracing::warn!(%error, "could not delete the files of a failed statement");
                }
                return Err(error);
            }
        };
        drop(actions);
        if settings.auto_checkpoint {
            transaction
                .checkpoint_if_due(outcome.version, &run)
                .await
                .unwrap_or_else(auto_checkpoint::warn);
        }
        output.emit(outcome.to_batch(self.report)?).await
    }

    async fn collect(&self, run: &Run, actions: &mut Spool) -> Result<()> {
        let mut coalescer = Coalescer::new(run.budget.batch_bytes());
        let read = async {
            for input in 0..run.input_count() {
                let mut input = run.input(input)?;
                while let Some(batch) = input.try_next().await? {
                    self.transaction
                        .count(|o| FileRows(&batch).actions().for_each(|a| o.record(&a)));
                    coalescer.push(batch)?.into_iter().try_for_each(|batch| actions.push(batch))?;
                }
            }
            Ok(())
        };
        let read: Result<()> = read.await;
        coalescer.flush()?.into_iter().try_for_each(|batch| actions.push(batch))?;
        read
    }

    async fn publish(
        &self,
        actions: &Spool,
        outcome: &Outcome,
        settings: &Settings,
        budget: &Budget,
    ) -> Result<Version, Failure> {
        let Transaction { log, base, .. } = &*self.transaction;
        let id = Uuid::new_v4().to_string();
        let mut version = base.as_ref().map_or(0, |base| base.version() + 1);
        for attempt in 0..MAX_ATTEMPTS {
            let mut upload =
                self.stage(version, &self.info(&id, outcome, settings), actions, budget).await?;
            let published = upload.finish().await;
            if matches!(published, Ok(true)) {
                return Ok(version);
            }
            // A store may keep the commit, lose its reply, and then refuse its own retry.
            let winner = match log.store.object(&commit_path(version))?.head().await {
                Ok(Some(_)) => {
                    Some(CommitInfo::of(&log.store, version).await.map_err(Failure::Unknown)?)
                }
                Ok(None) => None,
                Err(error) => return Err(Failure::Unknown(published.err().unwrap_or(error))),
            };
            match (winner, published) {
                (Some(winner), _) if winner.fields.get("txnId").is_some_and(|txn| *txn == *id) => {
                    return Ok(version);
                }
                (Some(winner), _) => version = self.version_after_losing(&winner, budget).await?,
                (None, Err(error)) => return Err(Failure::Unknown(error)),
                (None, Ok(_)) => {}
            }
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..500 << attempt.min(8)))).await;
        }
        Err(error!(Conflict, "other writers took {MAX_ATTEMPTS} versions in a row; try again")
            .into())
    }

    /// The version to try for next, if the statement still holds after those that beat it.
    async fn version_after_losing(&self, winner: &CommitInfo, budget: &Budget) -> Result<Version> {
        let Transaction { log, base, is_blind_append, .. } = &*self.transaction;
        let version = winner.version;
        let operation = winner.fields.get("operation").and_then(Value::as_str).unwrap_or("unknown");
        let Some(base) = base else {
            bail!(
                AlreadyExists,
                "another writer created it first; attach it, or choose another location"
            );
        };
        if !is_blind_append {
            bail!(
                Conflict,
                "another writer committed version {version} ({operation}) after this statement \
                 read version {}; nothing was changed, so run it again",
                base.version()
            );
        }
        let newest = log.latest(budget).await?;
        let (old, new) = (&base.definition, &newest.definition);
        if old.protocol != new.protocol || old.metadata != new.metadata {
            bail!(
                Conflict,
                "another writer changed its schema, properties or protocol after version {}; \
                 nothing was changed, so run the statement again",
                base.version()
            );
        }
        Ok(newest.version().max(version) + 1)
    }

    fn info(&self, id: &str, outcome: &Outcome, settings: &Settings) -> Value {
        let Transaction { base, operation, is_blind_append, .. } = &*self.transaction;
        let text = |(key, value): (&str, String)| (key.to_owned(), Value::from(value));
        let metrics =
            outcome.metrics(operation.name).into_iter().map(|(k, v)| text((k, v.to_string())));
        let mut info = json!({
            "timestamp": now_millis(),
            "operation": operation.name,
            "operationParameters": operation.parameters.iter().cloned().map(text).collect::<Map<_, _>>(),
            "operationMetrics": metrics.collect::<Map<_, _>>(),
            "isBlindAppend": is_blind_append,
            "engineInfo": concat!("Weir/", env!("CARGO_PKG_VERSION")),
            "txnId": id,
        });
        if let Some(base) = base {
            info["readVersion"] = base.version().into();
        }
        if !settings.commit_message.is_empty() {
            info["userMetadata"] = settings.commit_message.as_str().into();
        }
        info
    }

    /// Writes the commit, short of publishing it.
    async fn stage(
        &self,
        version: Version,
        info: &Value,
        actions: &Spool,
        budget: &Budget,
    ) -> Result<Upload> {
        let Transaction { log, definition, .. } = &*self.transaction;
        let mut upload =
            Upload::start(log.store.object(&commit_path(version))?, Publish::IfAbsent, budget)?;
        let mut lines = vec![];
        Action::CommitInfo(info).write_line(&mut lines)?;
        if self.transaction.redefines() {
            Action::Protocol(&definition.protocol).write_line(&mut lines)?;
            Action::MetaData(&definition.metadata).write_line(&mut lines)?;
        }
        upload.send(&lines).await?;
        for batch in actions.batches() {
            lines.clear();
            FileRows(&batch?)
                .actions()
                .try_for_each(|file| file.as_action().write_line(&mut lines))?;
            upload.send(&lines).await?;
            pause().await;
        }
        Ok(upload)
    }

    /// Deletes what the actions would have added: a data file, or else only its new vector.
    async fn delete_new_files(&self, actions: &Spool) -> Result<()> {
        let (store, mut last_pack) = (&self.transaction.log.store, None);
        for batch in actions.batches() {
            for add in FileRows(&batch?).actions().filter(|action| !action.removed) {
                let path = match &add.deletion_vector {
                    Some(vector) => {
                        let pack = vector.path()?;
                        let previous = std::mem::replace(&mut last_pack, pack.clone());
                        pack.filter(|pack| Some(pack) != previous.as_ref())
                    }
                    None => Some(add.path),
                };
                if let Some(path) = path
                    && let Err(error) = store.resolve(&path)?.delete().await
                {
                    tracing::warn!(%error, "could not delete a file of a failed statement");
                }
            }
        }
        Ok(())
    }
}

impl Operator for Commit {
    const NAME: &'static str = "WeirCommitExec";

    fn schema(&self) -> SchemaRef {
        report_schema(self.report)
    }

    fn table(&self) -> Option<&str> {
        Some(self.transaction.log.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Transaction { log, operation, .. } = &*self.transaction;
        write!(f, "table={}, operation={}", log.name(), operation.name)
    }
}
