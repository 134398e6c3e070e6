//! Scans of rows that an operator above has spooled.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::engine::exec::{Batches, NodeId, Operator, Plan, Run};
use crate::engine::memory::{Spool, batch};

pub(super) type SharedSpool = Arc<Mutex<Spool>>;

/// A table whose rows are given anew to each execution of a plan that scans it.
#[derive(Clone)]
pub(super) struct WorkTable {
    id: NodeId,
    pub schema: SchemaRef,
}

/// A session extension with the rows of work tables. An inner recursive query adds to an outer's.
#[derive(Clone, Default)]
struct WorkTableRows(Vec<(NodeId, SharedSpool)>);

impl WorkTable {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { id: NodeId::default(), schema }
    }

    /// A scan of every column.
    pub(super) fn scan(&self) -> Plan {
        let columns = (0..self.schema.fields().len()).collect();
        WorkTableExec { id: self.id.clone(), columns, schema: self.schema.clone() }.over(vec![])
    }

    /// A scan of the columns that `schema` names, unless the names are ambiguous.
    pub(super) fn scan_of(&self, schema: SchemaRef) -> Option<Plan> {
        let own = self.schema.fields();
        let columns =
            match schema.fields().iter().map(|f| f.name()).eq(own.iter().map(|f| f.name())) {
                true => (0..own.len()).collect(),
                false => {
                    let named = |name| own.iter().positions(move |field| field.name() == name);
                    let only =
                        schema.fields().iter().map(|field| named(field.name()).exactly_one().ok());
                    only.collect::<Option<_>>()?
                }
            };
        Some(WorkTableExec { id: self.id.clone(), columns, schema }.over(vec![]))
    }

    /// A copy of `run` under which the table has these rows.
    pub(super) fn filled(&self, run: &Run, rows: SharedSpool) -> Run {
        let mut tables =
            run.extension::<WorkTableRows>().map(Arc::unwrap_or_clone).unwrap_or_default();
        tables.0.push((self.id.clone(), rows));
        run.clone().giving(|config| config.set_extension(Arc::new(tables)))
    }
}

struct WorkTableExec {
    id: NodeId,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl Operator for WorkTableExec {
    const NAME: &'static str = "WeirWorkTableExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let tables = run.given::<WorkTableRows>()?;
        let Some((_, spool)) = tables.0.iter().find(|(id, _)| *id == self.id).cloned() else {
            return internal_err!("a work table is scanned outside its recursive query");
        };
        let batches = 0..spool.lock().batch_count();
        let read = move |index| {
            let (_, columns, count) = spool.lock().get(index)?.project(&self.columns)?.into_parts();
            batch::assemble(self.schema(), columns, count)
        };
        Ok(vec![stream::iter(batches.map(read)).boxed()])
    }

    fn details(&self) -> String {
        format!("projection=[{}]", self.schema.fields().iter().map(|field| field.name()).join(", "))
    }
}
