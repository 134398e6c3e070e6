//! A winner: a commit that another writer made after the statement read the table.

use std::collections::BTreeMap;

use datafusion::error::{DataFusionError, Result};
use serde::Deserialize;
use serde_json::Value;

use super::file_history::{FileEvent, FileEventSort};
use crate::delta::log::{CommitReader, ReadSet};
use crate::delta::protocol::action::{AppTransaction, DomainMetadata, Metadata, Protocol};
use crate::delta::transaction::Transaction;
use crate::error::{ConflictReason, Error};
use crate::table::{AppVersions, FileAction, Footprint, Version, file_rows};

const MAX_OPERATION_CHARS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WinnerLine {
    commit_info: Option<Value>,
    protocol: Option<Protocol>,
    meta_data: Option<Metadata>,
    domain_metadata: Option<DomainMetadata>,
    txn: Option<AppTransaction>,
    add: Option<FileAction>,
    remove: Option<FileAction>,
}

/// A summary of a winner for conflict detection, without its actions on individual files.
#[derive(Debug, Default)]
pub(super) struct Winner {
    pub version: Version,
    /// The version that the statement read.
    base: Version,
    operation: Option<String>,
    /// The winner's `readVersion`, if its `commitInfo` has one.
    read_version: Option<Version>,
    /// Whether the winner's `commitInfo` describes a blind append.
    claims_blind: bool,
    /// Whether the winner's metrics say that it copied unchanged rows to other files.
    pub copies_rows: bool,
    removes_files: bool,
    changes_data: bool,
    /// The conflict to report if the winner changed the protocol, metadata or clustering columns.
    pub redefinition: Option<ConflictReason>,
    /// The `txn` versions that the winner recorded for the statement's application ids.
    pub app_versions: BTreeMap<String, i64>,
    /// The winner's first new file, without a deletion vector, that the statement would have read.
    pub wanted_file: Option<String>,
}

impl Winner {
    /// Streams a commit. The actions that may refer to an existing file go to `events`.
    pub(crate) async fn read(
        mut commit: CommitReader<WinnerLine>,
        transaction: &Transaction,
        app_versions: &AppVersions,
        reads: &ReadSet,
        events: &mut FileEventSort,
    ) -> Result<Self> {
        let base = transaction.base.as_ref();
        let definition = base.map_or(&transaction.definition, |base| &base.definition);
        let (version, base) = (commit.version(), base.map_or(0, |base| base.version()));
        let mut winner = Self { version, base, ..Self::default() };
        while let Some(lines) = commit.next().await? {
            let mut adds = vec![];
            for line in lines {
                line.commit_info.iter().for_each(|info| winner.note(info));
                if line.protocol.is_some_and(|protocol| protocol != definition.protocol) {
                    winner.redefinition = Some(ConflictReason::ProtocolChanged);
                }
                let is_harmless = |metadata: &Metadata| {
                    *metadata == definition.metadata
                        || transaction.ignores_identities()
                            && definition.is_same_but_for_high_water_marks(metadata)
                };
                let clustering =
                    line.domain_metadata.and_then(|domain| domain.clustering_columns());
                if line.meta_data.is_some_and(|metadata| !is_harmless(&metadata))
                    || clustering.is_some_and(|columns| columns != definition.clustering)
                {
                    winner.redefinition.get_or_insert(ConflictReason::MetadataChanged);
                }
                if let Some(txn) = line.txn.filter(|txn| app_versions.0.contains_key(&txn.app_id)) {
                    winner.app_versions.insert(txn.app_id, txn.version);
                }
                if transaction.footprint == Footprint::BlindAppend {
                    continue;
                }
                winner.changes_data |=
                    line.add.iter().chain(&line.remove).any(|file| file.data_change);
                adds.extend(line.add);
                if let Some(remove) = line.remove {
                    winner.removes_files = true;
                    events.push_theirs(remove, version, FileEvent::Removed)?;
                }
            }
            // Under another schema, the statement's filters may not apply.
            if !adds.is_empty() && winner.redefinition.is_none() {
                let wanted = reads.wants(&file_rows::encode(&adds)?)?;
                for (add, is_wanted) in adds.into_iter().zip(&wanted) {
                    if is_wanted && add.deletion_vector.is_none() && winner.wanted_file.is_none() {
                        winner.wanted_file = Some(add.path.clone());
                    }
                    if add.deletion_vector.is_some() || !add.data_change {
                        let event =
                            if is_wanted { FileEvent::AddedWanted } else { FileEvent::Added };
                        events.push_theirs(add, version, event)?;
                    }
                }
            }
        }
        Ok(winner)
    }

    fn note(&mut self, info: &Value) {
        let operation = info["operation"].as_str();
        self.operation = operation.map(|name| name.chars().take(MAX_OPERATION_CHARS).collect());
        self.read_version = info["readVersion"].as_u64();
        let counts =
            ["numCopiedRows", "numTargetRowsCopied"].map(|key| &info["operationMetrics"][key]);
        self.copies_rows =
            counts.iter().any(|count| count.as_str().is_some_and(|rows| rows != "0"));
        // delta-rs writes no `isBlindAppend`, but its appends read nothing.
        let is_append =
            operation == Some("WRITE") && info["operationParameters"]["mode"] == "Append";
        self.claims_blind = info["isBlindAppend"].as_bool().unwrap_or(is_append);
    }

    pub(super) fn is_blind_append(&self) -> bool {
        self.claims_blind && !self.removes_files
    }

    /// Whether the winner left the table's rows unchanged: no action has `dataChange`.
    pub(super) fn is_maintenance(&self) -> bool {
        !self.changes_data
    }

    /// Whether a file that the winner adds again can only have lost rows, unlike after a RESTORE.
    pub(super) fn only_hides_rows(&self) -> bool {
        matches!(self.operation.as_deref(), Some("DELETE" | "UPDATE" | "MERGE" | "WRITE"))
    }

    /// Whether the winner changed rows, and may have read `version` or a later one to do so.
    pub(super) fn may_depend_on(&self, version: Version) -> bool {
        let has_seen = self.read_version.unwrap_or(self.version - 1) >= version;
        has_seen && !self.is_blind_append() && !self.is_maintenance()
    }

    /// The error for a statement that conflicts with this winner. `did` says what the winner did.
    pub(crate) fn conflict(&self, reason: ConflictReason, did: &str) -> DataFusionError {
        let Self { version, base, .. } = self;
        let operation = self.operation.as_deref().unwrap_or("unknown");
        let message = format!(
            "another writer committed version {version} ({operation}) after this statement read \
             version {base}, and {did}; nothing was changed, so run it again"
        );
        Error::lost_to(*version, reason, message).into()
    }
}
