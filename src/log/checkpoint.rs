//! Reading checkpoints, and their sidecars.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{filter, filter_record_batch, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::json::LineDelimitedWriter;
use datafusion::error::Result;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::commit::CommitReader;
use super::files::{Checkpoint, SIDECARS};
use crate::error::{Error, ErrorKind, bail, error};
use crate::memory::{Budget, TextSpool, batch};
use crate::protocol::conform::{Matching, conform};
use crate::protocol::file_rows;
use crate::protocol::stats::parsed_to_json;
use crate::storage::parquet::{GroupReader, ParquetFile, Projection};
use crate::storage::{Store, file_name};

/// A kind of action in a checkpoint, and a field that every such action has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kind {
    pub column: &'static str,
    required: &'static str,
}

pub(crate) const ADD: Kind = Kind { column: "add", required: "path" };
pub(crate) const REMOVE: Kind = Kind { column: "remove", required: "path" };
pub(crate) const METADATA: Kind = Kind { column: "metaData", required: "id" };
pub(crate) const PROTOCOL: Kind = Kind { column: "protocol", required: "minReaderVersion" };
pub(crate) const TXN: Kind = Kind { column: "txn", required: "appId" };
pub(crate) const DOMAIN: Kind = Kind { column: "domainMetadata", required: "domain" };
const SIDECAR: Kind = Kind { column: "sidecar", required: "path" };

pub(crate) const PARSED_STATS: &str = "stats_parsed";

/// One kind of action in one file of a checkpoint.
pub(crate) struct Column {
    file: Arc<ParquetFile>,
    kind: Kind,
    projection: Arc<Projection>,
    required_leaf: usize,
}

/// Opens one file of a checkpoint.
pub(crate) async fn open(store: &Store, path: &str, budget: &Budget) -> Result<Arc<ParquetFile>> {
    let file = ParquetFile::open(store.object(path)?, None, budget).await;
    file.map(Arc::new).map_err(|cause| match Error::find(&cause) {
        Some(ours) if ours.kind() == ErrorKind::Damaged => {
            error!(
                Damaged,
                "{ours}; if the log has the commits before that checkpoint, delete the checkpoint"
            )
        }
        _ => cause,
    })
}

/// Whether a file may have statistics as structs that it lacks as JSON.
pub(crate) fn needs_parsed_stats(file: &ParquetFile) -> bool {
    let nulls = |path: &[&str]| {
        let leaf = file.schema().columns().iter().position(|leaf| leaf.path().parts() == path)?;
        let groups = file.metadata().row_groups().iter();
        Some(
            groups
                .map(|group| group.column(leaf).statistics()?.null_count_opt())
                .sum::<Option<u64>>(),
        )
    };
    match (nulls(&["add", "stats"]), nulls(&["add", PARSED_STATS, "numRecords"])) {
        (Some(Some(json)), Some(Some(parsed))) => json > parsed,
        (_, parsed) => parsed.is_some(),
    }
}

/// The paths of a checkpoint's sidecars.
pub(crate) async fn sidecars(
    store: &Store,
    checkpoint: Checkpoint,
    budget: &Budget,
) -> Result<TextSpool> {
    #[derive(Deserialize)]
    struct Sidecar {
        path: String,
    }
    #[derive(Deserialize)]
    struct Line {
        sidecar: Option<Sidecar>,
    }
    let mut paths = TextSpool::new(budget, "Weir sidecars", budget.share(64));
    let note = |lines: Vec<Line>| {
        // However it is spelt, a sidecar is in the table's own folder for them.
        lines.into_iter().filter_map(|line| line.sidecar).try_for_each(|Sidecar { path }| {
            let path = percent_decode_str(&path).decode_utf8_lossy();
            paths.push(&format!("{SIDECARS}/{}", file_name(&path)))
        })
    };
    for_each_line(store, checkpoint, &[SIDECAR], budget, note).await?;
    Ok(paths)
}

/// Whether a file of a checkpoint may name sidecars.
pub(crate) fn may_have_sidecars(file: &Arc<ParquetFile>) -> Result<bool> {
    Ok(Column::find(file, SIDECAR, |_| true)?.is_some_and(|column| !column.groups().is_empty()))
}

