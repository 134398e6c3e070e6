//! Replaces DataFusion's scans of CSV and JSON, whose batches have a fixed number of rows, however
//! wide the rows are.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::{csv, json};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{CsvSource, FileScanConfig};
use datafusion::error::{DataFusionError, Result};
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::columns::{ScanColumns, file_scan, replaced_scan};
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, limited, produce};
use crate::engine::memory::{InputLimit, batch};
use crate::error::bail;
use crate::pause::pause;

/// What a decoder sets aside for each value of a batch, before it has read any.
const VALUE_BYTES: usize = 32;
/// How much of a JSON file is read to see whether it is an array.
const START_BYTES: u64 = 4096;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    Ok(file_scan(plan, &["csv", "json"]).and_then(|scan| {
        let (columns, original) = (ScanColumns::of(scan, plan.schema())?, Arc::clone(plan));
        Some(TextScanExec { scan: scan.clone(), original, columns }.in_place_of(plan))
    }))
}

/// Feeds Arrow's decoders, and ends a batch at the first row's end after it has enough bytes. So
/// each partition holds one batch, and one row that is within the limit on rows.
struct TextScanExec {
    scan: FileScanConfig,
    original: Plan,
    columns: ScanColumns,
}

enum TextDecoder {
    /// With its terminator, unless rows end at line breaks.
    Csv(Box<csv::reader::Decoder>, Option<u8>),
    /// It reads one object after another, or the objects of one array.
    Json(Box<json::reader::Decoder>, JsonLayout),
}

#[derive(PartialEq, Eq)]
enum JsonLayout {
    Unknown,
    Objects,
    /// Inside an array.
    Array,
}

impl TextDecoder {
    /// Decodes the start of `text`, which is not empty. Returns how much it took, and whether that
    /// ended at the end of a row. With `is_wary`, it looks for such an end as soon as it can.
    fn decode(&mut self, text: &[u8], is_wary: bool) -> Result<(usize, bool)> {
        let up_to =
            |is_end: &dyn Fn(&u8) -> bool| text.split_inclusive(is_end).next().unwrap_or(text);
        match self {
            Self::Csv(decoder, terminator) => {
                let is_end = |&byte: &u8| byte.is_ascii_control() || Some(byte) == *terminator;
                let text = if is_wary { up_to(&is_end) } else { text };
                let before = decoder.capacity();
                let taken = decoder.decode(text)?;
                Ok((taken, decoder.capacity() == 0 || is_wary && decoder.capacity() < before))
            }
            Self::Json(decoder, layout) => {
                match (&*layout, text[0]) {
                    _ if decoder.has_partial_record() => {}
                    (_, byte) if byte.is_ascii_whitespace() => return Ok((1, false)),
                    (JsonLayout::Array, b',') => return Ok((1, false)),
                    (JsonLayout::Array, b']') => {
                        *layout = JsonLayout::Unknown;
                        return Ok((1, false));
                    }
                    (JsonLayout::Unknown, b'[') => {
                        *layout = JsonLayout::Array;
                        return Ok((1, false));
                    }
                    (JsonLayout::Unknown, _) => *layout = JsonLayout::Objects,
                    _ => {}
                }
                let stops_at_rows = is_wary || *layout == JsonLayout::Array;
                let text = if stops_at_rows { up_to(&|&byte| byte == b'}') } else { text };
                let taken = decoder.decode(text)?;
                Ok((taken, taken < text.len() || is_wary && !decoder.has_partial_record()))
            }
        }
    }

    fn flush(&mut self) -> Result<Option<RecordBatch>> {
        Ok(match self {
            Self::Csv(decoder, _) => decoder.flush()?,
            Self::Json(decoder, _) => decoder.flush()?,
        })
    }

    /// Like [`Self::flush`], at the end of the text, whose last line may have no terminator.
    fn finish(&mut self, file: &PartitionedFile) -> Result<Option<RecordBatch>> {
        match self {
            Self::Csv(decoder, _) => _ = decoder.decode(&[])?,
            Self::Json(_, JsonLayout::Array) => bail!(
                InvalidInput,
                "'{}' ends before its JSON array does; export the file again",
                file.path()
            ),
            Self::Json(..) => {}
        }
        self.flush()
    }
}

impl TextScanExec {
    fn csv(&self) -> Option<&CsvSource> {
        self.scan.file_source.downcast_ref()
    }

