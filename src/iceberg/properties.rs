//! What a table's properties and schema ask of a writer.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields};
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use datafusion::parquet::file::properties::WriterVersion;
use serde_json::Value;

use super::definition::Definition;
use super::manifest::partition_type;
use super::spec::{Field, Primitive, SchemaChange};
use crate::error::{bail, error};
use crate::table::{
    Effect, Identity, ParquetFormat, Rule, TableDefinition, TableRules, TableSchema,
    takes_bloom_filter,
};
use crate::types::is_same_name;

const CODEC: &str = "write.parquet.compression-codec";
const CODEC_LEVEL: &str = "write.parquet.compression-level";
const BLOOM_FILTER_PREFIX: &str = "write.parquet.bloom-filter-enabled.column.";

/// Iceberg's own default.
const TARGET_FILE_SIZE: (&str, u64) = ("write.target-file-size-bytes", 512 << 20);

/// Properties that move new files elsewhere, and the folder in which Weir writes those.
const FOLDERS: [(&str, &str); 4] = [
    ("write.data.path", "data"),
    ("write.folder-storage.path", "data"),
    ("write.metadata.path", "metadata"),
    ("write.object-storage.path", "data"),
];

/// The refusal to change a table that was opened by its path.
pub(crate) fn read_only() -> DataFusionError {
    error!(
        Unsupported,
        "it is an Iceberg table, which by its path Weir can only query, with FROM 'path' or \
         lake_scan; to change or maintain it, ATTACH its catalog"
    )
}

impl Definition {
    /// Whether the statement's property of this name, such as `mode`, has the `other` value and not
    /// the `default` one.
    fn statement_chooses(&self, name: &str, [default, other]: [&str; 2]) -> Result<bool> {
        let key = format!("write.{}.{name}", self.statement);
        match self.table.property(&key, default.to_owned())? {
            value if value == default || value == other => Ok(value == other),
            value => bail!(
                InvalidInput,
                "its property {key} is '{value}'; set it to {default} or {other}"
            ),
        }
    }

    /// Whether rows that others add meanwhile, and that the statement would have read, are a conflict.
    pub(super) fn is_serializable(&self) -> Result<bool> {
        self.statement_chooses("isolation-level", ["serializable", "snapshot"])
            .map(|is_snapshot| !is_snapshot)
    }

    fn check_folders_and_formats(&self) -> Result<()> {
        let location = self.table.location.trim_end_matches('/');
        for (key, folder) in FOLDERS {
            let given = self.table.properties.get(key).map(|own| own.trim_end_matches('/'));
            if given.is_some_and(|own| own != format!("{location}/{folder}")) {
                bail!(
                    Unsupported,
                    "Weir does not implement {key}, and writes only under a table's location"
                );
            }
        }
        for key in ["write.format.default", "write.delete.format.default"] {
            let format = self.table.property(key, "parquet".to_owned())?;
            if format != "parquet" {
                bail!(
                    Unsupported,
                    "its {key} is {format}, and Weir writes only Parquet; change that property"
                );
            }
        }
        Ok(())
    }
}

/// Refuses a field whose values Weir would store in another type than Iceberg's.
fn check_field(field: &Field, is_column: bool) -> Result<()> {
    use Primitive::*;
    let name = &field.name;
    match (field.primitive(), &field.write_default) {
        (
            Some(
                kind @ (Time
                | Timestamp { is_nanos: true, .. }
                | Uuid
                | Fixed(_)
                | Variant
                | Unknown),
            ),
            _,
        ) => {
            bail!(
                Unsupported,
                "Weir does not write tables that have the type {kind}, as '{name}' does"
            )
        }
        (kind, Some(_)) if !is_column || kind.is_none_or(|own| *own == Binary) => {
            bail!(
                Unsupported,
                "Weir does not implement the default of '{name}', which is nested or binary"
            )
        }
        _ => Ok(()),
    }
}

/// Adds the changes by which `own` fields, at `parent`, gain those of `given` that they lack.
fn additions(own: &[Field], given: &Fields, parent: &[String], changes: &mut Vec<SchemaChange>) {
    for field in given {
        let known = own.iter().find(|own| is_same_name(&own.name, field.name()));
        match (known, field.data_type()) {
            (Some(known), DataType::Struct(inner)) if !known.struct_fields().is_empty() => {
                let path = [parent, std::slice::from_ref(&known.name)].concat();
                additions(known.struct_fields(), inner, &path, changes);
            }
            (Some(_), _) => {}
            (None, _) => {
                let field: FieldRef = Arc::new(ArrowField::clone(field).with_nullable(true));
                changes.push(SchemaChange::Add {
                    parent: parent.to_vec(),
                    field,
                    if_not_exists: false,
                });
            }
        }
    }
}

impl TableDefinition for Definition {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn clustering(&self) -> &[Vec<String>] {
        &[]
    }

