//! Runs each awkward shape in a process of its own, checks its answer, and prints a table of times
//! and peak memory.
//!
//! `cargo bench --bench shapes` runs them all, and `cargo bench --bench shapes -- merge hosts`
//! those whose names hold one of the words. Fixtures go in the temporary folder, one at a time.
#![allow(missing_docs, unreachable_pub, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../tests/integration/support/kernel.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod kernel;
mod workloads;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use nix::sys::resource::{Resource, UsageWho, getrusage, setrlimit};
use tempfile::TempDir;

use crate::workloads::{Host, Shape, Size, attachments, shapes};

/// What a process may take beyond its limit.
const ALLOWANCE_MIB: usize = 128;
const MAX_OPEN_FILES: u64 = 256;

#[derive(Parser)]
struct Args {
    /// Run only the shapes whose names hold one of these.
    words: Vec<String>,
    /// The memory limit, in MiB.
    #[arg(long, default_value_t = 256)]
    limit: usize,
    /// Keep each fixture, as it was before its work, in a folder under this one.
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Do the work of the one shape that is named, on the fixture in this folder.
    #[arg(long, hide = true)]
    work_in: Option<PathBuf>,
    /// The same in a child process, and print its milliseconds and peak KiB.
    #[arg(long, hide = true)]
    measure_in: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let named =
        || shapes(Size::Full).into_iter().find(|shape| shape.name == args.words[0]).unwrap();
    if let Some(folder) = &args.work_in {
        work(&named(), folder, args.limit);
        return ExitCode::SUCCESS;
    }
    if let Some(folder) = &args.measure_in {
        return measure(&named(), folder, args.limit);
    }

