//! The line at the foot of a terminal that shows how long work is going.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_weir::Progress;
use parking_lot::Mutex;

use crate::units::{bytes, count};

/// Work that is quicker than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);
const REDRAW: Duration = Duration::from_millis(100);
const BAR_WIDTH: u64 = 10;

/// Whether the line is on the screen. Whatever prints holds this.
static IS_DRAWN: Mutex<bool> = Mutex::new(false);

/// Prints something, with the line out of the way.
pub(crate) fn make_way<T>(print: impl FnOnce() -> T) -> T {
    let mut is_drawn = IS_DRAWN.lock();
    if std::mem::take(&mut *is_drawn) {
        let _ = Term::stderr().clear_line();
    }
    print()
}

/// Prints a line to standard error. If that fails, there is nobody to tell.
pub(crate) fn say(line: impl fmt::Display) {
    let _ = make_way(|| writeln!(io::stderr(), "{line}"));
}

/// What is running.
#[derive(Default)]
pub(crate) struct Status(Mutex<Option<Work>>);

struct Work {
    started: Instant,
    /// The steps that have not ended, oldest first.
    steps: Vec<Progress>,
    /// The folders of the tables that it has set about dropping.
    dropped: BTreeSet<String>,
}

impl Status {
    /// Draws the line from now on, whenever a statement has run for a while.
    pub(crate) fn show(self: Arc<Self>, runtime: &Arc<RuntimeEnv>) -> io::Result<()> {
        // The runtime removes its spill folder when it is dropped.
        let (terminal, runtime) = (Term::stderr(), Arc::downgrade(runtime));
        let draw = move || {
            loop {
                std::thread::sleep(REDRAW);
                let mut is_drawn = IS_DRAWN.lock();
                let work = self.0.lock();
                let Some(long) = work.as_ref().filter(|work| work.started.elapsed() > PATIENCE)
                else {
                    continue;
                };
                let Some(line) = runtime.upgrade().map(|runtime| long.line(&runtime)) else {
                    return;
                };
                drop(work);
                let line = truncate_str(&line, usize::from(terminal.size().1).max(2) - 1, "");
                *is_drawn = terminal.clear_line().and_then(|()| terminal.write_str(&line)).is_ok();
            }
        };
        std::thread::Builder::new().spawn(draw).map(drop)
    }

    pub(crate) fn begin(&self) {
        *self.0.lock() =
            Some(Work { started: Instant::now(), steps: vec![], dropped: BTreeSet::new() });
    }

    /// Removes the line. Returns the folders of the tables that the statement dropped.
    pub(crate) fn end(&self) -> BTreeSet<String> {
        make_way(|| self.0.lock().take()).map(|work| work.dropped).unwrap_or_default()
    }

    pub(crate) fn report(&self, progress: &Progress) {
        let Some(Work { steps, dropped, .. }) = &mut *self.0.lock() else { return };
        let is_same = |own: &Progress| own.step == progress.step && own.table == progress.table;
        match (steps.iter().position(is_same), progress.is_finished) {
            (Some(at), false) => steps[at].clone_from(progress),
            (Some(at), true) => {
                dropped.extend(
                    Some(steps.remove(at)).filter(|own| own.step == "drop").map(|own| own.table),
                );
            }
            (None, false) => steps.push(progress.clone()),
            (None, true) => {}
        }
    }
}

impl Work {
    fn line(&self, runtime: &RuntimeEnv) -> String {
        // The step that knows its end says the most, and then the one that is furthest on.
        let worth = |own: &&Progress| (own.files_total > 0, own.rows_done, own.files_done);
        let step = self.steps.iter().max_by_key(worth).map_or("running".to_owned(), describe);
        format!(
            "{step} | memory {} | spilled {} | {} s",
            bytes(runtime.memory_pool.reserved() as u64),
            bytes(runtime.disk_manager.used_disk_space()),
            self.started.elapsed().as_secs()
        )
    }
}

fn describe(progress: &Progress) -> String {
    let Progress { step, files_done, files_total, bytes_done, bytes_total, rows_done, .. } =
        *progress;
    let done = match (rows_done, files_total) {
        (1.., _) => count(rows_done, "row"),
        (0, 0) => count(files_done, "file"),
        (0, _) => format!("{files_done}/{files_total} files"),
    };
    let (part, whole) =
        if bytes_total > 0 { (bytes_done, bytes_total) } else { (files_done, files_total) };
    let Some(percent) = part.min(whole).saturating_mul(100).checked_div(whole) else {
        return format!("{step} {done}");
    };
    let bar = "#".repeat((percent * BAR_WIDTH / 100) as usize);
    format!("{step} [{bar:width$}] {percent}% {done}", width = BAR_WIDTH as usize)
}