impl Column {
    /// Prepares to read the fields that `wanted` accepts, if the file has this kind of action.
    pub(crate) fn find(
        file: &Arc<ParquetFile>,
        kind: Kind,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        let leaves_where = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let is_wanted = |leaf: &usize| match file.schema().columns()[*leaf].path().parts() {
                [column, field, ..] => column == kind.column && test(field),
                _ => false,
            };
            (0..file.schema().num_columns()).filter(is_wanted).collect()
        };
        let [required_leaf] = leaves_where(&|field| field == kind.required)[..] else {
            return Ok(None);
        };
        let fields = file.fields(|path| path == ["add", "stats"])?;
        let projection = Projection::try_new(file.schema(), &fields, leaves_where(&wanted))?;
        Ok(Some(Self { file: Arc::clone(file), kind, projection, required_leaf }))
    }

    /// The row groups that may hold this kind of action.
    pub(crate) fn groups(&self) -> Vec<usize> {
        let may_hold = |&group: &usize| {
            let column = self.file.metadata().row_group(group).column(self.required_leaf);
            let nulls = column.statistics().and_then(|statistics| statistics.null_count_opt());
            nulls != Some(self.file.group_rows(group) as u64)
        };
        (0..self.file.metadata().num_row_groups()).filter(may_hold).collect()
    }

    pub(crate) fn reader_bytes(&self, group: usize, budget: &Budget) -> usize {
        self.file.reader_bytes(group, &self.projection, budget)
    }

    pub(crate) fn read(&self, group: usize, budget: &Budget) -> GroupReader {
        GroupReader::new(&self.file, group, &self.projection, None, batch::MAX_ROWS, budget)
    }

    /// Turns a batch of `add` or `remove` actions into file rows, for a table of these columns.
    pub(crate) fn to_file_rows(
        &self,
        batch: &RecordBatch,
        physical: &Fields,
    ) -> Result<RecordBatch> {
        let actions = filter(batch.column(0), &is_not_null(batch.column(0))?)?;
        let schema = file_rows::schema();
        let wanted = Field::new(self.kind.column, DataType::Struct(schema.fields().clone()), true);
        let mut columns =
            conform(&actions, &wanted, Matching::Name)?.as_struct().columns().to_vec();
        if columns[file_rows::PATH].null_count() > 0 {
            bail!(Damaged, "the checkpoint '{}' has a file without a path", self.file.object());
        }
        let parsed = actions.as_struct().column_by_name(PARSED_STATS);
        if let Some(parsed) = parsed.and_then(|parsed| parsed.as_struct_opt()) {
            let (json, parsed) = (&columns[file_rows::STATS], parsed_to_json(parsed, physical)?);
            columns[file_rows::STATS] = zip(&is_not_null(json)?, json, &parsed)?;
        }
        let removed = vec![self.kind.column == REMOVE.column; actions.len()];
        columns[file_rows::REMOVED] = Arc::new(BooleanArray::from(removed)) as ArrayRef;
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// Calls `visit` with the actions of some kinds, each parsed as the line of a commit would be.
pub(crate) async fn for_each_line<T: DeserializeOwned + 'static>(
    store: &Store,
    checkpoint: Checkpoint,
    kinds: &[Kind],
    budget: &Budget,
    mut visit: impl FnMut(Vec<T>) -> Result<()>,
) -> Result<()> {
    if let Some(file) = checkpoint.as_json() {
        let mut file = CommitReader::open(store, file).await?;
        while let Some(lines) = file.next().await? {
            visit(lines)?;
        }
        return Ok(());
    }
    for path in checkpoint.paths() {
        let file = open(store, &path, budget).await?;
        for &kind in kinds {
            let Some(column) = Column::find(&file, kind, |_| true)? else { continue };
            for group in column.groups() {
                let mut reader = column.read(group, budget);
                while let Some(batch) = reader.next().await? {
                    let mut json = LineDelimitedWriter::new(vec![]);
                    json.write(&filter_record_batch(&batch, &is_not_null(batch.column(0))?)?)?;
                    let lines = serde_json::Deserializer::from_slice(json.get_ref()).into_iter();
                    visit(lines.collect::<Result<_, _>>().map_err(|cause| {
                        error!(
                            Damaged,
                            "the checkpoint '{path}' has a bad {}: {cause}", kind.column
                        )
                    })?)?;
                }
            }
        }
    }
    Ok(())
}
