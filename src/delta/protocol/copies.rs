//! The definitions of a table's copies, as `LIKE` and `CLONE` make them.

use datafusion::error::Result;
use uuid::Uuid;

use super::definition::Definition;
use super::draft::{Draft, NewTable};
use super::properties;
use crate::table::{Rule, TableRules, now_millis};

/// The starts of the keys of a field's metadata that describe its table's files or history.
const OF_HISTORY: [&str; 4] = [
    "delta.columnMapping.",
    "delta.identity.highWaterMark",
    "delta.typeChanges",
    "delta.invariants",
];

impl NewTable {
    /// An empty table with the columns, rules, layout and properties of another.
    pub(crate) fn like(table: &Definition) -> Result<Self> {
        let mut schema = table.columns.clone();
        schema.for_each_field(&mut |field| {
            field.metadata.retain(|key, _| !OF_HISTORY.iter().any(|own| key.starts_with(own)))
        });
        let (mut checks, mut given) = (vec![], vec![]);
        if !table.properties().is_on(properties::DELETION_VECTORS)? {
            // A new table would have them.
            given.push((properties::DELETION_VECTORS.to_owned(), "false".to_owned()));
        }
        for (key, value) in &table.metadata.configuration {
            let Some(value) = value.clone() else { continue };
            match key.strip_prefix(properties::CONSTRAINTS) {
                Some(name) => checks.push((name.to_owned(), value)),
                None if properties::is_writer_managed(key) => {}
                None if given.iter().any(|(own, _)| own == key) => {}
                None => given.push((key.clone(), value)),
            }
        }
        // Invariants and the lengths of strings have no SQL of their own, and become constraints.
        let is_new = |rule: &Rule| checks.iter().all(|(_, known)| *known != rule.sql);
        let others = table.checks()?.into_iter().chain(table.length_limits()).filter(is_new);
        let others =
            Vec::from_iter(others.zip(1..).map(|(rule, at)| (format!("invariant_{at}"), rule.sql)));
        checks.extend(others);
        Ok(Self {
            columns: schema.fields().to_vec(),
            partition_by: table.metadata.partition_columns.clone(),
            cluster_by: table.clustering.iter().map(|path| table.logical_path(path)).collect(),
            checks,
            properties: given,
            comment: table.metadata.description.clone(),
            ..Self::default()
        })
    }
}

impl Definition {
    /// The definition of a new table that can hold this one's data files as they are. Its rows get
    /// new row ids, and its identity columns go on from where these are.
    pub(crate) fn cloned(
        &self,
        given: Vec<(String, String)>,
        comment: Option<String>,
    ) -> Result<Self> {
        let mut draft = Draft::of(self)?;
        let metadata = &mut draft.metadata;
        (metadata.id, metadata.name, metadata.created_time) =
            (Uuid::new_v4().to_string(), None, Some(now_millis()));
        metadata.description = comment.or(metadata.description.take());
        metadata.configuration.retain(|key, _| {
            key == properties::MAX_COLUMN_ID || !properties::is_writer_managed(key)
        });
        given.iter().try_for_each(|(key, _)| properties::check_removable(key))?;
        draft.configure(given)?;
        draft.check_named_columns()?;
        draft.finish_after(self)
    }

    /// The names by which SQL knows the field that has this path in data files.
    pub(crate) fn logical_path(&self, physical: &[String]) -> Vec<String> {
        let mut fields = self.columns.fields();
        let name = |stored: &String| {
            let field = fields.iter().find(|field| field.physical_name(self.mapping) == stored);
            fields = field.map_or(&[], |field| field.kind.fields());
            field.map_or(stored, |field| &field.name).clone()
        };
        physical.iter().map(name).collect()
    }
}
