//! Joins with USING or NATURAL, whose key is one column with the value of whichever side has one.
//!
//! DataFusion keeps both sides' columns, and takes one of them for the key. Here the merged column
//! takes the left one's place, and the originals are kept under names such as `"l:id"`. Planning
//! shows which those are, and the statement is planned again with `l.id` and `l.*` spelt so, and
//! with `*` excluding them.

use datafusion::common::{Column, JoinType, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    Ident, JoinConstraint, JoinOperator, ObjectNamePart, Select, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned, TableFactor, TableWithJoins,
    WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use parking_lot::Mutex;

use crate::sql::syntax::{
    Node, excluded, excluding, last_part, quoted, table_alias, walk_datafusion,
};

/// The start of the alias by which a join is handed to the planner. Its number follows.
const MARK: &str = "__weir_using_";

/// Plans the joins with USING or NATURAL of one statement, and remembers their columns.
#[derive(Debug, Default)]
pub(crate) struct UsingJoins(Mutex<Vec<KnownJoin>>);

#[derive(Debug, Clone, Default)]
struct KnownJoin {
    /// Its position and text, which tell it from the statement's other joins.
    key: (Option<Span>, String),
    /// The columns of both sides, once it has been planned.
    columns: Vec<Column>,
    /// Those of them that it has renamed.
    renamed: Vec<Column>,
}

/// The name under which a join keeps the original of a key that it has merged.
fn hidden_name(column: &Column) -> String {
    format!("{}:{}", table_of(column), column.name)
}

fn table_of(column: &Column) -> &str {
    column.relation.as_ref().map_or("", |table| table.table())
}

/// The kind and the constraint of a join that merges columns.
fn merging(join: &ast::Join) -> Option<(JoinType, &JoinConstraint)> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::Join(own) | JoinOperator::Inner(own) => (JoinType::Inner, own),
        JoinOperator::Left(own) | JoinOperator::LeftOuter(own) => (JoinType::Left, own),
        JoinOperator::Right(own) | JoinOperator::RightOuter(own) => (JoinType::Right, own),
        JoinOperator::FullOuter(own) => (JoinType::Full, own),
        _ => return None,
    };
    let is_lateral = matches!(
        join.relation,
        TableFactor::Derived { lateral: true, .. }
            | TableFactor::Function { .. }
            | TableFactor::UNNEST { .. }
    );
    let merges = matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural);
    (merges && !is_lateral).then_some((kind, constraint))
}

impl UsingJoins {
    /// Grows whenever the statement must be planned again.
    pub(crate) fn revision(&self) -> usize {
        self.0.lock().iter().filter(|join| !join.columns.is_empty()).count()
    }

    /// Hands a statement's joins to this planner, and respells the columns of those that it has
    /// planned before.
    pub(crate) fn respell(&self, statement: &mut DataFusionStatement) -> Result<()> {
        // From the outermost SELECT in. ORDER BY belongs to the query, and is visited after its
        // SELECT. So the scope of a SELECT that is a whole query lasts until the query's end.
        let mut scopes = vec![];
        walk_datafusion(statement, &mut |node| {
            match node {
                Node::Query(_) => scopes.push(JoinScope::default()),
                Node::Select(select) => {
                    scopes.pop();
                    scopes.push(self.enter(select));
                }
                Node::QueryEnd(_) => drop(scopes.pop()),
                Node::Expr(expr) => respell_path(expr, &scopes),
                _ => {}
            }
            Ok(())
        })
    }

    /// Whether a node has a join that merges columns.
    pub(crate) fn is_in(node: &Node) -> bool {
        let merges = |from: &TableWithJoins| from.joins.iter().any(|join| merging(join).is_some());
        match node {
            Node::Select(select) => select.from.iter().any(merges),
            Node::Relation(TableFactor::NestedJoin { table_with_joins, .. }) => {
                merges(table_with_joins)
            }
            _ => false,
        }
    }

    fn enter(&self, select: &mut Select) -> JoinScope {
        let mut scope = JoinScope::default();
        select.from.iter_mut().for_each(|from| self.mark_joins(from, &mut scope));
        if scope.renamed().next().is_some() {
            scope.respell_items(&mut select.projection);
        }
        scope
    }

