//! Taking over the statements that DataFusion has planned against Weir's tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, TableReference, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::dml::{
    InsertOp, MergeIntoAction, MergeIntoClause, MergeIntoClauseKind,
};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Cast, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, Values, WriteOp, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::pins::Pins;
use super::{Table, Write, effects};
use crate::dml::{
    COUNT, Change, ChangeKind, Clause, MergeAction, When, assign, has_subquery, keep_null_logic,
    or_default,
};
use crate::error::{bail, in_table};
use crate::protocol::definition::Definition;
use crate::settings::Settings;

/// The first analyzer rule. It sees a statement before the optimizer has rewritten it, and
///
/// - refuses `COPY` and its like in a session that is read-only;
/// - makes each table function that writes run once, before the rest;
/// - replaces a write to one of Weir's tables with Weir's own plan;
/// - makes all the scans of a table read one snapshot;
/// - guards the conditions of a query that reads one against rewrites that mishandle null.
#[derive(Debug)]
pub(crate) struct TakeOver;

impl TakeOver {
    pub(crate) const NAME: &str = "weir";
}

impl AnalyzerRule for TakeOver {
    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if let Err(refusal) = Settings::of(options).check_writes()
            && plan.exists(|plan| Ok(writes_elsewhere(plan)))?
        {
            return Err(refusal);
        }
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
        let pins = Pins::default();
        let plan = pins.plan(plan.data()?)?;
        if pins.is_empty() { Ok(plan) } else { keep_null_logic(plan) }
    }

    fn name(&self) -> &str {
        Self::NAME
    }
}

/// Whether a plan writes to files or to a table that is not Weir's. Weir's check for themselves.
fn writes_elsewhere(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Dml(dml) => Table::behind(&dml.target).is_none(),
        other => matches!(other, LogicalPlan::Copy(_)),
    }
}

fn to_write(dml: DmlStatement, table: &Table) -> Result<Write> {
    // This fails if the target's schema is no longer the one that the statement was planned with.
    let input = Arc::unwrap_or_clone(dml.input);
    Pins::default().plan(input.clone())?;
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
            let values = projection
                .expr
                .into_iter()
                .map(|value| without_cast(value, projection.input.schema()));
            let action = MergeAction::Update(names.zip(values).collect());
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

/// A value as it was before DataFusion cast it to its column, so that [`assign`] converts it
/// instead. The cast may be the user's own, so one of a column that [`assign`] would not do is
/// kept.
fn without_cast(value: Expr, scope: &DFSchema) -> Expr {
    match value.unalias() {
        Expr::Cast(Cast { expr, field })
            if field.data_type().is_nested()
                || matches!(*expr, Expr::Literal(..))
                || assign((*expr).clone(), scope, &field).is_ok() =>
        {
            *expr
        }
        other => other,
    }
}

/// Fails if an INSERT that came straight from SQL has a cast that [`assign`] would not do. There
/// the outermost casts are known not to be the user's own.
pub(super) fn check_insert(plan: &LogicalPlan) -> Result<()> {
    if let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(_), target, input, .. }) = plan
        && let (Some(table), LogicalPlan::Projection(rows)) = (Table::behind(target), &**input)
    {
        for (value, column) in rows.expr.iter().zip(table.schema().fields()) {
            if let Expr::Cast(cast) = value.clone().unalias() {
                assign(*cast.expr, rows.input.schema(), column)
                    .map_err(|e| in_table(e, table.log.name()))?;
            }
        }
    }
    Ok(())
}

/// The rows of a VALUES list, each value assigned to its column.
pub(super) fn fit_values(
    list: Values,
    columns: &[&Field],
    table: &Definition,
) -> Result<LogicalPlan> {
    let scope = DFSchema::empty();
    let names = list.schema.fields();
    let fit = |row: Vec<Expr>| -> Result<Vec<Expr>> {
        row.into_iter()
            .zip(columns)
            .map(|(value, column)| {
                assign(or_own_default(without_cast(value, &scope), table, column)?, &scope, column)
            })
            .collect()
    };
    let rows = list.values.into_iter().map(fit).collect::<Result<Vec<_>>>()?;
    if !rows.iter().flatten().any(|value| has_subquery(value).unwrap_or(true)) {
        // Nullable, so that it is Weir that reports a null, by its column's name.
        let fields = names
            .iter()
            .zip(columns)
            .map(|(name, column)| Field::new(name.name(), column.data_type().clone(), true));
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Fields>()))?);
        return Ok(LogicalPlan::Values(Values { schema, values: rows }));
    }
    // DataFusion evaluates a list while it plans, before any subquery has run.
    let select = |row: Vec<Expr>| {
        let row = row.into_iter().zip(names).map(|(value, name)| value.alias(name.name()));
        LogicalPlanBuilder::empty(true).project(row)?.build()
    };
    let mut selects = rows.into_iter().map(select);
    let first = selects.next().unwrap_or_else(|| internal_err!("VALUES has no rows"))?;
    selects.try_fold(LogicalPlanBuilder::from(first), |all, next| all.union(next?))?.build()
}

fn or_own_default(value: Expr, table: &Definition, column: &Field) -> Result<Expr> {
    match table.schema.logical.index_of(column.name()) {
        Ok(at) => or_default(Some(value), table, at),
        Err(_) => Ok(value),
    }
}

/// Casts the rows of an INSERT to the table's types.
fn fit(input: LogicalPlan, table: &Table) -> Result<LogicalPlan> {
    let table = &*Arc::clone(&table.last_seen().definition);
    let schema = &table.schema.logical;
    let names = |fields: &Fields| {
        fields.iter().map(|field| field.name().clone()).collect::<Vec<_>>().join(", ")
    };
    let (found, wanted) = (names(input.schema().fields()), names(schema.fields()));
    if found != wanted {
        bail!(InvalidInput, "its columns are ({wanted}), but the rows to insert have ({found})");
    }
    let (values, input) = match input {
        LogicalPlan::Projection(projection) => {
            (projection.expr, Arc::unwrap_or_clone(projection.input))
        }
        other => (other.schema().columns().into_iter().map(Expr::from).collect(), other),
    };
    let values: Vec<_> =
        values.into_iter().map(|value| without_cast(value, input.schema())).collect();
    let destination = |column: &Column| {
        Some(schema.field(values.iter().position(|v| v.try_as_col() == Some(column))?))
    };
    let destinations: Option<Vec<_>> = input.schema().columns().iter().map(destination).collect();
    let input = match (input, destinations) {
        (LogicalPlan::Values(list), Some(columns)) => fit_values(list, &columns, table)?,
        (other, _) => other,
    };
    let values = values.into_iter().zip(schema.fields());
    let values = values.map(|(value, column)| {
        Ok(assign(or_own_default(value, table, column)?, input.schema(), column)?
            .alias(column.name()))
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
                "Weir cannot run this DELETE or UPDATE as planned; run it without PREPARE, or as \
                 a MERGE"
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
