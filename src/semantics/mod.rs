//! The analysis and optimization that give a statement its exact SQL meaning.
//!
//! DataFusion was made for queries, which can be run again if an answer is wrong. Weir stores the
//! answer, or deletes by it. So every statement on a Weir table passes through [`Semantics`], which
//! resolves each type, and replaces what DataFusion would get wrong with ordinary plans and
//! functions that are exact. The [`optimizer`] then applies only rules that keep that meaning.
//!
//! `docs/sql.md` states the rules. `tests/integration/stock_faults.rs` has the DataFusion bugs that
//! they work around, with links to the reports.

mod arithmetic;
mod assign;
mod cast;
mod coercion;
mod decimals;
mod dependencies;
mod expr;
mod functions;
mod operands;
mod optimizer;
mod plain_sql;
mod plan;
mod recursive;
mod row_values;
mod sets;
mod subquery;
mod view;
mod volatile;

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::DFSchema;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::assign::{assign, convert_array, convert_to, pair_by_name};
pub(crate) use self::coercion::field_in_microseconds;
pub(crate) use self::dependencies::forget_dependencies;
pub(crate) use self::expr::in_utc;
pub(crate) use self::functions::{
    AT_TIME_ZONE, LABELLED, SIGNED, any_function, exact_series, java_to_chrono,
    register_sql_functions, strip_canonical,
};
pub(crate) use self::operands::UnplannableOperands;
pub(crate) use self::optimizer::{
    PushDownDistinctNames, RestoreMergeInputSort, Simplifier, SoundOptimizer,
};
pub(crate) use self::plain_sql::{
    MarkWrittenCasts, as_condition, mark_written_array_has, without_implicit_cast,
    without_insert_casts,
};
pub(crate) use self::recursive::check_recursion;
pub(crate) use self::sets::untyped_values;
pub(crate) use self::subquery::{
    Answer, Decorrelated, SubqueryTest, Usage, has_subquery, subquery_of,
};
pub(crate) use self::volatile::check_shared_by_parts;
use crate::settings::Settings;
use crate::zone::Zone;

/// The zone in which Weir plans SQL if the session has none.
pub(crate) const DEFAULT_ZONE: &str = "+00:00";

/// Analyzes plans and expressions under a session's settings.
///
/// Analysis is idempotent, so a plan may pass through it whenever its schema is needed.
#[derive(Debug, Clone)]
pub(crate) struct Semantics {
    zone: Zone,
    /// The zone that DataFusion's planner gives the type `TIMESTAMPTZ`.
    planned_zone: String,
    /// Whether the statement came through Weir's parser, which preserves a literal's digits and
    /// `AT TIME ZONE`. DataFusion's may lose both.
    is_parsed_by_weir: bool,
}

impl Semantics {
    pub(crate) fn of(options: &ConfigOptions) -> Result<Self> {
        let is_parsed_by_weir = Settings::of(options).is_parsed_by_weir.0;
        let planned_zone =
            options.execution.time_zone.as_deref().unwrap_or(DEFAULT_ZONE).to_owned();
        Ok(Self { zone: Zone::of(options)?, planned_zone, is_parsed_by_weir })
    }

    /// For the expressions that a table stores, which mean the same in every session.
    pub(crate) fn utc() -> Self {
        Self { zone: Zone::utc(), planned_zone: DEFAULT_ZONE.to_owned(), is_parsed_by_weir: true }
    }

    /// Returns a plan with the same column names, whose schema has the final types. Only
    /// uncorrelated scalar subqueries remain; the others have become joins.
    pub(crate) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_optimized = plain_sql::is_optimized(&plan)?;
        let plan = if is_optimized { plan } else { self.recover(plan)? };
        forget_dependencies(
            plan::Analyzer { semantics: self, outer: &[], is_optimized }.plan(plan)?,
        )
    }

    /// Analyzes an expression over `scope`. Its own subqueries stay subqueries.
    pub(crate) fn analyze_expr(&self, expr: Expr, scope: &DFSchema) -> Result<Expr> {
        self.coerce(self.recover_expr(expr, scope)?, scope)
    }

    /// Like [`Self::analyze_expr`], for an expression that Weir built itself, without DataFusion's
    /// SQL planner.
    pub(crate) fn coerce(&self, expr: Expr, scope: &DFSchema) -> Result<Expr> {
        plan::Analyzer { semantics: self, outer: &[], is_optimized: false }.over(scope).expr(expr)
    }
}

/// A name that no other column or relation has, even in a view that was analyzed earlier.
fn fresh_name(purpose: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("__weir_{purpose}_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}
