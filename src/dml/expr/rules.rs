//! Completing new rows, and holding them to the table's constraints.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{Field, Int32Type, Int64Type, SchemaRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, Operator as Op, Volatility, binary_expr};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;

use super::columns::{columns_of, used_in};
use super::planner::Planner;
use super::spark;
use crate::engine::exec::{Batches, Operator, Run};
use crate::engine::memory::batch;
use crate::error::{about_row, bail, error};
use crate::semantics::{convert_to, in_utc};
use crate::table::{Identity, RowCounter, Rule, TableDefinition};

/// How much of a value an error shows.
const MAX_SHOWN_CHARS: usize = 200;

/// What a table asks of its new rows.
pub(crate) struct Rules {
    pub schema: SchemaRef,
    /// The partition columns in which an empty value will read back as null.
    pub blanks: Vec<usize>,
    pub identities: Vec<(usize, Identity)>,
    /// Each generated column, and its value.
    pub generated: Vec<(usize, Rule, Arc<dyn PhysicalExpr>)>,
    pub checks: Vec<Check>,
}

/// A condition that must be true of every row.
pub(crate) struct Check {
    pub rule: Rule,
    pub condition: Arc<dyn PhysicalExpr>,
    /// The positions of the columns whose values explain a failure.
    pub shown: Vec<usize>,
}

/// The columns that a table's expressions are over.
pub(crate) fn columns(table: &dyn TableDefinition) -> Result<DFSchemaRef> {
    Ok(Arc::new(DFSchema::try_from(table.schema().unchecked())?))
}

impl Check {
    pub(crate) fn try_new(rule: Rule, columns: &DFSchemaRef, planner: Planner) -> Result<Self> {
        Self::of(spark::compile(&rule, columns)?, rule, columns, planner)
    }

    fn of(condition: Expr, rule: Rule, columns: &DFSchemaRef, planner: Planner) -> Result<Self> {
        let shown = used_in(columns, &columns_of([&condition])?);
        let condition = planner.predicate(in_utc(condition), columns);
        Ok(Self { condition: condition.map_err(|cause| spark::blame(&rule, &cause))?, rule, shown })
    }

    fn enforce(&self, rows: &RecordBatch) -> Result<()> {
        let passed =
            batch::passing(&self.condition, rows).map_err(|e| spark::blame(&self.rule, &e))?;
        let Some(row) = (!&passed).set_indices().next() else {
            return Ok(());
        };
        let shown = rows.project(&self.shown)?.slice(row, 1);
        Err(about_row(self.violation("a row to be written", &shown)?, rows, row, &self.shown))
    }

    /// The error for the first of some rows that fail the check.
    pub(crate) fn violation(&self, what: &str, rows: &RecordBatch) -> Result<DataFusionError> {
        Ok(error!(
            InvalidInput,
            "{what} ({}) does not satisfy {}; correct that row, or the condition",
            show(rows)?,
            self.rule
        ))
    }
}

/// The names and values of a batch's first row.
pub(crate) fn show(rows: &RecordBatch) -> Result<String> {
    let mut shown = vec![];
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let value = ArrayFormatter::try_new(values, &FormatOptions::new().with_null("NULL"))?
            .value(0)
            .to_string();
        shown.push(format!("{} = {value:.MAX_SHOWN_CHARS$}", field.name()));
    }
    Ok(shown.join(", "))
}

