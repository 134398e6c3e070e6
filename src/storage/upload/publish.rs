//! How an upload takes its name, whether on a local disk or in an object store.

use datafusion::error::DataFusionError;
use tokio::sync::OwnedRwLockReadGuard;
use uuid::Uuid;

/// Held until an upload has been finished or aborted, so that another task can wait for that.
pub(super) type UploadGuard = OwnedRwLockReadGuard<()>;

/// How a finished object takes its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Publish {
    /// Atomically, and only if no object has the name.
    IfAbsent,
    /// Atomically, replacing any object that has the name.
    Replace,
    /// The name is new and nothing refers to it yet, so the object may be seen half written, and
    /// its folder is synced later. [`NewFiles`](crate::storage::NewFiles) starts these.
    Unique,
}

/// The outcome of a put-if-absent attempt to publish a staged object under a name.
pub(crate) enum Claim {
    /// The object has the name, which `Object::sync_name` makes durable.
    Made,
    /// An object has the name or is about to. It may be the staged object itself: a client that
    /// retries a request whose reply was lost gets the same answer.
    Taken,
    /// The store turned the request down.
    Refused(DataFusionError),
    /// The request failed, but may have had its effect, or may yet.
    InDoubt(DataFusionError),
}

/// A hidden name beside `name`, which readers of the log and of data pass over.
pub(super) fn temporary_name(name: &str) -> String {
    format!(".{name}.{}.tmp", Uuid::new_v4())
}
