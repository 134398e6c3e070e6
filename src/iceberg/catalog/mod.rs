//! Catalogs, which say what each table's current metadata is, and swap it in a commit.

mod connect;
mod interface;
#[cfg(feature = "cloud")]
mod rest;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stores;
mod table;

pub(crate) use self::connect::connect;
pub(crate) use self::interface::{Catalog, TableName};
pub(crate) use self::table::CatalogTable;
pub(super) use self::table::in_doubt;
