//! Which of a file's columns to decode.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::error::Result;
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::schema::types::SchemaDescriptor;

/// Some leaf columns, and the Arrow types to decode them to.
#[derive(Debug)]
pub(crate) struct Projection {
    pub(super) levels: FieldLevels,
    /// In ascending order.
    leaves: Vec<usize>,
    fields: Fields,
    /// For each of the file's leaves, whether it is decoded to views of its pages.
    is_view: Vec<bool>,
}

impl Projection {
    /// `fields` is the whole file's schema, from [`super::ParquetFile::fields`].
    pub(crate) fn try_new(
        schema: &SchemaDescriptor,
        fields: &Fields,
        leaves: Vec<usize>,
    ) -> Result<Arc<Self>> {
        let mask = ProjectionMask::leaves(schema, leaves.iter().copied());
        let levels = parquet_to_arrow_field_levels(schema, mask, Some(fields))?;
        let mut is_view = vec![];
        for field in fields {
            map_leaves(field, &mut |kind| {
                is_view.push(matches!(kind, DataType::Utf8View | DataType::BinaryView));
                kind.clone()
            });
        }
        Ok(Arc::new(Self { levels, leaves, fields: fields.clone(), is_view }))
    }

    pub(crate) fn leaves(&self) -> &[usize] {
        &self.leaves
    }

    pub(super) fn is_view(&self, leaf: usize) -> bool {
        self.is_view.get(leaf) == Some(&true)
    }

    /// The projected leaves, grouped by top-level column.
    pub(super) fn columns<'a>(
        &'a self,
        schema: &'a SchemaDescriptor,
    ) -> impl Iterator<Item = &'a [usize]> {
        self.leaves
            .chunk_by(|&a, &b| schema.get_column_root_idx(a) == schema.get_column_root_idx(b))
    }

    /// A projection of only `leaves`, with the same Arrow types.
    pub(super) fn narrow(
        &self,
        schema: &SchemaDescriptor,
        leaves: Vec<usize>,
    ) -> Result<Arc<Self>> {
        Self::try_new(schema, &self.fields, leaves)
    }
}

/// Changes the type of each leaf of a field, in the order of the Parquet columns.
pub(super) fn map_leaves(
    field: &FieldRef,
    retype: &mut impl FnMut(&DataType) -> DataType,
) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| map_leaves(field, retype)).collect())
        }
        DataType::List(item) => DataType::List(map_leaves(item, retype)),
        DataType::LargeList(item) => DataType::LargeList(map_leaves(item, retype)),
        DataType::FixedSizeList(item, size) => {
            DataType::FixedSizeList(map_leaves(item, retype), *size)
        }
        DataType::Map(entries, sorted) => DataType::Map(map_leaves(entries, retype), *sorted),
        leaf => retype(leaf),
    };
    Arc::new(Field::clone(field).with_data_type(kind))
}
