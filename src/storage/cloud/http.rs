//! The HTTP client under a cloud store.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use http::{Method, StatusCode};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};

use super::network::Network;
use super::signing::{Signer, redirect};
use super::single_delete::AsDelete;
use super::stall;
use crate::storage::upload::Tries;

/// How much of an error's body is kept.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Shorter values are not secrets, and hiding them would garble the text around them.
const MIN_SECRET_BYTES: usize = 6;
const MAX_STALL_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const SECRET_HEADERS: [&str; 4] = [
    "authorization",
    "x-amz-security-token",
    "x-amz-s3session-token",
    "x-amz-server-side-encryption-customer-key",
];

/// Makes clients that time out only on a stall, follow a bucket to its region, and keep secrets
/// out of the errors that a server sends back.
#[derive(Clone)]
pub(super) struct Connector {
    secrets: Arc<[String]>,
    network: Arc<Network>,
    /// Set once the store has been built, since the signer uses the store's credentials.
    pub signer: Arc<OnceLock<Signer>>,
}

impl Connector {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a str>, network: &Arc<Network>) -> Self {
        Self {
            secrets: secrets.map(str::to_owned).collect(),
            network: Arc::clone(network),
            signer: Arc::default(),
        }
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let timeout = options.get_config_value(&ClientConfigKey::Timeout).unwrap_or_default();
        let stall_timeout =
            humantime::parse_duration(&timeout).map_err(|cause| object_store::Error::Generic {
                store: "HTTP",
                source: format!("timeout must be a duration such as '30s': {cause}").into(),
            })?;
        Ok(HttpClient::new(Client {
            inner: ReqwestConnector::default().connect(&options.clone().with_timeout_disabled())?,
            stall_timeout: stall_timeout.min(MAX_STALL_TIMEOUT),
            connector: self.clone(),
            region: OnceLock::new(),
        }))
    }
}

struct Client {
    inner: HttpClient,
    stall_timeout: Duration,
    connector: Connector,
    /// The bucket's region, once S3 has named it in refusing a request sent to the wrong region.
    region: OnceLock<String>,
}

impl Client {
    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_delete = request.extensions().get::<AsDelete>().is_some();
        let region = self.region.get();
        if is_delete {
            *request.method_mut() = Method::DELETE;
        }
        region.into_iter().for_each(|region| redirect(&mut request, region));
        let is_changed = is_delete || region.is_some();
        if let Some(signer) = self.connector.signer.get().filter(|_| is_changed) {
            signer.sign(&mut request, region.map(String::as_str)).await?;
        }
        let sending = stall::execute(self.inner.clone(), request, self.stall_timeout);
        let sent = self.connector.network.run(sending).await;
        let mut response =
            sent.map_err(|cause| HttpError::new(HttpErrorKind::Unknown, cause))??;
        if is_delete && response.status().is_success() {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        Ok(response)
    }
}

/// The bucket's region, if the response refuses a request that was sent to the wrong region.
fn other_region(response: &HttpResponse) -> Option<&str> {
    let region = response.headers().get("x-amz-bucket-region")?.to_str().ok()?;
    let is_name = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_refusal =
        matches!(response.status(), StatusCode::MOVED_PERMANENTLY | StatusCode::BAD_REQUEST);
    (is_refusal && is_name && !region.is_empty()).then_some(region)
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let sent = secrets_in(&request);
        if let Some(Tries(tries)) = request.extensions().get() {
            tries.fetch_add(1, Ordering::Relaxed);
        }
        let for_retry = self.region.get().is_none().then(|| request.clone());
        let mut response = self.send(request).await?;
        if let Some((request, region)) = for_retry.zip(other_region(&response)) {
            self.region.get_or_init(|| region.to_owned());
            response = self.send(request).await?;
        }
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
        let secrets = sent.iter().chain(&*self.connector.secrets).map(String::as_str);
        let text = redact(String::from_utf8_lossy(&text).into_owned(), secrets);
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}

/// The tokens and signatures in a request, to redact. They may not come from the options.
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
