//! Reading a table's rows: pruning, deletion vectors, column mapping, and the scan operator.

mod choose;
mod cursor;
mod estimate;
mod file;
mod layout;
mod operator;
mod ordered;
mod prefetch;
mod prune;
mod request;
mod row_group;

pub(crate) use self::choose::{FileChooser, is_partition_filter};
pub(crate) use self::file::{FileReader, FileTask, Revision, WhichRows, footer_rows, open_parquet};
pub(crate) use self::ordered::{ReadAhead, read_in_order};
pub(crate) use self::request::ScanRequest;
pub(crate) use self::row_group::RowGroup;
