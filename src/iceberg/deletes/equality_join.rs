//! Planning the join of data files with equality deletes.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::functions::core::get_field;
use datafusion::logical_expr::Operator::Lt;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use futures::TryStreamExt;
use itertools::Itertools;

use super::context::Context;
use super::listed::ScanOf;
use crate::engine::exec::{Batches, Operator, Plan, Run, produce};
use crate::engine::join::{JoinExec, JoinKey, JoinKind};
use crate::engine::memory::{KeyChanges, Share, SortKeys, Sorter, Spool, batch};
use crate::error::error;
use crate::iceberg::definition::Definition;
use crate::pause::pause;

/// What some equality delete files match rows by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EqualityKey {
    pub ids: Vec<i32>,
    /// Whether they apply to every partition, and not only to their own.
    pub is_global: bool,
}

/// Plans the join. Its rows end in a data file's id, a position, and whether a delete matches.
pub(super) async fn plan_join(
    key: &EqualityKey,
    data_files: &Arc<Spool>,
    delete_files: &Arc<Spool>,
    context: &Context<'_>,
) -> Result<Plan> {
    let column = |id: &i32| {
        context.definition.table.column_of(*id).ok_or_else(|| {
            error!(
                Damaged,
                "its equality deletes are by field {id}, which is no primitive field of its schemas"
            )
        })
    };
    let mut columns: Vec<_> = key.ids.iter().map(column).try_collect()?;
    columns.extend((!key.is_global).then(Definition::partition_column));
    let sequence = columns.len();
    columns.push(Definition::sequence_column());
    let probe = context.scan(data_files, columns.clone(), ScanOf::Data)?;
    let probe_schema = probe.schema();
    let leaves: Vec<_> = (0..=sequence).map(|at| leaf(&probe_schema, at)).try_collect()?;
    let build = NewestDeletes::read(
        context.scan(delete_files, columns, ScanOf::Deletes)?,
        &leaves,
        context,
    )
    .await?;

    let build_column = |at: usize, offset: usize| {
        Arc::new(Column::new(build.schema.field(at).name(), offset + at))
    };
    // A key whose nulls match nothing lets the scan of the data files skip rows by it.
    let key = |at: usize| JoinKey {
        probe: Arc::clone(&leaves[at]),
        build: build_column(at, 0),
        nulls_equal: build.has_nulls[at],
    };
    let is_older = BinaryExpr::new(
        Arc::clone(&leaves[sequence]),
        Lt,
        build_column(sequence, probe_schema.fields().len()),
    );
    let join = JoinExec {
        kind: JoinKind::Exists,
        keys: (0..sequence).map(key).collect(),
        filter: Some(Arc::new(is_older)),
        probe_schema,
        build_schema: Arc::clone(&build.schema),
        output: None,
        partitions: context.run.task.session_config().target_partitions(),
        dynamic_filters: true,
    };
    Ok(join.over(vec![probe, build.over(vec![])]))
}

/// A column, or the only leaf of the structs that it is.
fn leaf(schema: &Schema, column: usize) -> Result<Arc<dyn PhysicalExpr>> {
    let mut leaf: Arc<dyn PhysicalExpr> =
        Arc::new(Column::new(schema.field(column).name(), column));
    while let DataType::Struct(fields) = leaf.data_type(schema)? {
        let arguments = vec![leaf, lit(fields[0].name())];
        leaf =
            Arc::new(ScalarFunctionExpr::try_new(get_field(), arguments, schema, Arc::default())?);
    }
    Ok(leaf)
}

/// Each deleted key once, with its greatest sequence number last. Upserts delete one key again and
/// again, and the join would otherwise test each of those deletes against each of the key's rows.
struct NewestDeletes {
    schema: SchemaRef,
    rows: Spool,
    has_nulls: Vec<bool>,
}

impl NewestDeletes {
    /// `leaves` are the keys and the sequence number, over the rows of `scan`.
    async fn read(
        scan: Plan,
        leaves: &[Arc<dyn PhysicalExpr>],
        context: &Context<'_>,
    ) -> Result<Self> {
        let (budget, sequence) = (&context.run.budget, leaves.len() - 1);
        let field = |(at, leaf): (usize, &Arc<dyn PhysicalExpr>)| {
            Ok(Field::new(at.to_string(), leaf.data_type(&scan.schema())?, true))
        };
        let schema = Arc::new(Schema::new(
            leaves.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?,
        ));
        let first = |count| {
            let order = |at| (at, SortOptions::default().with_descending(at == sequence));
            SortKeys::try_new(&schema, (0..count).map(order).collect())
        };
        let mut sorter = Sorter::new(budget, budget.share(Share::Sort), first(leaves.len())?);
        let (mut batches, mut has_nulls) = (context.run.stream(scan)?, vec![false; leaves.len()]);
        while let Some(rows) = batches.try_next().await? {
            let columns = batch::evaluate_all(leaves, &rows)?;
            has_nulls
                .iter_mut()
                .zip(&columns)
                .for_each(|(has, own)| *has |= own.logical_null_count() > 0);
            sorter
                .push_in_parallel(batch::assemble(Arc::clone(&schema), columns, rows.num_rows())?)
                .await?;
        }
        let (mut changes, mut rows) = (KeyChanges::new(first(sequence)?), context.spools.spool());
        for sorted in sorter.finish().await? {
            let sorted = sorted?;
            rows.push(batch::select(&sorted, changes.within(&sorted)?)?)?;
            pause().await;
        }
        Ok(Self { schema, rows, has_nulls })
    }
}

impl Operator for NewestDeletes {
    const NAME: &'static str = "WeirEqualityDeletesExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn details(&self) -> String {
        format!("keys={}", self.rows.rows())
    }

    fn start(self: Arc<Self>, _: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move { output.emit_all(self.rows.batches()).await })])
    }
}
