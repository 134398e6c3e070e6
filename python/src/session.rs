//! A session: a memory limit, the threads that keep to it, and the tables that have names.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use datafusion_weir::{Options, SessionBuilder, Workers, wait_for_checkpoints};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::engine::{Engine, Owned};
use crate::error::{Kind, failure, raise};
use crate::logs;
use crate::source::Source;
use crate::stream_table::StreamTable;

#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Session(Mutex<Option<Arc<Owned<SessionContext>>>>);

impl Session {
    pub(crate) fn context(&self) -> PyResult<Arc<Owned<SessionContext>>> {
        self.0.lock().clone().ok_or_else(|| raise(Kind::InvalidInput, "the connection is closed"))
    }
}

/// The attributes of Python's `WorkerOptions`.
#[derive(FromPyObject)]
struct WorkerOptions {
    addresses: Vec<String>,
    token: String,
    authority: Option<String>,
    no_tls: bool,
}

impl WorkerOptions {
    fn into_workers(self) -> datafusion::error::Result<Workers> {
        let workers = Workers::new(self.addresses, &self.token)?;
        Ok(match self.authority {
            Some(authority) => workers.with_tls(authority),
            None if self.no_tls => workers.without_tls(),
            None => workers,
        })
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        warehouse: Option<String>,
        memory_limit: Option<usize>,
        threads: Option<NonZeroUsize>,
        spill_dir: Option<PathBuf>,
        max_spill: Option<u64>,
        read_only: bool,
        workers: Option<WorkerOptions>,
    ) -> PyResult<Self> {
        logs::start();
        let threads = threads.map_or_else(std::thread::available_parallelism, Ok)?;
        let options = warehouse.into_iter().fold(Options::new(), Options::with_warehouse);
        let workers = workers.map(WorkerOptions::into_workers).transpose().map_err(failure)?;
        let options = workers.into_iter().fold(options, Options::with_workers);
        let mut builder =
            SessionBuilder::new(options.with_read_only(read_only)).with_threads(threads);
        builder = memory_limit.into_iter().fold(builder, SessionBuilder::with_memory_limit);
        builder = spill_dir.into_iter().fold(builder, SessionBuilder::with_spill_dir);
        builder = max_spill.into_iter().fold(builder, SessionBuilder::with_max_spill);
        let context = Engine::start(threads)?.own(builder.build().map_err(failure)?);
        Ok(Self(Mutex::new(Some(Arc::new(context)))))
    }

    /// Gives Python data a name, in place of any that had it. With no data, frees the name.
    fn register(&self, py: Python, name: &str, source: Option<&Source>) -> PyResult<()> {
        let (context, name) = (self.context()?, TableReference::bare(name));
        let (caller, table) = (Caller::new(&context.engine, None), source.map(Source::table));
        let work = async move {
            if context.table_exist(name.clone())? {
                if !context.table_provider(name.clone()).await?.is::<StreamTable>() {
                    return Ok(false);
                }
                context.deregister_table(name.clone())?;
            }
            let register = |table: Arc<dyn TableProvider>| context.register_table(name, table);
            table.map(register).transpose().map(|_| true)
        };
        match caller.wait(py, work)?.map_err(failure)? {
            true => Ok(()),
            false => Err(raise(Kind::InvalidInput, "a table or view has that name; use another")),
        }
    }

    /// Each setting that has a value.
    fn settings(&self) -> PyResult<Vec<(String, String)>> {
        let entries = self.context()?.state_ref().read().config_options().entries();
        // DataFusion lists an extension's settings without their prefix.
        let full = |key: String| if key.contains('.') { key } else { format!("lake.{key}") };
        Ok(entries.into_iter().filter_map(|own| Some((full(own.key), own.value?))).collect())
    }

    fn set(&self, name: &str, value: &str) -> PyResult<()> {
        let state = self.context()?.state_ref();
        state.write().config_mut().options_mut().set(name, value).map_err(failure)
    }

    /// Waits for the work that commits have left in the background. The threads and the spill files go
    /// once every result has been dropped too. If the interpreter `is_exiting`, running calls are cancelled.
    fn close(&self, py: Python, is_exiting: bool) -> PyResult<()> {
        let Some(context) = self.0.lock().take() else { return Ok(()) };
        context.engine.is_exiting.store(is_exiting, Ordering::Relaxed);
        let own = SessionContext::clone(&context);
        Caller::new(&context.engine, None).wait(py, async move { wait_for_checkpoints(&own).await })
    }
}
