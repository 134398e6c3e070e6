//! Streaming the records of an Avro file, whose fields are known by their Iceberg ids.
//!
//! `arrow-avro` does not serve here. It takes a file that is cut short for a whole one, cannot decode
//! the empty record that is an unpartitioned file's partition, and holds a whole block in memory,
//! which some writers make as large as the file.

mod encoding;
mod records;
mod schema;
pub(super) mod writer;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use flate2::bufread::DeflateDecoder;
use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use self::encoding::{invalid, read_array, read_length, read_size};
pub(super) use self::records::{Records, Value};
use self::schema::Kind;
use crate::engine::exec::joined;
use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;
use crate::storage::Object;

const CHUNK_BYTES: usize = 256 << 10;
/// The memory at which a batch of records ends.
const BATCH_BYTES: usize = 256 << 10;

/// Streams a file's records. A thread starts at once, and decodes one batch ahead.
pub(super) fn read_records(object: Object, budget: &Budget) -> BoxStream<'static, Result<Records>> {
    let ((sender, mut receiver), budget) = (mpsc::channel(1), budget.clone());
    let task = SpawnedTask::spawn_blocking(move || {
        let file = BufReader::new(object.reader(CHUNK_BYTES)?);
        object.decode("Avro", || {
            read_file(file, &budget, |records| sender.blocking_send(records).is_ok())
        })
    });
    let failure = stream::once(task).filter_map(|end| future::ready(joined(end).err().map(Err)));
    stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok).chain(failure).boxed()
}

/// Passes batches of records to `take`, for as long as that returns true.
fn read_file(
    mut file: impl BufRead,
    budget: &Budget,
    take: impl Fn(Records) -> bool,
) -> Result<()> {
    let header = Header::read(&mut file, budget)?;
    let schema = header.json("avro.schema").ok_or_else(|| invalid("it has no schema"))?;
    let (kind, spec_id) = (Kind::parse(&schema)?, header.json("partition-spec-id"));
    let codec = header.into_codec();
    let marker: [u8; 16] = read_array(&mut file)?;
    let mut records = Records::new(spec_id, budget);
    while !file.fill_buf()?.is_empty() {
        let (count, size) = (read_size(&mut file)?, read_size(&mut file)?);
        let mut stored = file.by_ref().take(size as u64);
        let mut block = BufReader::new(decompress(&mut stored, size, &codec, budget)?);
        for _ in 0..count {
            records.read(&kind, &mut block)?;
            if records.memory_size() >= BATCH_BYTES && !take(records.take()) {
                return Ok(());
            }
        }
        let has_more = !block.fill_buf()?.is_empty();
        drop(block);
        // Some writers leave part of zlib's trailer after a deflated block.
        io::copy(&mut stored, &mut io::sink())?;
        if has_more || read_array(&mut file)? != marker {
            return Err(invalid("a block does not end where it should").into());
        }
    }
    take(records.take());
    Ok(())
}

/// A file's key-value metadata.
struct Header(HashMap<Vec<u8>, Vec<u8>>);

impl Header {
    fn read<R: BufRead>(file: &mut R, budget: &Budget) -> Result<Self> {
        if read_array(file)? != *b"Obj\x01" {
            return Err(invalid("it does not start as Avro does").into());
        }
        let (mut entries, mut total) = (HashMap::new(), 0_usize);
        let mut read_bytes = |file: &mut R| -> Result<Vec<u8>> {
            let size = read_size(file)?;
            total = total.saturating_add(size).saturating_add(size_of::<Vec<u8>>());
            budget.admit(InputLimit::ManifestPart, total, "the header of a manifest")?;
            let mut bytes = vec![0; size];
            Ok(file.read_exact(&mut bytes).map(|()| bytes)?)
        };
        while let count @ 1.. = read_length(file)? {
            for _ in 0..count {
                entries.insert(read_bytes(file)?, read_bytes(file)?);
            }
        }
        Ok(Self(entries))
    }

    fn json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.0.get(key.as_bytes())?).ok()
    }

    fn into_codec(mut self) -> Vec<u8> {
        self.0.remove(&b"avro.codec"[..]).unwrap_or_else(|| "null".into())
    }
}

/// The contents of a block of `size` bytes.
fn decompress<'a>(
    mut stored: impl BufRead + 'a,
    size: usize,
    codec: &[u8],
    budget: &Budget,
) -> Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        b"null" => Box::new(stored),
        b"deflate" => Box::new(DeflateDecoder::new(stored)),
        b"zstandard" => Box::new(zstd::Decoder::with_buffer(stored)?),
        // Snappy cannot be read a piece at a time.
        b"snappy" => {
            let admit =
                |bytes| budget.admit(InputLimit::ManifestPart, bytes, "a block of a manifest");
            admit(size)?;
            let mut bytes = vec![0; size.saturating_sub(4)];
            stored.read_exact(&mut bytes)?;
            admit(snap::raw::decompress_len(&bytes).map_err(io::Error::from)?)?;
            let block =
                snap::raw::Decoder::new().decompress_vec(&bytes).map_err(io::Error::from)?;
            if read_array(&mut stored)? != crc32fast::hash(&block).to_be_bytes() {
                return Err(invalid("a block fails its checksum").into());
            }
            Box::new(Cursor::new(block))
        }
        other => bail!(
            Unsupported,
            "Weir does not implement manifests compressed by {}",
            other.escape_ascii()
        ),
    })
}
