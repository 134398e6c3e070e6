//! `_row_id` and `_row_commit_version`, which a statement can name, and which `*` leaves out.
//!
//! DataFusion has no hidden columns. So in a statement that has either name, each table that tracks
//! rows gets them as ordinary ones. Planning shows which relations those are, and the statement is
//! planned again with the wildcards over them excluding both.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::SchemaError;
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    JoinConstraint, JoinOperator, ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind,
    Spanned, TableFactor, TableWithJoins, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use parking_lot::Mutex;

use crate::delta::protocol::properties::ROW_TRACKING;
use crate::delta::protocol::row_tracking::COLUMNS;
use crate::error::{error, in_table};
use crate::provider::Table;
use crate::sql::parse::{excluding, syntax};

/// What one statement has learnt of its relations.
#[derive(Debug, Default)]
pub(crate) struct RowIds(Mutex<KnownRowIds>);

#[derive(Debug, Default)]
struct KnownRowIds {
    is_wanted: bool,
    /// Whether the statement changes a table that has them, and so cannot go without.
    is_needed: bool,
    /// The relations that have been given them, and what each calls them.
    shown: Vec<(Place, Vec<String>)>,
    /// A table that does not track rows.
    untracked: Option<String>,
}

/// Tells a relation from the statement's others.
pub(super) type Place = (Span, String);

fn place(relation: &TableFactor) -> Place {
    // Later planning may spell it in another case.
    (relation.span(), relation.to_string().to_lowercase())
}

fn is_hidden(name: &str) -> bool {
    COLUMNS.iter().any(|hidden| hidden.eq_ignore_ascii_case(name))
}

pub(crate) fn not_tracked(table: &str) -> DataFusionError {
    let remedy = format!("ALTER TABLE … SET TBLPROPERTIES ('{ROW_TRACKING}' = 'true')");
    in_table(
        error!(InvalidInput, "it does not track rows, so they have no ids; run {remedy}"),
        table,
    )
}

impl RowIds {
    pub(crate) fn new(tokens: &[TokenWithSpan]) -> Self {
        let names_one = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if is_hidden(&word.value));
        Self(Mutex::new(KnownRowIds {
            is_wanted: tokens.iter().any(names_one),
            ..KnownRowIds::default()
        }))
    }

    /// How many relations have the columns. The statement is planned until that stays the same.
    pub(crate) fn count(&self) -> usize {
        self.0.lock().shown.len()
    }

    /// Notes the table that the statement changes.
    pub(crate) fn note_target(&self, table: &Table) {
        self.0.lock().is_needed |= table.with_row_ids().is_some();
    }

    /// Stops showing the columns, if that could help a statement that has failed: the name may be
    /// another relation's own, and ambiguous only with them.
    pub(crate) fn give_up(&self) -> bool {
        let mut known = self.0.lock();
        let may_help = !known.shown.is_empty() && !known.is_needed;
        if may_help {
            *known = KnownRowIds::default();
        }
        may_help
    }

    /// Says why a statement did not find one of the columns, or found two.
    pub(crate) fn explain(&self, error: DataFusionError) -> DataFusionError {
        let (known, DataFusionError::SchemaError(cause, _)) = (self.0.lock(), error.find_root())
        else {
            return error;
        };
        match (&**cause, &known.untracked) {
            (SchemaError::FieldNotFound { field, .. }, Some(table)) if is_hidden(&field.name) => {
                not_tracked(table)
            }
            (SchemaError::AmbiguousReference { field }, _)
                if is_hidden(&field.name) && !known.shown.is_empty() =>
            {
                error!(
                    InvalidInput,
                    "'{}' is ambiguous, as a column of several relations; put its relation's name before \
                 it, and before each *",
                    field.name
                )
            }
            _ => error,
        }
    }

    /// Where a relation is, if it might be given the columns.
    pub(super) fn place_of(&self, relation: &TableFactor) -> Option<Place> {
        (self.0.lock().is_wanted && matches!(relation, TableFactor::Table { .. }))
            .then(|| place(relation))
    }

    /// Gives the columns to the plan of a relation, if it is a table that tracks rows.
    pub(super) fn show(&self, place: Option<Place>, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (scan, alias) = match &plan {
            LogicalPlan::SubqueryAlias(aliased) => (&*aliased.input, Some(aliased.alias.clone())),
            other => (other, None),
        };
        let mut known = self.0.lock();
        let (Some(place), LogicalPlan::TableScan(scan)) = (place, scan) else {
            return Ok(plan);
        };
        let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
        let Some(table) = Table::behind(&scan.source).filter(|_| is_whole) else { return Ok(plan) };
        let Some(tracked) = table.with_row_ids() else {
            known.untracked = Some(table.log.name().to_owned());
            return Ok(plan);
        };
        let schema = tracked.schema();
        let added = schema.fields().iter().skip(plan.schema().fields().len());
        let entry = (place, added.map(|column| column.name().clone()).collect());
        if !known.shown.contains(&entry) {
            known.shown.push(entry);
        }
        let scan = LogicalPlanBuilder::scan(
            scan.table_name.clone(),
            provider_as_source(Arc::new(tracked)),
            None,
        )?;
        alias.into_iter().try_fold(scan, LogicalPlanBuilder::alias)?.build()
    }

    /// Makes a statement's wildcards leave the columns out.
    pub(crate) fn hide(&self, statement: &mut Statement) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        syntax::visit(statement, &mut *self.0.lock()).break_value().map_or(Ok(()), Err)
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

