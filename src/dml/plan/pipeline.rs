//! Building the filters and joins between a statement's scan and its clauses.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator as Op, ident,
};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::dml::expr::{Planner, boolean, is_within};
use crate::engine::exec::Operator;
use crate::engine::join::{JoinExec, JoinKey, JoinKind};
use crate::engine::stand_ins::BoundedFilterExec;
use crate::scan::FileReader;

/// A pipeline under construction. Its input is planned last, because how a table is scanned
/// depends on whether any step is above the scan.
pub(super) struct Pipeline<'a> {
    pub planner: Planner<'a>,
    /// Every column is nullable, as an outer join may make it so.
    pub schema: DFSchemaRef,
    /// A query of all the target's rows, if these are some of them. A few subqueries need it.
    pub whole_table: Option<LogicalPlan>,
    /// Keeps the names of its own columns apart from those of the other side of a merge.
    name: &'static str,
    steps: Vec<PipelineStep>,
}

enum PipelineStep {
    Filter(BoundedFilterExec),
    /// Adds a column of this name.
    Compute(Arc<dyn PhysicalExpr>, String),
    Join(JoinExec, Arc<dyn ExecutionPlan>),
}

pub(super) fn nullable<'a>(
    fields: impl Iterator<Item = (Option<&'a TableReference>, &'a Arc<Field>)>,
) -> Result<DFSchema> {
    let fields = fields
        .map(|(table, field)| (table.cloned(), Arc::new(Field::clone(field).with_nullable(true))));
    DFSchema::new_with_metadata(fields.collect(), Default::default())
}

/// Unpacks a query's dictionaries. Each spilled block would carry a whole one, and those of
/// several batches may not fit one type of key.
pub(super) fn without_dictionaries(query: LogicalPlan) -> Result<LogicalPlan> {
    fn unpack(kind: &DataType) -> DataType {
        let field = |field: &FieldRef| {
            Arc::new(Field::clone(field).with_data_type(unpack(field.data_type())))
        };
        match kind {
            DataType::Dictionary(_, values) if values.is_string() => DataType::Utf8View,
            DataType::Dictionary(_, values) => unpack(values),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
            DataType::List(item) => DataType::List(field(item)),
            DataType::LargeList(item) => DataType::LargeList(field(item)),
            DataType::Map(entries, sorted) => DataType::Map(field(entries), *sorted),
            other => other.clone(),
        }
    }
    let schema = Arc::clone(query.schema());
    if schema.fields().iter().all(|field| unpack(field.data_type()) == *field.data_type()) {
        return Ok(query);
    }
    let column = |(table, field): (Option<&TableReference>, &FieldRef)| {
        let unpacked = Expr::from((table, field)).cast_to(&unpack(field.data_type()), &schema)?;
        Ok(unpacked.alias_qualified(table.cloned(), field.name()))
    };
    LogicalPlanBuilder::from(query)
        .project(schema.iter().map(column).collect::<Result<Vec<_>>>()?)?
        .build()
}

impl<'a> Pipeline<'a> {
    pub(crate) fn new(planner: Planner<'a>, schema: &DFSchema, name: &'static str) -> Result<Self> {
        let schema = Arc::new(nullable(schema.iter())?);
        Ok(Self { planner, schema, whole_table: None, name, steps: vec![] })
    }

    /// Starts from a scan of these columns, and of the rows' positions.
    pub(crate) fn of_table(
        planner: Planner<'a>,
        table: &DFSchema,
        whole_table: LogicalPlan,
        projection: &[usize],
    ) -> Result<Self> {
        let positions = FileReader::position_fields().map(Arc::new);
        let columns = projection.iter().map(|&column| table.qualified_field(column));
        let schema = nullable(columns.chain(positions.iter().map(|field| (None, field))))?;
        Ok(Self { whole_table: Some(whole_table), ..Self::new(planner, &schema, "target")? })
    }

    /// A prefix for the names of the columns that the next step adds.
    pub(crate) fn next_name(&self) -> String {
        format!("__weir_{}_{}", self.name, self.steps.len())
    }

    /// Keeps the rows for which a condition is true.
    pub(crate) async fn filter(&mut self, condition: Expr) -> Result<()> {
        let condition = self.lower_condition(condition).await?;
        let predicate = self.planner.predicate(condition, &self.schema)?;
        let (schema, partitions) = (self.arrow_schema(), self.planner.partitions());
        self.steps
            .push(PipelineStep::Filter(BoundedFilterExec::new(predicate, schema, partitions)));
        Ok(())
    }

