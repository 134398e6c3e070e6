//! Taking over the statements that DataFusion has planned against Weir's tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::dml::{
    InsertOp, MergeIntoAction, MergeIntoClause, MergeIntoClauseKind,
};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Cast, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::pins::Pins;
use super::{Table, Write, effects};
use crate::dml::{COUNT, Change, ChangeKind, Clause, MergeAction, When, assign};
use crate::error::{bail, in_table};

/// The first analyzer rule. It sees a statement before the optimizer has rewritten it, and
///
/// - makes each table function that writes run once, before the rest;
/// - replaces a write to one of Weir's tables with Weir's own plan;
/// - makes all the scans of a table read one snapshot.
#[derive(Debug)]
pub(crate) struct TakeOver;

impl TakeOver {
    pub(crate) const NAME: &str = "weir";
}

impl AnalyzerRule for TakeOver {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = match plan {
            LogicalPlan::Analyze(_) => {
                plan.map_children(|input| effects::hoist(input).map(Transformed::yes))?.data
            }
            _ => effects::hoist(plan)?,
        };
        let plan = plan.transform_up(|plan| match plan {
            LogicalPlan::Dml(dml) if let Some(table) = Table::behind(&dml.target) => {
                let write =
                    to_write(dml, &table).map_err(|error| in_table(error, table.log.name()))?;
                write.into_plan(&table, COUNT).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        });
        Pins::default().plan(plan.data()?)
    }

    fn name(&self) -> &str {
        Self::NAME
    }
}

fn to_write(dml: DmlStatement, table: &Table) -> Result<Write> {
    let input = Arc::unwrap_or_clone(dml.input);
    Ok(match (dml.op, input) {
        (WriteOp::Insert(InsertOp::Append), input) => Write::Append(fit(input, table)?),
        (WriteOp::Insert(InsertOp::Overwrite), input) => Write::Overwrite(fit(input, table)?),
        (WriteOp::Truncate, _) => Write::Truncate,
        (WriteOp::Delete, input) => {
            let (target, filter) = chosen_rows(&input, dml.table_name)?;
            Write::Change(Change::of_rows(target, None, filter, MergeAction::Delete))
        }
        (WriteOp::Update, LogicalPlan::Projection(projection)) => {
            let (target, filter) = chosen_rows(&projection.input, dml.table_name)?;
            let names = projection.schema.fields().iter().map(|field| field.name().clone());
            let action = MergeAction::Update(
                names.zip(projection.expr.into_iter().map(without_cast)).collect(),
            );
            Write::Change(Change::of_rows(target, None, filter, action))
        }
        (WriteOp::MergeInto(merge), source) => Write::Change(Change {
            kind: ChangeKind::Merge,
            target: dml.table_name,
            source: Some(source),
            on: merge.on,
            clauses: merge.clauses.into_iter().map(|clause| to_clause(clause, table)).collect(),
        }),
        (op, _) => bail!(Unsupported, "Weir does not implement this form of {op}; use MERGE"),
    })
}

/// A value as it was before DataFusion cast it to its column, if that cast could lose a field.
fn without_cast(value: Expr) -> Expr {
    match value.unalias() {
        Expr::Cast(Cast { expr, field }) if field.data_type().is_nested() => *expr,
        other => other,
    }
}

/// Casts the rows of an INSERT, by position, to the table's types.
fn fit(input: LogicalPlan, table: &Table) -> Result<LogicalPlan> {
    let schema = table.schema();
    let (values, input) = match input {
        LogicalPlan::Projection(projection) => {
            (projection.expr, Arc::unwrap_or_clone(projection.input))
        }
        other => (other.schema().columns().into_iter().map(Expr::from).collect(), other),
    };
    if values.len() != schema.fields().len() {
        let (found, wanted) = (values.len(), schema.fields().len());
        bail!(InvalidInput, "it has {wanted} columns, but the rows to insert have {found}");
    }
    let values = values.into_iter().zip(schema.fields()).map(|(value, column)| {
        Ok(assign(without_cast(value), input.schema(), column)?.alias(column.name()))
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(input).project(values)?.build()
}

/// What a DELETE or UPDATE calls its table, and its WHERE clause.
///
/// A prepared statement has been through the optimizer. Any shape that is not known to mean a
/// plain filter is refused, because a filter that was overlooked would mean every row.
fn chosen_rows(
    mut plan: &LogicalPlan,
    table: TableReference,
) -> Result<(TableReference, Option<Expr>)> {
    let (mut alias, mut filters) = (None, vec![]);
    loop {
        plan = match plan {
            LogicalPlan::Filter(filter) if alias.is_none() => {
                filters.push(filter.predicate.clone());
                &filter.input
            }
            LogicalPlan::SubqueryAlias(aliased) if alias.is_none() => {
                alias = Some(aliased.alias.clone());
                &aliased.input
            }
            LogicalPlan::TableScan(scan)
                if scan.table_name == table
                    && scan.fetch.is_none()
                    && (alias.is_none() || scan.filters.is_empty()) =>
            {
                filters.extend(scan.filters.iter().cloned());
                return Ok((alias.unwrap_or(table), conjunction(filters)));
            }
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => {
                return Ok((alias.unwrap_or(table), Some(lit(false))));
            }
            LogicalPlan::Limit(_) => bail!(Unsupported, "{}", super::statements::NO_LIMIT),
            _ => bail!(
                Unsupported,
                "Weir cannot run this DELETE or UPDATE as planned; run it without PREPARE, or as a MERGE"
            ),
        };
    }
}

fn to_clause(clause: MergeIntoClause, table: &Table) -> Clause {
    let when = match clause.kind {
        MergeIntoClauseKind::Matched => When::Matched,
        MergeIntoClauseKind::NotMatched | MergeIntoClauseKind::NotMatchedByTarget => {
            When::NotMatched
        }
        MergeIntoClauseKind::NotMatchedBySource => When::NotMatchedBySource,
    };
    let action = match clause.action {
        MergeIntoAction::Delete => MergeAction::Delete,
        MergeIntoAction::Update(assignments) => MergeAction::Update(assignments),
        MergeIntoAction::Insert { mut columns, values } => {
            if columns.is_empty() {
                columns =
                    table.schema().fields().iter().map(|field| field.name().clone()).collect();
            }
            MergeAction::Insert(columns.into_iter().zip(values).collect())
        }
    };
    Clause { when, condition: clause.predicate, action }
}
