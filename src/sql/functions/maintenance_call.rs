//! The options of the functions that maintain a table, and the plan that they make.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::arguments::Arguments;
use super::open::{Provided, open_target};
use crate::delta::protocol::properties::parse_size;
use crate::engine::exec::Distributor;
use crate::error::{bail, in_table};
use crate::maintain::{
    DEFAULT_THRESHOLD, MaintainExec, Order, OrderBy, Policy, Purge, ReportLayout, Retention, Step,
};
use crate::provider::{Deferred, Inputs, Target};
use crate::scan::{FileChooser, is_partition_filter};
use crate::semantics::Semantics;
use crate::sql::parse::{Rewrite, RewriteKind, parse_condition, path};
use crate::sql::repair::{prepare_for_sql, repair};
use crate::sql::syntax::{Node, default_parser, quoted, walk};
use crate::table::FileFilter;
use crate::types::field_named;

/// The options of any such function. Each is given only those that it takes.
#[derive(Debug, Clone, Default)]
pub(crate) struct MaintenanceCall {
    pub steps: Vec<Step>,
    pub target_size: Option<u64>,
    pub threshold: Option<f64>,
    /// Applies if no `threshold` is given. With neither, files are not chosen by a threshold.
    pub default_threshold: Option<f64>,
    pub max_pending: Option<u64>,
    /// Whether `max_pending` defaults to the table's own cap on deleted rows.
    pub uses_table_cap: bool,
    purge: Purge,
    pub filter: Option<Filter>,
    /// The columns to order by, and whether they come from `zorder_by` rather than `sort_by`.
    order: Option<(Vec<OrderBy>, bool)>,
    pub max_files: Option<u64>,
    pub max_time: Option<Duration>,
    pub retention: Retention,
    pub is_dry: bool,
}

/// A condition that chooses partitions.
#[derive(Debug, Clone)]
pub(crate) enum Filter {
    Text(String),
    Parsed(Box<ast::Expr>),
}

/// Plans `OPTIMIZE` as a call of `lake_compact`, or `REORG` as one of `lake_rewrite_deletes`.
pub(crate) fn plan_rewrite(Rewrite { table, filter, kind }: Rewrite) -> Result<LogicalPlan> {
    let filter = filter.map(Box::new).map(Filter::Parsed);
    let (name, layout, call) = match kind {
        RewriteKind::Compact { zorder_by } => {
            let columns = zorder_by.into_iter().map(|path| (path, Order::ASCENDING)).collect_vec();
            let order = (!columns.is_empty()).then_some((columns, true));
            let call = MaintenanceCall { filter, order, ..MaintenanceCall::new(&[Step::Compact]) };
            ("lake_compact()", ReportLayout::COMPACT, call)
        }
        RewriteKind::Purge => {
            let purge = Purge::Files;
            let call = MaintenanceCall { filter, purge, ..MaintenanceCall::new(&[Step::Rewrite]) };
            ("lake_rewrite_deletes()", ReportLayout::REWRITE, call)
        }
    };
    let function = provider_as_source(call.provide(&table, layout)?);
    LogicalPlanBuilder::scan(TableReference::bare(name), function, None)?.build()
}

impl MaintenanceCall {
    fn new(steps: &[Step]) -> Self {
        Self {
            steps: steps.to_vec(),
            default_threshold: Some(DEFAULT_THRESHOLD),
            ..Self::default()
        }
    }

    /// `lake_maintain` with no options.
    pub(crate) fn of_all() -> Self {
        Self { uses_table_cap: true, ..Self::new(Step::ALL) }
    }

    /// Some steps, whose rewriting leaves no deleted row or dropped column in the table's files.
    pub(crate) fn purging(purge: Purge, steps: &[Step]) -> Self {
        let retention =
            if purge == Purge::Everything { Retention::ERASURE } else { Retention::default() };
        Self { steps: steps.to_vec(), purge, retention, ..Self::default() }
    }

