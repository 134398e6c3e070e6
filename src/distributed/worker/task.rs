//! Running one task on a worker.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, exec_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::prelude::SessionContext;
use datafusion_distributed::{WorkUnitFeed, WorkUnitFeedProto, WorkUnitFeedProvider};
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;

use crate::distributed::feed::TaskInputs;
use crate::distributed::matches::MatchedRows;
use crate::distributed::metrics::{Counts, TaskProgress, counts_of};
use crate::distributed::protocol::{
    FEED, Failure, Landmark, Message, Reply, Request, TaskSpec, rows_as,
};
use crate::distributed::spec::{FragmentSpec, SchemaSpec};
use crate::engine::exec::{Batches, Emitter, Operator, Run, Subscribers, produce};
use crate::engine::memory::{Coalescer, Share, SpoolGroup, batch};
use crate::error::{Error, bail, error};
use crate::storage::{Confinement, NewFiles, Store, StoreOptions, Uncommitted};

/// How often a task says how far it has got.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// How many folders a worker keeps its clients for.
const RECENT_FOLDERS: usize = 8;
/// How many paths of new files go in one reply.
const PATHS_IN_REPLY: usize = 256;

/// What all the tasks of one worker share.
#[derive(Clone)]
pub(super) struct Workplace {
    context: SessionContext,
    pub confinement: Option<Confinement>,
    /// Held by the task that is running, since each sizes its memory from the whole limit. A task
    /// never waits for another, nor for its statement to read on, so none can be stuck here.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// The folders of the latest tasks, by URL, whose clients have connections open. The session's
    /// registry does not get them, since any table's log may lead to a bucket that is there.
    recent: Arc<Mutex<VecDeque<(String, Store)>>>,
}

impl Workplace {
    pub(super) fn new(context: &SessionContext) -> Self {
        Self {
            context: context.clone(),
            confinement: None,
            turn: Arc::default(),
            recent: Arc::default(),
        }
    }

    /// Opens a folder with the worker's own credentials.
    fn open(&self, url: &str, state: &SessionState) -> Result<Store> {
        let mut recent = self.recent.lock();
        let store = match recent.iter().find(|(known, _)| known == url) {
            Some((_, store)) => store.same(),
            None => Store::try_new(url, &StoreOptions::default(), state).map_err(|cause| {
                let cause = Error::find(&cause).map_or(cause.message(), |own| own.message().into());
                error!(Storage, "cannot reach '{url}': {cause}")
            })?,
        };
        recent.retain(|(known, _)| known != url);
        recent.push_front((url.to_owned(), store.same()));
        recent.truncate(RECENT_FOLDERS);
        let store = store.confined(self.confinement.clone());
        store.object("").map(|_| store)
    }
}

/// Takes a task from the coordinator's feed, runs it, and produces its [`Reply`]s.
///
/// It spools the task's inputs, which hold a sixteenth of the limit and spill. If it fails or is
/// dropped, it deletes the files that it wrote.
pub(super) struct TaskExec(pub Arc<Workplace>);

/// One execution of a [`TaskExec`].
struct TaskExecution {
    requests: BoxStream<'static, Result<Message>>,
    replies: Replies,
    progress: Arc<Mutex<TaskProgress>>,
}

#[derive(Clone)]
struct Replies(Emitter);

impl Replies {
    async fn send(&self, reply: Reply, rows: Option<RecordBatch>) -> Result<()> {
        self.0.emit(Message::new(&reply, rows)?.into_row()?).await
    }
}

/// Names the type of a feed's units. Only its receiving end is ever made.
#[derive(Debug)]
enum Requests {}

impl WorkUnitFeedProvider for Requests {
    type WorkUnit = Message;

    fn feed(&self, _: usize, _: Arc<TaskContext>) -> Result<BoxStream<'static, Result<Message>>> {
        match *self {}
    }
}

impl TaskExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let feed = WorkUnitFeed::<Requests>::from_proto(WorkUnitFeedProto { id: FEED.into() })?;
        let (replies, progress) = (Replies(output), Arc::<Mutex<TaskProgress>>::default());
        let heartbeats = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                let now = *progress.lock();
                replies.send(Reply::Progress(now), None).await?;
            }
        };
        let execution = TaskExecution {
            requests: feed.feed(0, run.task)?,
            replies: replies.clone(),
            progress: Arc::clone(&progress),
        };
        let outcome: Result<()> = tokio::select! {
            // The transport would end the replies as if the worker had been lost.
            outcome = AssertUnwindSafe(execution.run(&self.0)).catch_unwind() => {
                outcome.unwrap_or_else(|panic| Err(panic_error(&*panic)))
            }
            outcome = heartbeats => outcome,
        };
        let Err(error) = outcome else { return Ok(()) };
        let Some((failure, row)) = Failure::of(&error) else { return Err(error) };
        replies.send(Reply::Failed(failure), row).await
    }
}

impl TaskExecution {
    async fn run(mut self, workplace: &Workplace) -> Result<()> {
        let (Request::Task(task), _) = self.next_request().await? else {
            return internal_err!("a task did not begin with its plan");
        };
        let _turn = workplace.turn.lock().await;
        let state = self.state(&task, workplace);
        let run = Run::of_task(state.task_ctx());
        let TaskSpec { fragment, source, target, landmark, message_bytes, .. } = *task;
        let source = workplace.open(&source, &state)?;
        check_landmark(landmark, &source).await?;
        let Some(target) = target else {
            let (rows, counts) = self.run_fragment(fragment, source, message_bytes, run).await?;
            return self.finish(rows, counts).await;
        };

        if run.settings().read_only.0 {
            bail!(ReadOnly, "a task would write, and the worker was started with --read-only");
        }
        let target = Arc::new(workplace.open(&target, &state)?);
        let (mut written, meter) =
            (Uncommitted::new(&target, &run), run.meter("write", target.name()));
        let run = run.giving(|config| {
            config.set_extension(Arc::clone(&written.files));
            config.set_extension(Arc::new(meter));
        });
        let outcome = self.run_fragment(fragment, source, message_bytes, run).await;
        if outcome.is_err() {
            written.discard().await;
        }
        let (rows, counts) = outcome?;
        self.hand_over(&written.files).await?;
        written.may_be_committed = true;
        self.finish(rows, counts).await
    }

