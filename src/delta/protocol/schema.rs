//! A table's schema, as queries see it and as its files store it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::action::Metadata;
use super::row_tracking::RowTrackingColumn;
use super::types::{DeltaField, DeltaType, Nested, primitive_to_arrow, too_deep};
use super::{user_defined, widening};
use crate::error::{bail, error};
use crate::types::Matching;
use crate::zone::Zone;

pub(crate) const COLUMN_ID: &str = "delta.columnMapping.id";
pub(crate) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

/// The columns that the change feed adds. Change files hold the first.
pub(crate) const CHANGE_COLUMNS: [&str; 3] =
    ["_change_type", "_commit_version", "_commit_timestamp"];

/// The `_change_type` of a row of the change data feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeType {
    Insert,
    Delete,
    BeforeUpdate,
    AfterUpdate,
}

impl ChangeType {
    /// A `_change_type` column with this value in all `rows` rows.
    pub(crate) fn repeated(self, rows: usize) -> ArrayRef {
        let name = match self {
            Self::Insert => "insert",
            Self::Delete => "delete",
            Self::BeforeUpdate => "update_preimage",
            Self::AfterUpdate => "update_postimage",
        };
        Arc::new(StringArray::from_iter_values(std::iter::repeat_n(name, rows)))
    }
}

/// How columns are found in data files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ColumnMapping {
    None,
    Name,
    Id,
}

/// The three spellings of a table's columns. All have the same shape and order.
#[derive(Debug, Clone)]
pub(crate) struct TableSchema {
    /// As the log has them: a struct, with every constraint and annotation.
    pub delta: DeltaType,
    /// As queries see them. Nested fields are all nullable here, since DataFusion's functions
    /// build them so; writers check them against `delta`.
    pub logical: SchemaRef,
    /// As data files, partition values and statistics name them.
    pub physical: SchemaRef,
    /// The positions of the partition columns, in the order of partitioning.
    pub partition_columns: Vec<usize>,
    /// The zone in which to read a timestamp partition value that names none.
    pub partition_zone: Zone,
    pub mapping: ColumnMapping,
    /// Whether any double was once a float.
    pub had_floats: bool,
    /// The position of the first of the two row tracking columns, if they have been appended.
    pub row_ids: Option<usize>,
}

impl TableSchema {
    pub(crate) fn try_new(metadata: &Metadata, mapping: ColumnMapping) -> Result<Self> {
        let delta: DeltaType = match serde_json::from_str(&metadata.schema_string) {
            Ok(delta) => delta,
            Err(cause) if cause.to_string().starts_with("recursion limit") => {
                return Err(too_deep());
            }
            Err(cause) => bail!(Damaged, "the schema in the log is malformed: {cause}"),
        };
        widening::check(&delta)?;
        let top_level = |spelling: FieldNaming| -> Result<SchemaRef> {
            let fields = spelling.fields(delta.fields())?;
            let fields = fields.iter().zip(delta.fields()).map(|(field, declared)| {
                let field = Field::clone(field).with_nullable(declared.nullable || spelling.stored);
                match field.data_type() {
                    DataType::Utf8 => field.with_data_type(DataType::Utf8View),
                    _ => field,
                }
            });
            Ok(Arc::new(Schema::new(fields.collect::<Fields>())))
        };
        let position = |name: &String| {
            let same = |field: &DeltaField| field.name.to_lowercase() == name.to_lowercase();
            let position = delta.fields().iter().position(same);
            position
                .ok_or_else(|| error!(Damaged, "partition column '{name}' is not in the schema"))
        };
        Ok(Self {
            logical: top_level(FieldNaming { stored: false, mapped: false })?,
            physical: top_level(FieldNaming {
                stored: true,
                mapped: mapping != ColumnMapping::None,
            })?,
            partition_columns: metadata
                .partition_columns
                .iter()
                .map(position)
                .collect::<Result<_>>()?,
            partition_zone: Zone::utc(),
            had_floats: widening::had_floats(&delta),
            row_ids: None,
            delta,
            mapping,
        })
    }

