//! Letting the table that a file is loaded into say what its text means.
//!
//! A guess would store `1.50` as `1.5` in a column of text, and a cast cannot say which line failed.
//! So a column that is only passed on to the table is read as the table's type. One that an
//! expression uses too keeps its guessed type, so that the expression means what it does in a query,
//! unless the cast could then change a value.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan};

use super::FileTable;
use crate::dml::{Change, MergeAction};
use crate::error::bail;
use crate::load::Survey;
use crate::protocol::types::field_named;
use crate::protocol::variant::is_variant;
use crate::semantics::subquery_of;

/// What a statement does with a column.
#[derive(Debug, Clone, PartialEq)]
enum Use {
    Nothing,
    /// It is compared with a column of this type.
    ComparedAs(DataType),
    StoredAs(DataType),
    /// It is stored as this type, and computed with too.
    Both(DataType),
    Other,
}

/// What a statement does with each column of the files that it reads.
#[derive(Default)]
pub(crate) struct Uses {
    files: Vec<(Arc<Survey>, Vec<Use>)>,
    /// Whether nested values may have fields that the table is yet to get.
    merges_schema: bool,
}

impl Use {
    fn add(&mut self, other: Self) {
        *self = match (std::mem::replace(self, Self::Other), other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (one, other) if one == other => one,
            (Self::StoredAs(kind), Self::ComparedAs(other))
            | (Self::ComparedAs(other), Self::StoredAs(kind))
                if kind == other =>
            {
                Self::StoredAs(kind)
            }
            (Self::StoredAs(one) | Self::Both(one), Self::StoredAs(other) | Self::Both(other))
                if one != other =>
            {
                Self::Other
            }
            (Self::StoredAs(kind) | Self::Both(kind), _)
            | (_, Self::StoredAs(kind) | Self::Both(kind)) => Self::Both(kind),
            _ => Self::Other,
        }
    }

    /// The type to read a column as, in place of the one that was guessed.
    fn read_as<'a>(&'a self, column: &'a Field, location: &str) -> Result<&'a DataType> {
        let (name, guess) = (column.name(), column.data_type());
        let is_cast_exact = guess.is_integer() || guess.is_string() || guess.is_nested();
        Ok(match self {
            Self::StoredAs(kind) => kind,
            Self::Both(_) if is_cast_exact => guess,
            Self::Both(kind) if kind.is_string() => bail!(
                InvalidInput,
                "the column '{name}' of '{location}' is computed with as {guess} and stored as text, \
                 which could change its spelling; give read_csv or read_json the option types, with \
                 STRING for it, and CAST it where it is computed with"
            ),
            Self::Both(kind) if kind.is_numeric() == guess.is_numeric() => kind,
            _ => guess,
        })
    }
}

