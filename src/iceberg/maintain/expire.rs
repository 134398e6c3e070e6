//! Expiring snapshots, by the specification's retention policy.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::error::Result;

use crate::error::bail;
use crate::iceberg::catalog::CatalogTable;
use crate::iceberg::spec::{MAIN_BRANCH, Reference, TableMetadata, Update};
use crate::maintain::{Retention, StepContext, StepCounts};
use crate::table::millis_ago;

const MAX_SNAPSHOT_AGE: (&str, u64) = ("history.expire.max-snapshot-age-ms", 5 * 24 * 3600 * 1000);
const MIN_SNAPSHOTS: (&str, u64) = ("history.expire.min-snapshots-to-keep", 1);
const MAX_REF_AGE: (&str, u64) = ("history.expire.max-ref-age-ms", u64::MAX);

/// A table whose files other tables may share has this property set to false.
const MAY_DELETE: &str = "gc.enabled";

pub(super) fn check_may_delete(table: &TableMetadata) -> Result<()> {
    if !table.property(MAY_DELETE, true)? {
        bail!(
            InvalidInput,
            "its property {MAY_DELETE} is false, so other tables may share its files; call \
             lake_maintain with steps => 'rewrite, compact, checkpoint'"
        );
    }
    Ok(())
}

pub(super) fn check(table: &TableMetadata, retention: Retention) -> Result<()> {
    check_may_delete(table).and(max_age(table, retention).map(drop))
}

/// How long a snapshot is kept. Only `force` can make that shorter than the table says.
fn max_age(table: &TableMetadata, retention: Retention) -> Result<Duration> {
    let own = Duration::from_millis(table.property(MAX_SNAPSHOT_AGE.0, MAX_SNAPSHOT_AGE.1)?);
    Ok(match retention.asked {
        Some(asked) if retention.is_forced => asked,
        asked => own.max(asked.unwrap_or_default()),
    })
}

/// The step's `files` are the snapshots that expire. Vacuum deletes what only they had.
pub(super) async fn run(table: &CatalogTable, context: &StepContext<'_>) -> Result<StepCounts> {
    let plan = |metadata: &TableMetadata| expiry(metadata, context.retention);
    let updates = match context.is_dry {
        true => plan(&table.latest().await?.table)?,
        false => table.update(&plan, context.run.settings().max_commit_attempts.0).await?,
    };
    let count = |update: &Update| match update {
        Update::RemoveSnapshots { snapshot_ids } => snapshot_ids.len() as u64,
        _ => 0,
    };
    Ok(StepCounts { files: updates.iter().map(count).sum(), ..StepCounts::default() })
}

/// The updates that remove old branches, tags and snapshots.
///
/// A branch also keeps its first snapshot that is too old. That was still current within the
/// retention, so a query or a writer may be reading it.
fn expiry(table: &TableMetadata, retention: Retention) -> Result<Vec<Update>> {
    check_may_delete(table)?;
    let ago = |millis| millis_ago(Duration::from_millis(millis));
    let cutoff = millis_ago(max_age(table, retention)?);
    let (min_count, max_ref_age) = (
        table.property(MIN_SNAPSHOTS.0, MIN_SNAPSHOTS.1)?,
        table.property(MAX_REF_AGE.0, MAX_REF_AGE.1)?,
    );
    let mut refs = table.refs.clone();
    if let Some(id) = table.current_snapshot_id {
        refs.entry(MAIN_BRANCH.to_owned()).or_insert_with(|| Reference::branch(id));
    }

    let (mut updates, mut kept, mut in_branches) =
        (vec![], BTreeSet::from_iter(table.current_snapshot_id), BTreeSet::new());
    for (ref_name, reference) in refs {
        let head = table.snapshot(reference.snapshot_id);
        let oldest_head = ago(reference.max_ref_age_ms.unwrap_or(max_ref_age));
        if ref_name != MAIN_BRANCH && head.is_some_and(|own| own.timestamp_ms < oldest_head) {
            updates.push(Update::RemoveSnapshotRef { ref_name });
            continue;
        }
        kept.insert(reference.snapshot_id);
        let (cutoff, min_count) = (
            reference.max_snapshot_age_ms.map_or(cutoff, ago),
            reference.min_snapshots_to_keep.unwrap_or(min_count),
        );
        let mut replaced_at = i64::MAX;
        let line = table.ancestors(reference.is_branch().then_some(reference.snapshot_id));
        for (count, snapshot) in (0..).zip(line) {
            in_branches.insert(snapshot.snapshot_id);
            if count < min_count || replaced_at > cutoff {
                kept.insert(snapshot.snapshot_id);
            }
            replaced_at = snapshot.timestamp_ms;
        }
    }
    // A snapshot on no branch, such as a staged one, goes by its own age.
    let expired = table.snapshots.iter().filter(|own| {
        !kept.contains(&own.snapshot_id)
            && (in_branches.contains(&own.snapshot_id) || own.timestamp_ms <= cutoff)
    });
    let snapshot_ids = BTreeSet::from_iter(expired.map(|own| own.snapshot_id));
    updates.extend((!snapshot_ids.is_empty()).then_some(Update::RemoveSnapshots { snapshot_ids }));
    Ok(updates)
}
