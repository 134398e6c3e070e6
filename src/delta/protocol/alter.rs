//! What `ALTER TABLE` does to a definition. None of it touches a data file.

use datafusion::error::{DataFusionError, Result};
use itertools::Itertools;
use serde_json::json;

use super::action::Protocol;
use super::definition::Definition;
use super::draft::Draft;
use super::properties::StatsColumns;
use super::types::{ColumnMapping, DeltaField, DeltaType};
use super::{features, properties, rules, widening};
use crate::error::{bail, error, nearest};
use crate::table::TableRules;
use crate::types::is_same_name;

/// The path of a nested field. The parts of an array or map are `element`, `key` and `value`.
pub(crate) type FieldPath = Vec<String>;

#[derive(Debug, Clone)]
pub(crate) enum Alteration {
    AddColumns {
        columns: Vec<NewColumn>,
        if_not_exists: bool,
    },
    Rename(FieldPath, String),
    DropColumns {
        paths: Vec<FieldPath>,
        if_exists: bool,
    },
    Change(FieldPath, ColumnChange),
    AddCheck {
        name: String,
        condition: String,
    },
    DropCheck {
        name: String,
        if_exists: bool,
    },
    Set(Vec<(String, String)>),
    Unset {
        keys: Vec<String>,
        if_exists: bool,
    },
    ClusterBy(Vec<FieldPath>),
    Name(String),
    Description(String),
    /// The last step of `DROP FEATURE`, once deletion vectors are disabled and no file has one.
    DropDeletionVectors,
}

#[derive(Debug, Clone)]
pub(crate) struct NewColumn {
    /// The path of the struct that gets the field. Empty for a top-level column.
    pub parent: FieldPath,
    pub field: DeltaField,
}

#[derive(Debug, Clone)]
pub(crate) enum ColumnChange {
    Type(DeltaType),
    Nullable(bool),
    Default(Option<String>),
    Comment(String),
    Metadata(Vec<(String, String)>),
}

