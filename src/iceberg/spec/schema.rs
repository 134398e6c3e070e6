//! Iceberg's types and schemas, and the Arrow types that stand for them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{self as arrow, DataType, TimeUnit};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::bail;
use crate::types::{UUID_TEXT, variant};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Schema {
    #[serde(rename = "type", skip_deserializing)]
    pub kind: SchemaKind,
    #[serde(default)]
    pub schema_id: i32,
    pub fields: Vec<Field>,
    /// The fields that tell rows apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identifier_field_ids: Option<Vec<i32>>,
}

/// The `type` of a schema in JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SchemaKind {
    #[default]
    Struct,
}

/// A column, or a field of a struct. Data files know it by its id, which never changes.
///
/// To queries even a required field is nullable, since it reads as null from a file that lacks it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Field {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    #[serde(default)]
    pub required: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    /// The value in rows that were written before the field was added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_default: Option<Value>,
    /// The value in new rows for which a statement gives none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_default: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Type {
    Primitive(Primitive),
    Nested(Box<Nested>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
pub(crate) enum Nested {
    Struct {
        fields: Vec<Field>,
    },
    List {
        element_id: i32,
        element: Type,
        #[serde(default)]
        element_required: bool,
    },
    Map {
        key_id: i32,
        key: Type,
        value_id: i32,
        value: Type,
        #[serde(default)]
        value_required: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal(u8, i8),
    Date,
    Time,
    Timestamp {
        is_nanos: bool,
        has_zone: bool,
    },
    String,
    Uuid,
    Fixed(usize),
    Binary,
    Variant,
    /// The type of a column that has only nulls.
    Unknown,
    /// A type that Weir does not implement, such as `geometry`.
    Other(String),
}

const NAMED: [(&str, Primitive); 16] = [
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("date", Primitive::Date),
    ("time", Primitive::Time),
    ("timestamp", Primitive::Timestamp { is_nanos: false, has_zone: false }),
    ("timestamptz", Primitive::Timestamp { is_nanos: false, has_zone: true }),
    ("timestamp_ns", Primitive::Timestamp { is_nanos: true, has_zone: false }),
    ("timestamptz_ns", Primitive::Timestamp { is_nanos: true, has_zone: true }),
    ("string", Primitive::String),
    ("uuid", Primitive::Uuid),
    ("binary", Primitive::Binary),
    ("variant", Primitive::Variant),
    ("unknown", Primitive::Unknown),
];

impl From<String> for Primitive {
    fn from(name: String) -> Self {
        let decimal = || {
            let (precision, scale) =
                name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            let is_valid = (1..=38).contains(&precision) && (0..=precision as i8).contains(&scale);
            is_valid.then_some(Self::Decimal(precision, scale))
        };
        let fixed = || name.strip_prefix("fixed[")?.strip_suffix(']')?.trim().parse().ok();
        let named = NAMED.into_iter().find(|(own, _)| *own == name).map(|(_, kind)| kind);
        named.or_else(decimal).or_else(|| fixed().map(Self::Fixed)).unwrap_or(Self::Other(name))
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "decimal({precision}, {scale})"),
            Self::Fixed(size) => write!(f, "fixed[{size}]"),
            Self::Other(name) => f.write_str(name),
            _ => {
                NAMED.iter().filter(|(_, kind)| kind == self).try_for_each(|own| f.write_str(own.0))
            }
        }
    }
}

impl From<Primitive> for String {
    fn from(kind: Primitive) -> Self {
        kind.to_string()
    }
}

impl Primitive {
    /// A `uuid` is its text, and a `fixed` is bytes, as in Spark, and a `time` has the unit of
    /// SQL's `TIME`, so that literals compare with them.
    pub(crate) fn to_arrow(&self) -> Result<DataType> {
        Ok(match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Timestamp { is_nanos, has_zone } => DataType::Timestamp(
                if *is_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                has_zone.then(|| "UTC".into()),
            ),
            Self::String | Self::Uuid => DataType::Utf8,
            Self::Fixed(_) | Self::Binary => DataType::Binary,
            Self::Variant => variant::data_type(),
            Self::Unknown => DataType::Null,
            Self::Other(name) => {
                bail!(Unsupported, "Weir does not implement Iceberg's type {name}")
            }
        })
    }
}

/// Which of a [`TableSchema`](crate::table::TableSchema)'s spellings to give a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    Declared,
    Logical,
    Physical,
}

impl Field {
    pub(crate) fn new(id: i32, name: &str, kind: Type) -> Self {
        Self {
            id,
            name: name.to_owned(),
            kind,
            required: false,
            doc: None,
            initial_default: None,
            write_default: None,
        }
    }

    pub(crate) fn primitive(&self) -> Option<&Primitive> {
        if let Type::Primitive(kind) = &self.kind { Some(kind) } else { None }
    }

    /// The fields of a struct. Any other type has none.
    pub(crate) fn struct_fields(&self) -> &[Self] {
        match &self.kind {
            Type::Nested(nested) if let Nested::Struct { fields } = &**nested => fields,
            _ => &[],
        }
    }

