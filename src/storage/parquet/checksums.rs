//! Checksums of the parts of a Parquet file that the format's own page CRCs leave out.
//!
//! A page's CRC covers its data, and not its header, a Bloom filter, the page index or the footer.
//! A flipped bit there could hide a key, narrow a bound or rename a column. So Weir puts a block
//! just before the footer, where the format allows any bytes. It is of little-endian 32-bit words:
//!
//! ```text
//! body      length and CRC of the page index | number of column chunks
//!           for each chunk, how many CRCs it and those before it have
//!           for each chunk, the CRC of each page's header, and of its Bloom filter's bits
//! trailer   length of the body | CRC of the body and the footer | "WCRC"
//! ```

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::parquet::file::reader::Length;

use crate::error::bail;
use crate::storage::source::Window;

const MAGIC: &[u8; 4] = b"WCRC";
const WORD: usize = size_of::<u32>();
const TRAILER_BYTES: usize = 3 * WORD;
/// A Parquet file ends in its footer's length and its own magic.
const FILE_END_BYTES: usize = 2 * WORD;
/// The words of the body before the chunks' counts.
const FIXED_WORDS: usize = 3;

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(index * WORD..)?.first_chunk()?))
}

fn crc(parts: [&[u8]; 2]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// Gathers the checksums of a file that is being written.
#[derive(Debug, Default)]
pub(crate) struct ChecksumWriter {
    chunk_ends: Vec<u32>,
    chunk_crcs: Vec<u32>,
}

impl ChecksumWriter {
    /// Adds the next column chunk.
    pub(crate) fn push_chunk(&mut self, chunk_crcs: &[u32]) {
        self.chunk_crcs.extend(chunk_crcs);
        self.chunk_ends.push(self.chunk_crcs.len() as u32);
    }

    /// Takes all that follows a file's last row group, and returns its page index, the block of
    /// checksums and its footer.
    pub(crate) fn insert_into(&self, tail: Bytes) -> [Bytes; 3] {
        let footer_bytes = word(&tail[tail.len() - FILE_END_BYTES..], 0).unwrap_or(0) as usize;
        let mut page_index = tail;
        let footer = page_index.split_off(page_index.len() - FILE_END_BYTES - footer_bytes);
        let fixed =
            [page_index.len() as u32, crc32fast::hash(&page_index), self.chunk_ends.len() as u32];
        let words = fixed.iter().chain(&self.chunk_ends).chain(&self.chunk_crcs);
        let mut block = Vec::from_iter(words.flat_map(|word| word.to_le_bytes()));
        let (length, crc) = (block.len() as u32, crc([&block, &footer]));
        block.extend([length.to_le_bytes(), crc.to_le_bytes(), *MAGIC].as_flattened());
        [page_index, block.into(), footer]
    }
}

/// The checksums of a file whose footer has passed its CRC check.
#[derive(Debug)]
pub(super) struct Checksums {
    body: Box<[u8]>,
    /// Where the body is in the file, which is also where the page index ends.
    start: u64,
}

impl Checksums {
    /// Checks a file's footer, if the file has checksums. The window is left holding the footer.
    pub(super) fn read(window: &Window) -> Result<Option<Self>> {
        let before = |end: u64, length: usize| -> Result<Option<(u64, Bytes)>> {
            let Some(start) = end.checked_sub(length as u64) else { return Ok(None) };
            Ok(Some((start, window.fetch(start, length as u64)?.slice(..length))))
        };
        let file_end = before(window.len(), FILE_END_BYTES)?.filter(|(_, b)| b.ends_with(b"PAR1"));
        let Some(footer_bytes) = file_end.and_then(|(_, bytes)| word(&bytes, 0)) else {
            return Ok(None);
        };
        let length = TRAILER_BYTES + footer_bytes as usize + FILE_END_BYTES;
        let Some((end, bytes)) = before(window.len(), length)? else { return Ok(None) };
        let (trailer, footer) = bytes.split_at(TRAILER_BYTES);
        let mut checksums = None;
        if trailer.ends_with(MAGIC) {
            let body = before(end, word(trailer, 0).unwrap_or(0) as usize)?;
            let body = body.filter(|(_, body)| word(trailer, 1) == Some(crc([body, footer])));
            let Some((start, body)) = body else { return mismatch("footer", window) };
            checksums = Some(Self { body: body[..].into(), start });
        }
        window.preload(end, bytes);
        Ok(checksums)
    }

    /// Checks the page index. The window is left holding it.
    pub(super) fn check_page_index(&self, window: &Window) -> Result<()> {
        let length = word(&self.body, 0).unwrap_or(0);
        let start = self.start.saturating_sub(length.into());
        let index = window.fetch(start, length.into())?.slice(..length as usize);
        if word(&self.body, 1) != Some(crc32fast::hash(&index)) {
            return mismatch("page index", window);
        }
        window.preload(start, index);
        Ok(())
    }

    /// The CRCs of a column chunk. Chunks are numbered by row group, and then by leaf.
    pub(super) fn chunk_crcs(&self, chunk: usize) -> Vec<u32> {
        let number = |index: usize| word(&self.body, index).unwrap_or(0) as usize;
        let start = chunk.checked_sub(1).map_or(0, |before| number(FIXED_WORDS + before));
        let pages = start..number(FIXED_WORDS + chunk);
        pages.map_while(|page| word(&self.body, FIXED_WORDS + number(2) + page)).collect()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.body.len()
    }
}

pub(super) fn mismatch<T>(part: &str, window: &Window) -> Result<T> {
    let file = window.object();
    bail!(Damaged, "the {part} of '{file}' does not match its checksum; restore it from a backup")
}
