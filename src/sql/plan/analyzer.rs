//! Taking over the statements that DataFusion has planned against Weir's tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::dml::{
    InsertOp, MergeIntoAction, MergeIntoClause, MergeIntoClauseKind,
};
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, Values, WriteOp,
};
use datafusion::optimizer::AnalyzerRule;
use itertools::Itertools;

use super::changes::NO_LIMIT;
use super::columns::field_names;
use super::{effects, pipes};
use crate::dml::{COUNT, Change, ChangeKind, Clause, MergeAction, When, or_default};
use crate::engine::stand_ins::expose_arrow_sink;
use crate::error::{bail, in_table};
use crate::provider::{Pins, Target, Write, names_weir_table, writes_to_weir};
use crate::semantics::{
    Semantics, check_recursion, convert_to, untyped_values, without_implicit_cast,
    without_insert_casts,
};
use crate::settings::Settings;
use crate::sql::repair::unwrap_values;
use crate::table::TableDefinition;

/// The first analyzer rule. It sees a statement before the optimizer has rewritten it, and
///
/// - refuses `COPY` and its like in a session that is read-only;
/// - applies [`Semantics`] to a statement that names one of Weir's tables, and refuses its pipes;
/// - makes each table function that writes run once, before the rest;
/// - replaces a write to one of Weir's tables with Weir's own plan;
/// - lets a partitioned `COPY` to Arrow files get its stand-in;
/// - makes all the scans of a table read one snapshot.
#[derive(Debug)]
pub(crate) struct TakeOver;

impl TakeOver {
    pub(crate) const NAME: &str = "weir";
}

impl AnalyzerRule for TakeOver {
    fn analyze(&self, mut plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if let Err(refusal) = Settings::of(options).check_writes()
            && plan.exists(|plan| Ok(writes_elsewhere(plan)))?
        {
            return Err(refusal);
        }
        let is_strict = Settings::of(options).strict_all_queries || names_weir_table(&plan)?;
        if is_strict {
            pipes::check_scans(&plan, options)?;
        }
        // A write to one of Weir's tables analyzes its own parts.
        let is_query = !plan.exists(|plan| Ok(writes_to_weir(plan)))?;
        if is_query && is_strict {
            check_recursion(&plan)?;
            plan = Semantics::of(options)?.analyze(plan)?;
        }
        let plan = match plan {
            LogicalPlan::Analyze(_) => {
                plan.map_children(|input| effects::hoist(input).map(Transformed::yes))?.data
            }
            _ => effects::hoist(plan)?,
        };
        let plan = plan.transform_up(|plan| match plan {
            LogicalPlan::Dml(dml) if let Some(table) = Target::behind(&dml.target) => {
                let write = to_write(dml, &table, options)
                    .map_err(|error| in_table(error, table.name()))?;
                table.plan(write, COUNT).map(Transformed::yes)
            }
            LogicalPlan::Copy(copy) if is_strict || Settings::of(options).bound_all_queries => {
                Ok(Transformed::yes(LogicalPlan::Copy(expose_arrow_sink(copy))))
            }
            other => Ok(Transformed::no(other)),
        });
        Pins::default().plan(plan.data()?)
    }

    fn name(&self) -> &str {
        Self::NAME
    }
}

/// Whether a plan writes to files or to a table that is not Weir's. Weir's commit checks its own.
fn writes_elsewhere(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Dml(dml) => Target::behind(&dml.target).is_none(),
        other => matches!(other, LogicalPlan::Copy(_)),
    }
}