    /// A plan that returns what `lake_maintain` does.
    pub(crate) fn into_plan(self, table: Target) -> Result<LogicalPlan> {
        let schema = ReportLayout::STEPS.schema();
        let names = schema.fields().iter().map(|own| Column::new_unqualified(own.name())).collect();
        let plan = move |state: SessionState| async move {
            let table = table.newest(&state).await?;
            self.plan(&table, state, ReportLayout::STEPS)
                .map_err(|error| in_table(error, table.name()))
        };
        Deferred::new(schema, plan).into_plan("weir_maintain", names)
    }

    pub(super) fn parse(arguments: &Arguments, steps: &[Step]) -> Result<Self> {
        let time = |key, unit: f64| {
            let parse =
                |text: &str| Duration::try_from_secs_f64(unit * text.parse::<f64>().ok()?).ok();
            arguments.get(key, "a number that is not negative", parse)
        };
        let share = |text: &str| text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let sort_by = arguments
            .get("sort_by", "columns such as 'a, b DESC'", |text| parse_order(text, true))?;
        let zorder_by = arguments
            .get("zorder_by", "columns such as 'a, b'", |text| parse_order(text, false))?;
        if sort_by.is_some() && zorder_by.is_some() {
            bail!(InvalidInput, "give sort_by or zorder_by, not both");
        }
        let some_steps =
            format!("some of '{}'", Step::ALL.iter().map(|step| step.name()).join(", "));
        let named_steps = arguments.get("steps", &some_steps, parse_steps)?;
        let size = "a positive size such as '128MB'";
        Ok(Self {
            target_size: arguments.get("target_size", size, parse_size)?,
            threshold: arguments.get("threshold", "between 0 and 1", share)?,
            max_pending: arguments
                .get("max_pending", "a number of rows", |text| text.parse().ok())?,
            purge: if arguments.flag("purge")? { Purge::Files } else { Purge::No },
            filter: arguments
                .get("filter", "a condition", |text| Some(Filter::Text(text.to_owned())))?,
            order: sort_by
                .map(|columns| (columns, false))
                .or(zorder_by.map(|columns| (columns, true))),
            max_files: arguments
                .get("max_files", "a positive number", |t| t.parse().ok().filter(|&n| n > 0))?,
            max_time: time("max_seconds", 1.0)?,
            retention: Retention {
                is_erasure: false,
                is_lite: arguments.flag("lite")?,
                asked: time("retain_hours", 3600.0)?,
                is_forced: arguments.flag("force")?,
            },
            is_dry: arguments.flag("dry_run")?,
            ..Self::new(named_steps.as_deref().unwrap_or(steps))
        })
    }

    pub(super) fn provide(self, table: &str, layout: ReportLayout) -> Provided {
        let (is_dry, table) = (self.is_dry, table.to_owned());
        let plan = move |state: SessionState| async move {
            let table = open_target(&state, &table).await?;
            self.plan(&table, state, layout).map_err(|error| in_table(error, table.name()))
        };
        let provider = Deferred::new(layout.schema(), plan);
        Ok(Arc::new(if is_dry { provider } else { provider.into_effect() }))
    }

    fn plan(
        self,
        table: &Target,
        state: SessionState,
        layout: ReportLayout,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Self { steps, retention, max_time, is_dry, max_files, .. } = self;
        let base = table.snapshot(&state)?;
        let has_workers = Distributor::of(state.config()).is_some();
        let own = Policy::of(&*base.definition)?;
        let order = self
            .order
            .map(|(columns, is_curve)| Order::try_new(&columns, is_curve, &*base.definition));
        let policy = Policy {
            target_size: self.target_size.unwrap_or(own.target_size),
            threshold: self.threshold.or(self.default_threshold),
            max_pending: self.max_pending.or(own.max_pending.filter(|_| self.uses_table_cap)),
            order: order.transpose()?.or(own.order),
            filter: self.filter.map(|own| plan_filter(own, table, state)).transpose()?.flatten(),
            max_files,
            purge: self.purge,
            ..own
        };
        MaintainExec {
            keeper: table.keeper(),
            base,
            has_workers,
            steps,
            policy,
            retention,
            max_time,
            is_dry,
            layout,
        }
        .plan()
    }
}

