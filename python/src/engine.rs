//! The runtime that a session's work runs on, and what becomes of it after `fork`.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pyo3::prelude::*;
use tokio::runtime::{Handle, Runtime};

use crate::error::{Kind, raise};

/// A runtime, and the process that its threads are in.
#[derive(Debug)]
pub(crate) struct Engine {
    runtime: Option<Runtime>,
    handle: Handle,
    process: u32,
    /// Whether the interpreter is exiting, so that the calls of daemon threads must stop.
    pub is_exiting: AtomicBool,
}

impl Engine {
    pub(crate) fn start(threads: NonZeroUsize) -> PyResult<Arc<Self>> {
        let runtime = datafusion_weir::cli::runtime(threads)?;
        let handle = runtime.handle().clone();
        Ok(Arc::new(Self {
            runtime: Some(runtime),
            handle,
            process: std::process::id(),
            is_exiting: AtomicBool::default(),
        }))
    }

    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// The runtime, unless this process is a fork, which has none of its threads.
    pub(crate) fn handle(&self) -> PyResult<&Handle> {
        match self.is_inherited() {
            true => Err(raise(Kind::InvalidInput, "this was begun before a fork; run it again")),
            false => Ok(&self.handle),
        }
    }

    pub(crate) fn own<T>(self: &Arc<Self>, value: T) -> Owned<T> {
        Owned { value: Some(value), engine: Arc::clone(self) }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Waiting for the threads could deadlock, since one may need the GIL to release a batch.
        match self.runtime.take() {
            Some(runtime) if !self.is_inherited() => runtime.shutdown_background(),
            runtime => std::mem::forget(runtime),
        }
    }
}

/// A value that keeps its engine alive, and is dropped in that runtime's context.
///
/// In a fork it is leaked. Dropping it there could delete the parent's spill files, or wait for a lock
/// that one of the parent's threads held.
#[derive(Debug)]
pub(crate) struct Owned<T> {
    /// `None` only while it is being dropped.
    value: Option<T>,
    pub engine: Arc<Engine>,
}

impl<T> std::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().unwrap_or_else(|| unreachable!("it has been dropped"))
    }
}

impl<T> std::ops::DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().unwrap_or_else(|| unreachable!("it has been dropped"))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            std::mem::forget(self.value.take());
        } else {
            let _context = self.engine.handle.enter();
            self.value = None;
        }
    }
}
