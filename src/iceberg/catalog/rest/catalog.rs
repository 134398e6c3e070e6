//! The operations of a REST catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use http::{Method, StatusCode};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use super::client::{Client, Response, parse_url};
use super::requests;
use super::vending::{Access, Properties, TableCredentials};
use crate::error::{bail, error};
use crate::iceberg::catalog::interface::{Attempt, Catalog, TableName};
use crate::iceberg::catalog::stores::{Stores, in_store};
use crate::iceberg::metadata_file::{MetadataFile, MetadataText};
use crate::iceberg::paths::Paths;
use crate::iceberg::spec::{NewTable, Update};
use crate::storage::cloud::Vendor;
use crate::storage::{Store, StoreOptions, check_store_options, is_url};

const OPTIONS: &str = "WAREHOUSE, TOKEN, CLIENT_ID, CLIENT_SECRET, OAUTH2_SERVER_URI, OAUTH2_SCOPE, SIGV4_REGION, SIGV4_SERVICE";

pub(crate) struct RestCatalog {
    client: Arc<Client>,
    /// Ends in `v1`, and in any prefix that the server has asked for.
    base: Url,
    /// What stands between the levels of a namespace in a URL.
    separator: String,
    /// The server's settings for all of its tables.
    config: Properties,
    stores: Stores,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadedTable {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
}

/// A URL with more parts in its path, each of which is escaped.
fn joined<'a>(url: &Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}

fn levels(namespace: &str) -> Vec<&str> {
    namespace.split('.').collect()
}

impl RestCatalog {
    /// Asks the server for its settings.
    pub(crate) async fn open(
        url: &str,
        mut options: BTreeMap<String, String>,
        session: &SessionState,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            defaults: Option<Properties>,
            overrides: Option<Properties>,
        }
        let (root, warehouse) = (joined(&parse_url(url)?, ["v1"]), options.remove("warehouse"));
        let client =
            Arc::new(Client::try_new(&mut options, joined(&root, ["oauth", "tokens"]), session)?);
        let options = StoreOptions(options.into_iter().collect());
        check_store_options(&options, OPTIONS)?;
        let mut request = joined(&root, ["config"]);
        if let Some(warehouse) = warehouse {
            request.query_pairs_mut().append_pair("warehouse", &warehouse);
        }
        let Config { defaults, overrides } = client.get(&request).await?.json()?;
        let config: Properties = defaults.into_iter().chain(overrides).flatten().collect();

        // The server gives these two as they are to stand in a URL.
        let prefix = config.get("prefix").map_or("", |own| own.trim_matches('/'));
        let mut base = root.clone();
        base.set_path(&format!("{}/{prefix}", root.path()));
        let separator = config.get("namespace-separator").map_or("%1F", String::as_str);
        let separator = percent_decode_str(separator).decode_utf8_lossy().into_owned();
        Ok(Self { client, base, separator, config, stores: Stores::new(session, options) })
    }

    fn namespace_url(&self, namespace: &str) -> Url {
        joined(&self.base, ["namespaces", &namespace.replace('.', &self.separator)])
    }

    fn table_url(&self, name: &TableName) -> Url {
        joined(&self.namespace_url(&name.namespace), ["tables", &name.name])
    }

    /// The items of a listing's member, from all of its pages.
    async fn list(&self, url: Url, member: &str) -> Result<Vec<Value>> {
        let (mut items, mut token, mut seen) = (vec![], String::new(), BTreeSet::new());
        loop {
            let mut request = url.clone();
            request.query_pairs_mut().append_pair("pageToken", &token);
            let mut page: Value = self.client.get(&request).await?.json()?;
            items.append(page.get_mut(member).and_then(Value::as_array_mut).unwrap_or(&mut vec![]));
            match page["next-page-token"].as_str() {
                None | Some("") => return Ok(items),
                Some(next) if seen.insert(next.to_owned()) => token = next.to_owned(),
                Some(_) => {
                    bail!(Damaged, "the catalog lists the same page of {member} again and again")
                }
            }
        }
    }

    /// Sends a change. Returns false if the answer has the status that says there was none to make.
    async fn change(
        &self,
        method: Method,
        url: Url,
        body: Option<Value>,
        needless: StatusCode,
    ) -> Result<bool> {
        match self.client.send(method, &url, body.as_ref()).await?? {
            response if response.status == needless => Ok(false),
            response => response.check().map(|()| true),
        }
    }

    /// The table in a response. It keeps the store of the `known` metadata, if that is of its folder.
    fn table_in(
        &self,
        response: &Response,
        name: &TableName,
        known: Option<&Arc<MetadataFile>>,
    ) -> Result<Arc<MetadataFile>> {
        let LoadedTable { metadata_location, metadata } = response.json()?;
        if let Some(known) =
            known.filter(|own| own.identity.is_some() && own.identity == metadata_location)
        {
            return Ok(Arc::clone(known));
        }
        let json = Box::<str>::from(metadata).into_string().into_bytes();
        let text = MetadataText::parse(
            json,
            &format!("the catalog's metadata of {name}"),
            &self.stores.budget,
        )?;
        let store = match known.filter(|own| own.table.location == text.table.location) {
            Some(known) => Arc::clone(known.store()),
            None => self.store(name, &text.table.location, response.json()?)?,
        };
        Ok(in_store(text, store, metadata_location))
    }

