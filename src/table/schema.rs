//! A table's schema, as queries see it and as its files store it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::error::Result;

use super::row_ids::RowTrackingColumn;
use crate::error::bail;
use crate::types::Matching;

/// The three spellings of a table's columns. All have the same shape and order.
#[derive(Debug, Clone)]
pub(crate) struct TableSchema {
    /// With `NOT NULL` at every depth, for writers to check.
    pub declared: Fields,
    /// As queries see them. Nested fields are all nullable here, since DataFusion's functions
    /// build them so.
    pub logical: SchemaRef,
    /// As data files, partition values and statistics name them.
    pub physical: SchemaRef,
    /// How a data file's fields are matched with `physical`.
    pub matching: Matching,
    /// The positions of the partition columns, in the order of partitioning.
    pub partition_columns: Vec<usize>,
    /// The position of the first of the two row tracking columns, if they have been appended.
    pub row_ids: Option<usize>,
}

impl TableSchema {
    /// Adds a nullable column, which data files have under `stored_name`.
    pub(crate) fn push(&mut self, column: Field, stored_name: &str) {
        let extended = |fields: &Fields, column: &Field| {
            Fields::from([fields, &[Arc::new(column.clone())][..]].concat())
        };
        let stored = column.clone().with_name(stored_name);
        self.physical = Arc::new(Schema::new(extended(self.physical.fields(), &stored)));
        self.logical = Arc::new(Schema::new(extended(self.logical.fields(), &column)));
        self.declared = extended(&self.declared, &column);
    }

    /// The partition columns, all nullable.
    pub(crate) fn partition_schema(&self) -> Schema {
        let field = |&column: &usize| self.logical.field(column).clone().with_nullable(true);
        Schema::new(Vec::from_iter(self.partition_columns.iter().map(field)))
    }

    pub(crate) fn partition_names(&self) -> Vec<&str> {
        self.partition_columns.iter().map(|&column| &**self.logical.field(column).name()).collect()
    }

    /// The columns as queries see them, but all nullable, as they are in rows yet to be checked.
    pub(crate) fn unchecked(&self) -> SchemaRef {
        let columns =
            self.logical.fields().iter().map(|column| Field::clone(column).with_nullable(true));
        Arc::new(Schema::new(columns.collect::<Fields>()))
    }

    /// Which row tracking column is at position `column`, if either.
    pub(crate) fn tracked(&self, column: usize) -> Option<RowTrackingColumn> {
        RowTrackingColumn::BOTH.get(column.checked_sub(self.row_ids?)?).copied()
    }

    pub(crate) fn is_partition_column(&self, column: usize) -> bool {
        self.partition_columns.contains(&column)
    }

    /// The positions of the columns that data files hold.
    pub(crate) fn stored_columns(&self) -> Vec<usize> {
        let is_void = |column: usize| self.logical.field(column).data_type().is_null();
        let columns = 0..self.logical.fields().len();
        columns.filter(|&column| !self.is_partition_column(column) && !is_void(column)).collect()
    }

    /// A column as data files hold it, which is without the void fields of its structs.
    pub(crate) fn stored_field(&self, column: usize) -> FieldRef {
        without_void(&self.physical.fields()[column])
    }

    /// The columns of a new data file.
    pub(crate) fn stored_schema(&self) -> Result<SchemaRef> {
        let columns = self.stored_columns().into_iter().map(|column| self.stored_field(column));
        let columns = Fields::from_iter(columns);
        if !can_store(&DataType::Struct(columns.clone())) {
            bail!(
                Unsupported,
                "Delta cannot store void in an array or map, or as all the fields of a struct or a \
                 table; give it a type with ALTER COLUMN … TYPE"
            );
        }
        Ok(Arc::new(Schema::new(columns)))
    }

    /// The partition columns of type `timestamp`, as opposed to `timestamp_ntz`.
    pub(crate) fn instant_partition_columns(&self) -> impl Iterator<Item = usize> {
        self.partition_columns.iter().copied().filter(|&column| {
            matches!(self.logical.field(column).data_type(), DataType::Timestamp(_, Some(_)))
        })
    }
}

fn without_void(field: &FieldRef) -> FieldRef {
    let DataType::Struct(fields) = field.data_type() else { return Arc::clone(field) };
    let typed = fields.iter().filter(|own| !own.data_type().is_null()).map(without_void);
    Arc::new(Field::clone(field).with_data_type(DataType::Struct(typed.collect())))
}

/// Whether Parquet has a form for a type.
fn can_store(kind: &DataType) -> bool {
    match kind {
        DataType::Struct(fields) => {
            !fields.is_empty() && fields.iter().all(|field| can_store(field.data_type()))
        }
        DataType::List(inner) | DataType::Map(inner, _) => can_store(inner.data_type()),
        other => !other.is_null(),
    }
}
