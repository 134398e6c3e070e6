//! The `lake.*` settings.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::extensions_options;
use datafusion::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions, Visit,
};
use datafusion::error::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{bail, error};

extensions_options! {
    /// The settings that `SET lake.<name> = <value>` changes.
    pub(crate) struct Settings {
        /// Text that is kept in the history with each commit. Empty for none.
        pub commit_message: String, default = String::new()
        /// Whether a commit writes a checkpoint when the table's interval calls for one.
        pub auto_checkpoint: bool, default = true
        /// Whether INSERT and MERGE add to the table the columns and fields that it lacks.
        pub merge_schema: bool, default = false
        /// The application that `app_version` belongs to.
        pub app_id: String, default = String::new()
        /// The next write records this for `app_id`, or is skipped if the table has it or a later
        /// one.
        pub app_version: AppVersion, default = AppVersion::default()
        /// How many times a statement tries to commit while other writers get there first.
        pub max_commit_attempts: Attempts, default = Attempts(100)
        /// Whether queries that read no Delta table get Weir's joins, sorts and aggregates too.
        pub bound_all_queries: bool, default = false
        /// Whether queries that read no Delta table follow Weir's rules for what SQL means too.
        pub strict_all_queries: bool, default = false
        /// Whether the partitions of an operator share work and memory, or each runs by itself.
        pub share_work: bool, default = true
        /// How UPDATE and MERGE change each file: auto, vector, rewrite or patch.
        pub update_method: UpdateMethod, default = UpdateMethod::Auto
        /// The size of the files that INSERT, UPDATE and MERGE write, or 0 for the table's own.
        pub target_file_size: u64, default = 0
        /// About the longest that maintenance works between two commits.
        pub maintenance_commit_seconds: u64, default = 30
        /// The most bytes of files that compaction puts through one sort.
        pub max_sort_bytes: u64, default = 32 << 30
        /// How much of the memory limit may be filled with what queries have read of tables' logs.
        pub cache_percent: usize, default = 75
        /// Whether statements use the session's workers, if it has any.
        pub use_workers: bool, default = true
        /// Work on fewer bytes of files than this is not sent to workers.
        pub min_distributed_bytes: u64, default = 32 << 20
        /// The least bytes of files that a worker is given at a time, while there are that many.
        pub min_task_bytes: u64, default = 16 << 20
        /// How long a worker may be silent before its work goes to the others.
        pub worker_timeout_seconds: u64, default = 20
        /// Whether every statement that would write is refused. It cannot be turned off.
        pub read_only: Latch, default = Latch(false)
        /// Whether the statement at hand has been through Weir's parser, and not only DataFusion's.
        pub is_parsed_by_weir: Internal<bool>, default = Internal(false)
        /// Whether the optimizer cuts plans for workers. It is off for a write's queries, which are
        /// cut together with the write.
        pub plans_for_workers: Internal<bool>, default = Internal(false)
        /// The memory limit of the session, for the analysis of statements, which cannot see its pool.
        pub memory_limit: Internal<usize>, default = Internal(usize::MAX)
    }
}

/// The settings as a session has them, with the checks that take more than one of them.
#[derive(Debug, Clone)]
struct Extension(Settings);

impl ConfigExtension for Extension {
    const PREFIX: &'static str = Settings::PREFIX;
}

impl ExtensionOptions for Extension {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let Settings { app_id, app_version, .. } = &self.0;
        if key == "app_id"
            && !["", value].contains(&&**app_id)
            && let Some(version) = *app_version.0.lock()
        {
            bail!(
                InvalidInput,
                "version {version} of '{app_id}' is waiting for a write, and SQL gives a write one \
                 application; run the write first, or SET lake.app_version = '' to give that up"
            );
        }
        ExtensionOptions::set(&mut self.0, key, value)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        self.0.entries()
    }
}

impl Settings {
    pub(crate) const PREFIX: &str = "lake";

    pub(crate) fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Extension>().map(|own| own.0.clone()).unwrap_or_default()
    }

    pub(crate) fn change(options: &mut ConfigOptions, change: impl FnOnce(&mut Self)) {
        let mut settings = Self::of(options);
        change(&mut settings);
        options.extensions.insert(Extension(settings));
    }

    /// Refuses a write in a session that is read-only.
    pub(crate) fn check_writes(&self) -> Result<()> {
        if self.read_only.0 {
            bail!(ReadOnly, "this session is read-only; run the statement in one that is not");
        }
        Ok(())
    }
}

/// A setting that one write uses up. Every copy of the session's settings sees that.
#[derive(Debug, Clone, Default)]
pub(crate) struct AppVersion(pub Arc<Mutex<Option<i64>>>);

impl ConfigField for AppVersion {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        match *self.0.lock() {
            Some(version) => visitor.some(key, version, description),
            None => visitor.none(key, description),
        }
    }

    fn set(&mut self, _: &str, value: &str) -> Result<()> {
        let version = (!value.is_empty()).then(|| value.parse()).transpose().map_err(|_| {
            error!(InvalidInput, "lake.app_version must be a whole number or '', not '{value}'")
        })?;
        *self = Self(Arc::new(Mutex::new(version)));
        Ok(())
    }
}

/// A count that is at least one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attempts(pub u32);

impl ConfigField for Attempts {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        visitor.some(key, self.0, description);
    }

    fn set(&mut self, _: &str, value: &str) -> Result<()> {
        self.0 = value.parse().ok().filter(|&attempts| attempts > 0).ok_or_else(|| {
            error!(InvalidInput, "lake.max_commit_attempts must be 1 or more, not '{value}'")
        })?;
        Ok(())
    }
}

/// The way to change a file wherever that is possible, or `Auto` for the cheapest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum UpdateMethod {
    Auto,
    Vector,
    Rewrite,
    Patch,
}

impl fmt::Display for UpdateMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["auto", "vector", "rewrite", "patch"][*self as usize])
    }
}

impl ConfigField for UpdateMethod {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        visitor.some(key, self, description);
    }

    fn set(&mut self, _: &str, value: &str) -> Result<()> {
        let mut all = [Self::Auto, Self::Vector, Self::Rewrite, Self::Patch].into_iter();
        *self =
            all.find(|method| method.to_string().eq_ignore_ascii_case(value)).ok_or_else(|| {
                error!(
                    InvalidInput,
                    "lake.update_method must be auto, vector, rewrite or patch, not '{value}'"
                )
            })?;
        Ok(())
    }
}

/// A setting that is neither shown nor set by SQL.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Internal<T>(pub T);

impl<T> ConfigField for Internal<T> {
    fn visit<V: Visit>(&self, _: &mut V, _: &str, _: &'static str) {}

    fn set(&mut self, _: &str, _: &str) -> Result<()> {
        bail!(InvalidInput, "there is no such setting")
    }
}

/// A switch that stays on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Latch(pub bool);

impl ConfigField for Latch {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        visitor.some(key, self.0, description);
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let mut is_on = false;
        is_on.set(key, value)?;
        if self.0 && !is_on {
            bail!(ReadOnly, "a session that is read-only stays so; start another to write");
        }
        self.0 = is_on;
        Ok(())
    }
}