    println!("| Shape | Seconds | Peak MiB | Notes |\n|---|---|---|---|");
    let is_wanted = |shape: &&Shape| {
        let name = shape.name.to_lowercase();
        args.words.is_empty() || args.words.iter().any(|word| name.contains(&word.to_lowercase()))
    };
    let all = shapes(Size::Full);
    let outcomes: Vec<bool> =
        all.iter().filter(is_wanted).map(|shape| report(shape, &args)).collect();
    let held = outcomes.iter().filter(|&&holds| holds).count();
    println!("\n{held} of {} hold", outcomes.len());
    if held == outcomes.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a shape's row of the table, and says whether it keeps the promise.
fn report(shape: &Shape, args: &Args) -> bool {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path();
    match &args.keep {
        None => shape.prepare(folder),
        Some(kept) => {
            let kept = kept.join(shape.name.replace(|c: char| !c.is_alphanumeric(), "-"));
            if !kept.exists() {
                fs::create_dir_all(&kept).unwrap();
                shape.prepare(&kept);
            }
            let copy = Command::new("cp").arg("-R").arg(kept.join(".")).arg(folder).status();
            assert!(copy.unwrap().success());
        }
    }

    let copy = shape.max_copies.map(|most| (time_to_copy(&folder.join("t")), most));
    // A child's peak starts from its parent's, so a small process stands between this and the work.
    let run = this_program(shape, "--measure-in", folder, args.limit).output().unwrap();
    let figures = String::from_utf8(run.stdout).unwrap();
    let (millis, kib) = figures.trim().split_once(' ').unwrap();
    let (seconds, peak) =
        (millis.parse::<f64>().unwrap() / 1e3, kib.parse::<usize>().unwrap() >> 10);
    let limit = args.limit / shape.limit_divisor;
    let fault = match run.status.success() {
        false => Err("it failed".to_owned()),
        true if peak > limit + ALLOWANCE_MIB => Err("it is over the limit".to_owned()),
        true if copy.is_some_and(|(copy, most)| seconds > most * copy) => {
            Err("it is too slow".to_owned())
        }
        true => shape.check(folder),
    };

    let mut notes: Vec<_> =
        String::from_utf8_lossy(&run.stderr).lines().map(str::to_owned).collect();
    notes.extend(copy.map(|(copy, _)| format!("Copying and syncing the files takes {copy:.2} s")));
    notes.extend((limit != args.limit).then(|| format!("Limited to {limit} MiB")));
    notes.extend(fault.as_ref().err().map(|fault| format!("**Does not hold: {fault}**")));
    println!("| {} | {seconds:.2} | {peak} | {} |", shape.name, notes.join(". "));
    fault.is_ok()
}

/// The seconds that it takes to copy a table's data files, and to sync each copy.
fn time_to_copy(table: &Path) -> f64 {
    let (copies, start) = (TempDir::new().unwrap(), Instant::now());
    for file in fs::read_dir(table)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
    {
        let copy = copies.path().join(file.file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        File::open(copy).unwrap().sync_all().unwrap();
    }
    start.elapsed().as_secs_f64()
}

fn this_program(shape: &Shape, role: &str, folder: &Path, limit: usize) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(&shape.name).arg(role).arg(folder).arg(format!("--limit={limit}"));
    command
}

fn measure(shape: &Shape, folder: &Path, limit: usize) -> ExitCode {
    setrlimit(Resource::RLIMIT_NOFILE, MAX_OPEN_FILES, MAX_OPEN_FILES).unwrap();
    let mut command = match shape.host {
        Host::App(_) => this_program(shape, "--work-in", folder, limit),
        Host::Shell => {
            let script = [attachments(folder), shape.statements(folder)].concat().join(";\n");
            fs::write(folder.join("work.sql"), script).unwrap();
            let mut shell = Command::new(env!("CARGO_BIN_EXE_weir"));
            shell.arg(format!("--memory-limit={}MiB", limit / shape.limit_divisor));
            shell.args(Shape::warehouse(folder).map(|folder| format!("--warehouse={folder}")));
            shell.args(["--format", "csv", "-f"]).arg(folder.join("work.sql"));
            shell.stdout(File::create(Shape::printed(folder)).unwrap());
            shell
        }
    };
    // As many arenas as glibc would make on a machine of 64 cores.
    command.env("MALLOC_ARENA_MAX", "512");
    let start = Instant::now();
    let status = command.status().unwrap();
    println!("{} {}", start.elapsed().as_millis(), peak_kib(UsageWho::RUSAGE_CHILDREN));
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn peak_kib(who: UsageWho) -> i64 {
    let peak = getrusage(who).unwrap().max_rss();
    if cfg!(target_os = "macos") { peak >> 10 } else { peak }
}

/// Does the work as an application, and tells how a long run of statements went from start to end.
fn work(shape: &Shape, folder: &Path, limit: usize) {
    let mut steps: Vec<(Duration, i64)> = vec![];
    shape.run(folder, (limit << 20) / shape.limit_divisor, |time| {
        steps.push((time, peak_kib(UsageWho::RUSAGE_SELF) >> 10));
    });
    if let Some(most) = shape.max_slowdown {
        let total = |steps: &[(Duration, i64)]| steps.iter().map(|(time, _)| *time).sum();
        let sixth = steps.len() / 6;
        let [first, last]: [Duration; 2] =
            [&steps[..sixth], &steps[steps.len() - sixth..]].map(total);
        eprintln!("The first sixth took {first:.1?}, and the last {last:.1?}");
        return assert!(last <= first.mul_f64(most));
    }
    let tenth = steps.len() / 10;
    if tenth == 0 {
        return;
    }
    let median = |steps: &[(Duration, i64)]| {
        let mut times: Vec<_> = steps.iter().map(|(time, _)| *time).collect();
        *times.select_nth_unstable(steps.len() / 2).1
    };
    eprintln!(
        "Median {:.1?} in the first tenth and {:.1?} in the last; slowest {:.0?}; {} MiB after the first tenth",
        median(&steps[..tenth]),
        median(&steps[steps.len() - tenth..]),
        steps.iter().max().unwrap().0,
        steps[tenth].1,
    );
}
