//! Making a session of Weir's own, for an application that has none.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::register::{Options, register_with};
use crate::catalog::Warehouse;
use crate::engine::memory::default_memory_limit;
use crate::error::bail;
use crate::error::error;
use crate::settings::Settings;

/// Makes a session like the shell's. Its memory limit, and Weir's rules for what SQL means, cover
/// all of its queries, whatever they read. Names keep their letter case, as Delta's do.
///
/// To add Weir to a session that you have configured yourself, use [`register`](crate::register).
///
/// ```
/// use datafusion_weir::{Options, SessionBuilder};
///
/// # #[tokio::main]
/// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let location = folder.path().to_str().unwrap();
/// let context = SessionBuilder::new(Options::new().with_warehouse(location))
///     .with_memory_limit(256 << 20)
///     .build()?;
/// datafusion_weir::sql(&context, "CREATE TABLE t AS SELECT * FROM range(500)").await?;
/// assert_eq!(context.table("t").await?.count().await?, 500);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Default)]
pub struct SessionBuilder {
    options: Options,
    memory_limit: Option<usize>,
    threads: Option<NonZeroUsize>,
    spill_dir: Option<PathBuf>,
    max_spill: Option<u64>,
}

impl SessionBuilder {
    /// The session will be registered with `options`.
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// The bytes of its memory pool. The default is [`default_memory_limit`].
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// How many partitions a statement has. The default is one for each core.
    pub fn with_threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// The folder for what does not fit in memory, which is made if need be. The default is the
    /// system's temporary folder.
    pub fn with_spill_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spill_dir = Some(folder.into());
        self
    }

    /// The most bytes to spill. The default is no limit.
    pub fn with_max_spill(mut self, bytes: u64) -> Self {
        self.max_spill = Some(bytes);
        self
    }

    /// Makes the session.
    pub fn build(self) -> Result<SessionContext> {
        let max_spill = self.max_spill.unwrap_or(u64::MAX);
        let mut disk = DiskManager::builder().with_max_temp_directory_size(max_spill);
        if let Some(folder) = self.spill_dir {
            std::fs::create_dir_all(&folder).map_err(|cause| {
                error!(Storage, "cannot make the spill folder '{}': {cause}", folder.display())
            })?;
            disk.set_mode(DiskManagerMode::Directories(vec![folder]));
        }
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_limit(self.memory_limit.unwrap_or_else(default_memory_limit), 1.0)
            .with_disk_manager_builder(disk);

        let mut config = SessionConfig::new().with_information_schema(true);
        if let Some(threads) = self.threads {
            config = config.with_target_partitions(threads.get());
        }
        let options = config.options_mut();
        // Weir's SQL finds a name in any letter case.
        options.sql_parser.enable_ident_normalization = false;
        // DataFusion loads each byte range of a split Arrow file whole, but streams an unsplit one.
        options.optimizer.repartition_file_scans = false;
        // Round-robin repartitioning keeps several batches alive for each thread, whatever their
        // size. Tables are read and written on every core without it.
        options.optimizer.enable_round_robin_repartition = false;
        Settings::change(options, |settings| {
            (settings.strict_all_queries, settings.bound_all_queries) = (true, true);
        });

        let state = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(runtime.build_arc()?);
        let context = SessionContext::new_with_state(state.build());
        register_with(&context, self.options).map(|()| context)
    }
}

/// The names of the tables in a session's warehouse, as [`Table::find`](crate::Table::find) and the table
/// functions take them. After them comes an error for each folder that cannot be read.
pub async fn warehouse_tables(context: &SessionContext) -> Result<Vec<Result<String>>> {
    let Some(warehouse) = Warehouse::of(&context.state()) else {
        bail!(InvalidInput, "the session has no warehouse; give it one, or name a table");
    };
    let failures = warehouse.list_all().await?.into_iter().map(Err);
    Ok(warehouse.tables().iter().map(|name| Ok(name.to_quoted_string())).chain(failures).collect())
}
