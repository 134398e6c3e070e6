//! A table as DataFusion sees it: a `TableProvider`, and the plans of statements that write to it.

mod create;
mod deferred;
mod iceberg;
mod iceberg_write;
mod inputs;
mod pins;
mod scan;
mod statement_snapshots;
mod table;
mod target;
mod write;

pub(crate) use self::create::{plan_cloning, plan_creation};
pub(crate) use self::deferred::{Deferred, session_state};
pub(crate) use self::iceberg::IcebergProvider;
pub(crate) use self::iceberg_write::plan_iceberg_creation;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::pins::Pins;
pub(crate) use self::scan::budget;
pub(crate) use self::statement_snapshots::StatementSnapshots;
pub use self::table::Table;
pub(crate) use self::table::{TableFactory, any_node, names_weir_table, writes_to_weir};
pub(crate) use self::target::Target;
pub(crate) use self::write::Write;
