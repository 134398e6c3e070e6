//! Apache Iceberg tables, behind the traits of [`table`](crate::table). They are read only.
//!
//! ```text
//! TableFolder ── MetadataFile ── TableSnapshot ─┬─ Definition     columns, defaults, file rows
//!                                               └─ ManifestIndex  list → prune → apply deletes
//! ```
//!
//! The scan knows one kind of delete, a deletion vector for each data file. So position and equality
//! deletes become vectors while the files are listed.

mod avro;
mod definition;
mod deletes;
mod file_row;
mod folder;
mod index;
mod manifest;
mod paths;
mod prune;
mod read_only;
mod spec;

pub(crate) use self::definition::read_only;
pub(crate) use self::folder::{MetadataFile, TableFolder};
pub(crate) use self::spec::AsOf;
