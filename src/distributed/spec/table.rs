//! Tables, and the operators that read files. A worker is given a table's definition, and never
//! reads its log.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::expr::ExprSpec;
use crate::delta::protocol::action::{Metadata, Protocol};
use crate::delta::protocol::definition::Definition;
use crate::distributed::fragment::Reader;
use crate::engine::exec::{Emitter, Operator, Plan, Run};
use crate::iceberg::PortableDefinition;
use crate::load::LoadSpec;
use crate::maintain::{Order, RewriteExec};
use crate::scan::ScanRequest;
use crate::storage::Store;
use crate::table::{FileIndex, ReplayExec, TableDefinition, TableSnapshot, Version};
use crate::zone::Zone;

#[derive(Serialize, Deserialize)]
pub(super) enum ReaderSpec {
    Scan {
        table: TableSpec,
        projection: Vec<usize>,
        filters: Vec<ExprSpec>,
        is_target: bool,
        keeps_files_whole: bool,
    },
    Rewrite {
        table: TableSpec,
        target_size: u64,
        order: Option<Order>,
        max_sort_bytes: u64,
    },
    Load(Box<LoadSpec>),
}

impl ReaderSpec {
    pub(super) fn of(reader: Reader) -> Result<Self> {
        if reader.store().shared_url().is_none() {
            return not_impl_err!("only this process can reach the files");
        }
        match reader {
            Reader::Scan(scan) if scan.request.limit.is_none() && !scan.is_log_only => {
                let ScanRequest { snapshot, projection, filters, .. } = &scan.request;
                Ok(Self::Scan {
                    table: TableSpec::of(snapshot)?,
                    projection: projection.clone(),
                    filters: ExprSpec::of_all(filters, &snapshot.definition.schema().logical)?,
                    is_target: scan.request.is_target,
                    keeps_files_whole: scan.request.keeps_files_whole,
                })
            }
            // A task does all of its files, and one sort could take far longer than is left.
            Reader::Rewrite(rewrite) if rewrite.order.is_none() || rewrite.time_left.is_none() => {
                Ok(Self::Rewrite {
                    table: TableSpec::of(&rewrite.base)?,
                    target_size: rewrite.target_size,
                    order: rewrite.order.as_deref().cloned(),
                    max_sort_bytes: rewrite.max_sort_bytes,
                })
            }
            Reader::Load(load) if load.rejects.is_some() => {
                not_impl_err!("it lists its rejects in one file")
            }
            Reader::Load(load) if load.limit.is_none() && !load.survey.source.files.is_pipe() => {
                Ok(Self::Load(Box::new(LoadSpec::of(load))))
            }
            _ => not_impl_err!("it may read few of the files, or none"),
        }
    }

    /// The operator over the plan of a task's `files`, and the table that it reads, if any.
    pub(super) fn build(
        self,
        source: Store,
        files: Plan,
        run: &Run,
    ) -> Result<(Plan, Option<Arc<TableSnapshot>>)> {
        match self {
            Self::Scan { table, projection, filters, is_target, keeps_files_whole } => {
                let table = table.build(source)?;
                let scan = ScanRequest {
                    snapshot: Arc::clone(&table),
                    projection,
                    filters: ExprSpec::build_all(
                        &filters,
                        &table.definition.schema().logical,
                        run,
                    )?,
                    limit: None,
                    is_target,
                    keeps_files_whole,
                    partitions: run.task.session_config().target_partitions(),
                };
                Ok((scan.plan_over(files)?, Some(table)))
            }
            Self::Rewrite { table, target_size, order, max_sort_bytes } => {
                let table = table.build(source)?;
                let rewrite = RewriteExec {
                    base: Arc::clone(&table),
                    target_size,
                    order: order.map(Arc::new),
                    commit_after: Duration::MAX,
                    time_left: None,
                    max_sort_bytes,
                    has_split_bins: true,
                };
                Ok((rewrite.over(vec![files]), Some(table)))
            }
            Self::Load(load) => {
                Ok((load.into_operator(&source, &run.budget).over(vec![files]), None))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct TableSpec {
    version: Version,
    definition: DefinitionSpec,
}

impl TableSpec {
    fn of(table: &TableSnapshot) -> Result<Self> {
        Ok(Self { version: table.version, definition: DefinitionSpec::of(&table.definition)? })
    }

    fn build(self, store: Store) -> Result<Arc<TableSnapshot>> {
        let (store, definition) = (Arc::new(store), self.definition.build()?);
        Ok(Arc::new(TableSnapshot {
            store,
            version: self.version,
            definition,
            index: Arc::new(NoLog),
        }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum DefinitionSpec {
    Delta(Box<DeltaSpec>),
    Iceberg(Box<PortableDefinition>),
}

/// A Delta [`Definition`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DeltaSpec {
    protocol: Protocol,
    metadata: Metadata,
    partition_zone: Zone,
    clustering: Vec<Vec<String>>,
    has_row_ids: bool,
}

impl DefinitionSpec {
    pub(super) fn of(definition: &Arc<dyn TableDefinition>) -> Result<Self> {
        let spec = match Definition::of(Arc::clone(definition)) {
            Ok(delta) => Self::Delta(Box::new(DeltaSpec::of(&delta))),
            Err(_) => Self::Iceberg(Box::new(PortableDefinition::of(definition)?)),
        };
        match spec.clone().build()?.schema().physical == definition.schema().physical {
            true => Ok(spec),
            false => not_impl_err!("the table is read with columns that its log does not list"),
        }
    }

    pub(super) fn build(self) -> Result<Arc<dyn TableDefinition>> {
        match self {
            Self::Delta(spec) => spec.build(),
            Self::Iceberg(spec) => spec.build(),
        }
    }
}

impl DeltaSpec {
    fn of(definition: &Definition) -> Self {
        Self {
            protocol: definition.protocol.clone(),
            metadata: definition.metadata.clone(),
            partition_zone: definition.partition_zone.clone(),
            clustering: definition.clustering.clone(),
            has_row_ids: definition.schema.row_ids.is_some(),
        }
    }

    fn build(self) -> Result<Arc<dyn TableDefinition>> {
        let Self { partition_zone, clustering, .. } = self;
        let logged = Definition::try_new(self.protocol, self.metadata)?;
        let plain = Definition { partition_zone, clustering, ..logged };
        Ok(self
            .has_row_ids
            .then(|| plain.with_row_ids())
            .flatten()
            .unwrap_or_else(|| Arc::new(plain)))
    }
}

/// The index of a table on a worker, whose files only the coordinator lists.
#[derive(Debug)]
struct NoLog;

#[async_trait]
impl FileIndex for NoLog {
    async fn list(self: Arc<Self>, _: Arc<ReplayExec>, _: Run, _: Emitter) -> Result<()> {
        internal_err!("a worker was asked for a table's log")
    }
}
