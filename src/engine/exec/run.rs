//! One execution of an operator.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::Context;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricType,
};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};

use super::Plan;
use super::progress::Meter;
use crate::engine::memory::Budget;
use crate::settings::Settings;

/// The identity of a plan node. A copy of the node with other inputs has another identity.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeId(Arc<()>);

impl NodeId {
    /// Whether the node, or an execution of it, still exists.
    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl PartialEq for NodeId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What an operator needs for one execution. `inputs.rs` has the methods that start inputs.
#[derive(Clone)]
pub(crate) struct Run {
    pub task: Arc<TaskContext>,
    pub budget: Budget,
    /// The node of the plan that is being executed.
    pub node: NodeId,
    /// The partition that is being executed by itself, unless all are being started together.
    pub only_partition: Option<usize>,
    pub(super) inputs: Vec<Plan>,
    /// After [`Self::holding_rows`], the bytes of the oversized rows that all the inputs have given.
    pub(super) oversized_bytes: Option<Arc<AtomicUsize>>,
    metrics: ExecutionPlanMetricsSet,
}

impl Run {
    pub(super) fn new(
        task: Arc<TaskContext>,
        node: NodeId,
        only_partition: Option<usize>,
        inputs: &[Plan],
        metrics: &ExecutionPlanMetricsSet,
    ) -> Self {
        let budget = Budget::new(&task, metrics);
        let (inputs, metrics) = (inputs.to_vec(), metrics.clone());
        Self { task, budget, node, only_partition, inputs, oversized_bytes: None, metrics }
    }

    /// The run of work that is no node of any plan.
    pub(crate) fn of_task(task: Arc<TaskContext>) -> Self {
        Self::new(task, NodeId::default(), None, &[], &ExecutionPlanMetricsSet::new())
    }

    /// Given an item for each partition, keeps those of the partitions that are being executed.
    pub(crate) fn wanted<T>(&self, each: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let (skipped, count) = self.only_partition.map_or((0, usize::MAX), |only| (only, 1));
        each.into_iter().skip(skipped).take(count)
    }

    pub(crate) fn input_plan(&self, input: usize) -> &Plan {
        &self.inputs[input]
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// This run with other inputs.
    pub(crate) fn with_inputs(&self, inputs: Vec<Plan>) -> Self {
        Self { inputs, ..self.clone() }
    }

    /// This run, for an operator that holds several rows of its inputs at once, however large they
    /// are. Its inputs then fail on rows that would break the memory limit.
    pub(crate) fn holding_rows(self) -> Self {
        Self { oversized_bytes: Some(Arc::default()), ..self }
    }

    /// Gives state to all the operators below, for this execution only, as session extensions.
    pub(crate) fn giving(self, give: impl FnOnce(&mut SessionConfig)) -> Self {
        Self { task: with_config(&self.task, give), ..self }
    }

    /// An extension that the session, or an operator above, may have set.
    pub(crate) fn extension<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.task.session_config().get_extension()
    }

    /// An extension that an operator above must have set with [`Self::giving`].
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

    /// This run, but reporting to the metrics of `other`.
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

    /// Like [`Self::serial`], for the work of making a stream's items.
    pub(crate) fn serial_stream<T: 'static>(
        &self,
        items: impl Stream<Item = T> + Send + 'static,
    ) -> BoxStream<'static, T> {
        let time = MetricBuilder::new(&self.metrics).subset_time("serial_time", 0);
        let mut items = items.boxed();
        let next = move |task: &mut Context| {
            let _timer = time.timer();
            items.poll_next_unpin(task)
        };
        stream::poll_fn(next).boxed()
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
