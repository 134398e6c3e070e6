//! Aggregating by hash.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::function::Expr;
use super::groups::{Grouping, Groups};
use crate::engine::exec::{
    Batches, ColumnSource, Emitter, Operator, Plan, Run, for_each, merge, produce_for, run_all,
};
use crate::engine::join::{DynamicFilters, KeyFilter};
use crate::engine::memory::{Budget, InputLimit, Partitions, Reservation, Share, Spool, batch};
use crate::pause::pause;
use crate::types::normalize;

/// A table is reserved this many times over: it doubles in place, and is copied when it is emptied.
const GROWTH: usize = 3;
/// A table smaller than this is not worth emptying, nor are so few states worth splitting.
const SMALL_BYTES: usize = 512 << 10;
/// After a table that hardly reduced its rows, the rows of this many more go straight to the parts.
const SKIPPED_TABLES: usize = 8;

/// A plan of the distinct rows of `input`.
pub(crate) fn distinct_rows(input: Plan, partitions: usize) -> Result<Plan> {
    let schema = input.schema();
    let columns = schema.fields().iter().enumerate();
    let keys = columns
        .map(|(at, own)| (Arc::new(Column::new(own.name(), at)) as Expr, own.name().clone()));
    let grouping = Grouping::try_new(PhysicalGroupBy::new_single(keys.collect()), vec![], &schema)?;
    Ok(HashAggregateExec::new(grouping.giving_results(schema), partitions).over(vec![input]))
}

/// Groups its input by hash.
///
/// # Algorithm
///
/// Each input partition fills a table of its own. Small tables are then merged into one. Large ones
/// are emptied into parts, by the hash of their keys, and each part is merged on its own.
///
/// # When memory runs out
///
/// The tables hold at most half of the limit, and the parts an eighth. A table that is refused is
/// emptied into the parts, which spill. While few rows share a group, most skip the table. A part
/// whose table is refused is split again.
#[derive(Clone)]
pub(super) struct HashAggregateExec {
    pub grouping: Arc<Grouping>,
    pub stage: Stage,
    /// The original plan over an empty input, for which it may still have a row.
    pub without_input: Option<Plan>,
    /// How many groups a `DISTINCT` with a `LIMIT` needs.
    pub enough_groups: Option<usize>,
    pub partitions: usize,
}

/// Which part of an aggregate an operator is, if it has been [split](super::split_aggregate).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Whole,
    /// Gives rows of [`Groups::into_states`].
    Partial,
    /// Takes those.
    Final,
}

/// What the tasks of one execution share.
struct AggregateExecution {
    grouping: Arc<Grouping>,
    stage: Stage,
    budget: Budget,
    output: Emitter,
}

/// A hash table of groups, and its reservation.
struct GroupTable {
    groups: Groups,
    memory: Reservation,
}

/// The hash partitions ("parts") that full tables are emptied into. They are made on first use.
struct Overflow {
    parts: Mutex<Option<Arc<Partitions>>>,
    level: usize,
}

impl HashAggregateExec {
    pub(super) fn new(grouping: Grouping, partitions: usize) -> Self {
        let (grouping, stage) = (Arc::new(grouping), Stage::Whole);
        Self { grouping, stage, without_input: None, enough_groups: None, partitions }
    }

    /// The input's column that an output column is, if that is a key of every group.
    fn key_source(&self, column: usize) -> Option<usize> {
        let group_by = &self.grouping.keys.group_by;
        let is_plain = self.stage == Stage::Whole && !group_by.has_grouping_set();
        let (key, _) = group_by.expr().get(column).filter(|_| is_plain)?;
        Some(key.downcast_ref::<Column>()?.index())
    }

