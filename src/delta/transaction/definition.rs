//! One statement's change to one version of a table.

use std::sync::Arc;

use datafusion::error::Result;

use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::features::Effect;
use crate::error::in_table;

/// How the history describes a commit. The names are Spark's.
#[derive(Debug, Clone)]
pub(crate) struct Operation {
    pub name: &'static str,
    pub parameters: Vec<(&'static str, String)>,
}

/// How a statement's changes depend on the table's rows, which decides what it can follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Footprint {
    /// An INSERT that read nothing of the table. No change of rows conflicts with it.
    BlindAppend,
    /// An overwrite that read nothing of the table, so its new files are good for any version.
    BlindOverwrite,
    /// A DELETE whose condition depends only on the row in hand. A concurrent delete is no conflict,
    /// even of the same rows.
    Deletes,
    /// An UPDATE or MERGE whose result depends only on the rows that it changes. A concurrent delete
    /// of other rows is no conflict: the deletion vectors are merged.
    RowChanges,
    /// A statement whose result may depend on any row that it read, as with a subquery of the table.
    Query,
    /// Maintenance, which moves rows to other files and changes none.
    Rearrangement,
}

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

    pub(crate) fn without_app_versions(self) -> Self {
        Self { takes_app_versions: false, ..self }
    }

    /// Whether it can follow a commit that has only given out values of identity columns.
    pub(crate) fn ignores_identities(&self) -> bool {
        matches!(self.footprint, Footprint::Deletes | Footprint::Rearrangement)
    }

    pub(crate) fn creates(&self) -> bool {
        self.base.is_none()
    }

    pub(crate) fn redefines(&self) -> bool {
        self.base.as_ref().is_none_or(|base| {
            !Arc::ptr_eq(&base.definition, &self.definition) && base.definition != self.definition
        })
    }
}
