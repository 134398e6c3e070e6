//! A table as DataFusion sees it: a `TableProvider`, and the plans of statements that write to it.

mod create;
mod deferred;
mod iceberg;
mod inputs;
mod pins;
mod scan;
mod statement_snapshots;
mod table;
mod write;

pub(crate) use self::create::{plan_cloning, plan_creation};
pub(crate) use self::deferred::{Deferred, session_state};
pub(crate) use self::iceberg::IcebergTable;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::pins::Pins;
pub(crate) use self::scan::budget;
pub(crate) use self::statement_snapshots::StatementSnapshots;
pub use self::table::Table;
pub(crate) use self::table::{TableFactory, any_node, names_weir_table, writes_to_weir};
pub(crate) use self::write::Write;
