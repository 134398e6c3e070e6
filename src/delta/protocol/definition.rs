//! A table apart from its files: protocol, metadata and schema.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;

use super::action::{Metadata, Protocol};
use super::properties::Properties;
use super::schema::{CHANGE_COLUMNS, ColumnMapping, TableSchema};
use super::{features, properties};
use crate::error::bail;

/// The protocol and metadata of a table that Weir can read.
#[derive(Debug, Clone)]
pub(crate) struct Definition {
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub schema: TableSchema,
    /// The physical paths of the table's clustering columns.
    pub clustering: Vec<Vec<String>>,
}

impl Definition {
    pub(crate) fn try_new(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        protocol.check_read()?;
        let format = &metadata.format.provider;
        if !format.eq_ignore_ascii_case("parquet") {
            bail!(Unsupported, "its data files are in the format '{format}'; Weir reads Parquet");
        }
        let mapping = match protocol.supports(features::COLUMN_MAPPING) {
            true => Properties(&metadata.configuration).column_mapping()?,
            false => None,
        };
        let schema = TableSchema::try_new(&metadata, mapping.unwrap_or(ColumnMapping::None))?;
        Ok(Self { protocol, metadata, schema, clustering: vec![] })
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties(&self.metadata.configuration)
    }

    pub(super) fn is_active(&self, feature: &str, property: &str) -> Result<bool> {
        Ok(self.protocol.supports(feature) && self.properties().is_on(property)?)
    }

    /// Whether a change to some of a file's rows is recorded in a deletion vector.
    pub(crate) fn writes_deletion_vectors(&self) -> Result<bool> {
        self.is_active(features::DELETION_VECTORS, properties::DELETION_VECTORS)
    }

    /// Whether the change data feed is on, so that a commit needs change data files wherever its
    /// `add` and `remove` actions would mislead.
    pub(crate) fn has_change_feed(&self) -> Result<bool> {
        self.is_active(features::CHANGE_DATA_FEED, properties::CHANGE_DATA_FEED)
    }

    /// Whether in-commit timestamps are enabled.
    pub(crate) fn has_commit_timestamps(&self) -> Result<bool> {
        self.is_active(features::IN_COMMIT_TIMESTAMP, properties::COMMIT_TIMESTAMPS)
    }

    /// The definition for change data files: the table's columns, and then `_change_type`.
    pub(crate) fn of_changes(&self) -> Self {
        let (mut changes, name) = (self.clone(), CHANGE_COLUMNS[0]);
        changes.schema.push(Field::new(name, DataType::Utf8, true), name, "string");
        changes
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        (&self.protocol, &self.metadata, &self.clustering)
            == (&other.protocol, &other.metadata, &other.clustering)
    }
}
