//! Clients for S3, Google Cloud Storage and Azure, from `OPTIONS`, the environment and AWS's
//! profiles.

mod http;
mod network;
mod options;
mod profile;
mod signing;
mod single_delete;
mod stall;

use std::str::FromStr;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, S3CopyIfNotExists};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use url::Url;

use self::http::{Connector, redact};
#[cfg(feature = "cloud")]
pub(crate) use self::network::Network;
use self::options::{Configuration, PROFILE, RETRY_OPTIONS};
use self::profile::{Profile, ProfileCredentials};
use self::signing::Signer;
use self::single_delete::WithSingleDeletes;
use super::location::{container, origin};
use super::store::StoreOptions;
use crate::error::{bail, error, in_table};

/// A kind of object store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    S3,
    Google,
    Azure,
}

impl Service {
    pub(crate) fn of(url: &Url) -> Option<Self> {
        match url.scheme() {
            "s3" | "s3a" => Some(Self::S3),
            "gs" => Some(Self::Google),
            "az" | "azure" | "abfs" | "abfss" => Some(Self::Azure),
            _ => None,
        }
    }

    /// The canonical name of an option of this service, given any of its aliases.
    pub(crate) fn option(self, spelling: &str) -> Option<String> {
        fn name<Key: FromStr + AsRef<str>>(spelling: &str) -> Option<String> {
            spelling.parse::<Key>().ok().map(|key| key.as_ref().to_owned())
        }
        let (namespaces, name): (&[&str], fn(&str) -> _) = match self {
            Self::S3 => (&["aws", "s3"], name::<AmazonS3ConfigKey>),
            Self::Google => (&["gcp", "gcs", "google"], name::<GoogleConfigKey>),
            Self::Azure => (&["azure"], name::<AzureConfigKey>),
        };
        // DataFusion puts a name that has no namespace in `format`.
        let spelling = spelling.to_ascii_lowercase();
        let bare = match spelling.split_once('.') {
            Some((first, rest)) if first == "format" || namespaces.contains(&first) => rest,
            _ => &spelling,
        };
        let is_profile = self == Self::S3 && bare.trim_start_matches("aws_") == PROFILE;
        let ours = RETRY_OPTIONS.contains(&bare).then_some(bare).or(is_profile.then_some(PROFILE));
        let ours = ours.map(str::to_owned);
        ours.or_else(|| name(bare)).or_else(|| name(&spelling.replace('.', "_")))
    }

    /// Whether object_store takes an environment variable of this name as an option.
    fn reads_variable(self, name: &str) -> bool {
        match self {
            Self::S3 => name.starts_with("AWS_"),
            Self::Google => name.starts_with("GOOGLE_") || name == "SERVICE_ACCOUNT",
            Self::Azure => name.starts_with("AZURE_") || name == "IDENTITY_ENDPOINT",
        }
    }

    /// Builds a client for a URL's bucket, and a string that identifies its server. Sends no
    /// request.
    pub(super) fn connect(
        self,
        url: &Url,
        options: &StoreOptions,
        session: &dyn Session,
    ) -> Result<(Arc<dyn ObjectStore>, String)> {
        let bucket = origin(url);
        let connect = || {
            let mut name = url.username().chars().chain(url.host_str().unwrap_or_default().chars());
            if !name.all(|c| c.is_ascii_alphanumeric() || "-._$".contains(c)) {
                bail!(
                    InvalidInput,
                    "a bucket's name may hold only letters, digits, dots and hyphens"
                );
            }
            let configuration =
                Configuration::try_new(self, options, std::env::vars_os(), Profile::read)?;
            let client = self
                .build(&bucket, &configuration, Network::of(session.config()))
                .map_err(|cause| {
                    // A secret may have been given for the wrong option.
                    let given = configuration.secrets().chain(options.0.iter().map(|(_, v)| &**v));
                    let cause = redact(cause.to_string(), given);
                    error!(InvalidInput, "its OPTIONS and the environment make no client: {cause}")
                })?;
            Ok((client, configuration.server()))
        };
        let table = format!("{bucket}{}", url.path().trim_end_matches('/'));
        connect().map_err(|error| in_table(error, &table))
    }

    /// Builds a client for a URL's bucket, and registers it as the session's object store.
    pub(crate) fn register(
        self,
        url: &Url,
        options: &StoreOptions,
        session: &dyn Session,
    ) -> Result<()> {
        if let Some(container) = container(url) {
            bail!(InvalidInput, "only a table's URL can name its account; write az://{container}/");
        }
        session.runtime_env().register_object_store(url, self.connect(url, options, session)?.0);
        Ok(())
    }

    fn build(
        self,
        bucket: &str,
        configuration: &Configuration,
        network: Arc<Network>,
    ) -> object_store::Result<Arc<dyn ObjectStore>> {
        let connector = Connector::new(configuration.secrets(), &network);
        // The three builders have the same methods, but no trait.
        macro_rules! build {
            ($builder:expr) => {{
                let mut builder = $builder.with_url(bucket).with_retry(configuration.retry.clone());
                for (name, value) in &configuration.values {
                    builder = builder.with_config(name.parse()?, value);
                }
                builder.with_http_connector(connector.clone()).build()?
            }};
        }
        Ok(match self {
            Self::S3 => {
                let mut builder =
                    AmazonS3Builder::new().with_copy_if_not_exists(S3CopyIfNotExists::Multipart);
                if let Some(profile) = &configuration.profile {
                    let keys =
                        ProfileCredentials::try_new(profile, configuration.region(), network)?;
                    builder = builder.with_credentials(Arc::new(keys));
                }
                let store = build!(builder);
                connector.signer.get_or_init(|| Signer::S3(Arc::downgrade(store.credentials())));
                Arc::new(WithSingleDeletes::new(store))
            }
            Self::Google => Arc::new(build!(GoogleCloudStorageBuilder::new())),
            Self::Azure => {
                let store = build!(MicrosoftAzureBuilder::new());
                connector.signer.get_or_init(|| Signer::Azure(Arc::downgrade(store.credentials())));
                Arc::new(WithSingleDeletes::new(store))
            }
        })
    }
}
