//! The `lake_*` table functions, and the scalar functions that Weir adds.

mod arguments;
mod changes;
mod detail;
mod files;
mod from_json;
mod history;
mod maintain;
mod maintenance_call;
mod open;
mod raise;
mod transactions;
mod variant;
mod writing;

use std::sync::{Arc, LazyLock};

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ScalarUDF, lit};

pub(crate) use self::arguments::{Arguments, constant, named};
pub(crate) use self::maintenance_call::{Filter, MaintenanceCall, plan_rewrite};
use self::open::Provided;
pub(crate) use self::open::{
    HostRuntime, attached_table, open as open_table, open_target, open_version,
};
use super::types::type_name;
use crate::provider::session_state;
use crate::semantics::{
    AggregateMacro, EVERYDAY_FUNCTIONS, JsonOperators, KernelCodec, Macro, json_functions,
};

type ProviderFactory = fn(Arguments, &SessionState) -> Provided;

/// A table function: its name, what it takes, and what makes its provider.
#[derive(Debug)]
struct LakeFunction {
    name: &'static str,
    /// What its unnamed arguments are.
    positional: &'static [&'static str],
    options: &'static [&'static str],
    call: ProviderFactory,
}

impl LakeFunction {
    /// A function whose only unnamed argument is its table.
    const fn new(
        name: &'static str,
        options: &'static [&'static str],
        call: ProviderFactory,
    ) -> Self {
        Self { name, positional: &["a table"], options, call }
    }
}

static FUNCTIONS: [LakeFunction; 17] = [
    LakeFunction::new("lake_scan", &["version", "timestamp", "row_ids"], open::scan),
    LakeFunction::new("lake_files", &["version"], files::files),
    LakeFunction::new("lake_changes", changes::OPTIONS, changes::changes),
    LakeFunction::new("lake_detail", &[], detail::detail),
    LakeFunction::new("lake_restore", &["version", "timestamp"], writing::restore),
    LakeFunction {
        name: "lake_add_files",
        positional: &["a table", "a Parquet folder or glob"],
        options: &[],
        call: writing::add_files,
    },
    LakeFunction::new("lake_history", &["full"], history::history),
    LakeFunction::new("lake_transactions", &[], transactions::transactions),
    LakeFunction::new("lake_checkpoint", &[], writing::checkpoint),
    LakeFunction::new("lake_health", &[], maintain::health),
    LakeFunction::new(
        "lake_compact",
        &["target_size", "filter", "sort_by", "zorder_by", "threshold", "max_files", "max_seconds"],
        maintain::compact,
    ),
    LakeFunction::new(
        "lake_rewrite_deletes",
        &["threshold", "max_pending", "purge", "filter", "max_files", "max_seconds"],
        maintain::rewrite_deletes,
    ),
    LakeFunction::new("lake_clean_log", &["dry_run"], maintain::clean_log),
    LakeFunction::new(
        "lake_vacuum",
        &["retain_hours", "dry_run", "force", "lite"],
        maintain::vacuum,
    ),
    LakeFunction::new("lake_erase", &["force"], maintain::erase),
    LakeFunction::new(
        "lake_maintain",
        &[
            "steps",
            "threshold",
            "max_pending",
            "target_size",
            "filter",
            "sort_by",
            "zorder_by",
            "max_files",
            "retain_hours",
            "max_seconds",
            "dry_run",
        ],
        maintain::maintain,
    ),
    LakeFunction {
        name: "lake_merge",
        positional: &["a table", "a source table", "the key columns"],
        options: &[],
        call: writing::merge,
    },
];

pub(crate) static SCALAR_FUNCTIONS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let type_of = Macro::udf("typeof", "one value", |call| {
        call.exactly::<1>().map(|_| lit(type_name(&call.types[0])))
    });
    let others = [from_json::function(), type_of, Arc::new(raise::Raise::default().into())];
    [&EVERYDAY_FUNCTIONS[..], &json_functions(), &variant::functions(), &others].concat()
});

/// The kernels that these functions expand to, as workers know them.
pub(crate) const KERNELS: &[KernelCodec] =
    &[KernelCodec::of::<from_json::FromJson>(), KernelCodec::of::<variant::VariantGet>()];

pub(crate) fn register_functions(state: &mut SessionState) -> Result<()> {
    FUNCTIONS.iter().for_each(|function| state.register_udtf(function.name, Arc::new(function)));
    // A host's own function of the same name stays.
    let is_taken = |state: &SessionState, name: &str| {
        state.scalar_functions().contains_key(name)
            || state.aggregate_functions().contains_key(name)
            || state.window_functions().contains_key(name)
    };
    for function in &*SCALAR_FUNCTIONS {
        if !is_taken(state, function.name()) {
            state.register_udf(Arc::clone(function))?;
        }
    }
    for function in AggregateMacro::all() {
        if !is_taken(state, function.name()) {
            state.register_udaf(function)?;
        }
    }
    state.register_expr_planner(Arc::new(JsonOperators))
}

pub(super) fn is_lake_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|function| function.name == name)
}

impl TableFunctionImpl for &'static LakeFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Provided {
        let arguments = Arguments::parse(self.name, self.positional, self.options, args.exprs())?;
        let state = session_state(args.session())?;
        (self.call)(open::in_stored_view(arguments, state)?, state)
    }
}
