//! Handing a job's tasks to whichever workers are free, and again if a worker is lost or stuck.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::future::{AbortHandle, abortable};
use itertools::Itertools;
use tokio::time::{Instant, timeout};

use super::attempt::{Connection, Job, Setback, Task, TaskOutput};
use super::split::Splitter;
use super::workers::Address;
use crate::engine::exec::joined;
use crate::error::bail;

/// How long to wait before trying again to reach a worker that did not answer.
const RECONNECT_AFTER: Duration = Duration::from_secs(5);
/// A worker that loses this many tasks in a row is given no more.
const MAX_LOSSES: u32 = 3;
/// An attempt is overdue once it has taken the job's timeout, and this many times as long as any
/// that has finished.
const OVERDUE_FACTOR: u32 = 3;
/// How often to look for overdue attempts.
const OVERDUE_CHECK: Duration = Duration::from_millis(500);

/// Gives the output of each task once, in the order of the tasks.
///
/// Each worker has one task at a time. One that is lost may come back, and take more. The job fails
/// only when no worker is left. A worker with nothing else to do makes a second attempt at a task
/// that is overdue, as on a disk that has hung, and the first to finish counts.
pub(super) struct Dispatcher {
    job: Arc<Job>,
    /// `None` once it has made its last task.
    splitter: Option<Splitter>,
    workers: Vec<WorkerState>,
    /// The connections that wait for a task, with their positions in `workers`.
    idle: VecDeque<(usize, Connection)>,
    events: JoinSet<Result<(usize, Event)>>,
    /// The tasks that are not done, and those that are, by number.
    open: BTreeMap<usize, OpenTask>,
    done: BTreeMap<usize, TaskOutput>,
    /// How many tasks have been made, and how many outputs have been given.
    made: usize,
    given: usize,
    /// The time of the slowest attempt that has finished.
    longest: Duration,
    tasks: Count,
    tasks_retried: Count,
}

struct WorkerState {
    address: Address,
    losses: u32,
    /// Why it cannot be used, at present or for good.
    failure: Option<String>,
}

struct OpenTask {
    task: Arc<Task>,
    attempts: Vec<RunningAttempt>,
}

struct RunningAttempt {
    worker: usize,
    started: Instant,
    abort: AbortHandle,
}

/// What has become of a worker. A number is a task's.
enum Event {
    Connected(Connection),
    Unreachable(String),
    Done(usize, Box<TaskOutput>, Connection),
    Lost(usize, String),
}

impl Dispatcher {
    pub(super) fn start(job: Job, addresses: Vec<Address>, splitter: Splitter) -> Self {
        let state = |address| WorkerState { address, losses: 0, failure: None };
        let mut this = Self {
            tasks: job.run.counter("tasks"),
            tasks_retried: job.run.counter("tasks_retried"),
            job: Arc::new(job),
            splitter: Some(splitter),
            workers: addresses.into_iter().map(state).collect(),
            idle: VecDeque::new(),
            events: JoinSet::new(),
            open: BTreeMap::new(),
            done: BTreeMap::new(),
            made: 0,
            given: 0,
            longest: Duration::ZERO,
        };
        (0..this.workers.len()).for_each(|worker| this.connect(worker, Duration::ZERO));
        this
    }

    pub(super) async fn next(&mut self) -> Result<Option<TaskOutput>> {
        loop {
            self.assign().await?;
            if let Some(output) = self.done.remove(&self.given) {
                self.given += 1;
                return Ok(Some(output));
            } else if self.splitter.is_none() && self.given == self.made {
                return Ok(None);
            } else if self.workers.iter().all(|worker| worker.failure.is_some()) {
                return self.no_worker_left();
            }
            let Ok(event) = timeout(OVERDUE_CHECK, self.events.join_next()).await else { continue };
            let Some(event) = event else { return self.no_worker_left() };
            let (worker, event) = joined(event)?;
            self.note(worker, event)?;
        }
    }

    /// Gives tasks to the idle workers. A slow one holds the others up only after several rounds.
    async fn assign(&mut self) -> Result<()> {
        while let Some((worker, mut connection)) = self.idle.pop_front() {
            let Some(open) = self.next_task().await?.and_then(|number| self.open.get_mut(&number))
            else {
                self.idle.push_front((worker, connection));
                break;
            };
            let (job, task, number) =
                (Arc::clone(&self.job), Arc::clone(&open.task), open.task.number);
            let (attempt, abort) = abortable(async move {
                Ok(Event::Done(
                    number,
                    connection.run(&task, &job).await.map(Box::new)?,
                    connection,
                ))
            });
            open.attempts.push(RunningAttempt { worker, started: Instant::now(), abort });
            self.events.spawn(async move {
                let overtaken =
                    |_| Err(Setback::Lost("another finished its task first".to_owned()));
                match attempt.await.unwrap_or_else(overtaken) {
                    Ok(done) => Ok((worker, done)),
                    Err(Setback::Lost(cause)) => Ok((worker, Event::Lost(number, cause))),
                    Err(Setback::Fatal(error)) => Err(error),
                }
            });
        }
        Ok(())
    }

