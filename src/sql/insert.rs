//! The forms of INSERT that DataFusion does not plan: `BY NAME`, `REPLACE WHERE`, and those whose
//! columns the table may lack.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Values};
use datafusion::sql::sqlparser::ast::{Ident, Query, SetExpr, With};

use super::analyzer::fit_values;
use super::files::{Uses, check_header};
use super::parser::Insert;
use super::planner::SqlPlanner;
use super::{Write, statements, syntax};
use crate::dml::{Change, ChangeKind, INSERTED, MergeAction, by_name};
use crate::error::{bail, in_table};
use crate::protocol::definition::Definition;
use crate::protocol::types::field_named;

/// Plans an INSERT, unless its target is not one of Weir's tables.
pub(super) async fn plan(
    insert: Insert,
    with: Option<With>,
    planner: &SqlPlanner,
) -> Result<Option<LogicalPlan>> {
    let Insert { target, overwrites, columns, by_name: is_named, replace_where, mut query } =
        insert;
    let Some(table) = planner.target(&target).await? else { return Ok(None) };
    match (&mut query.with, &with) {
        (Some(inner), Some(outer)) => drop(inner.cte_tables.splice(..0, outer.cte_tables.clone())),
        (inner, _) => *inner = inner.take().or_else(|| with.clone()),
    }
    syntax::repair_new_rows(&mut query);
    let (rows, snapshot) = (plan_rows(query, planner).await?, table.last_seen());
    let name_rows = || {
        let (table, merges_schema) = (&snapshot.definition, planner.merges_schema());
        let is_listed = !columns.is_empty();
        let names = destinations(&rows, columns, is_named, table, merges_schema)?;
        if !planner.files.is_empty() {
            check_header(&rows, &names, is_listed)?;
            let columns = names.iter().map(|name| field_named(table.schema.logical.fields(), name));
            planner.files.fit(&Uses::of_rows(&rows, columns, merges_schema)?)?;
        }
        let rows = rename(rows, &names, table)?;
        if merges_schema { Ok(rows) } else { by_name(rows, table) }
    };
    let rows = name_rows().map_err(|error| in_table(error, table.log.name()))?;
    let write = match replace_where {
        Some(condition) => {
            let (name, condition) = statements::condition(target, condition, with, planner).await?;
            let delete = Change::of_rows(name, Some(rows), Some(condition), MergeAction::Delete);
            Write::Change(Change { kind: ChangeKind::Replace, ..delete })
        }
        None if overwrites => Write::Overwrite(rows),
        None => Write::Append(rows),
    };
    write.into_plan(&table, INSERTED).map(Some)
}

/// Plans a query. If it is a list whose rows have no types in common, their columns will give them.
async fn plan_rows(query: Box<Query>, planner: &SqlPlanner) -> Result<LogicalPlan> {
    let is_bare = query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
    let (rows, with): (Vec<_>, _) = match &*query.body {
        SetExpr::Values(list) if is_bare => {
            (list.rows.iter().map(|row| row.content.clone()).collect(), query.with.clone())
        }
        _ => return planner.query(query).await,
    };
    let width = rows.first().map_or(0, Vec::len);
    match planner.query(query).await {
        Err(_) if width > 0 && rows.iter().all(|row| row.len() == width) => {
            let (cells, _) = statements::select(rows.concat(), vec![], with, planner).await?;
            let fields =
                (1..=width).map(|at| Field::new(format!("column{at}"), DataType::Null, true));
            let schema =
                Arc::new(DFSchema::from_unqualified_fields(fields.collect(), Default::default())?);
            Ok(LogicalPlan::Values(Values {
                schema,
                values: cells.chunks(width).map(<[_]>::to_vec).collect(),
            }))
        }
        planned => planned,
    }
}

fn is_values(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => is_values(rows.inputs()[0]),
        _ => matches!(rows, LogicalPlan::Values(_)),
    }
}

/// The name of the column that each of the rows' is for.
fn destinations(
    rows: &LogicalPlan,
    listed: Vec<Ident>,
    is_named: bool,
    table: &Definition,
    merges_schema: bool,
) -> Result<Vec<String>> {
    let found: Vec<_> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
    let own: Vec<_> =
        table.schema.logical.fields().iter().map(|field| field.name().clone()).collect();
    let names = match (is_named, listed.is_empty()) {
        (true, true) => found.clone(),
        (true, false) => bail!(InvalidInput, "INSERT takes a list of columns or BY NAME, not both"),
        (false, false) => listed.into_iter().map(|name| name.value).collect(),
        // The columns of VALUES have no names to give to new ones.
        (false, true) if merges_schema && !is_values(rows) => {
            own.iter().chain(found.iter().skip(own.len())).cloned().collect()
        }
        (false, true) => own,
    };
    if names.len() != found.len() {
        bail!(
            InvalidInput,
            "the rows to insert have the columns ({}), but it expects ({}); list the columns that \
             they are for, or use BY NAME, with lake.merge_schema if some are new",
            found.join(", "),
            names.join(", ")
        );
    }
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(name.to_lowercase())) {
        bail!(InvalidInput, "column '{name}' is given a value twice");
    }
    Ok(names)
}

fn rename(rows: LogicalPlan, names: &[String], table: &Definition) -> Result<LogicalPlan> {
    let fields = table.schema.logical.fields();
    let destination = |(name, found): (&String, &FieldRef)| match field_named(fields, name) {
        // A nested value may have fields that its column is yet to get.
        Some(own) if found.data_type().is_nested() => Field::clone(found).with_name(own.name()),
        Some(own) => Field::clone(own),
        None => Field::clone(found).with_name(name),
    };
    let columns: Vec<_> = names.iter().zip(rows.schema().fields()).map(destination).collect();
    let rows = match rows {
        LogicalPlan::Values(list) => fit_values(list, &columns.iter().collect::<Vec<_>>(), table)?,
        other => other,
    };
    let values = rows.schema().columns().into_iter().zip(&columns);
    let values: Vec<_> =
        values.map(|(value, column)| Expr::from(value).alias(column.name())).collect();
    LogicalPlanBuilder::from(rows).project(values)?.build()
}
