//! Reading an Arrow IPC stream, checking each message's size before allocating memory for it.

use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::FileDecoder;
use datafusion::arrow::ipc::{Block, MessageHeader};
use datafusion::error::Result;

use super::arrow::{
    Dictionaries, FORMAT, PREFIX_BYTES, admit_batch, damaged, decode_schema, decoded_size,
    message_of,
};
use super::object::Object;
use crate::engine::memory::{Budget, InputLimit};

pub(crate) struct ArrowStream<R> {
    pub schema: SchemaRef,
    messages: Messages<R>,
    decoder: FileDecoder,
    dictionaries: Dictionaries,
}

struct Messages<R> {
    input: R,
    object: Object,
    budget: Budget,
}

impl<R: Read> ArrowStream<R> {
    pub(crate) fn open(input: R, object: Object, budget: &Budget) -> Result<Self> {
        let mut messages = Messages { input, object, budget: budget.clone() };
        let (_, _, bytes) = messages.next()?.ok_or_else(|| damaged(&messages.object))?;
        let message = message_of(&bytes).ok_or_else(|| damaged(&messages.object))?;
        let schema = Arc::new(decode_schema(&messages.object, message.header_as_schema())?);
        let decoder = FileDecoder::new(Arc::clone(&schema), message.version());
        Ok(Self { schema, messages, decoder, dictionaries: Dictionaries::new(0, budget) })
    }

    pub(crate) fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some((kind, block, bytes)) = self.messages.next()? {
            let (object, decoder) = (&self.messages.object, &mut self.decoder);
            if kind == MessageHeader::DictionaryBatch {
                self.dictionaries.admit(&block, &bytes, object, &self.messages.budget)?;
                object.decode(FORMAT, || decoder.read_dictionary(&block, &bytes))?;
            } else if let Some(rows) =
                object.decode(FORMAT, || decoder.read_record_batch(&block, &bytes))?
            {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }
}

impl<R: Read> Messages<R> {
    /// The next message, with a `Block` that describes it as an IPC file's footer would.
    fn next(&mut self) -> Result<Option<(MessageHeader, Block, Buffer)>> {
        let mut bytes = vec![];
        let head = match self.read(&mut bytes, PREFIX_BYTES)? {
            0 => return Ok(None),
            PREFIX_BYTES => u32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]) as usize,
            _ => return Err(damaged(&self.object)),
        };
        if head == 0 {
            // Refuse bytes after the end-of-stream marker, or a second stream's rows would be lost.
            let is_end = self.read(&mut bytes, 1)? == 0;
            return if is_end { Ok(None) } else { Err(damaged(&self.object)) };
        }
        let subject = format_args!("'{}', unless it is damaged,", self.object);
        self.budget.admit(InputLimit::Footer, head, subject)?;
        self.read(&mut bytes, head)?;
        let message = message_of(&bytes).ok_or_else(|| damaged(&self.object))?;
        let kind = message.header_type();
        let body = usize::try_from(message.bodyLength()).map_err(|_| damaged(&self.object))?;
        admit_batch(body, &self.object, &self.budget)?;
        self.read(&mut bytes, body)?;
        if bytes.len() < PREFIX_BYTES + head + body {
            return Err(damaged(&self.object));
        }
        let block = Block::new(0, (PREFIX_BYTES + head) as i32, body as i64);
        admit_batch(decoded_size(&block, &bytes), &self.object, &self.budget)?;
        Ok(Some((kind, block, Buffer::from_vec(bytes))))
    }

    /// Appends up to `count` bytes of the input. An error from the store is passed on unchanged.
    fn read(&mut self, bytes: &mut Vec<u8>, count: usize) -> Result<usize> {
        bytes.reserve_exact(count);
        let read = self.input.by_ref().take(count as u64).read_to_end(bytes);
        read.map_err(|cause| cause.downcast().unwrap_or_else(|_| damaged(&self.object)))
    }
}
