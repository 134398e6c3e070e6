//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum};

/// Query, change and maintain Delta Lake tables in SQL, inside a memory limit.
///
/// With neither -c nor -f, statements are read from standard input. The first statement that
/// fails ends a script, with status 1.
#[derive(Debug, Parser)]
#[command(name = "weir", version)]
pub(crate) struct Args {
    /// Statements to run, separated by semicolons
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,

    /// A file of statements to run
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The memory to stay within, such as 256MiB [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// How many threads do the work [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Where to put what does not fit in memory [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,

    /// The most disk to use for that [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_spill: Option<usize>,

    /// Refuse every statement that would write
    #[arg(long)]
    pub read_only: bool,

    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,

    /// The commands and files, in the order given.
    #[arg(skip)]
    pub scripts: Vec<Script>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// Aligned columns
    Table,
    /// Comma-separated values, with a header
    Csv,
    /// One JSON object a line
    Json,
}

#[derive(Debug)]
pub(crate) enum Script {
    Text(String),
    File(PathBuf),
}

impl Args {
    /// Reads the process's arguments. Bad usage ends it with status 2.
    pub(crate) fn from_command_line() -> Self {
        let matches = Self::command().get_matches();
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let commands =
            positions(&matches, "commands").zip(args.commands.drain(..).map(Script::Text));
        let files = positions(&matches, "files").zip(args.files.drain(..).map(Script::File));
        let mut scripts: Vec<_> = commands.chain(files).collect();
        scripts.sort_by_key(|(position, _)| *position);
        args.scripts = scripts.into_iter().map(|(_, script)| script).collect();
        args
    }
}

fn positions<'a>(matches: &'a ArgMatches, id: &str) -> impl Iterator<Item = usize> + use<'a> {
    matches.indices_of(id).into_iter().flatten()
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = datafusion_weir::parse_size(text).and_then(|bytes| usize::try_from(bytes).ok());
    bytes.ok_or("expected a positive size, such as 256MiB or 2GB")
}
