//! The clauses of a MERGE, of which DELETE and UPDATE have one.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::defaults::{DEFAULT, or_default};
use super::overlay::overlay;
use super::planner::boolean;
use crate::error::{bail, error, nearest};
use crate::semantics::{Semantics, as_condition, convert_to};
use crate::table::{Rule, TableDefinition};
use crate::types::Matching;

/// What a clause of a merge does to the rows that it applies to.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum MergeAction {
    /// Deletes the target row.
    Delete,
    /// Sets these columns of the target row.
    Update(Vec<(String, Expr)>),
    /// Sets every column of the target row from the source column of the same name.
    UpdateAll,
    /// Adds a row with these columns. The others are null, or their defaults.
    Insert(Vec<(String, Expr)>),
    /// Adds a row, taking every column from the source column of the same name.
    InsertAll,
}

/// The rows that a clause is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub when: When,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

/// A clause whose columns are qualified, and whose values fit the table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct BoundClause<E> {
    pub when: When,
    pub condition: Option<E>,
    /// The row to write: a value for each column, and for those of row tracking. A delete has none.
    pub values: Option<Vec<E>>,
}

/// The columns that a statement's expressions can name.
pub(crate) struct Scopes {
    pub table: Arc<dyn TableDefinition>,
    /// Whether `*` may leave columns out.
    pub merges_schema: bool,
    /// The table as its rows are read and written: with their ids, if it tracks them.
    pub tracked: Arc<dyn TableDefinition>,
    pub target: DFSchema,
    pub source: DFSchema,
    /// The target's, and then the source's.
    pub both: DFSchema,
    semantics: Semantics,
}

impl Scopes {
    pub(crate) fn try_new(
        table: Arc<dyn TableDefinition>,
        name: &TableReference,
        source: &DFSchema,
        merges_schema: bool,
        semantics: &Semantics,
    ) -> Result<Self> {
        let tracked = table.tracked().unwrap_or_else(|| Arc::clone(&table));
        let target = DFSchema::try_from_qualified_schema(name.clone(), &tracked.schema().logical)?;
        Ok(Self {
            both: target.join(source)?,
            table,
            tracked,
            merges_schema,
            target,
            source: source.clone(),
            semantics: semantics.clone(),
        })
    }

    /// Resolves an expression's columns in one of the scopes, and coerces its types.
    fn analyze(&self, expr: Expr, scope: &DFSchema) -> Result<Expr> {
        self.semantics.analyze_expr(qualify(expr, scope)?, scope)
    }

    /// Like [`Self::analyze`], for a condition that rows must pass.
    pub(crate) fn condition(&self, condition: Expr, scope: &DFSchema) -> Result<Expr> {
        boolean(self.analyze(as_condition(condition)?, scope)?, scope)
    }

    /// Whether a name is that of a column of row tracking.
    fn is_tracked(&self, name: &str) -> bool {
        let hidden = &self.target.fields()[self.table.schema().logical.fields().len()..];
        hidden.iter().any(|column| column.name().eq_ignore_ascii_case(name))
    }

    /// A clause's values for the row id and row commit version. An update keeps the id. A null
    /// stands for the value that the new file's entry gives.
    fn tracking_values(&self, when: When) -> impl Iterator<Item = Expr> {
        self.tracked.schema().row_ids.into_iter().flat_map(move |at| {
            let (id, fresh) =
                (self.target.qualified_field(at).into(), lit(ScalarValue::Int64(None)));
            [if when == When::NotMatched { fresh.clone() } else { id }, fresh]
        })
    }
}

impl Clause {
    /// Its condition and its values.
    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let values = match &self.action {
            MergeAction::Update(values) | MergeAction::Insert(values) => &values[..],
            MergeAction::Delete | MergeAction::UpdateAll | MergeAction::InsertAll => &[],
        };
        self.condition.iter().chain(values.iter().map(|(_, value)| value))
    }

    /// The columns that it gives values to, with the types of those values.
    pub(crate) fn written(&self, scopes: &Scopes) -> Result<Vec<FieldRef>> {
        let scope = if self.when == When::NotMatched { &scopes.source } else { &scopes.both };
        let field = |(name, value): &(String, Expr)| {
            let kind = scopes.analyze(value.clone(), scope)?.get_type(scope)?;
            Ok(Arc::new(Field::new(name, kind, true)))
        };
        match &self.action {
            MergeAction::Delete => Ok(vec![]),
            MergeAction::UpdateAll | MergeAction::InsertAll => {
                let is_new = |column: &&FieldRef| !scopes.is_tracked(column.name());
                Ok(scopes.source.fields().iter().filter(is_new).cloned().collect())
            }
            MergeAction::Update(values) | MergeAction::Insert(values) => {
                values.iter().filter(|(name, _)| !scopes.is_tracked(name)).map(field).collect()
            }
        }
    }

    pub(crate) fn bind(self, scopes: &Scopes) -> Result<BoundClause<Expr>> {
        let Self { when, condition, action } = self;
        let scope = match when {
            When::Matched => &scopes.both,
            When::NotMatched => &scopes.source,
            When::NotMatchedBySource => &scopes.target,
        };
        let assignments = match (when, action) {
            (When::Matched | When::NotMatchedBySource, MergeAction::Delete) => None,
            (When::Matched | When::NotMatchedBySource, MergeAction::Update(assignments))
            | (When::NotMatched, MergeAction::Insert(assignments)) => Some(assignments),
            (When::Matched, MergeAction::UpdateAll)
            | (When::NotMatched, MergeAction::InsertAll) => Some(from_source(when, scopes)?),
            _ => bail!(InvalidInput, "that action is not possible in a {when} clause"),
        };
        let values = assignments.map(|assignments| {
            let columns = scopes.table.schema().logical.fields();
            let mut values = vec![None; columns.len()];
            for (name, value) in assignments {
                if scopes.is_tracked(&name) {
                    bail!(InvalidInput, "'{name}' is kept by row tracking, and takes no value");
                }
                let exact = columns.find(&name).map(|(at, _)| at);
                let at = exact
                    .or_else(|| columns.iter().position(|c| c.name().eq_ignore_ascii_case(&name)));
                let at = at.ok_or_else(|| {
                    let hint = nearest(&name, columns.iter().map(|column| column.name()));
                    error!(InvalidInput, unknown = &name, "it has no column '{name}'{hint}")
                })?;
                if values[at].replace(qualify(value, scope)?).is_some() {
                    bail!(InvalidInput, "column '{name}' is given a value twice");
                }
            }
            if when != When::NotMatched {
                keep_unassigned(&mut values, scopes)?;
            }
            let value = |(at, value)| {
                let value = or_default(value, &*scopes.table, at)?;
                scopes.analyze(convert_to(value, &columns[at]), scope)
            };
            let values = values.into_iter().enumerate().map(value);
            values.chain(scopes.tracking_values(when).map(Ok)).collect()
        });
        let condition = condition.map(|condition| scopes.condition(condition, scope));
        Ok(BoundClause { when, condition: condition.transpose()?, values: values.transpose()? })
    }
}

