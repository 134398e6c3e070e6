//! The stand-in for `row_number() OVER (PARTITION BY … ORDER BY …) = 1`, which keeps one row for
//! each key by hash, where the window would sort them all.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::internal_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator, Operator as Op};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal, lit};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::scalar::ScalarValue;

use super::function::{Expr, Function, position_in};
use super::groups::Grouping;
use super::hash::HashAggregateExec;
use crate::engine::exec::{Operator, Plan};
use crate::engine::memory::batch;
use crate::engine::stand_ins::project::project_as;

/// Replaces the window under a filter that keeps only its first rows. The filter stays.
pub(crate) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(filter) = plan.downcast_ref::<FilterExec>() else { return Ok(None) };
    for number in split_conjunction(filter.predicate()).into_iter().filter_map(at_most_one) {
        if let Some(input) = with_first_rows(filter.input(), number, config)? {
            return replace_children_if_necessary(Arc::clone(plan), vec![input]).map(Some);
        }
    }
    Ok(None)
}

/// The column that a condition keeps at one or below.
fn at_most_one(condition: &Expr) -> Option<usize> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let (left, bound) = (comparison.left(), comparison.right().downcast_ref::<Literal>()?.value());
    let is_exact = |kind: &DataType| kind.is_integer() || kind.is_decimal();
    let cast = left.downcast_ref::<CastExpr>().filter(|cast| is_exact(cast.cast_type()));
    let column = cast.map_or(left, CastExpr::expr).downcast_ref::<Column>()?;
    let is = |number: i64| {
        ScalarValue::from(number).cast_to(&bound.data_type()).is_ok_and(|own| own == *bound)
    };
    let keeps_first = match comparison.op() {
        Op::Eq | Op::LtEq => is(1),
        Op::Lt => is(2),
        _ => false,
    };
    keeps_first.then(|| column.index())
}

/// A plan of only the rows of `plan` in which the column `number` is one, if that is a row number.
fn with_first_rows(plan: &Plan, number: usize, config: &ConfigOptions) -> Result<Option<Plan>> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let Some(column) = projection.expr()[number].expr.downcast_ref::<Column>() else {
            return Ok(None);
        };
        let input = with_first_rows(projection.input(), column.index(), config)?;
        return input
            .map(|own| replace_children_if_necessary(Arc::clone(plan), vec![own]))
            .transpose();
    }
    let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() else { return Ok(None) };
    let (input, schema) = (window.input(), window.input().schema());
    let [function] = window.window_expr() else { return Ok(None) };
    if number != schema.fields().len()
        || !is_row_number(&**function)
        || function.partition_by().is_empty()
    {
        return Ok(None);
    }

    // A column that is a key is held only as that. The others, and the order, are the state.
    let keys = function.partition_by();
    let (mut values, mut positions) = (vec![], vec![]);
    for (at, field) in schema.fields().iter().enumerate() {
        let column: Expr = Arc::new(Column::new(field.name(), at));
        let key = keys.iter().position(|key| key == &column && !field.data_type().is_floating());
        positions.push(key.unwrap_or_else(|| keys.len() + position_in(&mut values, &column)));
    }
    let order = function.order_by().iter().map(|key| {
        let field = SortField::new_with_options(key.expr.data_type(&schema)?, key.options);
        Ok((position_in(&mut values, &key.expr), field))
    });
    let (order, sort_fields): (Vec<_>, Vec<_>) = order.collect::<Result<_>>()?;
    if values.is_empty() || !RowConverter::supports_fields(&sort_fields) {
        return Ok(None);
    }
    let field = |value: &Expr| Ok(Arc::new(Field::new("value", value.data_type(&schema)?, true)));
    let state_fields: Vec<FieldRef> = values.iter().map(field).collect::<Result<_>>()?;
    let layout = Arc::new(RowLayout {
        schema: Arc::new(Schema::new(state_fields.clone())),
        order,
        converter: RowConverter::new(sort_fields)?,
    });
    let first_row = Function {
        name: format!("first row by [{}]", itertools::join(function.order_by(), ", ")),
        call: None,
        new_accumulator: Box::new(move || Ok(Box::new(FirstRows::new(&layout)))),
        state_fields,
        arguments: values,
        filter: None,
        merges_states: false,
        keeps_arguments: false,
        unreported_bytes: 0,
    };
    let keys = keys.iter().map(|key| (Arc::clone(key), key.to_string()));
    let grouping =
        Grouping::try_new(PhysicalGroupBy::new_single(keys.collect()), vec![first_row], &schema)?;
    let columns = positions
        .into_iter()
        .map(|at| Arc::new(Column::new(grouping.schema.field(at).name(), at)) as Expr);
    let columns = Vec::from_iter(columns.chain([lit(1u64)]));
    let partitions = config.execution.target_partitions;
    let rows = HashAggregateExec::new(grouping, partitions).over(vec![Arc::clone(input)]);
    Ok(Some(project_as(columns, rows, plan)))
}

