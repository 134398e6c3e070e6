//! Sending requests to a REST catalog, with a token, OAuth2 or SigV4.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpRequest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use crate::engine::exec::back_off;
use crate::engine::memory::{Budget, InputLimit};
use crate::error::{Error, ErrorKind, bail, error};
use crate::storage::StoreOptions;
use crate::storage::cloud::{aws_credentials, http_client};

/// How often a request that changes nothing is sent again, if the server may only be busy.
const MAX_RETRIES: u32 = 3;

/// The status of some servers for a token that has expired.
const TOKEN_EXPIRED: u16 = 419;

enum Authentication {
    None,
    Token(String),
    OAuth2 { endpoint: Url, form: String, token: Mutex<Option<(String, Instant)>> },
    SigV4 { keys: AwsCredentialProvider, service: String, region: String },
}

pub(super) struct Client {
    http: HttpClient,
    authentication: Authentication,
    budget: Budget,
}

pub(super) struct Response {
    pub status: StatusCode,
    /// If it is an error, the secrets of the request have been taken out.
    body: Vec<u8>,
    /// The method and the URL, for errors.
    request: String,
}

impl Response {
    /// The body of a success. Any other status is an error.
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.check()?;
        // The parser's message could quote a secret.
        serde_json::from_slice(&self.body).map_err(|cause| {
            let (request, column) = (&self.request, cause.column());
            error!(Damaged, "the answer to {request} is not as Iceberg's REST protocol has it, at column {column}; check the catalog's URL")
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.status.is_success() { Ok(()) } else { Err(self.error()) }
    }

    pub(super) fn error(&self) -> DataFusionError {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let texts = [
            &json["error"]["message"],
            &json["error_description"],
            &json["error"],
            &json["message"],
        ];
        let message = texts.into_iter().find_map(Value::as_str).unwrap_or("no reason");
        let (kind, remedy) = match self.status.as_u16() {
            401 | 403 | TOKEN_EXPIRED => {
                (ErrorKind::Storage, "check the credentials of its ATTACH")
            }
            404 => (ErrorKind::NotFound, "check the name, and the catalog's URL and WAREHOUSE"),
            409 => (ErrorKind::AlreadyExists, "nothing was changed"),
            400..500 => (ErrorKind::InvalidInput, "nothing was changed"),
            _ => (ErrorKind::Storage, "try again when it is back"),
        };
        let Self { status, request, .. } = self;
        Error::new(
            kind,
            format!("the catalog answered {request} with {status}: {message:.500}; {remedy}"),
        )
        .into()
    }
}

impl Client {
    /// Takes the options of authentication. Those that are left are the stores', whose AWS keys
    /// also sign for SigV4. `tokens` is the catalog's own OAuth2 endpoint.
    pub(super) fn try_new(
        options: &mut BTreeMap<String, String>,
        tokens: Url,
        session: &SessionState,
    ) -> Result<Self> {
        let [token, id, secret, endpoint, scope, region, service] = [
            "token",
            "client_id",
            "client_secret",
            "oauth2_server_uri",
            "oauth2_scope",
            "sigv4_region",
            "sigv4_service",
        ]
        .map(|name| options.remove(name));
        let as_sent =
            secret.as_ref().map(|own| form_urlencoded::byte_serialize(own.as_bytes()).collect());
        let http = http_client(
            [&token, &secret, &as_sent].into_iter().flatten().map(String::as_str),
            session,
        )?;
        let has_oauth2_option = id.is_some() || endpoint.is_some() || scope.is_some();
        let authentication = match (token, secret, region) {
            (_, None, _) if has_oauth2_option => {
                bail!(InvalidInput, "OAuth2 needs a CLIENT_SECRET")
            }
            (_, _, None) if service.is_some() => bail!(InvalidInput, "SigV4 needs a SIGV4_REGION"),
            (None, None, None) => Authentication::None,
            (Some(token), None, None) => Authentication::Token(token),
            (None, Some(secret), None) => {
                let mut form = form_urlencoded::Serializer::new(String::new());
                form.append_pair("grant_type", "client_credentials")
                    .append_pair("client_secret", &secret);
                form.append_pair("scope", scope.as_deref().unwrap_or("catalog"));
                form.extend_pairs(id.map(|id| ("client_id", id)));
                let endpoint = endpoint.map_or(Ok(tokens), |own| parse_url(&own))?;
                Authentication::OAuth2 { endpoint, form: form.finish(), token: Mutex::default() }
            }
            (None, None, Some(region)) => {
                let keys =
                    aws_credentials(&StoreOptions(options.clone().into_iter().collect()), session)?;
                Authentication::SigV4 {
                    keys,
                    service: service.unwrap_or_else(|| "execute-api".to_owned()),
                    region,
                }
            }
            _ => bail!(InvalidInput, "give only one of TOKEN, CLIENT_SECRET and SIGV4_REGION"),
        };
        Ok(Self {
            http,
            authentication,
            budget: Budget::of_session(session.config(), session.runtime_env()),
        })
    }

