//! Where warnings go, and with `-v` or `--log` the start and end of each step.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::layer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use super::args::Args;
use super::failure::Failure;
use super::status;

pub(super) fn start(args: &Args) -> Result<(), Failure> {
    let writer = match &args.log {
        Some(path) => {
            let file = File::options().create(true).append(true).open(path);
            BoxMakeWriter::new(Arc::new(file.map_err(Failure::io(path.display()))?))
        }
        None => BoxMakeWriter::new(|| Console),
    };
    let lines = layer().with_writer(writer).with_target(false).with_ansi(false);
    let warnings = Targets::new().with_default(Level::WARN);
    if args.verbose || args.log.is_some() {
        let steps = warnings.with_target("datafusion_weir", Level::INFO);
        tracing_subscriber::registry().with(lines).with(steps).init();
    } else {
        tracing_subscriber::registry().with(lines.without_time()).with(warnings).init();
    }
    Ok(())
}

/// Standard error, shared with the line that shows progress.
struct Console;

impl Write for Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        status::without_progress(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
