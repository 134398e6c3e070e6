//! The addresses of a session's workers, and connecting to them.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use datafusion::error::Result;
use datafusion_distributed::WorkerChannel;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use http::HeaderValue;
use itertools::Itertools;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use crate::distributed::protocol::{VERSION, VERSION_HEADER};
use crate::distributed::token::Token;
use crate::error::bail;

/// The workers that a session sends tasks to. See [`Options::with_workers`](crate::Options::with_workers),
/// and [`Worker`](crate::Worker) for an example.
///
/// Workers on loopback are reached in plain text. Any others are reached by TLS, and must have
/// certificates that the system trusts.
#[derive(Debug, Clone)]
pub struct Workers {
    /// The host and the port of each address.
    addresses: Vec<(String, u16)>,
    token: Token,
    tls: Tls,
}

#[derive(Debug, Clone)]
enum Tls {
    OffLoopback,
    Trusting(Certificate),
    Never,
}

/// One worker.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    host: String,
    socket: SocketAddr,
}

impl Workers {
    /// Each address is `host:port`. A name that resolves to several stands for all of them, and is
    /// looked up again for each statement. `token` is the secret that the workers were started with.
    pub fn new(addresses: impl IntoIterator<Item: AsRef<str>>, token: &str) -> Result<Self> {
        let addresses: Vec<_> =
            addresses.into_iter().map(|own| parse(own.as_ref().trim())).try_collect()?;
        if addresses.is_empty() {
            bail!(InvalidInput, "the list of workers is empty; give at least one host:port");
        }
        Ok(Self { addresses, token: Token::try_new(token)?, tls: Tls::OffLoopback })
    }

    /// Reaches every worker by TLS, and trusts only the authority with this certificate, in PEM.
    pub fn with_tls(self, authority: impl AsRef<[u8]>) -> Self {
        Self { tls: Tls::Trusting(Certificate::from_pem(authority)), ..self }
    }

    /// Reaches every worker in plain text. Whoever can see the network can see the rows and the token.
    pub fn without_tls(self) -> Self {
        Self { tls: Tls::Never, ..self }
    }

    /// Finds the workers that the names stand for now.
    pub(super) async fn resolve(&self) -> Result<Vec<Address>> {
        let (mut found, mut failures) = (vec![], vec![]);
        for (host, port) in &self.addresses {
            match tokio::net::lookup_host((&**host, *port)).await {
                Ok(sockets) => {
                    // A machine with both kinds of address is still one worker.
                    let (v4, v6): (Vec<_>, Vec<_>) = sockets.partition(SocketAddr::is_ipv4);
                    let sockets = if v4.is_empty() { v6 } else { v4 };
                    found.extend(
                        sockets.into_iter().map(|socket| Address { host: host.clone(), socket }),
                    );
                }
                Err(cause) => failures.push(format!("{host}:{port}: {cause}")),
            }
        }
        if found.is_empty() {
            bail!(Storage, "no worker can be found ({}); check their names", failures.join("; "));
        }
        failures.iter().for_each(|failure| tracing::warn!("cannot find the workers at {failure}"));
        Ok(found.into_iter().unique_by(|address| address.socket).collect())
    }

    /// Opens a connection, on which at most `window` bytes of replies wait to be read.
    pub(super) async fn connect(
        &self,
        address: &Address,
        timeout: Duration,
        window: u32,
    ) -> Result<Box<dyn WorkerChannel>, tonic::transport::Error> {
        let tls = ClientTlsConfig::new().domain_name(&address.host);
        let tls = match &self.tls {
            Tls::Trusting(authority) => Some(tls.ca_certificate(authority.clone())),
            Tls::OffLoopback if !address.socket.ip().is_loopback() => Some(tls.with_native_roots()),
            Tls::OffLoopback | Tls::Never => None,
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", address.socket))?;
        let endpoint = tls.into_iter().try_fold(endpoint, Endpoint::tls_config)?;
        let endpoint = endpoint.connect_timeout(timeout).initial_stream_window_size(window);
        let token = self.token.clone();
        let channel =
            endpoint.connect().await?.map_request(move |mut request: http::Request<_>| {
                token.add_to(request.headers_mut());
                request.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
                request
            });
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel)))
    }
}

fn parse(address: &str) -> Result<(String, u16)> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
    match address.rsplit_once(':').map(|(host, port)| (host.trim_matches(['[', ']']), port.parse()))
    {
        Some((host, Ok(port))) if is_host(host) => Ok((host.to_owned(), port)),
        _ => {
            // It could be a URL with a password.
            let shown = address.rsplit('@').next().unwrap_or_default();
            bail!(
                InvalidInput,
                "a worker's address is host:port, as in 10.0.0.5:7001, not '{shown}'"
            )
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host == self.socket.ip().to_string() {
            true => write!(f, "{}", self.socket),
            false => write!(f, "{} at {}", self.host, self.socket),
        }
    }
}
