//! The operator that finds the clause for each row of a DELETE, UPDATE or MERGE.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::dml::expr::{BoundClause, When};
use crate::engine::exec::{Batches, Operator, Plan, Run};
use crate::engine::memory::batch;

pub(crate) type PlannedClause = BoundClause<Arc<dyn PhysicalExpr>>;

/// Adds a last column with the position of the first clause that each row passes, and drops the
/// rows that pass none. Each partition stands alone, and holds one batch.
pub(crate) struct MatchExec {
    pub clauses: Arc<[PlannedClause]>,
    /// The column of file ids, which is null where there is no target row.
    pub file_column: usize,
    /// A column that is null where there is no source row, if there can be such rows.
    pub source_marker: Option<usize>,
    pub schema: SchemaRef,
    pub partitions: usize,
}

impl MatchExec {
    pub(crate) fn plan(
        rows: Plan,
        clauses: &Arc<[PlannedClause]>,
        file_column: usize,
        source_marker: Option<usize>,
    ) -> Plan {
        let mut fields = rows.schema().fields().to_vec();
        fields.push(Arc::new(Field::new("__weir_clause", DataType::UInt32, false)));
        let (schema, partitions) =
            (Arc::new(Schema::new(fields)), rows.output_partitioning().partition_count());
        Self { clauses: Arc::clone(clauses), file_column, source_marker, schema, partitions }
            .over(vec![rows])
    }

    /// The rows of each clause. A condition sees only the rows that earlier clauses have left.
    fn choose(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let mut chosen = vec![];
        for when in [When::Matched, When::NotMatched, When::NotMatchedBySource] {
            let (mut rows, mut left) = (batch.clone(), self.rows_of(when, batch));
            for (at, clause) in (0..).zip(&*self.clauses).filter(|(_, clause)| clause.when == when)
            {
                if left.count_set_bits() == 0 {
                    break;
                }
                rows = batch::select(&rows, left)?;
                let passed = match &clause.condition {
                    Some(condition) => batch::passing(condition, &rows)?,
                    None => BooleanBuffer::new_set(rows.num_rows()),
                };
                left = !&passed;
                let (_, mut columns, count) = batch::select(&rows, passed)?.into_parts();
                if count > 0 {
                    columns.push(Arc::new(UInt32Array::from_value(at, count)));
                    chosen.push(RecordBatch::try_new(self.schema(), columns)?);
                }
            }
        }
        Ok(chosen)
    }

    fn rows_of(&self, when: When, batch: &RecordBatch) -> BooleanBuffer {
        let present = |column: Option<usize>| match column.and_then(|c| batch.column(c).nulls()) {
            Some(valid) => valid.inner().clone(),
            None => BooleanBuffer::new_set(batch.num_rows()),
        };
        match when {
            When::Matched => &present(Some(self.file_column)) & &present(self.source_marker),
            When::NotMatched => !&present(Some(self.file_column)),
            When::NotMatchedBySource => !&present(self.source_marker),
        }
    }
}

/// Splits a batch of a [`MatchExec`] where the clause changes, and gives each piece's clause.
pub(super) fn by_clause(rows: &RecordBatch) -> Vec<(u32, RecordBatch)> {
    batch::runs(rows, rows.column(rows.num_columns() - 1).as_primitive::<UInt32Type>().values())
}

impl Operator for MatchExec {
    const NAME: &'static str = "WeirMatchExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let choose = move |rows: Result<RecordBatch>| -> Result<_> {
            Ok(stream::iter(self.choose(&rows?)?).map(Ok))
        };
        let partition = |rows: Batches| rows.map(choose.clone()).try_flatten().boxed();
        Ok(run.same_partitions(0)?.into_iter().map(partition).collect())
    }

    fn details(&self) -> String {
        format!("clauses=[{}]", self.clauses.iter().join(", "))
    }
}