    fn decoder(&self, file: &PartitionedFile, batch_bytes: usize) -> Result<TextDecoder> {
        let (schema, columns) = (self.scan.file_schema(), self.columns.stored());
        let rows = batch::rows_within(batch_bytes, VALUE_BYTES * schema.flattened_fields().len());
        let Some(source) = self.csv() else {
            let builder = json::ReaderBuilder::new(Arc::new(schema.project(columns)?));
            let decoder = builder.with_batch_size(rows).build_decoder()?;
            return Ok(TextDecoder::Json(Box::new(decoder), JsonLayout::Unknown));
        };
        let is_start = file.range.as_ref().is_none_or(|range| range.start == 0);
        let builder = csv::ReaderBuilder::new(Arc::clone(schema))
            .with_batch_size(rows)
            .with_projection(columns.to_vec())
            .with_header(source.has_header() && is_start)
            .with_delimiter(source.delimiter())
            .with_quote(source.quote())
            .with_truncated_rows(source.truncate_rows());
        let builder = source.terminator().into_iter().fold(builder, |b, by| b.with_terminator(by));
        let builder = source.escape().into_iter().fold(builder, |b, by| b.with_escape(by));
        let builder = source.comment().into_iter().fold(builder, |b, by| b.with_comment(by));
        Ok(TextDecoder::Csv(Box::new(builder.build_decoder()), source.terminator()))
    }

    /// The text of a file, or of the lines that start in its range.
    async fn text(
        &self,
        file: &PartitionedFile,
        run: &Run,
    ) -> Result<BoxStream<'_, Result<Bytes>>> {
        let store = run.task.runtime_env().object_store(&self.scan.object_store_url)?;
        let (path, size) = (file.object_meta.location.clone(), file.object_meta.size);
        let stored = match &file.range {
            None => store.get(&path).await?.into_stream(),
            // An array's lines need not be its rows, so its first range takes all of it.
            Some(range) if self.csv().is_none() && starts_array(&*store, file).await? => {
                match range.start {
                    0 => store.get(&path).await?.into_stream(),
                    _ => stream::empty().boxed(),
                }
            }
            Some(range) => {
                let terminator = self.csv().and_then(CsvSource::terminator).unwrap_or(b'\n');
                let (start, end) = (range.start as u64, range.end as u64);
                AlignedBoundaryStream::new(store, path, start, end, size, terminator).await?.boxed()
            }
        };
        let stored = stored.map_err(DataFusionError::from).boxed();
        self.scan.file_compression_type.convert_stream(stored)
    }

    async fn read_file(&self, file: &PartitionedFile, run: &Run, output: &Emitter) -> Result<()> {
        let (budget, batch_bytes) = (&run.budget, run.budget.batch_bytes());
        let (mut decoder, mut text) =
            (self.decoder(file, batch_bytes)?, self.text(file, run).await?);
        let project = |rows: RecordBatch| {
            self.columns.project(file, rows.num_rows(), |at, _| rows.columns().get(at))
        };
        let (mut bytes, subject) = (0, format!("a row of '{}'", file.object_meta.location));
        while let Some(chunk) = text.try_next().await? {
            for mut piece in chunk.chunks(batch_bytes) {
                while !piece.is_empty() {
                    let (taken, is_batch) = decoder.decode(piece, bytes >= batch_bytes)?;
                    (piece, bytes) = (&piece[taken..], bytes + taken);
                    if is_batch {
                        output.emit_some(decoder.flush()?.map(project).transpose()?).await?;
                        bytes = 0;
                    }
                }
                budget.admit(InputLimit::Row, bytes.saturating_sub(2 * batch_bytes), &subject)?;
                pause().await;
            }
        }
        output.emit_some(decoder.finish(file)?.map(project).transpose()?).await
    }
}

async fn starts_array(store: &dyn ObjectStore, file: &PartitionedFile) -> Result<bool> {
    let ObjectMeta { location, size, .. } = &file.object_meta;
    Ok(store
        .get_range(location, 0..START_BYTES.min(*size))
        .await?
        .trim_ascii_start()
        .starts_with(b"["))
}

impl Operator for TextScanExec {
    const NAME: &'static str = "WeirTextScanExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn partitions(&self) -> usize {
        self.scan.file_groups.len()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let partition = |partition: usize| {
            let (this, run) = (Arc::clone(&self), run.clone());
            let rows = produce(move |output| async move {
                for file in this.scan.file_groups[partition].iter() {
                    this.read_file(file, &run, &output).await?;
                }
                Ok(())
            });
            limited(rows, self.scan.limit)
        };
        Ok(run.wanted(0..self.partitions()).map(partition).collect())
    }

    fn details(&self) -> String {
        replaced_scan(&self.original)
    }
}
