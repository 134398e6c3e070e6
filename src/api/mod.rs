//! What an embedding application calls.

mod maintain;
mod register;
mod session;
mod writes;

pub use self::maintain::{Maintain, StepResult};
pub use self::register::{Options, register, register_with, sql, wait_for_checkpoints};
pub use self::session::SessionBuilder;
pub use self::writes::{Append, Merge, WriteResult};
