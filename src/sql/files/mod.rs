//! `FROM 'path'`, `read_csv`, `read_json` and `read_parquet`.

mod blame;
mod column_use;
mod destination;
mod header;
mod options;
mod relations;
mod retry;
mod samples;

pub(crate) use self::blame::blame;
pub(crate) use self::destination::Uses;
pub(crate) use self::header::check_header;
pub(crate) use self::options::{READERS, Reader};
pub(crate) use self::relations::FileRelations;
pub(crate) use self::retry::{Restart, calls_for_restart, with_retry};
