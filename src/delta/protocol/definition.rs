//! A table apart from its files: protocol, metadata and schema.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::parquet::file::properties::WriterVersion;

use super::action::{Metadata, Protocol};
use super::properties::{APPEND_ONLY, Properties, SYMLINK_MANIFESTS};
use super::schema::CHANGE_COLUMNS;
use super::types::{ColumnMapping, DeltaField, DeltaType};
use super::{features, properties, schema, widening};
use crate::error::bail;
use crate::table::{Effect, ParquetFormat, TableDefinition, TableSchema, Version};
use crate::types::is_same_name;
use crate::zone::Zone;

/// The key of a field's metadata that gives it a collation.
const COLLATIONS: &str = "__COLLATIONS";

/// The protocol and metadata of a table that Weir can read.
#[derive(Debug, Clone)]
pub(crate) struct Definition {
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// The columns as the log has them: a struct, with every constraint and annotation.
    pub columns: DeltaType,
    pub schema: TableSchema,
    pub mapping: ColumnMapping,
    /// The zone in which to read a timestamp partition value that names none.
    pub partition_zone: Zone,
    /// Whether any double was once a float.
    pub had_floats: bool,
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
        let mapping = mapping.unwrap_or(ColumnMapping::None);
        let (columns, schema) = schema::parse(&metadata, mapping)?;
        Ok(Self {
            protocol,
            metadata,
            had_floats: widening::had_floats(&columns),
            columns,
            schema,
            mapping,
            partition_zone: Zone::utc(),
            clustering: vec![],
        })
    }

    /// The Delta definition behind one that an operator has derived.
    pub(crate) fn of(definition: Arc<dyn TableDefinition>) -> Result<Arc<Self>> {
        let any: Arc<dyn Any + Send + Sync> = definition;
        any.downcast().map_err(|_| internal_datafusion_err!("a definition is not Delta's"))
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties(&self.metadata.configuration)
    }

    /// Whether the protocol supports `feature`, and the `property` that enables it is true.
    pub(super) fn is_active(&self, feature: &str, property: &str) -> Result<bool> {
        Ok(self.protocol.supports(feature) && self.properties().is_on(property)?)
    }

    /// Whether in-commit timestamps are enabled.
    pub(crate) fn has_commit_timestamps(&self) -> Result<bool> {
        self.is_active(features::IN_COMMIT_TIMESTAMP, properties::COMMIT_TIMESTAMPS)
    }

    /// Whether a feature that Weir does not implement asks nothing of this table's writers.
    fn is_switched_off(&self, feature: &str) -> bool {
        if feature.trim_end_matches("-preview") == "collations" {
            return !self.columns.has_metadata(COLLATIONS);
        }
        let mut switches = features::SWITCHED.into_iter();
        switches.any(|(name, switch)| name == feature && self.properties().is_off(switch))
    }

    /// Fails if the table's files are listed in manifests, which Weir would leave out of date.
    pub(crate) fn check_no_manifests(&self) -> Result<()> {
        if self.properties().is_on(SYMLINK_MANIFESTS)? {
            bail!(
                Unsupported,
                "Weir does not keep symlink manifests current, so their readers would get old \
                 rows; write with Spark, or UNSET TBLPROPERTIES ('{SYMLINK_MANIFESTS}')"
            );
        }
        Ok(())
    }

    /// The checkpoint protection version, before which the log may be cleaned only all at once.
    pub(crate) fn protected_before(&self) -> Result<Version> {
        match self.protocol.supports(features::CHECKPOINT_PROTECTION) {
            true => self.properties().protected_before(),
            false => Ok(0),
        }
    }

    /// Adds a column that the log does not list, with its name in data files and its Delta type.
    pub(super) fn push(&mut self, column: Field, stored_name: &str, kind: &str) {
        let (name, kind) = (column.name().clone(), DeltaType::Primitive(kind.to_owned()));
        let declared = DeltaField { name, kind, nullable: true, metadata: Default::default() };
        self.columns.fields_mut().into_iter().for_each(|own| own.push(declared.clone()));
        self.schema.push(column, stored_name);
    }
}

