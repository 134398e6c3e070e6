//! Awkward shapes of data and of host, at the size of a benchmark or of a test.

mod app;
mod backfill;
mod digest;
mod features;
mod files;
mod hosts;
mod load;
mod log;
mod maintenance;
mod merge;
mod queries;
mod races;
mod read;
mod sql;
mod write;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use tokio::runtime::Runtime;

pub use self::app::App;
use self::digest::Digest;
use super::kernel;

/// A prime, so that `value * SHUFFLE % n` visits each of `range(n)` in a scattered order.
const SHUFFLE: usize = 1_000_003;

pub fn shapes(size: Size) -> Vec<Shape> {
    let groups = [
        log::shapes,
        write::shapes,
        load::shapes,
        read::shapes,
        merge::shapes,
        queries::shapes,
        sql::shapes,
        features::shapes,
        backfill::shapes,
        maintenance::shapes,
        races::shapes,
        hosts::shapes,
    ];
    groups.into_iter().flat_map(|shapes| shapes(size)).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "the benchmark uses one, and the tests the other")]
pub enum Size {
    Full,
    Small,
}

impl Size {
    fn of(self, full: usize, small: usize) -> usize {
        if self == Self::Full { full } else { small }
    }
}

/// What does a shape's work.
#[derive(Clone, Copy)]
pub enum Host {
    Shell,
    App(App),
}

/// A fixture, some statements, and their right answer. In SQL, `$DIR` is the fixture's folder.
pub struct Shape {
    pub name: String,
    pub host: Host,
    /// The work gets one part in this many of the usual limit.
    pub limit_divisor: usize,
    /// How many times as long the last sixth of the statements may take as the first.
    #[allow(dead_code, reason = "tests time nothing")]
    pub max_slowdown: Option<f64>,
    /// How many times as long the work may take as copying and syncing the table's files.
    #[allow(dead_code, reason = "tests time nothing")]
    pub max_copies: Option<f64>,
    fixture: Vec<Step>,
    work: Vec<String>,
    /// Each with the query that gives the right rows, in DataFusion without Weir.
    checks: Vec<(Found, String)>,
}

enum Step {
    Sql(String),
    Files(Box<dyn Fn(&Path) + Send + Sync>),
}

