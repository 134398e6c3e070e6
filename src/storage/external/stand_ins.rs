//! The stand-ins that this folder has, for the rules that put them into plans.

use super::{arrow, parquet, text};
use crate::engine::stand_ins::FileScans;

pub(crate) const FILE_SCANS: FileScans = FileScans {
    first: &[parquet::with_inexact_times],
    late: &[arrow::stand_in, parquet::stand_in, text::stand_in],
};
