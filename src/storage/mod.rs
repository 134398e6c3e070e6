//! A table's objects: naming, reading and durable writing, on local disks and object stores.
//!
//! Local folders are used directly rather than through `LocalFileSystem`, which does not sync what
//! it writes, and sends every small read to another thread.

mod object;
pub(crate) mod parquet;
mod source;
mod store;
mod upload;

pub(crate) use object::{Object, ObjectInfo};
pub(crate) use store::Store;
pub(crate) use upload::{Publish, Upload};
