//! Clients for S3, Google Cloud Storage and Azure, from `OPTIONS`, the environment and AWS's
//! profiles.

mod http;
mod network;
mod options;
mod profile;
mod signing;
mod single_delete;
mod stall;
mod vended;

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::error::Result;
use object_store::ClientOptions;
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AwsCredentialProvider, S3CopyIfNotExists};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use url::Url;

use self::http::{Connector, redact};
pub(crate) use self::network::Network;
use self::options::Configuration;
pub(crate) use self::options::Service;
use self::profile::{Profile, ProfileCredentials};
use self::signing::Signer;
use self::single_delete::WithSingleDeletes;
pub(crate) use self::vended::{CredentialSource, VendedCredentials, Vendor};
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
            let client = self.build(&bucket, &configuration, session);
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
        session: &dyn Session,
    ) -> object_store::Result<Arc<dyn ObjectStore>> {
        let (network, vendor) =
            (Network::of(session.config()), session.config().get_extension::<Vendor>());
        let connector = Connector::new(configuration.secrets(), &network);
        // The three builders have the same methods, but no trait.
        macro_rules! build {
            ($builder:expr, $vended:ident) => {{
                let mut builder = $builder.with_url(bucket).with_retry(configuration.retry.clone());
                for (name, value) in &configuration.values {
                    builder = builder.with_config(name.parse()?, value);
                }
                if let Some(vendor) = &vendor {
                    builder = builder.with_credentials(vendor.$vended());
                }
                builder.with_http_connector(connector.clone()).build()?
            }};
        }
        Ok(match self {
            Self::S3 => {
                let builder = s3_builder(configuration, network)?;
                let store = build!(builder, for_s3);
                connector.signer.get_or_init(|| Signer::S3(Arc::downgrade(store.credentials())));
                Arc::new(WithSingleDeletes::new(store))
            }
            Self::Google => Arc::new(build!(GoogleCloudStorageBuilder::new(), for_google)),
            Self::Azure => {
                let store = build!(MicrosoftAzureBuilder::new(), for_azure);
                connector.signer.get_or_init(|| Signer::Azure(Arc::downgrade(store.credentials())));
                Arc::new(WithSingleDeletes::new(store))
            }
        })
    }
}

/// A builder that has the keys of the configuration's profile, if it names one.
fn s3_builder(
    configuration: &Configuration,
    network: Arc<Network>,
) -> object_store::Result<AmazonS3Builder> {
    let builder = AmazonS3Builder::new().with_copy_if_not_exists(S3CopyIfNotExists::Multipart);
    let Some(profile) = &configuration.profile else { return Ok(builder) };
    Ok(builder.with_credentials(Arc::new(ProfileCredentials::try_new(
        profile,
        configuration.region(),
        network,
    )?)))
}

/// The AWS keys that an S3 client with these options would sign with.
pub(crate) fn aws_credentials(
    options: &StoreOptions,
    session: &dyn Session,
) -> Result<AwsCredentialProvider> {
    let configuration =
        Configuration::try_new(Service::S3, options, std::env::vars_os(), Profile::read)?;
    let build = || {
        let mut builder = s3_builder(&configuration, Network::of(session.config()))?;
        for (name, value) in &configuration.values {
            builder = builder.with_config(name.parse()?, value);
        }
        builder.with_bucket_name("none").build()
    };
    build().map(|client| Arc::clone(client.credentials())).map_err(|cause| {
        error!(
            InvalidInput,
            "the options give no AWS keys: {}",
            redact(cause.to_string(), configuration.secrets())
        )
    })
}

/// A client for a server that is no object store. It takes `secrets` out of the server's errors.
pub(crate) fn http_client<'a>(
    secrets: impl Iterator<Item = &'a str>,
    session: &dyn Session,
) -> Result<HttpClient> {
    let options = ClientOptions::new().with_allow_http(true).with_timeout(Duration::from_secs(60));
    Ok(Connector::new(secrets, &Network::of(session.config())).connect(&options)?)
}

impl StoreOptions {
    /// Adds an option of a location's service, unless it is given in any of its spellings. Says
    /// whether it did.
    pub(crate) fn add_unless_given(&mut self, name: &str, value: &str, location: &Url) -> bool {
        let canonical = |spelling: &str| Service::of(location)?.option(spelling);
        let is_new = !self.0.iter().any(|(given, _)| canonical(given) == canonical(name));
        self.0.extend(is_new.then(|| (name.to_owned(), value.to_owned())));
        is_new
    }
}
