//! Reading the text of files as the types of the table that they are loaded into.
//!
//! A guess would store `1.50` as `1.5` in a column of text, and a cast cannot say which line
//! failed. So a column that is only passed on to the table is read as the table's type. One that an
//! expression uses too keeps its guessed type, so that the expression means what it does in a
//! query, unless the cast could then change a value.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Subquery, cast};

use super::column_use::Use;
use super::samples::may_stop_early;
use crate::dml::{Change, MergeAction};
use crate::load::FileTable;
use crate::semantics::{convert_to, subquery_of};
use crate::types::{field_named, is_variant};

/// What a statement does with each column of the files that it reads.
#[derive(Debug, Default)]
pub(crate) struct Uses {
    pub(super) files: Vec<(FileTable, Vec<Use>)>,
    /// The query whose rows the statement stores or merges, if it has one.
    pub(super) query: Option<LogicalPlan>,
    /// The expressions over that query's rows, each with any table column that it is stored in.
    pub(super) values: Vec<(Expr, Option<String>)>,
    /// Whether any expression may fail on a value, as a cast, written or implied, does.
    pub(super) may_fail: bool,
    /// Whether a subquery reads a file. It may have its answer before the end of that file.
    has_file_in_subquery: bool,
    /// Whether the table is new, or may get new columns and fields.
    merges_schema: bool,
}

