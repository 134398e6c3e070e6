//! The command line.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::num::NonZeroU16;
use std::path::PathBuf;

use crate::Step;
use clap::builder::{FalseyValueParser, PossibleValuesParser};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use itertools::Itertools;

#[cfg(feature = "distributed")]
use super::workers::{Serve, WorkerFlags};

const EXAMPLES: &str = "\
Examples:
  Open a prompt, with each folder under ./lake as a table:
    weir --warehouse lake

  Make a table of some files:
    weir --warehouse lake -c \"CREATE TABLE orders AS SELECT * FROM 'orders/*.csv'\"

  Export a query of a table that is named by its path:
    weir --format csv -c \"SELECT * FROM 'lake/orders' WHERE amount > 100\" > large.csv

  Run a script from cron, in 1 GiB, with a log:
    weir --warehouse s3://bucket/lake --memory-limit 1GiB --log weir.log --param day=2025-01-31 -f nightly.sql

  See what a table needs, and do it:
    weir health lake/orders
    weir maintain lake/orders --memory-limit 256MiB

  Do that for every table:
    weir --warehouse lake maintain";

/// Query, change and maintain Delta Lake tables in SQL, inside a memory limit.
///
/// With neither -c nor -f, statements are read from standard input, at a prompt if that is a
/// terminal. The first statement that fails ends a script, with status 1. A script that is not
/// piped is parsed whole before any of it runs.
#[derive(Debug, Parser)]
#[command(name = "weir", version, after_help = EXAMPLES)]
pub(super) struct Args {
    /// Statements to run, separated by semicolons
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,

