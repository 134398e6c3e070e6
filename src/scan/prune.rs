//! Deciding from bounds alone that a file, row group or page has no wanted row.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{
    CastExpr, Column, Literal, NegativeExpr, TryCastExpr,
};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{
    PhysicalExpr, ScalarFunctionExpr, conjunction_opt, split_conjunction,
};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::scalar::ScalarValue;

use super::lookup::listed_values;
use crate::engine::join::KeyFilter;
use crate::semantics::strip_canonical;
use crate::table::{ColumnStats, Leaf, TableSchema};
use crate::types::is_variant;

/// The longest IN list that prunes.
const MAX_IN_LIST: usize = 256;

/// A column, or a field nested in structs, whose bounds can prune.
#[derive(Debug, PartialEq)]
pub(crate) struct StatsColumn {
    /// The top-level column's position in the table.
    pub column: usize,
    /// Its physical fields, from the column down.
    pub path: Vec<FieldRef>,
}

impl StatsColumn {
    pub(crate) fn of_column(schema: &TableSchema, column: usize) -> Self {
        Self { column, path: vec![schema.physical.fields()[column].clone()] }
    }

    /// Whether data files have the column and its statistics. They lack partition columns.
    pub(crate) fn is_stored(&self, table: &TableSchema) -> bool {
        self.column < table.physical.fields().len() && !table.is_partition_column(self.column)
    }

    pub(crate) fn leaf(&self) -> Leaf {
        let path = self.path.iter().map(|field| field.name().clone()).collect();
        Leaf { path, data_type: self.field().data_type().clone() }
    }

    pub(crate) fn field(&self) -> &Field {
        &self.path[self.path.len() - 1]
    }
}

/// The row counts and column bounds of some containers: files, row groups or pages.
pub(crate) struct Bounds {
    pub rows: UInt64Array,
    /// For each of the pruner's columns. The bounds must enclose every value but NaN.
    pub columns: Vec<Option<ColumnStats>>,
}

/// Tests [`Bounds`] against a scan's filters, and against the keys of the joins above it.
#[derive(Debug)]
pub(crate) struct Pruner {
    pub columns: Vec<StatsColumn>,
    /// The pruning predicate, whose column names are positions in `columns`.
    predicate: Option<Arc<PruningPredicate>>,
    /// The columns in which a NaN, which bounds leave out, could be what the filters want.
    may_want_nan: HashSet<usize>,
    keys: Vec<(usize, Arc<KeyFilter>)>,
    /// Positions in `columns`, each with the only values that a filter or a join wants there.
    pub lookups: Vec<(usize, ArrayRef)>,
}

impl Pruner {
    /// `filters` are over the table's logical schema. There is no pruner if nothing could prune.
    pub(crate) fn try_new(
        schema: &TableSchema,
        filters: &[Arc<dyn PhysicalExpr>],
        keys: &[Arc<KeyFilter>],
    ) -> Result<Option<Arc<Self>>> {
        let mut columns = vec![];
        let rewrite = |filter| over_stats_columns(&strip_canonical(filter)?, schema, &mut columns);
        let filters = filters.iter().map(rewrite).collect::<Result<Vec<_>>>()?;
        let key = |key: &Arc<KeyFilter>| {
            (intern(&mut columns, StatsColumn::of_column(schema, key.column)), Arc::clone(key))
        };
        let keys: Vec<_> = keys.iter().map(key).collect();

        let field = |(at, column): (usize, &StatsColumn)| {
            Field::new(at.to_string(), column.field().data_type().clone(), true)
        };
        let fields: Vec<_> = columns.iter().enumerate().map(field).collect();
        let may_want_nan = (0..fields.len())
            .filter(|&at| fields[at].data_type().is_floating())
            .filter(|&at| !filters.iter().any(|filter| rejects_nan(filter, &fields[at])))
            .collect();
        let listed = filters.iter().flat_map(split_conjunction).filter_map(listed_values);
        let listed = listed.map(|(column, values)| (column.index(), values));
        let joined = keys.iter().filter_map(|(at, key)| Some((*at, key.listed_keys()?.clone())));
        let lookups = Vec::from_iter(listed.chain(joined));
        let builder = PruningPredicateBuilder::new()
            .with_file_schema(Arc::new(Schema::new(fields)))
            .with_max_in_list_size(MAX_IN_LIST);
        let predicate = conjunction_opt(filters).and_then(|filter| builder.build(filter));
        let is_useful = predicate.is_some() || !keys.is_empty() || !lookups.is_empty();
        Ok(is_useful.then(|| Arc::new(Self { columns, predicate, may_want_nan, keys, lookups })))
    }

    /// Which containers may hold a wanted row.
    pub(crate) fn keep(&self, bounds: &Bounds) -> Result<BooleanBuffer> {
        // A bound that cannot be evaluated, as when a cast of it overflows, decides nothing.
        let decided =
            self.predicate.as_ref().and_then(|p| p.prune(&KnownBounds(self, bounds)).ok());
        let mut keep =
            decided.map_or_else(|| BooleanBuffer::new_set(bounds.rows.len()), Into::into);
        for (at, filter) in &self.keys {
            if let Some(ColumnStats { min, max, null_count }) = &bounds.columns[*at] {
                keep = &keep & &(&filter.overlaps(min, max)? | &filter.with_nulls(null_count));
            }
        }
        Ok(keep)
    }
}

