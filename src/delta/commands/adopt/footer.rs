//! Checking from a Parquet file's footer that every engine can read it as part of a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::error::Result;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::RowGroupMetaData;
use itertools::Itertools;

use crate::delta::log::Snapshot;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::partition;
use crate::delta::protocol::stats::StatsWriter;
use crate::delta::protocol::types::DeltaType;
use crate::engine::memory::Budget;
use crate::error::{bail, error};
use crate::pause::pause;
use crate::storage::ParquetFile;
use crate::table::{FileAction, StringMap, TableRules};
use crate::types::{is_variant, leaf_count, map_parts};

/// Checks the footers of the files to add to one version of a table.
pub(super) struct Inspector {
    pub base: Arc<Snapshot>,
    stats: StatsWriter,
}

impl Inspector {
    pub(super) fn try_new(base: &Arc<Snapshot>) -> Result<Self> {
        let table = &base.definition;
        let mut rules: Vec<_> = table.checks()?.into_iter().map(|rule| rule.name).collect();
        for (at, column) in table.schema.logical.fields().iter().enumerate() {
            rules.extend(table.generation(at).map(|rule| rule.name));
            let identity = table.identity(at)?;
            rules.extend(identity.map(|_| format!("the identity column '{}'", column.name())));
        }
        if let Some(rule) = rules.first() {
            bail!(
                Unsupported,
                "a footer cannot show that its rows satisfy {rule}; use INSERT INTO … SELECT"
            );
        }
        Ok(Self { base: Arc::clone(base), stats: StatsWriter::try_new(table)? })
    }

    /// Gives an `add` its partition values and statistics.
    pub(super) async fn inspect(
        self: Arc<Self>,
        add: Result<FileAction>,
        budget: Budget,
    ) -> Result<FileAction> {
        pause().await;
        let (add, table) = (add?, &*self.base.definition);
        let object = self.base.store.resolve(&add.path)?;
        let file = ParquetFile::open(object, Some(add.bytes()), &budget).await?;
        let fields = file.fields(|_| false)?;
        let comparison = Comparison { table, file: &file, path: &add.decoded_path() };
        let values = comparison.partition(&fields).map_err(|cause| {
            error!(
                InvalidInput,
                "cannot add '{}', since {cause}; load it with INSERT INTO … SELECT",
                file.object()
            )
        })?;
        let stats = self.stats.adopt(file.metadata(), &fields)?;
        Ok(FileAction { partition_values: Some(values), stats: Some(stats), ..add })
    }
}

/// Compares a file's schema with the table's. Each error says how they differ.
struct Comparison<'a> {
    table: &'a Definition,
    file: &'a ParquetFile,
    path: &'a str,
}

/// A column or nested field of the table: its physical field, Delta type and logical name.
struct ExpectedColumn<'a> {
    stored: &'a Field,
    kind: &'a DeltaType,
    nullable: bool,
    name: String,
}

