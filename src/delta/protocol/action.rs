//! The actions of the log, as they are spelt in JSON.

use datafusion::error::Result;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::stats;
use crate::error::bail;
use crate::table::{ActionPurpose, FileAction, StringMap, Version};

/// The longest action that Weir reads or writes.
pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;

/// One line of a commit that Weir writes.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Action<'a> {
    CommitInfo(&'a Value),
    Protocol(&'a Protocol),
    MetaData(&'a Metadata),
    Txn(&'a AppTransaction),
    DomainMetadata(&'a DomainMetadata),
    CheckpointMetadata { version: Version },
    Cdc(&'a FileAction),
    Add(&'a FileAction),
    Remove(&'a FileAction),
}

impl Action<'_> {
    /// Appends the action's JSON, and a newline.
    pub(crate) fn write_line(&self, lines: &mut Vec<u8>) -> Result<()> {
        let start = lines.len();
        serde_json::to_writer(&mut *lines, self).map_err(std::io::Error::from)?;
        if lines.len() - start > MAX_LINE_BYTES {
            bail!(
                TooLarge,
                "the commit would have a line of over {} MiB, the limit on one log line; shorten \
                 its partition values, properties or message",
                MAX_LINE_BYTES >> 20
            );
        }
        lines.push(b'\n');
        Ok(())
    }
}

/// What a reader or writer must implement to use the table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

/// The table's identity, schema and properties.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default)]
    pub format: FileFormat,
    #[serde(default, deserialize_with = "or_default")]
    pub schema_string: String,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_time: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub configuration: StringMap,
}

/// The encoding of the data files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileFormat {
    pub provider: String,
    #[serde(default, deserialize_with = "or_default")]
    pub options: StringMap,
}

impl Default for FileFormat {
    fn default() -> Self {
        Self { provider: "parquet".to_owned(), options: StringMap::new() }
    }
}

/// The progress that an application recorded with a commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AppTransaction {
    pub app_id: String,
    pub version: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

/// The state of a feature or an application, which only its owner understands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DomainMetadata {
    pub domain: String,
    #[serde(default, deserialize_with = "or_default")]
    pub configuration: String,
    #[serde(default, deserialize_with = "or_default")]
    pub removed: bool,
}

impl DomainMetadata {
    const CLUSTERING: &str = "delta.clustering";

    /// The domain that lists a table's clustering columns, by their physical paths.
    pub(crate) fn clustering(columns: &[Vec<String>]) -> Self {
        let configuration = json!({"clusteringColumns": columns, "domainName": Self::CLUSTERING});
        Self {
            domain: Self::CLUSTERING.to_owned(),
            configuration: configuration.to_string(),
            removed: false,
        }
    }

    /// The clustering columns, or `None` for another domain. Spark gives each as a list of names.
    pub(crate) fn clustering_columns(&self) -> Option<Vec<Vec<String>>> {
        let path = |column: &Value| match column {
            Value::String(name) => Some(vec![name.clone()]),
            path => Vec::deserialize(path).ok(),
        };
        let configuration: Value = serde_json::from_str(&self.configuration).unwrap_or_default();
        let columns = configuration["clusteringColumns"].as_array().filter(|_| !self.removed);
        (self.domain == Self::CLUSTERING)
            .then(|| columns.into_iter().flatten().filter_map(path).collect())
    }
}

impl FileAction {
    /// This action as a line of a commit.
    pub(crate) fn as_action(&self) -> Action<'_> {
        match (self.removed, self.purpose) {
            (true, _) => Action::Remove(self),
            (_, ActionPurpose::Feed) => Action::Cdc(self),
            _ => Action::Add(self),
        }
    }

    /// Whether this is an `add` that lacks `baseRowId` or `defaultRowCommitVersion`.
    pub(crate) fn lacks_row_ids(&self) -> bool {
        matches!(self.as_action(), Action::Add(_))
            && self.base_row_id.and(self.default_row_commit_version).is_none()
    }

    /// The rows in the data file, deleted or not, if the statistics say.
    pub(crate) fn stored_rows(&self) -> Option<u64> {
        stats::num_records(self.stats.as_deref()?)
    }

    /// The logged value of the partition column with this physical name. Empty text is null.
    pub(crate) fn partition_value(&self, column: &str) -> Option<&str> {
        let values = self.partition_values.as_ref()?;
        let any_case = || values.iter().find(|(k, _)| k.eq_ignore_ascii_case(column)).map(|e| e.1);
        values.get(column).or_else(any_case)?.as_deref().filter(|value| !value.is_empty())
    }
}

/// Reads a null as the type's default.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
