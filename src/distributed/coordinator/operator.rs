//! The operator that runs a fragment on workers.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use tokio::time::Instant;

use super::attempt::Job;
use super::dispatch::Dispatcher;
use super::split::{Sizing, Splitter};
use super::workers::Workers;
use crate::distributed::feed::{FILES, TaskInputs};
use crate::distributed::fragment::{Fragment, Reader};
use crate::distributed::matches::MatchedRows;
use crate::distributed::metrics::{Meters, Totals};
use crate::distributed::protocol::{Landmark, Message, Request, TaskSettings, TaskSpec, WINDOW};
use crate::distributed::spec::FragmentSpec;
use crate::dml::WriteExec;
use crate::engine::exec::{Batches, ColumnSource, Emitter, Operator, Run, produce_for};
use crate::engine::join::DynamicFilters;
use crate::engine::memory::{Budget, Share, Spool, SpoolGroup, batch};
use crate::load::FileListExec;
use crate::maintain::RewriteObserver;
use crate::pause::pause;
use crate::storage::NewFiles;
use crate::table::file_rows;

/// The most bytes of files in a task, which is the most work that a lost worker wastes.
const MAX_TASK_BYTES: u64 = 1 << 30;
/// The same for a rewrite, whose workers wait for each other's tasks before each commit.
const MAX_REWRITE_TASK_BYTES: u64 = 256 << 20;
/// A task should read this many times what it costs to begin and end: its build sides, or a file
/// that it leaves partly filled.
const READ_PER_OVERHEAD: u64 = 4;
/// How many tasks for each worker may be running, or done and waiting for an earlier one.
const OPEN_TASKS_PER_WORKER: usize = 4;

/// Runs its input, a [`Fragment`], on the session's workers, a share of the files at a time.
///
/// # Algorithm
///
/// 1. The build sides of the joins are computed here, and spooled. Their keys prune the files.
/// 2. The files are listed here, so a commit above knows what was read. If they prove few, or
///    smaller than the build sides, the fragment runs here too, and that is all.
/// 3. Otherwise they are [cut](Splitter) into tasks as they are listed, and the tasks are
///    [handed out](Dispatcher). Each gets all of the build sides.
/// 4. A task's rows are spooled, and passed on once it is complete. So a task that is run again
///    repeats no row.
/// 5. If a join keeps its [unmatched build rows](crate::distributed::matches), the fragment runs
///    here on those.
///
/// # When memory runs out
///
/// The build sides and the outputs each hold a sixteenth of the limit, and spill. Messages shrink
/// as workers are added, so that those in flight take a sixteenth too.
pub(crate) struct DistributedExec {
    pub schema: SchemaRef,
    pub partitions: usize,
}

/// One execution of a [`DistributedExec`], whose build sides have been computed.
struct Execution<'a> {
    fragment: Fragment<'a>,
    builds: Vec<Arc<Spool>>,
    run: &'a Run,
    output: Emitter,
}

impl DistributedExec {
    async fn run(run: Run, output: Emitter) -> Result<()> {
        let Some(fragment) = Fragment::at(run.input_plan(0)) else {
            return internal_err!("{} is not above a fragment", Self::NAME);
        };
        let Some(workers) =
            run.extension::<Workers>().filter(|_| may_run_on_workers(&fragment, &run))
        else {
            return output.forward(run.input(0)?).await;
        };
        let spools =
            SpoolGroup::new(&run.budget, "Weir build sides", run.budget.share(Share::Spool));
        let (mut below, mut builds) = (run.clone(), vec![]);
        for (node, join) in fragment.joins().into_iter().rev() {
            let mut build = spools.spool();
            below = join.spool_build(&below.at(node), &mut build).await?;
            builds.insert(0, Arc::new(build));
        }
        let below = below.at(fragment.nodes[0]);
        let files = match fragment.reader {
            Reader::Scan(scan) => scan.list_files(&below)?,
            Reader::Rewrite(_) | Reader::Load(_) => below.input(0)?,
        };
        Execution { fragment, builds, run: &run, output }.complete(files, workers).await
    }
}

/// Whether nothing that is known only at run time keeps a fragment on the coordinator.
fn may_run_on_workers(fragment: &Fragment, run: &Run) -> bool {
    let filters = DynamicFilters::of(run).for_node(&run.at(fragment.nodes[0]).node);
    let target = run.extension::<NewFiles>().filter(|_| fragment.writes());
    // A top-k skips more files with each row that it sees.
    !filters.iter().any(|filter| filter.is_top_k())
        && target.is_none_or(|files| files.store.shared_url().is_some())
        && run.budget.may_spill(0)
}

