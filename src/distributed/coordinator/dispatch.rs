//! Handing a job's tasks to whichever workers are free, and again if a worker is lost.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use itertools::Itertools;

use super::attempt::{Connection, Job, Setback, Task, TaskOutput};
use super::split::Splitter;
use super::workers::Address;
use crate::engine::exec::joined;
use crate::error::bail;

/// How long to wait before trying again to reach a worker that did not answer.
const RECONNECT_AFTER: Duration = Duration::from_secs(5);
/// A worker that loses this many tasks in a row is given no more.
const MAX_LOSSES: u32 = 3;

/// Gives the output of each task once, in the order of the tasks.
///
/// Each worker has one task at a time. One that is lost may come back, and take more. The job fails
/// only when no worker is left.
pub(super) struct Dispatcher {
    job: Arc<Job>,
    /// `None` once it has made its last task.
    splitter: Option<Splitter>,
    workers: Vec<WorkerState>,
    /// The connections that wait for a task, with their positions in `workers`.
    idle: VecDeque<(usize, Connection)>,
    events: JoinSet<Result<(usize, Event)>>,
    to_retry: BTreeMap<usize, Task>,
    done: BTreeMap<usize, TaskOutput>,
    /// How many tasks have been made, and how many outputs have been given.
    made: usize,
    given: usize,
    tasks: Count,
    tasks_retried: Count,
}

struct WorkerState {
    address: Address,
    losses: u32,
    /// Why it cannot be used, at present or for good.
    failure: Option<String>,
}

enum Event {
    Connected(Connection),
    Unreachable(String),
    Done(Connection, usize, TaskOutput),
    Lost(Task, String),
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
            to_retry: BTreeMap::new(),
            done: BTreeMap::new(),
            made: 0,
            given: 0,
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
            }
            let is_any_left = self.workers.iter().any(|worker| worker.failure.is_none());
            let event = if is_any_left { self.events.join_next().await } else { None };
            let Some(event) = event else { return self.no_worker_left() };
            let (worker, event) = joined(event)?;
            self.note(worker, event);
        }
    }

    /// Gives tasks to the idle workers. A slow one holds the others up only after several rounds.
    async fn assign(&mut self) -> Result<()> {
        while let Some((worker, mut connection)) = self.idle.pop_front() {
            let Some(mut task) = self.next_task().await? else {
                self.idle.push_front((worker, connection));
                break;
            };
            let job = Arc::clone(&self.job);
            self.events.spawn(async move {
                Ok(match connection.run(&mut task, &job).await {
                    Ok(output) => (worker, Event::Done(connection, task.number, output)),
                    Err(Setback::Lost(cause)) => (worker, Event::Lost(task, cause)),
                    Err(Setback::Fatal(error)) => return Err(error),
                })
            });
        }
        Ok(())
    }

    async fn next_task(&mut self) -> Result<Option<Task>> {
        if let Some((_, task)) = self.to_retry.pop_first() {
            self.tasks_retried.add(1);
            return Ok(Some(task));
        }
        let has_room = self.made - self.given < self.job.max_open_tasks;
        let Some(splitter) = self.splitter.as_mut().filter(|_| has_room) else { return Ok(None) };
        let Some(files) = splitter.next().await? else {
            self.splitter = None;
            return Ok(None);
        };
        self.tasks.add(1);
        self.made += 1;
        Ok(Some(Task { number: self.made - 1, files, progress: Default::default() }))
    }

    fn note(&mut self, worker: usize, event: Event) {
        let WorkerState { address, losses, failure } = &mut self.workers[worker];
        match event {
            Event::Connected(connection) => {
                *failure = None;
                self.idle.push_back((worker, connection));
            }
            Event::Done(connection, number, output) => {
                *losses = 0;
                self.done.insert(number, output);
                self.idle.push_back((worker, connection));
            }
            Event::Unreachable(cause) => {
                if failure.is_none() && *losses == 0 {
                    tracing::warn!("cannot reach the worker {address}: {cause}");
                }
                *failure = Some(cause);
                self.connect(worker, RECONNECT_AFTER);
            }
            Event::Lost(task, cause) => {
                tracing::warn!(
                    "lost the worker {address}, and its task will be run again: {cause}"
                );
                self.to_retry.insert(task.number, task);
                *losses += 1;
                match *losses < MAX_LOSSES {
                    true => self.connect(worker, Duration::ZERO),
                    false => *failure = Some(cause),
                }
            }
        }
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
