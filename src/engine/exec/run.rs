//! One execution of an operator.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricType,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::NodeId;
use super::progress::Meter;
use super::sharing::execute_all;
use super::tasks::{Batches, fold, merge};
use crate::engine::memory::{Budget, batch};
use crate::settings::Settings;

/// What an operator needs for one execution.
#[derive(Clone)]
pub(crate) struct Run {
    pub task: Arc<TaskContext>,
    pub budget: Budget,
    /// The node of the plan that is being executed.
    pub node: NodeId,
    /// The partition that is being executed by itself, unless all are being started together.
    pub only_partition: Option<usize>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    metrics: ExecutionPlanMetricsSet,
}

impl Run {
    pub(super) fn new(
        task: Arc<TaskContext>,
        node: NodeId,
        only_partition: Option<usize>,
        inputs: &[Arc<dyn ExecutionPlan>],
        metrics: &ExecutionPlanMetricsSet,
    ) -> Self {
        let budget = Budget::new(&task, metrics);
        Self {
            task,
            budget,
            node,
            only_partition,
            inputs: inputs.to_vec(),
            metrics: metrics.clone(),
        }
    }

    /// Starts every partition of an input.
    pub(crate) fn partitions(&self, input: usize) -> Result<Vec<Batches>> {
        self.partitions_of(&self.inputs[input])
    }

    pub(crate) fn partitions_of(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Vec<Batches>> {
        Ok(execute_all(plan, &self.task)?.into_iter().map(|rows| self.split(rows)).collect())
    }

    /// Starts those partitions of an input that have the numbers of the ones being executed.
    pub(crate) fn same_partitions(&self, input: usize) -> Result<Vec<Batches>> {
        let Some(partition) = self.only_partition else { return self.partitions(input) };
        Ok(vec![self.split(self.inputs[input].execute(partition, Arc::clone(&self.task))?.boxed())])
    }

    /// Of something for each partition, those of the partitions that are being executed.
    pub(crate) fn wanted<T>(&self, each: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let (skipped, count) = self.only_partition.map_or((0, usize::MAX), |only| (only, 1));
        each.into_iter().skip(skipped).take(count)
    }

    /// Bounds batches in bytes, which DataFusion's operators do only in rows.
    fn split(&self, batches: Batches) -> Batches {
        let budget = self.budget.clone();
        let split = move |rows| {
            budget.trim_heap();
            stream::iter(batch::split(rows, 4 * budget.batch_bytes()).map(Ok))
        };
        batches.map_ok(split).try_flatten().boxed()
    }

    /// Starts an input, as no more streams than may be at work at once.
    pub(crate) fn lanes(&self, input: usize) -> Result<Vec<Batches>> {
        Ok(fold(self.partitions(input)?, self.budget.threads()))
    }

    /// Starts an input, as one stream. It keeps its order if it has one partition.
    pub(crate) fn input(&self, input: usize) -> Result<Batches> {
        Ok(merge(self.lanes(input)?))
    }

    /// Starts a plan that is not among the inputs, as one stream.
    pub(crate) fn stream(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        self.with_inputs(vec![plan]).input(0)
    }

    pub(crate) fn input_plan(&self, input: usize) -> &Arc<dyn ExecutionPlan> {
        &self.inputs[input]
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// This run with other inputs.
    pub(crate) fn with_inputs(&self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Self {
        Self { inputs, ..self.clone() }
    }

    /// Gives state to all the operators below, for this execution only, as session extensions.
    pub(crate) fn giving(self, give: impl FnOnce(&mut SessionConfig)) -> Self {
        Self { task: with_config(&self.task, give), ..self }
    }

    /// What the session, or an operator above, may have given.
    pub(crate) fn extension<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.task.session_config().get_extension()
    }

    /// What an operator above must have given.
    pub(crate) fn given<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        let name = std::any::type_name::<T>();
        self.extension().ok_or_else(|| internal_datafusion_err!("an operator was given no {name}"))
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings::of(self.task.session_config().options())
    }

    /// Starts a step that is reported as progress.
    pub(crate) fn meter(&self, step: &'static str, table: &str) -> Meter {
        Meter::start(self.task.session_config(), step, table)
    }

    /// A new counter for `EXPLAIN ANALYZE`.
    pub(crate) fn counter(&self, name: &'static str) -> Count {
        MetricBuilder::new(&self.metrics).with_type(MetricType::Summary).global_counter(name)
    }

    pub(crate) fn gauge(&self, name: &'static str) -> Gauge {
        MetricBuilder::new(&self.metrics).global_gauge(name)
    }

    /// This run, with its metrics shown as another's.
    pub(crate) fn counted_as(self, other: &Self) -> Self {
        Self { budget: other.budget.clone(), metrics: other.metrics.clone(), ..self }
    }

    /// Counts the time of work that only one thread can do, which more cores would not shorten.
    pub(crate) fn serial<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let time = MetricBuilder::new(&self.metrics).subset_time("serial_time", 0);
        let mut work = Box::pin(work);
        std::future::poll_fn(move |task| {
            let _timer = time.timer();
            work.as_mut().poll(task)
        })
    }
}

/// A copy of a task context, with a change to its configuration.
pub(super) fn with_config(
    task: &TaskContext,
    change: impl FnOnce(&mut SessionConfig),
) -> Arc<TaskContext> {
    let mut config = task.session_config().clone();
    change(&mut config);
    Arc::new(TaskContext::new(
        task.task_id(),
        task.session_id(),
        config,
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        task.runtime_env(),
    ))
}
