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
    /// What the new files conform to. If it is not the base's, it is committed with them.
    pub definition: Arc<Definition>,
    pub operation: Operation,
    pub footprint: Footprint,
    /// Whether it is a write that an application's version can stand for.
    pub takes_app_versions: bool,
    /// RESTORE and `lake_add_files` add old files, which a concurrent VACUUM may be deleting, so the
    /// commit takes the vacuum lease.
    pub revives: bool,
    /// Whether it commits even if it changes nothing.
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

    pub(crate) fn with_definition(self, definition: Arc<Definition>) -> Self {
        Self { definition, ..self }
    }

    pub(crate) fn with_footprint(self, footprint: Footprint) -> Self {
        Self { footprint, ..self }
    }

    pub(crate) fn reviving_files(self) -> Self {
        Self { revives: true, ..self }
    }

    pub(crate) fn even_if_empty(self) -> Self {
        Self { commits_if_empty: true, ..self }
    }

    /// Whether it can follow a commit that has only given out values of identity columns.
    pub(crate) fn ignores_identities(&self) -> bool {
        matches!(self.footprint, Footprint::Deletes | Footprint::Rearrangement)
    }

    pub(crate) fn redefines(&self) -> bool {
        self.base.as_ref().is_none_or(|base| {
            !Arc::ptr_eq(&base.definition, &self.definition) && base.definition != self.definition
        })
    }
}
