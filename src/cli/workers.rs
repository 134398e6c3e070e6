//! The flags for using workers, and those of `weir worker`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::builder::FalseyValueParser;
use datafusion::prelude::SessionContext;

use super::failure::Failure;
use crate::{Options, Worker, Workers};

/// The token has no flag, since other users of a machine can read a process's arguments.
const TOKEN: &str = "WEIR_WORKER_TOKEN";

#[derive(Debug, clap::Args)]
pub(super) struct WorkerFlags {
    /// Send large jobs to these workers, with commas between them; needs WEIR_WORKER_TOKEN
    #[arg(
        long,
        global = true,
        env = "WEIR_WORKERS",
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    workers: Vec<String>,

    /// The certificate, in PEM, of the authority that signed the workers' [default: the system's]
    #[arg(long, global = true, env = "WEIR_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Send rows and the token in plain text, even between machines
    #[arg(long, global = true, env = "WEIR_NO_TLS", value_parser = FalseyValueParser::new())]
    no_tls: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct Serve {
    /// The address to listen on
    #[arg(long, env = "WEIR_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:7001")]
    pub listen: SocketAddr,

    /// A folder, as a path or URL, outside which nothing is read or written; may be repeated
    #[arg(long, value_name = "URL")]
    allow: Vec<String>,

    /// The worker's certificate chain, in PEM
    #[arg(long, env = "WEIR_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The private key of that certificate, in PEM
    #[arg(long, env = "WEIR_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl WorkerFlags {
    pub(super) fn add_to(&self, options: Options) -> Result<Options, Failure> {
        let addresses = Vec::from_iter(self.workers.iter().filter(|own| !own.trim().is_empty()));
        if addresses.is_empty() {
            return Ok(options);
        }
        let workers = Workers::new(addresses, &token())?;
        Ok(options.with_workers(match &self.tls_ca {
            Some(authority) => workers.with_tls(read(authority)?),
            None if self.no_tls => workers.without_tls(),
            None => workers,
        }))
    }
}

impl Serve {
    pub(super) fn worker(
        &self,
        flags: &WorkerFlags,
        context: &SessionContext,
    ) -> Result<Worker, Failure> {
        let mut worker = Worker::new(context, &token())?;
        if !self.allow.is_empty() {
            worker = worker.with_locations(&self.allow)?;
        }
        Ok(match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificate, key)) => worker.with_tls(read(certificate)?, read(key)?),
            None if flags.no_tls => worker.without_tls(),
            None => worker,
        })
    }
}

fn token() -> String {
    std::env::var(TOKEN).unwrap_or_default()
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(Failure::io(path.display()))
}
