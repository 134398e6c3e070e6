//! `_row_id` and `_row_commit_version`, which a statement can name, and which `*` leaves out.
//!
//! DataFusion has no hidden columns. So in a statement that has either name, each table that tracks
//! rows gets them as ordinary ones, and the wildcards over such a table are made to exclude both.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::SchemaError;
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    JoinConstraint, JoinOperator, ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind,
    TableFactor, TableWithJoins,
};
use itertools::{Itertools, chain};

use super::marks::mark_of;
use crate::delta::protocol::row_tracking::COLUMNS;
use crate::error::{bail, error};
use crate::provider::Table;
use crate::sql::syntax::{excluding, join_constraint, last_part};

/// Which of one statement's relations have the columns.
#[derive(Debug, Default)]
pub(crate) struct RowIds {
    is_wanted: bool,
    /// Whether the statement changes a table that has them, and so cannot go without.
    pub(super) is_needed: bool,
    /// The mark of each such relation, and what the relation calls the columns.
    shown: Vec<(usize, Vec<String>)>,
    /// A table that does not track rows.
    untracked: Option<Table>,
}

impl RowIds {
    pub(super) fn new(is_wanted: bool) -> Self {
        Self { is_wanted, ..Self::default() }
    }

    pub(super) fn is_column(name: &str) -> bool {
        COLUMNS.iter().any(|hidden| hidden.eq_ignore_ascii_case(name))
    }

    /// Whether a statement that has failed might work without the columns: the name may be another
    /// relation's own, and ambiguous only with them.
    pub(crate) fn may_be_ambiguous(&self) -> bool {
        !self.shown.is_empty() && !self.is_needed
    }

    /// Says why a statement did not find one of the columns, or found two.
    pub(crate) fn explain(&self, error: DataFusionError) -> DataFusionError {
        let DataFusionError::SchemaError(cause, _) = error.find_root() else { return error };
        match (&**cause, &self.untracked) {
            (SchemaError::FieldNotFound { field, .. }, Some(table))
                if Self::is_column(&field.name) =>
            {
                table.not_tracked()
            }
            (SchemaError::AmbiguousReference { field }, _)
                if Self::is_column(&field.name) && !self.shown.is_empty() =>
            {
                error!(
                    InvalidInput,
                    "'{}' is ambiguous, as a column of several relations; put its relation's name \
                     before it, and before each *",
                    field.name
                )
            }
            _ => error,
        }
    }

    /// A relation's plan with the columns, if they are wanted and it is a table that tracks rows.
    pub(super) fn show(&mut self, mark: usize, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::TableScan(scan) = plan else { return Ok(None) };
        let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
        let Some(table) = Table::behind(&scan.source).filter(|_| self.is_wanted && is_whole) else {
            return Ok(None);
        };
        let Some(tracked) = table.with_row_ids() else {
            self.untracked = Some(table);
            return Ok(None);
        };
        let schema = tracked.schema();
        let added = schema.fields().iter().skip(plan.schema().fields().len());
        self.shown.push((mark, added.map(|column| column.name().clone()).collect()));
        let source = provider_as_source(Arc::new(tracked));
        LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build().map(Some)
    }

    /// Makes the wildcards of a SELECT leave the columns out.
    pub(crate) fn hide(&self, select: &mut Select) -> Result<()> {
        let mut relations = Relations::default();
        select.from.iter_mut().for_each(|from| self.gather(from, &mut relations));
        if relations.each.iter().all(|(_, hidden)| hidden.is_empty()) {
            return Ok(());
        } else if let Some(obstacle) = relations.obstacle {
            bail!(
                Unsupported,
                "row ids cannot be used with {obstacle}; select them in a subquery, and join that"
            );
        }
        let items = std::mem::take(&mut select.projection);
        select.projection = items.into_iter().flat_map(|item| relations.hide(item)).collect();
        Ok(())
    }

