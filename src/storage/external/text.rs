//! Lowers the batch size of CSV and JSON scans, which DataFusion sets regardless of row width.

use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfigBuilder;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;

use super::columns::file_scan;
use crate::engine::exec::Plan;
use crate::engine::memory::batch;

/// The most bytes that a batch may take while it is parsed, assuming `VALUE_BYTES` for each value.
const BATCH_BYTES: usize = 8 << 20;
const VALUE_BYTES: usize = 32;
/// Values may be far longer than `VALUE_BYTES`, and larger batches are hardly quicker.
const MAX_ROWS: usize = 512;

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(scan) = file_scan(plan, &["csv", "json"]) else { return Ok(None) };
    let row_bytes = VALUE_BYTES * scan.file_schema().flattened_fields().len();
    let rows = batch::rows_within(BATCH_BYTES, row_bytes).min(MAX_ROWS);
    if rows >= scan.batch_size.unwrap_or(config.execution.batch_size.get()) {
        return Ok(None);
    }
    let scan = FileScanConfigBuilder::from(scan.clone()).with_batch_size(Some(rows)).build();
    Ok(Some(DataSourceExec::from_data_source(scan)))
}
