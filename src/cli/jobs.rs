//! The subcommands.

use clap::CommandFactory;

use super::args::{Args, Job, Maintain, OutputFormat};
use super::failure::Failure;
use super::quote::literal;
use super::shell::Shell;
use super::{health, output};

#[cfg_attr(not(feature = "distributed"), expect(unused_variables))]
pub(super) fn run(job: &Job, args: &Args, shell: &Shell) -> Result<(), Failure> {
    let query = match job {
        #[cfg(feature = "distributed")]
        Job::Worker(own) => {
            return serve(own.worker(&args.workers, &shell.context)?, own.listen, shell);
        }
        Job::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(*shell, &mut Args::command(), "weir", &mut script);
            return output::write(&script);
        }
        Job::Health { table } if shell.style.format == OutputFormat::Table => {
            return output::write(shell.work(health::report(&shell.context, table))?.as_bytes());
        }
        Job::Health { table } => health::summary(table),
        Job::Maintain(maintain) => maintain.query(shell.style.is_fitted()),
    };
    // The user wrote no SQL for an error to point at.
    shell.work(async {
        let rows = crate::sql(&shell.context, &query).await?.execute_stream().await?;
        shell.style.print(rows, true).await.map(drop)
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
    fn query(&self, is_brief: bool) -> String {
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
        format!("SELECT {columns} FROM lake_maintain({}{options})", literal(&self.table))
    }
}