impl TableDefinition for Definition {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn clustering(&self) -> &[Vec<String>] {
        &self.clustering
    }

    fn check_write(&self, effect: Effect) -> Result<()> {
        self.protocol.check_write(|feature| self.is_switched_off(feature))?;
        self.check_row_tracking()?;
        if effect != Effect::NONE {
            self.check_no_manifests()?;
        }
        if effect.removes_rows && self.properties().is_on(APPEND_ONLY)? {
            bail!(InvalidInput, "rows cannot be changed or removed while {APPEND_ONLY} is true");
        }
        Ok(())
    }

    fn evolved(&self, rows: &Fields) -> Result<Option<Arc<dyn TableDefinition>>> {
        Ok(self.with_fields_of(rows)?.map(|own| Arc::new(own) as _))
    }

    fn tracked(&self) -> Option<Arc<dyn TableDefinition>> {
        self.with_row_ids().map(|own| own as _)
    }

    fn of_changes(&self) -> Result<Arc<dyn TableDefinition>> {
        let (mut changes, name) = (self.clone(), CHANGE_COLUMNS[0]);
        changes.push(Field::new(name, DataType::Utf8, true), name, "string");
        Ok(Arc::new(changes))
    }

    fn writes_deletion_vectors(&self) -> Result<bool> {
        self.is_active(features::DELETION_VECTORS, properties::DELETION_VECTORS)
    }

    fn has_change_feed(&self) -> Result<bool> {
        self.is_active(features::CHANGE_DATA_FEED, properties::CHANGE_DATA_FEED)
    }

    fn was_widened(&self, column: usize) -> bool {
        widening::was_widened(&self.columns.fields()[column])
    }

    /// Dropping needs column mapping, and leaves fewer fields than the highest column id.
    fn may_have_dropped_fields(&self) -> Result<bool> {
        let mut fields = 0;
        self.columns.clone().for_each_field(&mut |field| fields += u32::from(field.has_id()));
        Ok(self.mapping != ColumnMapping::None && self.properties().max_column_id()? != fields)
    }

    fn parquet_format(&self) -> Result<ParquetFormat> {
        let asked = self.properties().parquet_version()?;
        // A table with deletion vectors disabled may be about to drop the feature, for old readers.
        let writes_vectors = self.writes_deletion_vectors()?;
        let mut reader_features = self.protocol.reader_features.iter().flatten();
        let has_recent_readers =
            reader_features.any(|feature| feature != features::DELETION_VECTORS || writes_vectors);
        Ok(ParquetFormat {
            compression: self.properties().compression()?,
            version: asked.unwrap_or(WriterVersion::PARQUET_1_0),
            has_delta_encodings: asked
                .map_or(has_recent_readers, |version| version == WriterVersion::PARQUET_2_0),
        })
    }

    fn bloom_filter_columns(&self) -> Result<Option<Vec<usize>>> {
        let is_named = |names: &[String], column: usize| {
            names.iter().any(|name| is_same_name(name, self.schema.logical.field(column).name()))
        };
        Ok(self.properties().bloom_filter_columns()?.map(|names| {
            self.schema.stored_columns().into_iter().filter(|&at| is_named(&names, at)).collect()
        }))
    }

    fn target_file_size(&self) -> Result<u64> {
        self.properties().target_file_size()
    }

    fn max_pending(&self) -> Result<Option<u64>> {
        self.properties().max_pending()
    }

    fn auto_compaction(&self) -> Result<Option<u64>> {
        self.properties().auto_compaction()
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        (&self.protocol, &self.metadata, &self.clustering)
            == (&other.protocol, &other.metadata, &other.clustering)
    }
}