    /// The worker's session, with the task's settings, reporting its progress here.
    fn state(&self, task: &TaskSpec, workplace: &Workplace) -> SessionState {
        let (mut state, progress) = (workplace.context.state(), Arc::clone(&self.progress));
        let config = state.config_mut();
        task.settings.apply(config.options_mut());
        let mut subscribers: Subscribers =
            Arc::unwrap_or_clone(config.get_extension().unwrap_or_default());
        subscribers.add(move |step| progress.lock().note(step));
        config.set_extension(Arc::new(subscribers));
        state
    }

    async fn next_request(&mut self) -> Result<(Request, Option<RecordBatch>)> {
        let Some(request) = self.requests.try_next().await? else {
            return exec_err!("the statement was cancelled");
        };
        self.replies.send(Reply::Received, None).await?;
        request.open()
    }

    async fn receive_inputs(&mut self, schemas: &[SchemaSpec], run: &Run) -> Result<TaskInputs> {
        let spools =
            SpoolGroup::new(&run.budget, "Weir task inputs", run.budget.share(Share::Spool));
        let mut inputs = Vec::from_iter(schemas.iter().map(|_| spools.spool()));
        loop {
            match self.next_request().await? {
                (Request::Rows { input }, rows) if input < inputs.len() => {
                    inputs[input].push(rows_as(&schemas[input].0, rows)?)?;
                }
                (Request::End { rows }, _)
                    if rows == inputs.iter().map(|own| own.rows()).sum::<usize>() =>
                {
                    return Ok(TaskInputs(inputs.into_iter().map(Arc::new).collect()));
                }
                _ => return internal_err!("a task's inputs are not as they were sent"),
            }
        }
    }

    /// Sends the fragment's output. Returns how many rows that was, and its operators' counts.
    async fn run_fragment(
        &mut self,
        fragment: FragmentSpec,
        source: Store,
        message_bytes: usize,
        run: Run,
    ) -> Result<(usize, Vec<Counts>)> {
        let inputs = self.receive_inputs(&fragment.inputs, &run).await?;
        let kept_rows = fragment.kept_build.and_then(|input| Some(inputs.0.get(input)?.rows()));
        let matched = kept_rows.map(|rows| MatchedRows::try_new(rows, &run.budget).map(Arc::new));
        let matched = matched.transpose()?;
        let (plan, nodes) = fragment.build(source, &run)?;
        let run = run.giving(|config| {
            config.set_extension(Arc::new(inputs));
            matched.iter().for_each(|own| config.set_extension(Arc::clone(own)));
        });

        let (mut output, mut coalescer, mut sent) =
            (run.stream(plan)?, Coalescer::new(message_bytes), 0);
        while let Some(rows) = output.try_next().await? {
            sent += rows.num_rows();
            self.send_rows(coalescer.push(rows)?, message_bytes).await?;
        }
        self.send_rows(coalescer.flush()?, message_bytes).await?;
        if let Some(matched) = matched {
            for bits in matched.take(message_bytes)? {
                self.replies.send(Reply::Matched, Some(bits)).await?;
            }
        }
        Ok((
            sent,
            nodes.iter().map(|node| node.as_ref().map(counts_of).unwrap_or_default()).collect(),
        ))
    }

    async fn send_rows(&mut self, rows: Option<RecordBatch>, message_bytes: usize) -> Result<()> {
        for rows in rows.into_iter().flat_map(|rows| batch::split(rows, message_bytes)) {
            self.replies.send(Reply::Rows, Some(rows)).await?;
        }
        Ok(())
    }

    /// Makes the new files durable, and tells the coordinator their paths.
    async fn hand_over(&mut self, files: &Arc<NewFiles>) -> Result<()> {
        files.sync().await?;
        let mut paths = files.list()?.into_texts().peekable();
        while paths.peek().is_some() {
            let some = paths.by_ref().take(PATHS_IN_REPLY).collect::<Result<_>>()?;
            self.replies.send(Reply::NewFiles(some), None).await?;
        }
        Ok(())
    }

    async fn finish(self, rows: usize, counts: Vec<Counts>) -> Result<()> {
        let progress = *self.progress.lock();
        self.replies.send(Reply::Done { rows, progress, counts }, None).await
    }
}

fn panic_error(panic: &dyn Any) -> DataFusionError {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
    exec_datafusion_err!("this is a fault in Weir; please report it: a task panicked: {text}")
}

/// Fails unless the worker sees the same file in a task's source as the coordinator did.
async fn check_landmark(theirs: Option<Landmark>, source: &Store) -> Result<()> {
    let Some(theirs) = theirs else { return Ok(()) };
    if Landmark::find(source, theirs.path.clone()).await?.as_ref() != Some(&theirs) {
        bail!(
            Storage,
            "the worker does not see the coordinator's '{}/{}'; give them the same store or shared \
             folder, or SET lake.use_workers = false",
            source.name().trim_end_matches('/'),
            theirs.path
        );
    }
    Ok(())
}

impl Operator for TaskExec {
    const NAME: &'static str = "WeirTaskExec";

    fn schema(&self) -> SchemaRef {
        Message::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        String::new()
    }
}
