//! Streams made by tasks. Dropping a stream cancels every task behind it.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::error::{DataFusionError, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinError;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The sending end of a stream. It waits while the consumer is behind.
#[derive(Debug, Clone)]
pub(crate) struct Emitter(mpsc::Sender<RecordBatch>);

impl Emitter {
    /// Sends a batch, unless it is empty.
    pub(crate) async fn emit(&self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            // Work that finds nothing must still notice that it has been cancelled.
            tokio::task::coop::consume_budget().await;
            return Ok(());
        }
        self.0.send(batch).await.map_err(|_| exec_datafusion_err!("the statement was cancelled"))
    }

    /// Sends a batch, if there is one.
    pub(crate) async fn emit_some(&self, batch: Option<RecordBatch>) -> Result<()> {
        match batch {
            Some(batch) => self.emit(batch).await,
            None => Ok(()),
        }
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
            Some(batch) => Ok(Some((batch, (receiver, task)))),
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

/// Makes `count` streams that take turns at one: each batch goes to whichever asks first.
pub(crate) fn share(batches: Batches, count: usize) -> Vec<Batches> {
    let shared = Arc::new(Mutex::new(batches.fuse()));
    let next = |shared: Arc<Mutex<stream::Fuse<Batches>>>| async move {
        let batch = shared.lock().await.next().await?;
        Some((batch, shared))
    };
    (0..count).map(|_| stream::unfold(Arc::clone(&shared), next).boxed()).collect()
}
