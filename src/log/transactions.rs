//! The versions that applications have recorded with their commits.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::error::Result;
use futures::TryStreamExt;
use serde::Deserialize;

use super::commit::CommitReader;
use super::{Snapshot, checkpoint};
use crate::memory::{Budget, Sorter};
use crate::protocol::action::AppTransaction;

#[derive(Deserialize)]
pub(crate) struct TxnLine {
    txn: Option<AppTransaction>,
}

/// The fields of a `txn` action.
pub(crate) fn fields() -> Fields {
    let columns =
        [("appId", DataType::Utf8), ("version", DataType::Int64), ("lastUpdated", DataType::Int64)];
    columns.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect()
}

/// Calls `visit` with `txn` actions, newest first. If it breaks, no older commit is read.
async fn for_each(
    snapshot: &Snapshot,
    budget: &Budget,
    mut visit: impl FnMut(Vec<AppTransaction>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let Snapshot { store, segment, .. } = snapshot;
    let mut visit = |lines: Vec<TxnLine>| visit(lines.into_iter().filter_map(|l| l.txn).collect());
    let mut commits = CommitReader::open_each(store, segment.commits().rev());
    while let Some(mut commit) = commits.try_next().await? {
        while let Some(lines) = commit.next().await? {
            if visit(lines)?.is_break() {
                return Ok(());
            }
        }
    }
    let Some(older) = segment.checkpoint else { return Ok(()) };
    checkpoint::for_each_line(store, older, &[checkpoint::TXN], budget, |l| visit(l).map(drop))
        .await
}

/// The newest version of each of these applications that has one.
pub(crate) async fn versions_of(
    snapshot: &Snapshot,
    ids: &[&str],
    budget: &Budget,
) -> Result<BTreeMap<String, i64>> {
    let mut found = BTreeMap::new();
    let note = |actions: Vec<AppTransaction>| {
        for action in actions.into_iter().filter(|action| ids.contains(&&*action.app_id)) {
            found.entry(action.app_id).or_insert(action.version);
        }
        Ok(if found.len() < ids.len() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    };
    for_each(snapshot, budget, note).await?;
    Ok(found)
}

/// The newest action of every application, as rows of [`fields`]. They go through an external
/// sort, which holds at most a sixteenth of the limit.
pub(crate) async fn newest(
    snapshot: &Snapshot,
    budget: &Budget,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let mut keyed = fields().to_vec();
    keyed.push(Arc::new(Field::new("key", DataType::Utf8, true)));
    let keyed = Arc::new(Schema::new(keyed));
    let mut sorter = Sorter::try_new(budget, budget.share(16), &keyed, vec![fields().len()])?;
    let push = |actions: Vec<AppTransaction>| {
        let ids: ArrayRef =
            Arc::new(StringArray::from_iter_values(actions.iter().map(|action| &action.app_id)));
        let versions = Int64Array::from_iter_values(actions.iter().map(|action| action.version));
        let times: Int64Array = actions.iter().map(|action| action.last_updated).collect();
        let columns = vec![Arc::clone(&ids), Arc::new(versions), Arc::new(times), ids];
        sorter.push(RecordBatch::try_new(Arc::clone(&keyed), columns)?).map(ControlFlow::Continue)
    };
    for_each(snapshot, budget, push).await?;
    sorter.finish_first_of_each_key().await
}