/// Where an answer is.
enum Found {
    /// The leading columns of what the only statement printed.
    Printed,
    PrintedInOrder,
    /// A table, as delta_kernel reads it.
    Table(&'static str),
    /// A query of Weir's, for tables whose files are absent or too many for delta_kernel.
    Query(String),
}

impl Shape {
    fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            host: Host::Shell,
            limit_divisor: 1,
            max_slowdown: None,
            max_copies: None,
            fixture: vec![],
            work: vec![],
            checks: vec![],
        }
    }

    fn given(mut self, sql: impl Into<String>) -> Self {
        self.fixture.push(Step::Sql(sql.into()));
        self
    }

    fn given_table(self, name: &str, query: &str) -> Self {
        self.given(format!("CREATE TABLE {name} LOCATION '$DIR/{name}' AS {query}"))
    }

    /// The Parquet file `s`.
    fn given_source(self, query: &str) -> Self {
        self.given(format!(
            "COPY ({query}) TO '$DIR/s.parquet' OPTIONS ('format.compression' 'snappy')"
        ))
    }

    /// Adds files to the folder of the table `t`.
    fn given_files(mut self, write: impl Fn(&Path) + Send + Sync + 'static) -> Self {
        self.fixture.push(Step::Files(Box::new(write)));
        self
    }

    fn work(mut self, sql: impl Into<String>) -> Self {
        self.work.push(sql.into());
        self
    }

    fn hosted_by(self, app: App) -> Self {
        Self { host: Host::App(app), ..self }
    }

    fn expect(mut self, found: Found, query: impl Into<String>) -> Self {
        self.checks.push((found, query.into()));
        self
    }

    /// Builds the fixture, with no limit on memory.
    pub fn prepare(&self, folder: &Path) {
        let (runtime, context) = (Runtime::new().unwrap(), with_weir());
        for step in &self.fixture {
            match step {
                Step::Files(write) => write(&folder.join("t")),
                Step::Sql(sql) => runtime.block_on(run(&context, &expand(sql, folder))),
            }
        }
    }

    pub fn statements(&self, folder: &Path) -> Vec<String> {
        self.work.iter().map(|sql| expand(sql, folder)).collect()
    }

    /// The file that the work prints its results to, as CSV.
    pub fn printed(folder: &Path) -> PathBuf {
        folder.join("printed.csv")
    }

    /// The work's warehouse, if the fixture has one.
    pub fn warehouse(folder: &Path) -> Option<String> {
        let path = folder.join("lake");
        path.exists().then(|| path.display().to_string())
    }

    /// Does the work in this process, and gives `timed` the time of each statement.
    pub fn run(&self, folder: &Path, limit: usize, timed: impl FnMut(Duration)) {
        let app = if let Host::App(app) = self.host { app } else { App::LIKE_THE_SHELL };
        app.run(folder, &self.statements(folder), limit, timed);
    }

    /// Says what is wrong with the answer, if anything is.
    pub fn check(&self, folder: &Path) -> Result<(), String> {
        let runtime = Runtime::new().unwrap();
        // Few rows to a batch, since some are a megabyte long.
        let plain = SessionContext::new_with_config(SessionConfig::new().with_batch_size(1024));
        for (found, query) in &self.checks {
            let digest = |rows: SendableRecordBatchStream| {
                let add = async |mut digest: Digest, batch| {
                    digest.extend([batch]);
                    Ok(digest)
                };
                runtime.block_on(rows.try_fold(Digest::default(), add)).unwrap()
            };
            let frame = runtime.block_on(plain.sql(query)).unwrap();
            let columns = frame.schema().fields().len();
            let expected = digest(runtime.block_on(frame.execute_stream()).unwrap());
            let actual = match found {
                Found::Printed | Found::PrintedInOrder => {
                    Digest::of_csv(&Self::printed(folder), columns)
                }
                Found::Table(name) => kernel::read(&folder.join(name)),
                Found::Query(sql) => digest(runtime.block_on(async {
                    let context = with_weir();
                    attach(&context, folder).await;
                    stream(&context, sql).await
                })),
            };
            actual.compare(&expected, matches!(found, Found::PrintedInOrder))?;
        }
        Ok(())
    }
}

/// The statements that attach each table and Parquet file in a folder, under its own name.
pub fn attachments(folder: &Path) -> Vec<String> {
    let attach = |path: PathBuf| {
        let format = match path.extension() {
            None if path.join("_delta_log").exists() => "DELTA",
            Some(extension) if extension == "parquet" => "PARQUET",
            _ => return None,
        };
        let name = path.file_stem()?.display();
        Some(format!(
            "CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{}'",
            path.display()
        ))
    };
    fs::read_dir(folder).unwrap().filter_map(|entry| attach(entry.unwrap().path())).collect()
}

async fn attach(context: &SessionContext, folder: &Path) {
    for statement in attachments(folder) {
        run(context, &statement).await;
    }
}

fn expand(sql: &str, folder: &Path) -> String {
    sql.replace("$DIR", folder.to_str().unwrap())
}

fn with_weir() -> SessionContext {
    let context = SessionContext::new();
    datafusion_weir::register(&context).unwrap();
    context
}

async fn stream(context: &SessionContext, sql: &str) -> SendableRecordBatchStream {
    let start = async { datafusion_weir::sql(context, sql).await?.execute_stream().await };
    start.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

async fn run(context: &SessionContext, sql: &str) {
    let outcome = stream(context, sql).await.try_collect::<Vec<_>>().await;
    outcome.unwrap_or_else(|error| panic!("{sql}: {error}"));
}

/// A query of an `id` for each of `ids`, a `customer`, and a `note` of 32 bytes `repeats` times.
fn orders(ids: &str, repeats: usize, seed: char) -> String {
    format!(
        "SELECT id, id % 1000 AS customer, repeat(md5(concat('{seed}', id)), {repeats}) AS note FROM ({ids}) AS ids(id)"
    )
}

fn in_order(rows: usize) -> String {
    format!("SELECT value FROM range({rows})")
}

fn shuffled(rows: usize) -> String {
    format!("SELECT value * {SHUFFLE} % {rows} AS value FROM range({rows})")
}

/// `count` things, separated by commas.
fn list(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect::<Vec<_>>().join(", ")
}
