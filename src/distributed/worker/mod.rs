//! The side of the processes that run tasks.

mod server;
mod task;

pub use self::server::Worker;
