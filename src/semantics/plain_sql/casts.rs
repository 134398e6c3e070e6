//! Telling the casts that were written from those that DataFusion's SQL planner adds.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Projection, Subquery, Values, lit,
};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ExactNumberInfo, TimezoneInfo};
use parking_lot::Mutex;

use crate::semantics::sets::{is_as_written, untyped_values};

/// The interned target fields of the casts written in SQL, one for each type.
static WRITTEN: LazyLock<Mutex<HashMap<FieldRef, FieldRef>>> = LazyLock::new(Mutex::default);

/// Distinguishes a CAST written in SQL from one that DataFusion adds to fit a value to a column.
///
/// Each type is planned just as the host's planner or DataFusion would plan it, so other queries
/// are unaffected. But a type always gets the same `Arc`, whose address [`is_written`] checks.
#[derive(Debug)]
pub(crate) struct MarkWrittenCasts(pub Option<Arc<dyn TypePlanner>>);

impl TypePlanner for MarkWrittenCasts {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let hosts = self.0.as_ref().map(|host| host.plan_type_field(sql_type)).transpose()?;
        let field =
            hosts.flatten().or_else(|| Some(Arc::new(Field::new("", fixed_type(sql_type)?, true))));
        Ok(field.map(mark_written))
    }
}

pub(super) fn mark_written(target: FieldRef) -> FieldRef {
    Arc::clone(WRITTEN.lock().entry(Arc::clone(&target)).or_insert(target))
}

/// The Arrow type that DataFusion gives a SQL type, if no setting affects it.
fn fixed_type(sql_type: &ast::DataType) -> Option<DataType> {
    use ast::DataType as Sql;
    Some(match sql_type {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) => DataType::Int64,
        Sql::TinyIntUnsigned(_) => DataType::UInt8,
        Sql::SmallIntUnsigned(_) | Sql::Int2Unsigned(_) => DataType::UInt16,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) | Sql::Int4Unsigned(_) => DataType::UInt32,
        Sql::BigIntUnsigned(_) | Sql::Int8Unsigned(_) => DataType::UInt64,
        Sql::Float(_) | Sql::Real | Sql::Float4 => DataType::Float32,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => {
            DataType::Float64
        }
        Sql::Decimal(size) | Sql::Numeric(size) => {
            let (precision, scale) = match *size {
                ExactNumberInfo::None => (38, 10),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
            };
            match precision {
                _ if !(0..=precision as i64).contains(&scale) => return None,
                1..=38 => DataType::Decimal128(precision as u8, scale as i8),
                39..=76 => DataType::Decimal256(precision as u8, scale as i8),
                _ => return None,
            }
        }
        Sql::Date => DataType::Date32,
        Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Time64(TimeUnit::Nanosecond)
        }
        Sql::Timestamp(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            let unit = match digits {
                Some(0) => TimeUnit::Second,
                Some(3) => TimeUnit::Millisecond,
                Some(6) => TimeUnit::Microsecond,
                Some(9) | None => TimeUnit::Nanosecond,
                Some(_) => return None,
            };
            DataType::Timestamp(unit, None)
        }
        _ => return None,
    })
}

/// Whether a cast was written in SQL, judged by the address of its target field.
pub(super) fn is_written(target: &FieldRef) -> bool {
    WRITTEN.lock().get(target).is_some_and(|written| Arc::ptr_eq(written, target))
}

/// A value as it was before DataFusion's planner cast it to its column.
pub(crate) fn without_implicit_cast(value: Expr) -> Result<Expr> {
    Ok(match value {
        Expr::Alias(mut alias) => {
            *alias.expr = without_implicit_cast(std::mem::take(&mut alias.expr))?;
            Expr::Alias(alias)
        }
        Expr::Cast(cast) if !is_written(&cast.field) => *cast.expr,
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
pub(crate) fn without_insert_casts(rows: LogicalPlan, table: &Schema) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(Projection { expr: values, input, .. }) = &rows else {
        return Ok(rows);
    };
    // Casts to other types, or in any other plan shape, are a DataFrame user's own, and stay.
    let found = rows.schema().fields().iter().map(|field| field.data_type());
    if !found.eq(table.fields().iter().map(|field| field.data_type())) {
        return Ok(rows);
    }
    let values = values.iter().cloned().map(without_implicit_cast).collect::<Result<Vec<_>>>()?;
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
    let untype = |plan| match plan {
        LogicalPlan::Values(list) if !is_as_written(&list) => {
            let rows = list.values.into_iter().map(|row| row.into_iter().map(bare_cell).collect());
            untyped_values(rows.collect::<Result<_>>()?).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    };
    let input = LogicalPlan::clone(input).transform_up_with_subqueries(untype)?.data;
    Projection::try_new(values, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Removes the casts that give the cells of VALUES DataFusion's common type. DataFusion adds them
/// when it plans VALUES, and again when it binds parameters.
pub(super) fn without_values_casts(mut list: Values) -> Result<Values> {
    let nothing = DFSchema::empty();
    for (at, field) in list.schema.fields().iter().enumerate() {
        let cells = list.values.iter().map(|row| bare_cell(row[at].clone()));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let types = cells.iter().map(|cell| cell.get_type(&nothing)).collect::<Result<Vec<_>>>()?;
        let mut types = types.into_iter().filter(|kind| !kind.is_null());
        let common = types.next().and_then(|first| {
            types.try_fold(first, |common, next| type_union_resolution(&[common, next]))
        });
        // Casts to any other type were not added by DataFusion.
        if common.as_ref() == Some(field.data_type()) {
            list.values.iter_mut().zip(cells).for_each(|(row, cell)| row[at] = cell);
        }
    }
    Ok(list)
}

/// A cell of VALUES as it was before DataFusion gave it the type of its column.
fn bare_cell(cell: Expr) -> Result<Expr> {
    match cell {
        Expr::Literal(value, None) if value.is_null() => Ok(lit(ScalarValue::Null)),
        other => without_implicit_cast(other),
    }
}
