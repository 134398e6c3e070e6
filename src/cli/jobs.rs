//! The subcommands.

use clap::CommandFactory;

use super::args::{Args, Job, Maintain, OutputFormat};
use super::failure::Failure;
use super::quote::literal;
use super::shell::Shell;
use super::warehouse::{for_each_table, print_for_each_table};
use super::{health, output};

#[cfg_attr(not(feature = "distributed"), expect(unused_variables))]
pub(super) fn run(job: &Job, args: &Args, shell: &Shell) -> Result<(), Failure> {
    match job {
        #[cfg(feature = "distributed")]
        Job::Worker(own) => serve(own.worker(&args.workers, &shell.context)?, own.listen, shell),
        Job::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(*shell, &mut Args::command(), "weir", &mut script);
            output::write(&script)
        }
        Job::Health { table } if shell.style.format == OutputFormat::Table => {
            let draw = |table: &str| {
                output::write(shell.work(health::report(&shell.context, table))?.as_bytes())
            };
            match table {
                Some(table) => draw(table),
                None => {
                    for_each_table(shell, |table| draw(table).and_then(|()| output::write(b"\n")))
                }
            }
        }
        Job::Health { table } => print(table.as_deref(), health::summary, shell),
        Job::Maintain(own) => {
            print(own.table.as_deref(), |table| own.query(table, shell.style.is_fitted()), shell)
        }
    }
}

/// Prints the rows of a query of one table, or of each table of the warehouse.
fn print(
    table: Option<&str>,
    query: impl Fn(&str) -> String,
    shell: &Shell,
) -> Result<(), Failure> {
    let Some(table) = table else { return print_for_each_table(shell, query) };
    // The user wrote no SQL for an error to point at.
    shell.work(async {
        let rows = crate::sql(&shell.context, &query(table)).await?.execute_stream().await?;
        shell.style.print(rows, true, &shell.context).await.map(drop)
    })
}

/// Runs tasks until a signal comes.
#[cfg(feature = "distributed")]
fn serve(
    worker: crate::Worker,
    address: std::net::SocketAddr,
    shell: &Shell,
) -> Result<(), Failure> {
    let outcome = shell.work(async {
        let (address, server) = worker.serve(address)?;
        output::write(format!("Listening on {address}\n").as_bytes())?;
        Ok(server.await?)
    });
    if matches!(outcome, Err(Failure::Interrupted)) { Ok(()) } else { outcome }
}

impl Maintain {
    fn query(&self, table: &str, is_brief: bool) -> String {
        let options = [
            ("dry_run", Some(self.dry_run.to_string())),
            ("steps", (!self.steps.is_empty()).then(|| self.steps.join(","))),
            ("target_size", self.target_size.map(|size| size.to_string())),
            ("filter", self.filter.clone()),
            ("retain_hours", self.retain_hours.map(|hours| hours.to_string())),
            ("max_seconds", self.max_seconds.map(|seconds| seconds.to_string())),
        ];
        let option = |(name, value): (&str, Option<String>)| {
            Some(format!(", {name} => {}", literal(&value?)))
        };
        let options: String = options.into_iter().filter_map(option).collect();
        let brief = "step, seconds, files, files_written AS written, deleted_rows_after AS deleted_rows, note";
        let columns = if is_brief { brief } else { "*" };
        format!("SELECT {columns} FROM lake_maintain({}{options})", literal(table))
    }
}
