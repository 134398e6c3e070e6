//! The identifiers of a syntax tree that name or define a relation, a column or a field.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, Assignment, AssignmentTarget, DataType, Expr, Function, Ident,
    Join, JoinConstraint, MergeAction, ObjectName, ObjectNamePart, OneOrManyWithParens,
    PipeOperator, SelectItem, SelectItemQualifiedWildcardKind, Statement, TableAlias, TableFactor,
    TableWithJoins, UpdateTableFromKind, WindowType,
};

use crate::sql::syntax::{Node, excluded, join_constraint};

#[derive(Debug, Clone, Copy)]
pub(super) enum Role<'a> {
    /// A part of a relation's name, or a word before a dot, which may be one.
    Relation,
    /// A word after this one and a dot.
    Member(&'a str),
    /// A column, a window, or the parameter of a lambda.
    Column,
    /// The alias of an item of a select list.
    Alias,
    /// A key of `{key: value}`.
    Key,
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
        // The fields of `(x).a.b` are expressions too, so their parent must come after them.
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
        Expr::Identifier(name) | Expr::Named { name, .. } => each(name, Role::Column),
        Expr::CompoundIdentifier(path) => of_path(path.iter_mut().map(Some), each),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let steps = access_chain
                .iter_mut()
                .map(|step| if let AccessExpr::Dot(own) = step { Some(own) } else { None });
            let path = [Some(&mut **root)].into_iter().chain(steps);
            of_path(
                path.map(
                    |step| if let Some(Expr::Identifier(name)) = step { Some(name) } else { None },
                ),
                each,
            )
        }
        Expr::Dictionary(fields) => fields.iter_mut().for_each(|own| each(&mut own.key, Role::Key)),
        Expr::Lambda(lambda) => match &mut lambda.params {
            OneOrManyWithParens::One(only) => each(&mut only.name, Role::Column),
            OneOrManyWithParens::Many(all) => {
                all.iter_mut().for_each(|own| each(&mut own.name, Role::Column))
            }
        },
        Expr::Function(Function { over: Some(WindowType::NamedWindow(name)), .. }) => {
            each(name, Role::Column)
        }
        Expr::Cast { data_type, .. } => of_type(data_type, each),
        _ => {}
    }
}

/// `None` stands for a step that is not a name, such as a subscript.
fn of_path<'a>(path: impl Iterator<Item = Option<&'a mut Ident>>, each: Each) {
    let (mut path, mut parent) = (path.peekable(), None::<&Ident>);
    while let Some(mut step) = path.next() {
        let first =
            if matches!(path.peek(), Some(Some(_))) { Role::Relation } else { Role::Column };
        let role = parent.map_or(first, |parent| Role::Member(&parent.value));
        step.iter_mut().for_each(|name| each(name, role));
        parent = step.map(|name| &*name);
    }
}

fn of_type(kind: &mut DataType, each: Each) {
    match kind {
        DataType::Struct(fields, _) => fields.iter_mut().for_each(|field| {
            field.field_name.iter_mut().for_each(|name| each(name, Role::Column));
            of_type(&mut field.field_type, each);
        }),
        DataType::Array(
            ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, _),
        ) => of_type(item, each),
        _ => {}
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
    let excepted = options
        .opt_except
        .iter_mut()
        .flat_map(|own| [&mut own.first_element].into_iter().chain(&mut own.additional_elements));
    let replaced = options.opt_replace.iter_mut().flat_map(|own| &mut own.items);
    excepted
        .chain(replaced.map(|own| &mut own.column_name))
        .for_each(|name| each(name, Role::Column));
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
    parts(name).flatten().for_each(|part| each(part, Role::Relation));
}

fn of_column(name: &mut ObjectName, each: Each) {
    of_path(parts(name), each);
}

fn parts(name: &mut ObjectName) -> impl Iterator<Item = Option<&mut Ident>> {
    name.0
        .iter_mut()
        .map(|part| if let ObjectNamePart::Identifier(own) = part { Some(own) } else { None })
}
