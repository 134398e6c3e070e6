//! The parts of the Iceberg table specification that need no storage.

mod datum;
mod defaults;
mod metadata;
mod name_mapping;
mod partition;
mod schema;
mod transform;

pub(crate) use self::datum::Datum;
pub(crate) use self::defaults::default_value;
pub(crate) use self::metadata::{AsOf, Snapshot, TableMetadata};
pub(crate) use self::name_mapping::NameMapping;
pub(crate) use self::partition::{Partition, PartitionField};
pub(crate) use self::schema::{Field, Primitive, Schema, Spelling, Type};
pub(crate) use self::transform::Transform;
