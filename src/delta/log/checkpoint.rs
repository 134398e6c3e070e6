//! Reading checkpoints, and their sidecars.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{filter, filter_record_batch, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::arrow::json::LineDelimitedWriter;
use datafusion::error::Result;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::commit::CommitReader;
use super::files::{Checkpoint, SIDECARS};
use crate::delta::protocol::stats::{PARSED_STATS, parsed_to_json};
use crate::engine::memory::{Budget, Share, TextSpool, batch};
use crate::error::{Error, ErrorKind, bail, error};
use crate::storage::{GroupReader, ParquetFile, Projection, Store, file_name};
use crate::table::{Leaf, file_rows};
use crate::types::{Matching, conform};

/// A kind of action in a checkpoint, and a field that every such action has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ActionKind {
    pub column: &'static str,
    required: &'static str,
}

pub(crate) const ADD: ActionKind = ActionKind { column: "add", required: "path" };
pub(crate) const REMOVE: ActionKind = ActionKind { column: "remove", required: "path" };
pub(crate) const METADATA: ActionKind = ActionKind { column: "metaData", required: "id" };
pub(crate) const PROTOCOL: ActionKind =
    ActionKind { column: "protocol", required: "minReaderVersion" };
pub(crate) const TXN: ActionKind = ActionKind { column: "txn", required: "appId" };
pub(crate) const DOMAIN: ActionKind = ActionKind { column: "domainMetadata", required: "domain" };
const SIDECAR: ActionKind = ActionKind { column: "sidecar", required: "path" };

/// One kind of action in one file of a checkpoint.
pub(crate) struct ActionColumn {
    file: Arc<ParquetFile>,
    kind: ActionKind,
    projection: Arc<Projection>,
    required_leaf: usize,
    /// Whether to convert `stats_parsed` to JSON, for the actions that have no `stats`.
    converts: bool,
    /// Whether the file rows get `stats_parsed` as an extra last column.
    is_typed: bool,
}

/// Opens one file of a checkpoint.
pub(crate) async fn open(store: &Store, path: &str, budget: &Budget) -> Result<Arc<ParquetFile>> {
    let file = match store.recall(path) {
        Some(bytes) => ParquetFile::of_bytes(store.object(path)?, bytes, budget).await,
        None => ParquetFile::open(store.object(path)?, None, budget).await,
    };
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

/// Whether more rows of a checkpoint file have `stats_parsed` than have JSON `stats`. `Less` if
/// there is no `stats_parsed` column, and `Greater` if the footer lacks the null counts.
fn compare_stats_parsed_to_json(file: &ParquetFile) -> Ordering {
    let nulls = |path: &[&str]| {
        let leaf = file.schema().columns().iter().position(|leaf| leaf.path().parts() == path)?;
        let groups = file.metadata().row_groups().iter();
        let nulls = groups.map(|group| group.column(leaf).statistics()?.null_count_opt());
        Some(nulls.map(|nulls| i64::try_from(nulls?).ok()).sum::<Option<i64>>())
    };
    let Some(typed) = nulls(&["add", PARSED_STATS, "numRecords"]) else { return Ordering::Less };
    let json = nulls(&["add", "stats"]).unwrap_or(Some(i64::MAX));
    json.zip(typed).map_or(Ordering::Greater, |(json, typed)| json.cmp(&typed))
}

/// Which of each data file's statistics a replay must read.
#[derive(Clone, Copy, Default)]
pub(super) struct StatsRequest<'a> {
    /// Read all the statistics, as JSON.
    pub json: bool,
    /// Read `numRecords` and these leaves: from `stats_parsed` if possible, or else from JSON.
    pub leaves: Option<&'a [Leaf]>,
    /// When reading `stats_parsed`, read all its other leaves too.
    pub others: bool,
}

