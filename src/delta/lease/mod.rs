//! Leases: objects in a table's folder through which statements in different processes coordinate.

pub(crate) mod commit_priority;
mod folder_lock;
mod object;
pub(crate) mod running;
pub(crate) mod vacuum_exclusion;

pub(crate) use self::commit_priority::{Audience, wait_for_priority};
pub(crate) use self::folder_lock::FolderLock;
pub(crate) use self::object::Lease;
pub(crate) use self::running::Running;
