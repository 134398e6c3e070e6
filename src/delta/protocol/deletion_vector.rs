//! Deletion vectors: their descriptors in the log, and the files that hold them.

use datafusion::error::Result;
use roaring::RoaringTreemap;
use uuid::Uuid;

use crate::error::bail;
use crate::storage::encode_path;
use crate::table::Descriptor;

const FILE_FORMAT_VERSION: u8 = 1;
/// The characters of a UUID in Z85.
const ENCODED_UUID: usize = 20;

impl Descriptor {
    /// The protocol's `uniqueId`, which tells this vector from others of the same data file.
    pub(crate) fn unique_id(&self) -> String {
        let Self { storage_type, path_or_inline_dv, .. } = self;
        match self.offset {
            Some(offset) => format!("{storage_type}{path_or_inline_dv}@{offset}"),
            None => format!("{storage_type}{path_or_inline_dv}"),
        }
    }

    /// The object that holds the vector, spelt like a data file's path. An inline one has none.
    pub(crate) fn path(&self) -> Result<Option<String>> {
        let text = &self.path_or_inline_dv;
        match self.storage_type.as_str() {
            "i" => Ok(None),
            "p" => Ok(Some(text.clone())),
            "u" => {
                let parts = text.len().checked_sub(ENCODED_UUID).and_then(|at| {
                    let (prefix, id) = text.split_at_checked(at)?;
                    Some((prefix, Uuid::from_slice(&z85::decode(id).ok()?).ok()?))
                });
                match parts {
                    Some(("", id)) => Ok(Some(file_name(id))),
                    Some((prefix, id)) => {
                        Ok(Some(format!("{}/{}", encode_path(prefix), file_name(id))))
                    }
                    None => bail!(Damaged, "'{text}' does not name a deletion vector"),
                }
            }
            other => bail!(Unsupported, "deletion vectors of storage type '{other}' are unknown"),
        }
    }
}

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

/// Builds a new deletion vector file, which holds one or more vectors.
#[derive(Debug)]
pub(crate) struct DeletionVectorFile {
    id: Uuid,
    bytes: Vec<u8>,
}

impl DeletionVectorFile {
    pub(crate) fn new() -> Self {
        Self { id: Uuid::new_v4(), bytes: vec![FILE_FORMAT_VERSION] }
    }

    /// Adds a vector, and returns the log's reference to it.
    pub(crate) fn push(&mut self, rows: &RoaringTreemap) -> Result<Descriptor> {
        let offset = self.bytes.len();
        let size = size_of_val(&Descriptor::MAGIC) + rows.serialized_size();
        if i32::try_from(offset + size).is_err() {
            bail!(Unsupported, "a deletion vector of {size} bytes is beyond the format's 2 GiB");
        }
        self.bytes.reserve(size + Descriptor::FRAME_BYTES as usize);
        Descriptor::write_framed(rows, &mut self.bytes)?;
        Ok(Descriptor {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset as i32),
            size_in_bytes: size as i32,
            cardinality: rows.len() as i64,
        })
    }

    /// The bytes that the vectors take, without the file's version byte.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() - size_of_val(&FILE_FORMAT_VERSION)
    }

    /// The object's name in the table's folder, and its contents.
    pub(crate) fn finish(self) -> (String, Vec<u8>) {
        (file_name(self.id), self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_vectors_decode_and_damage_is_caught() {
        let vectors = [RoaringTreemap::from([1, 5]), RoaringTreemap::from([0, 1 << 40])];
        let mut pack = DeletionVectorFile::new();
        let descriptors = vectors.each_ref().map(|rows| pack.push(rows).unwrap());
        let (name, bytes) = pack.finish();
        for (descriptor, rows) in descriptors.iter().zip(&vectors) {
            assert_eq!(descriptor.path().unwrap().as_ref(), Some(&name));
            let range = descriptor.range();
            let frame = &bytes[range.start as usize..range.end as usize];
            assert_eq!(&descriptor.decode_stored(frame).unwrap(), rows);
            for at in 0..frame.len() {
                let mut damaged = frame.to_vec();
                damaged[at] ^= 1;
                assert!(descriptor.decode_stored(&damaged).is_err());
                assert!(descriptor.decode_stored(&frame[..at]).is_err());
            }
        }
    }
}
