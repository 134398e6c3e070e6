//! Windows over a partition that is too large to hold.
//!
//! The partition is spooled, and read twice. The first reading finds what depends on all of it:
//! totals, and where its peer groups end. The second adds the results to the rows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Float64Array, RecordBatch, UInt64Array, new_empty_array,
};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::arrow::datatypes::{DataType, Schema, UInt64Type};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::total::total;
use super::{KeyStarts, WindowExec};
use crate::engine::exec::{Emitter, produce};
use crate::engine::memory::{Budget, Spool, Widths, batch};
use crate::engine::stand_ins::aggregate::has_small_state;
use crate::pause::pause;

/// For an `nth_value` further from its end than this, the partition is held.
const MAX_NTH: usize = 64;

/// How a function is evaluated without holding its partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// It needs only the rows of a frame.
    Running,
    /// Its frames reach to the end of the partition, so it runs from there to the start.
    Reversed,
    /// An aggregate of the whole partition.
    Total,
    /// A value of the whole partition, at most this many rows from one of its ends.
    End(usize),
    Ntile,
    PercentRank,
    CumeDist,
}

impl Method {
    /// `None` for a function that needs all of a partition's values at once.
    pub(super) fn of(function: &Arc<dyn WindowExpr>) -> Option<Self> {
        let frame = function.get_window_frame();
        let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
        if function.uses_bounded_memory() {
            return Some(Self::Running);
        }
        // A function such as `array_agg` would have its items in the wrong order.
        let sliding = function.as_any().downcast_ref::<SlidingAggregateWindowExpr>();
        if sliding.is_none_or(|own| has_small_state(own.get_aggregate_expr()))
            && function.get_reverse_expr().is_some_and(|own| own.uses_bounded_memory())
        {
            return Some(Self::Reversed);
        }
        let Some(standard) = function.as_any().downcast_ref::<StandardWindowExpr>() else {
            return (is_whole && function.as_any().is::<PlainAggregateWindowExpr>())
                .then_some(Self::Total);
        };
        let call = standard.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?;
        match call.fun().name() {
            "first_value" | "last_value" | "nth_value" if is_whole => {
                distance_from_end(function).map(Self::End)
            }
            "ntile" => Some(Self::Ntile),
            "percent_rank" => Some(Self::PercentRank),
            "cume_dist" => Some(Self::CumeDist),
            _ => None,
        }
    }
}

/// A function's results for the rows of one partition, after the first reading.
enum Results {
    Constant(ScalarValue),
    /// Every row's result. `unread` is what is left of the latest batch.
    Spooled {
        batches: Box<dyn Iterator<Item = Result<ArrayRef>> + Send>,
        unread: ArrayRef,
        /// The bytes of the widest result.
        widest: usize,
    },
    Ntile {
        buckets: u64,
    },
    /// `group` has the positions of the latest row's peers, and `starts` those of the first rows of
    /// the groups after the next.
    Peers {
        is_percent_rank: bool,
        starts: Box<dyn Iterator<Item = Result<u64>> + Send>,
        group: Range<u64>,
    },
}

