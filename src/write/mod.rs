//! Writing data files: constraints, partitioning, and Parquet encoding on every core.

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

pub(crate) use chunk::EncodedChunk;
pub(crate) use constraints::check_not_null;
pub(crate) use data_files::{Packing, is_new_path};
pub(crate) use encode::{Encoder, PendingGroup, RowBuffer};
pub(crate) use feed::Feed;
pub(crate) use parquet_file::ParquetWriter;
pub(crate) use splice::{Origin, Splice};
pub(crate) use streamed::StreamedColumn;
pub(crate) use vectors::{VectorWriter, stored_rows};
pub(crate) use writer::{Arrival, Writer};
