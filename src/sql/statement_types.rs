//! The types and values in the statements that DataFusion runs itself, with no analysis.

use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};

use super::deferred::Deferred;
use crate::semantics::{Semantics, Simplifier, Zone, field_in_microseconds};

/// Analyzes what a statement would otherwise use as it was planned. A query is analyzed too, so
/// that its frame has the schema of its rows.
pub(super) fn settle(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let semantics = || Semantics::of(state.config_options());
    Ok(match plan {
        LogicalPlan::Statement(Statement::SetVariable(mut set))
            if set.variable.ends_with(".time_zone") =>
        {
            if Zone::parse(&set.value)?.is_utc() {
                "UTC".clone_into(&mut set.value);
            }
            LogicalPlan::Statement(Statement::SetVariable(set))
        }
        LogicalPlan::Statement(Statement::Execute(mut execute)) => {
            let nothing = Arc::new(DFSchema::empty());
            for value in &mut execute.parameters {
                let analyzed = semantics()?.analyze_expr(std::mem::take(value), &nothing)?;
                *value = Simplifier::for_rule(Arc::clone(&nothing), state).simplify(analyzed)?;
            }
            LogicalPlan::Statement(Statement::Execute(execute))
        }
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(mut table)) => {
            table.schema = schema_in_microseconds(&table.schema)?;
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table))
        }
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(mut table)) => {
            table.input = Arc::new(match Arc::unwrap_or_clone(table.input) {
                LogicalPlan::EmptyRelation(mut empty) => {
                    empty.schema = schema_in_microseconds(&empty.schema)?;
                    LogicalPlan::EmptyRelation(empty)
                }
                // DataFusion would optimize the query twice, in a session that may not be strict.
                query => {
                    let (query, state) = (semantics()?.analyze(query)?, state.clone());
                    let schema = Arc::clone(query.schema());
                    let plan = move |_| async move { state.create_physical_plan(&query).await };
                    Deferred::in_place_of("weir_query", &schema, |_| plan)?
                }
            });
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table))
        }
        LogicalPlan::Ddl(DdlStatement::CreateView(_)) => semantics()?.analyze(plan)?,
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Statement(_) => plan,
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::Copy(_) => plan,
        // The types depend on the values that are yet to be given.
        _ if !plan.get_parameter_names()?.is_empty() => plan,
        query => semantics()?.analyze(query)?,
    })
}

fn schema_in_microseconds(schema: &DFSchema) -> Result<DFSchemaRef> {
    let fields = schema.iter().map(|(table, field)| (table.cloned(), field_in_microseconds(field)));
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())?))
}
