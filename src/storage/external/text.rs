//! In place of a scan of CSV or JSON, whose batches have so many rows, however many columns.

use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;

use crate::engine::exec::Plan;
use crate::engine::memory::batch;

/// What a batch may take, at a guess of this much for each value while it is parsed.
const BATCH_BYTES: usize = 8 << 20;
const VALUE_BYTES: usize = 32;
/// Values may be far longer than that, and larger batches are hardly quicker.
const MAX_ROWS: usize = 512;

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let scan = plan
        .downcast_ref::<DataSourceExec>()
        .and_then(|plan| plan.data_source().downcast_ref::<FileScanConfig>());
    let Some(scan) = scan.filter(|scan| matches!(scan.file_source.file_type(), "csv" | "json"))
    else {
        return Ok(None);
    };
    let rows =
        batch::rows_within(BATCH_BYTES, VALUE_BYTES * scan.file_schema().flattened_fields().len());
    let rows = rows.min(MAX_ROWS);
    if rows >= scan.batch_size.unwrap_or(config.execution.batch_size.get()) {
        return Ok(None);
    }
    let scan = FileScanConfigBuilder::from(scan.clone()).with_batch_size(Some(rows)).build();
    Ok(Some(DataSourceExec::from_data_source(scan)))
}