    /// A file of statements to run
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The text that $NAME stands for in statements, wherever a literal can be
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_parameter)]
    pub parameters: Vec<(String, String)>,

    /// The path or URL of a folder that keeps tables, schemas and views
    #[arg(long, global = true, env = "WEIR_WAREHOUSE", value_name = "URL")]
    pub warehouse: Option<String>,

    /// The memory to stay within, such as 256MiB [default: half of the machine's]
    #[arg(long, global = true, env = "WEIR_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// How many threads do the work [default: one for each core]
    #[arg(long, global = true, env = "WEIR_THREADS", value_name = "N")]
    pub threads: Option<NonZeroU16>,

    /// Where to put what does not fit in memory [default: the temporary folder]
    #[arg(long, global = true, env = "WEIR_SPILL_DIR", value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,

    /// The most disk to use for that [default: no limit]
    #[arg(long, global = true, env = "WEIR_MAX_SPILL", value_name = "SIZE", value_parser = parse_size)]
    pub max_spill: Option<usize>,

    /// Refuse every statement that would write
    #[arg(long, global = true, env = "WEIR_READ_ONLY", value_parser = FalseyValueParser::new())]
    pub read_only: bool,

    /// How to print results
    #[arg(long, global = true, env = "WEIR_FORMAT", value_enum, default_value_t = OutputFormat::Table)]
    pub format: OutputFormat,

    /// The most rows of a table to show on a terminal, or 0 for all
    #[arg(long, global = true, env = "WEIR_MAX_ROWS", value_name = "N", default_value_t = 40)]
    pub max_rows: usize,

    /// Log the start and end of each step to standard error
    #[arg(short, long, global = true, env = "WEIR_VERBOSE", value_parser = FalseyValueParser::new())]
    pub verbose: bool,

    /// Append that log, and warnings, to a file instead, and show no progress
    #[arg(long, global = true, env = "WEIR_LOG", value_name = "FILE")]
    pub log: Option<PathBuf>,

    #[cfg(feature = "distributed")]
    #[command(flatten)]
    pub workers: WorkerFlags,

    #[command(subcommand)]
    pub job: Option<Job>,

    /// The commands and files, in the order given.
    #[arg(skip)]
    pub scripts: Vec<Script>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Job {
    /// Draw a table's file sizes and deleted rows, and say what it needs
    Health {
        /// A path, a URL, or a name in the warehouse [default: all of its tables]
        table: Option<String>,
    },
    /// Drop a table's deleted rows, join its small files, checkpoint it and vacuum it
    Maintain(Maintain),
    /// Run the tasks of other shells' statements; needs WEIR_WORKER_TOKEN
    #[cfg(feature = "distributed")]
    Worker(Serve),
    /// Print the script that completes weir's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, clap::Args)]
pub(super) struct Maintain {
    /// A path, a URL, or a name in the warehouse [default: all of its tables]
    pub table: Option<String>,

    /// Say what would be done, and do nothing
    #[arg(long)]
    pub dry_run: bool,

    /// The steps to run, with commas between them [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Step::ALL.iter().map(|step| step.name())))]
    pub steps: Vec<String>,

    /// The size of the files to write [default: the table's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub target_size: Option<usize>,

    /// A condition that chooses the partitions to rewrite and compact
    #[arg(long, value_name = "SQL", requires = "table")]
    pub filter: Option<String>,

    /// How long vacuum keeps the files of earlier versions [default: the table's]
    #[arg(long, value_name = "N")]
    pub retain_hours: Option<f64>,

    /// Commit what is done and stop, after this long on a table
    #[arg(long, value_name = "N")]
    pub max_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum OutputFormat {
    /// Aligned columns
    Table,
    /// Comma-separated values, with a header
    Csv,
    /// One JSON object a line
    Json,
    /// An Arrow IPC stream of one result
    Arrow,
    /// A Parquet file of one result
    Parquet,
}

impl OutputFormat {
    pub(super) fn is_binary(self) -> bool {
        matches!(self, Self::Arrow | Self::Parquet)
    }
}

#[derive(Debug)]
pub(super) enum Script {
    Text(String),
    File(PathBuf),
}

impl Args {
    /// Reads the arguments. Bad usage ends the process with status 2.
    pub(super) fn from_command_line(arguments: impl IntoIterator<Item = OsString>) -> Self {
        let matches = Self::command().get_matches_from(arguments);
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let positions = |id: &str| matches.indices_of(id).into_iter().flatten();
        let commands = positions("commands").zip(args.commands.drain(..).map(Script::Text));
        let files = positions("files").zip(args.files.drain(..).map(Script::File));
        let scripts = commands.chain(files).sorted_by_key(|(position, _)| *position);
        args.scripts = scripts.map(|(_, script)| script).collect();
        args.warehouse.take_if(|location| location.is_empty());
        if let Some(message) = args.conflict() {
            Self::command().error(ErrorKind::ArgumentConflict, message).exit();
        }
        args
    }

    fn conflict(&self) -> Option<String> {
        let lacks_table = matches!(
            self.job,
            Some(Job::Health { table: None } | Job::Maintain(Maintain { table: None, .. }))
        );
        if self.job.is_some() && !(self.scripts.is_empty() && self.parameters.is_empty()) {
            Some("-c, -f and --param cannot be used with a subcommand".into())
        } else if lacks_table && self.warehouse.is_none() {
            Some("name a table, or give --warehouse for all of its tables".into())
        } else if self.format.is_binary() && std::io::stdout().is_terminal() {
            Some(
                "Arrow and Parquet are not for a terminal; send the output to a file or a pipe"
                    .into(),
            )
        } else {
            let twice = self.parameters.iter().map(|(name, _)| name).duplicates().next()?;
            Some(format!("--param {twice} is given twice"))
        }
    }
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = crate::parse_size(text).and_then(|bytes| usize::try_from(bytes).ok());
    bytes.ok_or("expected a positive size, such as 256MiB or 2GB")
}

fn parse_parameter(text: &str) -> Result<(String, String), &'static str> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let parts = text.split_once('=').filter(|(name, _)| is_name(name));
    parts
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected a name, = and a value, such as day=2025-01-31")
}
