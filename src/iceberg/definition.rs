//! A table's columns, as one statement reads or writes them.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::{self as arrow, Fields};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::scalar::ScalarValue;

use super::spec::{
    Field, NameMapping, Primitive, Schema, Spelling, TableMetadata, Type, default_value,
};
use crate::table::{TableDefinition, TableSchema};
use crate::types::{AbsentFields, Matching};

/// The ids of two columns that no file has, which give each row its file's data sequence number and
/// partition. Iceberg's own ids are not negative.
pub(super) const SEQUENCE_ID: i32 = -1;
pub(super) const PARTITION_ID: i32 = -2;

/// The ids and names of the columns of row lineage.
const LINEAGE: [(i32, &str); 2] =
    [(2_147_483_540, "_row_id"), (2_147_483_539, "_last_updated_sequence_number")];

/// Some columns of a table.
///
/// None is a partition column to the scan: Iceberg's data files hold those, and each file may have
/// another spec.
#[derive(Debug, Clone)]
pub(super) struct Definition {
    pub table: Arc<TableMetadata>,
    pub columns: Schema,
    pub schema: TableSchema,
    /// Whether a file must have every column, as a delete file must.
    pub needs_all_columns: bool,
    /// Whether the rows of the snapshot have ids.
    pub has_lineage: bool,
    /// `delete`, `update` or `merge`, by which a statement finds its properties.
    pub statement: Arc<str>,
    pub name_mapping: Option<Arc<NameMapping>>,
    pub initial_defaults: AbsentFields,
}

impl Definition {
    pub(super) fn try_new(table: &Arc<TableMetadata>, columns: Schema) -> Result<Self> {
        let spelt = |spelling| -> Result<Fields> {
            columns.fields.iter().map(|field| field.to_column(spelling)).collect()
        };
        let is_lineage = |field: &Field| field.id == LINEAGE[0].0;
        let schema = TableSchema {
            declared: spelt(Spelling::Declared)?,
            logical: Arc::new(arrow::Schema::new(spelt(Spelling::Logical)?)),
            physical: Arc::new(arrow::Schema::new(spelt(Spelling::Physical)?)),
            matching: Matching::Id,
            partition_columns: vec![],
            row_ids: columns.fields.iter().position(is_lineage),
        };
        let mut initial_defaults = AbsentFields::default();
        for field in columns.all_fields() {
            if let Some(json) = &field.initial_default {
                let value = ScalarValue::try_from_array(&default_value(json, &field)?, 0)?;
                initial_defaults.set(field.id, value);
            }
        }
        Ok(Self {
            table: Arc::clone(table),
            columns,
            schema,
            needs_all_columns: false,
            has_lineage: false,
            statement: "overwrite".into(),
            name_mapping: NameMapping::of(table)?.map(Arc::new),
            initial_defaults,
        })
    }

    pub(super) fn of(definition: Arc<dyn TableDefinition>) -> Result<Arc<Self>> {
        let definition: Arc<dyn Any + Send + Sync> = definition;
        definition.downcast().map_err(|_| internal_datafusion_err!("a definition is not Iceberg's"))
    }

    /// The same statement's definition of other columns.
    pub(super) fn with_columns(&self, columns: Schema) -> Result<Self> {
        let (has_lineage, statement) = (self.has_lineage, Arc::clone(&self.statement));
        Ok(Self { has_lineage, statement, ..Self::try_new(&self.table, columns)? })
    }

    /// This definition with the columns of row lineage last, if its rows have ids.
    pub(super) fn with_lineage(&self) -> Option<Self> {
        if !self.has_lineage || self.schema.row_ids.is_some() {
            return None;
        }
        let mut columns = self.columns.clone();
        columns.fields.extend(
            LINEAGE.map(|(id, name)| Field::new(id, name, Type::Primitive(Primitive::Long))),
        );
        self.with_columns(columns).ok()
    }

    /// The name of a column that row lineage needs for itself, if the table has one.
    pub(super) fn reserved_name(&self) -> Option<&str> {
        let clashes = |field: &&Field| {
            LINEAGE.iter().any(|(id, name)| *name == field.name && *id != field.id)
        };
        self.columns.fields.iter().find(clashes).map(|own| &*own.name)
    }

    pub(super) fn is_lineage(field: &Field) -> bool {
        LINEAGE.iter().any(|(id, _)| *id == field.id)
    }

    /// A column whose value is the data sequence number of the row's file.
    pub(super) fn sequence_column() -> Field {
        Field::new(SEQUENCE_ID, "_sequence", Type::Primitive(Primitive::Long))
    }

    /// A column whose value is the same in two rows if their files are in one partition.
    pub(super) fn partition_column() -> Field {
        Field::new(PARTITION_ID, "_partition", Type::Primitive(Primitive::String))
    }
}
