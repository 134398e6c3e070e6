//! What an embedding application calls.

mod register;
mod writes;

pub use register::{Options, register, register_with, sql, wait_for_checkpoints};
pub use writes::{Append, Merge, WriteResult};
