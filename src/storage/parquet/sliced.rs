//! Reading a row group that has too many columns to hold a page of each.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;

use super::group::GroupReader;
use crate::engine::memory::{Budget, SpoolGroup, batch};

/// Decodes each slice of the columns to disk in turn, and then puts their small batches side by
/// side.
pub(super) async fn read(
    slices: Vec<GroupReader>,
    budget: Budget,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let group = SpoolGroup::new(&budget, "Weir column slices", 0);
    let (mut spools, mut fields) = (vec![], vec![]);
    for mut slice in slices {
        let mut spool = group.spool();
        while let Some(batch) = slice.next().await? {
            if spool.rows() == 0 {
                fields.extend(batch.schema_ref().fields().iter().cloned());
            }
            spool.push(batch)?;
        }
        spools.push((spool.into_batches(), None));
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(std::iter::from_fn(move || zip(&mut spools, &schema).transpose()))
}

/// Joins the next rows of every slice side by side. Each slice is an iterator of batches, and the
/// unread rest of its latest batch.
fn zip(
    slices: &mut [(impl Iterator<Item = Result<RecordBatch>>, Option<RecordBatch>)],
    schema: &SchemaRef,
) -> Result<Option<RecordBatch>> {
    let mut rows = usize::MAX;
    for (batches, left) in &mut *slices {
        if left.as_ref().is_none_or(|left| left.num_rows() == 0) {
            *left = batches.next().transpose()?;
        }
        let Some(left) = left else { return Ok(None) };
        rows = rows.min(left.num_rows());
    }
    let mut columns = vec![];
    for left in slices.iter_mut().filter_map(|(_, left)| left.as_mut()) {
        columns.extend(left.columns().iter().map(|column| column.slice(0, rows)));
        *left = left.slice(rows, left.num_rows() - rows);
    }
    batch::assemble(schema.clone(), columns, rows).map(Some)
}
