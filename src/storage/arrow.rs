//! Reading the batches of an Arrow file in any order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc;
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::reader::{FileDecoder, read_footer_length};
use datafusion::arrow::ipc::{Block, Footer, Message, root_as_footer, root_as_message};
use datafusion::error::{DataFusionError, Result};

use super::object::Object;
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::error::error;

/// An IPC message starts with a continuation marker and the length of its header.
pub(super) const PREFIX_BYTES: usize = 8;
pub(super) const FORMAT: &str = "Arrow";
/// An IPC file ends with its footer's length and the magic bytes.
const TRAILER_BYTES: u64 = 10;

/// An open file, and its dictionaries.
pub(crate) struct ArrowFile {
    object: Object,
    size: u64,
    decoder: FileDecoder,
    /// The index of each requested column in the decoded batches, or `None` if the file lacks it.
    places: Vec<Option<usize>>,
    dictionaries: Dictionaries,
}

impl ArrowFile {
    pub(crate) async fn schema(object: &Object, size: u64, budget: &Budget) -> Result<Schema> {
        Ok(parse_footer(object, &read_footer(object, size, budget).await?)?.1)
    }

    /// Prepares to read some `columns` of `table`, and finds the file's batches.
    pub(crate) async fn open(
        object: Object,
        size: u64,
        table: &Schema,
        columns: &[usize],
        budget: &Budget,
    ) -> Result<(Self, Vec<Block>)> {
        let bytes = read_footer(&object, size, budget).await?;
        let (footer, schema) = parse_footer(&object, &bytes)?;
        let found =
            Vec::from_iter(columns.iter().map(|&column| find_column(table, column, &schema)));
        let projection = Vec::from_iter(found.iter().flatten().copied());
        let places = found.iter().map(|found| projection.iter().position(|at| Some(*at) == *found));
        let mut this = Self {
            places: places.collect(),
            decoder: FileDecoder::new(Arc::new(schema), footer.version())
                .with_projection(projection),
            dictionaries: Dictionaries::new(bytes.len(), budget),
            object,
            size,
        };
        for block in Vec::from_iter(footer.dictionaries().into_iter().flatten().copied()) {
            admit_batch(this.bytes_of(&block)?, &this.object, budget)?;
            let bytes = this.fetch(&block).await?;
            this.dictionaries.admit(&block, &bytes, &this.object, budget)?;
            this.object.decode(FORMAT, || this.decoder.read_dictionary(&block, &bytes))?;
        }
        Ok((this, footer.recordBatches().into_iter().flatten().copied().collect()))
    }

    /// The index in the decoded batches of the `column`th requested column, if the file has it.
    pub(crate) fn place(&self, column: usize) -> Option<usize> {
        *self.places.get(column)?
    }

    pub(crate) fn bytes_of(&self, block: &Block) -> Result<usize> {
        self.range_of(block).map(|range| (range.end - range.start) as usize)
    }

    /// Reads a batch, unless it is over the size limit for one.
    pub(crate) async fn read(&self, block: &Block, budget: &Budget) -> Result<Option<RecordBatch>> {
        self.decode(block, &self.fetch_within(block, budget).await?)
    }

    /// The first half of [`Self::read`].
    pub(super) async fn fetch_within(&self, block: &Block, budget: &Budget) -> Result<Buffer> {
        admit_batch(self.bytes_of(block)?, &self.object, budget)?;
        let bytes = self.fetch(block).await?;
        admit_batch(decoded_size(block, &bytes), &self.object, budget)?;
        Ok(bytes)
    }

    pub(super) fn decode(&self, block: &Block, bytes: &Buffer) -> Result<Option<RecordBatch>> {
        self.object.decode(FORMAT, || self.decoder.read_record_batch(block, bytes))
    }

    async fn fetch(&self, block: &Block) -> Result<Buffer> {
        self.object.read(self.range_of(block)?).await.map(Buffer::from)
    }

    fn range_of(&self, block: &Block) -> Result<Range<u64>> {
        let range = || {
            let numbers = [block.offset(), block.metaDataLength().into(), block.bodyLength()];
            let [start, head, body] = numbers.map(|number| u64::try_from(number).ok());
            let end = start?.checked_add(head.filter(|&head| head >= 8)?)?.checked_add(body?)?;
            (end <= self.size).then_some(start?..end)
        };
        range().ok_or_else(|| error!(Damaged, "'{}' has a batch outside it", self.object))
    }
}