    /// Makes each join that merges columns a marked relation of just its two sides.
    fn mark_joins(&self, from: &mut TableWithJoins, scope: &mut JoinScope) {
        self.add_relation(&mut from.relation, scope);
        for mut join in std::mem::take(&mut from.joins) {
            self.add_relation(&mut join.relation, scope);
            if merging(&join).is_none() {
                from.joins.push(join);
                continue;
            }
            let nest = |relation, joins, alias| {
                let table_with_joins = Box::new(TableWithJoins { relation, joins });
                TableFactor::NestedJoin { table_with_joins, alias }
            };
            let left = match std::mem::take(&mut from.joins) {
                joins if joins.is_empty() => from.relation.clone(),
                joins => nest(from.relation.clone(), joins, None),
            };
            let number = self.number_of(&join, &left);
            scope.joins.push(self.0.lock()[number].clone());
            let alias = table_alias(Ident::new(format!("{MARK}{number}")));
            from.relation = nest(left, vec![join], Some(alias));
        }
    }

    fn add_relation(&self, relation: &mut TableFactor, scope: &mut JoinScope) {
        match relation {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.mark_joins(table_with_joins, scope)
            }
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. }
            | TableFactor::UNNEST { alias: Some(alias), .. } => {
                scope.names.push(alias.name.value.clone())
            }
            TableFactor::Table { name, .. } => {
                scope.names.extend(last_part(name).map(str::to_owned));
            }
            _ => {}
        }
    }

    fn number_of(&self, join: &ast::Join, left: &TableFactor) -> usize {
        let key = (Some(join.relation.span()), format!("{left} {join}"));
        let mut known = self.0.lock();
        known.iter().position(|own| own.key == key).unwrap_or_else(|| {
            known.push(KnownJoin { key, ..KnownJoin::default() });
            known.len() - 1
        })
    }

    fn plan(
        &self,
        number: usize,
        kind: JoinType,
        keys: &[String],
        [left, right]: [LogicalPlan; 2],
    ) -> Result<LogicalPlan> {
        let key = |side: &LogicalPlan, name| {
            side.schema().qualified_field_with_unqualified_name(name).map(Column::from)
        };
        let pairs = keys.iter().map(|name| Ok((key(&left, name)?, key(&right, name)?)));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let columns = [left.schema().columns(), right.schema().columns()].concat();
        let value = |column: &Column| Expr::from(column.clone());

        let (mut output, keeps_left) = (vec![], matches!(kind, JoinType::Inner | JoinType::Left));
        for column in &columns {
            match pairs.iter().find(|(ours, theirs)| [ours, theirs].contains(&column)) {
                None => output.push(value(column)),
                Some((_, theirs)) if theirs == column => {}
                Some(_) if keeps_left => output.push(value(column)),
                Some((ours, theirs)) => {
                    let merged = match kind {
                        JoinType::Right => value(theirs),
                        _ => coalesce(vec![value(ours), value(theirs)]),
                    };
                    output.push(merged.alias_qualified(ours.relation.clone(), &ours.name));
                }
            }
        }
        // In a chain, the left key has been merged already, and its original has been kept.
        let is_original = |key: &&Column| {
            key.relation.is_some() && !columns.contains(&Column::new_unqualified(hidden_name(key)))
        };
        let replaced = pairs
            .iter()
            .flat_map(|(ours, theirs)| [ours, theirs].into_iter().skip(keeps_left.into()));
        let renamed = Vec::from_iter(replaced.filter(is_original).cloned());
        output.extend(renamed.iter().map(|key| value(key).alias(hidden_name(key))));
        let on = Vec::from_iter(pairs.iter().map(|(ours, theirs)| value(ours).eq(value(theirs))));
        if let Some(known) = self.0.lock().get_mut(number) {
            (known.columns, known.renamed) = (columns, renamed);
        }
        LogicalPlanBuilder::from(left).join_on(right, kind, on)?.project(output)?.build()
    }
}

impl RelationPlanner for UsingJoins {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::NestedJoin { table_with_joins: from, alias: Some(alias) } = &relation
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let number = alias.name.value.strip_prefix(MARK).and_then(|number| number.parse().ok());
        let (Some(number), Some((kind, constraint))) =
            (number, from.joins.first().and_then(merging))
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let left = context.plan(from.relation.clone())?;
        let right = context.plan(from.joins[0].relation.clone())?;
        let keys = match constraint {
            JoinConstraint::Using(names) => {
                let name = |name: &ast::ObjectName| match &name.0[..] {
                    [ObjectNamePart::Identifier(only)] => Ok(context.normalize_ident(only.clone())),
                    _ => plan_err!("USING takes the names of columns alone, not {name}"),
                };
                names.iter().map(name).collect::<Result<Vec<_>>>()?
            }
            _ => {
                let names = right.schema().fields().iter().map(|field| field.name().clone());
                names.filter(|name| left.schema().has_column_with_unqualified_name(name)).collect()
            }
        };
        let plan = self.plan(number, kind, &keys, [left, right])?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// The relations of one SELECT.
#[derive(Default)]
struct JoinScope {
    names: Vec<String>,
    /// Its joins that merge columns, from the innermost out.
    joins: Vec<KnownJoin>,
}

impl JoinScope {
    fn renamed(&self) -> impl Iterator<Item = &Column> {
        self.joins.iter().flat_map(|join| &join.renamed)
    }

