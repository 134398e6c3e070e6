//! The runtime and the session that the flags describe.

use std::num::NonZeroUsize;

use crate::{Options, SessionBuilder};
use datafusion::prelude::SessionContext;
use tokio::runtime::{Builder, Runtime};

use super::args::Args;
use super::failure::Failure;

/// Enough for the deepest SQL that Weir admits. Only the part that is used takes memory.
pub(super) const STACK_BYTES: usize = 64 << 20;

pub(super) fn threads(args: &Args) -> NonZeroUsize {
    let asked = args.threads.map(NonZeroUsize::from);
    asked.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
}

/// Starts a runtime like the shell's, whose stacks are large enough for any SQL that Weir admits.
pub fn runtime(threads: NonZeroUsize) -> std::io::Result<Runtime> {
    let (threads, mut runtime) = (threads.get(), Builder::new_multi_thread());
    // glibc gives an arena's free memory back to the system once there is twice the largest
    // block that it has freed. Until one is large, every page of a scan faults in anew.
    drop(std::hint::black_box(Vec::<u8>::with_capacity((32 << 20) / threads.max(2))));
    runtime.worker_threads(threads).thread_name("weir").thread_stack_size(STACK_BYTES);
    runtime.enable_all().build()
}

pub(super) fn context(
    args: &Args,
    limit: usize,
    mut options: Options,
) -> Result<SessionContext, Failure> {
    if let Some(location) = &args.warehouse {
        options = options.with_warehouse(location);
    }
    #[cfg(feature = "distributed")]
    let options = args.workers.add_to(options)?;
    let mut session = SessionBuilder::new(options.with_read_only(args.read_only))
        .with_memory_limit(limit)
        .with_threads(threads(args));
    if let Some(folder) = &args.spill_dir {
        session = session.with_spill_dir(folder);
    }
    if let Some(bytes) = args.max_spill {
        session = session.with_max_spill(bytes as u64);
    }
    Ok(session.build()?)
}

pub(super) fn set(context: &SessionContext, name: &str, value: &str) -> Result<(), Failure> {
    Ok(context.state_ref().write().config_mut().options_mut().set(name, value)?)
}

pub(super) fn get(context: &SessionContext, name: &str) -> Option<String> {
    let entries = context.state_ref().read().config_options().entries();
    // DataFusion lists an extension's settings without their prefix.
    entries.into_iter().find(|entry| entry.key == name.trim_start_matches("lake."))?.value
}
