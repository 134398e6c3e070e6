//! Decompressing Zstandard pages with one context for each thread.
//!
//! The `parquet` crate makes two contexts for each column chunk. For a wide table they take more
//! memory than the pages, and for a small file more time than the rest of the read.

use std::cell::RefCell;
use std::io;
use std::io::Cursor;

use datafusion::parquet::column::page::Page;
use zstd::bulk::Decompressor;

/// Decompresses a page in place. `size` is the uncompressed size from its header.
pub(super) fn decompress(page: &mut Page, size: usize) -> io::Result<()> {
    thread_local!(static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default());
    let (stored, levels) = match page {
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
        // A V2 page's levels come first, and are not compressed.
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let wrong_size = || io::Error::other("a page is not the size that its header gives");
    let (levels, values) = stored.split_at_checked(levels).ok_or_else(wrong_size)?;
    let mut plain = Cursor::new(Vec::with_capacity(size));
    io::Write::write_all(&mut plain, levels)?;
    if levels.len() < size {
        CONTEXT.with_borrow_mut(|context| context.decompress_to_buffer(values, &mut plain))?;
    }
    *stored = plain.into_inner().into();
    if stored.len() == size { Ok(()) } else { Err(wrong_size()) }
}
