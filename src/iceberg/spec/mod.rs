//! The parts of the Iceberg table specification that need no storage.

mod datum;
mod defaults;
mod evolve;
mod metadata;
mod name_mapping;
mod new_table;
mod partition;
mod schema;
mod transform;
mod update;

pub(crate) use self::datum::Datum;
pub(crate) use self::defaults::default_value;
pub(crate) use self::evolve::{DOC, SchemaChange};
pub(crate) use self::metadata::{
    AsOf, MAIN_BRANCH, Reference, Snapshot, SnapshotId, TableMetadata,
};
pub(crate) use self::name_mapping::NameMapping;
pub(crate) use self::new_table::{FORMAT_VERSION, NewTable, check_properties};
pub(crate) use self::partition::{Partition, PartitionField, PartitionSpec};
pub(crate) use self::schema::{Field, Primitive, Schema, Spelling, Type};
pub(crate) use self::transform::Transform;
pub(crate) use self::update::{NewSnapshot, Update, updated};