    /// Starts the input. Also returns the filters of the joins above that it must be tested by.
    ///
    /// A scan drops only some of the rows that fail a filter, which would leave groups partial. So
    /// only exact filters are passed on, and the rest of those rows are dropped here.
    fn start_input(&self, run: &Run) -> Result<(Vec<Batches>, Arc<[InputFilter]>)> {
        let (mut passed_on, mut filters) = (DynamicFilters::of(run), vec![]);
        for filter in passed_on.for_node(&run.node).into_iter().filter(|own| own.is_exact()) {
            if let Some(column) = self.key_source(filter.column) {
                passed_on.pass_on(&filter, run.input_plan(0), column);
                filters.push((column, filter));
            }
        }
        let run = if filters.is_empty() { run.clone() } else { passed_on.attach_to(run) };
        Ok((run.shared_lanes(0)?, filters.into()))
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let budget = &run.budget;
        let (grouping, stage) = (Arc::clone(&self.grouping), self.stage);
        let execution =
            Arc::new(AggregateExecution { grouping, stage, budget: budget.clone(), output });
        let overflow = Arc::new(Overflow { parts: Mutex::default(), level: 0 });
        let tables = Arc::new(Mutex::new(vec![]));
        let (inputs, filters) = self.start_input(&run)?;
        let cap = budget.share(Share::HashTable) / inputs.len().max(1);
        let enough = self.enough_groups.filter(|_| self.grouping.functions.is_empty());
        let fill = |input: Batches| {
            let (execution, overflow, tables, filters) = (
                Arc::clone(&execution),
                Arc::clone(&overflow),
                Arc::clone(&tables),
                Arc::clone(&filters),
            );
            async move {
                let input = input.map(move |rows| with_wanted_keys(rows?, &filters)).boxed();
                let table = execution.fill(input, enough, cap, &overflow).await?;
                tables.lock().extend((table.groups.len() > 0).then_some(table));
                Ok(())
            }
        };
        run_all(inputs.into_iter().map(fill).collect::<Vec<_>>()).await?;

        let mut tables: Vec<GroupTable> = std::mem::take(&mut tables.lock());
        if overflow.parts.lock().is_none() {
            if tables.is_empty() {
                let Some(plan) = &self.without_input else { return Ok(()) };
                return execution.output.forward(merge(run.partitions_of(plan)?)).await;
            }
            if tables.len() == 1 {
                return execution.emit(tables.remove(0)).await;
            }
            if tables.iter().all(|table| table.groups.bytes() < SMALL_BYTES) {
                let mut all = execution.table(cap)?;
                for table in tables {
                    all.groups.merge(&table.groups.into_states()?)?;
                }
                return execution.emit(all).await;
            }
        }
        let flush = |table| {
            let (execution, overflow) = (Arc::clone(&execution), Arc::clone(&overflow));
            async move { execution.flush(table, &overflow).await }
        };
        run_all(tables.into_iter().map(flush).collect::<Vec<_>>()).await?;
        let workers = budget.threads().min(Partitions::MAX_WORKERS);
        let cap = budget.share(Share::HashTable) / workers;
        for_each(overflow.take()?, workers, move |part| {
            let execution = Arc::clone(&execution);
            async move { execution.merge_part(part, 1, cap).await }
        })
        .await
    }
}

/// A column of the input, and a join's filter on it.
type InputFilter = (usize, Arc<KeyFilter>);

fn with_wanted_keys(mut rows: RecordBatch, filters: &[InputFilter]) -> Result<RecordBatch> {
    for (column, filter) in filters {
        if let Some(wanted) = filter.matching(rows.column(*column))? {
            rows = batch::select(&rows, wanted)?;
        }
    }
    Ok(rows)
}

impl Overflow {
    fn take(&self) -> Result<Vec<Spool>> {
        self.parts.lock().take().map_or(Ok(vec![]), |parts| parts.take())
    }
}

impl AggregateExecution {
    fn table(&self, cap: usize) -> Result<GroupTable> {
        let groups = Groups::try_new(&self.grouping)?;
        Ok(GroupTable { groups, memory: self.budget.reserve("Weir aggregate", cap) })
    }

    /// Aggregates one partition of the input, or as much as has `enough` groups. Returns the table
    /// of the groups that are not in the `overflow`.
    async fn fill(
        &self,
        mut input: Batches,
        enough: Option<usize>,
        cap: usize,
        overflow: &Overflow,
    ) -> Result<GroupTable> {
        let (mut table, mut table_rows, mut rows_to_skip) = (self.table(cap)?, 0, 0usize);
        while enough.is_none_or(|enough| table.groups.len() < enough)
            && let Some(rows) = input.try_next().await?
        {
            for rows in self.in_steps(rows) {
                if rows_to_skip > 0 {
                    rows_to_skip = rows_to_skip.saturating_sub(rows.num_rows());
                    let states = match self.stage {
                        Stage::Final => rows,
                        Stage::Whole | Stage::Partial => self.grouping.states_of(&rows)?,
                    };
                    self.push_states(states, overflow).await?;
                    continue;
                }
                match self.stage {
                    Stage::Final => table.groups.merge(&rows)?,
                    Stage::Whole | Stage::Partial => table.groups.update(&rows)?,
                }
                let groups = table.groups.len();
                table_rows += rows.num_rows();
                table = self.make_room(table, overflow).await?;
                if table.groups.len() == 0 {
                    if 4 * groups > 3 * table_rows && self.grouping.can_skip_table() {
                        rows_to_skip = SKIPPED_TABLES * table_rows;
                    }
                    table_rows = 0;
                }
            }
        }
        Ok(table)
    }