impl Uses {
    /// Those of a query whose columns are each stored in the one at its position, if there is one.
    pub(crate) fn of_rows<'a>(
        rows: &LogicalPlan,
        columns: impl IntoIterator<Item = Option<&'a FieldRef>>,
        merges_schema: bool,
    ) -> Result<Self> {
        let mut this = Self { files: vec![], merges_schema };
        let uses = columns.into_iter().map(|own| own.map_or(Use::Nothing, |own| this.stored(own)));
        let uses = uses.collect();
        this.follow(rows, uses)?;
        Ok(this)
    }

    pub(crate) fn of_change(
        change: &Change,
        table: &DFSchema,
        merges_schema: bool,
    ) -> Result<Self> {
        let mut this = Self { files: vec![], merges_schema };
        let Some(source) = &change.source else { return Ok(this) };
        let (scope, mut uses) =
            (source.schema(), vec![Use::Nothing; source.schema().fields().len()]);
        let stored = |this: &Self, name: &str| {
            field_named(table.fields(), name).map_or(Use::Nothing, |column| this.stored(column))
        };
        let conditions = change.clauses.iter().flat_map(|clause| &clause.condition);
        for condition in conditions.chain([&change.on]) {
            condition.apply(|expr| match comparison(expr, scope, table) {
                Some((at, kind)) => {
                    // As a number, `007` would match the wrong key.
                    uses[at].add(if kind.is_string() {
                        Use::StoredAs(kind)
                    } else {
                        Use::ComparedAs(kind)
                    });
                    Ok(TreeNodeRecursion::Jump)
                }
                None => this.see_node(expr, scope, &mut uses),
            })?;
        }
        for clause in &change.clauses {
            match &clause.action {
                MergeAction::Update(values) | MergeAction::Insert(values) => {
                    for (name, value) in values {
                        this.see_value(value, stored(&this, name), scope, &mut uses)?;
                    }
                }
                MergeAction::UpdateAll | MergeAction::InsertAll => {
                    let columns = uses.iter_mut().zip(scope.fields());
                    columns.for_each(|(own, field)| own.add(stored(&this, field.name())));
                }
                MergeAction::Delete => {}
            }
        }
        this.follow(source, uses)?;
        Ok(this)
    }

    /// A table of files with the types that it is stored as, unless it has had that chance.
    pub(super) fn fit(&self, table: &FileTable) -> Result<Option<FileTable>> {
        let survey = &table.survey;
        let uses = self.files.iter().find(|(own, _)| Arc::ptr_eq(own, survey) && !table.is_fitted);
        let Some((_, uses)) = uses else { return Ok(None) };
        let field = |((field, is_guessed), own): ((&FieldRef, &bool), &Use)| {
            let own = if *is_guessed { own } else { &Use::Nothing };
            Ok(Field::new(field.name(), own.read_as(field, &survey.location)?.clone(), true))
        };
        let fields = survey.fields.iter().zip(&survey.is_guessed).zip(uses).map(field);
        let schema = Arc::new(Schema::new(fields.collect::<Result<Fields>>()?));
        Ok(Some(FileTable { survey: Arc::clone(survey), schema, is_fitted: true }))
    }

    fn stored(&self, column: &Field) -> Use {
        match column.data_type() {
            kind if kind.is_null()
                || is_variant(kind)
                || kind.is_nested() && self.merges_schema =>
            {
                Use::Other
            }
            kind => Use::StoredAs(kind.clone()),
        }
    }

    /// Follows the uses of a plan's columns down to its scans.
    fn follow(&mut self, plan: &LogicalPlan, mut uses: Vec<Use>) -> Result<()> {
        uses.resize(plan.schema().fields().len(), Use::Other);
        if let Some(FileTable { survey, .. }) = FileTable::scanned_by(plan) {
            match self.files.iter_mut().find(|(own, _)| Arc::ptr_eq(own, &survey)) {
                Some((_, known)) => known.iter_mut().zip(uses).for_each(|(a, b)| a.add(b)),
                None => self.files.push((survey, uses)),
            }
            return Ok(());
        }
        for input in plan.inputs() {
            let scope = input.schema();
            let mut below = vec![Use::Nothing; scope.fields().len()];
            match plan {
                LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => below.clone_from(&uses),
                LogicalPlan::Projection(projection) => {
                    for (value, own) in projection.expr.iter().zip(&uses) {
                        self.see_value(value, own.clone(), scope, &mut below)?;
                    }
                }
                LogicalPlan::Aggregate(_)
                | LogicalPlan::Distinct(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::Join(_)
                | LogicalPlan::Limit(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Window(_) => {
                    for (column, own) in plan.schema().columns().into_iter().zip(&uses) {
                        self.see_value(&column.into(), own.clone(), scope, &mut below)?;
                    }
                    plan.apply_expressions(|expr| {
                        expr.apply(|expr| self.see_node(expr, scope, &mut below))
                    })?;
                }
                _ => below.fill(Use::Other),
            }
            self.follow(input, below)?;
        }
        Ok(())
    }

    /// Takes note of an expression whose result has the use `own`.
    fn see_value(
        &mut self,
        value: &Expr,
        own: Use,
        scope: &DFSchema,
        uses: &mut [Use],
    ) -> Result<()> {
        match value {
            Expr::Alias(alias) => return self.see_value(&alias.expr, own, scope, uses),
            Expr::Column(column) => scope
                .maybe_index_of_column(column)
                .into_iter()
                .for_each(|at| uses[at].add(own.clone())),
            _ => _ = value.apply(|expr| self.see_node(expr, scope, uses))?,
        }
        Ok(())
    }

    /// Takes note of what one node of an expression computes with.
    fn see_node(
        &mut self,
        expr: &Expr,
        scope: &DFSchema,
        uses: &mut [Use],
    ) -> Result<TreeNodeRecursion> {
        if let Expr::IsNull(tested) | Expr::IsNotNull(tested) = expr
            && tested.try_as_col().is_some()
        {
            return Ok(TreeNodeRecursion::Jump);
        }
        let subquery = subquery_of(expr);
        subquery.iter().try_for_each(|subquery| self.follow(&subquery.subquery, vec![]))?;
        for expr in subquery.iter().flat_map(|own| &own.outer_ref_columns).chain([expr]) {
            if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr
                && let Some(at) = scope.maybe_index_of_column(column)
            {
                uses[at].add(Use::Other);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}

/// If this compares a source's column with a table's, the position of one and the type of the other.
fn comparison(expr: &Expr, source: &DFSchema, table: &DFSchema) -> Option<(usize, DataType)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let (left, right) = (left.try_as_col()?, right.try_as_col()?);
    let pair = |own, other| {
        let other = table.field(table.maybe_index_of_column(other)?);
        Some((source.maybe_index_of_column(own)?, other.data_type().clone()))
    };
    op.negate().and(pair(left, right).or_else(|| pair(right, left)))
}
