//! The hash table of an aggregate.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::function::Function;
use super::keys::GroupKeys;
use crate::engine::memory::{batch, rows_per_evaluation};

/// An accumulator that is made for each group may be large, so few are made between two checks.
const ROWS_BETWEEN_CHECKS: usize = 512;

/// What a hash aggregate computes.
pub(super) struct Grouping {
    pub keys: GroupKeys,
    pub functions: Vec<Function>,
    /// The held keys, and then each function's state.
    pub state_schema: SchemaRef,
    /// The keys, and then each function's result if it `gives_results`, or else its state.
    pub schema: SchemaRef,
    gives_results: bool,
    /// Whether the functions see each row only in the first of the grouping sets.
    pub counts_rows_once: bool,
}

impl Grouping {
    /// A grouping that gives its functions' states.
    pub(super) fn try_new(
        group_by: PhysicalGroupBy,
        functions: Vec<Function>,
        input: &Schema,
    ) -> Result<Self> {
        let keys = GroupKeys::try_new(group_by, input)?;
        let with_states = |keys: &Schema| {
            let fields = keys.fields().iter().chain(functions.iter().flat_map(|f| &f.state_fields));
            let nullable = fields.map(|field| Field::clone(field).with_nullable(true));
            Arc::new(Schema::new(Vec::from_iter(nullable)))
        };
        let (state_schema, schema) = (with_states(&keys.held_schema), with_states(&keys.schema));
        Ok(Self {
            keys,
            functions,
            state_schema,
            schema,
            gives_results: false,
            counts_rows_once: false,
        })
    }

    pub(super) fn giving_results(self, schema: SchemaRef) -> Self {
        Self { schema, gives_results: true, ..self }
    }

    /// How many rows to add to a table between two checks of its size.
    pub(super) fn rows_at_a_time(&self) -> usize {
        let may_be_large = self.functions.iter().any(|function| function.unreported_bytes > 0);
        let rows = if may_be_large { ROWS_BETWEEN_CHECKS } else { batch::MAX_ROWS };
        let exprs =
            self.keys.exprs().chain(self.functions.iter().flat_map(|function| &function.arguments));
        let rows = rows.min(rows_per_evaluation(exprs));
        // A row may start a group in each grouping set.
        rows.div_ceil(self.keys.group_by.groups().len().max(1))
    }

    /// Whether [`Self::states_of`] works, and is quicker than adding the rows to a table.
    pub(super) fn can_skip_table(&self) -> bool {
        self.keys.group_by.groups().len() <= 1
            && self.functions.iter().all(|function| function.unreported_bytes == 0)
    }

    /// Rows of [`Groups::into_states`] in which each row of the input is a group of its own.
    pub(super) fn states_of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = self.keys.evaluate(rows)?.concat();
        for function in &self.functions {
            let (arguments, passed) = function.evaluate(rows)?;
            columns.extend(match function.merges_states {
                true => arguments,
                false => {
                    (function.new_accumulator)()?.convert_to_state(&arguments, passed.as_ref())?
                }
            });
        }
        batch::assemble(Arc::clone(&self.state_schema), columns, rows.num_rows())
    }

    /// Turns some of the rows of [`Groups::into_output`] into the aggregate's own.
    pub(super) fn unpack(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (keys, values) = rows.columns().split_at(self.keys.held_count());
        let columns = [&self.keys.to_columns(keys)?, values].concat();
        batch::assemble(Arc::clone(&self.schema), columns, rows.num_rows())
    }
}

/// Group keys, and each function's state for each group.
pub(super) struct Groups {
    grouping: Arc<Grouping>,
    keys: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row of the latest batch.
    indices: Vec<usize>,
    /// The bytes of the arguments that accumulators have kept.
    kept: usize,
}

impl Groups {
    pub(super) fn try_new(grouping: &Arc<Grouping>) -> Result<Self> {
        let accumulators = grouping.functions.iter().map(|function| (function.new_accumulator)());
        Ok(Self {
            grouping: Arc::clone(grouping),
            keys: new_group_values(grouping.keys.held_schema.clone(), &GroupOrdering::None)?,
            accumulators: accumulators.collect::<Result<_>>()?,
            indices: vec![],
            kept: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let states: usize = self.accumulators.iter().map(|accumulator| accumulator.size()).sum();
        let unreported: usize = self.grouping.functions.iter().map(|f| f.unreported_bytes).sum();
        self.keys.size() + self.kept + states + unreported * self.len()
    }

    /// Adds rows of the input.
    pub(super) fn update(&mut self, rows: &RecordBatch) -> Result<()> {
        let Grouping { keys, functions, counts_rows_once, .. } = &*self.grouping;
        let mut inputs = vec![];
        for function in functions {
            let (mut arguments, passed) = function.evaluate(rows)?;
            self.kept += function.compact_kept(&mut arguments)?;
            inputs.push((function, arguments, passed));
        }
        for keys in keys.evaluate(rows)? {
            self.keys.intern(&keys, &mut self.indices)?;
            let (groups, count) = (&self.indices, self.keys.len());
            for (own, (function, values, passed)) in self.accumulators.iter_mut().zip(&mut inputs) {
                match function.merges_states {
                    true => own.merge_batch(values, groups, count)?,
                    false => own.update_batch(values, groups, passed.as_ref(), count)?,
                }
                if *counts_rows_once {
                    *passed = Some(BooleanArray::from(BooleanBuffer::new_unset(groups.len())));
                }
            }
        }
        Ok(())
    }

    /// Adds rows of [`Self::into_states`].
    pub(super) fn merge(&mut self, states: &RecordBatch) -> Result<()> {
        let (keys, states) = states.columns().split_at(self.grouping.keys.held_count());
        self.keys.intern(keys, &mut self.indices)?;
        let mut states = states.iter().cloned();
        for (accumulator, function) in self.accumulators.iter_mut().zip(&self.grouping.functions) {
            let mut state = Vec::from_iter(states.by_ref().take(function.state_fields.len()));
            self.kept += function.compact_kept(&mut state)?;
            accumulator.merge_batch(&state, &self.indices, self.keys.len())?;
        }
        Ok(())
    }

    pub(super) fn into_states(self) -> Result<RecordBatch> {
        let schema = self.grouping.state_schema.clone();
        self.into_batch(schema, |accumulator| accumulator.state(EmitTo::All))
    }

    /// The held keys, and then the columns that the aggregate gives for its functions.
    pub(super) fn into_output(self) -> Result<RecordBatch> {
        let Grouping { keys, schema, gives_results: true, .. } = &*self.grouping else {
            return self.into_states();
        };
        let results = &schema.fields()[keys.schema.fields().len()..];
        let schema = Arc::new(Schema::new([keys.held_schema.fields(), results].concat()));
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
