//! The values that are found before a statement is planned: those of `current_setting`, and of scalar
//! subqueries where a constant is needed, among a table function's arguments or in a `SET`.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Expr, Query, Set, TableFactor, Value};

use super::files::READERS;
use super::functions::is_lake_function;
use super::parse::{Body, Statement, literal_expr};
use super::syntax::{Node, cast, last_part, name_by_text, string, walk};
use crate::error::{bail, nearest};

/// The placeholder that is left where a subquery was.
const TAKEN: &str = "subquery";

/// Replaces each `current_setting` with its value. Takes the subqueries out, in the order in which
/// [`put_values`] fills their places.
pub(super) fn take_subqueries(
    statement: &mut Statement,
    state: &SessionState,
) -> Result<Vec<Query>> {
    let (mut queries, mut has_setting) = (vec![], false);
    statement.walk(&mut |node| {
        match node {
            Node::Select(select) => {
                name_by_text(select, &|expr| matches!(current_setting(expr, state), Ok(Some(_))))
            }
            Node::Expr(expr) if let Some(value) = current_setting(expr, state)? => {
                (*expr, has_setting) = (value, true)
            }
            _ => {}
        }
        Ok(())
    })?;
    for_each_constant(statement, &mut |expr, _| {
        if let Expr::Subquery(query) = expr {
            queries.push(Query::clone(query));
            *expr = Expr::value(Value::Placeholder(TAKEN.to_owned()));
        }
        Ok(())
    })?;
    let is_kept = matches!(statement.body, Body::CreateView(..))
        || matches!(statement.as_plain(), Some(ast::Statement::Prepare { .. }));
    if is_kept && (has_setting || !queries.is_empty()) {
        bail!(
            Unsupported,
            "a view or a prepared statement cannot have current_setting, or a subquery as a table function's argument; write that in each statement that needs it"
        );
    } else if !queries.is_empty() {
        check_no_outer_names(statement, &mut queries)?;
    }
    Ok(queries)
}

pub(super) fn put_values(statement: &mut Statement, values: Vec<ScalarValue>) -> Result<()> {
    let mut values = values.into_iter();
    for_each_constant(statement, &mut |expr, is_setting| {
        if matches!(expr, Expr::Value(own) if matches!(&own.value, Value::Placeholder(name) if name == TAKEN))
            && let Some(value) = values.next()
        {
            *expr = if is_setting { string(setting_text(&value)?) } else { literal_expr(&value)? };
        }
        Ok(())
    })
}

fn setting_text(value: &ScalarValue) -> Result<String> {
    match value.cast_to(&DataType::Utf8)? {
        ScalarValue::Utf8(Some(text)) => Ok(text),
        _ => bail!(
            InvalidInput,
            "the subquery of SET gave null, or no row; give it a value with coalesce"
        ),
    }
}

/// Visits each expression that must be constant, outermost first, and says if it is a setting's.
fn for_each_constant(
    statement: &mut Statement,
    visit: &mut dyn FnMut(&mut Expr, bool) -> Result<()>,
) -> Result<()> {
    statement.walk(&mut |node| match node {
        Node::Statement(ast::Statement::Set(Set::SingleAssignment { values, .. })) => {
            values.iter_mut().try_for_each(|value| visit(value, true))
        }
        Node::Relation(TableFactor::Table { name, args: Some(args), .. })
            if let name = name.to_string().to_lowercase()
                && (is_lake_function(&name) || READERS.iter().any(|own| own.name == name)) =>
        {
            walk(&mut args.args, &mut |node| match node {
                Node::Expr(expr) => visit(expr, false),
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    })
}

/// Run by itself, a subquery would take the name of a query of `WITH` for a table's.
fn check_no_outer_names(statement: &mut Statement, queries: &mut Vec<Query>) -> Result<()> {
    let mut outer = HashSet::new();
    statement.walk(&mut |node| {
        if let Node::With(with) = node {
            outer.extend(with.cte_tables.iter().map(|cte| cte.alias.name.value.to_lowercase()));
        }
        Ok(())
    })?;
    walk(queries, &mut |node| match &node {
        Node::TableName(name)
            if name.0.len() == 1
                && let Some(own) = last_part(name)
                && outer.contains(&own.to_lowercase()) =>
        {
            bail!(
                Unsupported,
                unknown = own,
                "a subquery among a table function's arguments runs by itself, and cannot read {name} \
                 of the outer WITH; write that query inside it"
            )
        }
        _ => Ok(()),
    })
}

/// The value of a call such as `current_setting('lake.app_version')`, as text.
fn current_setting(expr: &Expr, state: &SessionState) -> Result<Option<Expr>> {
    use ast::{FunctionArg::Unnamed, FunctionArgExpr, FunctionArguments};
    const NAME: &str = "current_setting";
    let Expr::Function(call) = expr else { return Ok(None) };
    if !last_part(&call.name).is_some_and(|own| own.eq_ignore_ascii_case(NAME))
        || state.scalar_functions().contains_key(NAME)
    {
        return Ok(None);
    }
    let name = match &call.args {
        FunctionArguments::List(list)
            if let [Unnamed(FunctionArgExpr::Expr(Expr::Value(name)))] = &list.args[..] =>
        {
            name.clone().into_string()
        }
        _ => None,
    };
    let Some(name) = name.map(|own| own.to_lowercase()) else {
        bail!(InvalidInput, "{NAME} takes the name of a setting, in quotes");
    };
    // DataFusion lists an extension's settings without their prefix.
    let (key, settings) = (name.trim_start_matches("lake."), state.config_options().entries());
    let Some(setting) = settings.iter().find(|own| own.key == key) else {
        bail!(
            NotFound,
            "there is no setting {name}{}",
            nearest(key, settings.iter().map(|own| &own.key))
        );
    };
    Ok(Some(
        setting
            .value
            .clone()
            .map_or_else(|| cast(Expr::value(Value::Null), ast::DataType::Text), string),
    ))
}
