//! Delta's types, as the schema string spells them, and their Arrow counterparts.

use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::error::{DataFusionError, Result};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};

use crate::error::{bail, error};
use crate::types::{is_same_name, map_parts, variant};

pub(crate) const COLUMN_ID: &str = "delta.columnMapping.id";
pub(crate) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
/// The metadata key that marks a field inside a user-defined type. It is never written to the log.
const IN_USER_DEFINED_TYPE: &str = "weir.inUserDefinedType";

/// How deep structs, arrays and maps may nest. The JSON parser accepts this many nested structs,
/// and a spill file accepts more.
const MAX_DEPTH: usize = 41;

pub(crate) fn too_deep() -> DataFusionError {
    error!(
        TooLarge,
        "a column is nested more than {MAX_DEPTH} deep, the limit on nesting; flatten it"
    )
}

/// How columns are found in data files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ColumnMapping {
    None,
    Name,
    Id,
}

/// The type of a column, or of a part of one.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum DeltaType {
    Primitive(String),
    Nested(Box<Nested>),
}

impl<'de> Deserialize<'de> for DeltaType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, rename_all_fields = "camelCase")]
        enum TypeJson {
            Name(String),
            Nested(Box<Nested>),
            UserDefined {
                sql_type: DeltaType,
            },
            /// The protocol shows a variant both as a name and as an object.
            Object {
                r#type: String,
            },
        }
        match TypeJson::deserialize(deserializer)? {
            TypeJson::Name(name) => Ok(Self::Primitive(name)),
            TypeJson::Nested(nested) => Ok(Self::Nested(nested)),
            TypeJson::UserDefined { mut sql_type } => {
                sql_type.for_each_field(&mut |field| {
                    field.metadata.insert(IN_USER_DEFINED_TYPE.into(), true.into());
                });
                Ok(sql_type)
            }
            TypeJson::Object { r#type } if r#type == variant::NAME => Ok(Self::Primitive(r#type)),
            TypeJson::Object { r#type } => {
                Err(serde::de::Error::custom(format!("a {type} is not as the protocol has it")))
            }
        }
    }
}

/// A type that holds others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(crate) enum Nested {
    Struct { fields: Vec<DeltaField> },
    Array { element_type: DeltaType, contains_null: bool },
    Map { key_type: DeltaType, value_type: DeltaType, value_contains_null: bool },
}

/// A column, or a field of a struct.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeltaField {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: DeltaType,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: serde_json::Map<String, serde_json::Value>,
}

impl From<Nested> for DeltaType {
    fn from(nested: Nested) -> Self {
        Self::Nested(Box::new(nested))
    }
}

