//! The runtime and the session that the flags describe.

use std::num::NonZeroUsize;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::Options;
use tokio::runtime::{Builder, Runtime};

use crate::args::Args;
use crate::failure::Failure;

/// Enough for the deepest SQL that Weir admits. Only the part that is used takes memory.
pub(crate) const STACK_BYTES: usize = 64 << 20;

fn threads(args: &Args) -> usize {
    let asked = args.threads.map(NonZeroUsize::from);
    asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

pub(crate) fn runtime(args: &Args) -> Result<Runtime, Failure> {
    let (threads, mut runtime) = (threads(args), Builder::new_multi_thread());
    // glibc gives an arena's free memory back to the system once there is twice the largest
    // block that it has freed. Until one is large, every page of a scan faults in anew.
    drop(std::hint::black_box(Vec::<u8>::with_capacity((32 << 20) / threads.max(2))));
    runtime.worker_threads(threads).thread_stack_size(STACK_BYTES).enable_all();
    runtime.build().map_err(Failure::io("starting threads"))
}

pub(crate) fn context(
    args: &Args,
    limit: usize,
    mut options: Options,
) -> Result<SessionContext, Failure> {
    let max_spill = args.max_spill.map_or(u64::MAX, |bytes| bytes as u64);
    let mut disk = DiskManager::builder().with_max_temp_directory_size(max_spill);
    if let Some(folder) = &args.spill_dir {
        std::fs::create_dir_all(folder).map_err(Failure::io(folder.display()))?;
        disk.set_mode(DiskManagerMode::Directories(vec![folder.clone()]));
    }
    let environment =
        RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).with_disk_manager_builder(disk);

    let mut config =
        SessionConfig::new().with_target_partitions(threads(args)).with_information_schema(true);
    // Names keep their letter case, as Delta's do. Weir's SQL finds them in any case.
    config.options_mut().sql_parser.enable_ident_normalization = false;
    // DataFusion loads each byte range of a split Arrow file whole, but streams an unsplit one.
    config.options_mut().optimizer.repartition_file_scans = false;
    // Dealing one stream out keeps several of its batches alive for each thread, whatever their
    // size. Tables are read and written on every core without it.
    config.options_mut().optimizer.enable_round_robin_repartition = false;
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(environment.build_arc()?);
    let context = SessionContext::new_with_state(state.build());
    if let Some(location) = &args.warehouse {
        options = options.with_warehouse(location);
    }
    datafusion_weir::register_with(&context, options.with_read_only(args.read_only))?;
    // The limit and the meaning of SQL cover queries of other files too.
    set(&context, "lake.strict_all_queries", "true")?;
    set(&context, "lake.bound_all_queries", "true")?;
    Ok(context)
}

pub(crate) fn set(
    context: &SessionContext,
    name: &str,
    value: &str,
) -> Result<(), DataFusionError> {
    context.state_ref().write().config_mut().options_mut().set(name, value)
}

pub(crate) fn get(context: &SessionContext, name: &str) -> Option<String> {
    let entries = context.state_ref().read().config_options().entries();
    // DataFusion lists an extension's settings without their prefix.
    entries.into_iter().find(|entry| entry.key == name.trim_start_matches("lake."))?.value
}
