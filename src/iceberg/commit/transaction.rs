//! One statement's change to one snapshot of a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;

use super::manifests::Upkeep;
use crate::engine::exec::Plan;
use crate::iceberg::definition::Definition;
use crate::iceberg::index::ManifestIndex;
use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::spec::Update;
use crate::table::{AppVersions, Footprint, Operation, PlannedWrite, TableSnapshot};

/// Followed by an application's id, the property that has its version. A snapshot's summary would
/// expire with it.
const APP_VERSION_PREFIX: &str = "weir.app-version.";

#[derive(Clone)]
pub(super) struct Transaction {
    pub base: Arc<ManifestIndex>,
    /// That of the new files. Its columns are committed if they are not the base's.
    pub definition: Arc<Definition>,
    pub operation: Operation,
    pub footprint: Footprint,
    pub takes_app_versions: bool,
    pub upkeep: Upkeep,
}

impl Transaction {
    /// Also returns the plans of its file rows.
    pub(super) fn of(write: PlannedWrite, base: &TableSnapshot) -> Result<(Self, Vec<Plan>)> {
        let PlannedWrite { definition, operation, footprint, takes_app_versions, mut inputs } =
            write;
        let (base, definition) = (ManifestIndex::of(base)?, Definition::of(definition)?);
        // The last input of an overwrite lists the files to remove. A blind one removes whatever the
        // table has when it commits.
        let removes_all = footprint == Footprint::BlindOverwrite;
        inputs.truncate(inputs.len() - usize::from(removes_all));
        let upkeep = Upkeep { removes_all, ..Upkeep::default() };
        Ok((Self { base, definition, operation, footprint, takes_app_versions, upkeep }, inputs))
    }

    pub(super) fn evolves_schema(&self) -> bool {
        Some(self.definition.columns.schema_id) != self.base.file.table.current_schema_id
    }

    /// Whether the table was upgraded to version 3, and its next snapshot gives its rows their ids.
    pub(super) fn awaits_row_ids(&self) -> bool {
        self.base.file.table.format_version >= 3 && !self.base.definition.has_lineage
    }
}

/// The version that a table has of each application.
pub(crate) fn app_versions(table: &MetadataFile) -> BTreeMap<String, i64> {
    let version = |(key, value): (&String, &String)| {
        Some((key.strip_prefix(APP_VERSION_PREFIX)?.to_owned(), value.parse().ok()?))
    };
    table.properties().filter_map(version).collect()
}

pub(super) fn record_app_versions(versions: &AppVersions) -> Option<Update> {
    let property =
        |(id, version): (&String, &i64)| (format!("{APP_VERSION_PREFIX}{id}"), version.to_string());
    (!versions.0.is_empty())
        .then(|| Update::SetProperties { updates: versions.0.iter().map(property).collect() })
}