    fn check_write(&self, _: Effect) -> Result<()> {
        if self.table.format_version < 2 {
            bail!(
                Unsupported,
                "Weir writes versions 2 and 3 of Iceberg's format, and it has version 1; upgrade it \
                 with an engine that writes that"
            );
        }
        if let Some(name) = self.reserved_name().filter(|_| self.table.format_version >= 3) {
            bail!(
                InvalidInput,
                "version 3 of Iceberg's format reserves '{name}'; rename that column"
            );
        }
        self.check_folders_and_formats()?;
        for column in &self.columns.fields {
            column.flattened().iter().try_for_each(|own| check_field(own, own.id == column.id))?;
        }
        let spec = self.table.spec(self.table.default_spec_id)?;
        spec.fields
            .iter()
            .try_for_each(|field| partition_type(field, &self.table, &self.columns).map(drop))?;
        self.parquet_format()?;
        self.target_file_size()?;
        self.writes_deletion_vectors().and(self.is_serializable()).map(drop)
    }

    fn evolved(&self, rows: &Fields) -> Result<Option<Arc<dyn TableDefinition>>> {
        let mut changes = vec![];
        additions(&self.columns.fields, rows, &[], &mut changes);
        if changes.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(self.with_columns(self.table.evolved(&changes)?)?)))
    }

    fn tracked(&self) -> Option<Arc<dyn TableDefinition>> {
        self.with_lineage().map(|own| Arc::new(own) as _)
    }

    fn of_changes(&self) -> Result<Arc<dyn TableDefinition>> {
        internal_err!("an Iceberg table has no change files")
    }

    fn writes_deletion_vectors(&self) -> Result<bool> {
        let modes = ["copy-on-write", "merge-on-read"];
        match self.table.format_version {
            3.. => self.statement_chooses("mode", [modes[1], modes[0]]).map(|copies| !copies),
            _ => self.statement_chooses("mode", modes),
        }
    }

    /// A new file cannot take over the row ids of an old one.
    fn allows_patches(&self) -> bool {
        false
    }

    fn has_change_feed(&self) -> Result<bool> {
        Ok(false)
    }

    fn was_widened(&self, _: usize) -> bool {
        true
    }

    fn may_have_dropped_fields(&self) -> Result<bool> {
        Ok(self.columns.all_fields().filter(|own| !Self::is_lineage(own)).count()
            < self.table.last_column_id as usize)
    }

    fn parquet_format(&self) -> Result<ParquetFormat> {
        let level = |default: u32| self.table.property(CODEC_LEVEL, default);
        let compression = match &*self.table.property(CODEC, "zstd".to_owned())? {
            "uncompressed" => Compression::UNCOMPRESSED,
            "snappy" => Compression::SNAPPY,
            "lz4" | "lz4_raw" => Compression::LZ4_RAW,
            "gzip" => Compression::GZIP(GzipLevel::try_new(level(6)?)?),
            "brotli" => Compression::BROTLI(BrotliLevel::try_new(level(1)?)?),
            "zstd" => Compression::ZSTD(ZstdLevel::try_new(level(1)? as i32)?),
            other => bail!(Unsupported, "Weir does not implement the {CODEC} '{other}'; use zstd"),
        };
        // Iceberg's vectorized reader for Spark lacks the `DELTA_*` encodings.
        Ok(ParquetFormat {
            compression,
            version: WriterVersion::PARQUET_1_0,
            has_delta_encodings: false,
        })
    }

    fn bloom_filter_columns(&self) -> Result<Option<Vec<usize>>> {
        if !self.table.properties.keys().any(|key| key.starts_with(BLOOM_FILTER_PREFIX)) {
            return Ok(None);
        }
        let mut columns = vec![];
        for (at, column) in self.schema.logical.fields().iter().enumerate() {
            let is_asked =
                self.table.property(&format!("{BLOOM_FILTER_PREFIX}{}", column.name()), false)?;
            columns.extend((is_asked && takes_bloom_filter(column.data_type())).then_some(at));
        }
        Ok(Some(columns))
    }

    fn target_file_size(&self) -> Result<u64> {
        Ok(self.table.property(TARGET_FILE_SIZE.0, TARGET_FILE_SIZE.1)?.max(1))
    }

    fn max_pending(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn auto_compaction(&self) -> Result<Option<u64>> {
        Ok(None)
    }
}

impl TableRules for Definition {
    fn checks(&self) -> Result<Vec<Rule>> {
        Ok(vec![])
    }

    fn length_limits(&self) -> Vec<Rule> {
        vec![]
    }

    fn generation(&self, _: usize) -> Option<Rule> {
        None
    }

    /// The default's text, which is converted to its column's type as any value is.
    fn default(&self, column: usize) -> Option<Rule> {
        let Field { name, write_default, .. } = self.columns.fields.get(column)?;
        let text = match write_default.as_ref()? {
            Value::String(text) => text.replace('\\', r"\\").replace('\'', r"\'"),
            other => other.to_string(),
        };
        Some(Rule { name: format!("the default of '{name}'"), sql: format!("'{text}'") })
    }

    fn identity(&self, _: usize) -> Result<Option<Identity>> {
        Ok(None)
    }
}
