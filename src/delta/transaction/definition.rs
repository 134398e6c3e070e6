//! One statement's change to one version of a table.

use std::sync::Arc;

use datafusion::error::Result;

use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::definition::Definition;
use crate::error::in_table;
use crate::table::{Effect, Footprint, Operation, TableDefinition};

/// One statement's change to one version of a table.
#[derive(Debug, Clone)]
pub(crate) struct Transaction {
    pub log: Arc<Log>,
    /// The version that the statement read, unless it creates the table.
    pub base: Option<Arc<Snapshot>>,
    /// The protocol and metadata of the new files. They are committed if they are not the base's.
    pub definition: Arc<Definition>,
    pub operation: Operation,
    pub footprint: Footprint,
    /// Whether the commit records application versions (`txn` actions), and may be skipped by them.
    pub takes_app_versions: bool,
    /// RESTORE and `lake_add_files` add old files, which a concurrent VACUUM may be deleting, so
    /// the commit takes the vacuum lease.
    pub revives: bool,
    /// Whether to commit a version even if nothing changes.
    pub commits_if_empty: bool,
}

impl Transaction {
    /// Begins a change to an existing table, if Weir can honour all of its features.
    pub(crate) fn begin(
        log: &Arc<Log>,
        base: &Arc<Snapshot>,
        operation: Operation,
        effect: Effect,
    ) -> Result<Self> {
        base.definition.check_write(effect).map_err(|error| in_table(error, log.name()))?;
        Ok(Self {
            base: Some(Arc::clone(base)),
            takes_app_versions: effect != Effect::NONE,
            ..Self::create(log, Arc::clone(&base.definition), operation)
        })
    }

    /// Begins a new table.
    pub(crate) fn create(
        log: &Arc<Log>,
        definition: Arc<Definition>,
        operation: Operation,
    ) -> Self {
        Self {
            log: Arc::clone(log),
            base: None,
            definition,
            operation,
            footprint: Footprint::Query,
            takes_app_versions: true,
            revives: false,
            commits_if_empty: false,
        }
    }

    /// Whether a concurrent change to only the identity columns' high-water marks is no conflict.
    pub(crate) fn ignores_identities(&self) -> bool {
        matches!(self.footprint, Footprint::Deletes | Footprint::Rearrangement)
    }

    /// Whether the transaction creates the table or changes its definition.
    pub(crate) fn redefines(&self) -> bool {
        self.base.as_ref().is_none_or(|base| {
            !Arc::ptr_eq(&base.definition, &self.definition) && base.definition != self.definition
        })
    }
}
