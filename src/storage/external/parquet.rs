//! Replaces DataFusion's scan of large Parquet files, which fetches whole row groups and reserves
//! no memory.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, ParquetFileMetrics, RowGroupAccessPlanFilter,
    apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::columns::{ScanColumns, replaced_scan};
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, limited, produce};
use crate::engine::memory::Share;
use crate::storage::object::Object;
use crate::storage::parquet::{COLUMN_BYTES, ParquetFile};
use crate::types::{LegacyCalendar, has_times};

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    Ok(paged(plan, config).map(|scan| scan.in_place_of(plan)))
}

/// Marks a Parquet scan's statistics of dates and timestamps as inexact. They come from footers,
/// which may be in Spark's legacy calendar, and the optimizer answers `min` and `max` from exact
/// statistics.
pub(super) fn with_inexact_times(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let exec = plan.downcast_ref::<DataSourceExec>();
    let found = exec.and_then(|exec| exec.downcast_to_file_source::<ParquetSource>());
    let Some((scan, _)) = found else { return Ok(None) };
    let (mut statistics, fields) = (scan.statistics(), scan.file_schema().fields());
    let columns = statistics.column_statistics.iter_mut().zip(fields);
    for (column, _) in columns.filter(|(_, field)| has_times(field)) {
        *column = column.clone().to_inexact();
    }
    let replace = || {
        let scan = FileScanConfigBuilder::from(scan.clone()).with_statistics(statistics).build();
        DataSourceExec::from_data_source(scan) as Plan
    };
    Ok(fields.iter().any(has_times).then(replace))
}

/// A scan can be replaced only if its filter just prunes, and is applied again above the scan.
fn paged(plan: &Plan, config: &ConfigOptions) -> Option<PagedScanExec> {
    let (scan, source) =
        plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
    let options = &source.table_parquet_options().global;
    let table = scan.file_source.table_schema();
    let is_plain = !options.pushdown_filters
        && !config.execution.parquet.pushdown_filters
        && options.coerce_int96.is_none();
    let columns = ScanColumns::of(scan, plan.schema())?;
    let (scan, original) = (scan.clone(), Arc::clone(plan));
    let pruning = PruningPredicateBuilder::new().with_file_schema(Arc::clone(table.table_schema()));
    let pruning = scan.file_source.filter().and_then(|filter| pruning.build(filter));
    is_plain.then_some(PagedScanExec { scan, original, pruning, columns })
}

/// Reads Parquet files a page at a time, if whole row groups might not fit in memory. Otherwise
/// DataFusion's original scan runs, since it also prunes pages. The original never runs for dates
/// or timestamps, which may be in Spark's legacy calendar, nor for intervals, which lose their months.
struct PagedScanExec {
    scan: FileScanConfig,
    original: Plan,
    pruning: Option<Arc<PruningPredicate>>,
    columns: ScanColumns,
}

impl PagedScanExec {
    async fn read_file(
        &self,
        file: &PartitionedFile,
        run: &Run,
        groups_read: &Count,
        output: &Emitter,
    ) -> Result<()> {
        let store = run.task.runtime_env().object_store(&self.scan.object_store_url)?;
        let object = Object::in_store(store, file.object_meta.location.clone());
        let parquet =
            Arc::new(ParquetFile::open(object, Some(file.object_meta.size), &run.budget).await?);
        let key_values = parquet.metadata().file_metadata().key_value_metadata();
        let stored = parquet_to_arrow_schema(parquet.schema(), key_values)?;
        let stored =
            apply_file_schema_type_coercions(self.scan.file_schema(), &stored).unwrap_or(stored);
        let groups = self.row_groups(&parquet, &stored, file);
        groups_read.add(groups.len());
        let is_wanted = |name: &str| self.columns.read_schema.index_of(name).is_ok();
        let mut batches = parquet.read_columns(stored.fields(), &is_wanted, groups, &run.budget)?;
        while let Some(decoded) = batches.try_next().await? {
            let find = |_, name: &str| decoded.column_by_name(name);
            output.emit(self.columns.project(file, decoded.num_rows(), find)?).await?;
        }
        Ok(())
    }

