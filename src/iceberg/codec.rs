//! How a scan finds a table's values in data files and file rows, and how a writer spells new ones.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::definition::{Definition, PARTITION_ID, SEQUENCE_ID};
use super::file_row::{
    Metrics, PARTITION, parse_partition, partition_of, sequence_of, to_column_stats,
};
use super::spec::{Datum, Field, NameMapping, Partition, Transform};
use super::write::{InlineVectors, MetricsEncoder, Partitioning};
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::storage::Store;
use crate::table::{
    ColumnStats, FileAction, FileCodec, FileRows, FileStats, Leaf, Partitioner, StatsEncoder,
    StringMap, VectorPack,
};
use crate::types::AbsentFields;

/// The fields by whose identity a file is partitioned, and the file's values of them.
type IdentityValues<'a> = Vec<(&'a Field, Option<Datum>)>;

impl Definition {
    fn identity_values(&self, file: &FileAction) -> Result<IdentityValues<'_>> {
        let Partition(spec_id, values) = parse_partition(file)?;
        let fields = self.table.spec(spec_id)?.fields.iter().zip(values);
        let identities = fields.filter(|(field, _)| field.transform == Transform::Identity);
        Ok(identities
            .filter_map(|(field, value)| Some((self.columns.field(field.source_id?)?, value)))
            .collect())
    }

    /// Gives ids to stored fields by the name mapping. An identity partition comes before a column
    /// that is found by its name.
    fn mapped(&self, stored: Fields, identities: &IdentityValues, path: &str) -> Result<Fields> {
        let has_id = |field: &FieldRef| field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY);
        match &self.name_mapping {
            Some(mapping) if self.needs_all_columns => Ok(mapping.apply(&stored, &[])),
            Some(mapping) => {
                Ok(mapping.apply(&stored, &identities.iter().map(|own| own.0.id).collect_vec()))
            }
            None if stored.iter().any(has_id) => Ok(stored),
            None => bail!(
                Damaged,
                "'{path}' has no field ids, so its columns cannot be told apart; set the table's property {}",
                NameMapping::PROPERTY
            ),
        }
    }

    /// Refuses a file whose partition has a value for a field of a struct that the file lacks.
    fn check_structs(
        &self,
        stored: &Fields,
        identities: &IdentityValues,
        path: &str,
    ) -> Result<()> {
        for (field, _) in identities.iter().filter(|(_, value)| value.is_some()) {
            let holders = self.columns.fields.iter().filter_map(|own| own.narrowed_to(field.id));
            let mut structs =
                holders.flat_map(|own| own.flattened()).filter(|own| own.id != field.id);
            if let Some(Field { name, .. }) = structs.find(|own| !has_field(stored, own.id)) {
                bail!(
                    Unsupported,
                    "'{path}' is partitioned by a field of the struct {name}, which it lacks"
                );
            }
        }
        Ok(())
    }

    fn check_delete_file(&self, stored: &Fields, path: &str) -> Result<()> {
        match self.columns.all_fields().find(|own| own.id >= 0 && !has_field(stored, own.id)) {
            Some(field) => {
                bail!(Damaged, "the delete file '{path}' lacks the column {}", field.name)
            }
            None => Ok(()),
        }
    }
}

/// Whether one of some stored fields, or of those in their structs, has this id.
fn has_field(stored: &Fields, id: i32) -> bool {
    stored.iter().any(|field| {
        field.metadata().get(PARQUET_FIELD_ID_META_KEY) == Some(&id.to_string())
            || matches!(field.data_type(), DataType::Struct(inner) if has_field(inner, id))
    })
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
        let identities = self.identity_values(file)?;
        let fields = self.mapped(stored, &identities, &file.path)?;
        self.check_structs(&fields, &identities, &file.path)?;
        if self.needs_all_columns {
            self.check_delete_file(&fields, &file.path)?;
        }
        Ok(fields)
    }

    /// The values of identity partitions, which files from Hive leave out, and the initial defaults.
    fn absent_fields(&self, file: &FileAction) -> Result<AbsentFields> {
        let mut values = self.initial_defaults.clone();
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

    fn partition_keys(&self, files: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(FileRows(files).partition_values(PARTITION).collect::<StringArray>())])
    }

    fn derived_partition_count(&self) -> usize {
        self.table.spec(self.table.default_spec_id).map_or(0, |spec| spec.fields.len())
    }

    fn with_derived_partitions(&self, rows: RecordBatch) -> Result<RecordBatch> {
        Partitioning::with_values(rows, self)
    }

    /// Manifests have the partitions, so one folder serves for all.
    fn folder(&self, _: &StringMap) -> String {
        "data/".to_owned()
    }

    fn partitioner_needs_old_files(&self) -> bool {
        false
    }

    fn partitioner(&self, _: &Run) -> Result<Arc<dyn Partitioner>> {
        Ok(Arc::new(Partitioning::new(self)))
    }

    fn stats_encoder(&self) -> Result<Arc<dyn StatsEncoder>> {
        Ok(Arc::new(MetricsEncoder::try_new(self)?))
    }

    fn vector_pack(&self) -> Result<Box<dyn VectorPack>> {
        Ok(Box::new(InlineVectors))
    }
}
