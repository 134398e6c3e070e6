//! An Avro schema, reduced to what decoding needs.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use serde_json::Value;

use super::encoding::invalid;

/// How a value is encoded.
#[derive(Clone)]
pub(super) enum Kind {
    Null,
    Boolean,
    /// An `int`, a `long` or an `enum`.
    Long,
    Float,
    Double,
    /// `bytes`, a `string`, or with a `size` a `fixed`.
    Bytes {
        size: Option<usize>,
        is_decimal: bool,
    },
    /// An `array`, or a `map` as an array of pairs.
    Array(Rc<Kind>),
    Union(Rc<[Kind]>),
    /// Each field's Iceberg id and kind.
    Record(Rc<[(Option<i32>, Kind)]>),
}

const TEXT: Kind = Kind::Bytes { size: None, is_decimal: false };

impl Kind {
    pub(super) fn parse(schema: &Value) -> io::Result<Self> {
        Self::of(schema, &mut HashMap::new()).ok_or_else(|| invalid("its schema is malformed"))
    }

    /// `named` has the `fixed` types that have been defined. Iceberg uses no record twice.
    fn of<'a>(schema: &'a Value, named: &mut HashMap<&'a str, Self>) -> Option<Self> {
        if let Value::Array(branches) = schema {
            return branches
                .iter()
                .map(|own| Self::of(own, named))
                .collect::<Option<_>>()
                .map(Self::Union);
        }
        let Some(name) = schema.as_str().or_else(|| schema["type"].as_str()) else {
            return Self::of(schema.get("type")?, named);
        };
        let is_decimal = schema["logicalType"] == "decimal";
        let unqualified = |name: &'a str| name.rsplit('.').next();
        Some(match name {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" | "long" | "enum" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "bytes" | "string" => Self::Bytes { size: None, is_decimal },
            "fixed" => {
                let kind = Self::Bytes {
                    size: Some(schema["size"].as_u64()?.try_into().ok()?),
                    is_decimal,
                };
                named.insert(unqualified(schema["name"].as_str()?)?, kind.clone());
                kind
            }
            "array" => Self::Array(Self::of(&schema["items"], named)?.into()),
            "map" => {
                let pair = [(None, TEXT), (None, Self::of(&schema["values"], named)?)];
                Self::Array(Self::Record(pair.into()).into())
            }
            "record" => {
                let field = |field: &'a Value| {
                    let id = field["field-id"].as_i64().and_then(|id| id.try_into().ok());
                    Some((id, Self::of(&field["type"], named)?))
                };
                Self::Record(schema["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
            }
            other => named.get(unqualified(other)?)?.clone(),
        })
    }
}
