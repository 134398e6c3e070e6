//! Waiting for work on the runtime, and doing meanwhile what that needs of Python.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion_weir::Progress;
use futures::channel::oneshot;
use parking_lot::Mutex;
use pyo3::exceptions::{PyException, PySystemExit};
use pyo3::prelude::*;

use crate::engine::Engine;
use crate::error::{Kind, raise};
use crate::logs;

/// How often to look for signals, progress and warnings.
const TICK: Duration = Duration::from_millis(50);
/// How long cancelled work has to stop, before its exception is raised anyway.
const GRACE: Duration = Duration::from_millis(700);

type Request = Box<dyn FnOnce(Python) -> PyResult<()> + Send>;

enum Event {
    Request(Request),
    Ended,
}

/// Sends [`Event::Ended`] however a task ends.
struct EndSignal(Sender<Event>);

impl Drop for EndSignal {
    fn drop(&mut self) {
        // Nobody may be waiting any more.
        let _ = self.0.send(Event::Ended);
    }
}

/// A session extension: the way from a statement's operators to the thread that waits for it.
#[derive(Debug)]
pub(crate) struct Requests(Sender<Event>);

impl Requests {
    /// Has the waiting thread call `request`. If that raises, the statement is cancelled.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, reply) = oneshot::channel();
        let request: Request = Box::new(|py| {
            let value = request(py)?;
            // Ctrl-C may have ended the input early, by killing its producer. That must not commit.
            py.check_signals().map(|()| drop(sender.send(value)))
        });
        // If nobody is waiting, the request is dropped, and so is the sender of the reply.
        let _ = self.0.send(Event::Request(request));
        reply.await.map_err(|_| exec_datafusion_err!("the Python data could not be read"))
    }
}

/// The latest progress of each step that has not been reported yet.
pub(crate) type Steps = Arc<Mutex<BTreeMap<&'static str, Progress>>>;

/// The Python side of one statement.
#[derive(Debug)]
pub(crate) struct Caller {
    engine: Arc<Engine>,
    sender: Sender<Event>,
    events: Mutex<Receiver<Event>>,
    pub steps: Steps,
    on_progress: Option<Py<PyAny>>,
}

impl Caller {
    pub(crate) fn new(engine: &Arc<Engine>, on_progress: Option<Py<PyAny>>) -> Self {
        let (sender, events) = channel();
        let (engine, events) = (Arc::clone(engine), Mutex::new(events));
        Self { engine, sender, events, steps: Steps::default(), on_progress }
    }

    pub(crate) fn requests(&self) -> Requests {
        Requests(self.sender.clone())
    }

    /// Runs `work` to its end, or until Python raises an exception, as it does on Ctrl-C.
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        py: Python,
        work: impl Future<Output = T> + Send + 'static,
    ) -> PyResult<T> {
        let signal = EndSignal(self.sender.clone());
        let task = self.engine.handle()?.spawn(async move {
            let _signal = signal;
            work.await
        });
        if let Err(exception) = self.serve(py) {
            task.abort();
            py.detach(|| self.wait_for_end());
            return Err(exception);
        }
        let outcome = py.detach(|| futures::executor::block_on(task));
        self.report(py)?;
        let fault = |cause| format!("this is a fault in Weir; please report it: {cause}");
        outcome.map_err(|cause| raise(Kind::Other, &fault(cause)))
    }

    fn serve(&self, py: Python) -> PyResult<()> {
        let is_exiting = || self.engine.is_exiting.load(Ordering::Relaxed);
        // A call that begins during the exit is the one that closes the session.
        let (mut reported, is_closing) = (Instant::now(), is_exiting());
        loop {
            if is_exiting() && !is_closing {
                return Err(PySystemExit::new_err(()));
            }
            match py.detach(|| self.events.lock().recv_timeout(TICK)) {
                Ok(Event::Ended) => return Ok(()),
                Ok(Event::Request(request)) => request(py)?,
                Err(_) => py.check_signals()?,
            }
            if reported.elapsed() >= TICK {
                self.report(py)?;
                reported = Instant::now();
            }
        }
    }

    fn wait_for_end(&self) {
        let (events, deadline) = (self.events.lock(), Instant::now() + GRACE);
        let next = || events.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        while let Ok(Event::Request(_)) = next() {}
    }

    /// Reports warnings and progress. A fault in that must not make a committed write look failed.
    fn report(&self, py: Python) -> PyResult<()> {
        match self.try_report(py) {
            Err(fault) if fault.is_instance_of::<PyException>(py) => {
                fault.write_unraisable(py, None);
                Ok(())
            }
            other => other,
        }
    }

    fn try_report(&self, py: Python) -> PyResult<()> {
        logs::forward(py)?;
        let Some(on_progress) = &self.on_progress else { return Ok(()) };
        let steps = std::mem::take(&mut *self.steps.lock());
        for now in steps.into_values() {
            let (files, bytes) =
                ((now.files_done, now.files_total), (now.bytes_done, now.bytes_total));
            on_progress
                .call1(py, (now.table, now.step, files, bytes, now.rows_done, now.is_finished))?;
        }
        Ok(())
    }
}
