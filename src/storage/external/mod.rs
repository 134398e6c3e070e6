//! Stand-ins for DataFusion's scans of Parquet, Arrow, CSV and JSON files.

mod arrow;
mod columns;
mod parquet;
mod stand_ins;
mod text;

pub(crate) use self::stand_ins::FILE_SCANS;
