//! Reading a table's rows: pruning, deletion vectors, column mapping, and the scan operator.

mod changes;
mod choose;
mod cursor;
mod estimate;
mod file;
mod layout;
mod ledger;
mod operator;
mod ordered;
mod prefetch;
mod prune;
mod request;
mod row_group;
mod zoneless;

pub(crate) use changes::ChangesExec;
pub(crate) use choose::{FileChooser, is_partition_filter, partition_batch};
pub(crate) use file::{
    FileReader, FileTask, Revision, WhichRows, deleted_rows, footer_rows, open_parquet,
};
pub(crate) use ledger::Ledger;
pub(crate) use ordered::{ReadAhead, read_in_order};
pub(crate) use request::ScanRequest;
pub(crate) use row_group::RowGroup;
pub(crate) use zoneless::ZonelessValues;
