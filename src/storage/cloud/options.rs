//! Putting a statement's `OPTIONS`, the environment and an AWS profile together, and checking them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use datafusion::error::Result;
use itertools::Itertools;
use object_store::RetryConfig;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;
use url::Url;

use super::profile::Profile;
use crate::error::{bail, error};
use crate::storage::location::StoreOptions;

/// The options that are Weir's own, since object_store has no names for them.
const RETRY_OPTIONS: [&str; 2] = [MAX_RETRIES, RETRY_SECONDS];
const MAX_RETRIES: &str = "max_retries";
const RETRY_SECONDS: &str = "retry_seconds";
const PROFILE: &str = "profile";

const S3_REGIONS: [&str; 2] = ["aws_region", "aws_default_region"];
const S3_ENDPOINTS: [&str; 2] = ["aws_endpoint", "aws_endpoint_url_s3"];
/// The other options that identify a bucket's server.
const OTHER_SERVERS: [&str; 4] = [
    "azure_storage_account_name",
    "azure_storage_endpoint",
    "azure_storage_use_emulator",
    "google_base_url",
];
/// The options that supply credentials.
const CREDENTIALS: [&str; 18] = [
    "aws_access_key_id",
    "aws_container_authorization_token_file",
    "aws_container_credentials_full_uri",
    "aws_container_credentials_relative_uri",
    "aws_role_arn",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_web_identity_token_file",
    "azure_fabric_session_token",
    "azure_federated_token_file",
    "azure_storage_account_key",
    "azure_storage_client_secret",
    "azure_storage_sas_key",
    "azure_storage_token",
    "azure_use_azure_cli",
    "google_application_credentials",
    "google_service_account",
    "google_service_account_key",
];
const OTHER_SECRETS: [&str; 2] = ["aws_sse_customer_key_base64", "proxy_url"];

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
}

/// All that a client is built from.
pub(super) struct Configuration {
    /// The options, keyed by object_store's canonical names.
    pub values: BTreeMap<String, String>,
    pub retry: RetryConfig,
    /// The AWS profile that supplies the client's credentials, if any.
    pub profile: Option<String>,
}

impl Configuration {
    /// Options override environment variables, and both override a profile. Credentials or a
    /// profile among the options override all of the environment's credentials, so that a key is
    /// never sent with another identity's session token.
    pub(super) fn try_new(
        service: Service,
        options: &StoreOptions,
        environment: impl Iterator<Item = (OsString, OsString)>,
        read_profile: impl FnOnce(Option<String>) -> Result<Profile>,
    ) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (spelling, value) in &options.0 {
            let name = service.option(spelling).ok_or_else(|| {
                let spelling = spelling.strip_prefix("format.").unwrap_or(spelling);
                error!(InvalidInput, "its store has no option '{spelling}'; see docs/storage.md")
            })?;
            if values.insert(name.clone(), value.clone()).is_some() {
                bail!(InvalidInput, "the option {name} is given twice");
            }
        }
        let groups = [&CREDENTIALS[..], &S3_ENDPOINTS];
        let mut given = groups.map(|group| has_any(&values, group));
        let (has_own_keys, names_profile) = (given[0], values.contains_key(PROFILE));
        given[0] |= names_profile;
        for (variable, value) in environment {
            if let (Some(variable), Some(value)) = (variable.to_str(), value.to_str())
                && service.reads_variable(variable)
                && let Some(name) = service.option(variable).filter(|_| !value.is_empty())
                && !groups.iter().zip(given).any(|(group, given)| given && group.contains(&&*name))
            {
                values.entry(name).or_insert_with(|| value.to_owned());
            }
        }
        let mut profile = None;
        if service == Service::S3 && (names_profile || !has_own_keys) {
            let found = read_profile(values.remove(PROFILE))?;
            // As in AWS's own tools, a profile ranks below keys, and above a container or pod role.
            let has_keys = has_own_keys || values.contains_key("aws_access_key_id");
            profile = found.identity.filter(|_| !has_keys);
            for (names, value) in [(S3_REGIONS, found.region), (S3_ENDPOINTS, found.endpoint)] {
                let value = value.filter(|_| !has_any(&values, &names));
                values.extend(value.map(|value| (names[0].to_owned(), value)));
            }
        }

