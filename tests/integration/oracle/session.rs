//! Weir over the tables, in memory, and what its errors mean for a case.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion_weir::{Error, ErrorKind};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::{Builder, Runtime};

use super::rows::Rows;
use super::tables::TABLES;
use super::tree::Dialect;
use super::{Failure, Stop};
use crate::support::Lake;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Phrases, in lower case, of the errors that a valid statement may give for some values.
const DATA_ERRORS: [(&str, &[&str]); 3] = [
    ("overflow", &["overflow", "too large to store", "too small to store", "out of range"]),
    ("division by zero", &["by zero"]),
    ("failed cast", &["cast error", "cannot cast", "can't cast", "does not fit"]),
];
/// Phrases of errors that are bugs, even if they also have a phrase of a data error.
const BUGS: [&str; 4] = ["internal error", "nanosecond", "timestamp(ns", "not supported"];

pub struct Session {
    lake: Lake,
    store: Arc<InMemory>,
    runtime: Runtime,
    zone: Cell<&'static str>,
    statements: Cell<u64>,
    scratch_tables: Cell<u64>,
}

impl Session {
    pub fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (lake, store) = (runtime.block_on(async { Lake::new() }), Arc::new(InMemory::new()));
        lake.context.register_object_store(&"memory://lake".parse().unwrap(), store.clone());
        let (zone, statements, scratch_tables) = Default::default();
        let session = Self { lake, store, runtime, zone, statements, scratch_tables };
        for table in TABLES {
            table.script(Dialect::Weir).iter().for_each(|sql| session.set_up(sql));
        }
        session
    }

    /// Runs `body` with even the smallest jobs going to workers, which the first call starts.
    #[cfg(feature = "distributed")]
    pub fn on_workers<T>(&self, body: impl FnOnce() -> T) -> T {
        let config = self.lake.context.copied_config();
        if config.get_extension::<datafusion_weir::Workers>().is_none() {
            let (_runtime, mut pool) =
                (self.runtime.enter(), crate::support::workers::Pool::default());
            for worker in [Lake::new(), Lake::new()] {
                worker
                    .context
                    .register_object_store(&"memory://lake".parse().unwrap(), self.store.clone());
                pool.add(&worker, |worker| worker);
            }
            self.lake.clone().using(pool.workers()).in_small_tasks();
        }
        self.set_up("SET lake.use_workers = true");
        let result = body();
        self.set_up("SET lake.use_workers = false");
        result
    }

    /// How many statements under test have run, including those run to shrink a failure.
    pub fn statements(&self) -> u64 {
        self.statements.get()
    }

    pub fn zone(&self) -> &'static str {
        self.zone.get()
    }

    pub fn set_zone(&self, zone: &'static str) {
        self.set_up(&format!("SET datafusion.execution.time_zone = '{zone}'"));
        self.zone.set(zone);
    }

    /// Runs a statement that is not under test, and must succeed.
    pub fn set_up(&self, sql: &str) {
        let result = self.runtime.block_on(self.lake.batches(sql));
        result.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// Runs a statement through `datafusion_weir::sql`.
    pub fn run(&self, sql: &str) -> Result<Rows, Stop> {
        self.watch(sql, self.lake.batches(sql))?.map_err(|error| judge(sql, &error))
    }

    /// Runs a statement through DataFusion's own entry, whose planner may refuse it.
    pub fn run_plain(&self, sql: &str) -> Result<Rows, Stop> {
        let context = &self.lake.context;
        let statement = async { context.sql(sql).await?.collect().await };
        self.watch(sql, statement)?.map_err(|error| match error.find_root() {
            DataFusionError::Plan(why) => {
                Stop::Skip(format!("refused by plain sql: {}", gist(why)))
            }
            _ => judge(&format!("{sql} -- plain"), &error),
        })
    }

    /// Gives `body` a new location, which has a copy of the table `original` if one is named.
    /// Afterwards the table `t0` is dropped and the location is emptied, so no log grows.
    pub fn with_scratch<T>(&self, original: Option<&str>, body: impl FnOnce(&str) -> T) -> T {
        let folder =
            format!("scratch{}", self.scratch_tables.replace(self.scratch_tables.get() + 1));
        if let Some(original) = original {
            for file in self.files(original) {
                let copy = Path::parse(file.as_ref().replacen(original, &folder, 1)).unwrap();
                self.runtime.block_on(self.store.copy(&file, &copy)).unwrap();
            }
        }
        let result = body(&format!("memory://lake/{folder}"));
        self.set_up("DROP TABLE IF EXISTS t0");
        for file in self.files(&folder) {
            self.runtime.block_on(self.store.delete(&file)).unwrap();
        }
        result
    }

    fn files(&self, folder: &str) -> Vec<Path> {
        let files = self.store.list(Some(&folder.into())).map_ok(|object| object.location);
        self.runtime.block_on(files.try_collect()).unwrap()
    }

    /// Runs a statement, and makes a failure of a panic or a hang.
    fn watch(
        &self,
        sql: &str,
        statement: impl Future<Output = Result<Vec<RecordBatch>>>,
    ) -> Result<Result<Rows>, Stop> {
        self.statements.update(|count| count + 1);
        let statement = async { tokio::time::timeout(TIMEOUT, statement).await };
        match catch_unwind(AssertUnwindSafe(|| self.runtime.block_on(statement))) {
            Ok(Ok(result)) => Ok(result.map(|batches| Rows::new(sql, &batches))),
            Ok(Err(_)) => Err(error_failure(sql, "timed out")),
            Err(panic) => {
                let formatted = panic.downcast_ref::<String>().map(String::as_str);
                let message = formatted.or(panic.downcast_ref().copied()).unwrap_or_default();
                Err(error_failure(sql, &format!("panic: {message}")))
            }
        }
    }
}

/// Decides whether an error skips its case or fails it.
fn judge(sql: &str, error: &DataFusionError) -> Stop {
    let text = error.to_string().to_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    if ErrorKind::of(error) == Some(ErrorKind::Unsupported) && !text.contains("internal error") {
        let refuser = if Error::find(error).is_some() { "Weir" } else { "DataFusion" };
        return Stop::Skip(format!(
            "refused by {refuser}: {}",
            gist(&error.find_root().to_string())
        ));
    }
    match DATA_ERRORS.iter().find(|(_, phrases)| has_any(phrases)) {
        Some((reason, _)) if !has_any(&BUGS) => Stop::Skip((*reason).to_owned()),
        _ => error_failure(sql, &error.find_root().to_string()),
    }
}

pub fn error_failure(sql: &str, message: &str) -> Stop {
    Stop::Fail(Failure { symptom: gist(message), details: format!("  {sql}\n    {message:.600}") })
}

/// The first words of a message, without names and numbers.
pub fn gist(message: &str) -> String {
    let is_plain = |word: &&str| word.trim_end_matches(':').chars().all(char::is_alphabetic);
    let words = message.lines().next().unwrap_or_default().split_whitespace().filter(is_plain);
    Vec::from_iter(words.take(14)).join(" ")
}
