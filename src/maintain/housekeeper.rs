//! The steps that rewrite no data file, which each format runs for itself.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;

use super::context::{EarlierSteps, Retention, StepContext};
use super::report::StepCounts;
use super::step::Step;
use super::vacuum::DeletionList;
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::table::{Committer, TableSnapshot};

/// A format's care of one table's history and unused files.
#[async_trait]
pub(crate) trait Housekeeper: Committer {
    async fn newest(self: Arc<Self>, budget: &Budget) -> Result<Arc<TableSnapshot>>;

    /// Fails if the table's properties rule a step out. It is asked before any step runs.
    fn check_step(&self, step: Step, base: &TableSnapshot, retention: Retention) -> Result<()>;

    /// Fails if the table's history could not be trusted to say what is safe to delete.
    async fn check_history(&self, run: &Run) -> Result<()>;

    /// Runs [`Step::Checkpoint`], [`Step::CleanLog`] or [`Step::Vacuum`].
    async fn run_step(
        self: Arc<Self>,
        step: Step,
        earlier: &mut EarlierSteps,
        context: &StepContext<'_>,
    ) -> Result<StepCounts>;

    /// The files that [`Step::Vacuum`] would delete.
    async fn expired_files(&self, retention: Retention, run: &Run) -> Result<DeletionList>;
}
