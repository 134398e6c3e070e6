//! What an embedding application calls.

mod maintain;
mod register;
mod session;
mod writes;

pub use maintain::{Maintain, StepResult};
pub use register::{Options, register, register_with, sql, wait_for_checkpoints};
pub use session::SessionBuilder;
pub use writes::{Append, Merge, WriteResult};
