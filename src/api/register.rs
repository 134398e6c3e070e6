//! Adding Weir to a session, and running its SQL.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::prelude::{DataFrame, SessionContext};

use crate::catalog::{ViewPlanner, Warehouse};
#[cfg(feature = "distributed")]
use crate::distributed::{Distribute, Workers};
use crate::engine::exec::{Background, Progress, ShareWork, Subscribers, Unseal};
use crate::engine::memory::{FallbackLimit, HeapWatch};
use crate::engine::stand_ins::{BoundMemory, EvictCaches};
use crate::provider::{TableFactory, budget, names_weir_table};
use crate::semantics::{
    GuardedRule, MarkWrittenCasts, RestoreMergeInputSort, SoundOptimizer, UnplannableOperands,
    mark_written_array_has,
};
use crate::settings::Settings;
use crate::sql::{
    DerivedRelations, FieldsInAnyCase, LakeRelations, TakeOver, plan_stored_query,
    register_functions,
};
#[cfg(feature = "cloud")]
use crate::storage::cloud::Network;
use crate::storage::{FILE_SCANS, ScratchSpace};

/// How [`register_with`] sets Weir up.
#[derive(Debug, Clone, Default)]
pub struct Options {
    memory_budget: Option<usize>,
    is_read_only: bool,
    warehouse: Option<String>,
    subscribers: Subscribers,
    #[cfg(feature = "distributed")]
    workers: Option<Workers>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The bytes that Weir's operators keep to if the session's pool is unbounded, as DataFusion's
    /// default is. A pool with a limit overrides this. The default is
    /// [`default_memory_limit`](crate::default_memory_limit).
    pub fn with_memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = Some(bytes);
        self
    }

    /// Refuses every statement that would write: to a table, through a function, or by `COPY`. A
    /// session that is read-only stays so.
    pub fn with_read_only(mut self, is_read_only: bool) -> Self {
        self.is_read_only = is_read_only;
        self
    }

    /// Calls `subscriber` as each step of maintenance starts, advances and ends. It is called by
    /// the task that does the work, so it should be quick.
    pub fn with_progress(self, subscriber: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.with_statement_progress(move |progress| {
            if progress.is_maintenance {
                subscriber(progress);
            }
        })
    }

    /// Like [`Self::with_progress`], for the steps of every statement. Those of one statement may
    /// overlap, as a scan does with the write that it feeds.
    ///
    /// ```
    /// use datafusion_weir::Options;
    /// use datafusion_weir::datafusion::prelude::SessionContext;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let location = folder.path().to_str().unwrap();
    /// let (sender, steps) = std::sync::mpsc::channel();
    /// let options = Options::new().with_warehouse(location).with_statement_progress(move |now| {
    ///     if now.is_finished {
    ///         let _ = sender.send((now.step, now.rows_done));
    ///     }
    /// });
    /// let context = SessionContext::new();
    /// datafusion_weir::register_with(&context, options)?;
    /// datafusion_weir::sql(&context, "CREATE TABLE t AS SELECT * FROM range(500)").await?;
    /// assert_eq!(Vec::from_iter(steps.try_iter()), [("write", 500), ("commit", 0)]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_statement_progress(
        mut self,
        subscriber: impl Fn(&Progress) + Send + Sync + 'static,
    ) -> Self {
        self.subscribers.add(subscriber);
        self
    }

    /// Makes each Delta table directly under a path or URL a table of the default schema.
    ///
    /// In [`sql()`], `CREATE TABLE` then needs no location, and schemas and views are kept there
    /// too. `DROP TABLE` sets such a table aside, and `UNDROP TABLE` brings it back until its
    /// retention has passed. A table that is attached by its location is only detached.
    pub fn with_warehouse(mut self, location: impl Into<String>) -> Self {
        self.warehouse = Some(location.into());
        self
    }

    /// Sends the large parts of the session's statements to workers. Each statement still makes
    /// its one commit here, and gives the same rows.
    #[cfg(feature = "distributed")]
    pub fn with_workers(mut self, workers: Workers) -> Self {
        self.workers = Some(workers);
        self
    }
}

/// Adds Weir to a session, which keeps its pool, disk manager, object stores, rules and planner.
///
/// After this, the session's own `sql` can attach Delta tables with `CREATE EXTERNAL TABLE t
/// STORED AS DELTA LOCATION '…'`, run SELECT, INSERT, UPDATE, DELETE and MERGE on them, and call
/// the `lake_*` table functions. Calling it again does no harm.
pub fn register(context: &SessionContext) -> Result<()> {
    register_with(context, Options::default())
}

