//! Running parts of a statement on workers, through `datafusion-distributed`.
//!
//! ```text
//! coordinator   replay and prune → tasks of file rows          build sides of joins → spools
//! workers       scan | load → filter → join → partial aggregate | write | apply      rewrite
//! coordinator   each task's rows, once it is complete, in order → the rest of the plan, or a commit
//! ```
//!
//! A *fragment* is a chain of operators that gives the same rows if it is run on each share of its
//! files apart. A *task* is one such run. It depends on no other task, and changes nothing that the
//! table has, so any worker can run it, and another can run it again.

mod coordinator;
mod feed;
mod fragment;
mod matches;
mod metrics;
mod protocol;
mod rule;
mod spec;
mod token;
mod worker;

pub use self::coordinator::Workers;
pub(crate) use self::rule::Distribute;
pub use self::worker::Worker;
