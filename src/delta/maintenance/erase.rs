//! Erasure: leaving nothing in a table's folder but what its newest version shows.
//!
//! ```text
//! rewrite      every file that has a deletion vector or a dropped column
//! vacuum       all data files, vectors and change files but the live ones
//! checkpoint   of a new, empty commit, without tombstones
//! clean_log    all of the log before that
//! ```
//!
//! The newest commit always stays in the log, and a normal commit may quote a deleted value in its
//! predicate or statistics. So erasure adds an empty one. Each step leaves a valid table, so an
//! interrupted call can be repeated.

use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;

use super::{clean_log, needed, vacuum};
use crate::delta::checkpoint::CheckpointExec;
use crate::delta::commit::Work;
use crate::delta::log::{Checkpoint, Log};
use crate::delta::transaction::Transaction;
use crate::error::bail;
use crate::maintain::{Step, StepContext, StepCounts};
use crate::settings::Settings;
use crate::table::{Effect, Footprint, Operation, Version};

/// The steps, in the order that erasure takes them.
pub(crate) const ERASE_STEPS: [Step; 4] =
    [Step::Rewrite, Step::Vacuum, Step::Checkpoint, Step::CleanLog];

pub(crate) async fn delete_old_files(log: &Log, context: &StepContext<'_>) -> Result<StepCounts> {
    let done = vacuum::run(log, context).await?;
    if done.spared > 0 {
        bail!(
            Conflict,
            "{} old files were kept, since another statement may need them or the store's clock \
             is ahead; stop other writers, and call lake_erase again",
            done.spared
        );
    }
    let note = (done.outside > 0).then(|| {
        format!(
            "{} old files are outside the table's folder, and were not deleted; the checkpoint \
             names them",
            done.outside
        )
    });
    note.iter().for_each(|note| tracing::warn!("{note}"));
    Ok(StepCounts { note, ..done })
}

/// Commits the version that the log is to start at, and checkpoints it.
pub(crate) async fn start_log_afresh(
    log: &Arc<Log>,
    context: &StepContext<'_>,
) -> Result<(Version, StepCounts)> {
    let budget = &context.run.budget;
    let run = context.run.clone().giving(|config| {
        Settings::change(config.options_mut(), |settings| {
            settings.auto_checkpoint = false;
            // The commit message may name what is being erased.
            settings.commit_message.clear();
        });
    });
    let operation = Operation { name: "ERASE", parameters: vec![] };
    let mut transaction =
        Transaction::begin(log, &log.latest(budget).await?, operation, Effect::NONE)?;
    transaction.footprint = Footprint::BlindAppend;
    transaction.commits_if_empty = true;
    let version = Work { transaction, inputs: vec![] }.run(&run).await?.version;

    let _lock = log.checkpointing.lock().await;
    let checkpoint = CheckpointExec::without_history(&log.at(version, budget).await?)?;
    run.stream(checkpoint)?.try_collect::<Vec<_>>().await?;
    let written = log.store.object(&Checkpoint::classic(version).path(1))?.head().await?;
    let bytes_written = written.map_or(0, |info| info.size);
    Ok((version, StepCounts { files_written: 1, bytes_written, ..StepCounts::default() }))
}

/// Deletes all of the log before the checkpoint at `start`, whatever the table's retention.
pub(crate) async fn delete_log_before(
    start: Version,
    log: &Log,
    context: &StepContext<'_>,
) -> Result<StepCounts> {
    let newest = needed::newest(log, context.run).await?;
    let done = clean_log::delete_before(start, log, &newest, i64::MAX, context).await?;
    if done.spared > 0 {
        bail!(
            Conflict,
            "a statement that is running needs its earlier log; let that end, and call lake_erase \
             again"
        );
    }
    Ok(done)
}
