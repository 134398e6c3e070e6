//! The table functions that write. Each has a fixed schema, and does nothing until it is executed.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};

use super::arguments::Arguments;
use super::open::{Provided, named_version, open, open_target, registered};
use crate::delta::checkpoint::CheckpointExec;
use crate::delta::commands::{ADOPT_REPORT, RESTORE_REPORT};
use crate::delta::log::LOG_FOLDER;
use crate::dml::{Change, ChangeKind, Clause, MergeAction, When};
use crate::error::{error, in_table};
use crate::provider::{Deferred, Table, Target, Write};
use crate::semantics::convert_to;
use crate::storage::FileSet;
use crate::table::{CommitOptions, Report, report_schema};

const MERGE_REPORT: Report =
    &[("rows_updated", |done| done.rows.updated), ("rows_inserted", |done| done.rows.inserted)];

pub(super) fn checkpoint(arguments: Arguments, _: &SessionState) -> Provided {
    let plan = |state| async move {
        let table = open(&state, arguments.table()).await?;
        // Waits for a checkpoint that a commit left running, which may be of this very version.
        drop(table.log.checkpointing.lock().await);
        CheckpointExec::plan(&table.last_seen())
    };
    Ok(Arc::new(Deferred::new(CheckpointExec::report_schema(), plan).into_effect()))
}

pub(super) fn restore(arguments: Arguments, _: &SessionState) -> Provided {
    let plan = |state| async move {
        let table = open(&state, arguments.table()).await?;
        let earlier = named_version(&table, &arguments, &state).await?;
        let earlier = earlier
            .ok_or_else(|| error!(InvalidInput, "lake_restore needs a version or a timestamp"))?;
        Write::Restore(earlier)
            .plan(&table.log, &table.last_seen(), state, RESTORE_REPORT, None)
            .await
    };
    Ok(Arc::new(Deferred::new(report_schema(RESTORE_REPORT), plan).into_effect()))
}

pub(super) fn add_files(arguments: Arguments, _: &SessionState) -> Provided {
    let plan = |state: SessionState| async move {
        let table = open(&state, arguments.table()).await?;
        let files = FileSet::try_new(&arguments.positional[1], LOG_FOLDER, &state).await;
        let files = Arc::new(files.map_err(|error| in_table(error, table.log.name()))?);
        Write::Adopt(files).plan(&table.log, &table.last_seen(), state, ADOPT_REPORT, None).await
    };
    Ok(Arc::new(Deferred::new(report_schema(ADOPT_REPORT), plan).into_effect()))
}

/// An upsert: `MERGE … WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *`.
pub(super) fn merge(arguments: Arguments, state: &SessionState) -> Provided {
    let report = CommitOptions::report_or(state, MERGE_REPORT);
    let plan = move |state: SessionState| async move {
        let table = open_target(&state, arguments.table()).await?;
        let (source_name, keys) = (&arguments.positional[1], &arguments.positional[2]);
        let source = match registered(&state, source_name).await? {
            Some(source) => source,
            None => Arc::new(Table::load(&state, source_name).await?),
        };
        let key = |side: &str, schema: SchemaRef, name: &str| {
            let Some(field) =
                schema.fields().iter().find(|own| own.name().eq_ignore_ascii_case(name))
            else {
                let cause = error!(InvalidInput, "the {side} has no key column '{name}'");
                return Err(in_table(cause, table.name()));
            };
            Ok((Expr::from(Column::new(Some(side), field.name())), field.clone()))
        };
        let equal = |name: &str| {
            // A key is compared as it would be stored, or the same upsert could insert it twice.
            let (stored, column) = key("target", table.schema(), name)?;
            Ok(stored.eq(convert_to(key("source", source.schema(), name)?.0, &column)))
        };
        let on = keys.split(',').map(str::trim).map(equal).collect::<Result<Vec<_>>>()?;
        let on =
            conjunction(on).ok_or_else(|| error!(InvalidInput, "lake_merge needs a key column"))?;
        let source = LogicalPlanBuilder::scan("source", provider_as_source(source), None)?;
        let clause = |when, action| Clause { when, condition: None, action };
        let change = Change {
            kind: ChangeKind::Merge,
            target: TableReference::bare("target"),
            on,
            source: Some(source.build()?),
            clauses: vec![
                clause(When::Matched, MergeAction::UpdateAll),
                clause(When::NotMatched, MergeAction::InsertAll),
            ],
        };
        let write = Write::Change(change);
        match table {
            Target::Delta(table) => {
                write.plan(&table.log, &table.last_seen(), state, report, None).await
            }
            Target::Iceberg(table, _) => table.plan_commit(write, state, report, None).await,
        }
    };
    Ok(Arc::new(Deferred::new(report_schema(report), plan).into_effect()))
}
