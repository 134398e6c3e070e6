//! Committing a statement's actions as the table's next version, and what follows a commit.

mod auto_checkpoint;
mod backlog;
mod checksum;
mod execution;
mod operator;
mod publish;
mod race;
mod row_ids;
mod work;

pub(crate) use self::work::{Replan, Work};
