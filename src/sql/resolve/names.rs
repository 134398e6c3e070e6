//! Finding tables and columns whatever the letter case of their names.
//!
//! Delta's names ignore case but keep it, and DataFusion's must match exactly. A name that failed
//! to match in an inner scope could bind to an outer one, and `id IN (SELECT id FROM u)` would be
//! true of every row. So each name gets one spelling throughout a statement: that of the first
//! relation that has it. The statement's identifiers are respelt so, and so are the columns of
//! other relations.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::DFSchema;
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;
use datafusion::functions::core::planner::CoreFunctionPlanner;
use datafusion::logical_expr::planner::RawFieldAccessExpr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::logical_expr::{ExprSchemable, GetFieldAccess};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, SelectItem, Spanned};
use itertools::Itertools;

use super::identifiers;
use super::identifiers::Role;
use crate::sql::parse::{Body, Statement};
use crate::sql::syntax::{Node, name_parts, quoted_path, table_reference, target_relation};
use crate::types::{field_named, is_same_name};

/// The spellings of one statement's names. All keys are in lower case.
#[derive(Debug, Default)]
pub(crate) struct Names {
    /// How the session spells the tables and schemas that the statement names.
    tables: HashMap<String, String>,
    /// How the statement spells names that nothing else does.
    written: HashMap<String, String>,
    columns: HashMap<String, String>,
    /// Names that are never respelt, because another column differs from each only in case.
    exact: HashSet<String>,
    /// The namespaces and tables that the statement names in Iceberg catalogs, where case counts.
    in_catalogs: HashSet<String>,
}

impl Names {
    /// `known` has the names of the session's tables and schemas.
    pub(super) fn new(
        mentioned: &[ObjectName],
        written: HashMap<String, String>,
        known: &[String],
    ) -> Self {
        let spelling = |part: &Ident| {
            let any_case = || known.iter().find(|own| is_same_name(own, &part.value));
            let own = known.iter().find(|own| **own == part.value).or_else(any_case)?;
            Some((own.to_lowercase(), own.clone()))
        };
        let parts = mentioned.iter().flat_map(name_parts);
        Self { tables: parts.filter_map(spelling).collect(), written, ..Self::default() }
    }

    /// Keeps the spelling of a name in an Iceberg catalog, and gives it to the qualifiers of columns.
    pub(super) fn keep(&mut self, name: &ObjectName) {
        for part in name_parts(name).tail(2) {
            self.tables.entry(part.value.to_lowercase()).or_insert_with(|| part.value.clone());
            self.in_catalogs.insert(part.value.clone());
        }
    }

    /// How the statement itself spells a name.
    pub(crate) fn as_written<'a>(&'a self, name: &'a str) -> &'a str {
        self.written.get(&name.to_lowercase()).map_or(name, |own| own)
    }

