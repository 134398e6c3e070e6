//! The replacements for DataFusion's file scans, listed for the optimizer rules that apply them.

use super::{arrow, parquet, text};
use crate::engine::stand_ins::FileScans;

pub(crate) const FILE_SCANS: FileScans = FileScans {
    first: &[parquet::with_inexact_times],
    late: &[arrow::stand_in, parquet::stand_in, text::stand_in],
};