    /// Adds a column that the log does not list, with its name in data files and its Delta type.
    pub(super) fn push(&mut self, column: Field, stored_name: &str, kind: &str) {
        let declared = DeltaField {
            name: column.name().clone(),
            kind: DeltaType::Primitive(kind.to_owned()),
            nullable: true,
            metadata: Default::default(),
        };
        self.delta.fields_mut().into_iter().for_each(|columns| columns.push(declared.clone()));
        let extend = |schema: &mut SchemaRef, column: Field| {
            *schema = Arc::new(Schema::new([schema.fields(), &[Arc::new(column)][..]].concat()));
        };
        extend(&mut self.physical, column.clone().with_name(stored_name));
        extend(&mut self.logical, column);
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

    /// Whether files written under the `earlier` schema give the same rows under this schema.
    pub(crate) fn can_read(&self, earlier: &Self) -> bool {
        let partitioning = |schema: &Self| -> Vec<String> {
            schema
                .partition_columns
                .iter()
                .map(|&c| schema.physical.field(c).name().clone())
                .collect()
        };
        partitioning(self) == partitioning(earlier)
            && self.reads_as(&self.delta, &earlier.delta, earlier)
    }

    fn reads_as(&self, new: &DeltaType, old: &DeltaType, earlier: &Self) -> bool {
        let (DeltaType::Nested(a), DeltaType::Nested(b)) = (new, old) else {
            return new == old || old.contains("void") || widening::is_allowed(old, new);
        };
        let is_kept = |old: &DeltaField| {
            let stored = old.physical_name(earlier.mapping);
            match new.fields().iter().find(|new| new.physical_name(self.mapping) == stored) {
                Some(new) => self.reads_as(&new.kind, &old.kind, earlier),
                None => {
                    self.mapping != ColumnMapping::None
                        && new.fields().iter().all(|new| new.name != old.name)
                }
            }
        };
        match (&**a, &**b) {
            (Nested::Struct { .. }, Nested::Struct { fields }) => fields.iter().all(is_kept),
            _ => {
                let mut parts = new.children().into_iter().zip(old.children());
                std::mem::discriminant(&**a) == std::mem::discriminant(&**b)
                    && parts.all(|(new, old)| self.reads_as(new, old, earlier))
            }
        }
    }

    /// How a data file's fields are matched with `physical`.
    pub(crate) fn matching(&self) -> Matching {
        if self.mapping == ColumnMapping::Id { Matching::Id } else { Matching::Name }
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

/// How to name Delta's fields in an Arrow schema, whether the logical or the physical one.
#[derive(Clone, Copy)]
struct FieldNaming {
    /// Name the parts of lists and maps as Parquet does, rather than as DataFusion does.
    stored: bool,
    /// Use the names and ids of column mapping.
    mapped: bool,
}

impl FieldNaming {
    fn fields(self, fields: &[DeltaField]) -> Result<Fields> {
        fields.iter().map(|field| self.field(field)).collect()
    }

    fn field(self, field: &DeltaField) -> Result<Field> {
        let kind = self.data_type(&field.kind)?;
        if !self.mapped || user_defined::is_part(field) {
            return Ok(Field::new(&field.name, kind, true));
        }
        let name = field.metadata.get(PHYSICAL_NAME).and_then(|name| name.as_str());
        let (Some(name), Some(id)) = (name, field.metadata.get(COLUMN_ID)) else {
            bail!(Damaged, "column '{}' lacks the name or id of column mapping", field.name);
        };
        let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
        Ok(Field::new(name, kind, true).with_metadata(id))
    }

    fn data_type(self, kind: &DeltaType) -> Result<DataType> {
        let (item, entries) =
            if self.stored { ("element", "key_value") } else { ("item", "entries") };
        Ok(match kind {
            DeltaType::Primitive(name) => primitive_to_arrow(name)?,
            DeltaType::Nested(nested) => match &**nested {
                Nested::Struct { fields } => DataType::Struct(self.fields(fields)?),
                Nested::Array { element_type, .. } => {
                    DataType::List(Arc::new(Field::new(item, self.data_type(element_type)?, true)))
                }
                Nested::Map { key_type, value_type, .. } => {
                    let key = Field::new("key", self.data_type(key_type)?, false);
                    let value = Field::new("value", self.data_type(value_type)?, true);
                    let entries = Field::new_struct(entries, vec![key, value], false);
                    DataType::Map(Arc::new(entries), false)
                }
            },
        })
    }
}