    /// Whether any relation that the statement has opened has a column of this name, in lower case.
    pub(crate) fn is_column(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// A table's name, as the session has it.
    pub(super) fn table(&self, mut name: ObjectName) -> Result<TableReference> {
        identifiers::of_node(Node::TableName(&mut name), &mut |part, role| {
            self.respell_one(part, role)
        });
        table_reference(&name)
    }

    /// Records the spellings of a relation's columns, unless an earlier relation has those names.
    pub(super) fn add_columns(&mut self, columns: &Fields) {
        for column in columns {
            let name = column.name();
            self.columns.entry(name.to_lowercase()).or_insert_with(|| name.clone());
        }
        self.add_case_variants(columns);
    }

    /// Records the columns or fields, at any depth, that differ from another only in case.
    fn add_case_variants(&mut self, fields: &Fields) {
        let mut seen = HashMap::new();
        for field in fields {
            if let Some(other) = seen.insert(field.name().to_lowercase(), field.name()) {
                self.exact.extend([other.clone(), field.name().clone()]);
            }
            if let DataType::Struct(inner) = field.data_type() {
                self.add_case_variants(inner);
            }
        }
    }

    fn column(&self, name: &str) -> Option<&String> {
        let (folded, all) = (name.to_lowercase(), [&self.columns, &self.tables, &self.written]);
        all.into_iter().find_map(|names| names.get(&folded)).filter(|_| !self.exact.contains(name))
    }

    fn respell_one(&self, name: &mut Ident, role: Role) {
        if matches!(role, Role::Relation) && self.in_catalogs.contains(&name.value) {
            return;
        }
        let own =
            self.tables.get(&name.value.to_lowercase()).filter(|_| matches!(role, Role::Relation));
        if let Some(spelling) = own.or_else(|| self.column(&name.value)) {
            name.value.clone_from(spelling);
        }
    }

    /// Respells a statement. A quoted alias of a result's column is kept, and so are the quoted
    /// mentions of it from GROUP BY on.
    pub(super) fn respell(&self, statement: &mut Statement) -> Result<()> {
        let has_no_result = matches!(&statement.body,
            Body::Change(own) if target_relation(&own.statement).is_some());
        let (mut depth, mut aliases, mut aliases_from) =
            (usize::from(has_no_result), HashSet::new(), None);
        statement.walk(&mut |node| {
            match &node {
                // Letter case counts in a path.
                Node::TableName(name)
                    if quoted_path(name)
                        .is_some_and(|own| !self.tables.contains_key(&own.to_lowercase())) =>
                {
                    return Ok(());
                }
                Node::Query(_) => depth += 1,
                Node::QueryEnd(_) => depth -= 1,
                Node::Select(select)
                    if depth == 1 && select.projection.iter().any(has_quoted_alias) =>
                {
                    let items = select.projection.iter().map(Spanned::span);
                    let from = select.from.iter().map(Spanned::span);
                    let filter = select.selection.iter().map(Spanned::span);
                    aliases_from = items.chain(from).chain(filter).map(|span| span.end).max();
                }
                _ => {}
            }
            identifiers::of_node(node, &mut |name, role| match role {
                _ if depth != 1 || name.quote_style.is_none() => self.respell_one(name, role),
                Role::Alias => _ = aliases.insert(name.value.clone()),
                Role::Column
                    if aliases.contains(&name.value) && Some(name.span.start) >= aliases_from => {}
                _ => self.respell_one(name, role),
            });
            Ok(())
        })
    }

    /// Renames the columns of a relation that the statement spells otherwise.
    pub(super) fn respell_columns(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let columns = plan.schema().columns();
        let new_name = |column: &Column| {
            let is_free = |name: &&String| columns.iter().all(|own| own.name != **name);
            self.column(&column.name).filter(|name| **name != column.name).filter(is_free)
        };
        if columns.iter().all(|column| new_name(column).is_none()) {
            return Ok(plan);
        }
        let rename = |column: &Column| match new_name(column) {
            Some(name) => Expr::from(column.clone()).alias_qualified(column.relation.clone(), name),
            None => Expr::from(column.clone()),
        };
        LogicalPlanBuilder::from(plan).project(columns.iter().map(rename))?.build()
    }
}

fn has_quoted_alias(item: &SelectItem) -> bool {
    matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.quote_style.is_some())
}

/// The planner of `s.a.b` that finds a struct's field in any letter case, if none has the name as
/// it is spelt. It must come before DataFusion's, which takes every such name.
#[derive(Debug)]
pub(crate) struct FieldsInAnyCase;

impl ExprPlanner for FieldsInAnyCase {
    fn plan_compound_identifier(
        &self,
        column: &Field,
        qualifier: Option<&TableReference>,
        path: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut field, mut names) = (column, path.to_vec());
        for name in &mut names {
            let DataType::Struct(fields) = field.data_type() else { break };
            let exact = fields.find(name).map(|(_, own)| own);
            let Some(found) = exact.or_else(|| field_named(fields, name)) else { break };
            (field, *name) = (found, found.name().clone());
        }
        if names == path {
            return Ok(PlannerResult::Original(vec![]));
        }
        CoreFunctionPlanner::default().plan_compound_identifier(column, qualifier, &names)
    }

    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        scope: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name } = &mut access.field_access
            && let Some(Some(written)) = name.try_as_str()
            && let Ok(DataType::Struct(fields)) = access.expr.get_type(scope)
            && fields.find(written).is_none()
            && let Some(found) = field_named(&fields, written)
        {
            *name = found.name().as_str().into();
        }
        Ok(PlannerResult::Original(access))
    }
}
