//! Reading rows of changed files again, with their edits applied.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::edits::{Edits, Overlay, by_file};
use crate::exec::{Batches, produce};
use crate::memory::Budget;
use crate::memory::batch::Coalescer;
use crate::scan::{FileReader, FileTask, read_in_order};

/// Some rows of a file, which include all that are edited.
pub(super) struct Reread {
    pub task: FileTask,
    pub edits: Option<Arc<Edits>>,
}

/// The rows of some files, in order. Only a reader of whole rows and their places applies edits,
/// and then leaves the places out.
pub(super) fn reread(
    reader: &Arc<FileReader>,
    files: BoxStream<'static, Result<Reread>>,
    budget: &Budget,
) -> Batches {
    let (reader, budget) = (Arc::clone(reader), budget.clone());
    if !reader.has_positions() {
        return read_in_order(reader, files.map_ok(|file| file.task).boxed(), budget);
    }
    // The edits of the files that are being read ahead, by the ids that their rows will have.
    let waiting = Arc::new(Mutex::new(VecDeque::new()));
    let tasks = files.enumerate().map({
        let waiting = Arc::clone(&waiting);
        move |(id, file)| {
            let Reread { task, edits } = file?;
            waiting.lock().extend(edits.map(|edits| (id as u64, edits)));
            Ok(FileTask { id: id as u64, ..task })
        }
    });
    produce(move |output| async move {
        let (columns, schema) = (reader.projection(), reader.table().unchecked());
        let mut old = read_in_order(Arc::clone(&reader), tasks.boxed(), budget.clone());
        let (mut current, mut coalescer) = (None, Coalescer::new(budget.batch_bytes()));
        while let Some(old) = old.try_next().await? {
            for (id, mut old) in by_file(&old) {
                current.take_if(|(current, _)| *current != id);
                if let Some((_, edits)) = waiting.lock().pop_front_if(|(next, _)| *next == id) {
                    current = Some((id, Overlay::new(&edits)));
                }
                let Some((_, overlay)) = &mut current else {
                    let rows = RecordBatch::try_new(
                        schema.clone(),
                        old.columns()[..columns.len()].to_vec(),
                    )?;
                    output.emit_some(coalescer.push(rows)?).await?;
                    continue;
                };
                while let Some(rows) = overlay.next(&mut old, columns, columns)? {
                    output
                        .emit_some(coalescer.push(RecordBatch::try_new(schema.clone(), rows)?)?)
                        .await?;
                }
            }
        }
        output.emit_some(coalescer.flush()?).await
    })
}
