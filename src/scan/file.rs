//! Opening one data file for a scan.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::parquet::schema::types::SchemaDescPtr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::deferral::Deferral;
use super::key_search::{CandidateGroup, KeySearch};
use super::layout::{Decoder, PartitionValues, StatsLeaves};
use super::lookup::Lookup;
use super::prune::Pruner;
use super::task::{FileTask, WhichRows, open_parquet};
use crate::engine::join::KeyFilter;
use crate::engine::memory::{Budget, Reservation, batch};
use crate::error::bail;
use crate::storage::ParquetFile;
use crate::table::{FileAction, RowDefaults, TableSchema, TableSnapshot};
use crate::types::AbsentFields;

/// Row groups with no more rows than a typical page are not worth pruning by page.
const TYPICAL_PAGE_ROWS: usize = 20_000;

/// What to read from each file of a scan.
pub(crate) struct FileReader {
    pub(super) snapshot: Arc<TableSnapshot>,
    pub(super) projection: Vec<usize>,
    pub(super) filter: Option<RowFilter>,
    pub(super) pruner: Option<Arc<Pruner>>,
    pub(super) keys: Vec<Arc<KeyFilter>>,
    /// Whether each row is followed by its file's id and its position in that file.
    pub(super) positions: bool,
    pub(super) max_rows: usize,
    pub(super) schema: SchemaRef,
    /// The layout of the last file opened. Most files have the same Parquet schema as that one.
    last_layout: Mutex<Option<Arc<FileLayout>>>,
    pub(super) deferral: Deferral,
}

/// A predicate that each row must pass.
pub(super) struct RowFilter {
    /// The table columns that the predicate reads.
    pub columns: Vec<usize>,
    /// The predicate over `columns`.
    pub alone: Arc<dyn PhysicalExpr>,
    /// The projection, and then the filter's other columns.
    all_columns: Vec<usize>,
    /// The predicate over `all_columns`.
    pub among_all: Arc<dyn PhysicalExpr>,
}

/// Where the columns of a scan are in the files of one Parquet schema.
pub(super) struct FileLayout {
    parquet: SchemaDescPtr,
    stored: Fields,
    /// The `stored` fields, with the ids that the table gives them.
    pub fields: Fields,
    pub projected: Arc<Decoder>,
    /// The decoder of the projection and of the [`RowFilter`]'s other columns.
    pub whole: Arc<Decoder>,
    /// The latest decoder of a first pass, and its columns.
    first_pass: Mutex<Option<(Vec<usize>, Arc<Decoder>)>>,
    pub stats_leaves: Option<StatsLeaves>,
}

impl FileLayout {
    /// The decoder of a pass over only the columns that rows are tested by.
    pub(super) fn first_pass(
        &self,
        table: &TableSchema,
        tested: Vec<usize>,
    ) -> Result<Arc<Decoder>> {
        let mut latest = self.first_pass.lock();
        if let Some((_, decoder)) = latest.as_ref().filter(|(columns, _)| *columns == tested) {
            return Ok(Arc::clone(decoder));
        }
        let decoder = Arc::new(Decoder::try_new(table, &tested, &self.parquet, &self.fields)?);
        Ok(Arc::clone(&latest.insert((tested, decoder)).1))
    }
}

/// A file, and what its row groups share.
pub(super) struct OpenFile {
    pub parquet: Arc<ParquetFile>,
    pub layout: Arc<FileLayout>,
    pub partition: PartitionValues,
    pub absent: AbsentFields,
    pub deleted: RoaringTreemap,
    pub id: u64,
    pub row_defaults: RowDefaults,
    _memory: Reservation,
}

/// A row group of an open file, which is the unit of a scan's work.
pub(crate) struct RowGroup {
    pub(super) file: Arc<OpenFile>,
    pub index: usize,
    /// The position of its first row in the file.
    pub first_row: u64,
    pub(super) repeated_search: Option<Arc<KeySearch>>,
}

