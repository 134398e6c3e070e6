//! A table's columns, and how a scan finds their values in data files and file rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array, new_null_array};
use datafusion::arrow::datatypes::{self as arrow, FieldRef, Fields};
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::file_row::{ColumnMetrics, Metrics, partition_of, sequence_of};
use super::spec::{
    Datum, Field, NameMapping, Partition, Primitive, Schema, Spelling, TableMetadata, Transform,
    Type, default_value,
};
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::error::{bail, error};
use crate::storage::Store;
use crate::table::{
    ColumnStats, FileAction, FileCodec, FileRows, FileStats, Leaf, Partitioner, StatsEncoder,
    StringMap, TableSchema, VectorPack, widen_zero,
};
use crate::types::{AbsentFields, Matching};

/// The ids of two columns that no file has, which give each row its file's data sequence number and
/// partition. Iceberg's own ids are not negative.
const SEQUENCE_ID: i32 = -1;
const PARTITION_ID: i32 = -2;

/// Some columns of a table.
///
/// None is a partition column to the scan: Iceberg's data files hold those, and each file may have
/// another spec.
#[derive(Debug)]
pub(super) struct Definition {
    pub table: Arc<TableMetadata>,
    pub columns: Schema,
    pub schema: TableSchema,
    /// Whether a file must have every column, as a delete file must.
    pub needs_all_columns: bool,
    name_mapping: Option<NameMapping>,
    /// The initial defaults.
    defaults: AbsentFields,
}

impl Definition {
    pub(super) fn try_new(table: &Arc<TableMetadata>, columns: Schema) -> Result<Self> {
        let spelt = |spelling| -> Result<Fields> {
            columns.fields.iter().map(|field| field.to_column(spelling)).collect()
        };
        let schema = TableSchema {
            declared: spelt(Spelling::Logical)?,
            logical: Arc::new(arrow::Schema::new(spelt(Spelling::Logical)?)),
            physical: Arc::new(arrow::Schema::new(spelt(Spelling::Physical)?)),
            matching: Matching::Id,
            partition_columns: vec![],
            row_ids: None,
        };
        let mut defaults = AbsentFields::default();
        for field in columns.fields.iter().flat_map(Field::flattened) {
            if let Some(json) = &field.initial_default {
                defaults
                    .set(field.id, ScalarValue::try_from_array(&default_value(json, &field)?, 0)?);
            }
        }
        let mapping =
            table.properties.get(NameMapping::PROPERTY).map(|json| serde_json::from_str(json));
        let name_mapping = mapping.transpose().map_err(|cause| {
            error!(Damaged, "its property {} is malformed: {cause}", NameMapping::PROPERTY)
        })?;
        Ok(Self {
            table: Arc::clone(table),
            columns,
            schema,
            needs_all_columns: false,
            name_mapping,
            defaults,
        })
    }

    /// A column whose value is the data sequence number of the row's file.
    pub(super) fn sequence_column() -> Field {
        Field::new(SEQUENCE_ID, "_sequence", Type::Primitive(Primitive::Long))
    }

    /// A column whose value is the same in two rows if their files are in one partition.
    pub(super) fn partition_column() -> Field {
        Field::new(PARTITION_ID, "_partition", Type::Primitive(Primitive::String))
    }

    /// The fields by whose identity a file is partitioned, and the file's values of them.
    fn identity_values(&self, file: &FileAction) -> Result<Vec<(&Field, Option<Datum>)>> {
        let Partition(spec_id, values) = serde_json::from_str(partition_of(file))
            .map_err(|_| error!(Damaged, "a file has no partition"))?;
        let fields = self.table.spec(spec_id)?.fields.iter().zip(values);
        let identities = fields.filter(|(field, _)| field.transform == Transform::Identity);
        Ok(identities
            .filter_map(|(field, value)| Some((self.columns.field(field.source_id?)?, value)))
            .collect())
    }
}

/// The refusal of anything but a query.
pub(crate) fn read_only() -> DataFusionError {
    error!(
        Unsupported,
        "it is an Iceberg table, which Weir can only query, by FROM 'path' or lake_scan; to change \
         or maintain its rows, copy them with CREATE TABLE … AS"
    )
}

/// Whether one of some stored fields, or of those in their structs, has this id.
fn has_field(stored: &Fields, id: i32) -> bool {
    stored.iter().any(|field| {
        field.metadata().get(PARQUET_FIELD_ID_META_KEY) == Some(&id.to_string())
            || matches!(field.data_type(), arrow::DataType::Struct(inner) if has_field(inner, id))
    })
}

/// The metrics of a leaf, which is `field`, as arrays. A bound that is not of its type is unknown.
pub(super) fn to_column_stats(
    metrics: &[ColumnMetrics],
    field: Option<&Field>,
    leaf: &Leaf,
) -> ColumnStats {
    let bound = |at: usize, zero| {
        let values = metrics.iter().map(|own| own.usable_bounds()[at]);
        let kind = field.and_then(Field::primitive);
        let array = kind.and_then(|kind| Datum::to_array(values, kind, &leaf.data_type).ok());
        widen_zero(array.unwrap_or_else(|| new_null_array(&leaf.data_type, metrics.len())), zero)
    };
    let null_count: UInt64Array = metrics.iter().map(|own| own.nulls).collect();
    ColumnStats { min: bound(0, -0.0), max: bound(1, 0.0), null_count }
}