impl Execution<'_> {
    async fn complete(mut self, files: Batches, workers: Arc<Workers>) -> Result<()> {
        let (budget, settings) = (&self.run.budget, self.run.settings());
        let mut splitter = Splitter::new(files, self.sizing()?, budget);
        let is_small = match settings.min_distributed_bytes {
            0 => splitter.is_under(1, 0).await?,
            least => splitter.is_under(2, least.max(self.build_bytes())).await?,
        };
        let kept = self.fragment.joins_keeping_build().pop().filter(|_| !is_small);
        let matched = kept.map(|join| MatchedRows::try_new(self.builds[join].rows(), budget));
        // One process needs no bit for each build row, and so has no limit on them.
        let (Ok(matched), false) = (matched.transpose(), is_small) else {
            return self.run_here(splitter.into_spool().await?).await;
        };

        let addresses = workers.resolve().await?;
        splitter.sizing.workers = addresses.len() as u64;
        let job = self.job(workers, addresses.len()).await?;
        let in_flight =
            budget.hold("Weir messages", addresses.len() * 2 * WINDOW * job.message_bytes);
        let (mut dispatcher, mut totals) =
            (Dispatcher::start(job, addresses, splitter), Totals::default());
        while let Some(task) = dispatcher.next().await? {
            totals.add(&self.fragment, task.counts);
            matched.iter().try_for_each(|all| all.add(&task.matched))?;
            self.output.emit_all(task.rows.into_batches()).await?;
        }
        drop((dispatcher, in_flight));

        let Some((join, matched)) = kept.zip(matched) else { return Ok(()) };
        let spool = || Spool::new(budget, "Weir unmatched rows", budget.share(Share::Spool));
        let mut unmatched = spool();
        matched.copy_unmatched(&self.builds[join], &mut unmatched).await?;
        self.builds[join] = Arc::new(unmatched);
        self.run_here(spool()).await
    }

    /// Runs the fragment as a task, in this process.
    async fn run_here(self, files: Spool) -> Result<()> {
        let mut inputs = self.builds;
        inputs.insert(FILES, Arc::new(files));
        let run = self.run.clone().giving(|own| own.set_extension(Arc::new(TaskInputs(inputs))));
        self.output.forward(run.input(0)?).await
    }

    fn build_bytes(&self) -> u64 {
        self.builds.iter().map(|build| build.bytes() as u64).sum()
    }

    fn sizing(&self) -> Result<Sizing> {
        let settings = self.run.settings();
        let file_bytes = match (self.fragment.find::<WriteExec>(), settings.target_file_size) {
            (None, _) => 0,
            (Some(write), 0) => write.definition.target_file_size()?,
            (Some(_), bytes) => bytes,
        };
        let plain = Sizing {
            size_column: file_rows::SIZE,
            has_bins: false,
            workers: 1,
            least: settings.min_task_bytes,
            preferred: self.build_bytes().max(file_bytes).saturating_mul(READ_PER_OVERHEAD),
            most: MAX_TASK_BYTES,
            deadline: None,
        };
        Ok(match self.fragment.reader {
            Reader::Scan(_) => plain,
            Reader::Load(_) => Sizing { size_column: FileListExec::SIZE, ..plain },
            Reader::Rewrite(rewrite) => {
                let time = rewrite.commit_after.min(rewrite.time_left.unwrap_or(Duration::MAX));
                let deadline = Instant::now().checked_add(time);
                Sizing { has_bins: true, most: MAX_REWRITE_TASK_BYTES, deadline, ..plain }
            }
        })
    }

    async fn job(&mut self, workers: Arc<Workers>, count: usize) -> Result<Job> {
        let (run, reader) = (self.run, self.fragment.reader);
        let new_files = self.fragment.writes().then(|| run.given::<NewFiles>()).transpose()?;
        let message_bytes =
            (run.budget.share(Share::Messages) / (2 * WINDOW * count)).clamp(32 << 10, 1 << 20);
        // Each running task holds the batch that it is sending, so among many those must be small.
        let is_coarse =
            |own: &Spool| own.largest_batch() * count > run.budget.share(Share::Messages);
        for build in self.builds.iter_mut().filter(|build| is_coarse(build)) {
            *build = Arc::new(in_pieces(build, message_bytes, &run.budget).await?);
        }
        let landmark = match reader.landmark()? {
            Some(path) => Landmark::find(reader.store(), path).await?,
            None => None,
        };
        let task = TaskSpec {
            fragment: FragmentSpec::of(&self.fragment)?,
            source: reader.store().shared_url().unwrap_or_default().to_owned(),
            target: new_files
                .as_ref()
                .and_then(|files| files.store.shared_url())
                .map(str::to_owned),
            landmark,
            settings: TaskSettings::of(run.task.session_config().options()),
            message_bytes,
        };
        Ok(Job {
            workers,
            header: Message::new(&Request::Task(Box::new(task)), None)?,
            builds: self.builds.clone(),
            schema: run.input_plan(0).schema(),
            message_bytes,
            max_open_tasks: OPEN_TASKS_PER_WORKER * count,
            timeout: Duration::from_secs(run.settings().worker_timeout_seconds.clamp(1, 1 << 30)),
            new_files,
            meters: Meters::start(reader, run),
            run: run.clone(),
        })
    }
}

/// A copy of a spool, in batches of about `bytes`.
async fn in_pieces(rows: &Spool, bytes: usize, budget: &Budget) -> Result<Spool> {
    let mut pieces = Spool::new(budget, "Weir build sides", 0);
    for rows in rows.batches() {
        batch::split(rows?, bytes).try_for_each(|piece| pieces.push(piece))?;
        pause().await;
    }
    Ok(pieces)
}

impl Operator for DistributedExec {
    const NAME: &'static str = "WeirDistributedExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        Some(ColumnSource::Input { input: 0, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let run = match run.extension::<RewriteObserver>() {
            Some(observer) => run.counted_as(&observer.parent),
            None => run,
        };
        Ok(produce_for(self.partitions, &run.budget.clone(), |output| Self::run(run, output)))
    }

    fn details(&self) -> String {
        String::from("on workers, unless the files are few")
    }
}
