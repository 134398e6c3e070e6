//! The table functions that maintain a table, and `lake_health`.

use std::sync::Arc;

use datafusion::execution::SessionState;

use super::arguments::Arguments;
use super::maintenance_call::MaintenanceCall;
use super::open::{Provided, open_target};
use crate::delta::maintenance::ERASE_STEPS;
use crate::engine::exec::Operator;
use crate::error::{error, in_table};
use crate::maintain::{HealthExec, ListExpiredExec, Purge, ReportLayout, Step};
use crate::provider::Deferred;

pub(super) fn health(arguments: Arguments, _: &SessionState) -> Provided {
    let plan = |state| async move {
        let snapshot = open_target(&state, arguments.table()).await?.snapshot(&state)?;
        Ok(HealthExec::plan(snapshot, arguments.table()))
    };
    Ok(Arc::new(Deferred::new(HealthExec::report_schema(), plan)))
}

pub(super) fn compact(arguments: Arguments, _: &SessionState) -> Provided {
    MaintenanceCall::parse(&arguments, &[Step::Compact])?
        .provide(arguments.table(), ReportLayout::COMPACT)
}

pub(super) fn rewrite_deletes(arguments: Arguments, _: &SessionState) -> Provided {
    let mut call = MaintenanceCall::parse(&arguments, &[Step::Rewrite])?;
    if call.max_pending.is_none() {
        return call.provide(arguments.table(), ReportLayout::REWRITE);
    }
    call.default_threshold = None;
    call.provide(arguments.table(), ReportLayout::REWRITE_TO_CAP)
}

pub(super) fn clean_log(arguments: Arguments, _: &SessionState) -> Provided {
    MaintenanceCall::parse(&arguments, &[Step::CleanLog])?
        .provide(arguments.table(), ReportLayout::DELETE)
}

pub(super) fn vacuum(arguments: Arguments, _: &SessionState) -> Provided {
    let call = MaintenanceCall::parse(&arguments, &[Step::Vacuum])?;
    if !call.is_dry {
        return call.provide(arguments.table(), ReportLayout::DELETE);
    }
    let plan = move |state| async move {
        let table = open_target(&state, arguments.table()).await?;
        Ok(ListExpiredExec {
            keeper: table.keeper(),
            table: table.name().to_owned(),
            retention: call.retention,
        }
        .over(vec![]))
    };
    Ok(Arc::new(Deferred::new(ListExpiredExec::report_schema(), plan)))
}

pub(super) fn erase(arguments: Arguments, _: &SessionState) -> Provided {
    if !arguments.flag("force")? {
        let cause = error!(
            InvalidInput,
            "lake_erase deletes every earlier version for good, and breaks queries that are \
             running; to do that, add force => true"
        );
        return Err(in_table(cause, arguments.table()));
    }
    MaintenanceCall::purging(Purge::Everything, &ERASE_STEPS)
        .provide(arguments.table(), ReportLayout::STEPS)
}

pub(super) fn maintain(arguments: Arguments, _: &SessionState) -> Provided {
    let mut call = MaintenanceCall::parse(&arguments, Step::ALL)?;
    call.uses_table_cap = true;
    call.provide(arguments.table(), ReportLayout::STEPS)
}
