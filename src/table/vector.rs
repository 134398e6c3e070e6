//! The bytes of a deletion vector, which are the same in Delta's files and in Iceberg's.

use std::ops::Range;

use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::file::Descriptor;
use crate::engine::memory::{Budget, InputLimit};
use crate::error::{Error, bail, error};
use crate::storage::Store;

impl Descriptor {
    /// What comes before the bitmap.
    pub(crate) const MAGIC: u32 = 1_681_511_377;
    /// The length before a stored vector, and the checksum after it.
    pub(crate) const FRAME_BYTES: u64 = 8;

    /// A vector that is held in its file row.
    pub(crate) fn inline(rows: &RoaringTreemap) -> Result<Self> {
        let mut bytes = Vec::from(Self::MAGIC.to_le_bytes());
        rows.serialize_into(&mut bytes)?;
        let size_in_bytes = bytes.len().try_into().unwrap_or(i32::MAX);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        Ok(Self {
            storage_type: "i".to_owned(),
            path_or_inline_dv: z85::encode(bytes),
            offset: None,
            size_in_bytes,
            cardinality: rows.len() as i64,
        })
    }

    /// Appends a vector to an object, with its length before it and its checksum after it.
    pub(crate) fn write_framed(rows: &RoaringTreemap, object: &mut Vec<u8>) -> Result<()> {
        let size = size_of_val(&Self::MAGIC) + rows.serialized_size();
        object.extend((size as u32).to_be_bytes());
        let start = object.len();
        object.extend(Self::MAGIC.to_le_bytes());
        rows.serialize_into(&mut *object)?;
        object.extend(crc32fast::hash(&object[start..]).to_be_bytes());
        Ok(())
    }

    /// A vector of `rows` rows that is, with its length and checksum, at these bytes of an object.
    pub(crate) fn stored(path: String, bytes: Range<i64>, rows: Option<u64>) -> Result<Self> {
        let size = bytes.end.saturating_sub(bytes.start).saturating_sub(Self::FRAME_BYTES as i64);
        let (Ok(offset @ 1..), Ok(size_in_bytes @ 0..), Some(rows)) =
            (bytes.start.try_into(), size.try_into(), rows)
        else {
            bail!(
                Unsupported,
                "a deletion vector in '{path}' is misplaced, or past its first 2 GiB"
            );
        };
        let (storage_type, offset, cardinality) = ("p".to_owned(), Some(offset), rows as i64);
        Ok(Self { storage_type, path_or_inline_dv: path, offset, size_in_bytes, cardinality })
    }

    pub(crate) fn is_inline(&self) -> bool {
        self.storage_type == "i"
    }

    /// Reads the vector of `data_file` from the object at `path`, or without one from the file row.
    pub(crate) async fn read(
        &self,
        path: Option<&str>,
        data_file: &str,
        store: &Store,
        budget: &Budget,
    ) -> Result<RoaringTreemap> {
        let subject = format!("the deletion vector of '{data_file}'");
        budget.admit(InputLimit::DeletionVector, self.size_in_bytes.max(0) as usize, subject)?;
        let Some(path) = path else { return self.decode_inline() };
        let object = store.resolve(path)?;
        self.decode_stored(&object.read(self.range()).await?).map_err(|cause| {
            let cause = Error::find(&cause).map_or_else(|| cause.to_string(), Error::to_string);
            error!(Damaged, "in '{object}', {cause}; restore that file from a backup")
        })
    }

    /// The byte range of the deletion vector file that [`Self::decode_stored`] needs.
    pub(crate) fn range(&self) -> Range<u64> {
        // Without an offset, the vector follows the file's version byte.
        let start = self.offset.unwrap_or(1).max(1) as u64;
        start..start + self.size_in_bytes.max(0) as u64 + Self::FRAME_BYTES
    }

    /// Decodes a vector that is held in its file row.
    pub(crate) fn decode_inline(&self) -> Result<RoaringTreemap> {
        let bytes = z85::decode(&self.path_or_inline_dv)
            .map_err(|cause| error!(Damaged, "an inline deletion vector is not Z85: {cause}"))?;
        self.decode(&bytes)
    }

    /// Decodes a vector from the bytes at [`Self::range`].
    pub(crate) fn decode_stored(&self, frame: &[u8]) -> Result<RoaringTreemap> {
        let parts = frame.split_first_chunk().and_then(|(length, rest)| {
            let (data, checksum) = rest.split_last_chunk()?;
            Some((u32::from_be_bytes(*length), data, u32::from_be_bytes(*checksum)))
        });
        match parts {
            Some((length, data, checksum))
                if length as usize == data.len() && checksum == crc32fast::hash(data) =>
            {
                self.decode(data)
            }
            _ => bail!(Damaged, "a deletion vector fails its length or checksum test"),
        }
    }

    fn decode(&self, data: &[u8]) -> Result<RoaringTreemap> {
        let Some(bitmap) = data.strip_prefix(&Self::MAGIC.to_le_bytes()) else {
            bail!(Damaged, "a deletion vector does not start with the format's magic number");
        };
        let rows = RoaringTreemap::deserialize_from(bitmap)
            .map_err(|cause| error!(Damaged, "a deletion vector is not a bitmap: {cause}"))?;
        if rows.len() != self.cardinality as u64 {
            let (found, logged) = (rows.len(), self.cardinality);
            bail!(Damaged, "a deletion vector holds {found} rows where the log says {logged}");
        }
        Ok(rows)
    }
}
