//! A table's metadata, once it has been read.

use std::io::Read;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use flate2::read::MultiGzDecoder;

use super::paths::Paths;
use super::spec::TableMetadata;
use crate::engine::exec::joined;
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::storage::{METADATA_ENDINGS, Object, Store};

/// The JSON of a table's metadata, and what it says.
pub(super) struct MetadataText {
    json: Vec<u8>,
    pub table: TableMetadata,
    memory: Reservation,
}

impl MetadataText {
    /// `name` is for errors.
    pub(super) fn parse(json: Vec<u8>, name: &str, budget: &Budget) -> Result<Self> {
        budget.admit(InputLimit::TableMetadata, json.len(), format_args!("'{name}'"))?;
        let memory = budget.hold("Weir table metadata", 2 * json.len());
        Ok(Self { table: TableMetadata::parse(&json, name)?, json, memory })
    }

    pub(super) async fn read(object: Object, budget: &Budget) -> Result<Self> {
        let (name, budget) = (object.to_string(), budget.clone());
        let read = move || {
            let (stored, mut json) = (object.reader(256 << 10)?, vec![]);
            let text: Box<dyn Read> =
                match METADATA_ENDINGS[1..].iter().any(|end| name.ends_with(end)) {
                    true => Box::new(MultiGzDecoder::new(stored)),
                    false => Box::new(stored),
                };
            let most = budget.allowance(InputLimit::TableMetadata) as u64;
            object.decode("Iceberg metadata", || text.take(most + 1).read_to_end(&mut json))?;
            json.shrink_to_fit();
            Self::parse(json, &name, &budget)
        };
        joined(SpawnedTask::spawn_blocking(read).await)
    }

    pub(super) fn json(&self) -> &[u8] {
        &self.json
    }
}

/// One state of a table, and the means to reach its files.
pub(crate) struct MetadataFile {
    pub(super) paths: Paths,
    pub(super) table: Arc<TableMetadata>,
    pub(super) json: Vec<u8>,
    /// What tells it from the table's other metadata files: in a catalog, its location. A table
    /// that is yet to be committed has none.
    pub(super) identity: Option<String>,
    _memory: Reservation,
}

impl MetadataFile {
    pub(super) fn new(text: MetadataText, paths: Paths, identity: Option<String>) -> Arc<Self> {
        let MetadataText { json, table, memory } = text;
        Arc::new(Self { paths, table: Arc::new(table), json, identity, _memory: memory })
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.paths.store
    }

    pub(crate) fn properties(&self) -> impl Iterator<Item = (&String, &String)> {
        self.table.properties.iter()
    }

    /// The names of the columns that its new files are partitioned by, through any transform.
    pub(crate) fn partition_sources(&self) -> Result<Vec<String>> {
        let (schema, spec) =
            (self.table.schema(None)?, self.table.spec(self.table.default_spec_id)?);
        let is_source = |id| spec.fields.iter().any(|own| own.source_id == Some(id));
        Ok(schema
            .fields
            .iter()
            .filter(|own| is_source(own.id))
            .map(|own| own.name.clone())
            .collect())
    }

    /// How the metadata is to name the file at a path inside the table's folder.
    pub(super) fn recorded_path(&self, inside: &str) -> String {
        format!("{}/{inside}", self.table.location.trim_end_matches('/'))
    }
}

impl std::fmt::Debug for MetadataFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("MetadataFile").field(&self.identity).finish()
    }
}
