//! Streams made by tasks. Dropping a stream cancels every task behind it.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::error::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinError;

use crate::engine::memory::{Budget, batch};
use crate::pause::{make_way, pause};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The sending end of a stream. It waits while the consumer is behind.
#[derive(Debug, Clone)]
pub(crate) struct Emitter(mpsc::Sender<RecordBatch>);

impl Emitter {
    /// Sends a batch, unless it is empty.
    pub(crate) async fn emit(&self, batch: RecordBatch) -> Result<()> {
        pause().await;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let cancelled = || exec_datafusion_err!("the statement was cancelled");
        let is_heavy = batch::heavy_bytes(&batch).is_some();
        self.0.send(batch).await.map_err(|_| cancelled())?;
        make_way().await;
        if is_heavy {
            // Batches cannot be smaller than a row, so wait until the channel is empty.
            self.0.reserve_many(self.0.max_capacity()).await.map_err(|_| cancelled())?;
        }
        Ok(())
    }

    /// Sends a batch, if there is one.
    pub(crate) async fn emit_some(&self, batch: Option<RecordBatch>) -> Result<()> {
        match batch {
            Some(batch) => self.emit(batch).await,
            None => Ok(()),
        }
    }

    /// Sends every batch of an iterator, such as a spool's.
    pub(crate) async fn emit_all(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        for batch in batches {
            self.emit(batch?).await?;
        }
        Ok(())
    }

    /// Sends every batch of a stream.
    pub(crate) async fn forward(&self, mut batches: Batches) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            self.emit(batch).await?;
        }
        Ok(())
    }
}

/// The stream of what `producer` emits, and then its error if it fails. The first poll spawns it.
pub(crate) fn produce<F>(producer: impl FnOnce(Emitter) -> F + Send + 'static) -> Batches
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    stream::once(async { spawn(2, producer) }).flatten().boxed()
}

/// Like [`produce`], but the producer starts now, and runs up to `ahead` batches ahead.
pub(crate) fn spawn<F>(ahead: usize, producer: impl FnOnce(Emitter) -> F) -> Batches
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(ahead);
    let task = SpawnedTask::spawn(producer(Emitter(sender)));
    let batches = stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
        match receiver.recv().await {
            Some(batch) => {
                make_way().await;
                Ok(Some((batch, (receiver, task))))
            }
            None => joined(task.await).map(|()| None),
        }
    });
    batches.fuse().boxed()
}

/// Runs futures as parallel tasks, until all are done or one fails.
pub(crate) async fn run_all<F>(futures: impl IntoIterator<Item = F>) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    for future in futures {
        tasks.spawn(future);
    }
    while let Some(outcome) = tasks.join_next().await {
        joined(outcome)?;
    }
    Ok(())
}

/// The result of a task that can fail. A task's panic goes on in the task that waited for it.
pub(crate) fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    match outcome {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(error) => Err(DataFusionError::ExecutionJoin(Box::new(error))),
    }
}

/// Runs work to its end, even if the statement that waits for it is dropped.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    joined(tokio::spawn(work).await)
}

/// Drives streams in parallel, and gives their batches as they come.
pub(crate) fn merge(streams: Vec<Batches>) -> Batches {
    match <[Batches; 1]>::try_from(streams) {
        Ok([only]) => only,
        Err(streams) => produce(|output| {
            let tasks: Vec<_> = streams.into_iter().map(|s| drain(s, output.clone())).collect();
            run_all(tasks)
        }),
    }
}

async fn drain(batches: Batches, output: Emitter) -> Result<()> {
    output.forward(batches).await
}

/// Ends a stream after `rows` rows, if there is such a limit.
pub(crate) fn limited(batches: Batches, rows: Option<usize>) -> Batches {
    let Some(rows) = rows else { return batches };
    let next = |(mut batches, rows): (Batches, usize)| async move {
        let batch = if rows == 0 { None } else { batches.try_next().await? };
        Ok(batch.map(|batch| {
            let taken = rows.min(batch.num_rows());
            (batch.slice(0, taken), (batches, rows - taken))
        }))
    };
    stream::try_unfold((batches, rows), next).fuse().boxed()
}

/// The stream of what `producer` emits, as up to `partitions` streams that take turns at it.
pub(crate) fn produce_for<F>(
    partitions: usize,
    budget: &Budget,
    producer: impl FnOnce(Emitter) -> F + Send + 'static,
) -> Vec<Batches>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    share(produce(producer), partitions, budget)
}

/// Reduces `streams` to at most `count`, by chaining the surplus ones after the others.
pub(super) fn chain_surplus(streams: Vec<Batches>, count: usize) -> Vec<Batches> {
    if streams.len() <= count {
        return streams;
    }
    let mut lanes: Vec<Vec<Batches>> = (0..count).map(|_| vec![]).collect();
    streams.into_iter().enumerate().for_each(|(at, stream)| lanes[at % count].push(stream));
    lanes.into_iter().map(|lane| stream::iter(lane).flatten().boxed()).collect()
}

/// Runs `work` on each item, in at most `workers` tasks, until all are done or one fails.
pub(crate) async fn for_each<T, F>(
    items: Vec<T>,
    workers: usize,
    work: impl Fn(T) -> F + Clone + Send + 'static,
) -> Result<()>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let workers = workers.min(items.len());
    let items = Arc::new(parking_lot::Mutex::new(items.into_iter()));
    let worker = |_| {
        let (items, work) = (Arc::clone(&items), work.clone());
        async move {
            loop {
                let Some(item) = items.lock().next() else { return Ok(()) };
                work(item).await?;
            }
        }
    };
    run_all((0..workers).map(worker).collect::<Vec<_>>()).await
}

/// Makes up to `count` streams that take turns at one: each batch goes to whichever asks first.
///
/// After a very large row, some of the streams end early, so that fewer such rows are in flight.
pub(crate) fn share(batches: Batches, count: usize, budget: &Budget) -> Vec<Batches> {
    struct SharedStream {
        batches: stream::Fuse<Batches>,
        budget: Budget,
        consumers: usize,
        max_consumers: usize,
    }
    let count = count.min(budget.threads());
    let (batches, budget) = (batches.fuse(), budget.clone());
    let state = SharedStream { batches, budget, consumers: count, max_consumers: count };
    let shared = Arc::new(Mutex::new(state));
    let next = |shared: Arc<Mutex<SharedStream>>| async move {
        let mut state = shared.lock().await;
        if state.consumers > state.max_consumers {
            state.consumers -= 1;
            return None;
        }
        let batch = state.batches.next().await?;
        if let Some(bytes) = batch.as_ref().ok().and_then(batch::heavy_bytes) {
            state.max_consumers = state.max_consumers.min(state.budget.threads_for(bytes));
        }
        drop(state);
        Some((batch, shared))
    };
    (0..count).map(|_| stream::unfold(Arc::clone(&shared), next).fuse().boxed()).collect()
}
