//! Making a definition, for a new table or from an old one.

use datafusion::error::Result;
use itertools::Itertools;
use uuid::Uuid;

use super::action::{FileFormat, Metadata, Protocol};
use super::definition::Definition;
use super::properties::{Properties, PropertyChange, StatsColumns};
use super::schema::CHANGE_COLUMNS;
use super::types::{COLUMN_ID, ColumnMapping, DeltaField, DeltaType, Nested, PHYSICAL_NAME};
use super::{features, properties, rules, user_defined};
use crate::error::bail;
use crate::table::now_millis;
use crate::types::{is_same_name, variant};
use crate::zone::Zone;

const MAX_CLUSTERING_COLUMNS: usize = 4;

/// The features that a property turns on by being true.
const FLAGS: [(&str, &str); 7] = [
    (properties::APPEND_ONLY, "appendOnly"),
    (properties::DELETION_VECTORS, features::DELETION_VECTORS),
    (properties::CHANGE_DATA_FEED, features::CHANGE_DATA_FEED),
    (properties::COMMIT_TIMESTAMPS, features::IN_COMMIT_TIMESTAMP),
    (properties::ROW_TRACKING, features::ROW_TRACKING),
    (properties::TYPE_WIDENING, features::TYPE_WIDENING),
    (properties::VARIANT_SHREDDING, features::VARIANT_SHREDDING),
];

/// What `CREATE TABLE` says.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewTable {
    pub columns: Vec<DeltaField>,
    pub partition_by: Vec<String>,
    pub cluster_by: Vec<Vec<String>>,
    /// The name and the condition of each CHECK constraint.
    pub checks: Vec<(String, String)>,
    pub properties: Vec<(String, String)>,
    pub name: Option<String>,
    pub comment: Option<String>,
    /// Whether it goes without Weir's usual properties, and with no feature that it does not use.
    pub is_bare: bool,
    /// Whether it starts from the properties of the table that it replaces.
    pub keeps_properties: bool,
}

/// A definition that is being changed. Finishing it adds the features that the changes need.
pub(super) struct Draft {
    pub protocol: Protocol,
    /// The lowest reader and writer versions that the finished protocol may have.
    pub least_versions: (i32, i32),
    pub metadata: Metadata,
    pub schema: DeltaType,
    pub mapping: ColumnMapping,
    pub clustering: Vec<Vec<String>>,
    partition_zone: Zone,
    /// The features that the schema and properties implied before the change. Finishing does not
    /// add these, since other writers leave such metadata in tables that lack the feature.
    implied_before: Vec<&'static str>,
    /// The names of the row tracking columns, which a new column would hide and so may not take.
    pub reserved: Vec<&'static str>,
}

impl NewTable {
    /// Defines a new table, or one that takes the place and the history of `replaced`.
    pub(crate) fn define(self, replaced: Option<&Definition>) -> Result<Definition> {
        let protocol = replaced.map_or_else(Protocol::basic, |old| old.protocol.clone());
        let mut draft = Draft {
            least_versions: protocol.versions(),
            protocol,
            partition_zone: Zone::utc(),
            metadata: Metadata {
                id: replaced
                    .map_or_else(|| Uuid::new_v4().to_string(), |old| old.metadata.id.clone()),
                name: self.name,
                description: self.comment,
                format: FileFormat::default(),
                schema_string: String::new(),
                partition_columns: partition_columns(&self.columns, &self.partition_by)?,
                created_time: Some(now_millis()),
                configuration: Default::default(),
            },
            schema: Nested::Struct { fields: self.columns }.into(),
            mapping: replaced.map_or(ColumnMapping::None, |old| old.mapping),
            clustering: vec![],
            implied_before: vec![],
            reserved: vec![],
        };
        if let Some(old) = replaced {
            if self.keeps_properties {
                draft.metadata.configuration.clone_from(&old.metadata.configuration);
            }
            draft.keep_history_of(old);
        }
        if !self.is_bare {
            if replaced.is_none_or(|old| old.protocol.supports(features::DELETION_VECTORS)) {
                draft.set(properties::DELETION_VECTORS, "true");
            }
            draft.set(properties::STATS_AS_STRUCT, "true");
        }
        // Spark's SHOW CREATE TABLE lists writer-managed properties of the old table. Drop them.
        let mut given = self.properties;
        given.retain(|(key, _)| !properties::is_writer_managed(key));
        draft.configure(given)?;
        draft.mapping = draft.properties().column_mapping()?.unwrap_or(draft.mapping);
        for (name, condition) in self.checks {
            draft.add_check(&name, &condition)?;
        }
        draft.map_new_fields()?;
        draft.cluster_by(&self.cluster_by)?;
        draft.check_named_columns()?;
        let used = draft.implied_features()?;
        let has_invariants = draft.schema.has_metadata(rules::INVARIANT);
        let mut definition = draft.finish()?;
        // Writer version 7 has listed the features of version 2, which deltalake leaves out here.
        if self.is_bare && replaced.is_none() && !used.contains(&features::DELETION_VECTORS) {
            let is_unused = |own: &&str| !used.contains(own) && !has_invariants;
            let unused = ["appendOnly", features::INVARIANTS].into_iter().filter(is_unused);
            unused.for_each(|feature| definition.protocol.remove(feature));
        }
        Ok(definition)
    }
}