impl StatsRequest<'_> {
    pub(super) fn wants_any(self) -> bool {
        self.json || self.leaves.is_some()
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
    let mut paths = TextSpool::new(budget, "Weir sidecars", budget.share(Share::ShortList));
    let note = |lines: Vec<Line>| {
        // However its path is spelt, a sidecar is in the table's own `_delta_log/_sidecars`.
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
    Ok(ActionColumn::find(file, SIDECAR, |_| true)?
        .is_some_and(|column| !column.groups().is_empty()))
}

impl ActionColumn {
    /// Prepares to read the fields whose paths `wanted` accepts, if the file has this kind of
    /// action.
    fn find(
        file: &Arc<ParquetFile>,
        kind: ActionKind,
        wanted: impl Fn(&[String]) -> bool,
    ) -> Result<Option<Self>> {
        let leaves_where = |test: &dyn Fn(&[String]) -> bool| -> Vec<usize> {
            let is_wanted = |leaf: &usize| match file.schema().columns()[*leaf].path().parts() {
                [column, path @ ..] => column == kind.column && !path.is_empty() && test(path),
                [] => false,
            };
            (0..file.schema().num_columns()).filter(is_wanted).collect()
        };
        let [required_leaf] = leaves_where(&|path| path[0] == kind.required)[..] else {
            return Ok(None);
        };
        let fields = file.fields(|path| path == ["add", "stats"])?;
        Ok(Some(Self {
            projection: Projection::try_new(file.schema(), &fields, leaves_where(&wanted))?,
            file: Arc::clone(file),
            kind,
            required_leaf,
            converts: false,
            is_typed: false,
        }))
    }

    /// Prepares to read `add` or `remove` actions as file rows.
    pub(super) fn of_files(
        file: &Arc<ParquetFile>,
        kind: ActionKind,
        stats: StatsRequest,
    ) -> Result<Option<Self>> {
        let (coverage, schema) = (compare_stats_parsed_to_json(file), file_rows::schema());
        let child = |fields: &Fields, name: &str| match fields.find(name)?.1.data_type() {
            DataType::Struct(children) => Some(children.clone()),
            _ => None,
        };
        let typed = match coverage.is_ge() {
            true => child(&file.fields(|_| false)?, ADD.column)
                .and_then(|add| child(&add, PARSED_STATS)),
            false => None,
        };
        let leaves = stats.leaves.filter(|leaves| {
            typed.is_some_and(|typed| leaves.iter().all(|leaf| leaf.is_among(&typed)))
        });
        let json = stats.json || (stats.leaves.is_some() && leaves.is_none());
        let converts = json && coverage.is_gt();
        let wanted = |path: &[String]| match (&*path[0], leaves) {
            ("stats", _) => json,
            (PARSED_STATS, Some(leaves)) if !converts && !stats.others => {
                let inner = path.get(2..).unwrap_or_default();
                inner.is_empty() || leaves.iter().any(|leaf| leaf.path == inner)
            }
            (PARSED_STATS, leaves) => converts || leaves.is_some(),
            (field, _) => schema.index_of(field).is_ok(),
        };
        let column = Self::find(file, kind, wanted)?;
        Ok(column.map(|column| Self { converts, is_typed: leaves.is_some(), ..column }))
    }

    /// An upper bound on the number of actions of this kind in the file.
    pub(super) fn count(&self) -> u64 {
        let of_group = |group: usize| {
            (self.file.group_rows(group) as u64).saturating_sub(self.nulls(group).unwrap_or(0))
        };
        (0..self.file.metadata().num_row_groups()).map(of_group).sum()
    }

    /// How many rows of a row group hold another kind of action, if the footer says.
    fn nulls(&self, group: usize) -> Option<u64> {
        let column = self.file.metadata().row_group(group).column(self.required_leaf);
        column.statistics()?.null_count_opt()
    }

    /// The row groups that may hold this kind of action.
    pub(crate) fn groups(&self) -> Vec<usize> {
        let may_hold =
            |&group: &usize| self.nulls(group) != Some(self.file.group_rows(group) as u64);
        (0..self.file.metadata().num_row_groups()).filter(may_hold).collect()
    }

    pub(crate) fn reader_bytes(&self, group: usize, budget: &Budget) -> usize {
        self.file.reader_bytes(group, &self.projection, budget)
    }

    pub(crate) fn read(&self, group: usize, budget: &Budget) -> GroupReader {
        GroupReader::new(&self.file, group, &self.projection, None, batch::MAX_ROWS, budget)
    }

    /// Turns a batch of `add` or `remove` actions into file rows. `physical` is the table's schema.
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
        if let Some(parsed) = parsed.filter(|_| self.converts).and_then(|p| p.as_struct_opt()) {
            let (json, parsed) = (&columns[file_rows::STATS], parsed_to_json(parsed, physical)?);
            columns[file_rows::STATS] = zip(&is_not_null(json)?, json, &parsed)?;
        }
        let removed = vec![self.kind.column == REMOVE.column; actions.len()];
        columns[file_rows::REMOVED] = Arc::new(BooleanArray::from(removed));
        let Some(parsed) = parsed.filter(|_| self.is_typed) else {
            return Ok(RecordBatch::try_new(schema, columns)?);
        };
        let mut fields = schema.fields().to_vec();
        fields.push(Arc::new(Field::new(PARSED_STATS, parsed.data_type().clone(), true)));
        columns.push(Arc::clone(parsed));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

/// Calls `visit` with the actions of some kinds, each parsed as the line of a commit would be.
pub(crate) async fn for_each_line<T: DeserializeOwned + 'static>(
    store: &Store,
    checkpoint: Checkpoint,
    kinds: &[ActionKind],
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
            let Some(column) = ActionColumn::find(&file, kind, |_| true)? else { continue };
            let damaged = |cause| {
                error!(Damaged, "the checkpoint '{path}' has a bad {}: {cause}", kind.column)
            };
            for group in column.groups() {
                let mut reader = column.read(group, budget);
                while let Some(batch) = reader.next().await? {
                    let mut json = LineDelimitedWriter::new(vec![]);
                    json.write(&filter_record_batch(&batch, &is_not_null(batch.column(0))?)?)?;
                    let lines = serde_json::Deserializer::from_slice(json.get_ref()).into_iter();
                    visit(lines.collect::<Result<_, _>>().map_err(damaged)?)?;
                }
            }
        }
    }
    Ok(())
}