impl Comparison<'_> {
    /// Checks the file's columns, and returns its partition values.
    fn partition(&self, fields: &Fields) -> Result<StringMap, String> {
        let (table, mut values) = (self.table, StringMap::new());
        for (at, column) in table.columns.fields().iter().enumerate() {
            let (name, stored) = (&column.name, table.schema.physical.field(at));
            let in_path = partition::value_in_path(self.path, name);
            match (in_path, table.schema.is_partition_column(at)) {
                (Some(text), true) => {
                    let (field, zone) = (table.schema.logical.field(at), &table.partition_zone);
                    let value = partition::parse([text.as_deref()].into_iter(), field, zone);
                    let value = value.and_then(|value| partition::format(&value, 0, name)).ok();
                    let Some(value) = value.filter(|value| column.nullable || value.is_some())
                    else {
                        let kind = &column.kind;
                        return Err(format!("its folder's value does not fit '{name}' ({kind})"));
                    };
                    values.insert(stored.name().clone(), value);
                }
                (None, true) => return Err(format!("it is in no folder named {name}=…")),
                (Some(_), false) if table.schema.matching.find(fields, stored, at).is_none() => {
                    return Err(format!(
                        "only its folder has '{name}', by which the table is not partitioned"
                    ));
                }
                _ => {}
            }
        }
        self.check_struct(fields, table.schema.physical.fields(), &table.columns, 0, "")?;
        Ok(values)
    }

    /// Compares the fields of a struct whose first leaf in the file is `leaf`.
    fn check_struct(
        &self,
        found: &Fields,
        stored: &Fields,
        kind: &DeltaType,
        leaf: usize,
        prefix: &str,
    ) -> Result<(), String> {
        let mut unknown: Vec<Option<&FieldRef>> = found.iter().map(Some).collect();
        for (position, (stored, declared)) in stored.iter().zip(kind.fields()).enumerate() {
            let name = format!("{prefix}{}", declared.name);
            // Some engines match fields by id and others by name, some of them case-sensitively. So
            // both must match exactly.
            let at = self.table.schema.matching.find(found, stored, position);
            let at = at.filter(|&at| found[at].name() == stored.name());
            at.into_iter().for_each(|at| unknown[at] = None);
            match at {
                _ if prefix.is_empty() && self.table.schema.is_partition_column(position) => {}
                Some(at) => {
                    let (kind, nullable) = (&declared.kind, declared.nullable);
                    let wanted = ExpectedColumn { stored, kind, nullable, name };
                    self.check_field(&found[at], wanted, leaf + leaf_count(&found[..at]))?;
                }
                None if declared.nullable => {}
                None => return Err(format!("it lacks the NOT NULL column '{name}'")),
            }
        }
        if unknown.iter().all(Option::is_none) {
            return Ok(());
        }
        let names = unknown.iter().flatten().map(|f| format!("{prefix}{}", f.name())).join(", ");
        Err(format!("the table does not store its columns {names}, so spelt"))
    }

    fn check_field(
        &self,
        found: &Field,
        wanted: ExpectedColumn,
        leaf: usize,
    ) -> Result<(), String> {
        use DataType::{List, Map, Struct};
        let ExpectedColumn { stored, kind, nullable, name } = wanted;
        let nulls = |group: &RowGroupMetaData| group.column(leaf).statistics()?.null_count_opt();
        if !nullable
            && found.is_nullable()
            && self.file.metadata().row_groups().iter().any(|group| nulls(group) != Some(0))
        {
            return Err(format!(
                "its footer does not rule out nulls in the NOT NULL column '{name}'"
            ));
        }
        let inner = |stored, at: usize, part: &str| {
            let (kind, nullable) = kind.parts()[at];
            ExpectedColumn { stored, kind, nullable, name: format!("{name}.{part}") }
        };
        match (found.data_type(), stored.data_type()) {
            (Struct(found), kind)
                if is_variant(kind)
                    && found.len() == 2
                    && found.find("metadata").and(found.find("value")).is_some() =>
            {
                Ok(())
            }
            (Struct(found), Struct(stored)) => {
                self.check_struct(found, stored, kind, leaf, &format!("{name}."))
            }
            (List(found), List(stored)) => {
                self.check_field(found, inner(stored, 0, "element"), leaf)
            }
            (Map(found, _), Map(stored, _))
                if let (Some(found), Some(stored)) = (map_parts(found), map_parts(stored)) =>
            {
                self.check_field(found.0, inner(stored.0, 0, "key"), leaf)?;
                let value_leaf = leaf + leaf_count(&[found.0.clone().into()]);
                self.check_field(found.1, inner(stored.1, 1, "value"), value_leaf)
            }
            (found, stored) if self.is_same_type(found, stored, leaf) => Ok(()),
            (found, _) => Err(format!("its column '{name}' is {found}, and the table's is {kind}")),
        }
    }

    /// Types must match, since Spark reads no other type in a column's place, nor nanoseconds.
    fn is_same_type(&self, found: &DataType, stored: &DataType, leaf: usize) -> bool {
        match (found, stored) {
            (DataType::Timestamp(..), DataType::Timestamp(_, zone))
                if self.file.schema().column(leaf).physical_type() == PhysicalType::INT96 =>
            {
                zone.is_some()
            }
            (DataType::Timestamp(unit, a), DataType::Timestamp(_, b)) => {
                *unit != TimeUnit::Nanosecond && a.is_some() == b.is_some()
            }
            _ => found == stored || found.is_string() && stored.is_string(),
        }
    }
}
