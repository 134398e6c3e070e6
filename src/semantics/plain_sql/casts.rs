//! Telling the casts that were written from those that DataFusion's SQL planner adds.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, Projection, Subquery, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use parking_lot::Mutex;

use crate::semantics::sets::is_as_written;
use crate::semantics::untyped_values;

/// The fields of the casts that SQL has asked for, one for each type.
static WRITTEN: LazyLock<Mutex<HashMap<FieldRef, FieldRef>>> = LazyLock::new(Mutex::default);

/// Lets a CAST that was written be told from one that DataFusion adds, to fit a value to a column.
///
/// It plans each type just as the host's planner or DataFusion would, so that no other query can
/// change. But it always returns the same allocation, which [`is_written`] looks for.
#[derive(Debug)]
pub(crate) struct MarkWrittenCasts(pub Option<Arc<dyn TypePlanner>>);

impl TypePlanner for MarkWrittenCasts {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let hosts = self.0.as_ref().map(|host| host.plan_type_field(sql_type)).transpose()?;
        let field =
            hosts.flatten().or_else(|| Some(Arc::new(Field::new("", fixed_type(sql_type)?, true))));
        Ok(field.map(|field| Arc::clone(WRITTEN.lock().entry(Arc::clone(&field)).or_insert(field))))
    }
}

/// DataFusion's type for one whose meaning depends on no setting.
fn fixed_type(sql_type: &ast::DataType) -> Option<DataType> {
    use ast::DataType as Sql;
    Some(match sql_type {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) => DataType::Int64,
        Sql::Float(_) | Sql::Real | Sql::Float4 => DataType::Float32,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => {
            DataType::Float64
        }
        &Sql::Decimal(ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..))
        | &Sql::Numeric(ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..))
            if scale as u64 <= precision =>
        {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        &Sql::Decimal(ExactNumberInfo::Precision(precision @ 1..=38))
        | &Sql::Numeric(ExactNumberInfo::Precision(precision @ 1..=38)) => {
            DataType::Decimal128(precision as u8, 0)
        }
        Sql::Decimal(ExactNumberInfo::None) | Sql::Numeric(ExactNumberInfo::None) => {
            DataType::Decimal128(38, 10)
        }
        Sql::Date => DataType::Date32,
        Sql::Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Timestamp(TimeUnit::Nanosecond, None)
        }
        _ => return None,
    })
}

pub(super) fn is_written(cast: &Cast) -> bool {
    WRITTEN.lock().get(&cast.field).is_some_and(|written| Arc::ptr_eq(written, &cast.field))
}

/// A value as it was before DataFusion's planner cast it to its column.
pub(crate) fn without_implicit_cast(value: Expr) -> Result<Expr> {
    Ok(match value {
        Expr::Alias(mut alias) => {
            *alias.expr = without_implicit_cast(std::mem::take(&mut alias.expr))?;
            Expr::Alias(alias)
        }
        Expr::Cast(cast) if !is_written(&cast) => *cast.expr,
        Expr::ScalarSubquery(ref subquery)
            if let LogicalPlan::Projection(Projection { expr, input, .. }) =
                &*subquery.subquery
                && let [only @ Expr::Cast(_)] = &expr[..] =>
        {
            let value = vec![without_implicit_cast(only.clone())?];
            let plan = LogicalPlan::Projection(Projection::try_new(value, Arc::clone(input))?);
            Expr::ScalarSubquery(Subquery { subquery: Arc::new(plan), ..subquery.clone() })
        }
        other => other,
    })
}

/// Takes the casts to the table's types out of the rows of an INSERT. DataFusion's planner puts
/// them above the query, and into every VALUES list anywhere inside it.
pub(crate) fn without_insert_casts(rows: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(Projection { expr: values, input, .. }) = &rows else {
        return Ok(rows);
    };
    let values = values.iter().cloned().map(without_implicit_cast).collect::<Result<Vec<_>>>()?;
    // The rows of a DataFrame have the user's own casts, in any other shape.
    let picked = Vec::from_iter(values.iter().filter_map(|value| match value {
        Expr::Alias(alias) => alias.expr.try_as_col(),
        _ => None,
    }));
    let is_query = !matches!(
        **input,
        LogicalPlan::TableScan(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Aggregate(_)
    );
    if !is_query || !input.schema().columns().iter().all(|column| picked.contains(&column)) {
        return Ok(rows);
    }
    let cell = |cell| match cell {
        Expr::Literal(value, None) if value.is_null() => Ok(lit(ScalarValue::Null)),
        other => without_implicit_cast(other),
    };
    let untype = |plan| match plan {
        LogicalPlan::Values(list) if !is_as_written(&list) => {
            let rows = list.values.into_iter().map(|row| row.into_iter().map(cell).collect());
            untyped_values(rows.collect::<Result<_>>()?).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    };
    let input = LogicalPlan::clone(input).transform_up_with_subqueries(untype)?.data;
    Projection::try_new(values, Arc::new(input)).map(LogicalPlan::Projection)
}
