//! The optimizer for Weir's statements: the session's rules, less those that can change results.
//!
//! A session has one list of rules, for Weir's statements and the host's other queries alike. So a
//! first rule optimizes Weir's statements with a separate list, and hides the result in a leaf
//! node, which the session's rules cannot look into. A last rule unwraps the leaf.

mod distinct;
mod equal_projections;
mod equal_windows;
mod filters;
mod join_keys;
mod merges;
mod offset;
mod orders;
mod physical;
mod rule;
mod simplify;
mod unwrap_cast;
mod window_operands;

use std::fmt;
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{
    DmlStatement, Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore, WriteOp,
};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use self::distinct::group_by_distinct;
use self::equal_projections::merge_unequal_projections;
use self::equal_windows::share_unless_windows_repeat;
use self::filters::push_down_safe_filters;
use self::join_keys::{extract_keys, extract_null_safe_keys};
pub(crate) use self::merges::RestoreMergeInputSort;
use self::offset::offset_on_sort;
use self::orders::{doubt_derived_orders, drop_repeated_keys};
pub(crate) use self::physical::GuardedRule;
use self::rule::{LogicalRule, rule_fn};
pub(crate) use self::simplify::Simplifier;
use self::simplify::simplify_expressions;
use self::window_operands::project_window_operands;
use super::context::Semantics;
use super::dependencies::forget_dependencies;
use super::functions::share_size_limit;
use crate::settings::Settings;

/// DataFusion's rules that have been tested against the unoptimized plan, and against DuckDB.
const SOUND: [&str; 10] = [
    "eliminate_cross_join",
    "eliminate_duplicated_expr",
    "eliminate_filter",
    "eliminate_join",
    "eliminate_limit",
    "eliminate_outer_join",
    "optimize_unions",
    "propagate_empty_relation",
    "push_down_limit",
    "scalar_subquery_to_join",
];

/// The rules that trust functional dependencies, which are cleared before each of them.
const USING_DEPENDENCIES: [&str; 3] =
    ["eliminate_duplicated_expr", "eliminate_join", "optimize_projections"];

/// The rules that can remove scans, as in a branch that gives no rows.
const REMOVING_SCANS: [&str; 3] = ["eliminate_filter", "eliminate_join", "eliminate_limit"];

/// The first rule of a session's optimizer.
#[derive(Debug)]
pub(crate) struct SoundOptimizer {
    optimizer: Optimizer,
    /// `optimizer` without the rules in `REMOVING_SCANS`.
    keeping_scans: Optimizer,
    /// Whether a plan names one of Weir's tables.
    is_weirs: fn(&LogicalPlan) -> Result<bool>,
}

impl SoundOptimizer {
    /// Adds this rule and `unwrap_optimized` to the two ends of a session's rules. The host's own
    /// rules run on Weir's statements too.
    pub(crate) fn install(
        rules: &mut Vec<LogicalRule>,
        is_weirs: fn(&LogicalPlan) -> Result<bool>,
    ) {
        let stock = Optimizer::new().rules;
        let sound = |rule: &LogicalRule| match rule.name() {
            "simplify_expressions" => Some(simplify_expressions()),
            "common_sub_expression_eliminate" => Some(share_unless_windows_repeat(rule)),
            "extract_equijoin_predicate" => Some(extract_keys()),
            "optimize_projections" => Some(merge_unequal_projections(rule)),
            "push_down_filter" => Some(push_down_safe_filters(rule)),
            "single_distinct_aggregation_to_group_by" => Some(group_by_distinct(rule)),
            name if SOUND.contains(&name) || stock.iter().all(|own| own.name() != name) => {
                Some(Arc::clone(rule))
            }
            _ => None,
        };
        let forget = rule_fn("weir_forget_dependencies", None, |plan, _| {
            forget_dependencies(plan).map(Transformed::yes)
        });
        let mut own_rules = vec![];
        for rule in rules.iter().filter_map(sound) {
            if USING_DEPENDENCIES.contains(&rule.name()) {
                own_rules.push(Arc::clone(&forget));
            }
            own_rules.push(rule);
        }
        own_rules.extend([extract_null_safe_keys(), offset_on_sort(), project_window_operands()]);
        own_rules.extend([
            doubt_derived_orders(is_weirs),
            drop_repeated_keys(),
            share_size_limits(),
        ]);
        let optimizer = Optimizer::with_rules(own_rules);
        let mut keeping_scans = optimizer.clone();
        keeping_scans.rules.retain(|rule| !REMOVING_SCANS.contains(&rule.name()));
        rules.insert(0, Arc::new(Self { optimizer, keeping_scans, is_weirs }));
        rules.push(unwrap_optimized());
    }
}

impl OptimizerRule for SoundOptimizer {
    fn name(&self) -> &str {
        "weir_optimize"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_strict = Settings::of(&config.options()).strict_all_queries;
        if !is_strict && !(self.is_weirs)(&plan)? {
            return Ok(Transformed::no(plan));
        }
        let optimize = |optimizer: &Optimizer, plan| optimizer.optimize(plan, config, |_, _| {});
        let plan = match plan {
            // PREPARE runs the optimizer alone. Its plan waits for EXECUTE, which analyzes it.
            _ if config.query_execution_start_time().is_none()
                && config.function_registry().is_none() =>
            {
                Semantics::of(&config.options())?.mark_zoned_casts(plan)?
            }
            // DataFusion takes the condition from the plan's filter, which the other rules would
            // remove if it were always false.
            LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete | WriteOp::Update, .. }) => {
                optimize(&Optimizer::with_rules(vec![simplify_expressions()]), plan)?
            }
            _ if is_strict => optimize(&self.optimizer, plan)?,
            // If its Delta scans were optimized away, a plan would get the session's rules in the
            // next pass.
            _ => 'kept: {
                for optimizer in [&self.optimizer, &self.keeping_scans] {
                    let optimized = optimize(optimizer, plan.clone())?;
                    if optimized.inputs().is_empty() || (self.is_weirs)(&optimized)? {
                        break 'kept optimized;
                    }
                }
                plan
            }
        };
        let node = Arc::new(OptimizedLeaf(plan));
        Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
    }
}

/// Merging projections brings calls into one expression that analysis saw apart.
fn share_size_limits() -> LogicalRule {
    rule_fn("weir_share_size_limits", Some(ApplyOrder::BottomUp), |plan, _| {
        plan.map_expressions(share_size_limit)
    })
}

/// The last rule of a session's optimizer, which unwraps each `OptimizedLeaf` plan.
fn unwrap_optimized() -> LogicalRule {
    rule_fn("weir_reveal", None, |plan, _| {
        plan.transform_up(|plan| match plan {
            LogicalPlan::Extension(Extension { ref node })
                if let Some(OptimizedLeaf(plan)) = node.as_any().downcast_ref() =>
            {
                Ok(Transformed::yes(plan.clone()))
            }
            other => Ok(Transformed::no(other)),
        })
    })
}

/// An optimized plan, wrapped as a leaf node so that the session's rules leave it alone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
struct OptimizedLeaf(LogicalPlan);

impl UserDefinedLogicalNodeCore for OptimizedLeaf {
    fn name(&self) -> &str {
        "WeirOptimized"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
