//! Giving ids to new fields, and changing a schema.

use datafusion::arrow::datatypes::{self as arrow, DataType, FieldRef, TimeUnit};
use datafusion::error::Result;
use itertools::Itertools;

use super::metadata::TableMetadata;
use super::schema::{Field, Nested, Primitive, Schema, Type};
use super::transform::Transform;
use crate::error::{bail, error, nearest};
use crate::types::{is_same_name, is_variant, map_parts};

/// The key of an Arrow field's metadata that has its comment.
pub(crate) const DOC: &str = "doc";

/// Fields with the ids after `last_id`. As in Java, siblings get theirs before any of their parts.
pub(crate) fn new_fields(fields: &[FieldRef], last_id: &mut i32) -> Result<Vec<Field>> {
    let names = fields.iter().map(|field| field.name());
    if let Some(name) = names.duplicates_by(|name| name.to_lowercase()).next() {
        bail!(InvalidInput, "two columns or fields are named '{name}'; rename one");
    }
    let ids = *last_id + 1..;
    *last_id += fields.len() as i32;
    let field = |(field, id): (&FieldRef, i32)| {
        Ok(Field {
            required: !field.is_nullable(),
            doc: field.metadata().get(DOC).cloned(),
            ..Field::new(id, field.name(), new_type(field, last_id)?)
        })
    };
    fields.iter().zip(ids).map(field).collect()
}

fn new_type(field: &arrow::Field, last_id: &mut i32) -> Result<Type> {
    use DataType::*;
    let nested = match field.data_type() {
        kind @ Struct(fields) if !is_variant(kind) && !fields.is_empty() => {
            Nested::Struct { fields: new_fields(fields, last_id)? }
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            let Field { id, kind, required, .. } =
                new_fields(std::slice::from_ref(item), last_id)?.remove(0);
            Nested::List { element_id: id, element: kind, element_required: required }
        }
        Map(entries, _) if let Some((key, value)) = map_parts(entries) => {
            let mut parts = new_fields(&[key.clone().into(), value.clone().into()], last_id)?;
            let (value, key) = (parts.remove(1), parts.remove(0));
            Nested::Map {
                key_id: key.id,
                key: key.kind,
                value_id: value.id,
                value: value.kind,
                value_required: value.required,
            }
        }
        _ => return new_primitive(field).map(Type::Primitive),
    };
    Ok(Type::Nested(Box::new(nested)))
}

fn new_primitive(field: &arrow::Field) -> Result<Primitive> {
    Ok(match field.data_type() {
        DataType::Boolean => Primitive::Boolean,
        DataType::Int8 | DataType::Int16 | DataType::Int32 => Primitive::Int,
        DataType::Int64 => Primitive::Long,
        DataType::Float32 => Primitive::Float,
        DataType::Float64 => Primitive::Double,
        &DataType::Decimal128(precision, scale @ 0..) => Primitive::Decimal(precision, scale),
        DataType::Date32 => Primitive::Date,
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            Primitive::Timestamp { is_nanos: false, has_zone: zone.is_some() }
        }
        kind if kind.is_string() => Primitive::String,
        kind if kind.is_binary() => Primitive::Binary,
        kind => {
            let kind = if is_variant(kind) { "variant".to_owned() } else { kind.to_string() };
            bail!(
                Unsupported,
                "Weir does not implement Iceberg columns of the type {kind}, as '{}' is; cast it",
                field.name()
            )
        }
    })
}

/// The field at a path of names in any letter case, and that path as the schema spells it.
pub(super) fn find_field<'a>(schema: &'a Schema, path: &[String]) -> Result<(&'a Field, String)> {
    let (mut found, mut names) = (None::<&Field>, vec![]);
    for name in path {
        let fields = found.map_or(&schema.fields[..], Field::struct_fields);
        let exact = fields.iter().find(|own| own.name == *name);
        let field = exact.or_else(|| fields.iter().find(|own| is_same_name(&own.name, name)));
        let field = field.ok_or_else(|| {
            let hint = nearest(name, fields.iter().map(|own| &own.name));
            error!(NotFound, "it has no column, or field of a struct, '{}'{hint}", path.join("."))
        })?;
        names.push(&*field.name);
        found = Some(field);
    }
    Ok((found.ok_or_else(|| error!(InvalidInput, "a column needs a name"))?, names.join(".")))
}

/// A change of one column, or of one field of nested structs. Each has the field's path.
#[derive(Debug, Clone)]
pub(crate) enum SchemaChange {
    /// The path is that of the struct that gets the field, or empty.
    Add {
        parent: Vec<String>,
        field: FieldRef,
        if_not_exists: bool,
    },
    Drop {
        path: Vec<String>,
        if_exists: bool,
    },
    Rename(Vec<String>, String),
    Promote(Vec<String>, FieldRef),
    MakeOptional(Vec<String>),
    Describe(Vec<String>, String),
}

impl TableMetadata {
    /// The current schema after some changes, with an id of its own if they change it.
    pub(crate) fn evolved(&self, changes: &[SchemaChange]) -> Result<Schema> {
        let current = self.schema(None)?;
        let (mut schema, mut last_id) =
            (current.clone(), self.last_column_id.max(current.greatest_id()));
        changes.iter().try_for_each(|change| self.apply(change, &mut schema, &mut last_id))?;
        if schema != *current {
            schema.schema_id = self.schemas.iter().map(|own| own.schema_id + 1).max().unwrap_or(0);
        }
        Ok(schema)
    }

