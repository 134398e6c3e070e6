//! The value of a column that a statement leaves out, or gives as `DEFAULT`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF, Volatility, create_udf, lit};
use datafusion::scalar::ScalarValue;

use super::planner::Planner;
use super::spark;
use crate::engine::memory::batch;
use crate::error::{bail, error};
use crate::semantics::convert_to;
use crate::table::TableDefinition;

/// Stands for `DEFAULT` until its column is known.
pub(crate) static DEFAULT: LazyLock<Expr> = LazyLock::new(|| default_function().call(vec![]));

pub(crate) fn default_function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
        let misplaced = |_: &_| {
            Err(error!(
                InvalidInput,
                "DEFAULT must be the whole value of a column of a Delta table"
            ))
        };
        Arc::new(create_udf(
            "weir_default",
            vec![],
            DataType::Null,
            Volatility::Volatile,
            Arc::new(misplaced),
        ))
    });
    Arc::clone(&FUNCTION)
}

/// A value for a column, or its default if there is none. That is null unless the table says
/// otherwise. [`Rules`](super::rules::Rules) replace the nulls of generated and identity columns.
pub(crate) fn or_default(
    value: Option<Expr>,
    table: &dyn TableDefinition,
    column: usize,
) -> Result<Expr> {
    match (value.filter(|value| *value != *DEFAULT), table.default(column)) {
        (Some(value), _) => Ok(value),
        (None, Some(rule)) => {
            let value = spark::compile(&rule, &DFSchema::empty())?;
            Ok(convert_to(value, table.schema().logical.field(column)))
        }
        (None, None) => Ok(lit(ScalarValue::Null)),
    }
}

/// Fails unless a column's default, if it has one, is a constant that fits it.
pub(crate) fn check_default(
    table: &dyn TableDefinition,
    column: usize,
    planner: Planner,
) -> Result<()> {
    let Some(rule) = table.default(column) else { return Ok(()) };
    let (nothing, value) = (Arc::new(DFSchema::empty()), or_default(None, table, column)?);
    if value.is_volatile() {
        bail!(
            InvalidInput,
            "{rule} differs from row to row, which Spark refuses; give the value in each INSERT"
        );
    }
    let evaluate = || {
        let value = planner.expr(value, &nothing)?;
        value.evaluate(&batch::assemble(Arc::clone(nothing.inner()), vec![], 1)?)
    };
    evaluate().map(drop).map_err(|cause| spark::blame(&rule, &cause))
}