    /// A table's store. Credentials that come with the table serve only this one.
    fn store(&self, name: &TableName, location: &str, access: Access) -> Result<Arc<Store>> {
        let folder = Paths::store_location(location);
        let Some(url) = Url::parse(&folder).ok().filter(|_| is_url(&folder)) else {
            return self.stores.open(location);
        };
        self.stores.remembered(&format!("{name} at {location}"), || {
            let (config, mut session) =
                (access.at(location, &self.config), self.stores.session.clone());
            match config.credentials(&url) {
                Some(first) => {
                    let source = TableCredentials::new(
                        &self.client,
                        self.table_url(name),
                        (location.to_owned(), url.clone()),
                        first,
                    );
                    session.config_mut().set_extension(Arc::new(Vendor(Arc::new(source))));
                }
                None if config.needs_remote_signing() && self.stores.options.0.is_empty() => bail!(
                    Unsupported,
                    "Weir does not implement remote signing; have the catalog vend credentials, or \
                     give ATTACH the store's keys"
                ),
                None => {}
            }
            Store::try_new(&folder, &config.options(&url, &self.stores.options), &session)
        })
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        let (mut found, mut parents) = (BTreeSet::new(), vec![None::<String>]);
        while let Some(parent) = parents.pop() {
            let mut url = joined(&self.base, ["namespaces"]);
            if let Some(parent) = &parent {
                url.query_pairs_mut().append_pair("parent", &parent.replace('.', &self.separator));
            }
            // A server with no nested namespaces may refuse a parent.
            let listed = self.list(url, "namespaces").await;
            for levels in listed.or_else(|error| parent.map(|_| vec![]).ok_or(error))? {
                let name =
                    levels.as_array().into_iter().flatten().filter_map(Value::as_str).join(".");
                parents.extend(found.insert(name.clone()).then_some(Some(name)));
            }
        }
        Ok(found.into_iter().collect())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let body = json!({"namespace": levels(namespace), "properties": {}});
        self.change(
            Method::POST,
            joined(&self.base, ["namespaces"]),
            Some(body),
            StatusCode::CONFLICT,
        )
        .await
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        self.change(Method::DELETE, self.namespace_url(namespace), None, StatusCode::NOT_FOUND)
            .await
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let listed =
            self.list(joined(&self.namespace_url(namespace), ["tables"]), "identifiers").await?;
        Ok(listed.iter().filter_map(|own| Some(own["name"].as_str()?.to_owned())).collect())
    }

    async fn load(
        &self,
        name: &TableName,
        known: Option<&Arc<MetadataFile>>,
    ) -> Result<Option<Arc<MetadataFile>>> {
        let response = self.client.get(&self.table_url(name)).await?;
        if response.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let file = self.table_in(&response, name, known)?;
        file.identity
            .as_ref()
            .ok_or_else(|| error!(Damaged, "its catalog gives no metadata-location"))?;
        Ok(Some(file))
    }

    /// Some servers cannot stage a table, so one with no rows is made at once.
    async fn stage(
        &self,
        name: &TableName,
        table: &NewTable,
        has_rows: bool,
    ) -> Result<Arc<MetadataFile>> {
        let url = joined(&self.namespace_url(&name.namespace), ["tables"]);
        let body = requests::create_table(&name.name, table, has_rows);
        let response = self.client.send(Method::POST, &url, Some(&body)).await??;
        let mut file = self.table_in(&response, name, None)?;
        // Some servers give a location for metadata that they have only staged.
        if let Some(staged) = Arc::get_mut(&mut file).filter(|_| has_rows) {
            staged.identity = None;
        }
        Ok(file)
    }

    async fn commit(
        &self,
        name: &TableName,
        base: &Arc<MetadataFile>,
        updates: &[Update],
    ) -> Result<Attempt> {
        let mut body = requests::commit(base, updates)?;
        body["identifier"] = identifier(name);
        Ok(match self.client.send(Method::POST, &self.table_url(name), Some(&body)).await? {
            Err(cause) => Attempt::InDoubt(cause),
            Ok(response) if response.status == StatusCode::CONFLICT => Attempt::Lost,
            Ok(response) if response.status.is_client_error() && !is_busy(response.status) => {
                return Err(response.error());
            }
            Ok(response) => self
                .table_in(&response, name, Some(base))
                .map_or_else(Attempt::InDoubt, Attempt::Won),
        })
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        self.change(Method::DELETE, self.table_url(name), None, StatusCode::NOT_FOUND).await
    }

    async fn rename(&self, old: &TableName, new: &TableName) -> Result<()> {
        let body = json!({"source": identifier(old), "destination": identifier(new)});
        self.client
            .send(Method::POST, &joined(&self.base, ["tables", "rename"]), Some(&body))
            .await??
            .check()
    }
}

fn identifier(table: &TableName) -> Value {
    json!({"namespace": levels(&table.namespace), "name": table.name})
}

fn is_busy(status: StatusCode) -> bool {
    matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

impl fmt::Debug for RestCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RestCatalog").field(&self.base.as_str()).finish()
    }
}
