//! The hash table of an aggregate.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateMode, PhysicalGroupBy, aggregate_expressions, evaluate_group_by,
    evaluate_many,
};

use crate::engine::memory::batch;

/// What an aggregate computes.
pub(super) struct Grouping {
    pub group_by: PhysicalGroupBy,
    pub functions: Vec<Arc<AggregateFunctionExpr>>,
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
    /// The arguments of each function: over the input, and over a batch of states.
    arguments: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    states: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    /// The leading columns of states and of results.
    pub key_schema: SchemaRef,
    state_schema: SchemaRef,
    pub schema: SchemaRef,
}

impl Grouping {
    /// The grouping of a partial aggregate whose final phase returns `schema`.
    pub(crate) fn try_new(partial: &AggregateExec, schema: SchemaRef) -> Result<Self> {
        let (group_by, functions) = (partial.group_expr().clone(), partial.aggr_expr().to_vec());
        let key_count = group_by.num_group_exprs();
        Ok(Self {
            filters: partial.filter_expr().to_vec(),
            arguments: aggregate_expressions(&functions, &AggregateMode::Partial, 0)?,
            states: aggregate_expressions(&functions, &AggregateMode::Final, key_count)?,
            key_schema: group_by.group_schema(&partial.input().schema())?,
            state_schema: partial.schema(),
            group_by,
            functions,
            schema,
        })
    }
}

/// Group keys, and each function's state for each group, in DataFusion's own accumulators.
pub(super) struct Groups {
    grouping: Arc<Grouping>,
    keys: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row of the latest batch.
    indices: Vec<usize>,
    /// The bytes of the arguments that accumulators have kept.
    kept: usize,
}

/// Whether a function's accumulator keeps the arrays that it is given. It counts a string view
/// among them as 16 bytes, however long the string.
fn keeps_arguments(function: &AggregateFunctionExpr) -> bool {
    function.fun().name() == "array_agg" && !function.is_distinct()
}

impl Groups {
    pub(crate) fn try_new(grouping: &Arc<Grouping>) -> Result<Self> {
        let accumulator = |function: &Arc<AggregateFunctionExpr>| {
            if function.groups_accumulator_supported() {
                return function.create_groups_accumulator();
            }
            let function = Arc::clone(function);
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
        };
        Ok(Self {
            grouping: Arc::clone(grouping),
            keys: new_group_values(grouping.key_schema.clone(), &GroupOrdering::None)?,
            accumulators: grouping.functions.iter().map(accumulator).collect::<Result<_>>()?,
            indices: vec![],
            kept: 0,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        let states: usize = self.accumulators.iter().map(|accumulator| accumulator.size()).sum();
        self.keys.size() + self.kept + states
    }

    /// Adds rows of the input.
    pub(super) fn update(&mut self, rows: &RecordBatch) -> Result<()> {
        let Grouping { group_by, filters, arguments, .. } = &*self.grouping;
        let arguments = Self::evaluate(&self.grouping, arguments, rows, &mut self.kept)?;
        let evaluate = |filter| batch::evaluate(filter, rows);
        let filters = filters.iter().map(|filter| filter.as_ref().map(evaluate).transpose());
        let filters = filters.collect::<Result<Vec<_>>>()?;
        for keys in evaluate_group_by(group_by, rows)? {
            self.keys.intern(&keys, &mut self.indices)?;
            let inputs = arguments.iter().zip(&filters);
            for (accumulator, (arguments, filter)) in self.accumulators.iter_mut().zip(inputs) {
                let filter = filter.as_ref().map(|filter| as_boolean_array(filter)).transpose()?;
                accumulator.update_batch(arguments, &self.indices, filter, self.keys.len())?;
            }
        }
        Ok(())
    }

    /// Adds rows of [`Self::into_states`].
    pub(super) fn merge(&mut self, states: &RecordBatch) -> Result<()> {
        let keys = &states.columns()[..self.grouping.key_schema.fields().len()];
        self.keys.intern(keys, &mut self.indices)?;
        let states = Self::evaluate(&self.grouping, &self.grouping.states, states, &mut self.kept)?;
        self.accumulators.iter_mut().zip(states).try_for_each(|(accumulator, state)| {
            accumulator.merge_batch(&state, &self.indices, self.keys.len())
        })
    }

    /// Evaluates each function's arguments, and adds those that will be kept to `kept`.
    fn evaluate(
        grouping: &Grouping,
        arguments: &[Vec<Arc<dyn PhysicalExpr>>],
        rows: &RecordBatch,
        kept: &mut usize,
    ) -> Result<Vec<Vec<ArrayRef>>> {
        let mut arguments = evaluate_many(arguments, rows)?;
        let functions = grouping.functions.iter().zip(&mut arguments);
        let keeping = functions.filter(|(function, _)| keeps_arguments(function));
        for values in keeping.flat_map(|(_, arrays)| arrays) {
            *values = batch::compact_array(values)?;
            *kept += batch::array_bytes(values);
        }
        Ok(arguments)
    }

    pub(super) fn into_states(self) -> Result<RecordBatch> {
        let schema = self.grouping.state_schema.clone();
        self.into_batch(schema, |accumulator| accumulator.state(EmitTo::All))
    }

    pub(super) fn into_results(self) -> Result<RecordBatch> {
        let schema = self.grouping.schema.clone();
        self.into_batch(schema, |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All)?]))
    }

    fn into_batch(
        mut self,
        schema: SchemaRef,
        emit: impl Fn(&mut dyn GroupsAccumulator) -> Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let rows = self.len();
        if rows == 0 {
            return Ok(RecordBatch::new_empty(schema));
        }
        let mut columns = self.keys.emit(EmitTo::All)?;
        drop(self.keys);
        for mut accumulator in self.accumulators {
            columns.extend(emit(&mut *accumulator)?);
        }
        batch::assemble(schema, columns, rows)
    }
}
