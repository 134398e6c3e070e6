//! The object stores that `scripts/with-servers` starts.

use url::Url;

use super::skip;

#[derive(Debug, Clone)]
pub struct Server {
    is_s3: bool,
    pub endpoint: String,
    pub key: String,
}

impl Server {
    fn find(name: &str, variable: &str) -> Option<Self> {
        let Some(endpoint) = std::env::var(variable).ok().filter(|_| cfg!(feature = "cloud"))
        else {
            skip(&format!("{name}; to include it, run scripts/with-servers cargo test"));
            return None;
        };
        assert_eq!(Url::parse(&endpoint).unwrap().host_str(), Some("127.0.0.1"));
        Some(Self {
            is_s3: name == "MinIO",
            endpoint,
            key: std::env::var("WEIR_TEST_KEY").unwrap(),
        })
    }

    pub fn minio() -> Option<Self> {
        Self::find("MinIO", "WEIR_TEST_S3")
    }

    /// Those that are running.
    pub fn all() -> Vec<Self> {
        Self::minio().into_iter().chain(Self::find("Azurite", "WEIR_TEST_AZURE")).collect()
    }

    /// The local disk, as `None`, and then each server.
    pub fn and_disk() -> Vec<Option<Self>> {
        std::iter::once(None).chain(Self::all().into_iter().map(Some)).collect()
    }

    pub fn bucket(&self) -> &'static str {
        if self.is_s3 { "s3://weir" } else { "az://weir" }
    }

    /// The environment variables that lead to it, which also serve as options.
    pub fn variables(&self) -> [(&'static str, &str); 4] {
        let [endpoint, account, key, http] = match self.is_s3 {
            true => {
                ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ALLOW_HTTP"]
            }
            false => [
                "AZURE_STORAGE_ENDPOINT",
                "AZURE_STORAGE_ACCOUNT_NAME",
                "AZURE_STORAGE_ACCOUNT_KEY",
                "AZURE_ALLOW_HTTP",
            ],
        };
        [(endpoint, &self.endpoint), (account, "weir"), (key, &self.key), (http, "true")]
    }

    pub fn options(&self) -> String {
        self.variables().map(|(name, value)| format!("'{name}' '{value}'")).join(", ")
    }
}
