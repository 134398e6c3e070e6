//! Credentials that a catalog lends for one table's files, and that run out.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::azure::AzureCredential;
use object_store::gcp::GcpCredential;
use url::form_urlencoded;

#[derive(Clone)]
pub(crate) enum VendedCredentials {
    S3 { key_id: String, secret_key: String, token: Option<String> },
    Google { bearer: String },
    Azure { sas_token: String },
}

#[async_trait]
pub(crate) trait CredentialSource: Debug + Send + Sync {
    /// Credentials that are good for now. It is asked before each request.
    async fn credentials(&self) -> Result<VendedCredentials>;
}

/// A session extension, with which a new store takes its credentials from this source alone.
#[derive(Debug, Clone)]
pub(crate) struct Vendor(pub Arc<dyn CredentialSource>);

/// A [`Vendor`] as the provider of one service's credentials.
#[derive(Debug)]
pub(super) struct Provider<T> {
    vendor: Vendor,
    convert: fn(VendedCredentials) -> Option<T>,
}

impl Vendor {
    pub(super) fn for_s3(&self) -> Arc<Provider<AwsCredential>> {
        self.provider(|vended| match vended {
            VendedCredentials::S3 { key_id, secret_key, token } => {
                Some(AwsCredential { key_id, secret_key, token })
            }
            _ => None,
        })
    }

    pub(super) fn for_google(&self) -> Arc<Provider<GcpCredential>> {
        self.provider(|vended| match vended {
            VendedCredentials::Google { bearer } => Some(GcpCredential { bearer }),
            _ => None,
        })
    }

    pub(super) fn for_azure(&self) -> Arc<Provider<AzureCredential>> {
        self.provider(|vended| {
            let VendedCredentials::Azure { sas_token } = vended else { return None };
            let pairs = form_urlencoded::parse(sas_token.trim_start_matches('?').as_bytes());
            Some(AzureCredential::SASToken(pairs.into_owned().collect()))
        })
    }

    fn provider<T>(&self, convert: fn(VendedCredentials) -> Option<T>) -> Arc<Provider<T>> {
        Arc::new(Provider { vendor: self.clone(), convert })
    }
}

#[async_trait]
impl<T: Debug + Send + Sync> CredentialProvider for Provider<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let failure = |source| object_store::Error::Generic { store: "catalog", source };
        let vended = self.vendor.0.credentials().await.map_err(|cause| failure(cause.into()))?;
        (self.convert)(vended)
            .map(Arc::new)
            .ok_or_else(|| failure("it gave another service's credentials".into()))
    }
}