    /// The number of a task that has lost its worker, or else of a new one, or of an overdue one.
    async fn next_task(&mut self) -> Result<Option<usize>> {
        if let Some(number) = self.retry_where(|attempts| attempts.is_empty()) {
            return Ok(Some(number));
        }
        let has_room = self.made - self.given < self.job.max_open_tasks;
        if let Some(splitter) = self.splitter.as_mut().filter(|_| has_room) {
            if let Some(files) = splitter.next().await? {
                let task =
                    Arc::new(Task { number: self.made, files, progress: Default::default() });
                self.open.insert(task.number, OpenTask { task, attempts: vec![] });
                self.tasks.add(1);
                self.made += 1;
                return Ok(Some(self.made - 1));
            }
            self.splitter = None;
        }
        let patience = self.job.timeout.max(self.longest * OVERDUE_FACTOR);
        Ok(self.retry_where(
            |attempts| matches!(attempts, [only] if only.started.elapsed() > patience),
        ))
    }

    fn retry_where(&self, is_due: impl Fn(&[RunningAttempt]) -> bool) -> Option<usize> {
        let (number, _) = self.open.iter().find(|(_, open)| is_due(&open.attempts))?;
        self.tasks_retried.add(1);
        Some(*number)
    }

    fn note(&mut self, worker: usize, event: Event) -> Result<()> {
        let WorkerState { address, losses, failure } = &mut self.workers[worker];
        match event {
            Event::Connected(connection) => {
                *failure = None;
                self.idle.push_back((worker, connection));
            }
            Event::Done(number, output, connection) => {
                *losses = 0;
                self.idle.push_back((worker, connection));
                self.accept(worker, number, *output)?;
            }
            Event::Unreachable(cause) => {
                if failure.is_none() && *losses == 0 {
                    tracing::warn!("cannot reach the worker {address}: {cause}");
                }
                *failure = Some(cause);
                self.connect(worker, RECONNECT_AFTER);
            }
            Event::Lost(number, cause) => {
                if let Some(open) = self.open.get_mut(&number) {
                    tracing::warn!(
                        "lost the worker {address}, whose task will be run again: {cause}"
                    );
                    open.attempts.retain(|attempt| attempt.worker != worker);
                }
                *losses += 1;
                match *losses < MAX_LOSSES {
                    true => self.connect(worker, Duration::ZERO),
                    false => *failure = Some(cause),
                }
            }
        }
        Ok(())
    }

    /// Takes a task's output and its files, unless another attempt has finished first. The files of
    /// one that comes second are left for vacuum.
    fn accept(&mut self, worker: usize, number: usize, output: TaskOutput) -> Result<()> {
        let Some(open) = self.open.remove(&number) else { return Ok(()) };
        for attempt in open.attempts {
            match attempt.worker == worker {
                true => self.longest = self.longest.max(attempt.started.elapsed()),
                false => attempt.abort.abort(),
            }
        }
        if let Some(files) = &self.job.new_files {
            output.new_files.iter().try_for_each(|path| files.adopt(&path?))?;
        }
        self.done.insert(number, output);
        Ok(())
    }

    fn connect(&mut self, worker: usize, delay: Duration) {
        let (job, address) = (Arc::clone(&self.job), self.workers[worker].address.clone());
        self.events.spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            Ok(match Connection::open(&address, &job).await {
                Ok(connection) => (worker, Event::Connected(connection)),
                Err(Setback::Lost(cause)) => (worker, Event::Unreachable(cause)),
                Err(Setback::Fatal(error)) => return Err(error),
            })
        });
    }

    fn no_worker_left<T>(&self) -> Result<T> {
        let failure =
            |own: &WorkerState| Some(format!("{}: {}", own.address, own.failure.as_ref()?));
        bail!(
            Storage,
            "no worker is left ({}); start them, and check that they and the coordinator agree on \
             TLS, or SET lake.use_workers = false",
            self.workers.iter().filter_map(failure).join("; ")
        )
    }
}
