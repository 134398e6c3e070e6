//! What the shared writer needs to spell a new file's row: its partition, metrics and vector.

mod metrics;
mod partitioning;
mod vectors;

pub(super) use self::metrics::MetricsEncoder;
pub(super) use self::partitioning::Partitioning;
pub(super) use self::vectors::InlineVectors;
