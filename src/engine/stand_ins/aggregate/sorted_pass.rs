//! One sort of an aggregate's rows, and the functions that are evaluated in its order.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortOptions, filter};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::function::{Expr, Function, as_column, needs_order, plain_call, position_in};
use super::keys::GroupKeys;
use super::percentile::{Percentile, PercentileValues, is_percentile};
use crate::engine::memory::{
    Budget, Coalescer, InputLimit, KeyChanges, Reservation, SortKeys, Sorter, Spool, batch,
};
use crate::pause::pause;

pub(super) struct Pass {
    input: SchemaRef,
    key_schema: SchemaRef,
    /// What is sorted of each input row, after its keys.
    pub values: Vec<Expr>,
    /// The order within a group, by positions in `values`.
    order: Vec<(usize, SortOptions)>,
    calls: Vec<Call>,
}

/// A function whose arguments are over the sorted rows.
struct Call {
    function: Function,
    /// Whether it is given only the first of the rows that tie in the order.
    is_distinct: bool,
    percentile: Option<Percentile>,
}

/// A pass whose rows are being sorted.
pub(super) struct PassSort<'a> {
    pass: &'a Pass,
    schema: SchemaRef,
    sorter: Sorter,
}

/// A call's arguments for a sorted batch, and the rows that it takes, unless it takes all.
type CallArguments = (Vec<ArrayRef>, Option<BooleanArray>);

impl Pass {
    pub(super) fn new(keys: &GroupKeys, order: &[PhysicalSortExpr], input: &SchemaRef) -> Self {
        let mut values = vec![];
        let order = order.iter().map(|key| (position_in(&mut values, &key.expr), key.options));
        let (order, key_schema) = (order.collect(), Arc::clone(&keys.held_schema));
        Self { input: Arc::clone(input), key_schema, values, order, calls: vec![] }
    }

    /// Adds a function, and returns its position among those of this pass.
    pub(super) fn add(
        &mut self,
        original: &Arc<AggregateFunctionExpr>,
        filter: &Option<Expr>,
    ) -> Result<usize> {
        let mut call = plain_call(original, original.expressions(), &self.input);
        // The order of an ordered-set function, such as a percentile, is one of its arguments.
        if !needs_order(original)
            || original.fun().supports_within_group_clause()
            || is_percentile(original)
        {
            call = call.order_by(original.order_bys().to_vec());
        }
        let call = Arc::new(call.build()?);
        let mut function = Function::over_rows(&call, filter)?;
        for value in function.arguments.iter_mut().chain(&mut function.filter) {
            *value = as_column(value, &mut self.values, self.key_schema.fields().len());
        }
        let percentile = is_percentile(&call).then(|| Percentile::new(&call, &self.input));
        self.calls.push(Call { function, is_distinct: original.is_distinct(), percentile });
        Ok(self.calls.len() - 1)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().map(|call| &*call.function.name)
    }

    /// The number of columns in its results: the held keys, and one for each function.
    pub(super) fn width(&self) -> usize {
        self.key_count() + self.calls.len()
    }

    fn key_count(&self) -> usize {
        self.key_schema.fields().len()
    }

    /// The sort by the keys, and then by so many columns of the order.
    fn sort_keys(&self, schema: &Schema, order_columns: usize) -> Result<Arc<SortKeys>> {
        let keys = (0..self.key_count()).map(|key| (key, SortOptions::default()));
        let order =
            self.order[..order_columns].iter().map(|&(at, way)| (self.key_count() + at, way));
        SortKeys::try_new(schema, keys.chain(order).collect())
    }

    pub(super) fn start(&self, budget: &Budget, cap: usize) -> Result<PassSort<'_>> {
        let mut fields = self.key_schema.fields().to_vec();
        for value in &self.values {
            fields.push(Arc::new(Field::new("value", value.data_type(&self.input)?, true)));
        }
        let schema = Arc::new(Schema::new(fields));
        let sorter = Sorter::new(budget, cap, self.sort_keys(&schema, self.order.len())?);
        Ok(PassSort { pass: self, schema, sorter })
    }

    /// `untied` has the rows that differ in the order from the row before, if any call needs that.
    fn arguments(
        &self,
        rows: &RecordBatch,
        untied: Option<BooleanBuffer>,
    ) -> Result<Vec<CallArguments>> {
        let arguments = |call: &Call| {
            let (values, passed) = call.function.evaluate(rows)?;
            Ok(match (passed, untied.as_ref().filter(|_| call.is_distinct)) {
                (Some(passed), Some(untied)) => (values, Some((passed.values() & untied).into())),
                (passed, untied) => (values, passed.or(untied.cloned().map(Into::into))),
            })
        };
        self.calls.iter().map(arguments).collect()
    }

    /// The results of the groups that lie between one of `starts` and the next.
    fn whole_groups(
        &self,
        rows: &RecordBatch,
        arguments: &[CallArguments],
        starts: &[usize],
    ) -> Result<RecordBatch> {
        let (range, count) = (starts[0]..starts[starts.len() - 1], starts.len() - 1);
        let groups = starts.windows(2).enumerate();
        let groups = groups.flat_map(|(group, ends)| std::iter::repeat_n(group, ends[1] - ends[0]));
        let groups = Vec::from_iter(groups);
        let mut columns = self.keys_at(rows, &starts[..count])?;
        for (call, arguments) in self.calls.iter().zip(arguments) {
            let (mut own, (values, passed)) =
                ((call.function.new_accumulator)()?, slice(arguments, &range));
            own.update_batch(&values, &groups, passed.as_ref(), count)?;
            columns.push(own.evaluate(EmitTo::All)?);
        }
        results(columns)
    }

    fn keys_at(&self, rows: &RecordBatch, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        let keys = rows.project(&Vec::from_iter(0..self.key_count()))?;
        let positions = Vec::from_iter(positions.iter().map(|&row| (0, row)));
        Ok(batch::gather(&[keys], &positions)?.columns().to_vec())
    }
}

