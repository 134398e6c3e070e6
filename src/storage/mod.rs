//! A table's objects: naming, reading and durable writing, on local disks and object stores.
//!
//! Local folders are used directly rather than through `LocalFileSystem`, which does not sync what
//! it writes, and sends every small read to another thread.

mod arrow;
mod arrow_stream;
#[cfg(feature = "cloud")]
pub(crate) mod cloud;
mod delete;
mod file_set;
mod folders;
mod held;
mod location;
mod new_files;
mod object;
pub(crate) mod parquet;
mod pipe;
mod scratch;
mod source;
mod store;
mod upload;
mod walk;

pub(crate) use arrow::ArrowFile;
pub(crate) use arrow_stream::ArrowStream;
pub(crate) use delete::DELETED_AT_ONCE;
pub(crate) use file_set::{Entry, FileSet, check_not_pipe};
pub(crate) use folders::starts_with_version;
#[cfg(feature = "cloud")]
pub(crate) use location::check_no_secrets;
pub(crate) use location::{is_absolute, is_url};
pub(crate) use new_files::NewFiles;
pub(crate) use object::{Object, ObjectInfo};
pub(crate) use pipe::Pipe;
pub(crate) use scratch::ScratchSpace;
pub(crate) use store::{Listed, Store, StoreOptions, Whereabouts};
pub(crate) use upload::{Blocking, Claim, MAX_FILE_BYTES, Publish, Staged, Upload};
pub(crate) use walk::{LOG_FOLDER, file_name, is_hidden, is_in_log};
