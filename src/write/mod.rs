//! Writing data files: constraints, partitioning, and Parquet encoding on every core.

mod constraints;
mod data_files;
mod encode;
mod feed;
mod parquet_file;
mod vectors;
mod writer;

pub(crate) use data_files::Packing;
pub(crate) use encode::{Encoder, PendingGroup, RowBuffer};
pub(crate) use feed::Feed;
pub(crate) use parquet_file::ParquetWriter;
pub(crate) use vectors::{VectorWriter, stored_rows};
pub(crate) use writer::{Arrival, Writer};