impl DeltaType {
    /// The Delta type that holds every value of an Arrow type. Timestamps keep microseconds.
    pub(crate) fn from_arrow(kind: &DataType, column: &str) -> Result<Self> {
        use DataType::*;
        let name = match kind {
            Boolean => "boolean",
            Int8 => "byte",
            Int16 | UInt8 => "short",
            Int32 | UInt16 => "integer",
            Int64 | UInt32 => "long",
            UInt64 => "decimal(20,0)",
            Float16 | Float32 => "float",
            Float64 => "double",
            Utf8 | LargeUtf8 | Utf8View => "string",
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary",
            Date32 | Date64 => "date",
            Timestamp(_, Some(_)) => "timestamp",
            Timestamp(_, None) => "timestamp_ntz",
            Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s)
                if *p <= 38 && *s >= 0 =>
            {
                &format!("decimal({p},{s})")
            }
            Dictionary(_, values) => return Self::from_arrow(values, column),
            RunEndEncoded(_, values) => return Self::from_arrow(values.data_type(), column),
            Struct(_) if variant::is_variant(kind) => variant::NAME,
            Struct(fields) if !fields.is_empty() => {
                let fields = fields.iter().map(|field| DeltaField::from_arrow(field));
                return Ok(Nested::Struct { fields: fields.collect::<Result<_>>()? }.into());
            }
            List(item)
            | LargeList(item)
            | ListView(item)
            | LargeListView(item)
            | FixedSizeList(item, _) => {
                let element_type = Self::from_arrow(item.data_type(), column)?;
                return Ok(Nested::Array { element_type, contains_null: item.is_nullable() }.into());
            }
            Map(entries, _) if let Some((key, value)) = map_parts(entries) => {
                let key_type = Self::from_arrow(key.data_type(), column)?;
                let value_type = Self::from_arrow(value.data_type(), column)?;
                let value_contains_null = value.is_nullable();
                return Ok(Nested::Map { key_type, value_type, value_contains_null }.into());
            }
            _ => bail!(
                InvalidInput,
                "column '{column}' has type {kind}, which Weir cannot store in a table; cast it to another"
            ),
        };
        Ok(Self::Primitive(name.to_owned()))
    }

    /// The types directly inside this one, and whether each may be null.
    pub(crate) fn parts(&self) -> Vec<(&Self, bool)> {
        match self {
            Self::Primitive(_) => vec![],
            Self::Nested(nested) => match &**nested {
                Nested::Struct { fields } => fields.iter().map(|f| (&f.kind, f.nullable)).collect(),
                Nested::Array { element_type, contains_null } => {
                    vec![(element_type, *contains_null)]
                }
                Nested::Map { key_type, value_type, value_contains_null } => {
                    vec![(key_type, false), (value_type, *value_contains_null)]
                }
            },
        }
    }

    pub(crate) fn children(&self) -> Vec<&Self> {
        self.parts().into_iter().map(|(kind, _)| kind).collect()
    }

    /// Fails if a column of this table schema is nested deeper than `MAX_DEPTH`.
    pub(crate) fn check_depth(&self) -> Result<()> {
        let mut level = self.children();
        for _ in 0..=MAX_DEPTH {
            level = level.into_iter().flat_map(Self::children).collect();
        }
        if level.is_empty() { Ok(()) } else { Err(too_deep()) }
    }

    /// Fails if two fields of a struct, at any depth, differ in no more than letter case.
    pub(crate) fn check_names(&self) -> Result<()> {
        let names = self.fields().iter().map(|field| &field.name);
        if let Some(name) = names.duplicates_by(|name| name.to_lowercase()).next() {
            bail!(InvalidInput, "two columns are named '{name}', ignoring case; rename one");
        }
        self.children().into_iter().try_for_each(Self::check_names)
    }

    /// Whether the primitive type `name` occurs at any depth.
    pub(crate) fn contains(&self, name: &str) -> bool {
        matches!(self, Self::Primitive(own) if own == name)
            || self.children().iter().any(|child| child.contains(name))
    }

    /// The first struct field, at any depth, that passes `test`.
    pub(crate) fn find_field(&self, test: &impl Fn(&DeltaField) -> bool) -> Option<&DeltaField> {
        let own = self.fields().iter().find(|field| test(field));
        own.or_else(|| self.children().into_iter().find_map(|child| child.find_field(test)))
    }

    /// Whether any struct field, at any depth, has the metadata `key`.
    pub(super) fn has_metadata(&self, key: &str) -> bool {
        self.find_field(&|field| field.metadata.contains_key(key)).is_some()
    }

    /// Calls `change` on every struct field, parents first.
    pub(crate) fn for_each_field(&mut self, change: &mut impl FnMut(&mut DeltaField)) {
        let Self::Nested(nested) = self else { return };
        match &mut **nested {
            Nested::Struct { fields } => {
                for field in fields {
                    change(field);
                    field.kind.for_each_field(change);
                }
            }
            Nested::Array { element_type, .. } => element_type.for_each_field(change),
            Nested::Map { key_type, value_type, .. } => {
                key_type.for_each_field(change);
                value_type.for_each_field(change);
            }
        }
    }

    /// The fields of a struct; none for another type.
    pub(crate) fn fields(&self) -> &[DeltaField] {
        match self {
            Self::Nested(nested) if let Nested::Struct { fields } = &**nested => fields,
            _ => &[],
        }
    }

    pub(crate) fn fields_mut(&mut self) -> Option<&mut Vec<DeltaField>> {
        let Self::Nested(nested) = self else { return None };
        if let Nested::Struct { fields } = &mut **nested { Some(fields) } else { None }
    }

    /// The type of a struct's field, an array's `element`, or a map's `key` or `value`.
    pub(crate) fn part_mut(&mut self, name: &str) -> Option<&mut Self> {
        let Self::Nested(nested) = self else { return None };
        match (&mut **nested, &*name.to_lowercase()) {
            (Nested::Struct { fields }, _) => {
                fields.iter_mut().find(|f| is_same_name(&f.name, name)).map(|f| &mut f.kind)
            }
            (Nested::Array { element_type: part, .. }, "element")
            | (Nested::Map { key_type: part, .. }, "key")
            | (Nested::Map { value_type: part, .. }, "value") => Some(part),
            _ => None,
        }
    }

    /// Allows nulls at every depth.
    fn allow_nulls(&mut self) {
        let Self::Nested(nested) = self else { return };
        match &mut **nested {
            Nested::Struct { fields } => fields.iter_mut().for_each(|field| {
                field.nullable = true;
                field.kind.allow_nulls();
            }),
            Nested::Array { element_type: part, contains_null }
            | Nested::Map { value_type: part, value_contains_null: contains_null, .. } => {
                *contains_null = true;
                part.allow_nulls();
            }
        }
    }
}

