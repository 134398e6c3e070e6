//! The rows that a recursive `UNION` has already given.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, not};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use hashbrown::HashSet;

use super::work_table::{SharedSpool, WorkTable};
use crate::engine::exec::{Batches, Operator, Run};
use crate::engine::join::{Bloom, JoinExec, JoinKey, JoinKind};
use crate::engine::memory::{Budget, Reservation, Share, Spool, batch};
use crate::engine::stand_ins::aggregate::distinct_rows;
use crate::engine::stand_ins::filter::BoundedFilterExec;
use crate::types::normalize;

/// A hash table is reserved this many times over: it doubles in place, and is copied to be spilled.
const GROWTH: usize = 3;

/// A set of rows. It is a hash table, until that is refused memory. From then on it is on disk, behind
/// a Bloom filter. The rows that pass the filter are deferred to the end of their round, when they
/// are joined with the set.
pub(super) struct SeenRows {
    in_memory: InMemory,
    spilled: SharedSpool,
    deferred: Option<Spool>,
    schema: SchemaRef,
    budget: Budget,
}

enum InMemory {
    Rows(Box<dyn GroupValues>, Reservation),
    Hashes(Bloom),
}

fn hashes(rows: &RecordBatch) -> Result<Vec<u64>> {
    let columns = rows.columns().iter().map(normalize).collect::<Result<Vec<_>>>()?;
    batch::hashes(&columns, rows.num_rows(), 0)
}

impl SeenRows {
    pub(super) fn try_new(schema: &SchemaRef, budget: &Budget) -> Result<Self> {
        let rows = new_group_values(Arc::clone(schema), &GroupOrdering::None)?;
        let memory = budget.reserve("Weir recursive query", budget.share(Share::HashTable));
        Ok(Self {
            in_memory: InMemory::Rows(rows, memory),
            spilled: Arc::new(Spool::new(budget, "Weir recursive query", 0).into()),
            deferred: None,
            schema: Arc::clone(schema),
            budget: budget.clone(),
        })
    }

    /// Adds rows to the set, and returns those that it lacked. It may defer some instead.
    pub(super) fn new_among(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let (table, memory) = match &mut self.in_memory {
            InMemory::Rows(table, memory) => (table, memory),
            InMemory::Hashes(bloom) => {
                let (hashes, mut in_batch) = (hashes(&rows)?, HashSet::new());
                let may_be_old = bloom.contains(&hashes);
                let is_new = |row| !may_be_old.value(row) && in_batch.insert(hashes[row]);
                let is_new = BooleanBuffer::collect_bool(hashes.len(), is_new);
                self.defer(batch::select(&rows, !&is_new)?)?;
                let new = batch::select(&rows, is_new)?;
                return self.add_spilled(new.clone()).map(|()| new);
            }
        };
        let (known, mut groups) = (table.len(), vec![]);
        table.intern(rows.columns(), &mut groups)?;
        let mut is_given = vec![false; table.len() - known];
        let is_new = BooleanBuffer::collect_bool(groups.len(), |row| {
            groups[row]
                .checked_sub(known)
                .is_some_and(|new| !std::mem::replace(&mut is_given[new], true))
        });
        if !table.is_empty() && !memory.try_resize(GROWTH * table.size()) {
            let all = RecordBatch::try_new(Arc::clone(&self.schema), table.emit(EmitTo::All)?)?;
            self.in_memory = InMemory::Hashes(Bloom::new(&self.budget));
            batch::split(all, self.budget.batch_bytes())
                .try_for_each(|rows| self.add_spilled(rows))?;
        }
        batch::select(&rows, is_new)
    }

    fn defer(&mut self, rows: RecordBatch) -> Result<()> {
        let new = || Spool::new(&self.budget, "Weir work table", self.budget.share(Share::Spool));
        match rows.num_rows() {
            0 => Ok(()),
            _ => self.deferred.get_or_insert_with(new).push(rows),
        }
    }

    /// The distinct rows among those deferred that the set lacks. They must then be added to it.
    pub(super) fn new_among_deferred(&mut self, run: &Run) -> Result<Option<Batches>> {
        let Some(deferred) = self.deferred.take() else { return Ok(None) };
        let [candidates, seen] = [(); 2].map(|()| WorkTable::new(Arc::clone(&self.schema)));
        let run = candidates.filled(run, Arc::new(deferred.into()));
        let run = seen.filled(&run, Arc::clone(&self.spilled));
        let (partitions, width) = (self.budget.threads(), self.schema.fields().len());
        let column = |at: usize| Arc::new(Column::new("column", at)) as Arc<dyn PhysicalExpr>;
        let key = |at| JoinKey { probe: column(at), build: column(at), nulls_equal: true };
        let join = JoinExec {
            kind: JoinKind::BuildExists,
            keys: (0..width).map(key).collect(),
            filter: None,
            probe_schema: Arc::clone(&self.schema),
            build_schema: Arc::clone(&self.schema),
            output: None,
            partitions,
            dynamic_filters: false,
        };
        let marked = join.over(vec![seen.scan(), distinct_rows(candidates.scan(), partitions)?]);
        let unmarked =
            BoundedFilterExec::new(not(column(width))?, Arc::clone(&self.schema), partitions);
        run.stream(unmarked.with_columns((0..width).collect()).over(vec![marked])).map(Some)
    }

    /// Adds rows that the set on disk lacks. A scan of it that has begun does not see them.
    pub(super) fn add_spilled(&mut self, rows: RecordBatch) -> Result<()> {
        if let InMemory::Hashes(bloom) = &mut self.in_memory {
            bloom.insert(&hashes(&rows)?);
        }
        self.spilled.lock().push(rows)
    }
}