impl Rules {
    pub(crate) fn try_new(table: &dyn TableDefinition, planner: Planner) -> Result<Self> {
        let columns = columns(table)?;
        let mut rules = Self::only(None, Arc::clone(columns.inner()));
        let can_be_blank = |column: &Field| {
            column.is_nullable()
                && (column.data_type().is_string() || column.data_type().is_binary())
        };
        rules.blanks.extend(
            table
                .schema()
                .partition_columns
                .iter()
                .filter(|&&at| can_be_blank(table.schema().logical.field(at))),
        );
        let is_generated = |name: &str| {
            columns.inner().index_of(name).is_ok_and(|c| table.generation(c).is_some())
        };
        let varies = |expr: &Expr| {
            Ok(
                matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile || call.args.is_empty()),
            )
        };
        for (at, column) in columns.fields().iter().enumerate() {
            rules.identities.extend(table.identity(at)?.map(|identity| (at, identity)));
            let Some(rule) = table.generation(at) else { continue };
            let value = spark::compile(&rule, &columns)?;
            if value.exists(varies)?
                || value.column_refs().iter().any(|used| is_generated(&used.name))
            {
                bail!(
                    InvalidInput,
                    "{rule} may depend only on columns that are not generated, and not on the \
                     time or chance"
                );
            }
            let value = in_utc(convert_to(value, column));
            let planned = planner.expr(value.clone(), &columns);
            let planned = planned.map_err(|cause| spark::blame(&rule, &cause))?;
            let holds =
                binary_expr(columns.qualified_field(at).into(), Op::IsNotDistinctFrom, value);
            rules.generated.push((at, rule.clone(), planned));
            rules.checks.push(Check::of(holds, rule, &columns, planner)?);
        }
        for rule in table.checks()?.into_iter().chain(table.length_limits()) {
            rules.checks.push(Check::try_new(rule, &columns, planner)?);
        }
        Ok(rules)
    }

    /// Rules of one check at most, for rows that are to have these leading columns.
    pub(crate) fn only(check: Option<Check>, schema: SchemaRef) -> Self {
        Self {
            schema,
            blanks: vec![],
            identities: vec![],
            generated: vec![],
            checks: Vec::from_iter(check),
        }
    }

    /// The rules that an update of some columns can break or must complete, and the columns that they
    /// are then over: the changed ones, and any others that they use.
    pub(crate) fn for_update(&self, changed: &[usize]) -> Result<(Self, Vec<usize>)> {
        let is_changed = |column: &usize| changed.contains(column);
        let checks = || self.checks.iter().filter(|check| check.shown.iter().any(is_changed));
        let used = checks().flat_map(|check| &check.shown).chain(changed).copied();
        let columns = Vec::from_iter(used.collect::<BTreeSet<_>>());
        let schema = Arc::new(self.schema.project(&columns)?);
        let place = |column: &usize| columns.binary_search(column).ok();
        let narrow = |expr| reassign_expr_columns(Arc::clone(expr), &schema);

        let mut rules = Self::only(None, Arc::clone(&schema));
        rules.blanks.extend(self.blanks.iter().filter_map(place));
        for (column, rule, value) in &self.generated {
            if let Some(at) = place(column).filter(|_| is_changed(column)) {
                rules.generated.push((at, rule.clone(), narrow(value)?));
            }
        }
        for Check { rule, condition, shown } in checks() {
            let shown = shown.iter().filter_map(place).collect();
            rules.checks.push(Check { rule: rule.clone(), condition: narrow(condition)?, shown });
        }
        Ok((rules, columns))
    }

    pub(crate) fn numbers_rows(&self) -> bool {
        !self.identities.is_empty()
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// Fills the nulls of generated columns, and then checks the rows. If they are new, their identity
    /// columns are filled too, with values after the last that `numbering` has noted.
    pub(crate) fn enforce(
        &self,
        mut rows: RecordBatch,
        numbering: Option<&RowCounter>,
    ) -> Result<RecordBatch> {
        let width = self.schema.fields().len();
        if rows.num_columns() == width {
            rows = self.complete(rows.columns().to_vec(), numbering)?;
        }
        self.checks.iter().try_for_each(|check| check.enforce(&rows))?;
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), rows.columns()[..width].to_vec())?)
    }

    fn complete(
        &self,
        mut columns: Vec<ArrayRef>,
        numbering: Option<&RowCounter>,
    ) -> Result<RecordBatch> {
        for &at in &self.blanks {
            let lengths = length(&columns[at])?;
            let is_blank =
                BooleanArray::from_unary(lengths.as_primitive::<Int32Type>(), |bytes| bytes == 0);
            columns[at] = nullif(&columns[at], &is_blank)?;
        }
        if let Some(counter) = numbering {
            for (at, identity) in &self.identities {
                columns[*at] = self.number(&columns[*at], *at, identity, counter)?;
            }
        }
        let given = RecordBatch::try_new(Arc::clone(&self.schema), columns.clone())?;
        for (at, rule, value) in &self.generated {
            let value = value.evaluate(&given).map_err(|cause| spark::blame(rule, &cause))?;
            columns[*at] =
                zip(&is_null(&columns[*at])?, &value.into_array(given.num_rows())?, &columns[*at])?;
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    fn number(
        &self,
        given: &ArrayRef,
        column: usize,
        identity: &Identity,
        counter: &RowCounter,
    ) -> Result<ArrayRef> {
        let name = self.schema.field(column).name();
        let Some(given) = given.as_primitive_opt::<Int64Type>() else {
            bail!(Damaged, "the identity column '{name}' is not a BIGINT");
        };
        if !identity.allows_explicit && given.null_count() < given.len() {
            bail!(
                InvalidInput,
                "'{name}' is GENERATED ALWAYS AS IDENTITY, and takes no values; leave it out of \
                 the insert"
            );
        }
        let marks = &mut counter.counts().high_water_marks;
        let mut mark = marks.get(&column).copied();
        let mut next = || {
            mark = Some(identity.after(mark.or(identity.high_water_mark))?);
            mark
        };
        let numbered: Option<Vec<_>> = given.iter().map(|value| value.or_else(&mut next)).collect();
        marks.extend(mark.map(|mark| (column, mark)));
        let numbered = numbered.ok_or_else(|| {
            error!(InvalidInput, "the identity column '{name}' has run out of values")
        })?;
        Ok(Arc::new(Int64Array::from(numbered)))
    }

    /// Plans the rules' enforcement on new rows, unless there are none to enforce.
    pub(crate) fn over(self, rows: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        if self.identities.is_empty() && self.checks.is_empty() {
            return rows;
        }
        self.always_over(rows)
    }

    pub(crate) fn always_over(self, rows: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        RulesExec { rules: self }.over(vec![rows])
    }
}

/// Passes new rows through [`Rules`], in their order. It holds one batch.
pub(crate) struct RulesExec {
    pub rules: Rules,
}

impl Operator for RulesExec {
    const NAME: &'static str = "WeirRulesExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.rules.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let counter = run.given::<RowCounter>()?;
        let enforce = move |rows: Result<RecordBatch>| self.rules.enforce(rows?, Some(&counter));
        Ok(vec![run.input(0)?.map(enforce).boxed()])
    }

    fn details(&self) -> String {
        let checks: Vec<_> = self.rules.checks.iter().map(|check| check.rule.to_string()).collect();
        format!("checks=[{}], identities={}", checks.join(", "), self.rules.identities.len())
    }
}