impl fmt::Display for DeltaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primitive(name) => f.write_str(name),
            Self::Nested(nested) => match &**nested {
                Nested::Array { element_type, .. } => write!(f, "array<{element_type}>"),
                Nested::Map { key_type, value_type, .. } => {
                    write!(f, "map<{key_type}, {value_type}>")
                }
                Nested::Struct { fields } => {
                    let fields = fields.iter().map(|f| format!("{} {}", f.name, f.kind));
                    write!(f, "struct<{}>", fields.format(", "))
                }
            },
        }
    }
}

impl DeltaField {
    pub(crate) fn from_arrow(field: &Field) -> Result<Self> {
        let is_variant = field.extension_type_name() == Some("arrow.parquet.variant");
        let kind = if is_variant { &variant::data_type() } else { field.data_type() };
        Ok(Self {
            name: field.name().clone(),
            kind: DeltaType::from_arrow(kind, field.name())?,
            nullable: field.is_nullable(),
            metadata: Default::default(),
        })
    }

    /// A table column for a query's output field, nullable at every depth. That the query gives no
    /// nulls is no reason to forbid them in later writes.
    pub(crate) fn nullable(field: &Field) -> Result<Self> {
        let mut column = Self { nullable: true, ..Self::from_arrow(field)? };
        column.kind.allow_nulls();
        Ok(column)
    }

    /// Whether column mapping has given the field an id.
    pub(crate) fn has_id(&self) -> bool {
        self.metadata.contains_key(COLUMN_ID)
    }

    /// Whether the field is inside a user-defined type, where column mapping gives no name or id.
    pub(super) fn is_in_user_defined_type(&self) -> bool {
        self.metadata.contains_key(IN_USER_DEFINED_TYPE)
    }

    /// The field's name in data files, partition values and statistics.
    pub(crate) fn physical_name(&self, mapping: ColumnMapping) -> &str {
        let mapped = self.metadata.get(PHYSICAL_NAME).filter(|_| mapping != ColumnMapping::None);
        mapped.and_then(|name| name.as_str()).unwrap_or(&self.name)
    }
}

/// The Arrow type of a primitive Delta type.
pub(crate) fn primitive_to_arrow(name: &str) -> Result<DataType> {
    let decimal = || {
        let (precision, scale) =
            name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=38).contains(&precision) && (0..=precision as i8).contains(&scale))
            .then_some(DataType::Decimal128(precision, scale))
    };
    Ok(match name {
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "void" => DataType::Null,
        variant::NAME => variant::data_type(),
        "decimal" => DataType::Decimal128(10, 0),
        _ if let Some(decimal) = decimal() => decimal,
        _ => bail!(Unsupported, "Weir does not implement the column type '{name}'"),
    })
}
