//! An update that leaves some columns alone, and so computes only the others.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use crate::dml::expr::{BoundClause, Rules};
use crate::scan::FileReader;
use crate::table::TableSchema;
use crate::write::check_not_null;

pub(crate) struct PartialUpdate {
    /// The columns that some clause changes, ascending.
    pub changed: Arc<[usize]>,
    /// The changed columns, and the others that `rules` need. The clauses have a value for each.
    pub computed: Vec<usize>,
    pub rules: Rules,
    /// The changed columns, and then a row's file id and position.
    pub schema: SchemaRef,
    /// Whether each partition of the input has whole files, in order.
    pub is_in_order: bool,
}

/// The columns to which some clause gives another value than they have.
pub(crate) fn changed_columns(clauses: &[BoundClause<Expr>], target: &DFSchema) -> Vec<usize> {
    let is_changed = |&column: &usize| {
        let old = Expr::from(target.qualified_field(column));
        let mut updates = clauses.iter().filter(|clause| clause.is_update());
        updates.any(|clause| clause.values.iter().any(|values| values[column] != old))
    };
    (0..target.fields().len()).filter(is_changed).collect()
}

impl PartialUpdate {
    pub(crate) fn try_new(changed: Vec<usize>, rules: &Rules, table: &TableSchema) -> Result<Self> {
        let (rules, computed) = rules.for_update(&changed)?;
        let mut fields = table.unchecked().project(&changed)?.fields().to_vec();
        fields.extend(FileReader::position_fields().map(Arc::new));
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { changed: changed.into(), computed, rules, schema, is_in_order: false })
    }

    /// Leaves each clause that updates only the values that are needed of it.
    pub(crate) fn narrow(&self, clauses: &mut [BoundClause<Expr>]) {
        let updates = clauses.iter_mut().filter(|clause| clause.is_update());
        for values in updates.flat_map(|clause| &mut clause.values) {
            *values = self.computed.iter().map(|&column| values[column].clone()).collect();
        }
    }

    /// Completes and checks what a clause has computed for the rows at some places.
    pub(super) fn admit(
        &self,
        computed: Vec<ArrayRef>,
        places: &[ArrayRef],
        table: &TableSchema,
    ) -> Result<RecordBatch> {
        let rows = RecordBatch::try_new(self.rules.schema(), computed)?;
        let rows = self.rules.enforce(rows, None)?;
        check_not_null(&rows, self.computed.iter().copied(), table)?;
        let columns = self.computed.iter().zip(rows.columns());
        let changed = columns.filter(|(column, _)| self.changed.binary_search(column).is_ok());
        let columns = changed.map(|(_, values)| values).chain(places).cloned().collect();
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

impl fmt::Display for PartialUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.schema.fields().iter().take(self.changed.len());
        write!(f, "columns=[{}]", Vec::from_iter(names.map(|field| &**field.name())).join(", "))
    }
}