impl Uses {
    /// The uses of a query whose output is stored in `columns` by position. `None` is no column.
    pub(crate) fn of_rows<'a>(
        rows: &LogicalPlan,
        columns: impl IntoIterator<Item = Option<&'a FieldRef>>,
        merges_schema: bool,
    ) -> Result<Self> {
        let mut this = Self { query: Some(rows.clone()), merges_schema, ..Self::default() };
        let columns = rows.schema().columns().into_iter().map(Expr::from).zip(columns);
        let uses = columns.map(|(value, column)| this.stored(value, column)).collect();
        this.follow(rows, uses)?;
        Ok(this)
    }

    pub(crate) fn of_change(
        change: &Change,
        table: &DFSchema,
        merges_schema: bool,
    ) -> Result<Self> {
        let mut this = Self { query: change.source.clone(), merges_schema, ..Self::default() };
        let Some(source) = &change.source else { return Ok(this) };
        let scope = source.schema();
        let mut uses = vec![Use::Nothing; scope.fields().len()];
        let stored = |this: &mut Self, value: Expr, name: &str| {
            this.stored(value, field_named(table.fields(), name))
        };
        let conditions = change.clauses.iter().flat_map(|clause| &clause.condition);
        for condition in conditions.chain([&change.on]) {
            this.values.push((condition.clone(), None));
            condition.apply(|expr| match comparison(expr, scope, table) {
                Some((value, other)) => {
                    this.values.push((cast(value.clone(), other.data_type().clone()), None));
                    // As a number, `007` would match the wrong key.
                    let usage =
                        if other.data_type().is_string() { Use::StoredAs } else { Use::ComparedAs };
                    this.see_value(value, usage(other), scope, &mut uses)?;
                    Ok(TreeNodeRecursion::Jump)
                }
                None => this.see_node(expr, scope, &mut uses),
            })?;
        }
        for clause in &change.clauses {
            match &clause.action {
                MergeAction::Update(values) | MergeAction::Insert(values) => {
                    for (name, value) in values {
                        let usage = stored(&mut this, value.clone(), name);
                        this.see_value(value, usage, scope, &mut uses)?;
                    }
                }
                MergeAction::UpdateAll | MergeAction::InsertAll => {
                    for (usage, column) in uses.iter_mut().zip(scope.columns()) {
                        usage.add(stored(&mut this, column.clone().into(), &column.name));
                    }
                }
                MergeAction::Delete => {}
            }
        }
        this.follow(source, uses)?;
        Ok(this)
    }

    /// Whether the statement might leave some of its files unread, and so their samples unchecked.
    pub(super) fn may_stop_early(&self, state: &SessionState) -> bool {
        let stops = |query| may_stop_early(query, self.merges_schema, state);
        self.has_file_in_subquery || self.query.as_ref().is_none_or(stops)
    }

    /// Those of `tables` that the statement uses, with their columns typed as they are stored.
    pub(super) fn fitted_tables(&self, tables: &[FileTable]) -> Result<Vec<FileTable>> {
        let fit = |(table, uses): &(FileTable, Vec<Use>)| {
            let (survey, mut table, mut fields) = (&table.survey, table.clone(), vec![]);
            for (at, (field, usage)) in survey.fields.iter().zip(uses).enumerate() {
                let usage = if survey.is_guessed[at] { usage } else { &Use::Nothing };
                table.needs_guess[at] &= !matches!(usage, Use::StoredAs(_));
                let kind = usage.read_as(field, &survey.source.location)?;
                let kind = survey.with_user_types(field.name(), &kind);
                // Tables have views of strings.
                let kind = if kind == DataType::Utf8 { DataType::Utf8View } else { kind };
                fields.push(Field::new(field.name(), kind, true));
            }
            Ok(FileTable { schema: Arc::new(Schema::new(fields)), ..table })
        };
        let is_wanted = |(used, _): &&(FileTable, _)| tables.iter().any(|it| it.is_same(used));
        self.files.iter().filter(is_wanted).map(fit).collect()
    }

    /// Records that `value` is stored in `column`, if the table has one, and returns that use.
    fn stored(&mut self, value: Expr, column: Option<&FieldRef>) -> Use {
        let Some(column) = column else { return Use::Nothing };
        self.values.push((convert_to(value, column), Some(column.name().clone())));
        let kind = column.data_type();
        let is_open = kind.is_null() || is_variant(kind) || kind.is_nested() && self.merges_schema;
        if is_open { Use::Other } else { Use::StoredAs(Arc::clone(column)) }
    }

    /// Follows the uses of a plan's columns down to its scans.
    fn follow(&mut self, plan: &LogicalPlan, mut uses: Vec<Use>) -> Result<()> {
        uses.resize(plan.schema().fields().len(), Use::Other);
        if let Some(table) = FileTable::scanned_by(plan) {
            match self.files.iter_mut().find(|(known, _)| known.is_same(&table)) {
                Some((_, known)) => known.iter_mut().zip(uses).for_each(|(a, b)| a.add(b)),
                None => self.files.push((table, uses)),
            }
            return Ok(());
        }
        for input in plan.inputs() {
            let scope = input.schema();
            let mut below = vec![Use::Nothing; scope.fields().len()];
            match plan {
                LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => below.clone_from(&uses),
                LogicalPlan::Projection(projection) => {
                    for (value, usage) in projection.expr.iter().zip(&uses) {
                        self.see_value(value, usage.clone(), scope, &mut below)?;
                    }
                }
                LogicalPlan::Aggregate(_)
                | LogicalPlan::Distinct(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::Join(_)
                | LogicalPlan::Limit(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Window(_) => {
                    for (column, usage) in plan.schema().columns().into_iter().zip(&uses) {
                        self.see_value(&column.into(), usage.clone(), scope, &mut below)?;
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

    /// Records the uses of the columns in an expression whose result has the use `usage`.
    fn see_value(
        &mut self,
        value: &Expr,
        usage: Use,
        scope: &DFSchema,
        uses: &mut [Use],
    ) -> Result<()> {
        match value {
            Expr::Alias(alias) => return self.see_value(&alias.expr, usage, scope, uses),
            Expr::Column(column) => {
                if let Some(at) = scope.maybe_index_of_column(column) {
                    uses[at].add(usage);
                }
            }
            _ if let Some((parent, names)) = field_of(value) => {
                let usage = names.rfold(usage, |usage, name| Use::Fields(vec![(name, usage)]));
                return self.see_value(parent, usage, scope, uses);
            }
            _ => _ = value.apply(|expr| self.see_node(expr, scope, uses))?,
        }
        Ok(())
    }

    /// Records the columns that one node of an expression computes with.
    fn see_node(
        &mut self,
        expr: &Expr,
        scope: &DFSchema,
        uses: &mut [Use],
    ) -> Result<TreeNodeRecursion> {
        if let Expr::IsNull(tested) | Expr::IsNotNull(tested) = expr
            && column_under(tested).is_some()
        {
            return Ok(TreeNodeRecursion::Jump);
        } else if field_of(expr).is_some() {
            return self.see_value(expr, Use::Other, scope, uses).map(|()| TreeNodeRecursion::Jump);
        }
        self.may_fail |= matches!(
            expr,
            Expr::Cast(_)
                | Expr::ScalarFunction(_)
                | Expr::BinaryExpr(_)
                | Expr::Between(_)
                | Expr::InList(_)
        );
        let subquery = subquery_of(expr);
        if let Some(Subquery { subquery, .. }) = &subquery {
            self.has_file_in_subquery |=
                subquery.exists(|node| Ok(FileTable::scanned_by(node).is_some()))?;
            self.follow(subquery, vec![])?;
        }
        for expr in subquery.iter().flat_map(|query| &query.outer_ref_columns).chain([expr]) {
            if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr
                && let Some(at) = scope.maybe_index_of_column(column)
            {
                uses[at].add(Use::Other);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}

/// The struct and the path of field names, if `expr` is a call of `get_field`.
fn field_of(expr: &Expr) -> Option<(&Expr, impl DoubleEndedIterator<Item = String>)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let (parent, names) = call.args.split_first().filter(|_| call.name() == "get_field")?;
    let name = |name: &Expr| Some(name.as_literal()?.try_as_str()??.to_owned());
    Some((parent, names.iter().map(name).collect::<Option<Vec<_>>>()?.into_iter()))
}

/// The column that `expr` is, or is a field of.
fn column_under(expr: &Expr) -> Option<&Column> {
    field_of(expr).map_or(expr.try_as_col(), |(parent, _)| column_under(parent))
}

/// The source's column or field and the table's column, if `expr` compares two such.
fn comparison<'a>(
    expr: &'a Expr,
    source: &DFSchema,
    table: &DFSchema,
) -> Option<(&'a Expr, FieldRef)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let pair = |value: &'a Expr, other: &Expr| {
        let other = table.field(table.maybe_index_of_column(other.try_as_col()?)?);
        source.maybe_index_of_column(column_under(value)?).map(|_| (value, Arc::clone(other)))
    };
    op.negate().and(pair(left, right).or_else(|| pair(right, left)))
}