    /// Slices rows or states, so that a table's size is checked often enough.
    fn in_steps(&self, rows: RecordBatch) -> impl Iterator<Item = RecordBatch> + use<> {
        batch::in_steps(rows, self.grouping.rows_at_a_time())
    }

    /// Reserves for a table that has grown, or else empties it and returns a new one.
    async fn make_room(&self, table: GroupTable, overflow: &Overflow) -> Result<GroupTable> {
        pause().await;
        let (bytes, cap) = (table.groups.bytes(), table.memory.cap());
        if table.memory.try_resize(GROWTH * bytes) {
            return Ok(table);
        }
        table.memory.resize(GROWTH * bytes);
        let cannot_split = overflow.level == Partitions::MAX_LEVELS
            || (overflow.level > 0 && table.groups.len() == 1);
        if bytes < SMALL_BYTES || cannot_split {
            self.budget.admit(InputLimit::Group, 2 * bytes, "a group of an aggregate")?;
            return Ok(table);
        }
        self.flush(table, overflow).await?;
        self.table(cap)
    }

    /// Empties a table into the parts, by the hash of its keys.
    async fn flush(&self, table: GroupTable, overflow: &Overflow) -> Result<()> {
        self.push_states(table.groups.into_states()?, overflow).await
    }

    async fn push_states(&self, states: RecordBatch, overflow: &Overflow) -> Result<()> {
        let cap = if overflow.level == 0 { self.budget.share(Share::Partitions) } else { 0 };
        let new = || Arc::new(Partitions::new(&self.budget, overflow.level, cap));
        let parts = Arc::clone(overflow.parts.lock().get_or_insert_with(new));
        for states in batch::split(states, self.budget.batch_bytes()) {
            let keys = &states.columns()[..self.grouping.keys.held_count()];
            let keys = keys.iter().map(normalize).collect::<Result<Vec<_>>>()?;
            let hashes = batch::hashes(&keys, states.num_rows(), 0x4752_4f55)?;
            parts.push(states, &hashes)?;
            pause().await;
        }
        Ok(())
    }

    fn merge_part(&self, part: Spool, level: usize, cap: usize) -> BoxFuture<'_, Result<()>> {
        async move {
            let (mut table, overflow) =
                (self.table(cap)?, Overflow { parts: Mutex::default(), level });
            for states in part.into_batches() {
                for states in self.in_steps(states?) {
                    table.groups.merge(&states)?;
                    table = self.make_room(table, &overflow).await?;
                }
            }
            if overflow.parts.lock().is_none() {
                return self.emit(table).await;
            }
            self.flush(table, &overflow).await?;
            for part in overflow.take()? {
                self.merge_part(part, level + 1, cap).await?;
            }
            Ok(())
        }
        .boxed()
    }

    async fn emit(&self, table: GroupTable) -> Result<()> {
        let is_partial = self.stage == Stage::Partial;
        let results =
            if is_partial { table.groups.into_states()? } else { table.groups.into_output()? };
        table.memory.resize(batch::held_bytes(&results));
        for rows in batch::split(results, self.budget.batch_bytes()) {
            let rows = if is_partial { rows } else { self.grouping.unpack(&rows)? };
            self.output.emit(batch::compact(rows)?).await?;
        }
        Ok(())
    }
}

impl Operator for HashAggregateExec {
    const NAME: &'static str = "WeirAggregateExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        match self.stage {
            Stage::Partial => self.grouping.state_schema.clone(),
            Stage::Whole | Stage::Final => self.grouping.schema.clone(),
        }
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        self.key_source(column).map(|_| ColumnSource::Here { column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let mut keys =
            self.grouping.schema.fields().iter().take(self.grouping.keys.group_by.expr().len());
        let has_small_keys = keys.all(|key| key.data_type().is_primitive());
        let run = if has_small_keys { run } else { run.holding_rows() };
        Ok(produce_for(self.partitions, &run.budget.clone(), |output| self.run(run, output)))
    }

    fn details(&self) -> String {
        let keys = self.grouping.keys.group_by.expr().iter().map(|(key, _)| key).join(", ");
        let functions = self.grouping.functions.iter().map(|function| &function.name).join(", ");
        let stage = match self.stage {
            Stage::Whole => "",
            Stage::Partial => "mode=Partial, ",
            Stage::Final => "mode=Final, ",
        };
        format!("{stage}gby=[{keys}], aggr=[{functions}]")
    }
}
