//! Delta's row tracking: its properties, the names of its hidden columns, and its domain.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use serde_json::{Value, json};
use uuid::Uuid;

use super::action::DomainMetadata;
use super::definition::Definition;
use super::draft::Draft;
use super::properties::STORED_ID_COLUMNS;
use super::types::DeltaType;
use super::{features, properties};
use crate::error::bail;
use crate::types::is_same_name;

/// The names by which queries read the row id and the row commit version.
pub(crate) const COLUMNS: [&str; 2] = ["_row_id", "_row_commit_version"];
/// The prefixes of the materialised columns' names in data files.
const PREFIXES: [&str; 2] = ["_row-id-col-", "_row-commit-version-col-"];
const SUSPENDED: &str = "delta.rowTrackingSuspended";
const DOMAIN: &str = "delta.rowTracking";
const HIGH_WATER_MARK: &str = "rowIdHighWaterMark";

fn has_column(schema: &DeltaType, name: &str) -> bool {
    schema.fields().iter().any(|column| is_same_name(&column.name, name))
}

impl Definition {
    /// Whether each file that a commit adds gets fresh ids.
    pub(crate) fn assigns_row_ids(&self) -> Result<bool> {
        Ok(self.protocol.supports(features::ROW_TRACKING) && !self.properties().is_on(SUSPENDED)?)
    }

    /// Whether every row has an id, which writers must keep.
    pub(crate) fn tracks_rows(&self) -> bool {
        self.is_active(features::ROW_TRACKING, properties::ROW_TRACKING).unwrap_or(false)
            && self.stored_id_columns().is_some()
    }

    pub(super) fn check_row_tracking(&self) -> Result<()> {
        if self.is_active(features::ROW_TRACKING, properties::ROW_TRACKING)?
            && !(self.tracks_rows() && self.assigns_row_ids()?)
        {
            bail!(
                Damaged,
                "it has {} on, but has {SUSPENDED} too or lacks {}; repair it with the engine \
                 that set them",
                properties::ROW_TRACKING,
                STORED_ID_COLUMNS.join(" or ")
            );
        }
        Ok(())
    }

    /// The names of the two materialised columns in data files, if row tracking has ever been on.
    pub(crate) fn stored_id_columns(&self) -> Option<[&str; 2]> {
        let name = |key: &str| self.metadata.configuration.get(key)?.as_deref();
        Some([name(STORED_ID_COLUMNS[0])?, name(STORED_ID_COLUMNS[1])?])
    }

    /// The row tracking columns that queries can name: those that no column of the table hides.
    pub(super) fn hidden_names(&self) -> Vec<&'static str> {
        let is_free = |name: &&str| self.tracks_rows() && !has_column(&self.columns, name);
        COLUMNS.into_iter().filter(is_free).collect()
    }

    /// This definition with the two row tracking columns appended, if the table tracks rows. If a
    /// table column has one of their names, it keeps it, and the appended column gets a prefix.
    pub(crate) fn with_row_ids(&self) -> Option<Arc<Self>> {
        let stored = self.stored_id_columns().filter(|_| self.tracks_rows())?;
        let mut tracked = self.clone();
        tracked.schema.row_ids = Some(self.schema.logical.fields().len());
        for (name, stored) in COLUMNS.into_iter().zip(stored) {
            let is_taken = has_column(&self.columns, name);
            let name = if is_taken { format!("__weir{name}") } else { name.to_owned() };
            tracked.push(Field::new(name, DataType::Int64, true), stored, "long");
        }
        Some(Arc::new(tracked))
    }
}

impl Draft {
    /// Names the materialised row tracking columns, if row tracking is on and they have no names.
    /// Fails if a column of the table has a name that row tracking uses.
    pub(super) fn name_id_columns(&mut self) -> Result<()> {
        let is_on = self.properties().is_on(properties::ROW_TRACKING).unwrap_or(false);
        if is_on && self.properties().is_on(SUSPENDED)? {
            bail!(InvalidInput, "rows cannot be tracked while {SUSPENDED} is true; unset it first");
        }
        for (key, prefix) in STORED_ID_COLUMNS.into_iter().zip(PREFIXES) {
            if is_on && !self.metadata.configuration.contains_key(key) {
                self.set(key, format!("{prefix}{}", Uuid::new_v4()));
            }
        }
        let stored = STORED_ID_COLUMNS.map(|key| self.metadata.configuration.get(key)?.as_deref());
        let mut names = stored.into_iter().flatten().chain(self.reserved.iter().copied());
        if let Some(name) = names.find(|name| has_column(&self.schema, name)) {
            bail!(InvalidInput, "row tracking has the name '{name}'; give that column another");
        }
        Ok(())
    }
}

impl DomainMetadata {
    /// The `delta.rowTracking` domain, which records the highest row id assigned.
    pub(crate) fn row_tracking(high_water_mark: i64) -> Self {
        let configuration = json!({HIGH_WATER_MARK: high_water_mark}).to_string();
        Self { domain: DOMAIN.to_owned(), configuration, removed: false }
    }

    /// The row id high-water mark, or `None` for another domain.
    pub(crate) fn high_water_mark(&self) -> Result<Option<i64>> {
        if self.domain != DOMAIN {
            return Ok(None);
        }
        let configuration: Value = serde_json::from_str(&self.configuration).unwrap_or_default();
        match configuration[HIGH_WATER_MARK].as_i64().or(self.removed.then_some(-1)) {
            None => bail!(Damaged, "its domain {DOMAIN} has no {HIGH_WATER_MARK}"),
            mark => Ok(mark),
        }
    }
}