fn intern(columns: &mut Vec<StatsColumn>, stats_column: StatsColumn) -> usize {
    columns.iter().position(|known| *known == stats_column).unwrap_or_else(|| {
        columns.push(stats_column);
        columns.len() - 1
    })
}

/// Rewrites a filter over [`StatsColumn`]s, and hides the parts that bounds cannot decide.
fn over_stats_columns(
    filter: &Arc<dyn PhysicalExpr>,
    schema: &TableSchema,
    columns: &mut Vec<StatsColumn>,
) -> Result<Arc<dyn PhysicalExpr>> {
    let rewritten = Arc::clone(filter).transform_down(|expr| {
        let stats_column = match stats_column_of(&expr, schema) {
            Some((column, _)) if !column.field().data_type().is_nested() => column,
            None if !breaks_order(&expr, schema)? => return Ok(Transformed::no(expr)),
            // Stands for a value of which nothing is known. No table has a column at that position.
            _ => {
                let unknown = Field::new("", expr.data_type(&schema.logical)?, true);
                StatsColumn { column: usize::MAX - columns.len(), path: vec![Arc::new(unknown)] }
            }
        };
        let at = intern(columns, stats_column);
        let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(&at.to_string(), at));
        Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
    })?;
    Ok(rewritten.data)
}

/// The column or struct field that an expression reads, and its logical type.
fn stats_column_of<'a>(
    expr: &Arc<dyn PhysicalExpr>,
    schema: &'a TableSchema,
) -> Option<(StatsColumn, &'a DataType)> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        let kind = schema.logical.field(column.index()).data_type();
        return Some((StatsColumn::of_column(schema, column.index()), kind));
    }
    let call =
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == "get_field")?;
    let (base, names) = call.args().split_first()?;
    let (mut stats_column, mut kind) = stats_column_of(base, schema)?;
    for name in names {
        if is_variant(kind) {
            return None;
        }
        let (DataType::Struct(logical), DataType::Struct(physical)) =
            (kind, stats_column.field().data_type())
        else {
            return None;
        };
        let (at, field) = logical.find(name.downcast_ref::<Literal>()?.value().try_as_str()??)?;
        kind = field.data_type();
        stats_column.path.push(physical[at].clone());
    }
    Some((stats_column, kind))
}

/// Whether an expression breaks the order that bounds rely on, as a cast of a number to boolean
/// does.
fn breaks_order(expr: &Arc<dyn PhysicalExpr>, schema: &TableSchema) -> Result<bool> {
    if expr.is::<NegativeExpr>() {
        // A NaN stays the greatest value.
        return Ok(expr.data_type(&schema.logical)?.is_floating());
    }
    if !expr.is::<CastExpr>() {
        // A TRY_CAST makes nulls that the column's count leaves out.
        return Ok(expr.is::<TryCastExpr>());
    }
    let from = expr.children()[0].data_type(&schema.logical)?;
    let to = expr.data_type(&schema.logical)?;
    let is_instant = |kind: &DataType| matches!(kind, DataType::Date32 | DataType::Timestamp(..));
    let families = [DataType::is_numeric, DataType::is_string, is_instant];
    Ok(!families.iter().any(|is_member| is_member(&from) && is_member(&to)))
}

/// Whether a filter is about `field` alone, and no NaN passes it.
fn rejects_nan(filter: &Arc<dyn PhysicalExpr>, field: &Field) -> bool {
    let passes = || -> Result<bool> {
        let nan = ScalarValue::from(f64::NAN).cast_to(field.data_type())?.to_array()?;
        let batch = RecordBatch::try_new(Arc::new(Schema::new(vec![field.clone()])), vec![nan])?;
        let filter = reassign_expr_columns(Arc::clone(filter), batch.schema_ref())?;
        Ok(as_boolean_array(&filter.evaluate(&batch)?.into_array(1)?)?.true_count() > 0)
    };
    collect_columns(filter).iter().all(|column| column.name() == field.name())
        && passes().is_ok_and(|passes| !passes)
}

/// [`Bounds`] as DataFusion's pruning asks for them.
struct KnownBounds<'a>(&'a Pruner, &'a Bounds);

impl KnownBounds<'_> {
    fn stats(&self, column: &common::Column) -> Option<(usize, &ColumnStats)> {
        let at: usize = column.name.parse().ok()?;
        Some((at, self.1.columns.get(at)?.as_ref()?))
    }
}

impl PruningStatistics for KnownBounds<'_> {
    fn min_values(&self, column: &common::Column) -> Option<ArrayRef> {
        Some(self.stats(column)?.1.min.clone())
    }

    fn max_values(&self, column: &common::Column) -> Option<ArrayRef> {
        // NaN is above every number, so only the maximum is in doubt.
        let (at, ColumnStats { max, .. }) = self.stats(column)?;
        Some(match self.0.may_want_nan.contains(&at) {
            true => new_null_array(max.data_type(), max.len()),
            false => max.clone(),
        })
    }

    fn num_containers(&self) -> usize {
        self.1.rows.len()
    }

    fn null_counts(&self, column: &common::Column) -> Option<ArrayRef> {
        Some(Arc::new(self.stats(column)?.1.null_count.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.1.rows.clone()))
    }

    fn contained(&self, _: &common::Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
