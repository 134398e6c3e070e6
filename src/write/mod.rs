//! Writing data files: constraints, partitioning, and Parquet encoding on every core.

mod bloom;
mod chunk;
mod column;
mod constraints;
mod data_files;
mod dictionary;
mod encode;
mod encodings;
mod feed;
mod hybrid;
mod intake;
mod open_file;
mod parquet_file;
mod splice;
mod streamed;
mod vectors;
mod writer;

pub(crate) use self::bloom::BloomColumns;
pub(crate) use self::chunk::EncodedChunk;
pub(crate) use self::constraints::check_not_null;
pub(crate) use self::data_files::{FileOptions, WriteKind, is_new_path, new_path};
pub(crate) use self::encode::{Encoder, PendingGroup, RowBuffer};
pub(crate) use self::feed::ChangeFileBuffer;
pub(crate) use self::parquet_file::ParquetWriter;
pub(crate) use self::splice::{Origin, Splice};
pub(crate) use self::streamed::StreamedColumn;
pub(crate) use self::vectors::{VectorWriter, stored_rows};
pub(crate) use self::writer::Writer;
