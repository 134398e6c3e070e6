//! What an embedding application calls.

mod definition;
mod export;
mod iceberg;
mod maintain;
mod register;
mod schema;
mod session;
mod statement;
mod writes;

pub use self::definition::{AsOf, Create, DefinitionChange, TableInfo};
pub use self::export::write_parquet;
pub use self::iceberg::IcebergTable;
pub use self::maintain::{Maintain, StepResult};
pub use self::register::{Options, register, register_with, sql, wait_for_checkpoints};
pub use self::schema::DeltaSchema;
pub use self::session::{SessionBuilder, warehouse_tables};
pub use self::statement::Statement;
pub use self::writes::{Append, Merge, WriteResult};
