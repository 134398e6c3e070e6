//! One table of a catalog.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;

use super::interface::{Attempt, Catalog, TableName};
use crate::engine::exec::back_off;
use crate::error::{Error, bail, error, in_table};
use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::spec::{TableMetadata, Update};

/// How many failed requests leave a commit in doubt.
const MAX_FAILURES: u32 = 3;

/// A table's name in a catalog, and the newest metadata that has been seen of it.
#[derive(Debug)]
pub(crate) struct CatalogTable {
    catalog: Arc<dyn Catalog>,
    name: TableName,
    last_seen: Mutex<Arc<MetadataFile>>,
}

/// What came of trying to publish some updates.
pub(in crate::iceberg) struct Published {
    pub is_committed: bool,
    /// The table's metadata afterwards.
    pub current: Arc<MetadataFile>,
    /// Whether a request may still be on its way, so that the files that it names must stay.
    pub was_in_doubt: bool,
}

impl CatalogTable {
    pub(crate) fn new(
        catalog: &Arc<dyn Catalog>,
        name: TableName,
        file: Arc<MetadataFile>,
    ) -> Arc<Self> {
        Arc::new(Self { catalog: Arc::clone(catalog), name, last_seen: Mutex::new(file) })
    }

    pub(crate) fn name(&self) -> &TableName {
        &self.name
    }

    pub(crate) fn last_seen(&self) -> Arc<MetadataFile> {
        Arc::clone(&self.last_seen.lock())
    }

    /// The current metadata, unless the catalog does not have the table.
    pub(crate) async fn try_latest(&self) -> Result<Option<Arc<MetadataFile>>> {
        let loaded = self.catalog.load(&self.name, Some(&self.last_seen())).await;
        let file = loaded.map_err(|error| in_table(error, &self.name.to_string()))?;
        file.iter().for_each(|file| *self.last_seen.lock() = Arc::clone(file));
        Ok(file)
    }

    pub(crate) async fn latest(&self) -> Result<Arc<MetadataFile>> {
        let gone = || error!(NotFound, "its catalog no longer has it; it was dropped or renamed");
        self.try_latest().await?.ok_or_else(|| in_table(gone(), &self.name.to_string()))
    }

    /// The current metadata, which must be of the same table as `earlier`.
    pub(in crate::iceberg) async fn same_as(
        &self,
        earlier: &MetadataFile,
    ) -> Result<Arc<MetadataFile>> {
        let current = self.latest().await?;
        check_same_table(earlier, &current).map(|()| current)
    }

    /// Commits updates on top of `base`, unless another writer has changed the table first.
    ///
    /// A catalog may take a commit and lose its reply. So any other answer than success is settled
    /// by reading back whether the table `has_commit`. While it is unchanged, the same request is
    /// sent again, and at most one of them can succeed.
    pub(in crate::iceberg) async fn publish(
        &self,
        base: &Arc<MetadataFile>,
        updates: &[Update],
        has_commit: &(dyn Fn(&TableMetadata) -> bool + Sync),
    ) -> Result<Published> {
        let mut failures = 0;
        loop {
            let cause = match self.catalog.commit(&self.name, base, updates).await {
                Ok(Attempt::Won(current)) => {
                    *self.last_seen.lock() = Arc::clone(&current);
                    return Ok(Published { is_committed: true, current, was_in_doubt: false });
                }
                Ok(Attempt::Lost) => None,
                Ok(Attempt::InDoubt(cause)) => Some(cause),
                Err(refusal) if failures == 0 => return Err(refusal),
                Err(cause) => Some(cause),
            };
            failures += u32::from(cause.is_some());
            let was_in_doubt = failures > 0;
            let current = self.try_latest().await;
            if let Ok(Some(current)) = &current {
                check_same_table(base, current)
                    .map_err(|cause| if was_in_doubt { in_doubt(cause) } else { cause })?;
            }
            match (current, cause) {
                (Ok(Some(current)), _) if has_commit(&current.table) => {
                    return Ok(Published { is_committed: true, current, was_in_doubt });
                }
                (Ok(Some(current)), cause)
                    if cause.is_none() || current.identity != base.identity =>
                {
                    return Ok(Published { is_committed: false, current, was_in_doubt });
                }
                (Ok(None), None) if !was_in_doubt => {
                    bail!(
                        NotFound,
                        "its catalog does not have it, or will not take it under this name"
                    )
                }
                (Err(cause), None) if !was_in_doubt => return Err(cause),
                (_, Some(cause)) if failures >= MAX_FAILURES => return Err(in_doubt(cause)),
                (_, Some(_)) => back_off(Duration::from_millis(50), failures).await,
                (Err(cause), None) => return Err(in_doubt(cause)),
                (Ok(_), None) => {
                    return Err(in_doubt(error!(NotFound, "its catalog no longer has it")));
                }
            }
        }
    }
}

/// An error that follows a request whose outcome is unknown.
pub(in crate::iceberg) fn in_doubt(cause: DataFusionError) -> DataFusionError {
    let consequence = "the statement may or may not have been committed, so look at the table \
                       before you run it again without an application version";
    match Error::find(&cause).is_some_and(Error::may_have_committed) {
        true => cause,
        false => Error::after_commit(&cause, consequence).into(),
    }
}

fn check_same_table(earlier: &MetadataFile, current: &MetadataFile) -> Result<()> {
    match &earlier.identity {
        _ if earlier.table.table_uuid == current.table.table_uuid => Ok(()),
        Some(_) => bail!(Conflict, "it was dropped and made again; run the statement again"),
        None => bail!(AlreadyExists, "another writer created it first; choose another name"),
    }
}
