//! Stand-ins for DataFusion's scans of Parquet, Arrow, CSV and JSON files.

mod arrow;
mod arrow_stream;
mod columns;
mod parquet;
mod text;

use crate::engine::stand_ins::FileScans;

/// The replacements, listed for the optimizer rules that apply them.
pub(crate) const FILE_SCANS: FileScans = FileScans {
    first: &[parquet::with_inexact_times],
    late: &[arrow::stand_in, arrow_stream::stand_in, parquet::stand_in, text::stand_in],
};
