//! The side of the process that runs a statement: cutting tasks, and handing them to workers.

mod attempt;
mod dispatch;
mod operator;
mod split;
mod workers;

pub(super) use self::operator::DistributedExec;
pub use self::workers::Workers;