/// The position of a table's column in a file. It is matched by name. Failing that, it is matched by
/// position, provided that the file's column at that position has a name that the table lacks.
pub(super) fn find_column(table: &Schema, column: usize, file: &Schema) -> Option<usize> {
    let name = table.field(column).name();
    let at_position = file.fields().get(column).map(|field| field.name());
    if at_position == Some(name) {
        return Some(column);
    }
    let by_name = file.fields().find(name).map(|(index, _)| index);
    by_name.or_else(|| table.fields().find(at_position?).is_none().then_some(column))
}

pub(super) fn damaged(object: &Object) -> DataFusionError {
    error!(Damaged, "'{object}' is cut short, or is not an Arrow file")
}

pub(super) fn message_of(bytes: &[u8]) -> Option<Message<'_>> {
    root_as_message(bytes.get(PREFIX_BYTES..)?).ok()
}

/// The memory of the dictionaries that a decoder keeps. Together they count as one batch.
pub(super) struct Dictionaries {
    bytes_by_id: HashMap<i64, usize>,
    memory: Reservation,
}

impl Dictionaries {
    /// The reservation also covers `other_bytes`, such as those of a footer.
    pub(super) fn new(other_bytes: usize, budget: &Budget) -> Self {
        let memory = budget.hold("Weir Arrow footer and dictionaries", other_bytes);
        Self { bytes_by_id: HashMap::new(), memory }
    }

    /// Reserves for a message that replaces or extends a dictionary, before it is decoded.
    pub(super) fn admit(
        &mut self,
        block: &Block,
        bytes: &[u8],
        object: &Object,
        budget: &Budget,
    ) -> Result<()> {
        let header = message_of(bytes).and_then(|message| message.header_as_dictionary_batch());
        let (id, is_delta) = header.map_or((0, false), |header| (header.id(), header.isDelta()));
        let old = self.bytes_by_id.remove(&id).unwrap_or(0);
        let new = decoded_size(block, bytes).saturating_add(if is_delta { old } else { 0 });
        let others = self.bytes_by_id.values().sum::<usize>();
        admit_batch(others.saturating_add(new), object, budget)?;
        self.bytes_by_id.insert(id, new);
        self.memory.resize(self.memory.size() - old + new);
        Ok(())
    }
}

/// The size of a batch once decompressed. Each compressed buffer starts with its uncompressed size.
pub(super) fn decoded_size(block: &Block, bytes: &[u8]) -> usize {
    let batch = message_of(bytes).and_then(|message| {
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data())
    });
    let buffers = batch.filter(|batch| batch.compression().is_some()).and_then(|b| b.buffers());
    let sizes = buffers.into_iter().flatten().filter(|b| b.length() > 0).filter_map(|buffer| {
        let body = bytes.get(block.metaDataLength() as usize..)?;
        let prefix = body.get(buffer.offset() as usize..)?.first_chunk()?;
        usize::try_from(i64::from_le_bytes(*prefix)).ok()
    });
    sizes.fold(0, usize::saturating_add).max(bytes.len())
}

pub(super) fn admit_batch(bytes: usize, object: &Object, budget: &Budget) -> Result<()> {
    budget.admit(InputLimit::Batch, bytes, format_args!("'{object}'"))
}

async fn read_footer(object: &Object, size: u64, budget: &Budget) -> Result<Bytes> {
    let end = size.checked_sub(TRAILER_BYTES).ok_or_else(|| damaged(object))?;
    let trailer = object.read(end..size).await?;
    let length = trailer[..].try_into().ok().and_then(|end| read_footer_length(end).ok());
    let start = length.and_then(|length| end.checked_sub(length as u64));
    let start = start.ok_or_else(|| damaged(object))?;
    budget.admit(InputLimit::Footer, (end - start) as usize, format_args!("'{object}'"))?;
    object.read(start..end).await
}

fn parse_footer<'a>(object: &Object, bytes: &'a [u8]) -> Result<(Footer<'a>, Schema)> {
    let footer = root_as_footer(bytes).map_err(|_| damaged(object))?;
    Ok((footer, decode_schema(object, footer.schema())?))
}

/// Converts an IPC schema. One that is missing, or has another byte order, counts as damage.
pub(super) fn decode_schema(object: &Object, schema: Option<ipc::Schema>) -> Result<Schema> {
    let schema = schema.filter(|schema| schema.endianness().equals_to_target_endianness());
    let schema = schema.ok_or_else(|| damaged(object))?;
    object.decode(FORMAT, || Ok::<_, ArrowError>(fb_to_schema(schema)))
}
