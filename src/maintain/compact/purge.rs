//! Finding the files that hold values which no query of the table can see.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::memory::Budget;
use crate::scan::open_parquet;
use crate::table::{FileAction, FileRows, TableSnapshot};
use crate::types::{Matching, is_variant};

/// How many footers are requested from an object store at once.
const REMOTE_FOOTERS: usize = 8;

/// Marks the files that have a deletion vector, or a column or field that the table has dropped.
/// Footers are read only for the `chosen` files.
pub(super) async fn with_hidden_values(
    files: &RecordBatch,
    chosen: &BooleanBuffer,
    base: &Arc<TableSnapshot>,
    budget: &Budget,
) -> Result<BooleanBuffer> {
    let (tracked, has_dropped) = (base.with_row_ids()?, base.definition.may_have_dropped_fields()?);
    let table = tracked.definition.schema();
    let inspect = |(file, is_chosen): (FileAction, bool)| async move {
        if file.deletion_vector.is_some() || !is_chosen || !has_dropped {
            return Ok(file.deletion_vector.is_some());
        }
        let stored = open_parquet(&base.store, &file, budget).await?.fields(|_| false)?;
        Result::Ok(has_other_fields(&stored, table.physical.fields(), table.matching))
    };
    let at_once = if base.store.is_local() { 1 } else { REMOTE_FOOTERS };
    let files = stream::iter(FileRows(files).actions().zip(chosen)).boxed();
    let found: Result<Vec<bool>> = files.map(inspect).buffered(at_once).boxed().try_collect().await;
    found.map(BooleanBuffer::from)
}

/// Whether the file's fields, `stored`, include one at any depth that the table's, `wanted`, lack.
fn has_other_fields(stored: &Fields, wanted: &Fields, matching: Matching) -> bool {
    let positions = wanted.iter().enumerate().map(|(at, field)| matching.find(stored, field, at));
    let pairs = Vec::from_iter(positions.zip(wanted).filter_map(|(at, field)| Some((at?, field))));
    pairs.len() < stored.len()
        || pairs
            .into_iter()
            .any(|(at, field)| has_other_parts(stored[at].data_type(), field.data_type(), matching))
}

fn has_other_parts(stored: &DataType, wanted: &DataType, matching: Matching) -> bool {
    use DataType::{List, Map, Struct};
    match (stored, wanted) {
        _ if is_variant(wanted) => false,
        (Struct(stored), Struct(wanted)) => has_other_fields(stored, wanted, matching),
        (List(stored), List(wanted)) => {
            has_other_parts(stored.data_type(), wanted.data_type(), matching)
        }
        (Map(stored, _), Map(wanted, _))
            if let (Struct(stored), Struct(wanted)) = (stored.data_type(), wanted.data_type()) =>
        {
            let mut parts = stored.iter().zip(wanted);
            parts.any(|(a, b)| has_other_parts(a.data_type(), b.data_type(), matching))
        }
        _ => false,
    }
}