    /// The renamed column that starts a path, and how many of its parts that takes.
    fn column_in(&self, path: &[Ident]) -> Option<(&Column, usize)> {
        path.windows(2).zip(2..).find_map(|(pair, length)| {
            let is_it = |own: &&Column| table_of(own) == pair[0].value && own.name == pair[1].value;
            Some((self.renamed().find(is_it)?, length))
        })
    }

    /// Spells out `table.*`, if any of the table's columns has been renamed.
    fn expand(
        &self,
        table: &str,
        mut options: WildcardAdditionalOptions,
    ) -> Option<Vec<SelectItem>> {
        let is_own = |column: &&Column| table_of(column) == table;
        let join = self.joins.iter().find(|join| join.columns.iter().any(|own| is_own(&own)))?;
        self.renamed().find(is_own)?;
        let excluded = excluded(&mut options).to_vec();
        let excepted = options
            .opt_except
            .iter()
            .flat_map(|own| [&own.first_element].into_iter().chain(&own.additional_elements));
        let left_out = Vec::from_iter(
            excluded.iter().filter_map(last_part).chain(excepted.map(|own| &*own.value)),
        );
        let item = |column: &Column| {
            let path = vec![quoted(table), quoted(&column.name)];
            let mut replacements = options.opt_replace.iter().flat_map(|own| &own.items);
            match replacements.find(|own| own.column_name.value == column.name) {
                Some(own) => SelectItem::ExprWithAlias {
                    expr: own.expr.clone(),
                    alias: own.column_name.clone(),
                },
                None => SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(path)),
            }
        };
        let columns = join.columns.iter().filter(is_own);
        Some(columns.filter(|column| !left_out.contains(&&*column.name)).map(item).collect())
    }

    /// Rewrites a select list's wildcards, and keeps the names of its renamed columns.
    fn respell_items(&self, items: &mut Vec<SelectItem>) {
        let hidden = Vec::from_iter(self.renamed().map(hidden_name));
        let expand = |item| match item {
            SelectItem::Wildcard(options) => {
                vec![SelectItem::Wildcard(excluding(options, &hidden))]
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) if let Some(table) = last_part(&name)
                && let Some(items) = self.expand(table, options.clone()) =>
            {
                items
            }
            other => vec![other],
        };
        *items = std::mem::take(items).into_iter().flat_map(expand).collect();
        let name_of = |item: &SelectItem| match item {
            SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(path)) => {
                path.last().map(|own| own.value.clone())
            }
            SelectItem::UnnamedExpr(ast::Expr::Identifier(name))
            | SelectItem::ExprWithAlias { alias: name, .. } => Some(name.value.clone()),
            _ => None,
        };
        let names = Vec::from_iter(items.iter().filter_map(name_of));
        let has_wildcard = items.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        for item in items.iter_mut().filter(|_| !has_wildcard) {
            if let SelectItem::UnnamedExpr(expr @ ast::Expr::CompoundIdentifier(path)) = &*item
                && let Some((column, length)) = self.column_in(path)
                && length == path.len()
                && names.iter().filter(|name| **name == column.name).count() == 1
            {
                *item =
                    SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(&column.name) };
            }
        }
    }
}

/// Respells `l.id` as `"l:id"`, if the innermost scope that has `l` has renamed that column.
fn respell_path(expr: &mut ast::Expr, scopes: &[JoinScope]) {
    let ast::Expr::CompoundIdentifier(path) = expr else { return };
    let is_named = |scope: &&JoinScope| {
        path.iter().rev().skip(1).any(|part| scope.names.contains(&part.value))
    };
    if let Some((column, length)) =
        scopes.iter().rev().find(is_named).and_then(|scope| scope.column_in(path))
    {
        path.splice(..length, [quoted(&hidden_name(column))]);
        if let [only] = &path[..] {
            *expr = ast::Expr::Identifier(only.clone());
        }
    }
}
