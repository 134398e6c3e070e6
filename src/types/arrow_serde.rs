//! Serde for Arrow's types, as in `#[serde(with = "arrow_serde")]`. They travel as IPC schemas.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serializer, de, ser};

/// A value that a schema can stand for.
pub(crate) trait AsSchema: Sized {
    fn to_schema(&self) -> Schema;

    fn from_schema(schema: SchemaRef) -> Option<Self>;
}

pub(crate) fn serialize<S: Serializer>(value: &impl AsSchema, to: S) -> Result<S::Ok, S::Error> {
    let write = || -> Result<_, ArrowError> {
        StreamWriter::try_new(vec![], &value.to_schema())?.into_inner()
    };
    to.serialize_str(&BASE64_STANDARD.encode(write().map_err(ser::Error::custom)?))
}

pub(crate) fn deserialize<'a, T: AsSchema, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(from)?).map_err(de::Error::custom)?;
    let schema = StreamReader::try_new(&bytes[..], None).map_err(de::Error::custom)?.schema();
    T::from_schema(schema).ok_or_else(|| de::Error::custom("a schema has no field"))
}

impl AsSchema for SchemaRef {
    fn to_schema(&self) -> Schema {
        Schema::clone(self)
    }

    fn from_schema(schema: SchemaRef) -> Option<Self> {
        Some(schema)
    }
}

impl AsSchema for Fields {
    fn to_schema(&self) -> Schema {
        Schema::new(self.clone())
    }

    fn from_schema(schema: SchemaRef) -> Option<Self> {
        Some(schema.fields().clone())
    }
}

impl AsSchema for Field {
    fn to_schema(&self) -> Schema {
        Schema::new(vec![self.clone()])
    }

    fn from_schema(schema: SchemaRef) -> Option<Self> {
        schema.fields().first().cloned().map(Arc::unwrap_or_clone)
    }
}

impl AsSchema for DataType {
    fn to_schema(&self) -> Schema {
        Field::new("", self.clone(), true).to_schema()
    }

    fn from_schema(schema: SchemaRef) -> Option<Self> {
        Some(schema.fields().first()?.data_type().clone())
    }
}

impl AsSchema for Vec<(String, DataType)> {
    fn to_schema(&self) -> Schema {
        let field = |(name, kind): &(String, DataType)| Field::new(name, kind.clone(), true);
        Schema::new(Vec::from_iter(self.iter().map(field)))
    }

    fn from_schema(schema: SchemaRef) -> Option<Self> {
        let fields = schema.fields().iter();
        Some(fields.map(|field| (field.name().clone(), field.data_type().clone())).collect())
    }
}
