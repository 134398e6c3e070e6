//! A table's objects: naming, reading and durable writing, on local disks and object stores.
//!
//! Local folders are used directly rather than through `LocalFileSystem`, which does not sync what
//! it writes, and sends every small read to another thread.

mod arrow;
mod arrow_stream;
mod chunk_cache;
mod chunks;
#[cfg(feature = "cloud")]
pub(crate) mod cloud;
mod confinement;
mod delete;
mod disk;
mod external;
mod file_set;
mod folders;
mod location;
mod new_files;
mod object;
mod object_cache;
mod parquet;
mod paths;
mod pipe;
mod scratch;
mod source;
pub(crate) mod store;
pub(crate) mod upload;
mod walk;

pub(crate) use self::arrow::ArrowFile;
pub(crate) use self::arrow_stream::ArrowStream;
pub(crate) use self::chunk_cache::ChunkId;
pub(crate) use self::confinement::Confinement;
pub(crate) use self::delete::DELETED_AT_ONCE;
pub(crate) use self::external::FILE_SCANS;
pub(crate) use self::file_set::{Entry, FileSet, check_not_pipe};
#[cfg(feature = "cloud")]
pub(crate) use self::location::check_no_secrets;
pub(crate) use self::location::{StoreOptions, is_absolute, is_url};
pub(crate) use self::new_files::{NewFiles, Uncommitted};
pub(crate) use self::object::{Object, ObjectInfo};
pub(crate) use self::parquet::{
    COLUMN_BYTES, ChecksumWriter, ChunkCopier, GroupReader, PageLayout, ParquetFile, Projection,
    append_pieces, append_varint, bloom_filter_bits, bloom_filter_bytes, bloom_filter_crc,
    is_dictionary_header,
};
pub(crate) use self::paths::{
    IN_NAME, METADATA_ENDINGS, NULL_FOLDER, encode_path, is_metadata_file, table_of_metadata_file,
};
pub(crate) use self::pipe::Pipe;
pub(crate) use self::scratch::ScratchSpace;
#[cfg(any(feature = "cloud", feature = "sqlite"))]
pub(crate) use self::store::check_store_options;
pub(crate) use self::store::{CandidatePaths, Store};
pub(crate) use self::upload::{Blocking, Claim, MAX_FILE_BYTES, Publish, Staged, Upload};
pub(crate) use self::walk::{Listed, file_name, is_hidden};
