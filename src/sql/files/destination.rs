//! Letting the table that a file is loaded into say what its text means.
//!
//! A guess would store `1.50` as `1.5` in a column of text, and a cast cannot say which line failed.
//! So a column that is only passed on to the table is read as the table's type. One that an
//! expression uses too keeps its guessed type, so that the expression means what it does in a query,
//! unless the cast could then change a value.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan};

use super::FileTable;
use crate::dml::{Change, MergeAction};
use crate::error::bail;
use crate::load::Survey;
use crate::protocol::types::{field_named, is_same_name};
use crate::protocol::variant::is_variant;
use crate::semantics::subquery_of;

/// What a statement does with a column.
#[derive(Debug, Clone, PartialEq)]
enum Use {
    Nothing,
    /// It is compared with this column of the table.
    ComparedAs(FieldRef),
    StoredAs(FieldRef),
    /// It is stored in this column, and computed with too.
    Both(FieldRef),
    Other,
}

/// What a statement does with each column of the files that it reads.
#[derive(Default)]
pub(crate) struct Uses {
    files: Vec<(Arc<Survey>, Vec<Use>)>,
    /// The name of each column that it casts, and the type.
    casts: Vec<(String, FieldRef)>,
    /// Whether nested values may have fields that the table is yet to get.
    merges_schema: bool,
}

impl Use {
    fn add(&mut self, other: Self) {
        let is_alike = |one: &Field, other: &Field| one.data_type() == other.data_type();
        *self = match (std::mem::replace(self, Self::Other), other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::ComparedAs(one), Self::ComparedAs(other)) if is_alike(&one, &other) => {
                Self::ComparedAs(one)
            }
            (Self::StoredAs(one), Self::StoredAs(other) | Self::ComparedAs(other))
            | (Self::ComparedAs(other), Self::StoredAs(one))
                if is_alike(&one, &other) =>
            {
                Self::StoredAs(one)
            }
            (Self::StoredAs(one) | Self::Both(one), Self::StoredAs(other) | Self::Both(other))
                if !is_alike(&one, &other) =>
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
        let is_cast_exact =
            guess.is_integer() || guess.is_string() || guess.is_nested() || guess.is_null();
        Ok(match self {
            Self::StoredAs(to) => to.data_type(),
            Self::Both(_) if is_cast_exact => guess,
            Self::Both(to) if to.data_type().is_string() => bail!(
                InvalidInput,
                "the column '{name}' of '{location}' is computed with as {guess} and stored as text, \
                 which could change its spelling; give read_csv or read_json the option types, with \
                 STRING for it, and CAST it where it is computed with"
            ),
            Self::Both(to) if to.data_type().is_numeric() == guess.is_numeric() => to.data_type(),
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
        let mut this = Self { merges_schema, ..Self::default() };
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
        let mut this = Self { merges_schema, ..Self::default() };
        let Some(source) = &change.source else { return Ok(this) };
        let (scope, mut uses) =
            (source.schema(), vec![Use::Nothing; source.schema().fields().len()]);
        let stored = |this: &Self, name: &str| {
            field_named(table.fields(), name).map_or(Use::Nothing, |column| this.stored(column))
        };
        let conditions = change.clauses.iter().flat_map(|clause| &clause.condition);
        for condition in conditions.chain([&change.on]) {
            condition.apply(|expr| match comparison(expr, scope, table) {
                Some((at, other)) => {
                    // As a number, `007` would match the wrong key.
                    uses[at].add(if other.data_type().is_string() {
                        Use::StoredAs
                    } else {
                        Use::ComparedAs
                    }(other));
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

    /// A table of files with the types that it is stored as, unless it has been given them already.
    pub(super) fn fit(&self, table: &FileTable) -> Result<Option<FileTable>> {
        let survey = &table.survey;
        let uses = self.files.iter().find(|(own, _)| Arc::ptr_eq(own, survey) && !table.is_fitted);
        let Some((_, uses)) = uses else { return Ok(None) };
        let (mut table, mut fields) = (table.clone(), vec![]);
        for (at, (field, own)) in survey.fields.iter().zip(uses).enumerate() {
            if let Use::StoredAs(to) | Use::Both(to) | Use::ComparedAs(to) = own {
                table.destinations.push((at, Arc::clone(to)));
            }
            let casts = self.casts.iter().filter(|(name, _)| is_same_name(name, field.name()));
            table.destinations.extend(casts.map(|(_, to)| (at, Arc::clone(to))));
            let own = if survey.is_guessed[at] { own } else { &Use::Nothing };
            table.needs_guess[at] &= !matches!(own, Use::StoredAs(_));
            // Tables have views of strings.
            let kind = own.read_as(field, &survey.location)?;
            let kind = if *kind == DataType::Utf8 { &DataType::Utf8View } else { kind };
            fields.push(Field::new(field.name(), kind.clone(), true));
        }
        Ok(Some(FileTable { schema: Arc::new(Schema::new(fields)), is_fitted: true, ..table }))
    }

    fn stored(&self, column: &FieldRef) -> Use {
        match column.data_type() {
            kind if kind.is_null()
                || is_variant(kind)
                || kind.is_nested() && self.merges_schema =>
            {
                Use::Other
            }
            _ => Use::StoredAs(Arc::clone(column)),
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
        if let Expr::Cast(cast) = expr
            && let Some(column) = cast.expr.try_as_col()
        {
            self.casts.push((column.name.clone(), Arc::clone(&cast.field)));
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

/// If this compares a source's column with a table's, the position of one, and the other.
fn comparison(expr: &Expr, source: &DFSchema, table: &DFSchema) -> Option<(usize, FieldRef)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let (left, right) = (left.try_as_col()?, right.try_as_col()?);
    let pair = |own, other| {
        let other = table.field(table.maybe_index_of_column(other)?);
        Some((source.maybe_index_of_column(own)?, Arc::clone(other)))
    };
    op.negate().and(pair(left, right).or_else(|| pair(right, left)))
}