impl FileReader {
    /// Reads these columns of every live row.
    pub(crate) fn try_new(snapshot: &Arc<TableSnapshot>, projection: Vec<usize>) -> Result<Self> {
        Ok(Self {
            schema: Arc::new(snapshot.definition.schema().logical.project(&projection)?),
            snapshot: Arc::clone(snapshot),
            projection,
            filter: None,
            pruner: None,
            keys: vec![],
            positions: false,
            max_rows: batch::MAX_ROWS,
            last_layout: Mutex::default(),
            deferral: Deferral::default(),
        })
    }

    /// Reads whole rows.
    pub(crate) fn of_all_columns(snapshot: &Arc<TableSnapshot>) -> Result<Self> {
        Self::try_new(snapshot, (0..snapshot.definition.schema().logical.fields().len()).collect())
    }

    pub(super) fn with_filter(mut self, filter: Arc<dyn PhysicalExpr>) -> Result<Self> {
        let mut columns: Vec<_> = collect_columns(&filter).iter().map(|c| c.index()).collect();
        columns.sort_unstable();
        let others = columns.iter().filter(|column| !self.projection.contains(column));
        let all_columns: Vec<_> = self.projection.iter().chain(others).copied().collect();
        let over = |columns: &[usize]| {
            reassign_expr_columns(Arc::clone(&filter), &self.table().logical.project(columns)?)
        };
        let (alone, among_all) = (over(&columns)?, over(&all_columns)?);
        self.filter = Some(RowFilter { columns, alone, all_columns, among_all });
        Ok(self)
    }

    /// Lets every column hold nulls, as deleted rows may.
    pub(crate) fn unchecked(self) -> Result<Self> {
        Ok(Self { schema: Arc::new(self.table().unchecked().project(&self.projection)?), ..self })
    }

    pub(crate) fn with_positions(mut self) -> Self {
        let mut fields = self.schema.fields().to_vec();
        fields.extend(Self::position_fields().map(Arc::new));
        (self.schema, self.positions) = (Arc::new(Schema::new(fields)), true);
        self
    }

    /// The columns that say where a row is: its file's id, and its position in that file.
    pub(crate) fn position_fields() -> [Field; 2] {
        ["__weir_file", "__weir_row"].map(|name| Field::new(name, DataType::UInt64, true))
    }

    pub(super) fn table(&self) -> &TableSchema {
        self.snapshot.definition.schema()
    }

    pub(crate) fn projection(&self) -> &[usize] {
        &self.projection
    }

    pub(crate) fn partition_values(&self, action: &FileAction) -> Result<PartitionValues> {
        let table = &self.snapshot.definition;
        let value = |&column: &usize| {
            ScalarValue::try_from_array(&table.partition_value(action, column)?, 0)
        };
        self.table().partition_columns.iter().map(value).collect()
    }

    fn layout(&self, file: &ParquetFile, action: &FileAction) -> Result<Arc<FileLayout>> {
        let last = self.last_layout.lock().clone();
        let last = last.filter(|last| last.parquet.root_schema() == file.schema().root_schema());
        let stored = match &last {
            Some(last) => last.stored.clone(),
            None => file.fields(|path| path.len() == 1)?,
        };
        let fields = self.snapshot.definition.identified(stored.clone(), action)?;
        if let Some(last) = last.filter(|last| last.fields == fields) {
            return Ok(last);
        }
        let decoder = |columns: &[usize]| {
            Decoder::try_new(self.table(), columns, file.schema(), &fields).map(Arc::new)
        };
        let projected = decoder(&self.projection)?;
        let layout = FileLayout {
            parquet: file.metadata().file_metadata().schema_descr_ptr(),
            whole: match &self.filter {
                Some(filter) => decoder(&filter.all_columns)?,
                None => Arc::clone(&projected),
            },
            projected,
            first_pass: Mutex::default(),
            stats_leaves: self.pruner.as_ref().map(|p| StatsLeaves::new(p, self.table(), &fields)),
            stored,
            fields,
        };
        Ok(Arc::clone(self.last_layout.lock().insert(Arc::new(layout))))
    }

