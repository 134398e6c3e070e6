//! Apache Iceberg tables, behind the traits of [`table`](crate::table).
//!
//! ```text
//! TableFolder  ─┬─ MetadataFile ── TableSnapshot ─┬─ Definition     columns, properties, file rows
//! CatalogTable ─┘                                 └─ ManifestIndex  list → prune → apply deletes
//!
//! file rows ── CommitExec ── delete files, manifests and a list ── Catalog
//! ```
//!
//! The shared operators know one kind of delete, a deletion vector for each data file. So position
//! and equality deletes become vectors while the files are listed, and a commit turns vectors into
//! the delete files of the table's version.

mod avro;
mod catalog;
mod codec;
mod commit;
mod definition;
mod deletes;
mod file_row;
mod folder;
mod history;
mod index;
mod maintain;
mod manifest;
mod metadata_file;
mod paths;
#[cfg(feature = "distributed")]
mod portable;
mod properties;
mod prune;
mod read_set;
mod spec;
mod write;

pub(crate) use self::catalog::{Catalog, CatalogTable, TableName, connect};
pub(crate) use self::commit::{Alteration, CommitExec, Replan, app_versions};
pub(crate) use self::folder::TableFolder;
pub(crate) use self::history::{PastSnapshot, history};
pub(crate) use self::index::for_statement;
pub(crate) use self::metadata_file::MetadataFile;
#[cfg(feature = "distributed")]
pub(crate) use self::portable::PortableDefinition;
pub(crate) use self::properties::read_only;
pub(crate) use self::spec::{AsOf, DOC, NewTable, SchemaChange, Transform};
