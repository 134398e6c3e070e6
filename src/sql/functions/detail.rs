//! `lake_detail`: one row about a table, with the columns of Spark's `DESCRIBE DETAIL`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use serde_json::json;

use super::arguments::Arguments;
use super::open::{Provided, open};
use crate::delta::log::{CommitInfo, Snapshot};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::provider::Deferred;
use crate::table::{FileRows, ReplayExec};

pub(super) fn detail(arguments: Arguments, _: &SessionState) -> Provided {
    let plan = |state| async move {
        let snapshot = open(&state, arguments.table()).await?.last_seen();
        let files = ReplayExec { stats: false, ..snapshot.replay() }.over(vec![]);
        Ok(DetailExec { snapshot }.over(vec![files]))
    };
    Ok(Arc::new(Deferred::new(schema(), plan)))
}

fn schema() -> SchemaRef {
    use DataType::{Int32, Int64, Utf8};
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let names = DataType::new_list(Utf8, true);
    let columns = [
        ("format", Utf8),
        ("id", Utf8),
        ("name", Utf8),
        ("description", Utf8),
        ("location", Utf8),
        ("createdAt", time.clone()),
        ("lastModified", time),
        ("partitionColumns", names.clone()),
        ("clusteringColumns", names.clone()),
        ("numFiles", Int64),
        ("sizeInBytes", Int64),
        ("properties", Utf8),
        ("minReaderVersion", Int32),
        ("minWriterVersion", Int32),
        ("tableFeatures", names),
    ];
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
}

/// Counts the files of its input. It holds one batch.
struct DetailExec {
    snapshot: Arc<Snapshot>,
}

impl DetailExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (mut input, mut files, mut bytes) = (run.input(0)?, 0, 0u64);
        while let Some(batch) = input.try_next().await? {
            files += batch.num_rows();
            bytes = FileRows(&batch).sizes().fold(bytes, u64::saturating_add);
        }
        let Snapshot { store, definition, .. } = &*self.snapshot;
        let modified = match CommitInfo::of(store, self.snapshot.version()).await {
            Ok(info) => info.timestamp(store).await?,
            // A log may end in a checkpoint alone.
            Err(_) if self.snapshot.segment.commits().is_empty() => None,
            Err(error) => return Err(error),
        };
        let (metadata, protocol) = (&definition.metadata, &definition.protocol);
        let micros = |millis: Option<i64>| millis?.checked_mul(1000);
        let clustering =
            definition.clustering.iter().map(|path| definition.logical_path(path).join("."));
        let row = json!({
            "format": "delta",
            "id": metadata.id,
            "name": metadata.name,
            "description": metadata.description,
            "location": store.name(),
            "createdAt": micros(metadata.created_time),
            "lastModified": micros(modified),
            "partitionColumns": metadata.partition_columns,
            "clusteringColumns": clustering.collect::<Vec<_>>(),
            "numFiles": files,
            "sizeInBytes": bytes,
            "properties": json!(metadata.configuration).to_string(),
            "minReaderVersion": protocol.min_reader_version,
            "minWriterVersion": protocol.min_writer_version,
            "tableFeatures": protocol.features(),
        });
        let mut decoder = ReaderBuilder::new(schema()).build_decoder()?;
        decoder.serialize(&[row])?;
        output.emit(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema()))).await
    }
}

impl Operator for DetailExec {
    const NAME: &'static str = "WeirDetailExec";

    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("table={}", self.snapshot.store.name())
    }
}
