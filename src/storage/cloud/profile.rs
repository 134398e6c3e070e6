//! The profiles in `~/.aws/config` and `~/.aws/credentials`, as the AWS SDK reads them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use async_trait::async_trait;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::property::PropertiesKey;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::error::display::DisplayErrorContext;
use datafusion::error::Result;
use object_store::aws::AwsCredential;
use object_store::client::{HttpClient, HttpConnector as _, ReqwestConnector};
use object_store::{ClientOptions, CredentialProvider, Error};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::network::Network;
use crate::error::{bail, error};

/// A profile supplies credentials if it has one of these settings.
const IDENTITIES: [&str; 6] = [
    "aws_access_key_id",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
];
/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(60);
/// The longest wait for credentials. A `credential_process` may ask a person for a code.
const MAX_FETCH: Duration = Duration::from_secs(5 * 60);

/// The settings of an AWS profile that apply to S3.
#[derive(Debug, Default)]
pub(super) struct Profile {
    /// The profile's name, if it has credentials or a way to get them.
    pub identity: Option<String>,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Profile {
    /// Reads the profile of this name, or else the one that `AWS_PROFILE` names, or `default`.
    pub(super) fn read(name: Option<String>) -> Result<Self> {
        let (disk, environment, files) = Default::default();
        // Loading only reads the config and credentials files, so it is safe to block on.
        let all = aws_config::profile::load(&disk, &environment, &files, name.map(Into::into));
        let all = futures::executor::block_on(all).map_err(|cause| {
            let cause = std::error::Error::source(&cause).unwrap_or(&cause);
            error!(InvalidInput, "cannot read the AWS profiles: {cause}")
        })?;
        let name = all.selected_profile();
        let Some(profile) = all.get_profile(name) else {
            if name != "default" {
                bail!(
                    InvalidInput,
                    "there is no AWS profile '{name}' in ~/.aws/config or ~/.aws/credentials"
                );
            }
            return Ok(Self::default());
        };
        let has_identity = IDENTITIES.iter().any(|key| profile.get(key).is_some());
        let for_s3 = profile.get("services").and_then(|services| {
            let key = PropertiesKey::builder().section_key("services").section_name(services);
            let key = key.property_name("s3").sub_property_name("endpoint_url").build().ok()?;
            all.other_sections().get(&key).map(String::as_str)
        });
        Ok(Self {
            identity: has_identity.then(|| name.to_owned()),
            region: profile.get("region").map(str::to_owned),
            endpoint: for_s3.or(profile.get("endpoint_url")).map(str::to_owned),
        })
    }
}

/// A profile's credentials, which are fetched when they are first needed and when they expire.
pub(super) struct ProfileCredentials {
    provider: Arc<ProfileFileCredentialsProvider>,
    latest: Mutex<Option<Credentials>>,
    network: Arc<Network>,
}

impl ProfileCredentials {
    pub(super) fn try_new(
        profile: &str,
        region: Option<&String>,
        network: Arc<Network>,
    ) -> object_store::Result<Self> {
        let client =
            ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true))?;
        let connector = SharedHttpConnector::new(SdkConnector(client));
        let region = Region::new(region.map_or("us-east-1", String::as_str).to_owned());
        let configuration = ProviderConfig::without_region()
            .with_region(Some(region))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_http_client(http_client_fn(move |_, _| connector.clone()));
        let provider = ProfileFileCredentialsProvider::builder().configure(&configuration);
        Ok(Self {
            provider: Arc::new(provider.profile_name(profile).build()),
            latest: Mutex::default(),
            network,
        })
    }
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        let is_fresh =
            |keys: &Credentials| keys.expiry().is_none_or(|end| end > SystemTime::now() + MARGIN);
        let keys = match latest.take().filter(is_fresh) {
            Some(keys) => latest.insert(keys),
            None => {
                let keys = self.network.run(fetch(Arc::clone(&self.provider))).await.flatten();
                latest.insert(keys.map_err(|e| Error::Generic { store: "S3", source: e.into() })?)
            }
        };
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

/// Fetches a profile's credentials, and checks that they can go in an HTTP header.
async fn fetch(provider: Arc<ProfileFileCredentialsProvider>) -> io::Result<Credentials> {
    let keys = timeout(MAX_FETCH, provider.provide_credentials())
        .await
        .map_err(|_| io::Error::other("the profile's credentials did not come"))?
        .map_err(|cause| io::Error::other(DisplayErrorContext(cause).to_string()))?;
    let sent = [keys.access_key_id(), keys.session_token().unwrap_or_default()];
    if !sent.concat().bytes().all(|byte| byte.is_ascii_graphic()) {
        let cause = "the profile's key or token has a line break or another stray character";
        return Err(io::Error::other(cause));
    }
    Ok(keys)
}

impl fmt::Debug for ProfileCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProfileCredentials").finish_non_exhaustive()
    }
}

/// Carries the SDK's requests for roles and single sign-on, so that it needs no TLS of its own.
#[derive(Debug)]
struct SdkConnector(HttpClient);

impl HttpConnector for SdkConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        let send = async move {
            let request = request.try_into_http1x()?;
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec().into());
            let (head, body) = client.execute(request).await?.into_parts();
            let response = http::Response::from_parts(head, SdkBody::from(body.bytes().await?));
            Ok(HttpResponse::try_from(response)?)
        };
        HttpConnectorFuture::new(async move { send.await.map_err(ConnectorError::io) })
    }
}
