//! Arrow and Parquet on standard output, which can hold only one result.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::printer::write;
use crate::cli::args::OutputFormat;
use crate::cli::failure::Failure;

/// The start of a message that has no body. A reader takes a stream that merely stops for whole, and
/// fails on one that stops after this.
const CUT_SHORT: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 8, 0, 0, 0];

/// The output is the one result of the script that has rows. If none has, it is the last.
pub(crate) struct BinaryOutput {
    format: OutputFormat,
    state: RefCell<State>,
}

#[derive(Clone, Default)]
enum State {
    #[default]
    NoResult,
    /// The columns of the last result. None has had a row.
    NoRows(SchemaRef),
    Written,
}

impl BinaryOutput {
    pub(crate) fn of(format: OutputFormat) -> Option<Self> {
        format.is_binary().then(|| Self { format, state: RefCell::default() })
    }

    pub(crate) async fn print(
        &self,
        rows: SendableRecordBatchStream,
        context: &SessionContext,
    ) -> Result<u64, Failure> {
        let schema = rows.schema();
        let mut rows = rows.try_filter(|rows| future::ready(rows.num_rows() > 0));
        let first = rows.try_next().await?;
        let state = self.state.borrow().clone();
        match (first, state) {
            (None, State::Written) => Ok(0),
            (Some(_), State::Written) => Err(Failure::SecondResult),
            (None, _) => {
                self.state.replace(State::NoRows(schema));
                Ok(0)
            }
            (Some(first), _) => {
                let rows =
                    RecordBatchStreamAdapter::new(schema, stream::iter([Ok(first)]).chain(rows));
                self.write(Box::pin(rows), context).await
            }
        }
    }

    /// Ends a script that has succeeded.
    pub(crate) async fn finish(&self, context: &SessionContext) -> Result<(), Failure> {
        let State::NoRows(schema) = self.state.take() else { return Ok(()) };
        self.write(Box::pin(EmptyRecordBatchStream::new(schema)), context).await.map(drop)
    }

    async fn write(
        &self,
        rows: SendableRecordBatchStream,
        context: &SessionContext,
    ) -> Result<u64, Failure> {
        self.state.replace(State::Written);
        if self.format == OutputFormat::Arrow {
            return write_arrow(rows).await;
        }
        let mut output = StandardOutput(None);
        let written = crate::write_parquet(context, rows, &mut output).await;
        output.0.map_or(written.map_err(Failure::from), Err)
    }
}

async fn write_arrow(mut rows: SendableRecordBatchStream) -> Result<u64, Failure> {
    let (mut stream, mut count, mut unfinished) =
        (StreamWriter::try_new(vec![], &rows.schema())?, 0, Unfinished(true));
    while let Some(batch) = rows.try_next().await? {
        let columns = batch.columns().iter().map(without_unused_bytes).collect();
        stream.write(&RecordBatch::try_new(batch.schema(), columns)?)?;
        write(&std::mem::take(stream.get_mut()))?;
        count += batch.num_rows() as u64;
        // A stream that is always ready would otherwise never be cancelled.
        tokio::task::yield_now().await;
    }
    unfinished.0 = false;
    write(&stream.into_inner()?).map(|()| count)
}

/// Views would be written with all of the buffers that they point into.
fn without_unused_bytes(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => Arc::clone(column),
    }
}

/// Marks an Arrow stream as cut short, if its query fails or is cancelled.
struct Unfinished(bool);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if self.0 {
            // The failure that ended the stream is the one to report.
            let _ = write(&CUT_SHORT);
        }
    }
}

/// Standard output as a `Write`, which keeps the reason why it failed.
struct StandardOutput(Option<Failure>);

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = write(bytes).err();
        if self.0.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
