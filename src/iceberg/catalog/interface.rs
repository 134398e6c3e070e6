//! What Weir asks of any catalog.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};

use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::spec::{NewTable, Update};

/// A table's name in its catalog. The levels of a nested namespace have dots between them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}

/// How one try at a commit ended, unless it was refused.
pub(crate) enum Attempt {
    Won(Arc<MetadataFile>),
    /// The table was no longer as the commit needs it.
    Lost,
    /// The catalog did not say.
    InDoubt(DataFusionError),
}

/// A method that gives a `bool` gives false if there was nothing to do.
#[async_trait]
pub(crate) trait Catalog: fmt::Debug + Send + Sync {
    async fn namespaces(&self) -> Result<Vec<String>>;

    async fn create_namespace(&self, namespace: &str) -> Result<bool>;

    /// Fails if the namespace has tables.
    async fn drop_namespace(&self, namespace: &str) -> Result<bool>;

    async fn tables(&self, namespace: &str) -> Result<Vec<String>>;

    /// A table's current metadata, which may be the `known` one.
    async fn load(
        &self,
        name: &TableName,
        known: Option<&Arc<MetadataFile>>,
    ) -> Result<Option<Arc<MetadataFile>>>;

    /// The metadata of a new table, which exists once something is committed on top of that. If
    /// the table `has_rows` to wait for, it must not exist before then.
    async fn stage(
        &self,
        name: &TableName,
        table: &NewTable,
        has_rows: bool,
    ) -> Result<Arc<MetadataFile>>;

    /// Applies updates to a table, if what they depend on is still as in `base`.
    async fn commit(
        &self,
        name: &TableName,
        base: &Arc<MetadataFile>,
        updates: &[Update],
    ) -> Result<Attempt>;

    /// Removes a table's name, and leaves its files.
    async fn drop_table(&self, name: &TableName) -> Result<bool>;

    async fn rename(&self, old: &TableName, new: &TableName) -> Result<()>;
}
