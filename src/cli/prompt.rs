//! The prompt.

use std::path::PathBuf;
use std::time::Instant;

use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::complete::{Candidates, candidates};
use super::failure::Failure;
use super::script::{Splitter, Statement};
use super::shell::Shell;
use super::status::say;
use super::units::count;

const HISTORY_ENTRIES: usize = 1000;
const HELP: &str = "\
End each statement with a semicolon. Tab completes, Ctrl-R searches the history,
Ctrl-C cancels, and Ctrl-D leaves.

  SELECT * FROM 'orders.csv';     read a file, a glob, or a table's path
  CREATE TABLE t LOCATION 'path' AS SELECT * FROM 'orders.csv';
  CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 'path or URL';
  MERGE INTO t USING 'new.csv' s ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
  DESCRIBE t;  DESCRIBE HISTORY t;  SELECT * FROM t VERSION AS OF 3;
  SELECT * FROM lake_health('t');  SELECT * FROM lake_maintain('t');
  DROP TABLE t;                   deletes its folder if it is in the warehouse

  .tables          list the tables
  .rows N          show at most N rows, or all with 0
  .timer on|off    say how long each statement took
  .help  .quit";
const TABLES: &str = "SELECT table_name AS name, table_type AS type FROM information_schema.tables
    WHERE table_schema <> 'information_schema' ORDER BY 1;";

/// Reads and runs statements until the user leaves.
pub(super) fn run(shell: &Shell) -> Result<(), Failure> {
    let config = Config::builder().completion_type(CompletionType::List);
    let mut editor = Editor::with_config(config.max_history_size(HISTORY_ENTRIES)?.build())?;
    editor.set_helper(Some(PromptHelper(shell)));
    // The prompt works without its history, as when the home folder is read-only.
    let history = history_file();
    let _ = history.as_ref().map(|path| editor.load_history(path));
    say(format_args!("Weir {}. Enter .help for help.", env!("CARGO_PKG_VERSION")));
    let mut is_timed = true;
    loop {
        let entry = match editor.readline("weir> ") {
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Interrupted) => continue,
            entry => entry?,
        };
        let mut statements = Splitter::default().push(&entry);
        if !statements.iter().any(Statement::may_have_secrets)
            && editor.add_history_entry(&entry)?
        {
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        if let Some(words) = command(&entry) {
            statements.clear();
            match words[..] {
                ["quit" | "exit" | "q"] => return Ok(()),
                ["help" | "h" | "?"] => say(HELP),
                ["tables"] => statements = Splitter::default().push(TABLES),
                ["timer", switch @ ("on" | "off")] => is_timed = switch == "on",
                ["rows", rows] if let Ok(rows) = rows.parse() => shell.style.max_rows.set(rows),
                _ => say("Error: there is no such command; enter .help for the list"),
            }
        }
        match statements.iter().try_for_each(|statement| execute(shell, statement, is_timed)) {
            Err(closed @ Failure::OutputClosed) => return Err(closed),
            Err(failure) => say(format_args!("Error: {failure}")),
            Ok(()) => {}
        }
    }
}

fn execute(shell: &Shell, statement: &Statement, is_timed: bool) -> Result<(), Failure> {
    let started = Instant::now();
    let rows = shell.execute(statement, None)?.map_or("Done".to_owned(), |rows| count(rows, "row"));
    if is_timed {
        say(format_args!("{rows} in {:.3} s", started.elapsed().as_secs_f64()));
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    match std::env::var_os("WEIR_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(std::env::home_dir()?.join(".weir_history")),
    }
}

/// The words of an entry that is for the shell itself.
fn command(entry: &str) -> Option<Vec<&str>> {
    let entry = entry.trim().trim_end_matches(';');
    let is_bare = ["help", "?", "quit", "exit"].contains(&entry);
    Some(entry.strip_prefix(['.', '\\']).or(is_bare.then_some(entry))?.split_whitespace().collect())
}

/// Completes words, and keeps an entry open for editing until its statement has ended.
struct PromptHelper<'a>(&'a Shell);

impl Validator for PromptHelper<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut splitter = Splitter::default();
        splitter.push(context.input());
        let is_open = splitter.is_in_statement() && command(context.input()).is_none();
        Ok(if is_open { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

impl Completer for PromptHelper<'_> {
    type Candidate = Pair;

    fn complete(&self, entry: &str, at: usize, _: &Context) -> rustyline::Result<Candidates> {
        candidates(self.0, entry, at)
    }
}

impl Hinter for PromptHelper<'_> {
    type Hint = String;
}

impl Highlighter for PromptHelper<'_> {}

impl Helper for PromptHelper<'_> {}
