//! One attempt to run one task on one worker.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_distributed::{
    CoordinatorToWorkerMsg, DistributedConfig, ExecuteTaskRequest, GetWorkerInfoRequest,
    MaybeEncoded, ProducerHead, SetPlanRequest, TaskKey, WorkUnitBatch, WorkUnitFeedDeclaration,
    WorkUnitMsg, WorkerChannel,
};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use prost::Message as _;
use tonic::Code;
use url::Url;
use uuid::Uuid;

use super::workers::{Address, Workers};
use crate::distributed::metrics::{Counts, Meters, TaskProgress};
use crate::distributed::protocol::{FEED, Message, Reply, Request, WINDOW, rows_as};
use crate::engine::exec::{Batches, Run};
use crate::engine::memory::{Share, Spool, SpoolGroup, TextSpool, batch};
use crate::error::{bail, error};
use crate::storage::NewFiles;

/// What all the tasks of one execution of a fragment have in common.
pub(super) struct Job {
    pub workers: Arc<Workers>,
    /// The first request of each task.
    pub header: Message,
    /// The inputs after the files.
    pub builds: Vec<Arc<Spool>>,
    /// The schema of the fragment's output.
    pub schema: SchemaRef,
    pub message_bytes: usize,
    /// How many tasks may be running, or be done and waiting to be read.
    pub max_open_tasks: usize,
    pub timeout: Duration,
    /// The statement's new files, if the fragment writes.
    pub new_files: Option<Arc<NewFiles>>,
    pub meters: Meters,
    pub run: Run,
}

pub(super) struct Task {
    /// Its position among the job's tasks.
    pub number: usize,
    pub files: Spool,
    /// The most progress that any attempt has made.
    pub progress: Mutex<TaskProgress>,
}

/// All that a complete task has given.
pub(super) struct TaskOutput {
    pub rows: Spool,
    pub matched: Spool,
    pub counts: Vec<Counts>,
    /// The paths of the files that it has written.
    pub new_files: TextSpool,
}

/// Why a worker gave no output.
pub(super) enum Setback {
    /// It died, fell silent or was cut off. Another may do better.
    Lost(String),
    /// The statement must fail.
    Fatal(DataFusionError),
}

impl From<DataFusionError> for Setback {
    fn from(error: DataFusionError) -> Self {
        Self::Fatal(error)
    }
}

/// An open connection to a worker that has answered, and has taken the token.
pub(super) struct Connection {
    address: Address,
    channel: Box<dyn WorkerChannel>,
}

impl Connection {
    pub(super) async fn open(address: &Address, job: &Job) -> Result<Self, Setback> {
        let window = (2 * job.message_bytes) as u32;
        let connect = job.workers.connect(address, job.timeout, window);
        let channel =
            in_time(job, connect).await?.map_err(|cause| Setback::Lost(causes(&cause)))?;
        let mut this = Self { address: address.clone(), channel };
        let answer = in_time(job, this.channel.get_worker_info(GetWorkerInfoRequest {})).await?;
        answer.map_err(|error| this.setback(error)).map(|_| this)
    }

    /// Sends a task's inputs, and spools its output. Only an attempt that gets to its end gives
    /// anything, so the rows and files of any other are never used.
    pub(super) async fn run(&mut self, task: &Task, job: &Job) -> Result<TaskOutput, Setback> {
        let (feed, mut replies) = in_time(job, self.begin(job)).await??;
        let (mut requests, mut credits) = (requests(&task.files, job), WINDOW);
        let budget = &job.run.budget;
        let spools = SpoolGroup::new(
            budget,
            "Weir task output",
            budget.share(Share::Spool) / job.max_open_tasks,
        );
        let (mut rows, mut matched) = (spools.spool(), spools.spool());
        let mut paths = TextSpool::new(
            budget,
            "Weir new files",
            budget.share(Share::ShortList) / job.max_open_tasks,
        );
        loop {
            for request in requests.by_ref().take(std::mem::take(&mut credits)) {
                // A connection that has closed also ends the replies, with its cause.
                _ = feed.unbounded_send(work_unit(&request?));
            }
            let Some(reply) =
                in_time(job, replies.try_next()).await?.map_err(|e| self.setback(e))?
            else {
                return Err(Setback::Lost("it ended a task with no result".to_owned()));
            };
            match Message::from_row(&reply)?.open()? {
                (Reply::Received, _) => credits = 1,
                (Reply::Progress(now), _) => job.meters.advance(&mut task.progress.lock(), now),
                (Reply::Rows, more) => rows.push(rows_as(&job.schema, more)?)?,
                (Reply::Matched, bits) => {
                    bits.into_iter().try_for_each(|bits| matched.push(bits))?
                }
                (Reply::NewFiles(more), _) => more.iter().try_for_each(|path| paths.push(path))?,
                (Reply::Failed(failure), row) => {
                    return Err(failure.into_error(row, &self.address.to_string()).into());
                }
                (Reply::Done { rows: sent, progress, counts }, _) => {
                    if sent != rows.rows() {
                        return Err(internal_datafusion_err!("a task lost rows on the way").into());
                    }
                    job.meters.advance(&mut task.progress.lock(), progress);
                    self.check_written(&paths, job).await?;
                    return Ok(TaskOutput { rows, matched, counts, new_files: paths });
                }
            }
        }
    }

