//! The settings and credentials that a REST catalog gives with a table, for that table's files.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use serde::Deserialize;
use tokio::sync::Mutex;
use url::Url;

use super::client::Client;
use crate::storage::StoreOptions;
use crate::storage::cloud::{CredentialSource, VendedCredentials};
use crate::table::now_millis;

/// How long credentials that do not say when they expire are taken to last.
const ASSUMED_LIFE_MILLIS: i64 = 15 * 60 * 1000;

/// The least time between two requests for new credentials.
const MIN_PAUSE_MILLIS: i64 = 200;

/// Iceberg's names for the settings of an S3 client, and Weir's.
const S3_SETTINGS: [(&str, &str); 3] =
    [("s3.endpoint", "aws_endpoint"), ("s3.region", "aws_region"), ("client.region", "aws_region")];

pub(super) type Properties = BTreeMap<String, String>;

/// The part of a loaded table that is about reaching its files.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Access {
    config: Option<Properties>,
    storage_credentials: Option<Vec<ScopedCredentials>>,
}

#[derive(Deserialize)]
struct ScopedCredentials {
    prefix: String,
    config: Properties,
}

/// The properties for one table's location.
pub(super) struct StorageConfig(Properties);

impl Access {
    /// The catalog's `defaults`, then the table's own, and then the credentials of the longest prefix.
    pub(super) fn at(self, location: &str, defaults: &Properties) -> StorageConfig {
        let folder = format!("{}/", location.trim_end_matches('/'));
        let scoped = self
            .storage_credentials
            .into_iter()
            .flatten()
            .filter(|own| folder.starts_with(&own.prefix));
        let scoped = scoped.max_by_key(|own| own.prefix.len()).map(|own| own.config);
        StorageConfig(
            defaults
                .clone()
                .into_iter()
                .chain(self.config.into_iter().chain(scoped).flatten())
                .collect(),
        )
    }
}

impl StorageConfig {
    pub(super) fn needs_remote_signing(&self) -> bool {
        self.0.get("s3.remote-signing-enabled").is_some_and(|own| own == "true")
    }

    /// The credentials for a location's service, and when they expire, in milliseconds.
    pub(super) fn credentials(&self, location: &Url) -> Option<(VendedCredentials, Option<i64>)> {
        let get = |key: &str| self.0.get(key).cloned();
        let (credentials, expiry) = match location.scheme() {
            "s3" => {
                let (key_id, secret_key) = (get("s3.access-key-id")?, get("s3.secret-access-key")?);
                let token = get("s3.session-token");
                (
                    VendedCredentials::S3 { key_id, secret_key, token },
                    get("s3.session-token-expires-at-ms"),
                )
            }
            "gs" => (
                VendedCredentials::Google { bearer: get("gcs.oauth2.token")? },
                get("gcs.oauth2.token-expires-at"),
            ),
            _ => {
                let host = location.host_str()?;
                let of_account = |key| {
                    [host, host.split('.').next()?]
                        .into_iter()
                        .find_map(|own| get(&format!("{key}.{own}")))
                };
                let sas_token = of_account("adls.sas-token")?;
                (VendedCredentials::Azure { sas_token }, of_account("adls.sas-token-expires-at-ms"))
            }
        };
        Some((credentials, expiry.and_then(|own| own.parse().ok())))
    }

    /// The options that `ATTACH` has `given`, and the catalog's for those that it has not.
    pub(super) fn options(&self, location: &Url, given: &StoreOptions) -> StoreOptions {
        let mut options = given.clone();
        for (key, option) in S3_SETTINGS.iter().filter(|_| location.scheme() == "s3") {
            let Some(value) = self.0.get(*key) else { continue };
            if options.add_unless_given(option, value, location) && value.starts_with("http://") {
                options.add_unless_given("allow_http", "true", location);
            }
        }
        options
    }
}

/// One table's credentials. It loads the table again for new ones, when half of their life is over.
pub(super) struct TableCredentials {
    client: Arc<Client>,
    /// The table in the catalog, its recorded location, and that as a store has it.
    table: Url,
    location: (String, Url),
    current: Mutex<(VendedCredentials, i64)>,
}

/// When to replace credentials that expire at this time.
fn renewal_time(expiry: Option<i64>) -> i64 {
    let life = expiry.map_or(ASSUMED_LIFE_MILLIS, |at| at.saturating_sub(now_millis()));
    now_millis() + (life / 2).max(MIN_PAUSE_MILLIS)
}

impl TableCredentials {
    pub(super) fn new(
        client: &Arc<Client>,
        table: Url,
        location: (String, Url),
        (credentials, expiry): (VendedCredentials, Option<i64>),
    ) -> Self {
        Self {
            client: Arc::clone(client),
            table,
            location,
            current: Mutex::new((credentials, renewal_time(expiry))),
        }
    }

    async fn fetch(&self) -> Result<Option<(VendedCredentials, Option<i64>)>> {
        let access: Access = self.client.get(&self.table).await?.json()?;
        Ok(access.at(&self.location.0, &Properties::new()).credentials(&self.location.1))
    }
}

#[async_trait]
impl CredentialSource for TableCredentials {
    async fn credentials(&self) -> Result<VendedCredentials> {
        let mut current = self.current.lock().await;
        if now_millis() >= current.1 {
            match self.fetch().await {
                Ok(Some((credentials, expiry))) => *current = (credentials, renewal_time(expiry)),
                // The old ones may still be good, and a table that is being created cannot be loaded.
                failed => {
                    tracing::debug!(error = ?failed.err(), "a table's credentials were not renewed");
                    current.1 = now_millis() + 25 * MIN_PAUSE_MILLIS;
                }
            }
        }
        Ok(current.0.clone())
    }
}

impl fmt::Debug for TableCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableCredentials").field(&self.location.0).finish()
    }
}