    /// Opens a file, and returns the row groups that may have wanted rows and how many do not.
    pub(super) async fn open(
        &self,
        task: FileTask,
        budget: &Budget,
    ) -> Result<(Vec<RowGroup>, usize)> {
        let store = &self.snapshot.store;
        let (mut parquet, vector) = match task.prefetched {
            Some(prefetched) => prefetched.wait().await?,
            None => (open_parquet(store, &task.action, budget).await?, None),
        };
        let layout = self.layout(&parquet, &task.action)?;
        let (count, first_rows) = (parquet.metadata().num_row_groups(), parquet.first_rows());
        let filled = (0..count).filter(|&group| parquet.group_rows(group) > 0);
        let mut wanted =
            Vec::from_iter(filled.map(|group| CandidateGroup { group, repeated_search: None }));
        if let (Some(pruner), Some(leaves)) = (&self.pruner, &layout.stats_leaves) {
            // The bounds of a file's only row group are those that the log has already given.
            if count > 1 || task.action.stats.is_none() || self.table().row_ids.is_some() {
                let defaults = RowDefaults::of(&task.action);
                let bounds =
                    leaves.row_groups(pruner, &parquet, self.table(), defaults, &first_rows);
                let keep = pruner.keep(&bounds)?;
                wanted.retain(|own| keep.value(own.group));
            }
            for (at, values) in &pruner.lookups {
                if let Some((leaf, stored)) = leaves.get(*at)
                    && self.table().tracked(pruner.columns[*at].column).is_none()
                    && wanted
                        .iter()
                        .any(|own| parquet.bloom_filter_size(own.group, *leaf).is_some())
                    && let Some(lookup) = Lookup::try_new(values, stored.data_type())?
                {
                    let search = Arc::new(KeySearch::new(store, &task.action, *leaf, lookup));
                    wanted = search.narrow(&parquet, wanted, budget).await?;
                }
            }
            if wanted.iter().any(|own| parquet.group_rows(own.group) > TYPICAL_PAGE_ROWS) {
                parquet = parquet.with_page_index(budget).await?;
            }
        }
        let deleted = match task.rows {
            _ if wanted.is_empty() => RoaringTreemap::new(),
            WhichRows::Live => match vector {
                Some(deleted) => deleted,
                None => self.snapshot.deleted_rows(&task.action, budget).await?,
            },
            WhichRows::Except(deleted) => deleted,
            WhichRows::Only(rows) => {
                let mut all = RoaringTreemap::new();
                all.insert_range(0..parquet.rows());
                all ^ rows
            }
        };
        if deleted.max().is_some_and(|row| row >= parquet.rows()) {
            bail!(Damaged, "the deletion vector of '{}' has rows past its end", parquet.object());
        }

        let file =
            self.open_file(Arc::new(parquet), layout, &task.action, deleted, task.id, budget)?;
        let group = |CandidateGroup { group: index, repeated_search }| RowGroup {
            file: Arc::clone(&file),
            index,
            first_row: first_rows[index],
            repeated_search,
        };
        let skipped = count - wanted.len();
        Ok((wanted.into_iter().map(group).collect(), skipped))
    }

    /// A row group of a file that is open already, with none of its rows left out.
    pub(crate) fn whole_group(
        &self,
        parquet: &Arc<ParquetFile>,
        action: &FileAction,
        index: usize,
        first_row: u64,
        budget: &Budget,
    ) -> Result<RowGroup> {
        let (layout, deleted) = (self.layout(parquet, action)?, RoaringTreemap::new());
        let file = self.open_file(Arc::clone(parquet), layout, action, deleted, 0, budget)?;
        Ok(RowGroup { file, index, first_row, repeated_search: None })
    }

    fn open_file(
        &self,
        parquet: Arc<ParquetFile>,
        layout: Arc<FileLayout>,
        action: &FileAction,
        deleted: RoaringTreemap,
        id: u64,
        budget: &Budget,
    ) -> Result<Arc<OpenFile>> {
        Ok(Arc::new(OpenFile {
            _memory: budget.hold("Weir deletion vector", deleted.serialized_size()),
            partition: self.partition_values(action)?,
            absent: self.snapshot.definition.absent_fields(action)?,
            row_defaults: RowDefaults::of(action),
            parquet,
            layout,
            deleted,
            id,
        }))
    }
}
