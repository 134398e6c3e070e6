//! Weir's operators.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::lineage::ColumnSource;
use super::plan::{OperatorExec, estimates_of};
use super::run::Run;
use super::tasks::Batches;

/// A physical operator. It holds no state of any execution, so a plan may be executed any number
/// of times, at once, and one partition at a time.
pub(crate) trait Operator: Send + Sync + Sized + 'static {
    const NAME: &'static str;

    /// Whether its partitions take work from one queue or use one hash table, so that any of them
    /// may give any row. That needs them to be [started together](super::sharing). Executed by
    /// itself, the first partition does all the work, on every core, and the others have no rows.
    const SHARES_WORK: bool = false;

    fn schema(&self) -> SchemaRef;

    /// What `EXPLAIN` shows after its name.
    fn details(&self) -> String;

    /// How many partitions it has.
    fn partitions(&self) -> usize {
        1
    }

    /// The table to name in errors.
    fn table(&self) -> Option<&str> {
        None
    }

    /// Where a column comes from, if leaving rows out there by their values in it would only leave
    /// out rows here that have those values. A group that lost only some rows would be a wrong row.
    fn source_of(&self, _column: usize) -> Option<ColumnSource> {
        None
    }

    /// Begins one execution, and returns a stream for each partition, or for the one that
    /// [`Run::only_partition`] names. Empty streams at the end may be left out.
    ///
    /// The streams must do nothing until polled, and each must be able to finish while the others
    /// are not polled.
    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>>;

    /// Makes a plan of this operator over `inputs`.
    fn over(self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Arc<dyn ExecutionPlan> {
        let equivalences = EquivalenceProperties::new(self.schema());
        OperatorExec::unordered(self, inputs, equivalences, None)
    }

    /// Like [`Self::over`], with estimates for the optimizer.
    fn estimated_as(
        self,
        estimates: Statistics,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Arc<dyn ExecutionPlan> {
        let equivalences = EquivalenceProperties::new(self.schema());
        OperatorExec::unordered(self, inputs, equivalences, Some(estimates))
    }

    /// Like [`Self::over`], for an operator that gives the rows of another in any order. It keeps
    /// what that one knows of which columns are equal or constant, and its estimates.
    fn equal_to(
        self,
        other: &Arc<dyn ExecutionPlan>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Arc<dyn ExecutionPlan> {
        let mut equivalences = other.equivalence_properties().clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        OperatorExec::unordered(self, inputs, equivalences, estimates_of(other))
    }

    /// Makes a plan of an operator that gives its input's rows as they come.
    fn passing_on(self, input: &Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        OperatorExec::plan(
            self,
            vec![Arc::clone(input)],
            Arc::clone(input.properties()),
            estimates_of(input),
        )
    }

    /// Makes a plan of this operator with the inputs and the properties of another.
    fn in_place_of(self, other: &Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let inputs = other.children().into_iter().cloned().collect();
        OperatorExec::plan(self, inputs, Arc::clone(other.properties()), estimates_of(other))
    }
}

/// One more of an operator's [details](Operator::details), if it has a value.
pub(crate) fn detail(name: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(", {name}={value}")).unwrap_or_default()
}