    /// Adds the relations and joins of one item of a FROM clause.
    fn gather(&self, from: &mut TableWithJoins, relations: &mut Relations) {
        let joined = from.joins.iter_mut().map(|join| &mut join.relation);
        for relation in chain([&mut from.relation], joined) {
            let mark = mark_of(relation);
            let name = match relation {
                TableFactor::NestedJoin { table_with_joins, alias } => {
                    relations.merges_columns = true;
                    relations.obstacle =
                        alias.as_ref().map(|_| "a join that has an alias").or(relations.obstacle);
                    self.gather(table_with_joins, relations);
                    continue;
                }
                TableFactor::Table { alias: Some(alias), .. }
                | TableFactor::Derived { alias: Some(alias), .. } => {
                    Some(alias.name.clone().into())
                }
                TableFactor::Table { name, args: None, .. } => Some(name.clone()),
                _ => None,
            };
            let shown = self.shown.iter().find(|(known, _)| Some(*known) == mark);
            relations.each.push((name, shown.map_or(vec![], |(_, columns)| columns.clone())));
        }
        for join in &mut from.joins {
            use JoinOperator::{
                Anti, FullOuter, LeftAnti, LeftSemi, Right, RightAnti, RightOuter, RightSemi, Semi,
            };
            let is_one_sided = matches!(
                join.join_operator,
                Semi(_) | LeftSemi(_) | RightSemi(_) | Anti(_) | LeftAnti(_) | RightAnti(_)
            );
            let keeps_left_key =
                !matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_));
            match join_constraint(&mut join.join_operator).filter(|_| !is_one_sided) {
                Some(JoinConstraint::On(_) | JoinConstraint::None) => {}
                Some(JoinConstraint::Natural) => relations.obstacle = Some("a NATURAL JOIN"),
                Some(JoinConstraint::Using(columns))
                    if relations.each.len() == 2 && keeps_left_key =>
                {
                    relations.using.extend(columns.iter().filter_map(last_part).map(str::to_owned));
                }
                _ => relations.merges_columns = true,
            }
        }
    }
}

/// The relations of a FROM clause.
#[derive(Default)]
struct Relations {
    /// What the query calls each, if anything, and the columns to leave out of it.
    each: Vec<(Option<ObjectName>, Vec<String>)>,
    /// Whether some join gives other columns than those of its two sides.
    merges_columns: bool,
    /// The columns of the `USING` of its only join, if the left side always has their values.
    using: Vec<String>,
    /// A kind of join in which the columns cannot be hidden.
    obstacle: Option<&'static str>,
}

impl Relations {
    fn hide(&self, item: SelectItem) -> Vec<SelectItem> {
        let of = |name: &ObjectName, options, hidden: &[String]| {
            let name = SelectItemQualifiedWildcardKind::ObjectName(name.clone());
            SelectItem::QualifiedWildcard(name, excluding(options, hidden))
        };
        let names: Option<Vec<_>> = self.each.iter().map(|(name, _)| name.as_ref()).collect();
        match item {
            // An exclusion cannot say whose column it means, so each relation gets a wildcard.
            SelectItem::Wildcard(options)
                if options.to_string().is_empty()
                    && !self.merges_columns
                    && let Some(names) = names =>
            {
                let mut left_out = self.each.iter().map(|(_, hidden)| hidden.clone()).collect_vec();
                // A column of USING is shown once, in the place of the left one.
                let is_shown =
                    |column: &&String| self.each.iter().all(|(_, hidden)| !hidden.contains(column));
                for column in self.using.iter().filter(is_shown) {
                    left_out[1].push(column.clone());
                }
                let wildcards = names.into_iter().zip(left_out);
                wildcards.map(|(name, columns)| of(name, options.clone(), &columns)).collect()
            }
            SelectItem::Wildcard(options) => {
                let hidden = self.each.iter().map(|(_, hidden)| &hidden[..]);
                vec![SelectItem::Wildcard(hidden.fold(options, excluding))]
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                let table = last_part(&name);
                let own =
                    self.each.iter().find(|(own, _)| own.as_ref().and_then(last_part) == table);
                vec![of(&name, options, own.map_or(&[], |(_, hidden)| hidden))]
            }
            other => vec![other],
        }
    }
}
