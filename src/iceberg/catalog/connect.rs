//! Choosing a catalog by what `ATTACH` was given.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::interface::Catalog;
#[cfg(feature = "cloud")]
use super::rest::RestCatalog;
#[cfg(feature = "sqlite")]
use super::sqlite::SqliteCatalog;
use crate::error::bail;

/// Connects to the catalog at a URL. Each takes its own options, and any others are for the object
/// stores of its tables.
#[cfg_attr(not(any(feature = "cloud", feature = "sqlite")), expect(unused_variables))]
pub(crate) async fn connect(
    url: &str,
    options: Vec<(String, String)>,
    session: &SessionState,
) -> Result<Arc<dyn Catalog>> {
    let mut given = BTreeMap::new();
    for (name, value) in options {
        if given.insert(name.to_ascii_lowercase(), value).is_some() {
            bail!(InvalidInput, "the option {name} is given twice");
        }
    }
    if !given.remove("type").is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg")) {
        bail!(Unsupported, "ATTACH takes only Iceberg catalogs; give it (TYPE iceberg)");
    }
    match url.split_once("://").map(|(scheme, _)| scheme) {
        #[cfg(feature = "sqlite")]
        Some("sqlite") => Ok(Arc::new(SqliteCatalog::open(url, given, session).await?)),
        #[cfg(feature = "cloud")]
        Some("http" | "https") => Ok(Arc::new(RestCatalog::open(url, given, session).await?)),
        _ => bail!(
            Unsupported,
            "a catalog's URL starts with sqlite:/// for a SQL catalog, or with https:// for a REST \
             catalog; they need Weir's features sqlite and cloud"
        ),
    }
}
