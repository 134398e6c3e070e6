//! The warehouse: a folder in which tables, schemas and views outlast the session.
//!
//! ```text
//! orders/             a table of the default schema
//! _views/recent.json  a view
//! _dropped/…-orders/  a table that can still be undropped
//! bronze/             a schema, which has the same three, and the object _schema
//! ```

mod attached;
mod create;
mod dropped;
mod names;
mod recent;
mod rename;
mod schema;
mod views;
mod warehouse;

pub(crate) use self::attached::AttachedCatalog;
pub(crate) use self::dropped::{DropContext, check_spelling};
pub(crate) use self::names::{SCHEMA_MARKER, check_name};
pub(crate) use self::schema::{SchemaFolder, Stored, nearest_table, table_names};
pub(crate) use self::views::{
    StoredView, StoredViewContext, ViewPlanner, in_statement, to_provider,
};
pub(crate) use self::warehouse::Warehouse;
