//! What an embedding application calls.

mod register;
mod writes;

pub use register::{Options, register, register_with, sql};
pub use writes::{Append, Merge, WriteResult};
