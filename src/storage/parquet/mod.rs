//! Reading Parquet a page at a time, so that memory does not depend on the size of a row group.

mod bloom;
mod checksums;
mod copy;
mod file;
mod group;
mod headers;
mod layout;
mod levels;
mod meter;
mod pages;
mod pieces;
mod projection;
mod rebase;
mod zstd;

pub(crate) use self::bloom::{bloom_filter_bits, bloom_filter_bytes, bloom_filter_crc};
pub(crate) use self::checksums::ChecksumWriter;
pub(crate) use self::copy::ChunkCopier;
pub(crate) use self::file::{COLUMN_BYTES, ParquetFile};
pub(crate) use self::group::GroupReader;
pub(crate) use self::headers::is_dictionary_header;
pub(crate) use self::layout::PageLayout;
pub(crate) use self::levels::append_varint;
pub(crate) use self::pieces::append_pieces;
pub(crate) use self::projection::Projection;
