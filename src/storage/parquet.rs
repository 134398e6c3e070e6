//! Reading Parquet a page at a time, so that memory does not depend on the size of a row group.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use datafusion::parquet::arrow::{
    FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::schema::types::SchemaDescriptor;

use super::Object;
use super::source::Source;
use crate::error::{Error, error};
use crate::memory::{Budget, Reservation, batch};

/// What one column holds while it is read: a page, compressed and not, and its dictionary.
/// Writers aim for pages of 1 MiB.
const COLUMN_BYTES: usize = 3 << 20;
const FOOTER_WINDOW: usize = 256 << 10;

/// An open Parquet file and its footer.
#[derive(Debug)]
pub(crate) struct ParquetFile {
    source: Arc<Source>,
    metadata: ParquetMetaData,
    memory: Reservation,
}

/// Which leaf columns to decode, and to which Arrow types.
#[derive(Debug)]
pub(crate) struct Projection {
    levels: FieldLevels,
    leaves: Vec<usize>,
}

impl Projection {
    /// `fields` is the whole file's, from [`ParquetFile::fields`].
    pub(crate) fn try_new(
        schema: &SchemaDescriptor,
        fields: &Fields,
        leaves: Vec<usize>,
    ) -> Result<Self> {
        let mask = ProjectionMask::leaves(schema, leaves.iter().copied());
        Ok(Self { levels: parquet_to_arrow_field_levels(schema, mask, Some(fields))?, leaves })
    }

    pub(crate) fn leaves(&self) -> &[usize] {
        &self.leaves
    }
}

impl ParquetFile {
    pub(crate) async fn open(object: Object, size: Option<u64>, budget: &Budget) -> Result<Self> {
        let source = Arc::new(Source::open(object, size).await?);
        let memory = budget.hold("Weir Parquet footer", 0);
        Self::load(source, memory, |window| ParquetMetaDataReader::new().parse_and_finish(window))
            .await
    }

    /// Loads the bounds and positions of the pages, if the file has them.
    pub(crate) async fn with_page_index(self) -> Result<Self> {
        let mut reader = ParquetMetaDataReader::new_with_metadata(self.metadata)
            .with_page_index_policy(PageIndexPolicy::Optional);
        Self::load(self.source, self.memory, move |window| {
            reader.read_page_indexes(window)?;
            reader.finish()
        })
        .await
    }

    async fn load(
        source: Arc<Source>,
        memory: Reservation,
        read: impl FnOnce(&super::source::Window) -> ParquetResult<ParquetMetaData> + Send + 'static,
    ) -> Result<Self> {
        let (window, shared) = (source.window(u64::MAX, FOOTER_WINDOW), Arc::clone(&source));
        let metadata = source.run(move || decode(&shared.object, || read(&window))).await?;
        memory.resize(metadata.memory_size() + source.loaded_bytes());
        Ok(Self { source, metadata, memory })
    }

    pub(crate) fn object(&self) -> &Object {
        &self.source.object
    }