#[async_trait]
impl FileCodec for Definition {
    fn partition_values(&self, _: &RecordBatch, column: usize) -> Result<ArrayRef> {
        internal_err!("column {column} is not a partition column")
    }

    fn partition_value(&self, _: &FileAction, column: usize) -> Result<ArrayRef> {
        internal_err!("column {column} is not a partition column")
    }

    fn identified(&self, stored: Fields, file: &FileAction) -> Result<Fields> {
        let has_id = |field: &FieldRef| field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY);
        let fields = match &self.name_mapping {
            // An identity partition comes before a column that is found by its name.
            Some(mapping) => {
                let partitioned =
                    self.identity_values(file)?.iter().map(|own| own.0.id).collect_vec();
                mapping.apply(&stored, if self.needs_all_columns { &[] } else { &partitioned })
            }
            None if stored.iter().any(has_id) => stored,
            None => bail!(
                Damaged,
                "'{}' has no field ids, so its columns cannot be told apart; set the table's property {}",
                file.path,
                NameMapping::PROPERTY
            ),
        };
        for (field, _) in self.identity_values(file)?.iter().filter(|(_, value)| value.is_some()) {
            let path = self.columns.fields.iter().filter_map(|own| own.narrowed_to(field.id));
            let mut structs = path.flat_map(|own| own.flattened()).filter(|own| own.id != field.id);
            if let Some(absent) = structs.find(|own| !has_field(&fields, own.id)) {
                bail!(
                    Unsupported,
                    "'{}' is partitioned by a field of the struct {}, which it lacks",
                    file.path,
                    absent.name
                );
            }
        }
        let needed = self.columns.fields.iter().filter(|own| self.needs_all_columns && own.id >= 0);
        if let Some(field) =
            needed.flat_map(Field::flattened).find(|own| !has_field(&fields, own.id))
        {
            bail!(Damaged, "the delete file '{}' lacks the column {}", file.path, field.name);
        }
        Ok(fields)
    }

    /// The values of identity partitions, which files from Hive leave out, and the initial defaults.
    fn absent_fields(&self, file: &FileAction) -> Result<AbsentFields> {
        let mut values = self.defaults.clone();
        for (field, value) in self.identity_values(file)? {
            if let Some(kind) = field.primitive() {
                let value = Datum::to_array([value.as_ref()].into_iter(), kind, &kind.to_arrow()?)?;
                values.set(field.id, ScalarValue::try_from_array(&value, 0)?);
            }
        }
        for (id, value) in
            [(SEQUENCE_ID, sequence_of(file).into()), (PARTITION_ID, partition_of(file).into())]
        {
            if self.columns.fields.iter().any(|field| field.id == id) {
                values.set(id, value);
            }
        }
        Ok(values)
    }

    fn stored_rows(&self, file: &FileAction) -> Option<u64> {
        Metrics::parse(file.stats.as_deref()).rows
    }

    fn statistics(&self, files: &RecordBatch, leaves: &[Leaf]) -> FileStats {
        let files = FileRows(files).stats().iter().map(Metrics::parse).collect_vec();
        let column = |leaf: &Leaf| {
            let field = self.columns.field_at(&leaf.path);
            let of_file = |file: &Metrics| {
                let found =
                    file.columns.iter().find(|(id, _)| Some(*id) == field.map(|own| own.id));
                found.map(|(_, metrics)| metrics.clone()).unwrap_or_default()
            };
            to_column_stats(&files.iter().map(of_file).collect_vec(), field, leaf)
        };
        let num_records = files.iter().map(|file| file.rows).collect();
        FileStats { num_records, columns: leaves.iter().map(column).collect() }
    }

    /// Iceberg's writers round a bound outwards when they cut it.
    fn enclosing(&self, recorded: ColumnStats) -> ColumnStats {
        recorded
    }

    async fn deleted_rows(
        &self,
        store: &Store,
        file: &FileAction,
        budget: &Budget,
    ) -> Result<RoaringTreemap> {
        let Some(vector) = &file.deletion_vector else { return Ok(RoaringTreemap::new()) };
        let path = (!vector.is_inline()).then_some(vector.path_or_inline_dv.as_str());
        vector.read(path, &file.path, store, budget).await
    }

    fn partition_keys(&self, _: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Err(read_only())
    }

    fn folder(&self, _: &StringMap) -> String {
        String::new()
    }

    fn partitioner_needs_old_files(&self) -> bool {
        false
    }

    fn partitioner(&self, _: &Run) -> Result<Arc<dyn Partitioner>> {
        Err(read_only())
    }

    fn stats_encoder(&self) -> Result<Arc<dyn StatsEncoder>> {
        Err(read_only())
    }

    fn vector_pack(&self) -> Result<Box<dyn VectorPack>> {
        Err(read_only())
    }
}
