//! The identifiers of a syntax tree that name or define a relation or a column.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Assignment, AssignmentTarget, Expr, Function, Ident, Join, JoinConstraint,
    MergeAction, ObjectName, ObjectNamePart, OneOrManyWithParens, PipeOperator, SelectItem,
    SelectItemQualifiedWildcardKind, Statement, TableAlias, TableFactor, TableWithJoins,
    UpdateTableFromKind, WindowType,
};
use itertools::{Itertools, Position, chain};

use crate::sql::syntax::{Node, excluded, join_constraint};

#[derive(Debug, Clone, Copy)]
pub(super) enum Role {
    /// A part of a relation's name, or a word before a dot, which may be one.
    Relation,
    /// A column, a window, or the parameter of a lambda. After a dot it may be a struct's field.
    Column,
    /// The alias of an item of a select list.
    Alias,
}

type Each<'a> = &'a mut dyn FnMut(&mut Ident, Role);

/// Gives `each` the identifiers that are directly in a node.
pub(super) fn of_node(node: Node, each: Each) {
    match node {
        Node::TableName(name) => of_relation(name, each),
        Node::With(with) => {
            with.cte_tables.iter_mut().for_each(|cte| of_alias(&mut cte.alias, each))
        }
        Node::Select(select) => {
            select.projection.iter_mut().for_each(|item| of_item(item, each));
            select.from.iter_mut().for_each(|from| of_joins(from, each));
            select.named_window.iter_mut().for_each(|window| each(&mut window.0, Role::Column));
        }
        Node::Relation(
            TableFactor::Table { alias, .. }
            | TableFactor::Derived { alias, .. }
            | TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. },
        ) => alias.iter_mut().for_each(|alias| of_alias(alias, each)),
        Node::Relation(TableFactor::NestedJoin { table_with_joins, alias }) => {
            of_joins(table_with_joins, each);
            alias.iter_mut().for_each(|alias| of_alias(alias, each));
        }
        Node::Query(query) => query.pipe_operators.iter_mut().for_each(|own| of_pipe(own, each)),
        Node::Statement(statement) => of_statement(statement, each),
        // At the end, since the root of `t.l[1]` is an expression too, and its role here must win.
        Node::ExprEnd(expr) => of_expr(expr, each),
        _ => {}
    }
}

fn of_statement(statement: &mut Statement, each: Each) {
    match statement {
        Statement::Insert(insert) => insert.columns.iter_mut().for_each(|own| of_column(own, each)),
        Statement::Update(update) => {
            of_assignments(&mut update.assignments, each);
            if let Some(
                UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from),
            ) = &mut update.from
            {
                from.iter_mut().for_each(|from| of_joins(from, each));
            }
        }
        Statement::Delete(delete) => {
            delete.using.iter_mut().flatten().for_each(|own| of_joins(own, each))
        }
        Statement::Merge(merge) => {
            merge.clauses.iter_mut().for_each(|clause| match &mut clause.action {
                MergeAction::Insert(insert) => {
                    insert.columns.iter_mut().for_each(|own| of_column(own, each))
                }
                MergeAction::Update(update) => of_assignments(&mut update.assignments, each),
                MergeAction::Delete { .. } => {}
            })
        }
        _ => {}
    }
}

fn of_expr(expr: &mut Expr, each: Each) {
    match expr {
        Expr::Identifier(name) => each(name, Role::Column),
        Expr::CompoundIdentifier(path) => of_path(path.iter_mut(), each),
        Expr::CompoundFieldAccess { root, access_chain } => {
            if let (Expr::Identifier(name), [AccessExpr::Dot(_), ..]) =
                (&mut **root, &access_chain[..])
            {
                each(name, Role::Relation);
            }
        }
        Expr::Lambda(lambda) => match &mut lambda.params {
            OneOrManyWithParens::One(only) => each(&mut only.name, Role::Column),
            OneOrManyWithParens::Many(all) => {
                all.iter_mut().for_each(|own| each(&mut own.name, Role::Column))
            }
        },
        Expr::Function(Function { over: Some(WindowType::NamedWindow(name)), .. }) => {
            each(name, Role::Column)
        }
        _ => {}
    }
}

fn of_path<'a>(path: impl Iterator<Item = &'a mut Ident>, each: Each) {
    for (position, name) in path.with_position() {
        each(name, if position == Position::First { Role::Relation } else { Role::Column });
    }
}

fn of_item(item: &mut SelectItem, each: Each) {
    let options = match item {
        SelectItem::ExprWithAlias { alias, .. } => return each(alias, Role::Alias),
        SelectItem::Wildcard(options) => options,
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ) => {
            of_relation(name, each);
            options
        }
        _ => return,
    };
    excluded(options).iter_mut().for_each(|name| of_column(name, each));
    if let Some(except) = &mut options.opt_except {
        let names = chain([&mut except.first_element], &mut except.additional_elements);
        names.for_each(|name| each(name, Role::Column));
    }
    let replaced = options.opt_replace.iter_mut().flat_map(|own| &mut own.items);
    replaced.for_each(|own| each(&mut own.column_name, Role::Column));
}

fn of_pipe(operator: &mut PipeOperator, each: Each) {
    match operator {
        PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
            exprs.iter_mut().for_each(|item| of_item(item, each))
        }
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let items = full_table_exprs.iter_mut().chain(group_by_expr);
            items.flat_map(|own| &mut own.expr.alias).for_each(|name| each(name, Role::Column));
        }
        PipeOperator::As { alias } => each(alias, Role::Relation),
        PipeOperator::Join(join) => of_join(join, each),
        _ => {}
    }
}

fn of_assignments(assignments: &mut [Assignment], each: Each) {
    for assignment in assignments {
        if let AssignmentTarget::ColumnName(name) = &mut assignment.target {
            of_column(name, each);
        }
    }
}

fn of_joins(from: &mut TableWithJoins, each: Each) {
    from.joins.iter_mut().for_each(|join| of_join(join, each));
}

fn of_join(join: &mut Join, each: Each) {
    if let Some(JoinConstraint::Using(columns)) = join_constraint(&mut join.join_operator) {
        columns.iter_mut().for_each(|name| of_column(name, each));
    }
}

fn of_alias(alias: &mut TableAlias, each: Each) {
    each(&mut alias.name, Role::Relation);
    alias.columns.iter_mut().for_each(|column| each(&mut column.name, Role::Column));
}

fn of_relation(name: &mut ObjectName, each: Each) {
    parts(name).for_each(|part| each(part, Role::Relation));
}

fn of_column(name: &mut ObjectName, each: Each) {
    of_path(parts(name), each);
}

fn parts(name: &mut ObjectName) -> impl Iterator<Item = &mut Ident> {
    name.0.iter_mut().filter_map(|part| {
        if let ObjectNamePart::Identifier(own) = part { Some(own) } else { None }
    })
}
