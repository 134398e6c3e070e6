//! The analysis and optimization that give a statement its exact SQL meaning.
//!
//! DataFusion was made for queries, which can be run again if an answer is wrong. Weir stores the
//! answer, or deletes by it. So every statement on a Weir table passes through [`Semantics`], which
//! resolves each type, and replaces what DataFusion would get wrong with ordinary plans and
//! functions that are exact. The [`optimizer`] then applies only rules that keep that meaning.
//!
//! `docs/sql.md` states the rules. `tests/integration/stock_faults.rs` has the DataFusion bugs that
//! they work around, with links to the reports.

mod analyzer;
mod arithmetic;
mod assign;
mod cast;
mod coercion;
mod context;
mod decimals;
mod dependencies;
mod expr;
mod functions;
mod operands;
mod optimizer;
mod plain_sql;
mod plan;
mod portable;
mod recursive;
mod row_values;
mod sets;
mod subquery;
mod timestamps;
mod utils;
mod view;
mod volatile;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use self::analyzer::Analyzer;
pub(crate) use self::assign::{assign, convert_array, convert_to};
pub(crate) use self::cast::pair_by_name;
pub(crate) use self::context::{DEFAULT_ZONE, Semantics};
pub(crate) use self::dependencies::forget_dependencies;
pub(crate) use self::expr::in_utc;
pub(crate) use self::functions::{
    AT_TIME_ZONE, AggregateMacro, Call, EVERYDAY_FUNCTIONS, JsonOperators, JsonStep, Kernel,
    KernelCodec, LABELLED, Macro, SIGNED, any_function, exact_series, for_each_text,
    java_to_chrono, json_functions, json_text, parse_json_path, register_sql_functions,
    strip_canonical, to_json,
};
pub(crate) use self::operands::UnplannableOperands;
pub(crate) use self::optimizer::{GuardedRule, RestoreMergeInputSort, Simplifier, SoundOptimizer};
pub(crate) use self::plain_sql::{
    MarkWrittenCasts, as_condition, mark_written_array_has, without_implicit_cast,
    without_insert_casts,
};
pub(crate) use self::portable::{AggregateSpec, KnownFunctions, ScalarSpec};
pub(crate) use self::recursive::check_recursion;
pub(crate) use self::sets::untyped_values;
pub(crate) use self::subquery::{Answer, Decorrelated, SubqueryTest, Usage};
pub(crate) use self::timestamps::{field_in_microseconds, timestamp_type};
pub(crate) use self::utils::{has_subquery, subquery_of};
pub(crate) use self::volatile::check_shared_by_parts;

impl Semantics {
    /// Returns a plan with the same column names, whose schema has the final types. Only
    /// uncorrelated scalar subqueries remain; the others have become joins.
    pub(crate) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_optimized = plain_sql::is_optimized(&plan)?;
        let plan = if is_optimized { plan } else { self.recover(plan)? };
        forget_dependencies(Analyzer { is_optimized, ..Analyzer::new(self) }.plan(plan)?)
    }

    /// Analyzes an expression over `scope`. Its own subqueries stay subqueries.
    pub(crate) fn analyze_expr(&self, expr: Expr, scope: &DFSchema) -> Result<Expr> {
        self.coerce(self.recover_expr(expr, scope)?, scope)
    }

    /// Like [`Self::analyze_expr`], for an expression that Weir built itself, without DataFusion's
    /// SQL planner.
    pub(crate) fn coerce(&self, expr: Expr, scope: &DFSchema) -> Result<Expr> {
        Analyzer::new(self).over(scope).expr(expr)
    }
}
