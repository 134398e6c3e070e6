//! The stand-in for `RecursiveQueryExec`, which holds a round's rows, and all distinct rows so far,
//! in memory.

mod seen;
mod work_table;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use futures::TryStreamExt;

use self::seen::SeenRows;
use self::work_table::WorkTable;
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, produce};
use crate::engine::memory::{Share, Spool, batch};
use crate::pause::pause;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(query) = plan.downcast_ref::<RecursiveQueryExec>() else { return Ok(None) };
    let (table, mut is_replaced) = (WorkTable::new(plan.schema()), true);
    let replace = |node: Plan| {
        if node.downcast_ref::<WorkTableExec>().is_none_or(|scan| scan.name() != query.name()) {
            return Ok(Transformed::no(node));
        }
        let scan = table.scan_of(node.schema());
        is_replaced &= scan.is_some();
        Ok(scan.map_or(Transformed::no(node), Transformed::yes))
    };
    let term = Arc::clone(query.recursive_term()).transform_up(replace)?.data;
    let (name, is_distinct) = (query.name().to_owned(), query.is_distinct());
    let inputs = vec![Arc::clone(query.static_term()), term];
    Ok(is_replaced.then(|| RecursiveExec { name, is_distinct, table }.over(inputs)))
}

/// Gives the rows of its first input, and then runs its second on the rows of the round before,
/// until a round has none.
///
/// The rows of two rounds are held in an eighth of the limit, and then on disk. For `UNION`, so are
/// the [rows that have been seen](SeenRows).
pub(crate) struct RecursiveExec {
    name: String,
    is_distinct: bool,
    table: WorkTable,
}

impl RecursiveExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (budget, schema) = (&run.budget, self.schema());
        let mut seen = self.is_distinct.then(|| SeenRows::try_new(&schema, budget)).transpose()?;
        let mut input = run.input(0)?;
        loop {
            let mut round = Spool::new(budget, "Weir work table", budget.share(Share::Spool));
            while let Some(rows) = input.try_next().await? {
                let (_, columns, count) = rows.into_parts();
                let mut rows = batch::assemble(Arc::clone(&schema), columns, count)?;
                if let Some(seen) = &mut seen {
                    rows = seen.new_among(rows)?;
                }
                round.push(rows.clone())?;
                output.emit(rows).await?;
            }
            if let Some(seen) = &mut seen
                && let Some(mut new) = seen.new_among_deferred(&run)?
            {
                while let Some(rows) = new.try_next().await? {
                    seen.add_spilled(rows.clone())?;
                    round.push(rows.clone())?;
                    output.emit(rows).await?;
                }
            }
            if round.rows() == 0 {
                return Ok(());
            }
            let term = reset_plan_states(Arc::clone(run.input_plan(1)))?;
            input = self.table.filled(&run, Arc::new(round.into())).stream(term)?;
            pause().await;
        }
    }
}

impl Operator for RecursiveExec {
    const NAME: &'static str = "WeirRecursiveExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.table.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("name={}, is_distinct={}", self.name, self.is_distinct)
    }
}
