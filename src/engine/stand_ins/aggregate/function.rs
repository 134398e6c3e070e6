//! An aggregate function, as Weir's aggregates evaluate it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::GroupsAccumulator;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;

use crate::engine::memory::batch;

/// What a group takes in an accumulator that is made for each group, beyond what that reports.
const UNREPORTED_BYTES: usize = 256;

pub(super) type Expr = Arc<dyn PhysicalExpr>;
type NewAccumulator = Box<dyn Fn() -> Result<Box<dyn GroupsAccumulator>> + Send + Sync>;

pub(super) struct Function {
    pub name: String,
    /// The call that its accumulators come from, unless they are Weir's own.
    pub call: Option<Arc<AggregateFunctionExpr>>,
    pub new_accumulator: NewAccumulator,
    pub state_fields: Vec<FieldRef>,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    /// Whether the arguments are states that an earlier aggregate made, which are to be merged.
    pub merges_states: bool,
    /// Whether the accumulator keeps the arrays that it is given. It counts a string view among
    /// them as 16 bytes, however long the string.
    pub keeps_arguments: bool,
    /// The bytes of each group that the accumulator is not trusted to report.
    pub unreported_bytes: usize,
}

/// Whether a function's state has a size that does not grow with its input.
pub(crate) fn has_small_state(function: &AggregateFunctionExpr) -> bool {
    let is_small = |state: Vec<FieldRef>| state.iter().all(|field| !field.data_type().is_nested());
    !function.is_distinct()
        && function.fun().name() != "string_agg"
        && function.state_fields().is_ok_and(is_small)
}

/// Whether a function must be given each group's rows in the order of its `ORDER BY`.
pub(super) fn needs_order(function: &AggregateFunctionExpr) -> bool {
    let is_sketch = function.fun().name().starts_with("approx_percentile_cont");
    // Such a function, as `first_value` is, compares each row with the one that it holds.
    let picks_a_row = function.order_sensitivity().is_beneficial() && has_small_state(function);
    !function.order_bys().is_empty() && !picks_a_row && (function.is_distinct() || !is_sketch)
}

/// Starts to make a call of the same function with other arguments, and with no `DISTINCT` or
/// `ORDER BY`.
pub(super) fn plain_call(
    function: &AggregateFunctionExpr,
    arguments: Vec<Expr>,
    schema: &SchemaRef,
) -> AggregateExprBuilder {
    AggregateExprBuilder::new(Arc::new(function.fun().clone()), arguments)
        .schema(Arc::clone(schema))
        .alias(function.name())
        .with_ignore_nulls(function.ignore_nulls())
}

/// Adds a value to `columns`, unless it is there or is a constant. Returns the expression that
/// reads it from a batch in which those columns start at `first`.
pub(super) fn as_column(value: &Expr, columns: &mut Vec<Expr>, first: usize) -> Expr {
    if value.is::<Literal>() {
        return Arc::clone(value);
    }
    Arc::new(Column::new("value", first + position_in(columns, value)))
}

/// The position of a value among `columns`, to which it is added if need be.
pub(super) fn position_in(columns: &mut Vec<Expr>, value: &Expr) -> usize {
    columns.iter().position(|known| known == value).unwrap_or_else(|| {
        columns.push(Arc::clone(value));
        columns.len() - 1
    })
}

impl Function {
    /// One of DataFusion's functions, over the rows that it was planned for.
    pub(super) fn over_rows(
        function: &Arc<AggregateFunctionExpr>,
        filter: &Option<Expr>,
    ) -> Result<Self> {
        let order = function.order_bys().iter().map(|key| Arc::clone(&key.expr));
        let (own, is_vectorized) = (Arc::clone(function), function.groups_accumulator_supported());
        let new_accumulator = move || -> Result<Box<dyn GroupsAccumulator>> {
            if is_vectorized {
                return own.create_groups_accumulator();
            }
            let own = Arc::clone(&own);
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || own.create_accumulator())))
        };
        Ok(Self {
            name: function.name().to_owned(),
            call: Some(Arc::clone(function)),
            new_accumulator: Box::new(new_accumulator),
            state_fields: function.state_fields()?,
            arguments: function.expressions().into_iter().chain(order).collect(),
            filter: filter.clone(),
            merges_states: false,
            keeps_arguments: function.fun().name() == "array_agg",
            unreported_bytes: if is_vectorized { 0 } else { UNREPORTED_BYTES },
        })
    }

    /// The functions of an aggregate, over the rows that it was planned for.
    pub(super) fn all_of(aggregate: &AggregateExec) -> Result<Vec<Self>> {
        let calls = aggregate.aggr_expr().iter().zip(aggregate.filter_expr());
        calls.map(|(function, filter)| Self::over_rows(function, filter)).collect()
    }

    /// One of DataFusion's functions, merging the states that are in the next of some columns.
    pub(super) fn over_states(
        function: &Arc<AggregateFunctionExpr>,
        columns: &mut impl Iterator<Item = Expr>,
    ) -> Result<Self> {
        let own = Self::over_rows(function, &None)?;
        let arguments = columns.take(own.state_fields.len()).collect();
        Ok(Self { arguments, merges_states: true, ..own })
    }

    /// The arguments for each of some rows, and which of the rows pass the filter.
    pub(super) fn evaluate(
        &self,
        rows: &RecordBatch,
    ) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let passed = self.filter.as_ref().map(|filter| batch::passing(filter, rows)).transpose()?;
        Ok((batch::evaluate_all(&self.arguments, rows)?, passed.map(Into::into)))
    }

    /// Compacts the arrays that the accumulator will keep, and returns their bytes.
    pub(super) fn compact_kept(&self, arrays: &mut [ArrayRef]) -> Result<usize> {
        let mut bytes = 0;
        for values in arrays.iter_mut().filter(|_| self.keeps_arguments) {
            *values = batch::compact_array(values)?;
            bytes += batch::array_bytes(values);
        }
        Ok(bytes)
    }
}