impl Alteration {
    /// The `operation` and `operationParameters` for `commitInfo`, as Spark names them.
    pub(crate) fn describe(&self) -> (&'static str, Vec<(&'static str, String)>) {
        let list = |paths: &[FieldPath]| {
            json!(paths.iter().map(|path| path.join(".")).collect_vec()).to_string()
        };
        match self {
            Self::AddColumns { columns, .. } => {
                let columns = columns.iter().map(|new| json!({"column": new.field})).collect_vec();
                ("ADD COLUMNS", vec![("columns", json!(columns).to_string())])
            }
            Self::Rename(path, name) => {
                let renamed = [&path[..path.len() - 1], std::slice::from_ref(name)].concat();
                let (old, new) = (path.join("."), renamed.join("."));
                ("RENAME COLUMN", vec![("oldColumnPath", old), ("newColumnPath", new)])
            }
            Self::DropColumns { paths, .. } => ("DROP COLUMNS", vec![("columns", list(paths))]),
            Self::Change(path, _) => ("CHANGE COLUMN", vec![("column", path.join("."))]),
            Self::AddCheck { name, condition } => {
                ("ADD CONSTRAINT", vec![("name", name.clone()), ("expr", condition.clone())])
            }
            Self::DropCheck { name, .. } => ("DROP CONSTRAINT", vec![("name", name.clone())]),
            Self::Set(given) => {
                let given: serde_json::Value = given.iter().cloned().collect();
                ("SET TBLPROPERTIES", vec![("properties", given.to_string())])
            }
            Self::Unset { keys, .. } => {
                ("UNSET TBLPROPERTIES", vec![("properties", json!(keys).to_string())])
            }
            Self::ClusterBy(paths) => ("CLUSTER BY", vec![("newClusteringColumns", list(paths))]),
            Self::Name(name) => ("UPDATE TABLE METADATA", vec![("name", name.clone())]),
            Self::Description(text) => {
                ("UPDATE TABLE METADATA", vec![("description", text.clone())])
            }
            Self::DropDeletionVectors => {
                ("DROP FEATURE", vec![("featureName", features::DELETION_VECTORS.to_owned())])
            }
        }
    }

    pub(crate) fn apply(self, old: &Definition) -> Result<Definition> {
        let mut draft = Draft::of(old)?;
        match self {
            Self::AddColumns { columns, if_not_exists } => {
                columns.into_iter().try_for_each(|column| draft.add(column, if_not_exists))?;
            }
            Self::Rename(path, name) => {
                check_unused(old, &path, "rename")?;
                draft.rename(&path, name)?;
            }
            Self::DropColumns { paths, if_exists } => {
                for path in paths {
                    if !if_exists || draft.field(&path).is_ok() {
                        check_unused(old, &path, "drop")?;
                        draft.drop(&path)?;
                    }
                }
            }
            Self::Change(path, ColumnChange::Type(kind)) => {
                check_unused(old, &path, "change the type of")?;
                draft.widen(&path, kind)?;
            }
            Self::Change(path, ColumnChange::Nullable(nullable)) => {
                draft.field(&path)?.nullable = nullable
            }
            Self::Change(path, ColumnChange::Default(value)) => draft.set_default(&path, value)?,
            Self::Change(path, ColumnChange::Comment(text)) => {
                draft.field(&path)?.metadata.insert("comment".to_owned(), text.into());
            }
            Self::Change(path, ColumnChange::Metadata(pairs)) => {
                for (key, value) in pairs {
                    if key.starts_with("delta.") || key == rules::DEFAULT {
                        bail!(
                            InvalidInput,
                            "a column's '{key}' is the protocol's; use another key"
                        );
                    }
                    draft.field(&path)?.metadata.insert(key, value.into());
                }
            }
            Self::Name(name) => draft.metadata.name = Some(name),
            Self::Description(text) => draft.metadata.description = Some(text),
            Self::AddCheck { name, condition } => draft.add_check(&name, &condition)?,
            Self::DropCheck { name, if_exists } => {
                let key = format!("{}{name}", properties::CONSTRAINTS);
                if !draft.remove(&key) && !if_exists {
                    bail!(
                        NotFound,
                        "it has no constraint named {name}; DESCRIBE DETAIL lists them"
                    );
                }
            }
            Self::Set(given) => {
                draft.configure(given)?;
                draft.follow_mapping_mode(old)?;
                draft.check_named_columns()?;
            }
            Self::Unset { keys, if_exists } => {
                for key in keys {
                    properties::check_removable(&key)?;
                    if !draft.remove(&key) && !if_exists {
                        bail!(NotFound, "it has no property '{key}'; DESCRIBE DETAIL lists them");
                    }
                }
            }
            Self::ClusterBy(paths) => draft.cluster_by(&paths)?,
            Self::DropDeletionVectors => {
                draft.remove(properties::DELETION_VECTORS);
                draft.protocol.remove(features::DELETION_VECTORS);
                draft.least_versions = Protocol::basic().versions();
            }
        }
        draft.finish_after(old)
    }
}

/// Fails if a constraint or a generated column may use a field, or one inside it.
fn check_unused(table: &Definition, path: &[String], verb: &str) -> Result<()> {
    let mut rules = table.checks()?;
    rules.extend((0..table.schema.logical.fields().len()).filter_map(|c| table.generation(c)));
    if let Some(rule) = rules.iter().find(|rule| rule.uses(path)) {
        let path = path.join(".");
        bail!(InvalidInput, "cannot {verb} '{path}', which {rule} uses; drop that first");
    }
    Ok(())
}

/// Whether a field is a generated column or an identity column.
fn is_generated(field: &DeltaField) -> bool {
    [rules::GENERATION, rules::IDENTITY_START].iter().any(|key| field.metadata.contains_key(*key))
}

fn no_field(path: &[String]) -> DataFusionError {
    error!(InvalidInput, "it has no column '{}'", path.join("."))
}

impl Draft {
    /// Removes a property, and returns whether it was set. A `delta.*` key matches in any case.
    fn remove(&mut self, key: &str) -> bool {
        let is_delta = key.to_ascii_lowercase().starts_with("delta.");
        let is_key = |own: &String, _: &mut _| own == key || is_delta && is_same_name(own, key);
        self.metadata.configuration.extract_if(.., is_key).count() > 0
    }

