//! The order that compaction puts rows in, and the sort that does it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{SortOptions, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use futures::StreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::curve::{Curve, CurveSample, MAX_DIMENSIONS};
use crate::engine::exec::Batches;
use crate::engine::memory::{Budget, Share, SortKeys, Sorter};
use crate::error::{bail, nearest};
use crate::table::{TableDefinition, TableSchema};
use crate::types::{Matching, arrow_serde};

/// The path of a column or nested field, and its sort direction.
pub(crate) type OrderBy = (Vec<String>, SortOptions);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    keys: Vec<OrderKey>,
    /// Whether the keys are interleaved along a Hilbert curve, rather than compared in sequence.
    is_curve: bool,
    /// Identifies the order in file tags. It uses physical names, so it survives a column's rename.
    pub tag: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct OrderKey {
    /// The position of the top-level column, and then of the field in each nested struct.
    positions: Vec<usize>,
    name: String,
    physical: Vec<String>,
    #[serde(with = "arrow_serde")]
    kind: DataType,
    #[serde(with = "Direction")]
    options: SortOptions,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SortOptions")]
struct Direction {
    descending: bool,
    nulls_first: bool,
}

impl OrderKey {
    /// Finds a path among `fields`, which are the table's logical or its physical ones.
    fn find(fields: &Fields, (path, options): &OrderBy, table: &TableSchema) -> Option<Self> {
        let inside = |field: &Field| match field.data_type() {
            DataType::Struct(inner) => inner.clone(),
            _ => Fields::empty(),
        };
        let (mut positions, mut fields) = (vec![], fields.clone());
        for name in path {
            let at = Matching::Name.find(&fields, &Field::new(name, DataType::Null, true), 0)?;
            positions.push(at);
            fields = inside(&fields[at]);
        }
        let along = |schema: &SchemaRef| {
            let step = |fields: &mut Fields, &at: &usize| {
                let field = Arc::clone(&fields[at]);
                *fields = inside(&field);
                Some(field)
            };
            positions.iter().scan(schema.fields().clone(), step).collect::<Vec<_>>()
        };
        let [logical, physical] = [&table.logical, &table.physical].map(along);
        Some(Self {
            name: logical.iter().map(|field| field.name()).join("."),
            physical: physical.iter().map(|field| field.name().clone()).collect(),
            kind: logical.last()?.data_type().clone(),
            options: *options,
            positions,
        })
    }

    /// Extracts the key's values from its top-level column.
    fn values(&self, column: &ArrayRef) -> Result<ArrayRef> {
        self.positions[1..].iter().try_fold(Arc::clone(column), |parent, &at| {
            Ok(nullif(parent.as_struct().column(at), &is_null(&parent)?)?)
        })
    }
}

impl Order {
    /// The direction of a key that is given none, as in `ORDER BY`.
    pub(crate) const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

    /// The order that a maintenance call's arguments ask for.
    pub(crate) fn try_new(
        columns: &[OrderBy],
        is_curve: bool,
        table: &dyn TableDefinition,
    ) -> Result<Arc<Self>> {
        let (schema, mut keys) = (&table.schema(), Vec::<OrderKey>::new());
        if !table.clustering().is_empty() {
            bail!(
                InvalidInput,
                "it is ordered by its clustering columns; to change them, use ALTER TABLE … CLUSTER BY"
            );
        }
        if is_curve && columns.len() > MAX_DIMENSIONS {
            bail!(InvalidInput, "a Z-order takes at most {MAX_DIMENSIONS} columns");
        }
        for column in columns {
            let name = column.0.join(".");
            let Some(key) = OrderKey::find(schema.logical.fields(), column, schema) else {
                let known: Vec<_> = schema.logical.fields().iter().map(|f| &**f.name()).collect();
                bail!(
                    InvalidInput,
                    "it has no column '{name}' to order by; its columns are {}{}",
                    known.join(", "),
                    nearest(&name, &known)
                );
            };
            if schema.is_partition_column(key.positions[0]) {
                bail!(
                    InvalidInput,
                    "'{name}' is a partition column, and each partition is ordered by itself; leave it out"
                );
            } else if key.kind.is_nested() {
                bail!(
                    InvalidInput,
                    "'{name}' is a nested column; order by one that holds single values"
                );
            } else if keys.iter().any(|earlier| earlier.positions == key.positions) {
                bail!(InvalidInput, "'{name}' is named twice in the order");
            }
            keys.push(key);
        }
        Ok(Self::new(keys, is_curve))
    }

    /// The order given by a table's clustering columns, if it has any.
    pub(super) fn of_clustering(table: &dyn TableDefinition) -> Option<Arc<Self>> {
        let schema = &table.schema();
        let find = |path: &Vec<String>| {
            OrderKey::find(schema.physical.fields(), &(path.clone(), Self::ASCENDING), schema)
        };
        let keys = table.clustering().iter().filter_map(find).filter(|key| !key.kind.is_nested());
        let keys: Vec<_> = keys.take(MAX_DIMENSIONS).collect();
        (!keys.is_empty()).then(|| Self::new(keys, true))
    }

    fn new(keys: Vec<OrderKey>, is_curve: bool) -> Arc<Self> {
        let is_curve = is_curve && keys.len() > 1;
        let spell = |key: &OrderKey| format!("{} {}", serde_json::json!(key.physical), key.options);
        let kind = if is_curve { "hilbert" } else { "sort" };
        let tag = format!("{kind}({})", keys.iter().map(spell).join(", "));
        Arc::new(Self { keys, is_curve, tag })
    }

    /// The entry for this order in a commit's `operationParameters`.
    pub(super) fn parameter(&self, table: &dyn TableDefinition) -> (&'static str, String) {
        let name = match (table.clustering().is_empty(), self.is_curve) {
            (false, _) => "clusterBy",
            (_, true) => "zOrderBy",
            _ => "sortBy",
        };
        (name, serde_json::json!(Vec::from_iter(self.keys.iter().map(|key| &key.name))).to_string())
    }

    /// For a Hilbert order, the columns to sample and an empty sample. Other orders need none.
    pub(super) fn sample(&self) -> Result<Option<(Vec<usize>, CurveSample)>> {
        let columns = self.keys.iter().map(|key| key.positions[0]).sorted().dedup().collect();
        let sample =
            || Ok((columns, CurveSample::try_new(self.keys.iter().map(|key| key.kind.clone()))?));
        self.is_curve.then(sample).transpose()
    }

    /// The key arrays of a batch. `column` returns the batch's array for a column of the table.
    pub(super) fn values<'a>(
        &self,
        column: impl Fn(usize) -> &'a ArrayRef,
    ) -> Result<Vec<ArrayRef>> {
        self.keys.iter().map(|key| key.values(column(key.positions[0]))).collect()
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.keys.iter().map(|key| &key.name).join(", ");
        write!(f, "{}({names})", if self.is_curve { "zorder" } else { "sort" })
    }
}