    fn apply(&self, change: &SchemaChange, schema: &mut Schema, last_id: &mut i32) -> Result<()> {
        match change {
            SchemaChange::Add { parent, field, if_not_exists } => {
                let (name, siblings) = (field.name(), fields_of(schema, parent)?);
                if *if_not_exists && siblings.iter().any(|own| is_same_name(&own.name, name)) {
                    return Ok(());
                } else if !field.is_nullable() {
                    bail!(
                        InvalidInput,
                        "the new column '{name}' cannot be NOT NULL, since old rows lack it"
                    );
                }
                self.check_free(name, siblings, parent.is_empty(), None)?;
                siblings.extend(new_fields(std::slice::from_ref(field), last_id)?);
            }
            SchemaChange::Drop { path, if_exists: true } if find_field(schema, path).is_err() => {}
            SchemaChange::Drop { path, .. } => {
                let (field, name) = find_field(schema, path)?;
                self.check_unused(field, &name, schema)?;
                let (siblings, at) = place_of(schema, path)?;
                if siblings.len() == 1 {
                    bail!(
                        InvalidInput,
                        "'{name}' is the last of its columns or fields, and must stay"
                    );
                }
                siblings.remove(at);
            }
            SchemaChange::Rename(path, name) => {
                let (siblings, at) = place_of(schema, path)?;
                if !is_same_name(&siblings[at].name, name) {
                    self.check_free(name, siblings, path.len() == 1, Some(siblings[at].id))?;
                }
                siblings[at].name = name.clone();
            }
            SchemaChange::Promote(path, wider) => {
                let ((siblings, at), to) = (place_of(schema, path)?, new_primitive(wider)?);
                if !siblings[at].primitive().is_some_and(|from| promotes(from, &to)) {
                    bail!(
                        InvalidInput,
                        "'{}' cannot become a {to}; only INT to BIGINT, FLOAT to DOUBLE and a \
                         DECIMAL to a greater precision keep every value",
                        path.join(".")
                    );
                }
                siblings[at].kind = Type::Primitive(to);
            }
            SchemaChange::MakeOptional(path) => {
                let (field, name) = find_field(schema, path)?;
                if is_identifier(field, schema) {
                    bail!(InvalidInput, "'{name}' identifies its rows, and must stay NOT NULL");
                }
                let (siblings, at) = place_of(schema, path)?;
                siblings[at].required = false;
            }
            SchemaChange::Describe(path, text) => {
                let (siblings, at) = place_of(schema, path)?;
                siblings[at].doc = Some(text.clone());
            }
        }
        Ok(())
    }

    /// Refuses a name that a sibling has, or for a column one that a partition field has. Only the
    /// source of an identity partition may share its name, and `id` is that of a renamed field.
    fn check_free(
        &self,
        name: &str,
        siblings: &[Field],
        is_column: bool,
        id: Option<i32>,
    ) -> Result<()> {
        let mut partitions = self.partition_specs.iter().flat_map(|spec| &spec.fields);
        let is_partition = partitions.any(|own| {
            own.name == name && (own.transform != Transform::Identity || own.source_id != id)
        });
        if is_column && is_partition || siblings.iter().any(|own| is_same_name(&own.name, name)) {
            bail!(AlreadyExists, "it has a column, field or partition field '{name}' already");
        }
        Ok(())
    }

    /// Refuses to drop a field that other engines would then miss.
    fn check_unused(&self, field: &Field, name: &str, schema: &Schema) -> Result<()> {
        let is_inside = |id: i64| field.flattened().iter().any(|own| i64::from(own.id) == id);
        let partitions = self.partition_specs.iter().flat_map(|spec| &spec.fields);
        let sorts =
            self.sort_orders.iter().filter_map(|order| order["fields"].as_array()).flatten();
        let mut sources = (partitions.filter_map(|own| Some(own.source_id?.into())))
            .chain(sorts.filter_map(|own| own["source-id"].as_i64()));
        if sources.any(is_inside) || is_identifier(field, schema) {
            bail!(
                InvalidInput,
                "'{name}' partitions, sorts or identifies its rows, and cannot be dropped"
            );
        }
        Ok(())
    }
}

/// Whether a field is, or holds, one of those that identify rows.
fn is_identifier(field: &Field, schema: &Schema) -> bool {
    let mut ids = schema.identifier_field_ids.iter().flatten();
    ids.any(|id| field.flattened().iter().any(|own| own.id == *id))
}

fn promotes(from: &Primitive, to: &Primitive) -> bool {
    use Primitive::*;
    match (from, to) {
        (Int, Long) | (Float, Double) => true,
        (Decimal(narrow, old_scale), Decimal(wide, new_scale)) => {
            narrow <= wide && old_scale == new_scale
        }
        _ => from == to,
    }
}

/// The fields of the struct at a path, or the columns if the path is empty.
fn fields_of<'a>(schema: &'a mut Schema, path: &[String]) -> Result<&'a mut Vec<Field>> {
    if path.is_empty() {
        return Ok(&mut schema.fields);
    }
    let (siblings, at) = place_of(schema, path)?;
    if let Type::Nested(nested) = &mut siblings[at].kind
        && let Nested::Struct { fields } = &mut **nested
    {
        return Ok(fields);
    }
    bail!(
        Unsupported,
        "'{}' is no struct, and only a struct's fields can be changed",
        path.join(".")
    )
}

/// The siblings of the field at a path, and its position among them.
fn place_of<'a>(schema: &'a mut Schema, path: &[String]) -> Result<(&'a mut Vec<Field>, usize)> {
    let id = find_field(schema, path)?.0.id;
    let siblings = fields_of(schema, &path[..path.len() - 1])?;
    let at = siblings.iter().take_while(|own| own.id != id).count();
    Ok((siblings, at))
}