    fn fields(&mut self, parent: &[String]) -> Result<&mut Vec<DeltaField>> {
        let kind = parent.iter().try_fold(&mut self.schema, |kind, name| kind.part_mut(name));
        let fields = kind.ok_or_else(|| no_field(parent))?.fields_mut();
        fields.ok_or_else(|| error!(InvalidInput, "'{}' is not a struct", parent.join(".")))
    }

    fn field(&mut self, path: &[String]) -> Result<&mut DeltaField> {
        let (name, parent) = path.split_last().ok_or_else(|| no_field(path))?;
        let fields = self.fields(parent)?;
        let Some(at) = fields.iter().position(|field| is_same_name(&field.name, name)) else {
            let hint = nearest(name, fields.iter().map(|field| &field.name));
            bail!(InvalidInput, unknown = name, "it has no column '{}'{hint}", path.join("."));
        };
        Ok(&mut fields[at])
    }

    fn add(&mut self, NewColumn { parent, field }: NewColumn, if_not_exists: bool) -> Result<()> {
        let name = &field.name;
        if !field.nullable || field.metadata.contains_key(rules::DEFAULT) || is_generated(&field) {
            bail!(
                InvalidInput,
                "the new column '{name}' is NULL in existing rows, so it cannot be NOT NULL, \
                 generated or given a default here; add it, and then ALTER COLUMN"
            );
        }
        let fields = self.fields(&parent)?;
        match fields.iter().any(|own| is_same_name(&own.name, name)) {
            false => fields.push(field),
            true if if_not_exists => {}
            true => bail!(AlreadyExists, "it has a column '{name}' already"),
        }
        Ok(())
    }

    /// Turns column mapping on for a rename or a drop. Fails if the mode is explicitly `none`.
    fn require_mapping(&mut self) -> Result<()> {
        match (self.mapping, self.properties().column_mapping()?) {
            (ColumnMapping::None, Some(ColumnMapping::None)) => bail!(
                InvalidInput,
                "renaming or dropping a column needs column mapping; first SET TBLPROPERTIES \
                 ('{}' = 'name')",
                properties::COLUMN_MAPPING
            ),
            (ColumnMapping::None, _) => self.start_mapping(),
            _ => Ok(()),
        }
    }

    /// Applies a change of `delta.columnMapping.mode`. Only `none` to `name` is allowed.
    fn follow_mapping_mode(&mut self, old: &Definition) -> Result<()> {
        let asked = self.properties().column_mapping()?.unwrap_or(ColumnMapping::None);
        match (self.mapping, asked) {
            (ColumnMapping::None, ColumnMapping::Name) => self.start_mapping(),
            _ if asked == self.mapping || Some(asked) == old.properties().column_mapping()? => {
                Ok(())
            }
            _ => bail!(
                InvalidInput,
                "{} can only go from 'none' to 'name', since the files would no longer match; use \
                 CREATE OR REPLACE",
                properties::COLUMN_MAPPING
            ),
        }
    }

    fn rename(&mut self, path: &[String], name: String) -> Result<()> {
        if name.is_empty() {
            bail!(InvalidInput, "a column's name cannot be empty");
        }
        self.require_mapping()?;
        self.field(path)?.name.clone_from(&name);
        for column in &mut self.metadata.partition_columns {
            if path.len() == 1 && is_same_name(column, &path[0]) {
                column.clone_from(&name);
            }
        }
        self.move_bloom_filter_column(path, Some(&name))?;
        self.move_stats_columns(path, Some(&name))
    }

