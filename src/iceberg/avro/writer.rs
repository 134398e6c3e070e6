//! Writing an Avro file as a stream. `arrow-avro` would leave out the field ids and the header's
//! metadata, which Iceberg's readers need.

use std::io::Write;

use datafusion::error::Result;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::storage::Upload;

/// Records are compressed in blocks of about this size.
const BLOCK_BYTES: usize = 64 << 10;

/// Values in Avro's binary encoding.
#[derive(Default)]
pub(crate) struct Encoded(pub Vec<u8>);

impl Encoded {
    /// An `int` or a `long`.
    pub(crate) fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    pub(crate) fn flag(&mut self, value: bool) {
        self.0.push(value.into());
    }

    /// A `string` or `bytes`.
    pub(crate) fn bytes(&mut self, value: impl AsRef<[u8]>) {
        self.long(value.as_ref().len() as i64);
        self.0.extend(value.as_ref());
    }

    /// The value of an [`optional_field`].
    pub(crate) fn optional<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some().into());
        if let Some(value) = value {
            put(self, value);
        }
    }

    pub(crate) fn array<T>(&mut self, items: &[T], mut put: impl FnMut(&mut Self, &T)) {
        if !items.is_empty() {
            self.long(items.len() as i64);
            items.iter().for_each(|item| put(self, item));
        }
        self.long(0);
    }

    /// An optional array, which is null if it is empty.
    pub(crate) fn optional_array<T>(&mut self, items: &[T], put: impl FnMut(&mut Self, &T)) {
        self.optional(Some(items).filter(|own| !own.is_empty()), |to, items| to.array(items, put));
    }
}

pub(crate) fn field(id: i32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

pub(crate) fn optional_field(id: i32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

pub(crate) fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(crate) fn array(element_id: i32, items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into(), "element-id": element_id})
}

/// An Avro container file that is being uploaded. It holds one block.
pub(crate) struct AvroWriter {
    upload: Upload,
    sync_marker: [u8; 16],
    block: Encoded,
    block_records: i64,
    /// What is ready to be sent.
    output: Encoded,
    pub bytes_sent: u64,
}

impl AvroWriter {
    pub(crate) fn new(upload: Upload, schema: &Value, mut header: Vec<(&str, String)>) -> Self {
        let (sync_marker, mut output) = (Uuid::new_v4().into_bytes(), Encoded(b"Obj\x01".into()));
        header.extend([("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())]);
        output.array(&header, |to, (key, value)| {
            to.bytes(key);
            to.bytes(value);
        });
        output.0.extend(sync_marker);
        Self {
            upload,
            sync_marker,
            block: Encoded::default(),
            block_records: 0,
            output,
            bytes_sent: 0,
        }
    }

    pub(crate) async fn push(&mut self, record: Encoded) -> Result<()> {
        self.block.0.extend(record.0);
        self.block_records += 1;
        if self.block.0.len() >= BLOCK_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.block_records > 0 {
            let mut compressed = DeflateEncoder::new(vec![], Compression::default());
            compressed.write_all(&std::mem::take(&mut self.block).0)?;
            self.output.long(std::mem::take(&mut self.block_records));
            self.output.bytes(compressed.finish()?);
            self.output.0.extend(self.sync_marker);
        }
        let Encoded(bytes) = std::mem::take(&mut self.output);
        self.bytes_sent += bytes.len() as u64;
        self.upload.send(&bytes).await
    }

    /// Returns the size of the file.
    pub(crate) async fn finish(mut self) -> Result<u64> {
        self.flush().await?;
        self.upload.finish().await.map(|_| self.bytes_sent)
    }
}
