//! Estimating the memory of an aggregate that keeps a partition's values, as `median` does.
//! DataFusion's accumulators report too little of it.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::error::Result;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use hashbrown::HashSet;

use crate::engine::memory::{Budget, InputLimit, batch};
use crate::engine::stand_ins::aggregate::has_small_state;

/// An accumulator's values double as they grow, and are copied to be evaluated.
const COPIES: usize = 4;
/// What a distinct value takes in a hash set, apart from itself.
const ENTRY_BYTES: usize = 16;

/// What one function keeps of the rows of one partition.
pub(super) struct KeptValues<'a> {
    pub window: &'a PlainAggregateWindowExpr,
    /// The hashes of the values so far, if the function keeps only distinct ones.
    seen: Option<HashSet<u64>>,
    pub bytes: usize,
}

impl<'a> KeptValues<'a> {
    /// `None` unless the function keeps every value from the start of its partition.
    pub(super) fn of(function: &'a Arc<dyn WindowExpr>) -> Option<Self> {
        let window = function.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
        let (aggregate, name) =
            (window.get_aggregate_expr(), window.get_aggregate_expr().fun().name());
        let is_bounded = has_small_state(aggregate)
            || name.starts_with("approx_")
            || matches!(name, "min" | "max" | "first_value" | "last_value");
        let seen = aggregate.is_distinct().then(HashSet::new);
        (!is_bounded).then_some(Self { window, seen, bytes: 0 })
    }

    /// Counts the function's arguments for some more rows.
    pub(super) fn add(&mut self, values: &[ArrayRef], budget: &Budget) -> Result<()> {
        let count = values.first().map_or(0, |values| values.len());
        let mut added: usize = values.iter().map(|own| batch::array_bytes(own)).sum();
        if let Some(seen) = &mut self.seen {
            // Past the limit, only the size to advise is still wanted, so the set stops growing.
            let has_room = self.bytes <= budget.allowance(InputLimit::Group);
            let is_new =
                |hash: &u64| if has_room { seen.insert(*hash) } else { !seen.contains(hash) };
            let new = batch::hashes(values, count, 0)?.into_iter().filter(is_new).count();
            added = new * (ENTRY_BYTES + added / count.max(1));
        }
        self.bytes += COPIES * added;
        Ok(())
    }
}
