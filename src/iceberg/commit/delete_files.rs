//! Writing deletion vectors as the delete files of a table's version.

use std::io;
use std::sync::Arc;

use datafusion::arrow::array::{DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use super::output::Output;
use crate::engine::exec::joined;
use crate::iceberg::file_row::{RECORDED_PATH, parse_partition};
use crate::iceberg::manifest::{DataFile, FILE_PATH_ID, FileKind, FileMetrics, POSITION_ID};
use crate::storage::Upload;
use crate::table::{Descriptor, FileAction};

const PUFFIN_MAGIC: &[u8] = b"PFA1";

/// The id of the column of row positions, which a vector's blob names as its field.
const ROW_POSITION_ID: i32 = 2_147_483_645;

/// A Puffin file is ended at this size, or with this many vectors, whose entries wait for its size.
const PUFFIN_BYTES: usize = 1 << 20;
const PUFFIN_VECTORS: usize = 1024;

/// The rows of a position delete file that are encoded at once, and that make a row group.
const BATCH_ROWS: usize = 8192;
const GROUP_ROWS: usize = 1 << 18;

/// How many files may be waiting for the disk or the store to confirm them.
const MAX_CLOSING: usize = 8;

/// Writes a Puffin blob for each vector in version 3, and a position delete file in version 2. Each
/// has all the deleted rows of one data file.
pub(super) struct DeleteFiles<'a> {
    output: Output<'a>,
    /// The Puffin file so far, and the entries of its vectors.
    puffin: Vec<u8>,
    vectors: Vec<DataFile>,
    closing: JoinSet<Result<bool>>,
}

impl<'a> DeleteFiles<'a> {
    pub(super) fn new(output: Output<'a>) -> Self {
        Self { output, puffin: vec![], vectors: vec![], closing: JoinSet::new() }
    }

    /// Takes a data file's row with its new vector, and returns the entries that are now complete.
    pub(super) async fn push(&mut self, file: &FileAction) -> Result<Vec<DataFile>> {
        let target =
            file.partition_values.as_ref().and_then(|own| own.get(RECORDED_PATH)?.as_ref());
        let (target, vector) = (target.zip(file.deletion_vector.as_ref())).ok_or_else(|| {
            internal_datafusion_err!("'{}' was not listed to be changed", file.path)
        })?;
        let rows = vector.decode_inline()?;
        let entry = DataFile {
            kind: FileKind::Positions,
            partition: parse_partition(file)?,
            record_count: rows.len() as i64,
            referenced_data_file: Some(target.clone()),
            ..DataFile::default()
        };
        if self.output.table.table.format_version < 3 {
            return Ok(vec![self.write_positions(entry, target, &rows).await?]);
        }
        if self.puffin.is_empty() {
            self.puffin.extend(PUFFIN_MAGIC);
        }
        let start = self.puffin.len();
        Descriptor::write_framed(&rows, &mut self.puffin)?;
        let [content_offset, content_size] =
            [start, self.puffin.len() - start].map(|own| Some(own as i64));
        self.vectors.push(DataFile { content_offset, content_size, ..entry });
        match self.puffin.len() >= PUFFIN_BYTES || self.vectors.len() >= PUFFIN_VECTORS {
            true => self.write_puffin().await,
            false => Ok(vec![]),
        }
    }

    /// Waits until every file is durable, and returns the last entries.
    pub(super) async fn finish(mut self) -> Result<Vec<DataFile>> {
        let last = if self.vectors.is_empty() { vec![] } else { self.write_puffin().await? };
        self.await_closing(0).await.map(|()| last)
    }

    async fn write_puffin(&mut self) -> Result<Vec<DataFile>> {
        let (mut bytes, vectors) =
            (std::mem::take(&mut self.puffin), std::mem::take(&mut self.vectors));
        let blobs = Vec::from_iter(vectors.iter().map(blob));
        let footer = serde_json::to_vec(&json!({"blobs": blobs})).map_err(io::Error::from)?;
        let (length, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
        bytes.extend([PUFFIN_MAGIC, &footer, &length, &flags, PUFFIN_MAGIC].concat());
        let (mut upload, path) = self.output.create("data/", "-deletes.puffin")?;
        upload.send(&bytes).await?;
        self.close(upload).await?;
        let (format, size) = ("PUFFIN".to_owned(), bytes.len() as i64);
        let in_file = |own| DataFile { path: path.clone(), format: format.clone(), size, ..own };
        Ok(vectors.into_iter().map(in_file).collect())
    }

    async fn write_positions(
        &mut self,
        entry: DataFile,
        target: &str,
        rows: &RoaringTreemap,
    ) -> Result<DataFile> {
        let field = |name, kind, id: i32| {
            Field::new(name, kind, false)
                .with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
        };
        let text = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let fields = vec![
            field("file_path", text, FILE_PATH_ID),
            field("pos", DataType::Int64, POSITION_ID),
        ];
        let schema = Arc::new(Schema::new(fields));
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_column_dictionary_enabled("pos".into(), false)
            .set_max_row_group_row_count(Some(GROUP_ROWS))
            .set_statistics_truncate_length(None);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(vec![], Arc::clone(&schema), options)?;
        let (mut upload, path) = self.output.create("data/", "-deletes.parquet")?;
        let (targets, mut positions) =
            (Arc::new(StringArray::from(vec![target])), rows.iter().peekable());
        while positions.peek().is_some() {
            let some = Int64Array::from_iter_values(
                positions.by_ref().take(BATCH_ROWS).map(|own| own as i64).collect::<Vec<_>>(),
            );
            let paths = DictionaryArray::new(
                Int32Array::from_value(0, some.len()),
                Arc::clone(&targets) as _,
            );
            writer.write(&RecordBatch::try_new(
                Arc::clone(&schema),
                vec![Arc::new(paths), Arc::new(some)],
            )?)?;
            upload.send(&std::mem::take(writer.inner_mut())).await?;
        }
        writer.finish()?;
        upload.send(&std::mem::take(writer.inner_mut())).await?;
        self.close(upload).await?;
        // Older readers find a delete file's data file by these bounds.
        let bounds = |position: Option<u64>| {
            vec![
                (FILE_PATH_ID, target.into()),
                (POSITION_ID, position.unwrap_or(0).to_le_bytes().into()),
            ]
        };
        let metrics = FileMetrics {
            lower_bounds: bounds(rows.min()),
            upper_bounds: bounds(rows.max()),
            ..FileMetrics::default()
        };
        Ok(DataFile {
            path,
            format: "PARQUET".to_owned(),
            size: writer.bytes_written() as i64,
            metrics,
            ..entry
        })
    }

    async fn close(&mut self, mut upload: Upload) -> Result<()> {
        self.await_closing(MAX_CLOSING - 1).await?;
        self.closing.spawn(async move { upload.finish().await });
        Ok(())
    }

    async fn await_closing(&mut self, at_most: usize) -> Result<()> {
        while self.closing.len() > at_most
            && let Some(outcome) = self.closing.join_next().await
        {
            joined(outcome)?;
        }
        Ok(())
    }
}

/// A vector's entry in its Puffin file's footer. Its snapshot is inherited, which -1 stands for.
fn blob(vector: &DataFile) -> Value {
    json!({
        "type": "deletion-vector-v1",
        "fields": [ROW_POSITION_ID],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": vector.content_offset,
        "length": vector.content_size,
        "properties": {
            "referenced-data-file": vector.referenced_data_file,
            "cardinality": vector.record_count.to_string(),
        },
    })
}
