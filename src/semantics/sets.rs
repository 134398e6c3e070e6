//! VALUES, UNION, INTERSECT and EXCEPT, whose columns have the common type of all their branches.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Union,
    Values, binary_expr,
};

use super::analyzer::Analyzer;
use super::coercion::{Operand, Purpose};
use super::context::Semantics;
use super::utils::{columns_of, has_subquery, number_rows};
use crate::error::bail;

/// A VALUES list whose cells have no casts, so that each can be converted straight to the type of
/// its table column. The schema is provisional until analysis.
pub(crate) fn untyped_values(rows: Vec<Vec<Expr>>) -> Result<LogicalPlan> {
    let (nothing, width) = (DFSchema::empty(), rows.first().map_or(0, Vec::len));
    if let Some(row) = rows.iter().position(|row| row.len() != width || width == 0) {
        let (number, count) = (row + 1, rows[row].len());
        bail!(InvalidInput, "row {number} of VALUES has {count} values, and the first has {width}");
    }
    let field = |column: usize| {
        let cells = rows.iter().map(|row| &row[column]);
        let operands = cells.map(|cell| Ok(Operand::new(cell, cell.get_type(&nothing)?)));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let kind = Semantics::utc().common_type(&operands, Purpose::Combine);
        Ok(Field::new(format!("column{}", column + 1), kind.unwrap_or(DataType::Null), true))
    };
    let fields = (0..width).map(field).collect::<Result<_>>()?;
    let mark = [(AS_WRITTEN.to_owned(), String::new())].into();
    let schema = Arc::new(DFSchema::from_unqualified_fields(fields, mark)?);
    Ok(LogicalPlan::Values(Values { schema, values: rows }))
}

/// The schema metadata key that marks a list from `untyped_values`, until analysis replaces it.
const AS_WRITTEN: &str = "weir.as_written";

/// Whether a list is one of [`untyped_values`], in which DataFusion has put no casts.
pub(super) fn is_as_written(list: &Values) -> bool {
    list.schema.metadata().contains_key(AS_WRITTEN)
}

/// Flattens a chain of UNION ALL into one node, so that its branches are typed together.
pub(super) fn flatten(Union { inputs: mut pending, schema }: Union) -> LogicalPlan {
    let mut inputs = vec![];
    while let Some(input) = pending.pop() {
        match &*input {
            LogicalPlan::Union(inner) => pending.extend(inner.inputs.iter().cloned()),
            _ => inputs.push(input),
        }
    }
    inputs.reverse();
    LogicalPlan::Union(Union { inputs, schema })
}

/// Gives a branch the names of its union's columns. DataFusion goes by name, and not by position, when
/// it flattens unions or drops their empty branches.
fn named_as(branch: Arc<LogicalPlan>, union: &DFSchema) -> Result<Arc<LogicalPlan>> {
    let (own, wanted) = (branch.schema().columns(), union.columns());
    if own == wanted {
        return Ok(branch);
    }
    let rename = |(own, wanted): (Column, Column)| {
        Expr::from(own).alias_qualified(wanted.relation, wanted.name)
    };
    let columns = own.into_iter().zip(wanted).map(rename).collect();
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, branch)?)))
}

/// Whether a join is DataFusion's plan of INTERSECT or EXCEPT, which mishandles duplicate rows.
pub(super) fn is_intersect_or_except(join: &Join) -> bool {
    let (left, right): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && (left, right) == (columns_of(join.left.schema()), columns_of(join.right.schema()))
}

