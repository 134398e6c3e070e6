//! Refusing the clauses that DataFusion parses, and then plans as if they were not there.

use std::fmt::Display;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    AssignmentTarget, Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr,
    NamedWindowExpr, ObjectName, ObjectNamePart, OrderByKind, Query, Select, SelectItem, SetExpr,
    Statement, TableAlias, TableFactor, WindowSpec, WindowType,
};

use crate::error::{bail, error};
use crate::sql::syntax::{Node, walk};
use crate::types::is_same_name;

/// The visitor that refuses such clauses.
pub(crate) fn refuse_ignored(node: &Node, state: &SessionState) -> Result<()> {
    match node {
        Node::Query(query) => check_query(query),
        Node::With(with) => with.cte_tables.iter().try_for_each(|cte| check_alias(&cte.alias)),
        Node::Select(select) => check_select(select),
        Node::Relation(
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::UNNEST { alias: Some(alias), .. },
        ) => check_alias(alias),
        Node::Expr(Expr::Function(call)) => check_call(call, state),
        Node::Expr(Expr::Trim { trim_characters: Some(characters), .. })
            if characters.len() > 1 =>
        {
            refuse(Some("TRIM with several strings"), "give the characters in one")
        }
        _ => Ok(()),
    }
}

fn refuse(clause: Option<impl Display>, remedy: &str) -> Result<()> {
    clause.map_or(Ok(()), |clause| {
        Err(error!(Unsupported, "Weir does not implement {clause}; {remedy}"))
    })
}

const LEAVE_OUT: &str = "leave it out";

fn check_window(window: &WindowSpec) -> Result<()> {
    let base = window.window_name.as_ref().map(|name| format!("a window that extends {name}"));
    refuse(base, "write the whole window out")
}

fn check_alias(alias: &TableAlias) -> Result<()> {
    let typed = alias.columns.iter().find(|column| column.data_type.is_some());
    refuse(typed.map(|column| format!("a type in an alias, as in {column}")), "use CAST")
}

fn check_call(call: &Function, state: &SessionState) -> Result<()> {
    let name = call.name.to_string().to_lowercase();
    let list = if let FunctionArguments::List(list) = &call.args { Some(list) } else { None };
    let has_parameters = call.parameters != FunctionArguments::None;
    refuse(has_parameters.then(|| format!("a second list of arguments to {name}")), LEAVE_OUT)?;
    if let Some(WindowType::WindowSpec(window)) = &call.over {
        check_window(window)?;
    }
    let mut clauses = list.into_iter().flat_map(|list| &list.clauses);
    if state.scalar_functions().contains_key(&name) {
        let has_more = call.over.is_some()
            || call.filter.is_some()
            || call.null_treatment.is_some()
            || !call.within_group.is_empty()
            || list.is_some_and(|list| list.duplicate_treatment.is_some())
            || clauses.next().is_some();
        return refuse(has_more.then_some(call), &format!("{name} is not an aggregate"));
    }
    let is_ordered = clauses.any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)));
    let clause = (is_ordered && call.over.is_some())
        .then_some("ORDER BY among the arguments of a window function");
    refuse(clause, "put it in OVER")
}

/// Refuses an UPDATE of a struct's field, for DataFusion's planner takes `SET s.x` as `SET x`.
pub(crate) fn refuse_set_field(statement: &Statement) -> Result<()> {
    let Statement::Update(update) = statement else { return Ok(()) };
    let table = match &update.table.relation {
        TableFactor::Table { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(ObjectNamePart::as_ident),
        _ => None,
    };
    let is_field = |target: &&AssignmentTarget| match target {
        AssignmentTarget::ColumnName(ObjectName(path)) if let [.., holder, _] = &path[..] => {
            let names = holder.as_ident().zip(table);
            !names.is_some_and(|(holder, table)| is_same_name(&holder.value, &table.value))
        }
        _ => false,
    };
    let field = update.assignments.iter().map(|own| &own.target).find(is_field);
    let clause = field.map(|field| format!("SET {field} in this UPDATE"));
    refuse(clause, "a field can be set only in a Delta table, and not under PREPARE")
}

fn check_query(query: &Query) -> Result<()> {
    refuse(query.locks.first(), LEAVE_OUT)?;
    refuse(query.for_clause.as_ref(), LEAVE_OUT)?;
    refuse(query.format_clause.as_ref(), LEAVE_OUT)?;
    refuse(query.settings.as_ref().map(|_| "SETTINGS"), "use SET")?;
    match query.order_by.as_ref().map(|order| &order.kind) {
        Some(OrderByKind::All(_)) if !matches!(*query.body, SetExpr::Select(_)) => {
            refuse(Some("ORDER BY ALL of a set operation"), "name the columns")
        }
        Some(OrderByKind::Expressions(keys)) => {
            refuse(keys.iter().find_map(|key| key.with_fill.as_ref()), LEAVE_OUT)
        }
        _ => Ok(()),
    }
}

/// Refuses a window function outside any subquery of a condition, on which DataFusion fails late.
pub(crate) fn refuse_misplaced_window(select: &mut Select) -> Result<()> {
    let mut depth = 0;
    let mut visit = |node: Node| {
        match node {
            Node::Query(_) => depth += 1,
            Node::QueryEnd(_) => depth -= 1,
            Node::Expr(Expr::Function(Function { name, over: Some(_), .. })) if depth == 0 => {
                bail!(
                    InvalidInput,
                    unknown = &name.to_string(),
                    "WHERE, ON, GROUP BY and HAVING come before window functions such as {name}; use QUALIFY, or a subquery"
                )
            }
            _ => {}
        }
        Ok(())
    };
    walk(&mut select.selection, &mut visit)?;
    walk(&mut select.group_by, &mut visit)?;
    walk(&mut select.having, &mut visit)?;
    let mut joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
    joins.try_for_each(|join| walk(&mut join.join_operator, &mut visit))
}

fn check_select(select: &Select) -> Result<()> {
    refuse(select.prewhere.as_ref().map(|_| "PREWHERE"), "use WHERE")?;
    refuse(select.connect_by.first().map(|_| "CONNECT BY"), "use WITH RECURSIVE")?;
    refuse(select.exclude.as_ref(), "put it after *")?;
    refuse(select.value_table_mode.as_ref(), LEAVE_OUT)?;
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    refuse(modifiers.first(), "use GROUP BY ROLLUP (…), CUBE (…) or GROUPING SETS (…)")?;
    for item in &select.projection {
        if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item {
            refuse(options.opt_ilike.as_ref().map(|_| "* ILIKE"), "name the columns")?;
        }
    }
    select.named_window.iter().try_for_each(|named| match &named.1 {
        NamedWindowExpr::WindowSpec(window) => check_window(window),
        NamedWindowExpr::NamedWindow(_) => Ok(()),
    })
}
