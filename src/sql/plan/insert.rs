//! INSERT as Weir's SQL has it: with `BY NAME`, `REPLACE WHERE`, and columns that the table lacks.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::ObjectName;
use itertools::Itertools;

use super::analyzer::assign_values;
use super::changes;
use super::columns::field_names;
use super::planner::SqlPlanner;
use crate::dml::{Change, ChangeKind, INSERTED, MergeAction, by_name};
use crate::error::{bail, in_table};
use crate::provider::{Target, Write};
use crate::semantics::Semantics;
use crate::sql::files::{Uses, check_header};
use crate::sql::parse::ChangeSyntax;
use crate::sql::repair::unwrap_values;
use crate::sql::syntax::last_part;
use crate::table::{CommitOptions, TableDefinition};
use crate::types::field_named;

/// Plans an INSERT into `table`.
pub(super) async fn plan(
    syntax: ChangeSyntax,
    table: Target,
    planner: &SqlPlanner,
) -> Result<LogicalPlan> {
    let ChangeSyntax { with, statement, by_name: is_named, replace_where } = syntax;
    let ast::Statement::Insert(ast::Insert { columns, overwrite, source: Some(query), .. }) =
        statement
    else {
        return internal_err!("an INSERT has no query");
    };
    let (rows, definition) = (unwrap_values(planner.query(query).await?), table.definition());
    let name_rows = || {
        let (table, merges_schema) = (&*definition, planner.merges_schema());
        let is_listed = !columns.is_empty();
        let names = destinations(&rows, columns, is_named, table, merges_schema)?;
        if !planner.scope.files.is_empty() {
            if !planner.scope.files.has_view {
                check_header(&rows, &names, is_listed)?;
            }
            let columns =
                names.iter().map(|name| field_named(table.schema().logical.fields(), name));
            planner.scope.files.fit(Uses::of_rows(&rows, columns, merges_schema)?)?;
        }
        let rows = rename(rows, &names, table, &planner.semantics)?;
        if merges_schema { Ok(rows) } else { by_name(rows, table) }
    };
    let rows = name_rows().map_err(|error| in_table(error, table.name()))?;
    let write = match replace_where {
        Some(condition) => {
            let (name, condition) =
                changes::condition(table.clone(), condition, with, planner).await?;
            let delete = Change::of_rows(name, Some(rows), Some(condition), MergeAction::Delete);
            Write::Change(Change { kind: ChangeKind::Replace, ..delete })
        }
        None if overwrite => Write::Overwrite(rows),
        None => Write::Append(rows),
    };
    table.plan(write, CommitOptions::report_or(&planner.state, INSERTED))
}

fn is_values(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => is_values(rows.inputs()[0]),
        _ => matches!(unwrap_values(rows.clone()), LogicalPlan::Values(_)),
    }
}

/// The name of the table's column that each column of `rows` goes into.
fn destinations(
    rows: &LogicalPlan,
    listed: Vec<ObjectName>,
    is_named: bool,
    table: &dyn TableDefinition,
    merges_schema: bool,
) -> Result<Vec<String>> {
    let found = field_names(rows.schema().fields());
    let own = field_names(table.schema().logical.fields());
    let names = match (is_named, listed.is_empty()) {
        (true, true) => found.clone(),
        (true, false) => bail!(InvalidInput, "INSERT takes a list of columns or BY NAME, not both"),
        (false, false) => listed.iter().filter_map(last_part).map(str::to_owned).collect(),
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
    if let Some(name) = names.iter().duplicates_by(|name| name.to_lowercase()).next() {
        bail!(InvalidInput, "column '{name}' is given a value twice");
    }
    Ok(names)
}

/// Analyzes the rows to insert, and gives their columns these names, as the table spells them.
fn rename(
    rows: LogicalPlan,
    names: &[String],
    table: &dyn TableDefinition,
    semantics: &Semantics,
) -> Result<LogicalPlan> {
    let fields = table.schema().logical.fields();
    let rows = match rows {
        LogicalPlan::Values(list) => {
            // A nested value may have fields that its column is yet to get.
            let column = |(name, found): (&String, &FieldRef)| {
                let own = field_named(fields, name)?;
                (!found.data_type().is_nested()).then_some(&**own)
            };
            let columns = Vec::from_iter(names.iter().zip(list.schema.fields()).map(column));
            assign_values(list, &columns, table)?
        }
        other => other,
    };
    let rows = semantics.analyze(rows)?;
    let own_name = |name: &String| field_named(fields, name).map_or(name, |own| own.name()).clone();
    let values = rows.schema().columns().into_iter().zip(names);
    let values = values.map(|(value, name)| Expr::from(value).alias(own_name(name)));
    LogicalPlanBuilder::from(rows).project(values)?.build()
}