    /// Starts a task, and returns its feed and its replies. Dropping them cancels it.
    async fn begin(
        &mut self,
        job: &Job,
    ) -> Result<(UnboundedSender<CoordinatorToWorkerMsg>, Batches), Setback> {
        let mut transport = DistributedConfig::default();
        transport.worker_connection_buffer_budget_bytes = job.message_bytes;
        let task =
            job.run.clone().giving(|own| own.options_mut().extensions.insert(transport)).task;
        let task_key = TaskKey { query_id: Uuid::new_v4(), stage_id: 0, task_number: 0 };
        let url =
            Url::parse("weir://worker").map_err(|cause| internal_datafusion_err!("{cause}"))?;
        // The worker puts its own operator in the place of this plan. So no codec is needed, which
        // a host would have to register in the same order on both sides.
        let plan = SetPlanRequest {
            task_key,
            task_count: 1,
            plan: MaybeEncoded::Decoded(Arc::new(EmptyExec::new(Message::schema()))),
            work_unit_feed_declarations: vec![WorkUnitFeedDeclaration { id: FEED, partitions: 1 }],
            target_worker_url: url,
            query_start_time_ns: 0,
        };
        let (feed, units) = unbounded();
        let control = self.channel.coordinator_channel(
            Default::default(),
            plan,
            units.boxed(),
            Default::default(),
            &task,
        );
        let control = control.await.map_err(|error| self.refusal(error))?;
        let partition = ExecuteTaskRequest {
            task_key,
            target_partition_start: 0,
            target_partition_end: 1,
            producer_head: ProducerHead::None,
        };
        let replies =
            self.channel.execute_task(Default::default(), partition, Default::default(), &task);
        let replies =
            futures::stream::iter(replies.await.map_err(|error| self.setback(error))?).flatten();
        // The feed stays open only while the answer to the plan does.
        let control = Mutex::new(control);
        Ok((feed, replies.inspect(move |_| _ = &control).boxed()))
    }

    /// Fails unless a task's files are where the commit will say that they are.
    async fn check_written(&self, paths: &TextSpool, job: &Job) -> Result<()> {
        let Some(files) = &job.new_files else { return Ok(()) };
        let Some(first) = paths.iter().next().transpose()? else { return Ok(()) };
        if files.store.object(&first)?.head().await?.is_none() {
            bail!(
                Storage,
                "the worker {} wrote its files to a '{}' that is not the coordinator's; give them \
                 the same store or shared folder, or SET lake.use_workers = false",
                self.address,
                files.store.name()
            );
        }
        Ok(())
    }

    /// Tells a fault of the connection from an error that the task gave.
    fn setback(&self, error: DataFusionError) -> Setback {
        match status_of(&error) {
            Some(status) if status.code() == Code::Unauthenticated => Setback::Fatal(error!(
                InvalidInput,
                "the worker {} refused the token; give it and the coordinator the same \
                 WEIR_WORKER_TOKEN",
                self.address
            )),
            Some(status) => {
                Setback::Lost(status.source().map_or_else(|| status.message().to_owned(), causes))
            }
            None => Setback::Fatal(error),
        }
    }

    /// Like [`Self::setback`], for a worker that would not take a task at all.
    fn refusal(&self, error: DataFusionError) -> Setback {
        if status_of(&error).is_some() {
            return self.setback(error);
        }
        let cause = error.find_root().message();
        Setback::Fatal(error!(Unsupported, "the worker {} refused its task: {cause}", self.address))
    }
}

fn status_of(error: &DataFusionError) -> Option<&tonic::Status> {
    let DataFusionError::External(cause) = error else { return None };
    cause.downcast_ref()
}

/// An error of the transport, whose own text seldom says more than "transport error".
fn causes(error: &(dyn StdError + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).dedup().join(": ")
}

async fn in_time<T>(job: &Job, answer: impl Future<Output = T>) -> Result<T, Setback> {
    let silence = |_| Setback::Lost(format!("it was silent for {} s", job.timeout.as_secs()));
    tokio::time::timeout(job.timeout, answer).await.map_err(silence)
}

/// All the requests of a task, each of which is made only when it is to be sent.
fn requests<'a>(
    files: &'a Spool,
    job: &'a Job,
) -> impl Iterator<Item = Result<Message>> + Send + 'a {
    let inputs = || [files].into_iter().chain(job.builds.iter().map(Arc::as_ref));
    let rows = inputs().enumerate().flat_map(move |(input, spool)| {
        let pieces =
            spool.batches().map_ok(|rows| batch::split(rows, job.message_bytes)).flatten_ok();
        pieces.map(move |rows| Message::new(&Request::Rows { input }, Some(rows?)))
    });
    let end = Message::new(&Request::End { rows: inputs().map(Spool::rows).sum() }, None);
    [Ok(job.header.clone())].into_iter().chain(rows).chain([end])
}

fn work_unit(request: &Message) -> CoordinatorToWorkerMsg {
    // The worker subtracts the first of these times from its own, which may be behind ours.
    let unit = WorkUnitMsg {
        id: FEED,
        partition: 0,
        body: MaybeEncoded::Encoded(request.encode_to_vec()),
        created_timestamp_unix_nanos: 0,
        sent_timestamp_unix_nanos: 0,
        received_timestamp_unix_nanos: 0,
        processed_timestamp_unix_nanos: 0,
    };
    CoordinatorToWorkerMsg::WorkUnitBatch(WorkUnitBatch { batch: vec![unit] })
}
