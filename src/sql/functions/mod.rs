//! The `lake_*` table functions.

mod arguments;
mod detail;
mod files;
mod history;
mod maintain;
mod maintenance_call;
mod open;
mod transactions;
mod variant;
mod writing;

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionState;

pub(crate) use self::arguments::Arguments;
pub(crate) use self::maintenance_call::{Filter, MaintenanceCall, plan_rewrite};
pub(crate) use self::open::HostRuntime;
use crate::provider::session_state;

type Provided = Result<Arc<dyn TableProvider>>;

/// A table function: its name, what it takes, and what makes its provider.
#[derive(Debug)]
struct Function {
    name: &'static str,
    /// What its unnamed arguments are.
    positional: &'static [&'static str],
    options: &'static [&'static str],
    call: fn(Arguments, &SessionState) -> Provided,
}

const TABLE: &[&str] = &["a table"];

static FUNCTIONS: [Function; 17] = [
    Function {
        name: "lake_scan",
        positional: TABLE,
        options: &["version", "timestamp", "row_ids"],
        call: open::scan,
    },
    Function { name: "lake_files", positional: TABLE, options: &["version"], call: files::files },
    Function {
        name: "lake_changes",
        positional: TABLE,
        options: &["from_version", "to_version"],
        call: open::changes,
    },
    Function { name: "lake_detail", positional: TABLE, options: &[], call: detail::detail },
    Function {
        name: "lake_restore",
        positional: TABLE,
        options: &["version", "timestamp"],
        call: writing::restore,
    },
    Function {
        name: "lake_add_files",
        positional: &["a table", "a Parquet folder or glob"],
        options: &[],
        call: writing::add_files,
    },
    Function { name: "lake_history", positional: TABLE, options: &[], call: history::history },
    Function {
        name: "lake_transactions",
        positional: TABLE,
        options: &[],
        call: transactions::transactions,
    },
    Function {
        name: "lake_checkpoint",
        positional: TABLE,
        options: &[],
        call: writing::checkpoint,
    },
    Function { name: "lake_health", positional: TABLE, options: &[], call: maintain::health },
    Function {
        name: "lake_compact",
        positional: TABLE,
        options: &[
            "target_size",
            "filter",
            "sort_by",
            "zorder_by",
            "threshold",
            "max_files",
            "max_seconds",
        ],
        call: maintain::compact,
    },
    Function {
        name: "lake_rewrite_deletes",
        positional: TABLE,
        options: &["threshold", "max_pending", "purge", "filter", "max_files", "max_seconds"],
        call: maintain::rewrite_deletes,
    },
    Function {
        name: "lake_clean_log",
        positional: TABLE,
        options: &["dry_run"],
        call: maintain::clean_log,
    },
    Function {
        name: "lake_vacuum",
        positional: TABLE,
        options: &["retain_hours", "dry_run", "force"],
        call: maintain::vacuum,
    },
    Function { name: "lake_erase", positional: TABLE, options: &["force"], call: maintain::erase },
    Function {
        name: "lake_maintain",
        positional: TABLE,
        options: &[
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
        call: maintain::maintain,
    },
    Function {
        name: "lake_merge",
        positional: &["a table", "a source table", "the key columns"],
        options: &[],
        call: writing::merge,
    },
];

pub(crate) fn register_functions(state: &mut SessionState) -> Result<()> {
    FUNCTIONS.iter().for_each(|function| state.register_udtf(function.name, Arc::new(function)));
    variant::register(state)
}

pub(super) fn is_lake_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|function| function.name == name)
}

impl TableFunctionImpl for &'static Function {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let arguments = Arguments::parse(self.name, self.positional, self.options, args.exprs())?;
        let state = session_state(args.session())?;
        (self.call)(open::in_kept_view(arguments, state)?, state)
    }
}