/// Like [`register`], with options.
pub fn register_with(context: &SessionContext, options: Options) -> Result<()> {
    let state = context.state_ref();
    let mut state = state.write();
    if let Some(bytes) = options.memory_budget {
        state.config_mut().set_extension(Arc::new(FallbackLimit(bytes)));
    }
    let mut subscribers: Subscribers =
        Arc::unwrap_or_clone(state.config().get_extension().unwrap_or_default());
    subscribers.extend(options.subscribers);
    state.config_mut().set_extension(Arc::new(subscribers));
    let is_registered = state.analyzer().rules.iter().any(|rule| rule.name() == TakeOver::NAME);
    #[cfg(feature = "cloud")]
    if !is_registered {
        state.config_mut().set_extension(Arc::new(Network::default()));
    }
    let memory_limit = budget(&*state).limit();
    Settings::change(state.config_mut().options_mut(), |settings| {
        settings.read_only.0 |= options.is_read_only;
        settings.memory_limit.0 = memory_limit;
    });
    if let Some(location) = &options.warehouse {
        let view_planner = ViewPlanner(|state, text| Box::pin(plan_stored_query(state, text)));
        state.config_mut().set_extension(Arc::new(view_planner));
        Warehouse::install(location, &mut state, context.state_weak_ref())?;
    }
    #[cfg(feature = "distributed")]
    if let Some(workers) = options.workers {
        Distribute::to(workers, state.config_mut());
    }
    if is_registered {
        return Ok(());
    }

    state.config_mut().set_extension(Arc::new(Background::default()));
    state.config_mut().set_extension(Arc::new(HeapWatch::default()));
    state.config_mut().set_extension(Arc::new(ScratchSpace::default()));
    // The check fails on `x IS TRUE` and its like, which only the logical plan knows is never null.
    state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
    let mut builder = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_table_factory("DELTA".to_owned(), Arc::new(TableFactory))
        .with_physical_optimizer_rule(Arc::new(Unseal));
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    GuardedRule::install(rules);
    RestoreMergeInputSort::install(rules);
    BoundMemory::install(rules, FILE_SCANS)?;
    #[cfg(feature = "distributed")]
    rules.push(Arc::new(Distribute));
    rules.push(Arc::new(ShareWork));
    rules.push(Arc::new(EvictCaches(Arc::clone(&state.runtime_env().memory_pool))));
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(TakeOver));
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    SoundOptimizer::install(rules, names_weir_table);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(FieldsInAnyCase));
    let types = builder.type_planner();
    *types = Some(Arc::new(MarkWrittenCasts(types.take())));
    *state = builder.build();
    register_functions(&mut state)?;
    mark_written_array_has(&mut state)?;
    state.register_expr_planner(Arc::new(UnplannableOperands))?;
    state.register_relation_planner(Arc::new(LakeRelations))?;
    state.register_relation_planner(Arc::new(DerivedRelations))
}

/// Plans one statement of Weir's SQL, in a session that has been given to [`register`].
///
/// This takes all that [`SessionContext::sql`] does, and also `CREATE TABLE … LOCATION`, `TEMP`
/// tables and views, `UNDROP`, `ALTER TABLE`, `RESTORE`, `OPTIMIZE`, `REORG`, `VACUUM`,
/// `VERSION AS OF`, `INSERT … BY NAME` and `REPLACE WHERE`, `UPDATE SET *`, `INSERT *`,
/// `UPDATE … FROM`, `DELETE … USING`, assignments to struct fields, `FROM 'file.csv'` and
/// `read_csv`. Unquoted names match whatever their letter case.
/// It makes no table in memory: one that is not `TEMP` needs a location or a warehouse.
///
/// As with DataFusion's own, a statement that defines something has run when this returns. Any
/// other, including one that writes, runs when the frame is collected or streamed.
pub async fn sql(context: &SessionContext, statement: &str) -> Result<DataFrame> {
    Box::pin(crate::sql::run(context, statement, None)).await
}

/// Waits for the checkpoints that the session's commits have left to be written in the background.
///
/// A writer that keeps committing to a large table does not wait for its checkpoints. Call this
/// before the runtime shuts down, or the last may be abandoned. That loses no rows, but the table
/// is slower to open until the next one.
///
/// It also waits for the deletion of what cancelled statements had written to an object store.
pub async fn wait_for_checkpoints(context: &SessionContext) {
    if let Some(background) = context.copied_config().get_extension::<Background>() {
        background.wait().await;
    }
}
