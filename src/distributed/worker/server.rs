//! A worker's server: who may send it tasks, and how they get to it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

use super::task::{TaskExec, Workplace};
use crate::distributed::protocol::{VERSION, VERSION_HEADER};
use crate::distributed::token::Token;
use crate::engine::exec::Operator;
use crate::error::{bail, error};
use crate::storage::Confinement;

/// A coordinator is pinged this often, and its tasks are cancelled if it takes as long to answer.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// Runs the tasks of other sessions' statements, one at a time, with the memory limit, threads and
/// credentials of a session of its own.
///
/// ```
/// use datafusion_weir::{Options, SessionBuilder, Worker, Workers};
///
/// # #[tokio::main]
/// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let lake = folder.path().to_str().unwrap();
/// let session = SessionBuilder::new(Options::new()).with_memory_limit(256 << 20).build()?;
/// let worker = Worker::new(&session, "a-secret")?.with_locations([lake])?;
/// let (address, server) = worker.serve(([127, 0, 0, 1], 0).into())?;
/// tokio::spawn(server);
///
/// let workers = Workers::new([address.to_string()], "a-secret")?;
/// let options = Options::new().with_warehouse(lake).with_workers(workers);
/// let context = SessionBuilder::new(options).build()?;
/// datafusion_weir::sql(&context, "SET lake.min_distributed_bytes = 0").await?;
/// datafusion_weir::sql(&context, "CREATE TABLE t AS SELECT * FROM range(500)").await?;
/// datafusion_weir::sql(&context, "DELETE FROM t WHERE value % 5 = 0").await?.collect().await?;
/// assert_eq!(context.table("t").await?.count().await?, 400);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Worker {
    workplace: Workplace,
    token: Token,
    tls: Tls,
}

#[derive(Clone)]
enum Tls {
    Undecided,
    With(Identity),
    Without,
}

impl Worker {
    /// A worker that takes tasks only from coordinators with this `token`. The session must have
    /// been given to [`register`](crate::register). If it is read-only, tasks that write are refused.
    pub fn new(context: &SessionContext, token: &str) -> Result<Self> {
        let (workplace, token) = (Workplace::new(context), Token::try_new(token)?);
        Ok(Self { workplace, token, tls: Tls::Undecided })
    }

    /// Refuses to read or write anything outside these folders, which are paths or URLs. The default
    /// is anything that the process and its credentials can reach.
    pub fn with_locations(
        mut self,
        folders: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self> {
        let folders = Vec::from_iter(folders.into_iter().map(Into::into));
        self.workplace.confinement = Some(Confinement::try_new(&folders)?);
        Ok(self)
    }

    /// Has [`Self::serve`] use TLS, with a certificate chain and its private key, both in PEM.
    pub fn with_tls(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { tls: Tls::With(Identity::from_pem(certificate, key)), ..self }
    }

    /// Lets [`Self::serve`] use plain text off loopback. Whoever can see the network can see the
    /// rows and the token.
    pub fn without_tls(self) -> Self {
        Self { tls: Tls::Without, ..self }
    }

    /// Starts to listen, from inside a Tokio runtime. Returns the address, with the port that was
    /// chosen for port 0, and the server, which must be awaited or spawned. It takes only Weir's tasks.
    ///
    /// Off loopback, it needs [`Self::with_tls`] or [`Self::without_tls`].
    pub fn serve(
        self,
        address: SocketAddr,
    ) -> Result<(SocketAddr, impl Future<Output = Result<()>> + Send)> {
        let token = self.token.clone();
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE));
        match &self.tls {
            Tls::With(identity) => {
                let tls = server.tls_config(ServerTlsConfig::new().identity(identity.clone()));
                server = tls.map_err(|_| {
                    error!(InvalidInput, "TLS needs a certificate and its own private key, in PEM")
                })?;
            }
            Tls::Undecided if !address.ip().is_loopback() => bail!(
                InvalidInput,
                "a worker on {address} can be reached from other machines, so it needs TLS; give \
                 it --tls-cert and --tls-key, or --no-tls to send rows and the token in plain text"
            ),
            Tls::Undecided | Tls::Without => {}
        }
        let session = move |query: WorkerQueryContext| {
            // Any other plan could read and write wherever it liked.
            std::future::ready(match query.headers.contains_key(VERSION_HEADER) {
                true => self.add_to(query).map(SessionStateBuilder::build),
                false => exec_err!("it takes only Weir's tasks"),
            })
        };
        // The token is checked before any of a request's body is read.
        let authorize = move |request: Request<()>| match token.is_in(request.metadata().as_ref()) {
            true => Ok(request),
            false => Err(Status::unauthenticated("wrong token")),
        };
        let service = datafusion_distributed::Worker::from_session_builder(session);
        let service = InterceptedService::new(service.into_worker_server(), authorize);
        let failed =
            move |cause: &dyn fmt::Display| error!(Storage, "cannot listen on {address}: {cause}");
        let connections = TcpIncoming::bind(address).map_err(|cause| failed(&cause))?;
        let address = connections.local_addr()?;
        let server =
            server.add_service(service).serve_with_incoming(connections.with_nodelay(Some(true)));
        Ok((address, async move { server.await.map_err(|cause| failed(&cause)) }))
    }

    /// Adds Weir to a `datafusion-distributed` worker of the host's own, from its session builder.
    /// The host's other queries get their builder back as it was, and need no token.
    ///
    /// ```
    /// use datafusion_weir::datafusion_distributed::{self, WorkerQueryContext};
    /// use datafusion_weir::{Options, SessionBuilder, Worker};
    ///
    /// # fn main() -> datafusion_weir::datafusion::error::Result<()> {
    /// let session = SessionBuilder::new(Options::new()).build()?;
    /// let weir = Worker::new(&session, "a-secret")?;
    /// let host = datafusion_distributed::Worker::from_session_builder(move |query: WorkerQueryContext| {
    ///     std::future::ready(weir.add_to(query).map(|builder| builder.build()))
    /// });
    /// let service = host.with_runtime_env(session.runtime_env()).into_worker_server();
    /// # Ok(())
    /// # }
    /// ```
    pub fn add_to(&self, query: WorkerQueryContext) -> Result<SessionStateBuilder> {
        let Some(version) = query.headers.get(VERSION_HEADER) else { return Ok(query.builder) };
        if !self.token.is_in(&query.headers) {
            return exec_err!("the token is wrong; give both sides the same WEIR_WORKER_TOKEN");
        } else if version != VERSION {
            let version = String::from_utf8_lossy(version.as_bytes());
            return exec_err!(
                "it is Weir {VERSION}, and the coordinator {version}; run the same version"
            );
        }
        let workplace = Arc::new(self.workplace.clone());
        let task = move |_: WorkerPlanRewriteEvent| {
            Ok(WorkerPlanRewriteEventResponse::new(TaskExec(Arc::clone(&workplace)).over(vec![])))
        };
        query
            .builder
            .with_distributed_worker_plan_rewrite_handler(task)
            .with_distributed_compression(None)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("locations", &self.workplace.confinement)
            .finish_non_exhaustive()
    }
}
