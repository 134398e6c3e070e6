//! `lake_files`: a row for each live file.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use itertools::Itertools;

use super::arguments::Arguments;
use super::open::{Provided, open_now};
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::stats::num_records;
use crate::engine::exec::{Batches, Operator, Run};
use crate::engine::memory::batch;
use crate::provider::Table;
use crate::table::{
    ColumnStats, FileRows, FileStats, Leaf, ReplayExec, file_rows, partition_batch,
};

pub(super) fn files(arguments: Arguments, state: &SessionState) -> Provided {
    let table = open_now(&arguments, state)?;
    let columns = FileColumns::of(&table.last_seen().definition);
    Ok(Arc::new(FilesTable { planned: table.schema(), table, columns }))
}

/// What a column of the result shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Path,
    Size,
    Rows,
    DeletedRows,
    Partition,
    Min,
    Max,
    NullCount,
}

/// The columns of the result. Bounds are structs with a field for each primitive column or
/// struct field, named by its path with dots.
#[derive(Debug, Clone)]
struct FileColumns {
    parts: Vec<(Part, Field)>,
    leaves: Vec<Leaf>,
}

impl FileColumns {
    fn of(definition: &Definition) -> Self {
        fn collect(
            logical: &Field,
            physical: &Field,
            above: &(String, Vec<String>),
            found: &mut Vec<(String, Leaf)>,
        ) {
            let path = [&above.1[..], std::slice::from_ref(physical.name())].concat();
            let name = format!("{}{}", above.0, logical.name());
            match (logical.data_type(), physical.data_type()) {
                (DataType::Struct(named), DataType::Struct(stored)) => {
                    let above = (name + ".", path);
                    named.iter().zip(stored).for_each(|(l, p)| collect(l, p, &above, found));
                }
                (kind, _) if kind.is_nested() => {}
                (kind, _) => found.push((name, Leaf { path, data_type: kind.clone() })),
            }
        }
        let (schema, mut found) = (&definition.schema, vec![]);
        for column in schema.stored_columns() {
            let (logical, physical) = (schema.logical.field(column), schema.physical.field(column));
            collect(logical, physical, &Default::default(), &mut found);
        }
        let group = |kind: fn(&Leaf) -> DataType| -> Fields {
            found.iter().map(|(name, leaf)| Field::new(name, kind(leaf), true)).collect()
        };
        let partition = |&column: &usize| schema.logical.field(column).clone().with_nullable(true);
        let partition = schema.partition_columns.iter().map(partition).collect();
        let parts = [
            (Part::Path, "path", DataType::Utf8),
            (Part::Size, "size_bytes", DataType::UInt64),
            (Part::Rows, "rows", DataType::UInt64),
            (Part::DeletedRows, "deleted_rows", DataType::UInt64),
            (Part::Partition, "partition", DataType::Struct(partition)),
            (Part::Min, "min", DataType::Struct(group(|leaf| leaf.data_type.clone()))),
            (Part::Max, "max", DataType::Struct(group(|leaf| leaf.data_type.clone()))),
            (Part::NullCount, "null_count", DataType::Struct(group(|_| DataType::UInt64))),
        ];
        let parts =
            parts.into_iter().filter(|(_, _, kind)| *kind != DataType::Struct(Fields::empty()));
        Self {
            parts: parts.map(|(part, name, kind)| (part, Field::new(name, kind, true))).collect(),
            leaves: found.into_iter().map(|(_, leaf)| leaf).collect(),
        }
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.parts.iter().map(|(_, field)| field.clone()).collect::<Fields>()))
    }

    fn has(&self, parts: &[Part]) -> bool {
        self.parts.iter().any(|(part, _)| parts.contains(part))
    }
}

const BOUNDS: [Part; 3] = [Part::Min, Part::Max, Part::NullCount];

#[derive(Debug)]
struct FilesTable {
    table: Table,
    /// The table schema that `columns` came from.
    planned: SchemaRef,
    columns: FileColumns,
}

#[async_trait]
impl TableProvider for FilesTable {
    fn schema(&self) -> SchemaRef {
        self.columns.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = self.table.snapshot(session).await?;
        self.table.check_schema(&self.planned, &snapshot.definition.schema.logical)?;
        let mut columns = self.columns.clone();
        if let Some(projection) = projection {
            columns.parts = projection.iter().map(|&at| columns.parts[at].clone()).collect();
        }
        let stats = columns.has(&BOUNDS) || columns.has(&[Part::Rows]);
        let replay = ReplayExec { stats, ..snapshot.replay() }.over(vec![]);
        Ok(DescribeFilesExec { definition: Arc::clone(&snapshot.definition), columns }
            .over(vec![replay]))
    }
}

/// Turns file rows into typed columns, a batch at a time.
struct DescribeFilesExec {
    definition: Arc<Definition>,
    columns: FileColumns,
}

impl DescribeFilesExec {
    fn describe(&self, files: &RecordBatch) -> Result<RecordBatch> {
        let rows = FileRows(files);
        let stats =
            self.columns.has(&BOUNDS).then(|| FileStats::parse(rows.stats(), &self.columns.leaves));
        let bounds = |pick: fn(&ColumnStats) -> ArrayRef| {
            stats.iter().flat_map(|s| &s.columns).map(pick).collect()
        };
        let column = |(part, field): &(Part, Field)| -> Result<ArrayRef> {
            let to_struct = |children: Vec<ArrayRef>| match field.data_type() {
                DataType::Struct(fields) => StructArray::try_new(fields.clone(), children, None),
                _ => StructArray::try_new(Fields::empty(), children, None),
            };
            Ok(match part {
                Part::Path => files.column(file_rows::PATH).clone(),
                Part::Size => cast(files.column(file_rows::SIZE), &DataType::UInt64)?,
                Part::Rows => {
                    Arc::new(rows.stats().iter().map(|s| num_records(s?)).collect::<UInt64Array>())
                }
                Part::DeletedRows => {
                    let counts = (0..files.num_rows()).map(|row| rows.deleted_rows(row));
                    Arc::new(UInt64Array::from_iter_values(counts))
                }
                Part::Partition => {
                    let values = partition_batch(files, &*self.definition)?;
                    Arc::new(to_struct(values.columns().to_vec())?)
                }
                Part::Min => Arc::new(to_struct(bounds(|stats| stats.min.clone()))?),
                Part::Max => Arc::new(to_struct(bounds(|stats| stats.max.clone()))?),
                Part::NullCount => {
                    Arc::new(to_struct(bounds(|stats| Arc::new(stats.null_count.clone())))?)
                }
            })
        };
        let columns = self.columns.parts.iter().map(column).collect::<Result<_>>()?;
        batch::assemble(self.columns.schema(), columns, files.num_rows())
    }
}

impl Operator for DescribeFilesExec {
    const NAME: &'static str = "WeirFilesExec";

    fn schema(&self) -> SchemaRef {
        self.columns.schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![run.input(0)?.map(move |files| self.describe(&files?)).boxed()])
    }

    fn details(&self) -> String {
        let names = self.columns.parts.iter().map(|(_, field)| field.name()).join(", ");
        format!("projection=[{names}]")
    }
}
