//! Matching the columns of new rows with a table's.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::defaults::or_default;
use crate::error::{error, nearest};
use crate::semantics::{assign, pair_by_name};
use crate::table::TableDefinition;

/// Gives analyzed rows a table's columns, each from the one that has its name, or else its default.
pub(crate) fn by_name(rows: LogicalPlan, table: &dyn TableDefinition) -> Result<LogicalPlan> {
    let (found, columns) = (rows.schema(), table.schema().logical.fields());
    let is_same =
        |(a, b): (&FieldRef, &FieldRef)| a.name() == b.name() && a.data_type() == b.data_type();
    if found.fields().len() == columns.len() && found.fields().iter().zip(columns).all(is_same) {
        return Ok(rows);
    }
    let sources = pair_by_name(found.fields(), columns).map_err(|unknown| {
        let own: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
        error!(
            InvalidInput,
            unknown = unknown.split(", ").next().unwrap_or_default(),
            "the rows have columns that the table lacks: {unknown}; its own are {}; leave those \
             out, or add them with lake.merge_schema{}",
            own.join(", "),
            nearest(&unknown, &own)
        )
    })?;
    let value = |(at, source): (usize, Option<usize>)| {
        let value = source.map(|source| Column::from(found.qualified_field(source)).into());
        Ok(assign(or_default(value, table, at)?, found, &columns[at])?.alias(columns[at].name()))
    };
    let values = sources.into_iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(rows).project(values)?.build()
}
