//! Changing a table's columns or properties, which writes no snapshot.

use std::collections::BTreeMap;
use std::time::Instant;

use datafusion::error::Result;

use crate::engine::exec::back_off;
use crate::error::{bail, nearest};
use crate::iceberg::catalog::CatalogTable;
use crate::iceberg::spec::{FORMAT_VERSION, SchemaChange, TableMetadata, Update, check_properties};
use crate::table::contention;

#[derive(Debug, Clone)]
pub(crate) enum Alteration {
    Columns(Vec<SchemaChange>),
    Set(Vec<(String, String)>),
    Unset { keys: Vec<String>, if_exists: bool },
}

impl Alteration {
    fn updates(&self, table: &TableMetadata) -> Result<Vec<Update>> {
        if table.format_version < 2 {
            bail!(
                Unsupported,
                "Weir changes tables of versions 2 and 3 of Iceberg's format, and it has version 1"
            );
        }
        Ok(match self {
            Self::Columns(changes) => match table.evolved(changes)? {
                same if Some(same.schema_id) == table.current_schema_id => vec![],
                schema => Update::new_schema(schema, table)?,
            },
            Self::Set(properties) => {
                check_properties(properties)?;
                let mut updates = BTreeMap::from_iter(properties.iter().cloned());
                let upgrade = match updates.remove(FORMAT_VERSION) {
                    Some(version) if version == table.format_version.to_string() => None,
                    Some(version) if version == "3" => {
                        Some(Update::UpgradeFormatVersion { format_version: 3 })
                    }
                    Some(version) => bail!(
                        InvalidInput,
                        "its {FORMAT_VERSION} can only be raised to 3, not made '{version}'"
                    ),
                    None => None,
                };
                updates.retain(|key, value| table.properties.get(key) != Some(value));
                upgrade
                    .into_iter()
                    .chain((!updates.is_empty()).then_some(Update::SetProperties { updates }))
                    .collect()
            }
            Self::Unset { keys, if_exists } => {
                let (removals, absent): (Vec<_>, Vec<_>) =
                    keys.iter().cloned().partition(|key| table.properties.contains_key(key));
                if let Some(key) = absent.first().filter(|_| !if_exists) {
                    bail!(
                        NotFound,
                        "it has no property '{key}'{}",
                        nearest(key, table.properties.keys())
                    );
                }
                Vec::from_iter(
                    (!removals.is_empty()).then_some(Update::RemoveProperties { removals }),
                )
            }
        })
    }
}

/// Whether a table is as an update would leave it.
fn reflects(table: &TableMetadata, update: &Update) -> bool {
    match update {
        Update::UpgradeFormatVersion { format_version } => table.format_version >= *format_version,
        Update::AddSchema { schema, .. } => {
            table.schema(None).is_ok_and(|own| own.fields == schema.fields)
        }
        Update::SetProperties { updates } => {
            updates.iter().all(|(key, own)| table.properties.get(key) == Some(own))
        }
        Update::RemoveProperties { removals } => {
            !removals.iter().any(|key| table.properties.contains_key(key))
        }
        Update::RemoveSnapshots { snapshot_ids } => {
            snapshot_ids.iter().all(|id| table.snapshot(*id).is_none())
        }
        Update::RemoveSnapshotRef { ref_name } => !table.refs.contains_key(ref_name),
        Update::SetCurrentSchema { .. }
        | Update::AddSnapshot { .. }
        | Update::SetSnapshotRef { .. } => true,
    }
}

impl CatalogTable {
    pub(crate) async fn alter(&self, alteration: &Alteration, max_attempts: u32) -> Result<()> {
        self.update(&|table| alteration.updates(table), max_attempts).await.map(drop)
    }

    /// Commits the updates that `plan` makes of the current metadata, and returns them. It plans
    /// them again each time that another writer is first.
    pub(in crate::iceberg) async fn update(
        &self,
        plan: &(dyn Fn(&TableMetadata) -> Result<Vec<Update>> + Sync),
        max_attempts: u32,
    ) -> Result<Vec<Update>> {
        let mut current = self.latest().await?;
        for attempt in 0..max_attempts {
            let (updates, started) = (plan(&current.table)?, Instant::now());
            let has_commit = |table: &TableMetadata| updates.iter().all(|own| reflects(table, own));
            if updates.is_empty()
                || self.publish(&current, &updates, &has_commit).await?.is_committed
            {
                return Ok(updates);
            }
            back_off(started.elapsed(), attempt).await;
            current = self.same_as(&current).await?;
        }
        Err(contention(current.table.last_sequence_number, max_attempts, 0))
    }
}
