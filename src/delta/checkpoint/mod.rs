//! Writing checkpoints.

pub(crate) mod checksum;
mod operator;
mod rows;

pub(crate) use self::operator::CheckpointExec;
