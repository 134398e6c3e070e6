//! Reading a table's rows: pruning, deletion vectors, column mapping, and the scan operator.

mod choose;
mod cursor;
mod deferral;
mod file;
mod key_search;
mod layout;
mod lookup;
mod operator;
mod ordered;
mod plan;
mod prefetch;
mod prune;
mod row_group;
mod selectivity;
mod task;

pub(crate) use self::choose::{FileChooser, is_partition_filter};
pub(crate) use self::file::{FileReader, RowGroup};
pub(crate) use self::operator::{ScanExec, ScanRequest};
pub(crate) use self::ordered::{ReadAhead, read_in_order};
pub(crate) use self::task::{FileTask, Revision, WhichRows, footer_rows, open_parquet};