/// Reads names with commas between them, as a string or as a list.
fn parse_steps(text: &str) -> Option<Vec<Step>> {
    let step = |name: &str| {
        let name = name.trim().to_ascii_lowercase().replace("rewrite_deletes", "rewrite");
        Step::ALL.iter().copied().find(|step| step.name() == name)
    };
    let steps: Vec<_> = unbracketed(text).split(',').map(step).collect::<Option<_>>()?;
    Some(steps.into_iter().sorted().dedup().collect())
}

/// A list arrives as text in brackets.
fn unbracketed(text: &str) -> &str {
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text)
}

fn parse_order(text: &str, has_directions: bool) -> Option<Vec<OrderBy>> {
    let column = |parser: &mut Parser| {
        let path = path(parser)?;
        if !has_directions {
            return Ok((path, Order::ASCENDING));
        }
        let descending =
            parser.parse_one_of_keywords(&[Keyword::ASC, Keyword::DESC]) == Some(Keyword::DESC);
        let nulls_first = parser.parse_keywords(&[Keyword::NULLS, Keyword::FIRST])
            || !parser.parse_keywords(&[Keyword::NULLS, Keyword::LAST]) && descending;
        Ok((path, SortOptions { descending, nulls_first }))
    };
    let mut parser = default_parser(unbracketed(text)).ok()?;
    parser.parse_comma_separated(column).ok().filter(|_| parser.peek_token() == Token::EOF)
}

/// Plans a condition that chooses partitions.
fn plan_filter(
    filter: Filter,
    table: &Target,
    state: SessionState,
) -> Result<Option<Arc<dyn FileFilter>>> {
    let Target::Delta(table) = table else {
        bail!(
            Unsupported,
            "Weir does not implement a filter in the maintenance of an Iceberg table; limit the work with max_files or max_seconds"
        );
    };
    let definition = &table.last_seen().in_zone(state.config_options())?.definition;
    let schema = Arc::new(DFSchema::try_from(Arc::clone(&definition.schema.logical))?);
    let filter = to_expr(filter, &schema, &state)?;
    if filter.is_volatile() {
        bail!(InvalidInput, "the filter must give the same answer each time");
    }
    let inputs = Inputs::try_new(state, &table.log.store, false)?;
    let filter = inputs.planner(None).predicate(filter, &schema)?;
    if !is_partition_filter(&filter, &definition.schema) {
        let columns = definition.metadata.partition_columns.join(", ");
        bail!(InvalidInput, "the filter may use only partition columns, which are [{columns}]");
    }
    Ok(FileChooser::try_new(&(Arc::clone(definition) as _), &[filter], &[])?.into_filter())
}

/// Plans a condition on a table's columns, whose names may be in any letter case.
fn to_expr(filter: Filter, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
    let mut expr = match filter {
        Filter::Text(text) => parse_condition(&text, state)?,
        Filter::Parsed(condition) => *condition,
    };
    walk(&mut expr, &mut |node| match node {
        Node::Query(_) => {
            bail!(InvalidInput, "the filter cannot have a subquery; list the partitions in it")
        }
        Node::Expr(ast::Expr::Identifier(name)) => {
            if let Some(field) = field_named(schema.fields(), &name.value) {
                *name = quoted(field.name());
            }
            Ok(())
        }
        other => repair(other, state),
    })?;
    let mut state = state.clone();
    prepare_for_sql(&mut state)?;
    let filter =
        state.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, schema)?;
    Semantics::of(state.config_options())?.analyze_expr(filter, schema)
}
