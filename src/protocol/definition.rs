//! A table apart from its files: protocol, metadata and schema.

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use uuid::Uuid;

use super::action::{Format, Metadata, Protocol, StringMap};
use super::properties::{self, Properties, StatsColumns};
use super::schema::{COLUMN_ID, ColumnMapping, PHYSICAL_NAME, TableSchema};
use super::types::{DeltaField, DeltaType, Nested, fields_from_arrow};
use super::{features, now_millis};
use crate::error::{bail, error};

/// Characters that Spark accepts in a column's name only under column mapping.
const NEEDS_MAPPING: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// The protocol and metadata of a table that Weir can read.
#[derive(Debug)]
pub(crate) struct Definition {
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub schema: TableSchema,
}

impl Definition {
    pub(crate) fn try_new(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        protocol.check_read()?;
        let format = &metadata.format.provider;
        if !format.eq_ignore_ascii_case("parquet") {
            bail!(Unsupported, "its data files are in the format '{format}'; Weir reads Parquet");
        }
        let mapping = match protocol.supports(features::COLUMN_MAPPING) {
            true => Properties(&metadata.configuration).column_mapping()?,
            false => None,
        };
        let schema = TableSchema::try_new(&metadata, mapping.unwrap_or(ColumnMapping::None))?;
        Ok(Self { protocol, metadata, schema })
    }

    /// Defines a new table, or one that takes the place and the history of `replaced`.
    pub(crate) fn create(
        columns: &Schema,
        partition_by: &[String],
        given: Vec<(String, String)>,
        replaced: Option<&Self>,
    ) -> Result<Self> {
        let mut schema =
            DeltaType::from(Nested::Struct { fields: fields_from_arrow(columns.fields())? });
        let partition_columns = partition_columns(schema.fields(), partition_by)?;
        let mut configuration = properties::validate(given)?;
        check_stats_columns(&schema, &partition_columns, Properties(&configuration))?;
        let mut protocol = replaced.map_or_else(Protocol::basic, |old| old.protocol.clone());

        if replaced.is_none_or(|old| old.protocol.supports(features::DELETION_VECTORS)) {
            let key = properties::DELETION_VECTORS.to_owned();
            configuration.entry(key).or_insert_with(|| Some("true".to_owned()));
        }
        if Properties(&configuration).is_on(properties::DELETION_VECTORS)? {
            protocol.require(features::DELETION_VECTORS);
        }
        schema.check_depth()?;
        if schema.contains("timestamp_ntz") {
            protocol.require(features::TIMESTAMP_NTZ);
        }
        if map_columns(&mut schema, &mut configuration, replaced)? {
            protocol.require(features::COLUMN_MAPPING);
        }
        let metadata = Metadata {
            id: replaced.map_or_else(|| Uuid::new_v4().to_string(), |old| old.metadata.id.clone()),
            name: None,
            description: None,
            format: Format::default(),
            schema_string: serde_json::json!(schema).to_string(),
            partition_columns,
            created_time: Some(now_millis()),
            configuration,
        };
        Self::try_new(protocol, metadata)
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties(&self.metadata.configuration)
    }

    /// Whether a change to some of a file's rows is recorded in a deletion vector.
    pub(crate) fn writes_deletion_vectors(&self) -> Result<bool> {
        Ok(self.protocol.supports(features::DELETION_VECTORS)
            && self.properties().is_on(properties::DELETION_VECTORS)?)
    }
}

/// Checks the partitioning that a user asked for, and spells its columns as the schema does.
fn partition_columns(fields: &[DeltaField], names: &[String]) -> Result<Vec<String>> {
    let mut columns = Vec::new();
    for name in names {
        let field = fields.iter().find(|field| field.name.to_lowercase() == name.to_lowercase());
        let field = field.ok_or_else(|| {
            error!(InvalidInput, "cannot partition by '{name}', which is not one of the columns")
        })?;
        if matches!(field.kind, DeltaType::Nested(_)) {
            bail!(InvalidInput, "cannot partition by '{name}', which is a struct, array or map");
        }
        if columns.contains(&field.name) {
            bail!(InvalidInput, "'{name}' is among the partition columns twice");
        }
        columns.push(field.name.clone());
    }
    if columns.len() == fields.len() {
        bail!(InvalidInput, "a table needs at least one column that is not a partition column");
    }
    Ok(columns)
}

fn check_stats_columns(
    schema: &DeltaType,
    partition_columns: &[String],
    properties: Properties,
) -> Result<()> {
    let StatsColumns::Named(paths) = properties.stats_columns()? else { return Ok(()) };
    for path in paths {
        let found = path.iter().try_fold(schema, |parent, name| {
            parent
                .fields()
                .iter()
                .find(|field| field.name.eq_ignore_ascii_case(name))
                .map(|field| &field.kind)
        });
        if found.is_none()
            || partition_columns.iter().any(|column| column.eq_ignore_ascii_case(&path[0]))
        {
            bail!(
                InvalidInput,
                "cannot keep statistics on '{}', which is not a data column",
                path.join(".")
            );
        }
    }
    Ok(())
}

/// Turns column mapping on if the user or the names ask for it, and says whether it did.
fn map_columns(
    schema: &mut DeltaType,
    configuration: &mut StringMap,
    replaced: Option<&Definition>,
) -> Result<bool> {
    let awkward = schema.find_field(&|field| field.name.contains(NEEDS_MAPPING));
    let inherited = replaced.map(|old| old.schema.mapping).filter(|m| *m != ColumnMapping::None);
    let mode = match (Properties(configuration).column_mapping()?.or(inherited), awkward) {
        (Some(ColumnMapping::None), Some(field)) => bail!(
            InvalidInput,
            "the column name '{}' needs column mapping; rename it, or leave {} unset",
            field.name,
            properties::COLUMN_MAPPING
        ),
        (Some(ColumnMapping::None), None) | (None, None) => return Ok(false),
        (Some(ColumnMapping::Name), _) | (None, Some(_)) => "name",
        (Some(ColumnMapping::Id), _) => "id",
    };
    let mut id = replaced.map_or(Ok(0), |old| old.properties().max_column_id())?;
    schema.for_each_field(&mut |field| {
        id += 1;
        field.metadata.insert(COLUMN_ID.to_owned(), id.into());
        field.metadata.insert(PHYSICAL_NAME.to_owned(), format!("col-{}", Uuid::new_v4()).into());
    });
    configuration.insert(properties::COLUMN_MAPPING.to_owned(), Some(mode.to_owned()));
    configuration.insert(properties::MAX_COLUMN_ID.to_owned(), Some(id.to_string()));
    Ok(true)
}