/// An external sort of a table's rows, which holds at most a third of the limit.
pub(super) struct RowSort {
    order: Arc<Order>,
    curve: Option<Curve>,
    /// The table's columns, followed by the computed keys: nested fields or the curve position.
    schema: SchemaRef,
    columns: usize,
    sorter: Sorter,
}

impl RowSort {
    pub(crate) fn try_new(
        order: &Arc<Order>,
        curve: Option<Curve>,
        table: &SchemaRef,
        budget: &Budget,
    ) -> Result<Self> {
        let mut fields = table.fields().to_vec();
        let mut append = |kind| {
            fields.push(Arc::new(Field::new("key", kind, true)));
            fields.len() - 1
        };
        let keys = match curve {
            Some(_) => vec![(append(DataType::UInt64), SortOptions::default())],
            None => Vec::from_iter(order.keys.iter().map(|key| match key.positions[..] {
                [column] => (column, key.options),
                _ => (append(key.kind.clone()), key.options),
            })),
        };
        let schema = Arc::new(Schema::new(fields));
        let sorter =
            Sorter::new(budget, budget.share(Share::Sort), SortKeys::try_new(&schema, keys)?);
        Ok(Self { order: Arc::clone(order), curve, schema, columns: table.fields().len(), sorter })
    }

    pub(crate) async fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        let (mut columns, values) =
            (rows.columns().to_vec(), self.order.values(|at| rows.column(at))?);
        match &self.curve {
            Some(curve) => columns.push(Arc::new(curve.positions(&values)?)),
            None => {
                let nested =
                    self.order.keys.iter().zip(values).filter(|(key, _)| key.positions.len() > 1);
                columns.extend(nested.map(|(_, values)| values));
            }
        }
        self.sorter.push_in_parallel(RecordBatch::try_new(Arc::clone(&self.schema), columns)?).await
    }

    pub(crate) async fn finish(self) -> Result<Batches> {
        let columns = Vec::from_iter(0..self.columns);
        Ok(self
            .sorter
            .finish_in_parallel()
            .await?
            .map(move |rows| Ok(rows?.project(&columns)?))
            .boxed())
    }
}
