//! The HTTP client under a cloud store.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinSet;

use crate::storage::upload::Tries;

/// How much of an error's body is kept.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Shorter values are not secrets, and hiding them would garble the text around them.
const MIN_SECRET_BYTES: usize = 6;
const SECRET_HEADERS: [&str; 4] = [
    "authorization",
    "x-amz-security-token",
    "x-amz-s3session-token",
    "x-amz-server-side-encryption-customer-key",
];

/// Connections have threads of their own. On the host's, they would time out behind a long
/// computation, and stall when a table function blocks the thread that drives them.
static NETWORK: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(8));
    Builder::new_multi_thread().worker_threads(threads).thread_name("weir-net").enable_all().build()
});

/// Makes clients that keep secrets out of the errors that a server sends back.
pub(super) struct Connector {
    secrets: Arc<[String]>,
}

impl Connector {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Self {
        Self { secrets: secrets.map(str::to_owned).collect() }
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let network = NETWORK.as_ref().map_err(|cause| object_store::Error::Generic {
            store: "HTTP",
            source: format!("cannot start threads: {cause}").into(),
        })?;
        Ok(HttpClient::new(Client {
            inner: ReqwestConnector::default().connect(options)?,
            network: network.handle().clone(),
            secrets: Arc::clone(&self.secrets),
        }))
    }
}

struct Client {
    inner: HttpClient,
    network: Handle,
    secrets: Arc<[String]>,
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (inner, sent) = (self.inner.clone(), secrets_in(&request));
        if let Some(Tries(tries)) = request.extensions().get() {
            tries.fetch_add(1, Ordering::Relaxed);
        }
        let mut task = JoinSet::new();
        task.spawn_on(async move { inner.execute(request).await }, &self.network);
        let Some(Ok(response)) = task.join_next().await else {
            let cause = std::io::Error::other("the request's task ended early");
            return Err(HttpError::new(HttpErrorKind::Unknown, cause));
        };
        let response = response?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let (mut chunks, mut text) = (body.bytes_stream(), vec![]);
        while text.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = chunks.try_next().await
        {
            text.extend_from_slice(&chunk);
        }
        let secrets = sent.iter().chain(&*self.secrets).map(String::as_str);
        let text = redact(String::from_utf8_lossy(&text).into_owned(), secrets);
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}

/// The tokens and signatures of a request, which need not be among the options.
fn secrets_in(request: &HttpRequest) -> Vec<String> {
    let headers = SECRET_HEADERS.iter().filter_map(|name| request.headers().get(*name));
    let headers = headers.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    let query = request.uri().query().unwrap_or_default().split('&');
    let query = query.filter_map(|pair| pair.split_once('='));
    let query = query.filter(|(name, _)| ["sig", "WebIdentityToken"].contains(name));
    let decoded = |value| percent_encoding::percent_decode_str(value).decode_utf8_lossy().into();
    let query = query.flat_map(|(_, value)| [value.to_owned(), decoded(value)]);
    headers.map(str::to_owned).chain(query).collect()
}

pub(super) fn redact<'a>(text: String, secrets: impl Iterator<Item = &'a str>) -> String {
    let secrets = secrets.filter(|secret| secret.len() >= MIN_SECRET_BYTES);
    secrets.fold(text, |text, secret| text.replace(secret, "***"))
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