    pub(crate) fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }

    pub(crate) fn schema(&self) -> &SchemaDescriptor {
        self.metadata.file_metadata().schema_descr()
    }

    pub(crate) fn group_rows(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows().max(0) as usize
    }

    /// The rows in the file.
    pub(crate) fn rows(&self) -> u64 {
        (0..self.metadata.num_row_groups()).map(|group| self.group_rows(group) as u64).sum()
    }

    /// The Arrow fields to decode the file to. Strings are views where `as_view` accepts their
    /// Parquet path, and INT96 timestamps are microseconds, in which far dates do not overflow.
    pub(crate) fn fields(&self, as_view: impl Fn(&[String]) -> bool) -> Result<Fields> {
        let schema = self.schema();
        let natural = decode(self.object(), || parquet_to_arrow_schema(schema, None))?;
        let mut leaves = schema.columns().iter();
        let mut retype = |kind: &DataType| match (leaves.next(), kind) {
            (Some(leaf), _) if leaf.physical_type() == PhysicalType::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            (Some(leaf), DataType::Utf8) if as_view(leaf.path().parts()) => DataType::Utf8View,
            _ => kind.clone(),
        };
        Ok(natural.fields().iter().map(|field| map_leaves(field, &mut retype)).collect())
    }

    /// The bytes that some columns of a row group take in the file.
    pub(crate) fn stored_bytes(&self, group: usize, leaves: &[usize]) -> usize {
        let columns = leaves.iter().map(|&leaf| self.metadata.row_group(group).column(leaf));
        columns.map(|column| column.compressed_size().max(0) as usize).sum()
    }

    /// Estimates the bytes that a row takes once decoded.
    fn row_bytes(&self, group: usize, leaves: &[usize]) -> usize {
        let columns = leaves.iter().map(|&leaf| self.metadata.row_group(group).column(leaf));
        let bytes = columns.map(|column| {
            let values = column.num_values().max(0) as usize;
            match column.column_type() {
                PhysicalType::BYTE_ARRAY => {
                    let text = column.unencoded_byte_array_data_bytes().unwrap_or(0);
                    (text.max(column.uncompressed_size()).max(0) as usize)
                        .saturating_add(values.saturating_mul(16))
                }
                _ => values.saturating_mul(8),
            }
        });
        bytes.fold(0, usize::saturating_add) / self.group_rows(group).max(1)
    }

    /// Estimates the memory that reading a row group takes.
    pub(crate) fn reader_bytes(
        &self,
        group: usize,
        projection: &Projection,
        budget: &Budget,
    ) -> usize {
        let column = |&leaf| {
            let column = self.metadata.row_group(group).column(leaf);
            let whole = column.compressed_size().saturating_add(column.uncompressed_size());
            (whole.max(0) as usize).min(COLUMN_BYTES)
        };
        let decoded =
            self.row_bytes(group, &projection.leaves).saturating_mul(self.group_rows(group));
        let requests = match self.source.is_remote() {
            true => self.stored_bytes(group, &projection.leaves).min(remote_bytes(budget)),
            false => 0,
        };
        projection.leaves.iter().map(column).sum::<usize>()
            + decoded.min(2 * budget.batch_bytes())
            + requests
    }

    /// Starts to read the selected rows of a row group, at most `max_rows` to a batch.
    pub(crate) fn read(
        self: &Arc<Self>,
        group: usize,
        projection: &Projection,
        selection: Option<RowSelection>,
        max_rows: usize,
        budget: &Budget,
    ) -> Result<GroupReader> {
        let row_bytes = self.row_bytes(group, &projection.leaves);
        let rows = batch::rows_within(budget.batch_bytes(), row_bytes).min(max_rows);
        let rows = rows.min(self.group_rows(group)).max(1);
        let window = (remote_bytes(budget) / projection.leaves.len().max(1)).max(16 << 10);
        let chunks = Chunks { file: self, group, window };
        let reader = decode(self.object(), || {
            ParquetRecordBatchReader::try_new_with_row_groups(
                &projection.levels,
                &chunks,
                rows,
                selection,
            )
        })?;
        let _memory =
            budget.hold("Weir Parquet reader", self.reader_bytes(group, projection, budget));
        Ok(GroupReader { file: Arc::clone(self), reader: Some(reader), _memory })
    }
}

/// How much of a remote row group to request at a time.
fn remote_bytes(budget: &Budget) -> usize {
    budget.share(32).min(64 << 20)
}

fn map_leaves(field: &FieldRef, retype: &mut impl FnMut(&DataType) -> DataType) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| map_leaves(field, retype)).collect())
        }
        DataType::List(item) => DataType::List(map_leaves(item, retype)),
        DataType::Map(entries, sorted) => DataType::Map(map_leaves(entries, retype), *sorted),
        leaf => retype(leaf),
    };
    Arc::new(Field::clone(field).with_data_type(kind))
}

/// Runs the decoder, which can panic on damaged bytes, and blames the file for its failures.
fn decode<T, E>(object: &Object, work: impl FnOnce() -> Result<T, E>) -> Result<T>
where
    E: Into<datafusion::error::DataFusionError>,
{
    let cause = match catch_unwind(AssertUnwindSafe(work)).map(|result| result.map_err(Into::into))
    {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if Error::find(&error).is_some() => return Err(error),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its encoding is invalid".to_owned(),
    };
    Err(error!(Damaged, "cannot read '{object}' as Parquet: {cause}"))
}

/// Decodes one row group.
pub(crate) struct GroupReader {
    file: Arc<ParquetFile>,
    reader: Option<ParquetRecordBatchReader>,
    _memory: Reservation,
}

impl GroupReader {
    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut reader) = self.reader.take() else { return Ok(None) };
        let file = Arc::clone(&self.file);
        let step = move || Ok((decode(file.object(), || reader.next().transpose())?, reader));
        let (batch, reader) = self.file.source.run(step).await?;
        self.reader = batch.is_some().then_some(reader);
        Ok(batch)
    }
}

/// The column chunks of one row group, each behind a window of its own.
struct Chunks<'a> {
    file: &'a ParquetFile,
    group: usize,
    window: usize,
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.file.group_rows(self.group)
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let column = self.metadata().row_group(self.group).column(leaf);
        let (start, length) = column.byte_range();
        let window = Arc::new(self.file.source.window(start.saturating_add(length), self.window));
        let index =
            self.metadata().offset_index().and_then(|index| index.get(self.group)?.get(leaf));
        let pages = index.map(|index| index.page_locations().clone());
        let reader = SerializedPageReader::new(window, column, self.num_rows(), pages)?;
        Ok(Box::new(OneChunk(Some(Box::new(reader)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
