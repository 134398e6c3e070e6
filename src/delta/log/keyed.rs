//! Actions of which the newest for each key wins: `txn` by `appId`, and `domainMetadata` by domain.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::error::Result;
use futures::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::checkpoint;
use super::commit::CommitReader;
use super::segment::Segment;
use super::snapshot::Snapshot;
use crate::delta::protocol::action::{AppTransaction, DomainMetadata};
use crate::engine::memory::{Budget, Share, Sorter};
use crate::storage::Store;

/// A line of the log, parsed only for one kind of keyed action.
pub(crate) trait Keyed: DeserializeOwned + Send + 'static {
    type Action;
    const KIND: checkpoint::ActionKind;
    /// The action's fields, of which the first is its key.
    const FIELDS: [(&str, DataType); 3];

    fn action(self) -> Option<Self::Action>;

    fn columns(actions: &[Self::Action]) -> [ArrayRef; 3];

    fn fields() -> Fields {
        Self::FIELDS.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect()
    }
}

#[derive(Deserialize)]
pub(crate) struct TxnLine {
    txn: Option<AppTransaction>,
}

impl Keyed for TxnLine {
    type Action = AppTransaction;
    const KIND: checkpoint::ActionKind = checkpoint::TXN;
    const FIELDS: [(&str, DataType); 3] =
        [("appId", DataType::Utf8), ("version", DataType::Int64), ("lastUpdated", DataType::Int64)];

    fn action(self) -> Option<AppTransaction> {
        self.txn
    }

    fn columns(actions: &[AppTransaction]) -> [ArrayRef; 3] {
        [
            Arc::new(StringArray::from_iter_values(actions.iter().map(|action| &action.app_id))),
            Arc::new(Int64Array::from_iter_values(actions.iter().map(|action| action.version))),
            Arc::new(Int64Array::from_iter(actions.iter().map(|action| action.last_updated))),
        ]
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DomainLine {
    domain_metadata: Option<DomainMetadata>,
}

impl Keyed for DomainLine {
    type Action = DomainMetadata;
    const KIND: checkpoint::ActionKind = checkpoint::DOMAIN;
    const FIELDS: [(&str, DataType); 3] = [
        ("domain", DataType::Utf8),
        ("configuration", DataType::Utf8),
        ("removed", DataType::Boolean),
    ];

    fn action(self) -> Option<DomainMetadata> {
        self.domain_metadata
    }

    fn columns(actions: &[DomainMetadata]) -> [ArrayRef; 3] {
        [
            Arc::new(StringArray::from_iter_values(actions.iter().map(|action| &action.domain))),
            Arc::new(StringArray::from_iter_values(actions.iter().map(|a| &a.configuration))),
            Arc::new(BooleanArray::from_iter(actions.iter().map(|action| Some(action.removed)))),
        ]
    }
}

/// Calls `visit` with actions of one kind, newest first. If it breaks, no older commit is read.
async fn for_each<Line: Keyed>(
    store: &Store,
    segment: &Segment,
    budget: &Budget,
    mut visit: impl FnMut(Vec<Line::Action>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut visit = |lines: Vec<Line>| visit(lines.into_iter().filter_map(Line::action).collect());
    let mut commits = CommitReader::open_each(store, segment.json_files());
    while let Some(mut commit) = commits.try_next().await? {
        while let Some(lines) = commit.next().await? {
            if visit(lines)?.is_break() {
                return Ok(());
            }
        }
    }
    let Some(older) = segment.checkpoint else { return Ok(()) };
    checkpoint::for_each_line(store, older, &[Line::KIND], budget, |l| visit(l).map(drop)).await
}

/// The newest `txn` version of each application in `ids` that has one.
pub(crate) async fn app_versions(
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
    for_each::<TxnLine>(&snapshot.store, &snapshot.segment, budget, note).await?;
    Ok(found)
}

/// The row id high-water mark: the highest row id assigned so far, or -1.
pub(crate) async fn high_water_mark(
    store: &Store,
    segment: &Segment,
    budget: &Budget,
) -> Result<i64> {
    let mut found = None;
    let note = |domains: Vec<DomainMetadata>| {
        for domain in domains {
            found = if found.is_some() { found } else { domain.high_water_mark()? };
        }
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    for_each::<DomainLine>(store, segment, budget, note).await?;
    Ok(found.unwrap_or(-1))
}

/// The newest action of every key, as rows of its fields. The actions go through an external sort,
/// which holds at most a sixteenth of the memory limit.
pub(crate) async fn newest<Line: Keyed>(
    snapshot: &Snapshot,
    budget: &Budget,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<Line>> {
    let mut keyed = Line::fields().to_vec();
    keyed.push(Arc::new(Field::new("key", DataType::Utf8, true)));
    let (key, keyed) = (keyed.len() - 1, Arc::new(Schema::new(keyed)));
    let mut sorter = Sorter::try_new(budget, budget.share(Share::KeySort), &keyed, vec![key])?;
    let push = |actions: Vec<Line::Action>| {
        let columns = Line::columns(&actions);
        let columns = [&columns, &columns[..1]].concat();
        sorter.push(RecordBatch::try_new(Arc::clone(&keyed), columns)?).map(ControlFlow::Continue)
    };
    for_each::<Line>(&snapshot.store, &snapshot.segment, budget, push).await?;
    sorter.finish_first_of_each_key().await
}