impl Definition {
    /// The definition that RESTORE commits: `earlier`, adjusted to follow this one. No feature is
    /// dropped, and neither the highest column id nor an identity high-water mark goes back.
    pub(crate) fn restored_to(&self, earlier: &Self) -> Result<Self> {
        let mut draft = Draft::of(earlier)?;
        (draft.protocol, draft.least_versions) = (self.protocol.clone(), self.protocol.versions());
        for feature in earlier.protocol.features().into_iter().filter_map(features::implemented) {
            if earlier.protocol.min_writer_version == 7 || draft.implied_before.contains(&feature) {
                draft.protocol.require(feature);
            }
        }
        draft.keep_history_of(self);
        rules::keep_high_water_marks(&mut draft.schema, &self.columns);
        draft.finish_after(self)
    }
}

impl Draft {
    pub(crate) fn of(definition: &Definition) -> Result<Self> {
        let mut draft = Self {
            protocol: definition.protocol.clone(),
            least_versions: definition.protocol.versions(),
            partition_zone: definition.partition_zone.clone(),
            metadata: definition.metadata.clone(),
            schema: definition.columns.clone(),
            mapping: definition.mapping,
            clustering: definition.clustering.clone(),
            implied_before: vec![],
            reserved: definition.hidden_names(),
        };
        draft.implied_before = draft.implied_features()?;
        Ok(draft)
    }

