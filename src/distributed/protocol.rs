//! What a coordinator and a worker say to each other in the course of one task.
//!
//! Requests are the units of a `datafusion-distributed` feed, and replies are the rows of its task.
//! Each is JSON, and may have a batch with it. That crate's feeds have no bound and end normally
//! when they fail, so each request is acknowledged, and each side ends with a count of its rows.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::metrics::{Counts, TaskProgress};
use super::spec::FragmentSpec;
use crate::engine::memory::batch;
use crate::error::{Error, ErrorKind, about_row, in_table};
use crate::settings::Settings;
use crate::storage::Store;

/// The header that marks a task as Weir's. Its value must be the worker's own version.
pub(super) const VERSION_HEADER: &str = "weir-version";
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The id of a task's one feed.
pub(super) const FEED: Uuid = Uuid::nil();
/// How many requests may be on their way to a worker, or waiting there.
pub(super) const WINDOW: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Task(Box<TaskSpec>),
    /// The batch is the next of this input.
    Rows {
        input: usize,
    },
    End {
        rows: usize,
    },
}

/// All that a worker is told of a task before its rows. It holds no credentials.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskSpec {
    pub fragment: FragmentSpec,
    /// The URL of the folder that the fragment reads, and of the table that it writes, if any.
    pub source: String,
    pub target: Option<String>,
    pub landmark: Option<Landmark>,
    pub settings: TaskSettings,
    /// The size to aim for in a reply.
    pub message_bytes: usize,
}

/// A file in a task's source, as the coordinator sees it.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Landmark {
    pub path: String,
    size: u64,
    modified_seconds: i64,
}

impl Landmark {
    /// The file at `path` as this process sees it, if it does.
    pub(super) async fn find(folder: &Store, path: String) -> Result<Option<Self>> {
        let found = folder.object(&path)?.head().await?;
        Ok(found.map(|file| Self {
            path,
            size: file.size,
            modified_seconds: file.modified.timestamp(),
        }))
    }
}

/// The settings that a fragment's rows and files depend on.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskSettings {
    time_zone: Option<String>,
    is_ansi: bool,
    target_file_size: u64,
}

impl TaskSettings {
    pub(super) fn of(options: &ConfigOptions) -> Self {
        Self {
            time_zone: options.execution.time_zone.clone(),
            is_ansi: options.execution.enable_ansi_mode,
            target_file_size: Settings::of(options).target_file_size,
        }
    }

    pub(super) fn apply(&self, options: &mut ConfigOptions) {
        options.execution.time_zone = self.time_zone.clone();
        options.execution.enable_ansi_mode = self.is_ansi;
        Settings::change(options, |own| own.target_file_size = self.target_file_size);
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// One more request may be sent.
    Received,
    /// It is sent several times a second, and so also shows that the worker is alive.
    Progress(TaskProgress),
    /// The batch is the next of the fragment's output.
    Rows,
    /// The batch is the next of the task's [`MatchedRows`](super::matches::MatchedRows).
    Matched,
    /// Files that the task has written, which are the coordinator's once the task is done.
    NewFiles(Vec<String>),
    Done {
        rows: usize,
        progress: TaskProgress,
        counts: Vec<Counts>,
    },
    /// Any batch is the row that a table has refused.
    Failed(Failure),
}

/// One of Weir's errors, of which the transport would keep only the text.
#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    #[serde(with = "Kind")]
    kind: ErrorKind,
    table: Option<String>,
    message: String,
    columns_at_fault: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum Kind {
    NotFound,
    AlreadyExists,
    InvalidInput,
    Damaged,
    Unsupported,
    Conflict,
    Storage,
    TooLarge,
    ReadOnly,
}

impl Failure {
    /// The failure and its refused row, if the error is one of Weir's.
    pub(super) fn of(error: &DataFusionError) -> Option<(Self, Option<RecordBatch>)> {
        let (ours, values) = (Error::find(error)?, Error::refused_row(error));
        let row = values.iter().map(|own| (&own.column, Arc::clone(&own.value)));
        let failure = Self {
            kind: ours.kind(),
            table: ours.table().map(str::to_owned),
            message: ours.message().to_owned(),
            columns_at_fault: (0..values.len()).filter(|&at| values[at].is_at_fault).collect(),
        };
        Some((failure, RecordBatch::try_from_iter(row).ok()))
    }

