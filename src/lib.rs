//! Query, change and maintain [Delta Lake](https://delta.io) tables from DataFusion, inside a
//! fixed memory limit.
//!
//! ```
//! use datafusion_weir::datafusion::prelude::{SessionContext, col};
//! use datafusion_weir::{MergeAction, Table};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let location = folder.path().to_str().unwrap();
//! let context = SessionContext::new();
//! datafusion_weir::register(&context)?;
//! let create = format!("CREATE TABLE stock (id BIGINT, units INT) LOCATION '{location}'");
//! datafusion_weir::sql(&context, &create).await?;
//! context.sql("INSERT INTO stock VALUES (1, 10), (2, 20)").await?.collect().await?;
//!
//! let delivery = context.sql("SELECT * FROM (VALUES (2, 25), (3, 30)) d(id, units)").await?;
//! let result = Table::open(&context, location)
//!     .await?
//!     .merge(delivery, col("target.id").eq(col("source.id")))
//!     .when_matched(None, MergeAction::UpdateAll)
//!     .when_not_matched(None, MergeAction::InsertAll)
//!     .await?;
//! assert_eq!((result.rows_updated, result.rows_inserted), (1, 1));
//! # Ok(())
//! # }
//! ```
//!
//! The limit is that of the session's memory pool. What does not fit goes to its disk manager.
//!
//! | To | Use |
//! |---|---|
//! | Make a session, with a memory limit | [`SessionBuilder`] |
//! | Add Weir to a session | [`register`], or [`register_with`] and [`Options`] |
//! | Run any statement, or load files | [`sql()`] |
//! | Bind parameters, or count what a statement changed | [`Statement`] |
//! | Make a table with an exact Delta schema | [`Table::create`] |
//! | Write from Rust | [`Table::open`], [`Table::append`], [`Table::merge`] |
//! | Compact, checkpoint and vacuum | [`Table::maintain`] |
//! | Run on many machines | `Options::with_workers` and `Worker` |
//! | Follow long work | [`Options::with_statement_progress`] |
//! | Tell a conflict from bad input or a storage fault | [`ErrorKind::of`], [`Error::find`] |

// Without workers, nothing uses the descriptions that operators give of themselves.
#![cfg_attr(not(feature = "distributed"), allow(dead_code, unused_imports))]

mod api;
mod catalog;
#[cfg(feature = "cli")]
pub mod cli;
mod delta;
#[cfg(feature = "distributed")]
mod distributed;
mod dml;
mod engine;
mod error;
mod iceberg;
mod load;
mod maintain;
mod pause;
mod provider;
mod scan;
mod semantics;
mod settings;
mod sql;
mod storage;
mod table;
mod types;
mod write;
mod zone;

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use api::{
    Append, AsOf, Create, DefinitionChange, DeltaSchema, IcebergTable, Maintain, Merge, Options,
    SessionBuilder, Statement, StepResult, TableInfo, WriteResult, register, register_with, sql,
    wait_for_checkpoints, warehouse_tables, write_parquet,
};
/// The version of DataFusion that Weir is built on.
pub use datafusion;
/// The version of `datafusion-distributed` that Weir's workers are built on.
#[cfg(feature = "distributed")]
pub use datafusion_distributed;
pub use delta::protocol::properties::parse_size;
#[cfg(feature = "distributed")]
pub use distributed::{Worker, Workers};
pub use dml::MergeAction;
pub use engine::exec::Progress;
pub use engine::memory::default_memory_limit;
pub use error::{Conflict, ConflictReason, Error, ErrorKind};
pub use maintain::Step;
pub use provider::Table;
pub use table::CommitOptions;
pub use types::csv_encoding::encode_csv;
pub use types::json_encoding::{formatter, json_options};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