    /// Sends a request that changes nothing.
    pub(super) async fn get(&self, url: &Url) -> Result<Response> {
        for retry in 0..MAX_RETRIES {
            match self.send(Method::GET, url, None).await? {
                Ok(response)
                    if !response.status.is_server_error()
                        && response.status != StatusCode::TOO_MANY_REQUESTS =>
                {
                    return Ok(response);
                }
                _ => back_off(Duration::from_millis(100), retry).await,
            }
        }
        self.send(Method::GET, url, None).await?
    }

    /// The outer error means that the catalog has done nothing. After the inner one, it may have.
    pub(super) async fn send(
        &self,
        method: Method,
        url: &Url,
        json: Option<&Value>,
    ) -> Result<Result<Response>> {
        let mut may_renew = matches!(self.authentication, Authentication::OAuth2 { .. });
        loop {
            let request = Request::builder()
                .method(&method)
                .uri(url.as_str())
                .header(CONTENT_TYPE, "application/json")
                .header("X-Iceberg-Access-Delegation", "vended-credentials");
            let mut request = request
                .body(json.map(Value::to_string).unwrap_or_default().into())
                .map_err(unsendable)?;
            self.authenticate(&mut request).await?;
            let response = self.execute(request).await;
            let is_refused = |own: &Response| [401, TOKEN_EXPIRED].contains(&own.status.as_u16());
            match &self.authentication {
                Authentication::OAuth2 { token, .. }
                    if may_renew && response.as_ref().is_ok_and(is_refused) =>
                {
                    (*token.lock().await, may_renew) = (None, false);
                }
                _ => return Ok(response),
            }
        }
    }

    async fn authenticate(&self, request: &mut HttpRequest) -> Result<()> {
        let token = match &self.authentication {
            Authentication::None => return Ok(()),
            Authentication::Token(token) => token.clone(),
            Authentication::OAuth2 { endpoint, form, token } => {
                let mut token = token.lock().await;
                match token.as_ref().filter(|(_, good_until)| Instant::now() < *good_until) {
                    Some((token, _)) => token.clone(),
                    None => token.insert(self.fetch_token(endpoint, form).await?).0.clone(),
                }
            }
            Authentication::SigV4 { keys, service, region } => {
                let keys = keys.get_credential().await;
                let keys = keys.map_err(|cause| {
                    error!(Storage, "there are no AWS keys to sign with: {cause}")
                })?;
                AwsAuthorizer::new(&keys, service, region).authorize(request, None);
                return Ok(());
            }
        };
        request
            .headers_mut()
            .insert(AUTHORIZATION, format!("Bearer {token}").parse().map_err(unsendable)?);
        Ok(())
    }

    /// A new token, and when to replace it.
    async fn fetch_token(&self, endpoint: &Url, form: &str) -> Result<(String, Instant)> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
            expires_in: Option<u32>,
        }
        let request = Request::post(endpoint.as_str())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let asked_at = Instant::now();
        let grant: Grant = self
            .execute(request.body(form.to_owned().into()).map_err(unsendable)?)
            .await?
            .json()?;
        let life = Duration::from_secs(grant.expires_in.unwrap_or(3600).into());
        Ok((grant.access_token, asked_at + life.mul_f64(0.9)))
    }

    async fn execute(&self, request: HttpRequest) -> Result<Response> {
        let uri = request.uri();
        let shown = format!(
            "{} {}{}",
            request.method(),
            uri.authority().map_or("", |own| own.as_str()),
            uri.path()
        );
        let unreachable = |cause: object_store::client::HttpError| {
            let root =
                std::iter::successors(Some(&cause as &dyn std::error::Error), |own| own.source())
                    .last();
            let cause = root.map(ToString::to_string).unwrap_or_default();
            error!(
                Storage,
                "the catalog did not answer {shown}: {cause}; check that it is running, and its URL"
            )
        };
        let (head, body) = self.http.execute(request).await.map_err(unreachable)?.into_parts();
        let (mut chunks, mut body) = (body.bytes_stream(), vec![]);
        while let Some(chunk) = chunks.try_next().await.map_err(unreachable)? {
            self.budget.admit(
                InputLimit::TableMetadata,
                body.len() + chunk.len(),
                "an answer of the catalog",
            )?;
            body.extend_from_slice(&chunk);
        }
        Ok(Response { status: head.status, body, request: shown })
    }
}

/// Parses a server's URL. Errors show it, so it must hold no secret.
pub(super) fn parse_url(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        url.has_host()
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        error!(InvalidInput, "a catalog's URL is like https://host/path, with no user or query; give credentials as options")
    })
}

/// The cause is left out, since it could quote a token.
fn unsendable(_: impl std::error::Error) -> DataFusionError {
    error!(InvalidInput, "the catalog's URL or token has a character that HTTP does not allow")
}