impl Analyzer<'_> {
    pub(super) fn values(&self, list: Values) -> Result<LogicalPlan> {
        let Values { schema, values: mut rows } = list;
        let mut needs_plan = false;
        for cell in rows.iter().flatten() {
            needs_plan |= has_subquery(cell)? || cell.contains_outer();
        }
        if needs_plan {
            // Use a union of SELECTs: DataFusion evaluates VALUES while it plans, before any other
            // row exists.
            let select = |row: Vec<Expr>| {
                let row =
                    row.into_iter().zip(schema.fields()).map(|(cell, own)| cell.alias(own.name()));
                LogicalPlanBuilder::empty(true).project(row)?.build().map(Arc::new)
            };
            let mut inputs = rows.into_iter().map(select).collect::<Result<Vec<_>>>()?;
            return self.plan(match inputs.len() {
                1 => Arc::unwrap_or_clone(inputs.remove(0)),
                _ => LogicalPlan::Union(Union { inputs, schema }),
            });
        }

        let nothing = DFSchema::empty();
        let (exprs, mut fields) = (self.over(&nothing), vec![]);
        for (at, (table, field)) in schema.iter().enumerate() {
            let mut operands = vec![];
            for row in &mut rows {
                row[at] = exprs.expr(std::mem::take(&mut row[at]))?;
                operands.push(exprs.operand(&row[at])?);
            }
            let common = self.semantics.common_type(&operands, Purpose::Combine)?;
            for row in &mut rows {
                exprs.cast_in_place(&mut row[at], &common)?;
            }
            // Nullable, so that the target table reports a null, and names its own column.
            let field = Field::clone(field).with_data_type(common).with_nullable(true);
            fields.push((table.cloned(), Arc::new(field)));
        }
        let schema = Arc::new(DFSchema::new_with_metadata(fields, Default::default())?);
        Ok(LogicalPlan::Values(Values { schema, values: rows }))
    }

    /// Casts each column of the branches to its common type across them.
    fn with_common_types(&self, branches: Vec<Arc<LogicalPlan>>) -> Result<Vec<LogicalPlan>> {
        let width = branches[0].schema().fields().len();
        if branches.iter().any(|branch| branch.schema().fields().len() != width) {
            bail!(InvalidInput, "the branches of a set operation must have as many columns");
        }
        let common = |column| {
            let operands = branches.iter().map(|branch| Operand::of_column(branch, column));
            self.semantics.common_type(&Vec::from_iter(operands), Purpose::Combine)
        };
        let types = (0..width).map(common).collect::<Result<Vec<_>>>()?;
        branches.into_iter().map(|own| self.with_types(Arc::unwrap_or_clone(own), &types)).collect()
    }

    pub(super) fn union(&self, Union { inputs, schema: planned }: Union) -> Result<LogicalPlan> {
        let inputs = self.with_common_types(inputs)?.into_iter().map(Arc::new).collect();
        let mut union = Union::try_new_with_loose_types(inputs)?;
        if planned.fields().len() == union.schema.fields().len() {
            let rename = |((table, old), new): ((Option<&_>, &Arc<Field>), &Arc<Field>)| {
                (table.cloned(), Arc::new(Field::clone(new).with_name(old.name())))
            };
            let fields = planned.iter().zip(union.schema.fields()).map(rename).collect();
            union.schema =
                Arc::new(DFSchema::new_with_metadata(fields, union.schema.metadata().clone())?);
        }
        let named = union.inputs.into_iter().map(|branch| named_as(branch, &union.schema));
        Ok(LogicalPlan::Union(Union {
            inputs: named.collect::<Result<_>>()?,
            schema: union.schema,
        }))
    }

    /// With ALL, the nth copy of a row on the left is matched with the nth copy on the right.
    pub(super) fn intersect_or_except(&self, join: Join) -> Result<LogicalPlan> {
        let is_distinct =
            matches!(&*join.left, LogicalPlan::Aggregate(own) if own.aggr_expr.is_empty());
        let planned = Arc::clone(join.left.schema());
        let mut sides = vec![];
        for side in self.with_common_types(vec![join.left, join.right])? {
            let mut keys = columns_of(side.schema());
            let side = if !is_distinct {
                let (numbered, number) = number_rows(side, keys.clone(), vec![])?;
                keys.push(number);
                numbered.build()?
            } else if sides.is_empty() && *side.schema() != planned {
                // Values that differed may be equal in the common type.
                self.distinct(side)?
            } else {
                side
            };
            sides.push((side, keys));
        }
        let ((right, theirs), (left, ours)) = (sides.remove(1), sides.remove(0));
        let same = |(ours, theirs)| binary_expr(ours, Operator::IsNotDistinctFrom, theirs);
        let on = conjunction(ours.into_iter().zip(theirs).map(same));
        let matched = LogicalPlanBuilder::from(left).join_on(right, join.join_type, on)?;
        self.plan(matched.project(columns_of(&planned))?.build()?)
    }
}