        let mut number = |name: &str| {
            let parse = |text: String| {
                text.parse::<u32>().map_err(|_| error!(InvalidInput, "{name} must be a number"))
            };
            values.remove(name).map(parse).transpose()
        };
        let mut retry = RetryConfig::default();
        if let Some(retries) = number(MAX_RETRIES)? {
            retry.max_retries = retries as usize;
        }
        if let Some(seconds) = number(RETRY_SECONDS)? {
            retry.retry_timeout = Duration::from_secs(seconds.into());
        }
        let configuration = Self { values, retry, profile };
        for (name, value) in &configuration.values {
            configuration.check(name, value)?;
        }
        Ok(configuration)
    }

    /// Refuses a value on which the client would panic, or that it would show in its errors.
    fn check(&self, name: &str, value: &str) -> Result<()> {
        let is_word = |allowed: &str| {
            !value.is_empty()
                && value.chars().all(|c| c.is_ascii_alphanumeric() || allowed.contains(c))
        };
        if name.contains("endpoint") && !name.contains("use_") || name.ends_with("base_url") {
            let url = Url::parse(value).ok().filter(|url| {
                is_word("-._~:/[]%") && url.has_host() && matches!(url.scheme(), "http" | "https")
            });
            let Some(url) = url else {
                bail!(
                    InvalidInput,
                    "{name} must be a URL like https://host:port, with no user or query"
                );
            };
            let is_storage = S3_ENDPOINTS.contains(&name) || name == "azure_storage_endpoint";
            let is_on = |text: &String| {
                ["1", "true", "on", "yes", "y"].contains(&&*text.to_ascii_lowercase())
            };
            let allows_http = self.values.get("allow_http").is_some_and(is_on);
            if is_storage && url.scheme() == "http" && !allows_http {
                bail!(
                    InvalidInput,
                    "{name} is not encrypted; use https, or set allow_http to true, as an option or \
                     in the environment, such as AWS_ALLOW_HTTP"
                );
            }
        } else if (name.ends_with("region") || name.ends_with("account_name")) && !is_word("-_.") {
            bail!(InvalidInput, "{name} may hold only letters, digits and hyphens");
        } else if !name.starts_with("google_")
            && name != "proxy_ca_certificate"
            && value.contains(char::is_control)
        {
            bail!(InvalidInput, "{name} holds a line break or another control character");
        } else if ["_key", "_key_id", "_token"].iter().any(|end| name.ends_with(end))
            && !name.starts_with("google_")
            && name != "aws_secret_access_key"
            && !value.is_ascii()
        {
            bail!(InvalidInput, "{name} holds a character that is not ASCII; copy it again");
        }
        Ok(())
    }

    pub(super) fn region(&self) -> Option<&String> {
        S3_REGIONS.iter().find_map(|name| self.values.get(*name))
    }

    pub(super) fn server(&self) -> String {
        let given =
            S3_ENDPOINTS.iter().chain(&OTHER_SERVERS).filter_map(|name| self.values.get(*name));
        given.map(|value| value.trim_end_matches('/')).join(" ")
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        CREDENTIALS.iter().chain(&OTHER_SECRETS).filter_map(|name| Some(&**self.values.get(*name)?))
    }
}

fn has_any(values: &BTreeMap<String, String>, names: &[&str]) -> bool {
    names.iter().any(|name| values.contains_key(*name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configure(options: &[(&str, &str)], environment: &[(&str, &str)]) -> Result<Vec<String>> {
        let options = options.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into()));
        let found = Configuration::try_new(
            Service::S3,
            &StoreOptions(options.collect()),
            environment,
            |_| Ok(Profile::default()),
        );
        Ok(found?.values.iter().map(|(name, value)| format!("{name}={value}")).collect())
    }

    #[test]
    fn names_that_are_treated_specially_are_object_stores_own() {
        for name in CREDENTIALS
            .iter()
            .chain(&OTHER_SECRETS)
            .chain(&S3_ENDPOINTS)
            .chain(&S3_REGIONS)
            .chain(&OTHER_SERVERS)
        {
            let services = [Service::S3, Service::Google, Service::Azure];
            assert!(services.iter().any(|s| s.option(name).as_deref() == Some(name)), "{name}");
        }
    }

    #[test]
    fn options_replace_the_environments_credentials_and_endpoint_whole() {
        let environment = [
            ("AWS_SESSION_TOKEN", "theirs"),
            ("AWS_ENDPOINT_URL_S3", "https://127.0.0.1:1"),
            ("AWS_REGION", "north"),
            ("TIMEOUT", "1s"),
        ];
        let options = [("aws.access_key_id", "ours"), ("format.endpoint", "https://127.0.0.1:2")];
        assert_eq!(
            configure(&options, &environment).unwrap(),
            ["aws_access_key_id=ours", "aws_endpoint=https://127.0.0.1:2", "aws_region=north"]
        );
        assert_eq!(configure(&[], &environment).unwrap().len(), 3);
    }
}
