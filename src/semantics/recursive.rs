//! The types of a recursive query, which must hold the values of both of its terms.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Decimal128;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{
    LogicalPlan, LogicalPlanBuilder, Projection, RecursiveQuery, TableScan,
};
use itertools::Itertools;

use super::analyzer::Analyzer;
use super::coercion::{Operand, Purpose};
use super::plain_sql::without_implicit_cast;
use super::utils::{columns_of, types_of};
use crate::error::bail;

/// How many times the types may be widened before they are taken to grow without end.
const MAX_ROUNDS: usize = 4;

impl Analyzer<'_> {
    /// Widens the static term until it has types that the recursive term does not outgrow.
    pub(super) fn recursive_query(&self, mut query: RecursiveQuery) -> Result<LogicalPlan> {
        let first = self.plan(Arc::unwrap_or_clone(query.static_term))?;
        let mut types = types_of(&first);
        // DataFusion's planner has cast the recursive term to the static term's types.
        if let LogicalPlan::Projection(top) = &*query.recursive_term
            && !self.is_optimized
        {
            let values = top.expr.iter().cloned().map(without_implicit_cast);
            let top = Projection::try_new(values.collect::<Result<_>>()?, Arc::clone(&top.input))?;
            query.recursive_term = Arc::new(LogicalPlan::Projection(top));
        }
        for _ in 0..MAX_ROUNDS {
            let term = with_work_table(&query.recursive_term, &query.name, &types)?;
            let found = types_of(&self.plan(term.clone())?);
            let widen = |(own, found)| self.widened_to_hold(own, found);
            let wider: Vec<_> = types.iter().zip(found).map(widen).try_collect()?;
            if wider == types {
                query.static_term = Arc::new(self.with_types(first, &types)?);
                // An extra projection stops a later analysis from taking the term's own casts for
                // the planner's.
                let columns = columns_of(term.schema());
                let term = Projection::try_new(columns, Arc::new(term))?;
                query.recursive_term = Arc::new(LogicalPlan::Projection(term));
                return Ok(LogicalPlan::RecursiveQuery(query));
            }
            types = wider;
        }
        bail!(
            InvalidInput,
            "a decimal of the recursive query {} gains digits at each step; CAST it in the \
             recursive term",
            query.name
        )
    }

    /// Widens `own` to hold values of `found` without rounding. A value that is too large for the
    /// result fails when it is cast.
    fn widened_to_hold(&self, own: &DataType, found: DataType) -> Result<DataType> {
        if own.is_integer() && found.is_integer() || own.is_string() || own.is_nested() {
            return Ok(own.clone());
        }
        let operands = [own.clone(), found].map(Operand::of_type);
        Ok(match (self.semantics.common_type(&operands, Purpose::Combine)?, own) {
            (Decimal128(_, scale), Decimal128(_, own_scale)) if scale == *own_scale => own.clone(),
            (Decimal128(_, scale), _) => Decimal128(DECIMAL128_MAX_PRECISION, scale),
            (other, _) => other,
        })
    }
}

/// The name of the recursive query, if the scan reads its work table.
fn work_table_name(scan: &TableScan) -> Option<String> {
    let table = source_as_provider(&scan.source).ok()?;
    table.downcast_ref::<CteWorkTable>().map(|own| own.name().to_owned())
}

/// Refuses a recursive query that names itself only in a subquery. DataFusion plans it as a plain
/// union, whose scan then fails halfway through the rows.
pub(crate) fn check_recursion(statement: &LogicalPlan) -> Result<()> {
    let mut recursive = HashSet::new();
    statement.apply_with_subqueries(|node| {
        if let LogicalPlan::RecursiveQuery(query) = node {
            recursive.insert(query.name.clone());
        } else if let LogicalPlan::TableScan(scan) = node
            && let Some(name) = work_table_name(scan)
            && !recursive.contains(&name)
        {
            bail!(
                Unsupported,
                "the recursive query {name} uses itself in a subquery; join with it in FROM"
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// Gives these types to the work table that a recursive term scans.
fn with_work_table(term: &LogicalPlan, name: &str, types: &[DataType]) -> Result<LogicalPlan> {
    let retype = |plan| match plan {
        LogicalPlan::TableScan(scan) if work_table_name(&scan).is_some_and(|own| own == name) => {
            let planned = scan.source.schema();
            let fields = planned.fields().iter().zip(types);
            let fields = fields.map(|(old, new)| Field::clone(old).with_data_type(new.clone()));
            let table = CteWorkTable::new(name, Arc::new(Schema::new(Vec::from_iter(fields))));
            let source = provider_as_source(Arc::new(table));
            let scan = LogicalPlanBuilder::scan(scan.table_name, source, scan.projection)?;
            scan.build().map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    };
    term.clone().transform_up_with_subqueries(retype).data()
}
