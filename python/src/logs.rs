//! Passing Weir's `tracing` events to Python's `logging`.
//!
//! Events are queued, because the threads that emit them must not wait for the GIL.

use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

/// Any more events are dropped, if no Python thread calls Weir to collect them.
const MAX_QUEUED: usize = 4096;

/// A level of `logging`, and a message.
type Record = (u8, String);

/// Locked only by a thread that holds the GIL, and so never during a `fork`.
static QUEUE: OnceLock<Mutex<Receiver<Record>>> = OnceLock::new();

/// Starts to collect events. This waits for the first session, since the shell has its own way.
pub(crate) fn start() {
    QUEUE.get_or_init(|| {
        let (sender, queue) = sync_channel(MAX_QUEUED);
        let lines = tracing_subscriber::fmt::layer().with_writer(Line { level: 0, sender });
        let lines = lines.with_target(false).with_level(false).with_ansi(false).without_time();
        let wanted = Targets::new().with_default(Level::WARN);
        let wanted = wanted.with_target("datafusion_weir", Level::INFO);
        // It fails only if the shell is running in this process, and then that does the logging.
        let _ = tracing_subscriber::registry().with(lines).with(wanted).try_init();
        Mutex::new(queue)
    });
}

/// Logs the events so far.
pub(crate) fn forward(py: Python) -> PyResult<()> {
    let Some(queue) = QUEUE.get() else { return Ok(()) };
    let records = Vec::from_iter(queue.lock().try_iter());
    for (level, message) in records {
        let logger = py.import("logging")?.call_method1("getLogger", ("datafusion_weir",))?;
        logger.call_method1("log", (level, "%s", message))?;
    }
    Ok(())
}

/// Takes one event, in one write.
#[derive(Clone)]
struct Line {
    level: u8,
    sender: SyncSender<Record>,
}

impl MakeWriter<'_> for Line {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }

    fn make_writer_for(&self, event: &Metadata) -> Self {
        let level = match *event.level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        Self { level, ..self.clone() }
    }
}

impl io::Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.sender.try_send((self.level, String::from_utf8_lossy(line).trim().to_owned()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