fn is_row_number(function: &dyn WindowExpr) -> bool {
    let standard = function.as_any().downcast_ref::<StandardWindowExpr>();
    let call = standard.and_then(|own| own.get_standard_func_expr().as_any().downcast_ref());
    call.is_some_and(|call: &WindowUDFExpr| call.fun().inner().is::<RowNumber>())
}

/// The columns of the rows that are kept, and those among them that rows are ordered by.
struct RowLayout {
    schema: SchemaRef,
    order: Vec<usize>,
    converter: RowConverter,
}

/// An accumulator whose state is a group's first row.
struct FirstRows {
    layout: Arc<RowLayout>,
    /// Batches that have, or once had, a first row, and the keys that order their rows.
    batches: Vec<RecordBatch>,
    keys: Vec<Rows>,
    /// For each group, the batch and the row of its first so far.
    first: Vec<(usize, usize)>,
    held_rows: usize,
    held_bytes: usize,
}

impl FirstRows {
    fn new(layout: &Arc<RowLayout>) -> Self {
        let (batches, keys, first) = Default::default();
        Self { layout: Arc::clone(layout), batches, keys, first, held_rows: 0, held_bytes: 0 }
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<()> {
        let keys =
            self.layout.converter.convert_columns(rows.project(&self.layout.order)?.columns())?;
        self.held_rows += rows.num_rows();
        self.held_bytes += batch::held_bytes(&rows) + keys.size();
        self.batches.push(rows);
        self.keys.push(keys);
        Ok(())
    }

    /// Takes each group's first row, and lets go of the rest.
    fn take_first_rows(&mut self) -> Result<RecordBatch> {
        let Self { batches, first, .. } = std::mem::replace(self, Self::new(&self.layout));
        batch::gather(&batches, &first)
    }
}

impl GroupsAccumulator for FirstRows {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.merge_batch(values, groups, group_count)
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        const NONE: (usize, usize) = (usize::MAX, 0);
        self.hold(batch::compact(RecordBatch::try_new(
            self.layout.schema.clone(),
            values.to_vec(),
        )?)?)?;
        self.first.resize(count, NONE);
        let (newest, is_ordered) = (self.batches.len() - 1, !self.layout.order.is_empty());
        for (row, &group) in groups.iter().enumerate() {
            let (at, first) = self.first[group];
            if at == NONE.0 || is_ordered && self.keys[newest].row(row) < self.keys[at].row(first) {
                self.first[group] = (newest, row);
            }
        }
        if self.held_rows > 4 * count {
            let rows = self.take_first_rows()?;
            self.first = (0..count).map(|row| (0, row)).collect();
            self.hold(rows)?;
        }
        Ok(())
    }

    fn state(&mut self, _: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(self.take_first_rows()?.columns().to_vec())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(values.to_vec())
    }

    fn evaluate(&mut self, _: EmitTo) -> Result<ArrayRef> {
        internal_err!("a first row is given as a state")
    }

    fn size(&self) -> usize {
        self.held_bytes + self.first.capacity() * size_of::<(usize, usize)>()
    }
}