    /// Adds a column with a value that must be evaluated only once for a row, and returns it.
    pub(crate) fn compute(&mut self, value: Expr) -> Result<Expr> {
        let (name, planned) = (self.next_name(), self.planner.expr(value, &self.schema)?);
        let field = Arc::new(Field::new(&name, planned.data_type(self.schema.inner())?, true));
        self.schema = Arc::new(self.schema.join(&nullable([(None, &field)].into_iter())?)?);
        self.steps.push(PipelineStep::Compute(planned, name.clone()));
        Ok(ident(name))
    }

    fn arrow_schema(&self) -> SchemaRef {
        Arc::clone(self.schema.inner())
    }

    /// Joins with `build`. A join that marks rows adds a column called [`Self::next_name`], and
    /// any other adds the columns of `build`.
    ///
    /// With `may_skip_unmatched`, the scan gets the join's dynamic filters.
    pub(crate) fn join(
        &mut self,
        build: Arc<dyn ExecutionPlan>,
        build_schema: &DFSchemaRef,
        on: Option<Expr>,
        kind: JoinKind,
        may_skip_unmatched: bool,
    ) -> Result<()> {
        let pair = Arc::new(self.schema.join(build_schema)?);
        let (mut keys, mut rest) = (vec![], vec![]);
        let on = on.map(|on| self.planner.simplify(boolean(on, &pair)?, &pair)).transpose()?;
        for conjunct in on.into_iter().flat_map(split_conjunction_owned) {
            match self.sides(&conjunct, build_schema)? {
                Some((probe, build, nulls_equal)) => {
                    keys.push(self.key(probe, build, build_schema, nulls_equal)?)
                }
                None => rest.push(conjunct),
            }
        }
        let filter = conjunction(rest).map(|rest| self.planner.expr(rest, &pair)).transpose()?;
        self.push_join(build, build_schema, keys, filter, kind, may_skip_unmatched)
    }

    pub(crate) fn push_join(
        &mut self,
        build: Arc<dyn ExecutionPlan>,
        build_schema: &DFSchemaRef,
        keys: Vec<JoinKey>,
        filter: Option<Arc<dyn PhysicalExpr>>,
        kind: JoinKind,
        may_skip_unmatched: bool,
    ) -> Result<()> {
        let mark = Arc::new(Field::new(self.next_name(), DataType::Boolean, true));
        let added = match kind {
            JoinKind::Pairs { .. } | JoinKind::Single => (**build_schema).clone(),
            _ => nullable([(None, &mark)].into_iter())?,
        };
        let join = JoinExec {
            kind,
            keys,
            filter,
            probe_schema: self.arrow_schema(),
            build_schema: Arc::clone(build_schema.inner()),
            output: None,
            partitions: self.planner.partitions(),
            dynamic_filters: may_skip_unmatched,
        };
        self.schema = Arc::new(self.schema.join(&added)?);
        self.steps.push(PipelineStep::Join(join, build));
        Ok(())
    }

    /// The probe side and the build side of an equality between the two, and whether nulls match.
    fn sides(&self, conjunct: &Expr, build: &DFSchema) -> Result<Option<(Expr, Expr, bool)>> {
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Op::Eq | Op::IsNotDistinctFrom), right }) =
            conjunct
        else {
            return Ok(None);
        };
        for (probe_side, build_side) in [(left, right), (right, left)] {
            if !conjunct.is_volatile()
                && is_within(probe_side, &self.schema)?
                && is_within(build_side, build)?
                && probe_side.get_type(&self.schema)? == build_side.get_type(build)?
            {
                return Ok(Some(((**probe_side).clone(), (**build_side).clone(), *op != Op::Eq)));
            }
        }
        Ok(None)
    }

    /// Plans a key whose two sides have one type.
    pub(crate) fn key(
        &self,
        probe: Expr,
        build: Expr,
        build_schema: &DFSchemaRef,
        nulls_equal: bool,
    ) -> Result<JoinKey> {
        let (probe, build) =
            (self.planner.expr(probe, &self.schema)?, self.planner.expr(build, build_schema)?);
        Ok(JoinKey { probe, build, nulls_equal })
    }

    /// Whether the pipeline has no steps, so that its input's rows keep their order.
    pub(crate) fn is_bare(&self) -> bool {
        self.steps.is_empty()
    }

    /// Puts the steps on top of their input.
    pub(crate) fn plan(self, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        self.steps.into_iter().try_fold(input, |input, step| {
            Ok(match step {
                PipelineStep::Filter(filter) => filter.over(vec![input]),
                PipelineStep::Compute(value, name) => {
                    let schema = input.schema();
                    let kept = schema.fields().iter().enumerate().map(|(at, field)| {
                        let column = Arc::new(expressions::Column::new(field.name(), at));
                        (column as Arc<dyn PhysicalExpr>, field.name().clone())
                    });
                    Arc::new(ProjectionExec::try_new(kept.chain([(value, name)]), input)?)
                }
                PipelineStep::Join(join, build) => join.over(vec![input, build]),
            })
        })
    }
}