    /// The fields of a struct, the element of a list, or the key and value of a map.
    pub(crate) fn parts(&self) -> Vec<Self> {
        let Type::Nested(nested) = &self.kind else { return vec![] };
        match Nested::clone(nested) {
            Nested::Struct { fields } => fields,
            Nested::List { element_id, element, element_required: required } => {
                vec![Self { required, ..Self::new(element_id, "element", element) }]
            }
            Nested::Map { key_id, key, value_id, value, value_required: required } => vec![
                Self { required: true, ..Self::new(key_id, "key", key) },
                Self { required, ..Self::new(value_id, "value", value) },
            ],
        }
    }

    /// This field with only the structs on the way to the primitive `id`, if it holds or is that.
    pub(crate) fn narrowed_to(&self, id: i32) -> Option<Self> {
        if self.id == id {
            return self.primitive().map(|_| self.clone());
        }
        let fields = vec![self.struct_fields().iter().find_map(|own| own.narrowed_to(id))?];
        Some(Self { kind: Type::Nested(Box::new(Nested::Struct { fields })), ..self.clone() })
    }

    /// This field, and all that are inside it.
    pub(crate) fn flattened(&self) -> Vec<Self> {
        let inside = self.parts().into_iter().flat_map(|part| part.flattened());
        [self.clone()].into_iter().chain(inside).collect()
    }

    /// This field as a column. Only there is text a view.
    pub(crate) fn to_column(&self, spelling: Spelling) -> Result<arrow::Field> {
        let column = self.to_arrow(spelling)?;
        let is_text = *column.data_type() == DataType::Utf8;
        Ok(if is_text { column.with_data_type(DataType::Utf8View) } else { column })
    }

    pub(crate) fn to_arrow(&self, spelling: Spelling) -> Result<arrow::Field> {
        let is_physical = spelling == Spelling::Physical;
        let mut parts: Vec<_> =
            self.parts().iter().map(|own| own.to_arrow(spelling)).try_collect()?;
        let kind = match &self.kind {
            Type::Primitive(kind) => kind.to_arrow()?,
            Type::Nested(nested) => match **nested {
                Nested::Struct { .. } => DataType::Struct(parts.into()),
                Nested::List { .. } => {
                    let name = if is_physical { "element" } else { "item" };
                    DataType::List(Arc::new(parts.remove(0).with_name(name)))
                }
                Nested::Map { .. } => {
                    parts[0].set_nullable(false);
                    let name = if is_physical { "key_value" } else { "entries" };
                    DataType::Map(Arc::new(arrow::Field::new_struct(name, parts, false)), false)
                }
            },
        };
        let mut metadata = HashMap::new();
        if is_physical {
            metadata.insert(PARQUET_FIELD_ID_META_KEY.to_owned(), self.id.to_string());
            if self.primitive() == Some(&Primitive::Uuid) {
                metadata.insert(UUID_TEXT.to_owned(), String::new());
            }
        }
        let is_nullable = !self.required || spelling != Spelling::Declared;
        Ok(arrow::Field::new(&self.name, kind, is_nullable).with_metadata(metadata))
    }
}

impl Schema {
    pub(crate) fn new(fields: Vec<Field>) -> Self {
        Self { kind: SchemaKind::Struct, schema_id: 0, fields, identifier_field_ids: None }
    }

    /// The columns, and all the fields that are inside them.
    pub(crate) fn all_fields(&self) -> impl Iterator<Item = Field> {
        self.fields.iter().flat_map(Field::flattened)
    }

    pub(crate) fn greatest_id(&self) -> i32 {
        self.all_fields().map(|field| field.id).max().unwrap_or(0)
    }

    /// The positions, from a column down through its structs, of the field with this id.
    pub(crate) fn positions(&self, id: i32) -> Option<Vec<usize>> {
        fn find(fields: &[Field], id: i32) -> Option<Vec<usize>> {
            fields.iter().enumerate().find_map(|(at, own)| {
                let inner = if own.id == id { vec![] } else { find(own.struct_fields(), id)? };
                Some([vec![at], inner].concat())
            })
        }
        find(&self.fields, id)
    }

    /// The column, or the field of nested structs, with this id.
    pub(crate) fn field(&self, id: i32) -> Option<&Field> {
        fn find(fields: &[Field], id: i32) -> Option<&Field> {
            fields.iter().find_map(|own| {
                if own.id == id { Some(own) } else { find(own.struct_fields(), id) }
            })
        }
        find(&self.fields, id)
    }

    /// The column, or the field of nested structs, at this path of names.
    pub(crate) fn field_at(&self, path: &[String]) -> Option<&Field> {
        let mut found: Option<&Field> = None;
        for name in path {
            let fields = found.map_or(&self.fields[..], Field::struct_fields);
            found = Some(fields.iter().find(|field| field.name == *name)?);
        }
        found
    }
}
