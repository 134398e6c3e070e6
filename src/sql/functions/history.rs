//! `lake_history`: a row for each commit, or each snapshot of an Iceberg table, newest first.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::{Map, Value};

use super::arguments::Arguments;
use super::open::{Provided, open_target};
use crate::delta::log::{CommitInfo, CommitReader, retained_commits};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::error::error;
use crate::iceberg::{self, MetadataFile, PastSnapshot};
use crate::provider::{Deferred, Target};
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
        let (store, iceberg) = match open_target(&state, arguments.table()).await? {
            Target::Delta(table) => (Arc::clone(&table.log.store), None),
            Target::Iceberg(table, _) => (Arc::clone(table.store()), Some(table.known)),
        };
        Ok(HistoryExec { store, iceberg, is_full }.over(vec![]))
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
    /// An Iceberg table has its whole history here.
    iceberg: Option<Arc<MetadataFile>>,
    /// Whether to add all of each `commitInfo`, as JSON.
    is_full: bool,
}

impl HistoryExec {
    async fn run(self: Arc<Self>, output: Emitter) -> Result<()> {
        if let Some(file) = &self.iceberg {
            for snapshots in iceberg::history(file)?.chunks(COMMITS_PER_BATCH) {
                let rows: Vec<_> = snapshots.iter().map(as_commit).try_collect()?;
                output.emit(to_batch(&rows, self.is_full)?).await?;
            }
            return Ok(());
        }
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

/// A snapshot's time, and its summary under Delta's names. Its version is its id, which is what
/// `VERSION AS OF` takes.
fn as_commit(snapshot: &PastSnapshot) -> Result<(Option<i64>, CommitInfo)> {
    let id = snapshot.snapshot_id;
    let version = u64::try_from(id).map_err(|_| {
        error!(Unsupported, "lake_history cannot show its snapshot's id {id}, which is negative")
    })?;
    let summary = snapshot.summary.and_then(|own| serde_json::from_str(own.get()).ok());
    let (mut summary, mut fields): (Map<_, _>, _) = (summary.unwrap_or_default(), Map::new());
    let members = [
        ("operation", "operation"),
        ("weir.message", "userMetadata"),
        ("engine-name", "engineInfo"),
    ];
    for (key, member) in members {
        fields.extend(summary.remove(key).map(|value| (member.to_owned(), value)));
    }
    fields.insert("operationMetrics".to_owned(), summary.into());
    Ok((Some(snapshot.timestamp_ms), CommitInfo { version, fields }))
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