    /// How many partitions should read all of the files. Each holds a footer, and a page of each
    /// column.
    async fn workers(&self, run: &Run) -> Result<usize> {
        let mut bytes = self.columns.read_schema.flattened_fields().len() * COLUMN_BYTES;
        let files = self.scan.file_groups.iter().flat_map(FileGroup::iter);
        if let Some(largest) = files.map(|file| &file.object_meta).max_by_key(|file| file.size) {
            let store = run.task.runtime_env().object_store(&self.scan.object_store_url)?;
            let object = Object::in_store(store, largest.location.clone());
            bytes += ParquetFile::guess_footer_bytes(&object, largest.size).await?;
        }
        Ok(run.budget.workers(run.budget.share(Share::Scan), bytes).min(self.partitions()))
    }

    /// The row groups in the file's range that may have a wanted row.
    fn row_groups(
        &self,
        parquet: &ParquetFile,
        stored: &Schema,
        file: &PartitionedFile,
    ) -> Vec<usize> {
        let groups = parquet.metadata().row_groups();
        let mut wanted = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(range) = &file.range {
            wanted.prune_by_range(groups, range);
        }
        // The predicate assumes the table's schema, so the file's statistics apply only if its
        // columns have the same names and types.
        let has_table_types = stored.fields().iter().all(|field| {
            let in_table = self.scan.file_schema().field_with_name(field.name());
            in_table.is_ok_and(|in_table| in_table.data_type() == field.data_type())
        });
        let has_bounds = has_table_types && LegacyCalendar::of(parquet.metadata()).is_none();
        if let Some(pruning) = self.pruning.as_ref().filter(|_| has_bounds) {
            let unreported = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
            wanted.prune_by_statistics(stored, parquet.schema(), groups, pruning, &unreported);
        }
        wanted.build().row_group_indexes()
    }
}

impl Operator for PagedScanExec {
    const NAME: &'static str = "WeirPagedScanExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn partitions(&self) -> usize {
        self.scan.file_groups.len()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let largest =
            |group: &FileGroup| group.iter().map(|file| file.object_meta.size).max().unwrap_or(0);
        let fits = self.scan.file_groups.iter().map(largest).sum::<u64>()
            <= run.budget.share(Share::ReadWindow) as u64;
        // DataFusion's work stealing and the regrouping below both move files between partitions,
        // so both need all partitions to start together.
        let is_together = run.only_partition.is_none();
        let read = &self.columns.read_schema;
        let is_interval = |field: &&Field| matches!(field.data_type(), DataType::Interval(_));
        let may_misread =
            read.fields().iter().any(has_times) || read.flattened_fields().iter().any(is_interval);
        if is_together && fits && !may_misread {
            return run.partitions_of(&Arc::clone(&self.original).reset_state()?);
        }
        let may_regroup = is_together
            && self.original.output_ordering().is_none()
            && matches!(self.original.output_partitioning(), Partitioning::UnknownPartitioning(_));
        let workers = Arc::new(OnceCell::new());
        let (files_read, groups_read) = (run.counter("files_read"), run.counter("row_groups_read"));
        let partition = |partition: usize| {
            let (this, run, workers) = (Arc::clone(&self), run.clone(), Arc::clone(&workers));
            let (files_read, groups_read) = (files_read.clone(), groups_read.clone());
            let rows = produce(move |output| async move {
                let workers = match may_regroup {
                    true => *workers.get_or_try_init(|| this.workers(&run)).await?,
                    false => this.partitions(),
                };
                let groups = (0..this.partitions()).filter(|group| group % workers == partition);
                for group in Vec::from_iter(groups) {
                    for file in this.scan.file_groups[group].iter() {
                        this.read_file(file, &run, &groups_read, &output).await?;
                        files_read.add(1);
                    }
                }
                Ok(())
            });
            limited(rows, self.scan.limit)
        };
        Ok(run.wanted(0..self.partitions()).map(partition).collect())
    }

    fn details(&self) -> String {
        replaced_scan(&self.original)
    }
}
