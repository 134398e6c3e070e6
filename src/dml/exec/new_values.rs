//! Bringing an update's new values together, file by file.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::edits::{Edits, by_file};
use super::matched_rows::MatchedFile;
use crate::engine::memory::{Budget, Share, Sorter, SpoolGroup};
use crate::pause::pause;
use crate::scan::Ledger;

const NAME: &str = "Weir new values";

/// Takes values, followed by their file ids and positions, in any order and from any
/// number of tasks. They go through an external sort that holds an eighth of the limit, and those
/// of the files in hand take as much again.
pub(super) struct SortedValues {
    columns: Arc<[usize]>,
    sorter: Mutex<Option<Sorter>>,
    spools: SpoolGroup,
}

impl SortedValues {
    pub(crate) fn try_new(
        columns: &Arc<[usize]>,
        schema: &Schema,
        budget: &Budget,
    ) -> Result<Self> {
        let keys = vec![columns.len(), columns.len() + 1];
        Ok(Self {
            columns: Arc::clone(columns),
            sorter: Mutex::new(Some(Sorter::try_new(
                budget,
                budget.share(Share::SortedNewValues),
                schema,
                keys,
            )?)),
            spools: SpoolGroup::new(budget, NAME, budget.share(Share::SortedNewValues)),
        })
    }

    pub(crate) fn push(&self, values: RecordBatch) -> Result<()> {
        self.sorter.lock().as_mut().map_or(Ok(()), |sorter| sorter.push(values))
    }

    /// Gives each of the marked files, which are in order, its edits.
    pub(crate) async fn join(
        &self,
        files: BoxStream<'static, Result<MatchedFile>>,
    ) -> Result<BoxStream<'static, Result<MatchedFile>>> {
        let Some(sorter) = self.sorter.lock().take() else { return Ok(files) };
        let pieces = sorter.finish().await?.flat_map(|batch| match batch {
            Ok(batch) => by_file(&batch).into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        let state = (files, pieces.peekable(), Arc::clone(&self.columns), self.spools.clone());
        let files =
            stream::try_unfold(state, |(mut files, mut pieces, columns, spools)| async move {
                let Some(mut file) = files.next().await.transpose()? else { return Ok(None) };
                let mut edits = Edits::new(&columns, &spools);
                while let Some(piece) =
                    pieces.next_if(|piece| !matches!(piece, Ok((id, _)) if *id != file.id))
                {
                    edits.push(&piece?.1)?;
                    pause().await;
                }
                file.edits = (!edits.rows.is_empty()).then(|| Arc::new(edits));
                Ok(Some((file, (files, pieces, columns, spools))))
            });
        Ok(files.boxed())
    }
}

/// Takes the same from one task that sees whole files in order, and so can pass each file on as
/// soon as the next begins. The files in hand share a quarter of the limit, and spill.
pub(super) struct InOrderValues {
    columns: Arc<[usize]>,
    ledger: Arc<Ledger>,
    spools: SpoolGroup,
    current: Option<(u64, Edits)>,
    output: mpsc::Sender<MatchedFile>,
}

impl InOrderValues {
    /// One for each of some tasks, and the files of them all.
    pub(super) fn lanes(
        count: usize,
        columns: &Arc<[usize]>,
        ledger: &Arc<Ledger>,
        budget: &Budget,
    ) -> (Vec<Self>, BoxStream<'static, Result<MatchedFile>>) {
        let (spools, (output, mut files)) =
            (SpoolGroup::new(budget, NAME, budget.share(Share::NewValues)), mpsc::channel(1));
        let lane = |_| Self {
            columns: Arc::clone(columns),
            ledger: Arc::clone(ledger),
            spools: spools.clone(),
            current: None,
            output: output.clone(),
        };
        (
            (0..count).map(lane).collect(),
            stream::poll_fn(move |task| files.poll_recv(task)).map(Ok).boxed(),
        )
    }

    pub(crate) async fn push(&mut self, values: RecordBatch) -> Result<()> {
        for (id, piece) in by_file(&values) {
            if self.current.as_ref().is_some_and(|(current, _)| *current != id) {
                self.flush().await?;
            }
            let new = || (id, Edits::new(&self.columns, &self.spools));
            self.current.get_or_insert_with(new).1.push(&piece)?;
        }
        Ok(())
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        let Some((id, edits)) = self.current.take() else { return Ok(()) };
        let file = MatchedFile {
            id,
            action: self.ledger.find(id)?,
            rows: edits.rows.clone(),
            updated: edits.rows.clone(),
            repeated: None,
            edits: Some(Arc::new(edits)),
        };
        self.output
            .send(file)
            .await
            .map_err(|_| exec_datafusion_err!("the statement was cancelled"))
    }
}
