//! Stand-ins for those of DataFusion's operators that would break the limit next to Weir's.

mod aggregate;
mod copy;
mod evict_caches;
mod filter;
mod join;
mod project;
mod recursive;
mod repartition;
mod sort;
mod union;
mod unnest;
mod window;

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::ExecutionPlanProperties;

pub(crate) use self::aggregate::{PartialAggregate, split_aggregate};
pub(crate) use self::copy::{ParquetEncoder, expose_arrow_sink};
pub(crate) use self::evict_caches::EvictCaches;
pub(crate) use self::filter::BoundedFilterExec;
pub(crate) use self::project::ProjectExec;
pub(crate) use self::recursive::RecursiveExec;
pub(crate) use self::repartition::RoundRobinExec;
use super::exec::{Plan, has_weir_operator, may_claim_false_constants};
use super::join_order::reorder_joins;
use super::reuse::{mark_repeats, scope_repeats};
use crate::settings::Settings;

/// Returns the replacement for a plan node, or `None` if it does not handle that kind of node.
pub(crate) type StandIn = fn(&Plan, &ConfigOptions) -> Result<Option<Plan>>;

/// The stand-ins for DataFusion's scans of files, which need a reader of those files.
pub(crate) struct FileScans {
    /// These go in before the optimizer can answer a query from a file's statistics.
    pub first: &'static [StandIn],
    /// These go in last, with the other late stand-ins.
    pub late: &'static [StandIn],
}

/// These do not keep their input's order and partitioning. So they go in
/// before the optimizer relies on either, and before it repartitions for them.
const EARLY: &[StandIn] =
    &[aggregate::stand_in, aggregate::first_row_stand_in, join::stand_in, union::stand_in];

/// The rest go in last, each with the schema, partitions and order of what it replaces.
const LATE: &[StandIn] = &[
    copy::stand_in,
    filter::stand_in,
    project::stand_in,
    recursive::stand_in,
    repartition::stand_in,
    sort::stand_in,
    unnest::stand_in,
    window::stand_in,
];

/// A physical optimizer rule that rewrites the queries that read one of Weir's tables. The host's
/// other queries are left as they are, unless `lake.bound_all_queries` is set, or they are under
/// Weir's rules for SQL and only stand-ins would sort them rightly.
#[derive(Debug)]
pub(crate) struct BoundMemory {
    name: &'static str,
    rewrite: PlanRewrite,
}

#[derive(Debug)]
enum PlanRewrite {
    JoinOrder,
    MarkRepeats,
    ScopeRepeats,
    StandIns(Vec<StandIn>),
}

impl BoundMemory {
    /// Adds the rules that order joins, reuse repeated aggregates and insert stand-ins to a
    /// session's physical optimizer rules.
    pub(crate) fn install(
        rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
        scans: FileScans,
    ) -> Result<()> {
        let anchor = EnsureRequirements::new();
        let Some(at) = rules.iter().position(|rule| rule.name() == anchor.name()) else {
            return plan_err!(
                "Weir keeps joins and aggregates inside the memory limit by a rule that must come \
                 before {}; add that physical optimizer rule to the session",
                anchor.name()
            );
        };
        let rule = |name, rewrite| Arc::new(Self { name, rewrite });
        let late = [LATE, scans.late].concat();
        rules.insert(
            at,
            rule("weir_bound_joins_and_aggregates", PlanRewrite::StandIns(EARLY.to_vec())),
        );
        rules.insert(at, rule("weir_mark_repeats", PlanRewrite::MarkRepeats));
        rules.insert(0, rule("weir_order_joins", PlanRewrite::JoinOrder));
        rules.insert(
            0,
            rule("weir_doubt_footer_times", PlanRewrite::StandIns(scans.first.to_vec())),
        );
        rules.push(rule("weir_bound_memory", PlanRewrite::StandIns(late)));
        rules.push(rule("weir_scope_repeats", PlanRewrite::ScopeRepeats));
        Ok(())
    }
}

fn with_stand_ins(plan: Plan, stand_ins: &[StandIn], config: &ConfigOptions) -> Result<Plan> {
    let replace = |plan: Plan| {
        if plan.boundedness().is_unbounded() {
            return Ok(Transformed::no(plan));
        }
        let found = stand_ins.iter().find_map(|own| own(&plan, config).transpose()).transpose()?;
        Ok(found.map_or(Transformed::no(plan), Transformed::yes))
    };
    plan.transform_up(replace).data()
}

impl PhysicalOptimizerRule for BoundMemory {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let settings = Settings::of(config);
        let needs_right_sorts = settings.strict_all_queries && may_claim_false_constants(&plan);
        if !settings.bound_all_queries && !needs_right_sorts && !has_weir_operator(&plan)? {
            return Ok(plan);
        }
        match &self.rewrite {
            PlanRewrite::JoinOrder if config.optimizer.join_reordering => {
                reorder_joins(plan, config)
            }
            PlanRewrite::JoinOrder => Ok(plan),
            PlanRewrite::MarkRepeats => mark_repeats(plan, config),
            PlanRewrite::ScopeRepeats => scope_repeats(plan),
            PlanRewrite::StandIns(stand_ins) => with_stand_ins(plan, stand_ins, config),
        }
    }

    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }
}