    pub(super) fn properties(&self) -> Properties<'_> {
        Properties(&self.metadata.configuration)
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<String>) {
        let key = self.properties().stored_key(key).into_owned();
        self.metadata.configuration.insert(key, Some(value.into()));
    }

    /// Copies from `table` the properties that describe its history, rather than its columns.
    fn keep_history_of(&mut self, table: &Definition) {
        let own = &mut self.metadata.configuration;
        own.retain(|key, _| !properties::is_commit_timestamp_key(key));
        let is_kept = |(key, _): &(String, _)| {
            key == properties::MAX_COLUMN_ID
                || key == properties::PROTECTED_BEFORE
                || properties::is_commit_timestamp_key(key)
        };
        own.extend(table.metadata.configuration.clone().into_iter().filter(is_kept));
        let names = table.stored_id_columns().into_iter().flatten();
        for (key, name) in properties::STORED_ID_COLUMNS.into_iter().zip(names) {
            self.metadata.configuration.entry(key.to_owned()).or_insert(Some(name.to_owned()));
        }
    }

    /// Applies the properties that a user gives.
    pub(super) fn configure(&mut self, given: Vec<(String, String)>) -> Result<()> {
        for (key, value) in given {
            match PropertyChange::try_new(key, value)? {
                PropertyChange::Set(key, value) => {
                    self.implied_before.retain(|feature| !FLAGS.contains(&(&key, feature)));
                    self.set(&key, value);
                }
                PropertyChange::Unset(key) => drop(self.metadata.configuration.remove(key)),
                PropertyChange::Feature(feature) => self.protocol.require(feature),
                PropertyChange::Versions(reader, writer) => {
                    self.protocol.raise_to(reader, writer);
                    let (least_reader, least_writer) = self.least_versions;
                    self.least_versions = (least_reader.max(reader), least_writer.max(writer));
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_check(&mut self, name: &str, condition: &str) -> Result<()> {
        let key = format!("{}{}", properties::CONSTRAINTS, name.to_lowercase());
        if self.metadata.configuration.contains_key(&key) {
            bail!(AlreadyExists, "it has a constraint named {name}; drop it, or use another name");
        }
        self.set(&key, condition);
        self.protocol.require(features::CHECK_CONSTRAINTS);
        Ok(())
    }

    /// Turns column mapping on for an existing table. Each field's name becomes its physical name.
    pub(super) fn start_mapping(&mut self) -> Result<()> {
        self.mapping = ColumnMapping::Name;
        self.for_each_mapped_field(|field| {
            field.metadata.remove(COLUMN_ID);
            field.metadata.insert(PHYSICAL_NAME.to_owned(), field.name.clone().into());
        });
        self.map_new_fields()
    }

    fn for_each_mapped_field(&mut self, mut change: impl FnMut(&mut DeltaField)) {
        self.schema.for_each_field(&mut |field| {
            if !field.is_in_user_defined_type() {
                change(field);
            }
        });
    }

    fn map_new_fields(&mut self) -> Result<()> {
        if self.mapping == ColumnMapping::None {
            return Ok(());
        }
        let mut last = u64::from(self.properties().max_column_id()?);
        let id_of = |field: &DeltaField| field.metadata.get(COLUMN_ID)?.as_u64();
        self.schema.for_each_field(&mut |field| last = last.max(id_of(field).unwrap_or(0)));
        self.for_each_mapped_field(|field| {
            let name = || format!("col-{}", Uuid::new_v4()).into();
            last += u64::from(!field.has_id());
            field.metadata.entry(COLUMN_ID).or_insert(last.into());
            field.metadata.entry(PHYSICAL_NAME).or_insert_with(name);
        });
        let mode = if self.mapping == ColumnMapping::Id { "id" } else { "name" };
        self.set(properties::COLUMN_MAPPING, mode);
        self.set(properties::MAX_COLUMN_ID, last.to_string());
        Ok(())
    }

    /// The physical path and the type of a column, or of a field nested in structs.
    pub(super) fn locate(&self, path: &[String]) -> Option<(Vec<String>, &DeltaType)> {
        path.iter().try_fold((vec![], &self.schema), |(mut physical, parent), name| {
            let field = parent.fields().iter().find(|field| is_same_name(&field.name, name))?;
            physical.push(field.physical_name(self.mapping).to_owned());
            Some((physical, &field.kind))
        })
    }

    pub(super) fn cluster_by(&mut self, columns: &[Vec<String>]) -> Result<()> {
        let locate = |path: &Vec<String>| match self.locate(path) {
            Some((physical, DeltaType::Primitive(kind)))
                if !["binary", "boolean", variant::NAME, "void"].contains(&&**kind) =>
            {
                Ok(physical)
            }
            _ => bail!(
                InvalidInput,
                "cannot cluster by '{}', which is not a column that has bounds",
                path.join(".")
            ),
        };
        self.clustering = columns.iter().map(locate).collect::<Result<_>>()?;
        let distinct = self.clustering.iter().unique().count();
        if distinct < columns.len() || distinct > MAX_CLUSTERING_COLUMNS {
            bail!(
                InvalidInput,
                "CLUSTER BY takes up to {MAX_CLUSTERING_COLUMNS} different columns"
            );
        }
        if distinct > 0 {
            self.protocol.require(features::CLUSTERING);
        }
        Ok(())
    }

    pub(super) fn is_partition_column(&self, name: &str) -> bool {
        self.metadata.partition_columns.iter().any(|column| is_same_name(column, name))
    }

    /// Checks the columns that properties name.
    pub(super) fn check_named_columns(&self) -> Result<()> {
        for name in self.properties().bloom_filter_columns()?.unwrap_or_default() {
            let takes_filter = matches!(
                self.locate(std::slice::from_ref(&name)),
                Some((_, DeltaType::Primitive(kind)))
                    if ["string", "binary", "integer", "long"].contains(&&**kind)
            );
            if !takes_filter || self.is_partition_column(&name) {
                bail!(
                    InvalidInput,
                    "cannot keep a Bloom filter on '{name}'; name only data columns of the types \
                     STRING, BINARY, INT and BIGINT"
                );
            }
        }
        let StatsColumns::Named(paths) = self.properties().stats_columns()? else { return Ok(()) };
        for path in paths {
            if self.locate(&path).is_none() || self.is_partition_column(&path[0]) {
                let path = path.join(".");
                bail!(
                    InvalidInput,
                    "cannot keep statistics on '{path}', which is not a data column"
                );
            }
        }
        Ok(())
    }

    /// The features that the schema and the properties call for.
    fn implied_features(&self) -> Result<Vec<&'static str>> {
        let (schema, properties) = (&self.schema, self.properties());
        let flags = FLAGS.map(|(key, feature)| (properties.is_on(key).unwrap_or(false), feature));
        let others = [
            (schema.contains("timestamp_ntz"), features::TIMESTAMP_NTZ),
            (self.mapping != ColumnMapping::None, features::COLUMN_MAPPING),
            (schema.contains(variant::NAME), features::VARIANT),
            (properties.has_v2_checkpoints()?, features::V2_CHECKPOINT),
            (schema.find_field(&|field| !field.nullable).is_some(), features::INVARIANTS),
            (schema.has_metadata(rules::DEFAULT), features::COLUMN_DEFAULTS),
            (schema.has_metadata(rules::GENERATION), features::GENERATED_COLUMNS),
            (schema.has_metadata(rules::IDENTITY_START), features::IDENTITY_COLUMNS),
        ];
        let all = flags.into_iter().chain(others);
        Ok(all.filter_map(|(is_needed, feature)| is_needed.then_some(feature)).collect())
    }

    /// Like `finish`, but keeps the `schemaString` of `current` if the columns are the same.
    pub(super) fn finish_after(self, current: &Definition) -> Result<Definition> {
        let mut new = self.finish()?;
        if new.columns == current.columns {
            new.metadata.schema_string.clone_from(&current.metadata.schema_string);
        }
        Ok(new)
    }

    pub(crate) fn finish(mut self) -> Result<Definition> {
        self.schema.check_depth()?;
        self.schema.check_names()?;
        self.map_new_fields()?;
        self.name_id_columns()?;
        for feature in self.implied_features()? {
            if !self.implied_before.contains(&feature) {
                self.protocol.require(feature);
            }
        }
        self.protocol.lower_to(self.least_versions);
        let (columns, partition_columns) = (self.schema.fields(), &self.metadata.partition_columns);
        if columns.len() == partition_columns.len() {
            bail!(InvalidInput, "a table needs at least one column that is not a partition column");
        }
        if self.protocol.supports(features::CLUSTERING) && !partition_columns.is_empty() {
            bail!(InvalidInput, "a table that has the feature clustering cannot be partitioned");
        }
        let is_reserved = |name: &&String| CHANGE_COLUMNS.iter().any(|own| is_same_name(own, name));
        if let Some(name) = columns.iter().map(|column| &column.name).find(is_reserved)
            && self.properties().is_on(properties::CHANGE_DATA_FEED)?
        {
            bail!(InvalidInput, "the change feed needs the name '{name}'; rename that column");
        }
        if !self.properties().is_on(properties::COMMIT_TIMESTAMPS)? {
            for key in properties::TIMESTAMPS_SINCE {
                let key = self.properties().stored_key(key).into_owned();
                self.metadata.configuration.remove(&key);
            }
        }
        self.metadata.schema_string =
            user_defined::schema_string(&self.schema, &self.metadata.schema_string)?;
        let mut definition = Definition::try_new(self.protocol, self.metadata)?;
        (definition.clustering, definition.partition_zone) = (self.clustering, self.partition_zone);
        Ok(definition)
    }
}

/// Checks the partitioning that a user asked for, and spells its columns as the schema does.
fn partition_columns(fields: &[DeltaField], names: &[String]) -> Result<Vec<String>> {
    let mut columns = Vec::new();
    for name in names {
        let Some(field) = fields.iter().find(|field| is_same_name(&field.name, name)) else {
            bail!(InvalidInput, "cannot partition by '{name}', which is not one of the columns");
        };
        if matches!(field.kind, DeltaType::Nested(_)) || field.kind.contains(variant::NAME) {
            bail!(
                InvalidInput,
                "cannot partition by '{name}', which is a struct, array, map or variant"
            );
        }
        if field.metadata.contains_key(rules::IDENTITY_START) {
            bail!(InvalidInput, "cannot partition by '{name}', which is an identity column");
        }
        if columns.contains(&field.name) {
            bail!(InvalidInput, "'{name}' is among the partition columns twice");
        }
        columns.push(field.name.clone());
    }
    Ok(columns)
}