    /// The error again. It names the worker, unless the statement is at fault wherever it runs.
    pub(super) fn into_error(self, row: Option<RecordBatch>, worker: &str) -> DataFusionError {
        let message = match self.kind {
            ErrorKind::InvalidInput => self.message,
            _ => format!("{} (on the worker {worker})", self.message),
        };
        let mut error = Error::new(self.kind, message).into();
        if let Some(row) = &row {
            error = about_row(error, row, 0, &self.columns_at_fault);
        }
        self.table.iter().fold(error, |error, table| in_table(error, table))
    }
}

/// A [`Request`] or a [`Reply`] on its way.
#[derive(Clone, prost::Message)]
pub(super) struct Message {
    #[prost(bytes = "bytes", tag = "1")]
    json: Bytes,
    /// An Arrow IPC stream of one batch, or nothing.
    #[prost(bytes = "bytes", tag = "2")]
    rows: Bytes,
}

impl Message {
    pub(super) fn new(header: &impl Serialize, rows: Option<RecordBatch>) -> Result<Self> {
        let json = serde_json::to_vec(header).map_err(std::io::Error::from)?.into();
        let Some(rows) = rows else { return Ok(Self { json, rows: Bytes::new() }) };
        let rows = batch::compact_columns(rows)?;
        let room = Vec::with_capacity(batch::value_bytes(&rows) + (4 << 10));
        let mut writer = StreamWriter::try_new(room, rows.schema_ref())?;
        writer.write(&rows)?;
        Ok(Self { json, rows: writer.into_inner()?.into() })
    }

    pub(super) fn open<T: DeserializeOwned>(&self) -> Result<(T, Option<RecordBatch>)> {
        let header = serde_json::from_slice(&self.json).map_err(|cause| {
            internal_datafusion_err!("a message of a task is malformed: {cause}")
        })?;
        if self.rows.is_empty() {
            return Ok((header, None));
        }
        Ok((header, StreamReader::try_new(&self.rows[..], None)?.next().transpose()?))
    }

    /// The schema of a task's output, in which each row is a message.
    pub(super) fn schema() -> SchemaRef {
        static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
            let field = |name| Field::new(name, DataType::LargeBinary, false);
            Arc::new(Schema::new(vec![field("json"), field("rows")]))
        });
        Arc::clone(&SCHEMA)
    }

    pub(super) fn into_row(self) -> Result<RecordBatch> {
        let column = |bytes: Bytes| {
            let offsets = OffsetBuffer::from_lengths([bytes.len()]);
            Arc::new(LargeBinaryArray::new(offsets, Buffer::from(bytes), None)) as _
        };
        Ok(RecordBatch::try_new(Self::schema(), vec![column(self.json), column(self.rows)])?)
    }

    pub(super) fn from_row(row: &RecordBatch) -> Result<Self> {
        if row.num_rows() != 1 || row.schema() != Self::schema() {
            return Err(internal_datafusion_err!("a worker's reply is not a message"));
        }
        let column = |at: usize| Bytes::copy_from_slice(row.column(at).as_binary::<i64>().value(0));
        Ok(Self { json: column(0), rows: column(1) })
    }
}

/// The batch of a message that must have one, under the schema that is expected of it.
pub(super) fn rows_as(schema: &SchemaRef, rows: Option<RecordBatch>) -> Result<RecordBatch> {
    let rows = rows.ok_or_else(|| internal_datafusion_err!("a message of a task has no rows"))?;
    let (_, columns, count) = rows.into_parts();
    batch::assemble(Arc::clone(schema), columns, count)
}
