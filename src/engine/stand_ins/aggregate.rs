//! The stand-in for a grouped `AggregateExec`, which takes all of the pool, and as much again when
//! it spills.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::groups::{Grouping, Groups};
use crate::engine::exec::{
    Batches, Emitter, Operator, Plan, Run, for_each, merge, produce_for, run_all,
};
use crate::engine::memory::{Budget, InputLimit, Partitions, Reservation, Share, Spool, batch};
use crate::pause::pause;
use crate::types::normalize;

/// A table is reserved this many times over: it doubles in place, and is copied when it is emptied.
const GROWTH: usize = 3;
/// A table smaller than this is not worth emptying, nor are so few states worth splitting.
const SMALL_BYTES: usize = 512 << 10;

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(last) = plan.downcast_ref::<AggregateExec>() else { return Ok(None) };
    let Some(partial) = last.input().downcast_ref::<AggregateExec>() else {
        return Ok(None);
    };
    let needs_order = |function: &Arc<AggregateFunctionExpr>| {
        !function.order_bys().is_empty() && function.order_sensitivity().hard_requires()
    };
    if !matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned)
        || *partial.mode() != AggregateMode::Partial
        || partial.group_expr().expr().is_empty()
        || partial.aggr_expr().iter().any(needs_order)
        || last.limit_options().is_some_and(|limit| limit.limit() <= batch::MAX_ROWS)
    {
        return Ok(None);
    }
    let no_rows = Arc::new(EmptyExec::new(partial.input().schema()));
    let without_input = replace_children_if_necessary(Arc::clone(last.input()), vec![no_rows])?;
    let aggregate = HashAggregateExec {
        grouping: Arc::new(Grouping::try_new(partial, plan.schema())?),
        without_input: replace_children_if_necessary(Arc::clone(plan), vec![without_input])?,
        partitions: config.execution.target_partitions,
    };
    Ok(Some(aggregate.equal_to(plan, vec![Arc::clone(partial.input())])))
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
/// emptied into the parts, which spill. A part whose table is refused is split again.
struct HashAggregateExec {
    grouping: Arc<Grouping>,
    /// The original plan over an empty input, for which some grouping sets still have a row.
    without_input: Plan,
    partitions: usize,
}

/// What the tasks of one execution share.
struct AggregateExecution {
    grouping: Arc<Grouping>,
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
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let budget = &run.budget;
        let grouping = Arc::clone(&self.grouping);
        let execution = Arc::new(AggregateExecution { grouping, budget: budget.clone(), output });
        let overflow = Arc::new(Overflow { parts: Mutex::default(), level: 0 });
        let tables = Arc::new(Mutex::new(vec![]));
        let inputs = run.lanes(0)?;
        let cap = budget.share(Share::HashTable) / inputs.len().max(1);
        // A row may start a group in each grouping set.
        let step = batch::MAX_ROWS.div_ceil(self.grouping.group_by.groups().len().max(1));
        let fill = |mut input: Batches| {
            let (execution, overflow, tables) =
                (Arc::clone(&execution), Arc::clone(&overflow), Arc::clone(&tables));
            async move {
                let mut table = execution.table(cap)?;
                while let Some(rows) = input.try_next().await? {
                    for start in (0..rows.num_rows()).step_by(step) {
                        let length = step.min(rows.num_rows() - start);
                        table.groups.update(&rows.slice(start, length))?;
                        table = execution.make_room(table, &overflow).await?;
                    }
                }
                tables.lock().extend((table.groups.len() > 0).then_some(table));
                Ok(())
            }
        };
        run_all(inputs.into_iter().map(fill).collect::<Vec<_>>()).await?;

        let mut tables: Vec<GroupTable> = std::mem::take(&mut tables.lock());
        if overflow.parts.lock().is_none() {
            if tables.is_empty() {
                let rows = merge(run.partitions_of(&self.without_input)?);
                return execution.output.forward(rows).await;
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
        let cap = if overflow.level == 0 { self.budget.share(Share::Partitions) } else { 0 };
        let new = || Arc::new(Partitions::new(&self.budget, overflow.level, cap));
        let parts = Arc::clone(overflow.parts.lock().get_or_insert_with(new));
        for states in batch::split(table.groups.into_states()?, self.budget.batch_bytes()) {
            let keys = &states.columns()[..self.grouping.key_schema.fields().len()];
            let keys = keys.iter().map(|key| normalize(&normalize_float_zero(key)));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let mut hashes = vec![0; states.num_rows()];
            create_hashes(&keys, &RandomState::with_seed(0x4752_4f55), &mut hashes)?;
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
                table.groups.merge(&states?)?;
                table = self.make_room(table, &overflow).await?;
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
        let results = table.groups.into_results()?;
        table.memory.resize(batch::held_bytes(&results));
        for rows in batch::split(results, self.budget.batch_bytes()) {
            self.output.emit(batch::compact(rows)?).await?;
        }
        Ok(())
    }
}

impl Operator for HashAggregateExec {
    const NAME: &'static str = "WeirAggregateExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        self.grouping.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(produce_for(self.partitions, &run.budget.clone(), |output| self.run(run, output)))
    }

    fn details(&self) -> String {
        let keys = self.grouping.group_by.expr().iter().map(|(key, _)| key).join(", ");
        let functions = self.grouping.functions.iter().map(|function| function.name()).join(", ");
        format!("gby=[{keys}], aggr=[{functions}]")
    }
}
