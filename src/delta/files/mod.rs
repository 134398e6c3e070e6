//! Delta's spelling of partition values, statistics and deletion vectors in a file row.

mod codec;
mod partitioner;