    fn drop(&mut self, path: &[String]) -> Result<()> {
        self.require_mapping()?;
        let (name, shown) = (self.field(path)?.name.clone(), path.join("."));
        let physical = self.locate(path).map(|(physical, _)| physical);
        let clusters =
            |column: &FieldPath| physical.as_ref().is_some_and(|p| column.starts_with(p));
        if path.len() == 1 && self.is_partition_column(&name)
            || self.clustering.iter().any(clusters)
        {
            bail!(InvalidInput, "cannot drop '{shown}', by which it is partitioned or clustered");
        }
        let fields = self.fields(&path[..path.len() - 1])?;
        fields.retain(|field| field.name != name);
        if fields.is_empty() {
            bail!(
                InvalidInput,
                "cannot drop '{shown}', since no column or field would be left there"
            );
        }
        self.move_bloom_filter_column(path, None)?;
        self.move_stats_columns(path, None)
    }

    /// Like [`Self::move_stats_columns`], for `lake.bloomFilterColumns`.
    fn move_bloom_filter_column(&mut self, path: &[String], name: Option<&String>) -> Result<()> {
        if let ([old], Some(names)) = (path, self.properties().bloom_filter_columns()?) {
            let moved = names.iter().filter_map(|own| match is_same_name(own, old) {
                true => name,
                false => Some(own),
            });
            let listed = moved.map(|own| rules::quote_path(std::slice::from_ref(own))).join(",");
            self.set(properties::BLOOM_FILTER_COLUMNS, listed);
        }
        Ok(())
    }

    /// Updates `delta.dataSkippingStatsColumns` when the field at `path` is renamed to `name`, or
    /// dropped if `name` is `None`.
    fn move_stats_columns(&mut self, path: &[String], name: Option<&String>) -> Result<()> {
        let StatsColumns::Named(mut paths) = self.properties().stats_columns()? else {
            return Ok(());
        };
        paths.retain_mut(|own| {
            let is_under =
                own.len() >= path.len() && path.iter().zip(&*own).all(|(a, b)| is_same_name(a, b));
            if let Some(name) = name.filter(|_| is_under) {
                own[path.len() - 1].clone_from(name);
            }
            !is_under || name.is_some()
        });
        let listed = paths.iter().map(|path| rules::quote_path(path)).join(",");
        match paths.is_empty() {
            true => drop(self.remove(properties::STATS_COLUMNS)),
            false => self.set(properties::STATS_COLUMNS, listed),
        }
        Ok(())
    }

    fn widen(&mut self, path: &[String], to: DeltaType) -> Result<()> {
        let is_enabled = self.protocol.supports(features::TYPE_WIDENING)
            && self.properties().is_on(properties::TYPE_WIDENING)?;
        // The change is recorded on the nearest struct field.
        let owner = (1..=path.len()).rfind(|&depth| self.field(&path[..depth]).is_ok());
        let (owner, parts) = path.split_at(owner.ok_or_else(|| no_field(path))?);
        let field = self.field(owner)?;
        let kind = parts.iter().try_fold(&mut field.kind, |kind, name| kind.part_mut(name));
        let from = std::mem::replace(kind.ok_or_else(|| no_field(path))?, to.clone());
        let shown = path.join(".");
        if from == to || from == DeltaType::Primitive("void".to_owned()) {
            return Ok(());
        }
        if is_generated(field) || !widening::is_allowed(&from, &to) {
            bail!(
                InvalidInput,
                "cannot change '{shown}' from {from} to {to} without rewriting it; use CREATE OR \
                 REPLACE … AS SELECT"
            );
        }
        if !is_enabled {
            bail!(
                InvalidInput,
                "widening '{shown}' needs typeWidening, which older readers lack; first SET \
                 TBLPROPERTIES ('{}' = 'true')",
                properties::TYPE_WIDENING
            );
        }
        widening::record(field, &from, &to, parts);
        Ok(())
    }

    fn set_default(&mut self, path: &[String], value: Option<String>) -> Result<()> {
        let field = self.field(path)?;
        if path.len() > 1 || is_generated(field) {
            let path = path.join(".");
            bail!(InvalidInput, "'{path}' is nested or generated, and cannot have a default");
        }
        match value {
            Some(value) => field.metadata.insert(rules::DEFAULT.to_owned(), value.into()),
            None => field.metadata.remove(rules::DEFAULT),
        };
        Ok(())
    }
}
