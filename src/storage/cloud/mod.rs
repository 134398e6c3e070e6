//! Clients for S3, Google Cloud Storage and Azure, from `OPTIONS`, the environment and AWS's
//! profiles.

mod http;
mod network;
mod options;
mod profile;
mod signing;
mod single_delete;
mod stall;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, S3CopyIfNotExists};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use url::Url;

use self::http::{Connector, redact};
pub(crate) use self::network::Network;
use self::options::Configuration;
pub(crate) use self::options::Service;
use self::profile::{Profile, ProfileCredentials};
use self::signing::Signer;
use self::single_delete::WithSingleDeletes;
use super::location::{StoreOptions, container, origin};
use crate::error::{bail, error, in_table};

impl Service {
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
            let client = self.build(&bucket, &configuration, Network::of(session.config()));
            let client = client.map_err(|cause| {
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