impl KnownRowIds {
    fn gather(&self, from: &TableWithJoins, relations: &mut Relations) {
        for relation in
            [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
        {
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
            let shown = self.shown.iter().find(|(known, _)| *known == place(relation));
            relations.each.push((name, shown.map_or(vec![], |(_, columns)| columns.clone())));
        }
        for join in &from.joins {
            use JoinOperator::{
                CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter,
            };
            let constraint = match &join.join_operator {
                Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
                | FullOuter(on) | CrossJoin(on) => Some(on),
                _ => None,
            };
            let keeps_left_key =
                !matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_));
            match constraint {
                Some(JoinConstraint::On(_) | JoinConstraint::None) => {}
                Some(JoinConstraint::Natural) => relations.obstacle = Some("a NATURAL JOIN"),
                Some(JoinConstraint::Using(columns))
                    if relations.each.len() == 2 && keeps_left_key =>
                {
                    relations.using.extend(columns.iter().filter_map(last_part));
                }
                _ => relations.merges_columns = true,
            }
        }
    }
}

impl VisitorMut for KnownRowIds {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let mut relations = Relations::default();
        select.from.iter().for_each(|from| self.gather(from, &mut relations));
        if relations.each.iter().all(|(_, hidden)| hidden.is_empty()) {
            return ControlFlow::Continue(());
        }
        if let Some(obstacle) = relations.obstacle {
            let remedy = "select them in a subquery, and join that";
            return ControlFlow::Break(error!(
                Unsupported,
                "row ids cannot be used with {obstacle}; {remedy}"
            ));
        }
        let items = std::mem::take(&mut select.projection);
        select.projection = items.into_iter().flat_map(|item| relations.hide(item)).collect();
        ControlFlow::Continue(())
    }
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
                let mut left_out: Vec<_> =
                    self.each.iter().map(|(_, hidden)| hidden.clone()).collect();
                // A column of USING is shown once, in the place of the left one.
                let is_shown =
                    |column: &&String| self.each.iter().all(|(_, hidden)| !hidden.contains(column));
                for column in self.using.iter().filter(is_shown) {
                    left_out[1].push(column.clone());
                }
                names
                    .into_iter()
                    .zip(left_out)
                    .map(|(name, columns)| of(name, options.clone(), &columns))
                    .collect()
            }
            SelectItem::Wildcard(options) => {
                let options = self
                    .each
                    .iter()
                    .fold(options, |options, (_, hidden)| excluding(options, hidden));
                vec![SelectItem::Wildcard(options)]
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                let own = self
                    .each
                    .iter()
                    .find(|(own, _)| own.as_ref().and_then(last_part) == last_part(&name));
                vec![of(&name, options, own.map_or(&[], |(_, hidden)| hidden))]
            }
            other => vec![other],
        }
    }
}

fn last_part(name: &ObjectName) -> Option<String> {
    Some(name.0.last()?.as_ident()?.value.clone())
}