/// Gives an update's other columns their old values, but for generated ones that it may change.
fn keep_unassigned(
    values: &mut [Option<Expr>],
    Scopes { table, target, .. }: &Scopes,
) -> Result<()> {
    let old = |at: usize| Expr::from(target.qualified_field(at));
    let is_assigned = |at: &usize| values[*at].as_ref().is_some_and(|value| *value != old(*at));
    let assigned: Vec<_> = (0..values.len()).filter(is_assigned).collect();
    for (at, value) in values.iter_mut().enumerate() {
        if !assigned.contains(&at) {
            let is_stale = |rule: Rule| {
                assigned.iter().any(|&c| rule.uses(std::slice::from_ref(target.field(c).name())))
            };
            *value = (!table.generation(at).is_some_and(is_stale)).then(|| old(at));
        } else if table
            .identity(at)?
            .is_some_and(|identity| !identity.allows_explicit || *value == Some(DEFAULT.clone()))
        {
            let name = target.field(at).name();
            bail!(InvalidInput, "the identity column '{name}' cannot be updated");
        }
    }
    Ok(())
}

/// The assignments that `*` stands for.
fn from_source(
    when: When,
    Scopes { table, target, source, merges_schema, .. }: &Scopes,
) -> Result<Vec<(String, Expr)>> {
    let (mut assignments, mut missing) = (vec![], vec![]);
    for (at, column) in table.schema().logical.fields().iter().enumerate() {
        let identity = table.identity(at)?;
        let is_optional =
            identity.is_some() || table.generation(at).or(table.default(at)).is_some();
        match Matching::Name.find(source.fields(), column, 0) {
            Some(_) if when == When::Matched && identity.is_some_and(|i| !i.allows_explicit) => {}
            Some(found) => {
                let mut value = source.qualified_field(found).into();
                if when == When::Matched {
                    let old = target.qualified_field(at).into();
                    value = overlay(value, source.field(found).data_type(), old, column);
                }
                assignments.push((column.name().clone(), value));
            }
            None if is_optional || *merges_schema => {}
            None => missing.push(column.name().as_str()),
        }
    }
    if !missing.is_empty() {
        let missing = missing.join(", ");
        bail!(InvalidInput, "* needs every column of the table, but the source lacks {missing}");
    }
    Ok(assignments)
}

/// Qualifies each column as `scope` does, and fails if it is not there or is ambiguous.
fn qualify(expr: Expr, scope: &DFSchema) -> Result<Expr> {
    let qualify = |column: &Column| scope.qualified_field_from_column(column).map(Column::from);
    expr.transform(|expr| {
        Ok(match &expr {
            Expr::Column(column) => Transformed::yes(qualify(column)?.into()),
            _ => Transformed::no(expr),
        })
    })
    .data()
}

impl<E> BoundClause<E> {
    pub(crate) fn is_update(&self) -> bool {
        self.when != When::NotMatched && self.values.is_some()
    }

    pub(crate) fn exprs(&self) -> impl Iterator<Item = &E> {
        self.condition.iter().chain(self.values.iter().flatten())
    }

    pub(crate) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut E> {
        self.condition.iter_mut().chain(self.values.iter_mut().flatten())
    }

    pub(crate) fn try_map<T>(self, map: impl Fn(E) -> Result<T>) -> Result<BoundClause<T>> {
        Ok(BoundClause {
            when: self.when,
            condition: self.condition.map(&map).transpose()?,
            values: self.values.map(|values| values.into_iter().map(&map).collect()).transpose()?,
        })
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Matched => "MATCHED",
            Self::NotMatched => "NOT MATCHED",
            Self::NotMatchedBySource => "NOT MATCHED BY SOURCE",
        })
    }
}

impl<E: fmt::Display> fmt::Display for BoundClause<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.when)?;
        self.condition.iter().try_for_each(|condition| write!(f, " AND {condition}"))?;
        f.write_str(match (self.when, &self.values) {
            (_, None) => " THEN DELETE",
            (When::NotMatched, _) => " THEN INSERT",
            _ => " THEN UPDATE",
        })
    }
}