fn slice((values, passed): &CallArguments, rows: &Range<usize>) -> CallArguments {
    let values = values.iter().map(|values| values.slice(rows.start, rows.len()));
    (values.collect(), passed.as_ref().map(|passed| passed.slice(rows.start, rows.len())))
}

fn results(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|own| ("value", own, true)),
    )?)
}

impl PassSort<'_> {
    pub(super) async fn push(&mut self, keys: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        let columns = [keys, &batch::evaluate_all(&self.pass.values, rows)?].concat();
        self.sorter.push_in_parallel(RecordBatch::try_new(self.schema.clone(), columns)?).await
    }

    /// Evaluates the functions, and adds a row for each group to `spool`.
    pub(super) async fn finish(self, mut spool: Spool, budget: &Budget) -> Result<Spool> {
        let Self { pass, schema, sorter } = self;
        let mut group_starts = KeyChanges::new(pass.sort_keys(&schema, 0)?);
        let mut value_starts = KeyChanges::new(pass.sort_keys(&schema, pass.order.len())?);
        let has_distinct = pass.calls.iter().any(|call| call.is_distinct);
        let mut coalescer = Coalescer::new(budget.batch_bytes());
        let mut keep =
            |rows| coalescer.push(rows)?.into_iter().try_for_each(|rows| spool.push(rows));
        let mut open: Option<OpenGroup> = None;
        for rows in sorter.finish().await? {
            let rows = rows?;
            let untied = has_distinct.then(|| value_starts.within(&rows)).transpose()?;
            let arguments = pass.arguments(&rows, untied)?;
            let starts = Vec::from_iter(group_starts.within(&rows)?.set_indices());
            if let Some(group) = &mut open {
                group.add(
                    &arguments,
                    0..starts.first().copied().unwrap_or(rows.num_rows()),
                    budget,
                )?;
            }
            if let Some(&last) = starts.last() {
                if let Some(ended) = open.take() {
                    keep(ended.finish(budget).await?)?;
                }
                if starts.len() > 1 {
                    keep(pass.whole_groups(&rows, &arguments, &starts)?)?;
                }
                let group = OpenGroup::try_new(pass, pass.keys_at(&rows, &[last])?, budget)?;
                open.insert(group).add(&arguments, last..rows.num_rows(), budget)?;
            }
            pause().await;
        }
        if let Some(ended) = open {
            keep(ended.finish(budget).await?)?;
        }
        coalescer.flush()?.into_iter().try_for_each(|rows| spool.push(rows))?;
        Ok(spool)
    }
}

/// The last group of a batch, which the next batch may go on with.
struct OpenGroup<'a> {
    keys: Vec<ArrayRef>,
    states: Vec<(&'a Function, State<'a>)>,
    /// The bytes of the arguments that accumulators have kept.
    kept: usize,
    memory: Reservation,
}

enum State<'a> {
    Accumulator(Box<dyn GroupsAccumulator>),
    Percentile(&'a Percentile, PercentileValues),
}

impl<'a> OpenGroup<'a> {
    fn try_new(pass: &'a Pass, keys: Vec<ArrayRef>, budget: &Budget) -> Result<Self> {
        let start = |call: &'a Call| {
            let state = match &call.percentile {
                Some(percentile) => State::Percentile(percentile, PercentileValues::new(budget)),
                None => State::Accumulator((call.function.new_accumulator)()?),
            };
            Ok((&call.function, state))
        };
        let states = pass.calls.iter().map(start).collect::<Result<_>>()?;
        Ok(Self { keys, states, kept: 0, memory: budget.hold("Weir aggregate", 0) })
    }

    fn add(
        &mut self,
        arguments: &[CallArguments],
        rows: Range<usize>,
        budget: &Budget,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut bytes = 0;
        for ((function, state), arguments) in self.states.iter_mut().zip(arguments) {
            let (mut values, passed) = slice(arguments, &rows);
            match state {
                State::Percentile(_, own) => own.push(&values[0], passed.as_ref())?,
                State::Accumulator(own) => {
                    // Only the rows that pass are kept, so only they may count against the limit.
                    let mut count = rows.len();
                    if passed.as_ref().is_some_and(|passed| passed.true_count() == 0) {
                        // With no filter, an update of no rows would count as giving the group a value.
                        let (first, passed) = slice(arguments, &(rows.start..rows.start + 1));
                        own.update_batch(&first, &[0], passed.as_ref(), 1)?;
                        bytes += own.size();
                        continue;
                    } else if let Some(passed) = &passed {
                        values = values
                            .iter()
                            .map(|own| filter(own, passed))
                            .collect::<Result<_, _>>()?;
                        count = passed.true_count();
                    }
                    self.kept += function.compact_kept(&mut values)?;
                    own.update_batch(&values, &vec![0; count], None, 1)?;
                    bytes += own.size();
                }
            }
        }
        self.memory.resize(2 * (self.kept + bytes));
        budget.admit(InputLimit::Group, self.memory.size(), "a group of an aggregate")
    }

    async fn finish(self, budget: &Budget) -> Result<RecordBatch> {
        let mut columns = self.keys;
        for (_, state) in self.states {
            columns.push(match state {
                State::Accumulator(mut own) => own.evaluate(EmitTo::All)?,
                State::Percentile(percentile, values) => percentile.of(values, budget).await?,
            });
        }
        results(columns)
    }
}
