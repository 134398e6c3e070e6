//! The types and values in the statements that DataFusion runs itself, with no analysis.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};

use crate::semantics::{Semantics, Simplifier, field_in_microseconds};
use crate::zone::Zone;

/// Analyzes what a statement would otherwise use as it was planned. A query is analyzed too, so
/// that its frame has the schema of its rows.
pub(crate) fn analyze_statement(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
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
            let no_columns = Arc::new(DFSchema::empty());
            for value in &mut execute.parameters {
                let analyzed = semantics()?.analyze_expr(std::mem::take(value), &no_columns)?;
                *value = Simplifier::for_rule(Arc::clone(&no_columns), state).simplify(analyzed)?;
            }
            LogicalPlan::Statement(Statement::Execute(execute))
        }
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(mut table)) => {
            let fields =
                table.schema.iter().map(|(name, own)| (name.cloned(), external_field(own)));
            let metadata = table.schema.metadata().clone();
            table.schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), metadata)?);
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table))
        }
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Statement(_) => plan,
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::Copy(_) => plan,
        // The types depend on the values that are yet to be given.
        _ if !plan.get_parameter_names()?.is_empty() => plan,
        query => semantics()?.analyze(query)?,
    })
}

/// A column of an external table. `TIMESTAMPTZ` keeps the session's zone as its label, in which
/// DataFusion's readers take a time that has none.
fn external_field(field: &FieldRef) -> FieldRef {
    match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, Some(zone))
            if Zone::parse(zone).is_ok_and(|own| !own.is_utc()) =>
        {
            let kind = DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(zone)));
            Arc::new(Field::clone(field).with_data_type(kind))
        }
        _ => field_in_microseconds(field),
    }
}