impl WindowExec {
    /// Emits a partition, given the method of each function.
    pub(super) async fn emit_spilled(
        &self,
        partition: Spool,
        methods: &[Method],
        budget: &Budget,
        output: &Emitter,
    ) -> Result<()> {
        let width = self.schema.fields().len() - self.functions.len();
        let (mut fields, mut running) = (self.schema.fields()[..width].to_vec(), vec![]);
        let (partition, mut results) = (Arc::new(partition), vec![]);
        for (at, (function, &method)) in self.functions.iter().zip(methods).enumerate() {
            results.push(first_reading(function, method, &partition, budget).await?);
            if method == Method::Running {
                fields.push(Arc::clone(&self.schema.fields()[width + at]));
                running.push(Arc::clone(function));
            }
        }
        let count = partition.rows() as u64;
        let mut input =
            stream::iter((0..partition.batch_count()).map(move |at| partition.get(at))).boxed();
        if !running.is_empty() {
            let schema = Arc::new(Schema::new(fields));
            let (frames, budget) =
                (Self { functions: running, is_running: true, schema }, budget.clone());
            input = produce(|output| async move { frames.run_frames(input, budget, output).await });
        }
        let widest = |results: &Results| match results {
            Results::Constant(value) => value.size(),
            Results::Spooled { widest, .. } => *widest,
            _ => 0,
        };
        let (mut position, result_bytes) = (0, results.iter().flatten().map(widest).sum());
        while let Some(rows) = input.try_next().await? {
            let step = batch::rows_within(budget.batch_bytes(), result_bytes);
            for rows in batch::in_steps(rows, step) {
                let (_, mut columns, length) = rows.into_parts();
                let mut running = columns.split_off(width).into_iter();
                let positions = position..position + length as u64;
                for results in &mut results {
                    match results {
                        Some(results) => columns.push(results.at(positions.clone(), count)?),
                        None => columns.extend(running.next()),
                    }
                }
                position = positions.end;
                output.emit(batch::assemble(self.schema.clone(), columns, length)?).await?;
            }
        }
        Ok(())
    }
}

/// Returns `None` for a running function.
async fn first_reading(
    function: &Arc<dyn WindowExpr>,
    method: Method,
    partition: &Arc<Spool>,
    budget: &Budget,
) -> Result<Option<Results>> {
    Ok(Some(match method {
        Method::Running => return Ok(None),
        Method::Reversed => from_the_end(function, partition, budget).await?,
        Method::Total => Results::Constant(total(function, partition, budget).await?),
        Method::End(distance) => Results::Constant(end_value(function, distance, partition).await?),
        Method::Ntile => {
            let buckets = &function.evaluate_args(&partition.get(0)?)?[0];
            let buckets = ScalarValue::try_from_array(buckets, 0)?.cast_to(&DataType::UInt64)?;
            Results::Ntile { buckets: u64::try_from(buckets)?.max(1) }
        }
        Method::PercentRank | Method::CumeDist => Results::Peers {
            is_percent_rank: method == Method::PercentRank,
            starts: peer_starts(function, partition, budget).await?,
            group: 0..0,
        },
    }))
}

/// Evaluates a function's mirror image on the partition's rows, last to first.
async fn from_the_end(
    function: &Arc<dyn WindowExpr>,
    partition: &Arc<Spool>,
    budget: &Budget,
) -> Result<Results> {
    let (field, input) = (function.field()?, partition.get(0)?.schema());
    let schema = Arc::new(Schema::new([input.fields(), &[Arc::clone(&field)][..]].concat()));
    let functions = Vec::from_iter(function.get_reverse_expr());
    let (frames, rows) =
        (WindowExec { functions, is_running: true, schema }, Arc::clone(partition));
    let (rows, own_budget) = (stream::iter(backwards(rows)).boxed(), budget.clone());
    let mut rows =
        produce(|output| async move { frames.run_frames(rows, own_budget, output).await });
    let (mut results, mut widest) = (Spool::new(budget, "Weir window", 0), 0);
    while let Some(rows) = rows.try_next().await? {
        let rows = rows.project(&[input.fields().len()])?;
        widest = Widths::of(&rows).widest().max(widest);
        results.push(rows)?;
    }
    let batches = backwards(Arc::new(results)).map_ok(|rows| Arc::clone(rows.column(0)));
    let unread = new_empty_array(field.data_type());
    Ok(Results::Spooled { batches: Box::new(batches), unread, widest })
}

fn backwards(spool: Arc<Spool>) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    (0..spool.batch_count()).rev().map(move |at| {
        let rows = spool.get(at)?;
        let order = Vec::from_iter((0..rows.num_rows()).rev().map(|row| (0, row)));
        batch::gather(&[rows], &order)
    })
}

/// How far from an end of its partition `first_value`, `last_value` or `nth_value` looks.
fn distance_from_end(function: &Arc<dyn WindowExpr>) -> Option<usize> {
    let [_, n] = &function.expressions()[..] else { return Some(1) };
    let n = n.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()?;
    Some(i64::try_from(n).ok()?.unsigned_abs() as usize).filter(|n| (1..=MAX_NTH).contains(n))
}