fn to_write(dml: DmlStatement, table: &Target, options: &ConfigOptions) -> Result<Write> {
    // This fails if the target's schema is no longer the one that the statement was planned with.
    let input = Arc::unwrap_or_clone(dml.input);
    Pins::default().plan(input.clone())?;
    Ok(match (dml.op, input) {
        (WriteOp::Insert(InsertOp::Append), input) => Write::Append(assign_rows(input, table)?),
        (WriteOp::Insert(InsertOp::Overwrite), input) => {
            Write::Overwrite(assign_rows(input, table)?)
        }
        (WriteOp::Truncate, _) => Write::Truncate,
        (WriteOp::Delete, input) => {
            let (target, filter) = target_and_filter(&input, dml.table_name)?;
            Write::Change(Change::of_rows(target, None, filter, MergeAction::Delete))
        }
        (WriteOp::Update, LogicalPlan::Projection(projection)) => {
            let (target, filter) = target_and_filter(&projection.input, dml.table_name)?;
            let names = field_names(projection.schema.fields());
            let values =
                projection.expr.into_iter().map(|value| without_implicit_cast(value.unalias()));
            let values: Vec<_> = values.try_collect()?;
            let assignments = names.into_iter().zip(values).collect_vec();
            if !Settings::of(options).is_parsed_by_weir.0 {
                check_not_fields(&assignments, projection.input.schema().fields())?;
            }
            let action = MergeAction::Update(assignments);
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

/// Refuses an UPDATE that may have been of a struct's field. DataFusion plans `SET s.x` as `SET x`.
fn check_not_fields(assignments: &[(String, Expr)], columns: &Fields) -> Result<()> {
    fn has_field(column: &Field, name: &str) -> bool {
        let DataType::Struct(fields) = column.data_type() else { return false };
        fields.iter().any(|field| field.name() == name || has_field(field, name))
    }
    for (name, value) in assignments {
        if value.try_as_col().is_none_or(|column| column.name != *name)
            && let Some(holder) = columns.iter().find(|column| has_field(column, name))
        {
            bail!(
                Unsupported,
                "DataFusion's planner does not tell the column '{name}' from the field of that name \
                 in '{}'; run this UPDATE with datafusion_weir::sql",
                holder.name()
            );
        }
    }
    Ok(())
}

/// The rows of a VALUES list, with each value assigned to its column if that is known.
pub(super) fn assign_values(
    mut list: Values,
    columns: &[Option<&Field>],
    table: &dyn TableDefinition,
) -> Result<LogicalPlan> {
    for (value, column) in list.values.iter_mut().flat_map(|row| row.iter_mut().zip(columns)) {
        if let Some(column) = column {
            *value = convert_to(or_own_default(std::mem::take(value), table, column)?, column);
        }
    }
    untyped_values(list.values)
}

fn or_own_default(value: Expr, table: &dyn TableDefinition, column: &Field) -> Result<Expr> {
    match table.schema().logical.index_of(column.name()) {
        Ok(at) => or_default(Some(value), table, at),
        Err(_) => Ok(value),
    }
}

/// Converts the rows of an INSERT to the table's types.
fn assign_rows(input: LogicalPlan, table: &Target) -> Result<LogicalPlan> {
    let table = &*table.definition();
    let schema = &table.schema().logical;
    let names = |fields| field_names(fields).join(", ");
    let (found, wanted) = (names(input.schema().fields()), names(schema.fields()));
    if found != wanted {
        bail!(InvalidInput, "its columns are ({wanted}), but the rows to insert have ({found})");
    }
    let (values, input) = match without_insert_casts(input, schema)? {
        LogicalPlan::Projection(projection) => {
            let values = projection.expr.into_iter().map(Expr::unalias);
            (Vec::from_iter(values), unwrap_values(Arc::unwrap_or_clone(projection.input)))
        }
        other => (other.schema().columns().into_iter().map(Expr::from).collect(), other),
    };
    // The table's column that an input column goes into, if it goes unchanged into only one.
    let destination = |column: &Column| {
        let pairs = values.iter().zip(schema.fields());
        let users = pairs.filter(|(value, _)| value.column_refs().contains(column));
        let (value, field) = users.exactly_one().ok()?;
        value.try_as_col().map(|_| &**field)
    };
    let columns = Vec::from_iter(input.schema().columns().iter().map(destination));
    let input = match input {
        LogicalPlan::Values(list) => assign_values(list, &columns, table)?,
        other => other,
    };
    let values = values.into_iter().zip(schema.fields()).map(|(value, column)| {
        Ok(convert_to(or_own_default(value, table, column)?, column).alias(column.name()))
    });
    LogicalPlanBuilder::from(input).project(values.collect::<Result<Vec<_>>>()?)?.build()
}

/// What a DELETE or UPDATE calls its table, and its WHERE clause.
///
/// Any shape that is not known to mean a plain filter is refused, because a filter that was
/// overlooked would mean every row.
fn target_and_filter(
    plan: &LogicalPlan,
    table: TableReference,
) -> Result<(TableReference, Option<Expr>)> {
    let (filter, plan) = match plan {
        LogicalPlan::Filter(filter) => (Some(filter.predicate.clone()), &*filter.input),
        other => (None, other),
    };
    let (alias, plan) = match plan {
        LogicalPlan::SubqueryAlias(aliased) => (Some(aliased.alias.clone()), &*aliased.input),
        other => (None, other),
    };
    match plan {
        LogicalPlan::TableScan(scan)
            if scan.table_name == table && scan.fetch.is_none() && scan.filters.is_empty() =>
        {
            Ok((alias.unwrap_or(table), filter))
        }
        LogicalPlan::Limit(_) => bail!(Unsupported, "{NO_LIMIT}"),
        _ => bail!(
            Unsupported,
            "Weir cannot run this DELETE or UPDATE as planned; run it with datafusion_weir::sql"
        ),
    }
}

fn to_clause(clause: MergeIntoClause, table: &Target) -> Clause {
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
                columns = field_names(table.schema().fields());
            }
            MergeAction::Insert(columns.into_iter().zip(values).collect())
        }
    };
    Clause { when, condition: clause.predicate, action }
}
