//! `lake_history`: a row for each commit, newest first.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use serde_json::Value;

use super::arguments::Arguments;
use super::open::{Provided, open};
use crate::delta::log::{CommitInfo, CommitReader, retained_commits};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::provider::Deferred;
use crate::storage::Store;

/// Each text column, and the member of `commitInfo` that it shows.
const TEXTS: [(&str, &str); 5] = [
    ("operation", "operation"),
    ("parameters", "operationParameters"),
    ("metrics", "operationMetrics"),
    ("message", "userMetadata"),
    ("engine", "engineInfo"),
];
const COMMITS_PER_BATCH: usize = 32;

pub(super) fn history(arguments: Arguments, _: &SessionState) -> Provided {
    let is_full = arguments.flag("full")?;
    let plan = move |state| async move {
        let store = Arc::clone(&open(&state, arguments.table()).await?.log.store);
        Ok(HistoryExec { store, is_full }.over(vec![]))
    };
    Ok(Arc::new(Deferred::new(schema(is_full), plan)))
}

fn schema(is_full: bool) -> SchemaRef {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let mut fields =
        vec![Field::new("version", DataType::UInt64, false), Field::new("timestamp", time, true)];
    fields.extend(TEXTS.map(|(name, _)| Field::new(name, DataType::Utf8, true)));
    fields.extend(is_full.then(|| Field::new("commit_info", DataType::Utf8, false)));
    Arc::new(Schema::new(fields))
}

/// Reads the start of each retained commit. It holds a bitmap of their versions.
struct HistoryExec {
    store: Arc<Store>,
    /// Whether to add all of each `commitInfo`, as JSON.
    is_full: bool,
}

impl HistoryExec {
    async fn run(self: Arc<Self>, output: Emitter) -> Result<()> {
        let versions = retained_commits(&self.store).await?;
        let mut commits = CommitReader::open_each(&self.store, versions.into_iter().rev());
        let mut rows = vec![];
        while let Some(commit) = commits.try_next().await? {
            let info = CommitInfo::read(commit).await?;
            rows.push((info.timestamp(&self.store).await?, info));
            if rows.len() == COMMITS_PER_BATCH {
                output.emit(to_batch(&std::mem::take(&mut rows), self.is_full)?).await?;
            }
        }
        output.emit(to_batch(&rows, self.is_full)?).await
    }
}

fn to_batch(rows: &[(Option<i64>, CommitInfo)], is_full: bool) -> Result<RecordBatch> {
    let versions = UInt64Array::from_iter_values(rows.iter().map(|(_, info)| info.version));
    let times: TimestampMicrosecondArray =
        rows.iter().map(|(time, _)| (*time)?.checked_mul(1000)).collect();
    let texts = TEXTS.map(|(_, member)| {
        let text = |(_, info): &(_, CommitInfo)| match info.fields.get(member)? {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        Arc::new(rows.iter().map(text).collect::<StringArray>()) as ArrayRef
    });
    let leading: [ArrayRef; 2] = [Arc::new(versions), Arc::new(times.with_timezone("UTC"))];
    let whole = rows.iter().map(|(_, info)| serde_json::json!(info.fields).to_string());
    let whole = is_full.then(|| Arc::new(StringArray::from_iter_values(whole)) as ArrayRef);
    Ok(RecordBatch::try_new(schema(is_full), [&leading[..], &texts, whole.as_slice()].concat())?)
}

impl Operator for HistoryExec {
    const NAME: &'static str = "WeirHistoryExec";

    fn schema(&self) -> SchemaRef {
        schema(self.is_full)
    }

    fn table(&self) -> Option<&str> {
        Some(self.store.name())
    }

    fn start(self: Arc<Self>, _: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(output))])
    }

    fn details(&self) -> String {
        format!("table={}", self.store.name())
    }
}