/// Evaluates a function on only the rows that it could choose, whether or not it ignores nulls.
/// They are among the `distance` nearest to each end.
async fn end_value(
    function: &Arc<dyn WindowExpr>,
    distance: usize,
    partition: &Spool,
) -> Result<ScalarValue> {
    let candidates = |rows: RecordBatch| {
        let nulls = function.evaluate_args(&rows)?[0].logical_nulls();
        let is_valid = |&row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let (all, mut ends) = (0..rows.num_rows(), BTreeSet::new());
        ends.extend(all.clone().take(distance).chain(all.clone().rev().take(distance)));
        let valid = all.filter(is_valid);
        ends.extend(valid.clone().take(distance).chain(valid.rev().take(distance)));
        batch::gather(&[rows], &Vec::from_iter(ends.into_iter().map(|row| (0, row))))
    };
    let mut ends = RecordBatch::new_empty(partition.get(0)?.schema());
    for rows in partition.batches() {
        ends = candidates(concat_batches(&ends.schema(), [&ends, &candidates(rows?)?])?)?;
        pause().await;
    }
    ScalarValue::try_from_array(&function.evaluate(&ends)?, 0)
}

/// The position of the first row of each peer group, apart from the first group.
async fn peer_starts(
    function: &Arc<dyn WindowExpr>,
    partition: &Spool,
    budget: &Budget,
) -> Result<Box<dyn Iterator<Item = Result<u64>> + Send>> {
    let keys = Vec::from_iter(function.order_by().iter().map(|key| Arc::clone(&key.expr)));
    let mut finder = KeyStarts::try_new(&keys, &partition.get(0)?.schema())?;
    let (mut starts, mut position) = (Spool::new(budget, "Weir window", 0), 0);
    for rows in partition.batches() {
        let rows = rows?;
        let found = finder.within(&rows)?.into_iter().map(|row| position + row as u64);
        let found: ArrayRef = Arc::new(UInt64Array::from_iter_values(found.filter(|&at| at > 0)));
        starts.push(RecordBatch::try_from_iter([("start", found)])?)?;
        position += rows.num_rows() as u64;
        pause().await;
    }
    let numbers = |rows: RecordBatch| rows.column(0).as_primitive::<UInt64Type>().values().to_vec();
    Ok(Box::new(starts.into_batches().map_ok(numbers).flatten_ok()))
}

impl Results {
    /// The results of the next rows, which are at these `positions` among `count`.
    fn at(&mut self, positions: Range<u64>, count: u64) -> Result<ArrayRef> {
        Ok(match self {
            Self::Constant(value) => {
                value.to_array_of_size((positions.end - positions.start) as usize)?
            }
            Self::Spooled { batches, unread, .. } => {
                let wanted = (positions.end - positions.start) as usize;
                while unread.len() < wanted {
                    let Some(next) = batches.next() else {
                        return internal_err!("a window has fewer results than rows");
                    };
                    *unread = batch::compact_array(&concat(&[&**unread, &*next?])?)?;
                }
                let rest = unread.slice(wanted, unread.len() - wanted);
                std::mem::replace(unread, rest).slice(0, wanted)
            }
            Self::Ntile { buckets } => {
                // The first `larger` buckets have one row more than the rest.
                let (size, larger) = (count / *buckets, count % *buckets);
                let bucket = |row: u64| match row.checked_sub(larger * (size + 1)) {
                    Some(later) => larger + later / size + 1,
                    None => row / (size + 1) + 1,
                };
                Arc::new(UInt64Array::from_iter_values(positions.map(bucket)))
            }
            Self::Peers { is_percent_rank, starts, group } => {
                let share = |row: u64| {
                    if row == group.end {
                        *group = row..starts.next().unwrap_or(Ok(count))?;
                    }
                    Ok(match is_percent_rank {
                        true => group.start as f64 / (count - 1).max(1) as f64,
                        false => group.end as f64 / count as f64,
                    })
                };
                Arc::new(Float64Array::from(positions.map(share).collect::<Result<Vec<_>>>()?))
            }
        })
    }
}
