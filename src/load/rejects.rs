//! The option `rejects`: passing over the rows of text that cannot be read, and listing them in a file.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;

use super::files::{File, Files};
use super::text::BlockCursor;
use super::value::{ValueError, ValueResult};
use crate::engine::exec::Run;
use crate::error::bail;
use crate::settings::Settings;
use crate::storage::{Object, Publish, Store, StoreOptions, Upload};

/// How many rejected rows are gathered into a batch.
const BATCH_ROWS: usize = 256;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let kind = |name| if name == "line" { DataType::UInt64 } else { DataType::Utf8 };
    let field = |name| Field::new(name, kind(name), true);
    Arc::new(Schema::new(["file", "line", "column", "reason", "text"].map(field).to_vec()))
});

/// Reads a block's rows some at a time, and sets aside each row that fails by itself.
pub(super) struct LenientCursor<'a> {
    cursor: BlockCursor<'a>,
    max_rows: usize,
    /// How many rows to try next. It drops at a fault and then doubles, so that many faults do not
    /// each cost a whole batch.
    step: usize,
    rejected: Vec<(u64, ValueError, &'a str)>,
}

impl<'a> LenientCursor<'a> {
    pub(super) fn new(cursor: BlockCursor<'a>, max_rows: usize) -> Self {
        Self { cursor, max_rows, step: max_rows, rejected: vec![] }
    }

    pub(super) fn is_done(&self) -> bool {
        self.cursor.is_done()
    }

    /// Has `read` try some rows from the cursor. `None` means that they failed, and that the next call
    /// tries fewer, or goes on after the one at fault.
    pub(super) fn next<T>(
        &mut self,
        file: &File,
        read: impl FnOnce(&mut BlockCursor<'a>, usize) -> ValueResult<T>,
    ) -> Result<Option<T>> {
        let mut attempt = self.cursor.clone();
        match read(&mut attempt, self.step) {
            Ok(rows) => {
                (self.cursor, self.step) = (attempt, self.max_rows.min(2 * self.step));
                return Ok(Some(rows));
            }
            Err(fault) if self.step > 1 => self.step = (fault.row as usize).clamp(1, self.step - 1),
            Err(fault) => {
                let skipped = self.cursor.skip_row(&attempt);
                let (line, text) = skipped.ok_or_else(|| fault.at(file.line(attempt.line(0))))?;
                self.rejected.push((line, *fault, text));
            }
        }
        Ok(None)
    }

    /// Takes the rows that were set aside, once they fill a batch or the block has ended.
    pub(super) fn take_rejected(&mut self, file: &File) -> Result<Option<RecordBatch>> {
        if self.rejected.is_empty() || self.rejected.len() < BATCH_ROWS && !self.is_done() {
            return Ok(None);
        }
        let rows = std::mem::take(&mut self.rejected);
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from(vec![&*file.name; rows.len()])),
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|own| own.0))),
            Arc::new(StringArray::from_iter(rows.iter().map(|own| own.1.column.as_ref()))),
            Arc::new(StringArray::from_iter_values(rows.iter().map(|own| &own.1.cause))),
            Arc::new(StringArray::from_iter_values(rows.iter().map(|own| own.2))),
        ];
        Ok(Some(RecordBatch::try_new(Arc::clone(&SCHEMA), columns)?))
    }
}

/// The object that the option names, if the session may write it and it is none of the `files`.
pub(super) fn locate(location: &str, files: &Files, session: &dyn Session) -> Result<Object> {
    Settings::of(session.config_options()).check_writes()?;
    let (folder, name) = location.rsplit_once('/').unwrap_or((".", location));
    let folder = Store::try_new(&format!("{folder}/"), &StoreOptions::default(), session)?;
    if name.is_empty() {
        bail!(InvalidInput, "the option rejects names a file, and '{location}' is a folder");
    } else if files.has(&folder, name)? {
        bail!(
            InvalidInput,
            "the file of rejects, '{location}', is among those to load; keep it in another folder"
        );
    }
    folder.object(name)
}

/// The CSV file of one load's rejected rows. It takes the place of any older one when the load ends.
pub(super) struct RejectsFile {
    name: String,
    upload: Upload,
    count: Count,
}

impl RejectsFile {
    pub(super) async fn create(object: Object, run: &Run) -> Result<Self> {
        let (name, count) = (object.to_string(), run.counter("rows_rejected"));
        let mut this =
            Self { name, upload: Upload::start(object, Publish::Replace, &run.budget)?, count };
        this.send(&RecordBatch::new_empty(Arc::clone(&SCHEMA)), true).await.map(|()| this)
    }

    /// Whether a batch came from [`LenientCursor::take_rejected`].
    pub(super) fn takes(rows: &RecordBatch) -> bool {
        Arc::ptr_eq(rows.schema_ref(), &SCHEMA)
    }

    pub(super) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.count.add(rows.num_rows());
        self.send(rows, false).await
    }

    async fn send(&mut self, rows: &RecordBatch, has_header: bool) -> Result<()> {
        let mut text = WriterBuilder::new().with_header(has_header).build(vec![]);
        text.write(rows)?;
        self.upload.send(&text.into_inner()).await
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        self.upload.finish().await?;
        match self.count.value() {
            0 => {}
            1 => tracing::warn!("1 row was rejected; '{}' has it, and the reason", self.name),
            count => tracing::warn!(
                "{count} rows were rejected; '{}' has them, and the reasons",
                self.name
            ),
        }
        Ok(())
    }
}
